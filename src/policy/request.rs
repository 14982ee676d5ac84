//! A request as a policy describes it, and as it is once every value is filled in.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use ifmatch_vault::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cursor::{Cursor, Fields};
use super::expr::{EvalError, Expr};
use super::git::{GitCommand, GitService};
use super::graphql::has_mutation;
use super::names::{Names, UseRecord, Uses};
use super::origin::Url;
use super::parts::Parts;
use super::path::{self, BadSegment, Path, Server};
use super::response::{MESSAGE_PLACES, Response, Rule, Verdict};
use super::scope::{Data, Scope, Var};
use super::template::{Redaction, Text};
use super::used::Used;
use crate::base::lock;
use crate::base::spool::SpooledFile;

const READ_METHODS: &[&str] = &["GET", "HEAD", "POST", "PROPFIND", "REPORT", "SEARCH", "QUERY", "LIST"];
/// The slowest upload that is waited for.
const UPLOAD_BYTES_PER_SECOND: u64 = 1 << 20;

/// What all of a service's requests share.
#[derive(Debug)]
pub(super) struct Defaults {
    pub base_url: Url,
    pub git_url: Option<Url>,
    pub settings: Arc<Data>,
    pub parts: Parts,
    pub format: Format,
    pub rules: Vec<Rule>,
    /// What the service's `request_id` and `retry_after` use of every answer.
    pub used_by_service: UseRecord,
    /// A hash of these as they are written, which a guard's proof is bound to.
    pub text_digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Read,
    Change,
    Create,
}

#[derive(Debug)]
pub struct RequestTemplate {
    defaults: Arc<Defaults>,
    purpose: Purpose,
    method: Method,
    address: Address,
    pub(super) parts: Parts,
    graphql: Option<String>,
    git: Option<GitService>,
    format: Format,
    rules: Vec<Rule>,
}

#[derive(Debug)]
enum Address {
    Path(Path),
    /// An address taken from a provider's answer.
    Link(Expr),
}

