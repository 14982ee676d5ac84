//! Every key of the policy language, once. The loader's unknown-key check, its "must
//! state" messages and the JSON Schema for editors all come from these tables.

use serde_json::{Map, Value, json};

pub use super::cursor::UNFILLED;

pub struct Section {
    pub name: &'static str,
    /// What error messages call the section.
    pub title: &'static str,
    keys: &'static [Key],
    /// The sections whose keys this one also takes.
    also: &'static [&'static Section],
}

pub struct Key {
    pub name: &'static str,
    shape: Shape,
    pub meaning: &'static str,
}

enum Shape {
    Any,
    Scalar,
    Flag,
    Integer,
    Words(&'static [&'static str]),
    List(&'static Shape),
    Map(&'static Shape),
    Fields(&'static Section),
    Either(&'static [Shape]),
}

use Shape::{Any, Either, Fields, Flag, Integer, List, Map as MapOf, Scalar, Words};

macro_rules! sections {
    ($($name:ident $title:literal $(+ $also:ident)* { $($key:literal $shape:expr, $meaning:literal;)* })*) => {
        $(pub(super) static $name: Section = Section {
            name: stringify!($name),
            title: $title,
            keys: &[$(Key { name: $key, shape: $shape, meaning: $meaning }),*],
            also: &[$(&$also),*],
        };)*
        pub static SECTIONS: &[&Section] = &[$(&$name),*];
    };
}

sections! {
    SERVICE "a policy" {
        "version" Integer, "the version of the policy language, which is 1";
        "service" Scalar, "the first half of each operation's name";
        "description" Scalar, "what the service is, for people";
        "settings" MapOf(&Any), "plain values that expressions read as `settings.NAME`";
        "base_url" Scalar, "the provider's address, in front of every path";
        "git_url" Scalar, "where its git repositories are, in front of the path of every `git` request";
        "ca_file" Scalar, "a PEM file of certificate authorities to trust besides the system's";
        "dangerously_allow_plain_http" Flag, "allows `http://` beyond loopback, where anyone on the way can read the credential";
        "auth" Fields(&AUTH), "which secret to send, and how";
        "headers" MapOf(&Scalar), "fixed headers for every request";
        "query" MapOf(&Scalar), "fixed query values for every request";
        "format" Words(&["json", "xml", "text"]), "what the provider answers in; `json` by default";
        "responses" List(&Fields(&RULE)), "what answers mean, tried after a request's own rules";
        "request_id" Scalar, "the header, or an expression, that gives the provider's id for a request";
        "retry_after" Scalar, "an expression for the seconds to wait when throttled and `Retry-After` is absent";
        "timeout" Scalar, "how long to wait for one answer; 30s by default";
        "approval" Words(&["person", "caller", "none"]), "the approval that reads need; `none` by default";
        "expires_in" Scalar, "how long a card lasts unless its action says; 10m by default";
        "resources" MapOf(&Fields(&RESOURCE)), "the kinds of thing that actions find and recognise";
        "actions" MapOf(&Either(&[Fields(&READ_ACTION), Fields(&GET_ACTION), Fields(&SELECT_ACTION), Fields(&CHANGE), Fields(&CREATE)])), "what an agent may propose";
    }
    AUTH "`auth`" {
        "type" Words(&["bearer", "basic", "headers", "oauth2", "aws-sigv4", "github-app", "client-certificate"]), "the kind of credential";
        "secret" Scalar, "the secret's name in the vault";
        "username" Scalar, "for `basic`: the user, if the secret is the password alone";
        "headers" MapOf(&Scalar), "for `headers`: each header, with `${secret}` or `${secret.FIELD}` in its value";
        "token_url" Scalar, "for `oauth2`: the token endpoint";
        "grant" Words(&["client_credentials", "refresh_token"]), "for `oauth2`: how a token is obtained";
        "client_auth" Words(&["basic", "form"]), "for `oauth2`: where the client's id and secret go; `basic` by default";
        "form" MapOf(&Scalar), "for `oauth2`: more fields for the token request, such as `scope`";
        "region" Scalar, "for `aws-sigv4`: the signing region";
        "signing_name" Scalar, "for `aws-sigv4`: the service's signing name, such as `s3`";
        "app_id" Scalar, "for `github-app`: the app's id or client id";
        "installation_id" Scalar, "for `github-app`: the installation to act as";
    }
    RULE "a response rule" {
        "when" Scalar, "a condition over `status`, `headers` and `body`";
        "then" Words(&["accepted", "gone", "hidden", "stale", "refused", "throttled", "lost"]), "what such an answer means";
        "message" Scalar, "for a lasting refusal or a throttled change: its cause and cure, in place of the provider's own words";
    }
    PARTS "part of a request" {
        "query" MapOf(&Any), "query values; a list repeats its key";
        "headers" MapOf(&Scalar), "headers, which no argument may enter";
        "json" Any, "a JSON body, written as structure or given by an `object` parameter";
        "form" MapOf(&Any), "a form body; nested keys are written in brackets";
        "xml" MapOf(&Any), "an XML body; `@name` is an attribute";
        "variables" MapOf(&Any), "the variables of a `graphql` document";
    }
    REQUEST "a request" + PARTS {
        "method" Scalar, "the HTTP method, in capitals";
        "body" Scalar, "the whole body: a `text`, `file` or `object` parameter, or a text";
        "media_type" Scalar, "the body's media type: fixed, read from the provider, or a parameter with an `enum`";
        "path" Scalar, "what follows `base_url`; each expression fills one segment";
        "graphql" Scalar, "a fixed GraphQL document, sent by POST";
        "git" Fields(&GIT), "a command of git's own protocol, for the repository at `path`";
        "format" Words(&["json", "xml", "text"]), "what this request is answered in";
        "responses" List(&Fields(&RULE)), "what this request's answers mean; the first rule that holds decides";
    }
    CHOSEN_REQUEST "a request" + REQUEST {
        "when" Scalar, "a condition over `settings`; the first request for which it holds is used";
    }
    GIT "`git`" {
        "list_refs" Fields(&GIT_LIST_REFS), "lists refs";
        "fetch" Fields(&GIT_FETCH), "for a `stream`: fetches objects";
        "compare" Fields(&GIT_COMPARE), "finds out what moving a ref would do";
        "update" Fields(&GIT_UPDATE), "for a change: creates, moves or deletes one ref";
    }
    GIT_LIST_REFS "`list_refs`" {
        "prefixes" Any, "what the refs' names begin with; all of them by default";
        "symrefs" Scalar, "for a `stream`: also says what a symbolic ref points to";
        "peel" Scalar, "for a `stream`: also says what a tag points to";
        "unborn" Scalar, "for a `stream`: lists a `HEAD` whose branch has no commit yet";
    }
    GIT_FETCH "`fetch`" {
        "want" Any, "the objects to fetch";
        "have" Any, "commits that the client has";
        "shallow" Any, "commits whose parents the client lacks";
        "deepen" Scalar, "how many commits of history to fetch";
        "deepen_since" Scalar, "the time from which to fetch history, in seconds";
        "deepen_not" Any, "refs whose history is left out";
        "filter" Scalar, "a partial clone's filter, such as `blob:none`";
        "flags" Any, "the arguments that have no value, such as `done`";
    }
    GIT_COMPARE "`compare`" {
        "old" Scalar, "the ref's value now, or zeros";
        "new" Scalar, "its value afterwards, or zeros";
        "base" Scalar, "what a ref that is created or deleted is compared with, or zeros";
        "kept" Any, "the hashes of other refs, whose commits a deleted ref does not lose";
        "pack" Scalar, "a `file` with the objects that the provider lacks";
        "watch" Any, "patterns for the files and folders whose changes are shown in full";
    }
    GIT_UPDATE "`update`" {
        "ref" Scalar, "the ref's full name";
        "old" Scalar, "`${guard}`: the value that was read, or zeros to create it";
        "new" Scalar, "its new value, or zeros to delete it";
        "pack" Scalar, "a `file` with the objects that the provider lacks";
    }
    READ "a read" + REQUEST {
        "items" Scalar, "an expression for the list of items on one page";
        "next" Either(&[Words(&["link"]), Fields(&NEXT)]), "how to ask for the next page";
    }
    NAMED_READ "a read" + READ {
        "when" Scalar, "a condition without which the read is left out";
    }
    NEXT "`next`" + PARTS {
        "url" Scalar, "an expression for the next page's address, which must stay on the service's origin";
        "while" Scalar, "a condition that holds as long as there is another page";
    }
    OBJECT_READ "a resource's `read`" + REQUEST {
        "it" Any, "the object, where it is not the whole body";
    }
    RESOURCE "a resource" {
        "description" Scalar, "what it is, for people";
        "allow" Either(&[List(&Scalar), Scalar]), "which of them may be touched: a list of addresses, an expression or `any`";
        "parent" Fields(&PARENT), "what it belongs to";
        "read" Fields(&OBJECT_READ), "how to read one by its `id` or its `name`";
        "list" Fields(&READ), "how to list them all";
        "read_by_name" Fields(&REQUEST), "a request for one by its name, where the list may leave some out";
        "reads" MapOf(&Fields(&NAMED_READ)), "more reads that `is`, `proof` and `allow` need";
        "is" Scalar, "what proves its type: an expression, or `path` or `credential` where nothing better does";
        "id" Scalar, "an expression for its immutable id, or `none` if it has none";
        "name" Scalar, "an expression for its name";
        "version" Scalar, "an expression for its version, such as `${headers.etag}`";
        "state" Scalar, "its state, for the card";
        "ignore_case" Flag, "the provider compares names without case";
        "same_as" Fields(&SAME_AS), "another resource that some of these also are, so that they share locks, denials and grants";
        "names_a_type" Flag, "each of these is a type of object and no place, and its id is the type of its children";
    }
    SAME_AS "`same_as`" {
        "resource" Scalar, "the other resource, which has the same parent";
        "prefix" Scalar, "what this one's id has in front of the other's";
    }
    PARENT "`parent`" {
        "resource" Scalar, "the parent's resource";
        "arg" Scalar, "the argument that names the parent";
        "by" Words(&["id", "name"]), "which key the argument gives; the parent's address by default";
        "proof" Scalar, "what proves that it belongs to the parent: an expression, or `path` or `credential`";
    }
    PARAM "a parameter" {
        "type" Words(&["string", "integer", "boolean", "list", "object", "text", "file"]), "`string`, `integer`, `boolean`, `list`, `object`, `text` or `file`";
        "items" Words(&["string", "integer", "boolean"]), "the type of a list's items";
        "description" Scalar, "what it is, for the agent";
        "enum" List(&Scalar), "the only values allowed";
        "pattern" Scalar, "a regular expression that the whole value must match";
        "prefix" Either(&[Scalar, List(&Scalar)]), "what a string must begin with: one text, or any of a list";
        "schema" MapOf(&Any), "a JSON Schema that an `object` must fit";
        "min" Integer, "the least value, the least length of a string or list, or a document's least bytes";
        "max" Integer, "the greatest value, the greatest length of a string or list, or a document's most bytes";
        "default" Any, "the value when none is given";
        "optional" Flag, "it may be left out";
        "allow_empty" Flag, "an empty string or list is accepted";
        "sensitive" Flag, "it is masked on cards and only hashed in the audit log";
    }
    ACTION "an action" {
        "description" Scalar, "what it does, for the agent";
        "params" MapOf(&Fields(&PARAM)), "its own arguments";
        "approval" Scalar, "`person`, `caller`, `none`, or an expression that gives one";
        "approvals" Integer, "how many different people must approve";
        "passkey" Flag, "an approval must be signed with a passkey";
        "owner_may_approve" Flag, "`false` if someone other than the agent's owner must approve";
        "expires_in" Scalar, "how long a card lasts; as for the service by default";
        "adapter" Words(&["git", "kubectl"]), "the tool for whose adapter it exists; it is then no MCP tool";
        "result" Any, "all that the agent gets back";
    }
    TARGETED "an action" + ACTION {
        "rename" Fields(&RENAME), "other names for the arguments `id` and `name`";
        "reads" MapOf(&Fields(&NAMED_READ)), "more reads, each available to the later ones as `reads.NAME`";
    }
    RENAME "`rename`" {
        "id" Scalar, "the argument that gives the target's id";
        "name" Scalar, "the argument that gives the target's name";
    }
    READ_ACTION "a `read` action" + ACTION {
        "read" Fields(&READ), "the fixed request to make";
    }
    GET_ACTION "a `get` action" + TARGETED {
        "get" Scalar, "the resource to resolve and check";
        "stream" Fields(&REQUEST), "a read whose answer goes to the agent as it is: a download, a log or a watch";
        "may_idle" Scalar, "how long the provider may send nothing of the stream; the limit `idle_seconds` by default";
    }
    SELECT_ACTION "a `select` action" + ACTION {
        "select" Scalar, "the resource to list to its end";
        "where" Scalar, "the condition over `it` that an item must meet";
        "narrow" Fields(&PARTS), "the provider's own filter, added to the list's request";
    }
    CHANGE "a change" + WRITING {
        "target" Scalar, "the resource to change";
        "bulk" Fields(&BULK), "it takes a frozen set of targets";
        "if_missing" Fields(&IF_MISSING), "the create to make instead if the target does not exist";
    }
    CREATE "a create" + WRITING {
        "create" Scalar, "the resource to create";
        "by" Words(&["name", "id", "none"]), "what the agent names it by; `name` where it can be found by that";
    }
    WRITING "a change" + TARGETED + CONTRACT {
        "budget" Fields(&BUDGET), "how many targets it may reach in a period";
        "source" Fields(&SOURCE), "a second object of the same resource and parents, as for a copy";
    }
    IF_MISSING "`if_missing`" + CONTRACT {
        "reads" MapOf(&Fields(&NAMED_READ)), "more reads, each available to the later ones as `reads.NAME`";
    }
    SOURCE "`source`" {
        "id" Scalar, "the argument that gives the source's id";
        "name" Scalar, "the argument that gives the source's name";
    }
    CONTRACT "a change" {
        "require" Either(&[Words(&["any"]), List(&Fields(&REQUIREMENT))]), "the checks that the target must pass, or `any`";
        "effect" Scalar, "what will happen, in a sentence for the approver";
        "reversible" Flag, "whether it can be undone, `true` or `false`";
        "grantable" Either(&[Flag, Scalar]), "a grant may cover it: `true`, or a condition";
        "undo" Fields(&UNDO), "the change that reverses it";
        "cascade" Either(&[List(&Scalar), Scalar]), "what goes with the target: a list, an expression that gives one, or `none`";
        "facts" MapOf(&Any), "values shown on the card and compared at the re-read";
        "edits" MapOf(&Fields(&EDIT)), "each field that changes";
        "diff" Either(&[Fields(&EDIT), Scalar]), "a document as it is and as it will be, which the card compares line by line, or an expression for several";
        "end_state" Scalar, "what the target becomes; a denial holds for every operation that gives the same text";
        "must_match" Either(&[Words(&["none"]), MapOf(&Scalar)]), "each field of an `object` parameter that names the target or a parent, with the value that it must have, or `none`";
        "notes" Either(&[List(&Scalar), Scalar]), "remarks shown on the card and not compared";
        "alternative" Scalar, "a safer way to the same end";
        "guard" Either(&[Words(&["if-match", "if-none-match", "conflict", "none"]), Fields(&GUARD)]), "the provider's precondition: `if-match`, for a create `if-none-match` or `conflict`, `none`, or where it goes";
        "compare_version" Flag, "`false` where versions move by themselves, so that the other facts decide";
        "idempotency_header" Scalar, "the header under whose key a lost answer may be resent";
        "prepare" Fields(&PREPARE), "the provider's own dry run or first step";
        "request" Either(&[Fields(&REQUEST), List(&Fields(&CHOSEN_REQUEST))]), "the one request that makes the change, or a list from which `settings` choose it";
        "done" Either(&[Scalar, Fields(&DONE)]), "what shows that it happened: `gone`, a condition over `it`, or `unobservable`";
    }
    UNDO "`undo`" {
        "action" Scalar, "another change of this service";
        "args" MapOf(&Any), "its arguments, in which `it` is the target as it was before";
        "when" Scalar, "a condition without which there is no undo";
        "note" Scalar, "what is put back and what is not, for the card";
        "unchanged" Either(&[Scalar, Fields(&DONE)]), "what shows that the target still holds what the change wrote; `done` by default";
    }
    BULK "`bulk`" {
        "max" Integer, "the most targets in one change";
        "concurrency" Integer, "how many are under way at once; 4 by default";
    }
    BUDGET "`budget`" {
        "targets" Integer, "the most targets in a period, for all agents together";
        "per" Scalar, "the period, such as `1h`";
    }
    REQUIREMENT "a requirement" {
        "check" Scalar, "a condition that must hold";
        "message" Scalar, "what to tell the agent when it does not";
    }
    EDIT "an edit" {
        "before" Any, "the field's value now";
        "after" Any, "its value after the change";
    }
    GUARD "`guard`" + PARTS {
        "value" Scalar, "an expression for the precondition, which `request` places anywhere as `guard`";
        "enforced" Either(&[Flag, Scalar]), "`false` if the server may ignore the precondition, so the card says `reread`";
    }
    PREPARE "`prepare`" + REQUEST {
        "show" Any, "what the card shows of its answer; it must be the same at the re-read";
        "token" Scalar, "an expression for its confirmation token, which `request` reads as `token`";
        "values" MapOf(&Any), "values computed from its answer, which later ones and the contract read as `prepared.NAME`";
        "result" Any, "what a caller gets who asks for only the dry run";
    }
    DONE "`done`" {
        "when" Scalar, "`gone`, or a condition that shows the change happened";
        "failed" Scalar, "a condition by which the provider records that it did not";
        "pending" Scalar, "text over `it` that says what a change that is not done yet is waiting for";
        "read" Fields(&POLL), "where to look, if not at the target";
        "each" Scalar, "an expression for a list; `read` is made for each of them, as `it`";
        "within" Scalar, "how long an accepted change may take before it is `unknown`; 10m by default";
    }
    POLL "`done.read`" + READ {
        "url" Scalar, "in place of `path`: an address from the provider's answer, on the service's origin";
    }
}

impl Section {
    pub fn all_keys(&'static self) -> Box<dyn Iterator<Item = &'static Key>> {
        Box::new(self.keys.iter().chain(self.also.iter().flat_map(|section| section.all_keys())))
    }

    pub(super) fn key(&'static self, name: &str) -> Option<&'static Key> {
        self.all_keys().find(|key| key.name == name)
    }

    fn schema(&'static self) -> Value {
        let mut properties = Map::new();
        for key in self.all_keys() {
            let mut schema = key.shape.schema();
            schema["description"] = key.meaning.into();
            properties.insert(key.name.to_owned(), schema);
        }
        json!({ "type": "object", "properties": properties, "additionalProperties": false })
    }
}

impl Shape {
    fn schema(&self) -> Value {
        match self {
            Any => json!({}),
            Scalar => json!({ "type": ["string", "number", "boolean"] }),
            Flag => json!({ "type": "boolean" }),
            Integer => json!({ "type": "integer" }),
            Words(words) => json!({ "enum": words }),
            List(item) => json!({ "type": "array", "items": item.schema() }),
            MapOf(value) => json!({ "type": "object", "additionalProperties": value.schema() }),
            // Draft 7 ignores whatever stands beside a `$ref`, such as a description.
            Fields(section) => {
                json!({ "allOf": [{ "$ref": format!("#/definitions/{}", section.name.to_lowercase()) }] })
            }
            Either(shapes) => json!({ "anyOf": shapes.iter().map(Shape::schema).collect::<Vec<_>>() }),
        }
    }
}

/// Returns a JSON Schema for editors. It covers the keys and their shapes, and only `policy check` checks
/// the rest.
pub fn json_schema() -> Value {
    let mut schema = SERVICE.schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "ifmatch policy".into();
    schema["required"] = json!(["version", "service", "base_url", "auth", "actions"]);
    schema["definitions"] =
        SECTIONS[1..].iter().map(|section| (section.name.to_lowercase(), section.schema())).collect();
    schema
}