/// A complete request, less the origin and the credential, which only `upstream` adds.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub method: String,
    /// The percent-encoded path. If it came from a provider's link, it may carry that link's own query.
    pub path: String,
    pub query: Vec<(String, String)>,
    /// Header names are lower case.
    pub headers: Vec<(String, String)>,
    pub body: Option<Body>,
    /// The format in which the answer is expected.
    pub format: Format,
    /// The files that the body may name. Each is sent in place of its name.
    #[serde(skip)]
    pub files: Vec<Arc<SpooledFile>>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body {
    pub encoding: Encoding,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Json,
    Form,
    Xml,
    Graphql,
    /// A [`GitCommand`].
    Git,
    /// Text or a file as it is, or any other value as JSON.
    Raw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Xml,
    Text,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum BuildError {
    #[error(transparent)]
    Segment(BadSegment),
    #[error("the value for `{0}` is not plain text")]
    NotText(String),
    #[error("the provider's link leaves the service's origin")]
    ForeignLink,
    #[error("the request would carry a value of the provider's that is not valid JSON or Unicode")]
    Unreadable,
    #[error("{0}")]
    Git(String),
    #[error(transparent)]
    Eval(#[from] EvalError),
}

impl RequestTemplate {
    pub(super) fn load(
        fields: &Fields<'_>,
        names: &Names,
        defaults: &Arc<Defaults>,
        purpose: Purpose,
    ) -> Option<Self> {
        let graphql = fields.get("graphql").map(|at| at.graphql(purpose));
        let git = match fields.get("git") {
            Some(at) => Some(Self::load_git(&at, fields, names, defaults, purpose)?),
            None => None,
        };
        let method = match (fields.get("method"), purpose) {
            (None, _) if graphql.is_some() || git.is_some() => Some(Method::POST),
            (None, Purpose::Read) => Some(Method::GET),
            _ => fields.need("method").and_then(|at| at.method(purpose)),
        };
        let address = match (fields.get("url"), fields.get("path")) {
            (Some(url), None) => url.link(names).map(Address::Link),
            (Some(url), Some(_)) => url.key_error("give `url` or `path`, not both"),
            (None, _) => fields.need("path").and_then(|at| Path::load(&at, names)).map(Address::Path),
        };
        let format = fields.get("format").and_then(|at| at.format()).unwrap_or(defaults.format);
        let rules = fields.get("responses").and_then(|at| at.rules(names)).unwrap_or_default();
        let parts = Parts::load(fields, names)?;
        let encoding = match parts.encoding() {
            _ if graphql.is_some() => Some(Encoding::Graphql),
            // `variables` without a `graphql` document is an error, which `fits` reports.
            Some(Encoding::Graphql) => None,
            own => own,
        };
        parts.fits(encoding, &fields.at)?;
        let graphql = match graphql {
            Some(document) => Some(document?),
            None => None,
        };
        Some(Self {
            defaults: defaults.clone(),
            purpose,
            method: method?,
            address: address?,
            parts,
            graphql,
            git,
            format: if git.is_some() { Format::Json } else { format },
            rules,
        })
    }

    fn load_git(
        at: &Cursor<'_>,
        fields: &Fields<'_>,
        names: &Names,
        defaults: &Defaults,
        purpose: Purpose,
    ) -> Option<GitService> {
        if defaults.git_url.is_none() {
            return at.key_error("a `git` request needs the service's `git_url`");
        }
        let others = ["method", "url", "query", "headers", "media_type", "graphql", "format", "next"];
        if let Some(other) = others.into_iter().find_map(|key| fields.get(key)) {
            return other
                .key_error("git's protocol decides this; beside `git`, give only the repository's `path`");
        }
        GitService::load(at, names, purpose)
    }

    pub fn render(&self, scope: &Scope) -> Result<Request, BuildError> {
        self.render_redacted(scope, None)
    }

    pub fn render_redacted(
        &self,
        scope: &Scope,
        redaction: Option<&Redaction<'_>>,
    ) -> Result<Request, BuildError> {
        let mut request = self.render_parts(scope, redaction)?;
        match &self.address {
            Address::Path(path) => path.render(scope, Server::of(&request), &mut request.path)?,
            Address::Link(link) => self.follow(&link.key(scope)?, &mut request)?,
        }
        request.path.extend(self.git.map(GitService::path));
        Ok(request)
    }

    /// Renders everything except the request's own address, so the path is only that of `base_url`.
    pub fn render_parts(
        &self,
        scope: &Scope,
        redaction: Option<&Redaction<'_>>,
    ) -> Result<Request, BuildError> {
        let git_url = self.git.and(self.defaults.git_url.as_ref());
        let base_url = git_url.unwrap_or(&self.defaults.base_url);
        let mut request = Request {
            method: self.method.to_string(),
            path: base_url.path_and_query.trim_end_matches('/').to_owned(),
            query: Vec::new(),
            headers: Vec::new(),
            body: self
                .graphql
                .as_ref()
                .map(|query| Body { encoding: Encoding::Graphql, value: json!({ "query": query }) }),
            format: self.format,
            files: scope.files.clone(),
        };
        // The service's own headers and query are for its API.
        if self.git.is_none() {
            self.defaults.parts.apply_redacted(scope, redaction, &mut request)?;
        }
        self.parts.apply_redacted(scope, redaction, &mut request)?;

        Ok(request)
    }

    /// Points `request` at a link that the provider gave, if it stays on the service's origin.
    pub(super) fn follow(&self, link: &str, request: &mut Request) -> Result<(), BuildError> {
        let origin = &self.defaults.base_url.origin;
        let absolute = match link.as_bytes() {
            [b'/', b'/' | b'\\', ..] => return Err(BuildError::ForeignLink),
            [b'/', ..] => format!("{origin}{link}"),
            [b'?', ..] => format!("{origin}{}{link}", request.bare_path()),
            _ => link.to_owned(),
        };
        let url: Url = absolute.parse().map_err(|_| BuildError::ForeignLink)?;
        if url.origin != *origin {
            return Err(BuildError::ForeignLink);
        }
        request.path = url.path_and_query;
        request.query.clear();
        if request.bare_path().split('/').any(path::is_dot_segment) {
            Err(BuildError::ForeignLink)
        } else {
            Ok(())
        }
    }

    /// Decides what an answer means. The first rule that holds decides, with the request's rules tried
    /// before the service's. If none holds, the status has its usual HTTP meaning.
    pub fn judge(&self, response: &Arc<Response>) -> Result<Verdict, EvalError> {
        if let Some(rule) = self.rule_for(response)? {
            return Ok(rule.then);
        }
        if let Some(git) = self.git
            && response.status.is_success()
        {
            return Ok(git.judge(response.body_data().map(|body| &body.json)));
        }
        let graphql_errors = || response.body_data().is_none_or(|body| body.json["errors"].get(0).is_some());
        Ok(match (response.status.as_u16(), self.purpose) {
            // A mutation can fail after it has done something.
            (200..300, Purpose::Change | Purpose::Create) if self.graphql.is_some() && graphql_errors() => {
                Verdict::Lost
            }
            (200..300, Purpose::Read) if self.graphql.is_some() && graphql_errors() => Verdict::Refused,
            (200..300, _) => Verdict::Accepted,
            (429, _) => Verdict::Throttled,
            // A gateway answers with these when it stops waiting, and the provider may go on.
            (408 | 499, _) => Verdict::Lost,
            (404 | 410, Purpose::Read) if self.graphql.is_none() => Verdict::Gone,
            (412, Purpose::Change) | (409 | 412, Purpose::Create) => Verdict::Stale,
            (400..500, _) | (300..400, Purpose::Read) => Verdict::Refused,
            _ => Verdict::Lost,
        })
    }

    /// What the rule for an answer says of it, if it says anything. `shown` is that answer with its secrets masked.
    pub fn message(&self, response: &Arc<Response>, shown: Arc<Response>) -> Option<String> {
        self.rule_for(response).ok()??.message.as_ref()?.render(&self.scope_of(shown)).ok()
    }

    /// Adds to `variables` what [`judge`](Self::judge), [`message`](Self::message) and the service use of an answer.
    pub(super) fn add_use_of_answer(&self, variables: &mut Used) {
        variables.add(&lock(&self.defaults.used_by_service));
        let rules = || self.rules.iter().chain(&self.defaults.rules);
        for rule in rules() {
            for expr in rule.message.iter().flat_map(Text::expressions).chain([&rule.when]) {
                expr.usage.add_to(variables, Used::whole());
            }
        }
        if self.git.is_some() {
            variables.field_mut(Var::Body.name()).add(Used::whole());
        } else if self.graphql.is_some() || rules().next().is_some() {
            // A success may then be refused, by its `errors` or a rule, and the refusal quotes its message.
            for place in MESSAGE_PLACES {
                let field = place.split('/').nth(1).unwrap_or_default();
                variables.field_mut(Var::Body.name()).field_mut(field).add(Used::whole());
            }
        }
    }

    fn rule_for(&self, response: &Arc<Response>) -> Result<Option<&Rule>, EvalError> {
        for rule in self.rules.iter().chain(&self.defaults.rules) {
            if rule.when.holds(&self.scope_of(response.clone()))? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    fn scope_of(&self, response: Arc<Response>) -> Scope {
        Scope::default().with(Var::Settings, self.defaults.settings.clone()).with_response(response)
    }

    pub(super) fn encoding(&self) -> Option<Encoding> {
        if self.graphql.is_some() { Some(Encoding::Graphql) } else { self.parts.encoding() }
    }

    pub(super) fn is_delete(&self) -> bool {
        self.method == Method::DELETE
    }

    pub fn uses(&self) -> Uses {
        let mut uses = self.parts.uses();
        match &self.address {
            Address::Path(path) => uses.add(&path.uses()),
            Address::Link(link) => uses.add(&link.uses),
        }
        uses
    }
}

impl Request {
    /// Returns the path and query as they are sent.
    pub fn target(&self) -> String {
        let mut target = self.path.clone();
        for (n, (key, value)) in self.query.iter().enumerate() {
            target.push(if n == 0 && !self.path.contains('?') { '?' } else { '&' });
            target.extend(path::encode(key));
            target.push('=');
            target.extend(path::encode(value));
        }
        target
    }

    /// Returns the path without its query, which may hold a sensitive argument.
    pub fn bare_path(&self) -> &str {
        self.path.split('?').next().unwrap_or_default()
    }

    /// The time that sending its files may take, on top of the service's `timeout`.
    pub fn upload_time(&self) -> Duration {
        let bytes: u64 = self.files.iter().map(|file| file.contents.bytes).sum();
        Duration::from_secs(bytes / UPLOAD_BYTES_PER_SECOND)
    }

    /// The command that this request stands for, if it is one of git's.
    pub fn git_command(&self) -> Result<Option<GitCommand>, BuildError> {
        let body = self.body.as_ref().filter(|body| body.encoding == Encoding::Git);
        body.map(|body| GitCommand::parse(&body.value).map_err(BuildError::Git)).transpose()
    }

    pub fn set_header(&mut self, name: &str, value: String) {
        self.headers.retain(|(existing, _)| existing != name);
        self.headers.push((name.to_owned(), value));
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.method, self.bare_path())
    }
}

impl Cursor<'_> {
    fn method(&self, purpose: Purpose) -> Option<Method> {
        let name = self.text()?;
        let is_token = name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || "-_".contains(c));
        if !is_token {
            return self.error(
                "expected a method such as GET or DELETE, in capitals; an agent never supplies the method",
            );
        }
        if ["TRACE", "CONNECT"].contains(&name) {
            return self.error("TRACE would echo the credential, and CONNECT would open a tunnel");
        }
        if purpose == Purpose::Read && !READ_METHODS.contains(&name) {
            let methods = READ_METHODS.join(", ");
            return self.error(format!(
                "a read may not change anything, so it uses one of {methods}; describe a change with `target`"
            ));
        }
        name.parse().ok()
    }

    fn graphql(&self, purpose: Purpose) -> Option<String> {
        let document = self.text()?;
        if document.contains("${") {
            return self.error_at("${", "a GraphQL document is fixed; pass values through `variables`");
        }
        if purpose == Purpose::Read && has_mutation(document) {
            return self.error("a read may not be a mutation; describe a change with `target`");
        }
        Some(document.to_owned())
    }

    pub(super) fn link(&self, names: &Names) -> Option<Expr> {
        let link = self.expr(names)?;
        if link.uses.agent_input {
            return self.error("an agent never supplies an address; take it from the provider's answer");
        }
        Some(link)
    }

    pub(super) fn format(&self) -> Option<Format> {
        self.word(&[("json", Format::Json), ("xml", Format::Xml), ("text", Format::Text)])
    }
}
