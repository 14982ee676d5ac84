//! The `gitea` pack against Gitea, with a token that has only the scopes that the manual asks for.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::guarded::{Rules, assert_cascade, each, guarded};
use crate::server::Server;
use crate::support::eventually;
use crate::support::proxy::Proxy;

const PASSWORD: &str = "only for this test, 7391";

/// An organisation with a private repository `site`, and a user who owns it.
#[derive(Clone)]
pub struct Owner {
    pub server: Server,
    pub name: String,
    user: String,
    pub token: String,
}

impl Owner {
    pub fn create() -> Self {
        let (server, name) = (Server::named("gitea"), format!("org{}", fastrand::u32(..)));
        let user = add_user(&server);
        server.must("POST", &format!("/api/v1/admin/users/{user}/orgs"), json!({ "username": name }));
        let token = token_of(&server, &user);
        let owner = Self { server, name, user, token };
        owner.add_repo();
        owner
    }

    fn guarded(&self) -> Proxy {
        self.guarded_at(&format!("{}/", &self.server["BASE_URL"]))
    }

    pub fn guarded_at(&self, url: &str) -> Proxy {
        guarded("gitea", &[("url", url), ("owners", &format!("{}, {}", self.user, self.name))], &self.token)
    }

    fn add_repo(&self) {
        let repo = json!({ "name": "site", "private": true, "auto_init": true, "default_branch": "main" });
        self.server.must("POST", &format!("/api/v1/orgs/{}/repos", self.name), repo);
    }

    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: Value) -> Value {
        self.server.must(method, &format!("/api/v1/repos/{}/site{path}", self.name), body)
    }

    fn has(&self, path: &str) -> bool {
        self.server.has(&format!("/api/v1/repos/{}/site{path}", self.name))
    }

    pub fn commit(&self, branch: &str) -> Value {
        let file = format!("/contents/{}", fastrand::u32(..));
        self.must("POST", &file, json!({ "branch": branch, "content": "aGk=" }))["commit"]["sha"].clone()
    }

    /// Opens pull request 1, from `fix/typo`.
    fn open_pull(&self) {
        self.must("POST", "/branches", json!({ "new_branch_name": "fix/typo" }));
        let head = self.commit("fix/typo");
        self.must("POST", "/pulls", json!({ "title": "Fix a typo", "head": "fix/typo", "base": "main" }));
        self.await_pull(&head);
    }

    /// Gitea follows a push and checks for conflicts in the background.
    fn await_pull(&self, head: &Value) {
        eventually("the pull request is checked", || {
            let noticed =
                self.must("GET", "/issues/1/timeline", Value::Null).to_string().contains(head.as_str()?);
            (noticed && self.must("GET", "/pulls/1", Value::Null)["mergeable"] == true).then_some(())
        });
    }

    pub fn in_repo(&self, key: &str, value: impl Into<Value>) -> Value {
        json!({ "owner": self.name, "repo": "site", key: value.into() })
    }

    fn list(&self, proxy: &Proxy, what: &str) -> Value {
        proxy.reads(&format!("gitea.list_{what}"), json!({ "owner": self.name, "repo": "site" }))
    }
}

pub fn token_of(server: &Server, user: &str) -> String {
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{PASSWORD}")));
    let wanted = json!({ "name": "ifmatch", "scopes": ["write:repository", "write:issue", "read:user"] });
    let url = format!("{}/api/v1/users/{user}/tokens", &server["BASE_URL"]);
    let headers = [("authorization", &*basic), ("content-type", "application/json")];
    server.client.request("POST", &url, &headers, wanted.to_string()).unwrap().str("sha1").to_owned()
}

pub fn add_user(server: &Server) -> String {
    let name = format!("user{}", fastrand::u32(..));
    let user = json!({ "username": name, "email": format!("{name}@example.invalid"), "password": PASSWORD, "must_change_password": false });
    server.must("POST", "/api/v1/admin/users", user);
    name
}

#[test]
fn a_repository_is_deleted_unless_it_was_recreated_or_renamed() {
    let owner = Owner::create();
    let proxy = owner.guarded();
    let args = json!({ "owner": owner.name.to_uppercase(), "name": "Site" });
    assert_eq!(each(&proxy.reads("gitea.list_repos", json!({ "owner": owner.name })), "name"), ["site"]);
    assert_eq!(proxy.reads("gitea.get_repo", args.clone())["default_branch"], "main");
    proxy.stops("gitea.delete_repo", &args, || {
        owner.must("DELETE", "", Value::Null);
        owner.add_repo();
    });
    let card = proxy.works("gitea.delete_repo", &args);
    assert_cascade(&card, "branch main at ");
    assert_eq!(card["guard"], "reread");
    assert!(!owner.has(""));

    // The old name now redirects, for a DELETE too.
    owner.add_repo();
    let card = proxy.approved("gitea.delete_repo", args);
    owner.must("PATCH", "", json!({ "name": "kept" }));
    proxy.confirm(&card).is("failed").says("it has moved or was renamed");
    assert!(owner.server.has(&format!("/api/v1/repos/{}/kept", owner.name)));

    owner.server.must(
        "POST",
        &format!("/api/v1/admin/users/{}/repos", owner.user),
        json!({ "name": "empty" }),
    );
    proxy.works("gitea.delete_repo", &json!({ "owner": owner.user, "name": "empty" }));
    proxy
        .call("gitea.delete_repo", json!({ "owner": "tester", "name": "site" }))
        .refused("account_not_allowed");
}

#[test]
fn a_branch_is_deleted_unless_it_has_moved() {
    let owner = Owner::create();
    let proxy = owner.guarded();
    owner.open_pull();
    ["a", "b"]
        .iter()
        .for_each(|name| drop(owner.must("POST", "/branches", json!({ "new_branch_name": name }))));
    assert_eq!(each(&owner.list(&proxy, "branches"), "name"), ["a", "b", "fix/typo", "main"]);
    proxy.call("gitea.delete_branch", owner.in_repo("name", "main")).refused("requirement_failed");
    let args = owner.in_repo("name", "fix/typo");
    proxy.stops("gitea.delete_branch", &args, || drop(owner.commit("fix/typo")));
    let effect = |name: &str| {
        proxy.card_for("gitea.delete_branch", &owner.in_repo("name", name))["effect"].to_string()
    };
    assert!(effect("a").contains("No commit is lost"));
    owner.must("POST", "/branches", json!({ "new_branch_name": "copy", "old_ref_name": "fix/typo" }));
    assert!(effect("copy").contains("No commit is lost"));
    let only_here = owner.commit("fix/typo");
    let card = proxy.works("gitea.delete_branch", &args);
    assert_cascade(&card, &format!("the commit {} ", &only_here.as_str().unwrap()[..10]));
    assert_cascade(&card, "pull request 1 ");
    assert_eq!(card["cascade"].as_array().unwrap().len(), 2);
    assert!(!owner.has("/branches/fix/typo") && owner.has("/branches/a"));
}

#[test]
fn a_deleted_branch_comes_back_at_its_commit_and_gitea_refuses_to_create_it_twice() {
    let owner = Owner::create();
    let proxy = owner.guarded();
    owner.must("POST", "/branches", json!({ "new_branch_name": "fix/typo" }));
    let head = owner.commit("fix/typo");
    proxy.undoes(&proxy.undoable("gitea.delete_branch", &owner.in_repo("name", "fix/typo")));
    assert_eq!(owner.must("GET", "/branches/fix/typo", Value::Null)["commit"]["id"], head);

    let mut copy = owner.in_repo("name", "copy");
    copy["commit"] = head.clone();
    let created = proxy.undoable("gitea.create_branch", &copy);
    owner.commit("copy");
    assert_eq!(proxy.undo(&created).says("has changed since").http, 409);

    let (place, commit) = (format!("owner={}", owner.name), format!("commit={}", head.as_str().unwrap()));
    proxy
        .run(
            &["policy", "prove", "gitea.create_branch", &place, "repo=site", "name=spare", &commit, "--yes"],
            "",
        )
        .exits(0)
        .says("refused to create it again");
}

#[test]
fn a_release_is_deleted_unless_it_was_published_meanwhile() {
    let owner = Owner::create();
    let proxy = owner.guarded();
    let id = owner.must("POST", "/releases", json!({ "tag_name": "v1", "name": "One", "draft": true }))["id"]
        .clone();
    assert_eq!(each(&owner.list(&proxy, "releases"), "name"), ["v1"]);
    let (path, args) = (format!("/releases/{id}"), owner.in_repo("name", "v1"));
    proxy
        .stops("gitea.delete_release", &args, || drop(owner.must("PATCH", &path, json!({ "draft": false }))));
    proxy.works("gitea.delete_release", &args);
    assert!(!owner.has(&path) && owner.has("/tags/v1"));
}

#[test]
fn a_collaborator_is_removed_unless_their_permission_has_changed() {
    let owner = Owner::create();
    let (proxy, guest) = (owner.guarded(), add_user(&owner.server));
    let grant = |permission| {
        drop(owner.must("PUT", &format!("/collaborators/{guest}"), json!({ "permission": permission })))
    };
    grant("read");
    assert_eq!(each(&owner.list(&proxy, "collaborators"), "name"), [&*guest]);
    let args = owner.in_repo("name", &*guest);
    proxy.stops("gitea.remove_collaborator", &args, || grant("admin"));
    assert_eq!(proxy.works("gitea.remove_collaborator", &args)["facts"]["permission"], "admin");
    assert!(!owner.has(&format!("/collaborators/{guest}")));
}

#[test]
fn a_removed_collaborator_gets_back_only_a_permission_that_was_their_own() {
    const REMOVE: &str = "gitea.remove_collaborator";
    let owner = Owner::create();
    let (proxy, server, guest) = (owner.guarded(), &owner.server, add_user(&owner.server));
    server.must("POST", &format!("/api/v1/admin/users/{}/repos", owner.user), json!({ "name": "site" }));
    for account in [&owner.user, &owner.name] {
        let path = format!("/api/v1/repos/{account}/site/collaborators/{guest}");
        let args = json!({ "owner": account, "repo": "site", "name": guest, "permission": "admin" });
        proxy.undoes(&proxy.undoable("gitea.add_collaborator", &args));
        assert!(!server.has(&path));

        server.must("PUT", &path, json!({ "permission": "write" }));
        proxy.undoes(&proxy.undoable(REMOVE, &json!({ "owner": account, "repo": "site", "name": guest })));
        assert_eq!(server.must("GET", &format!("{path}/permission"), Value::Null)["permission"], "write");
    }

    let team = json!({ "name": "leads", "permission": "admin", "includes_all_repositories": true, "units": ["repo.code"] });
    let team = server.must("POST", &format!("/api/v1/orgs/{}/teams", owner.name), team);
    server.must("PUT", &format!("/api/v1/teams/{}/members/{guest}", team["id"]), Value::Null);
    assert_eq!(proxy.card_for(REMOVE, &owner.in_repo("name", &*guest))["undo"], Value::Null);
}

#[test]
fn a_pull_request_is_merged_only_at_the_approved_commit() {
    let owner = Owner::create();
    let relay = owner.server.relay();
    let proxy = owner.guarded_at(&relay.mock.origin);
    owner.open_pull();
    assert_eq!(each(&owner.list(&proxy, "pull_requests"), "number"), ["1"]);
    let args = owner.in_repo("number", 1);
    let head = owner.must("GET", "/pulls/1", Value::Null)["head"]["sha"].as_str().unwrap().to_owned();
    owner.must("POST", &format!("/statuses/{head}"), json!({ "context": "lint", "state": "failure" }));
    let card = proxy.card_for("gitea.merge_pull_request", &args);
    assert!(card["facts"]["commits"][0].as_str().unwrap().starts_with(&head[..10]), "{card}");
    assert!(card["facts"]["files"][0].as_str().unwrap().starts_with("adds "), "{card}");
    assert!(card["notes"].to_string().contains("The check lint says: failure."), "{card}");
    proxy.stops("gitea.merge_pull_request", &args, || owner.await_pull(&owner.commit("fix/typo")));

    // Gitea may begin another check at any time, and answers 405 until it ends.
    let merge = |before: &dyn Fn()| {
        eventually("Gitea is not checking", || {
            before();
            Some(proxy.carry_out("gitea.merge_pull_request", args.clone()))
                .filter(|answer| answer["status"] != "failed" || answer["permanent"] == true)
        })
    };
    let push_meanwhile = || {
        let racer = owner.clone();
        relay.before_the_change_arrives(move || racer.await_pull(&racer.commit("fix/typo")));
    };
    merge(&push_meanwhile).is("stale").says("answered 409");
    assert!(!owner.has("/pulls/1/merge"));

    assert!(merge(&|| ()).is("succeeded")["result"]["commit"].is_string());
    assert!(owner.has("/pulls/1/merge"));
}

#[test]
fn a_merge_that_conflicts_is_not_blamed_on_throttling() {
    let owner = Owner::create();
    owner.must("POST", "/branches", json!({ "new_branch_name": "fix/typo" }));
    for (branch, content) in [("main", "b25l"), ("fix/typo", "dHdv")] {
        owner.must("POST", "/contents/notes.txt", json!({ "branch": branch, "content": content }));
    }
    owner.must("POST", "/pulls", json!({ "title": "Fix a typo", "head": "fix/typo", "base": "main" }));

    let answer = owner.guarded().carry_out("gitea.merge_pull_request", owner.in_repo("number", 1));
    answer.is("failed").says("still checking for conflicts, or has found some");
    assert!(!owner.has("/pulls/1/merge"));
}

#[test]
fn a_file_is_read_as_exact_text_or_is_said_not_to_be() {
    let owner = Owner::create();
    let proxy = owner.guarded();
    let large = "x".repeat((1 << 20) + 1);
    let contents = [
        ("docs/é #1.txt", "Grüße\r\n".as_bytes()),
        ("empty", b""),
        ("latin", b"caf\xe9"),
        ("large", large.as_bytes()),
    ];
    let files = contents.map(|(path, bytes)| json!({ "operation": "create", "path": path, "content": BASE64_STANDARD.encode(bytes) }));
    owner.must("POST", "/contents", json!({ "new_branch": "fix/typo", "files": files }));
    let get = |path: &str, at: &str| {
        proxy.call("gitea.get_file", json!({ "owner": owner.name, "repo": "site", "path": path, "ref": at }))
    };
    let read = |path: &str| get(path, "fix/typo").is("succeeded")["result"].clone();
    assert_eq!([&read("docs/é #1.txt")["text"], &read("empty")["text"]], ["Grüße\r\n", ""]);
    for odd in [read("latin"), read("large")] {
        assert!(odd["text"].is_null() && odd["note"].is_string(), "{odd}");
    }
    assert_eq!(each(&read("docs/")["entries"], "path"), ["docs/é #1.txt"]);
    assert_eq!(
        each(&proxy.reads("gitea.get_file", owner.in_repo("path", "."))["entries"], "path"),
        ["README.md"]
    );
    for (path, at) in [("empty", "main"), ("README.md", "nowhere")] {
        get(path, at).is("rejected").says("no such `ref`, or nothing at that `path`");
    }
    get("../../other/contents/README.md", "main").refused("invalid_arguments");
}

#[test]
fn an_issue_a_comment_and_a_pull_request_are_made_read_and_undone() {
    let owner = Owner::create();
    let proxy = owner.guarded();
    let with = |mut args: Value| {
        (args["owner"], args["repo"]) = (owner.name.clone().into(), "site".into());
        args
    };
    let opened = proxy
        .undoable("gitea.create_issue", &with(json!({ "title": " Slow search ", "body": "One\r\nTwo\n" })));
    let commented = proxy.undoable("gitea.comment", &with(json!({ "number": "1", "body": " Seen again\n" })));
    let issue = proxy.reads("gitea.get_issue", owner.in_repo("number", 1));
    assert_eq!((&issue["title"], issue["comments"].as_array().unwrap().len()), (&json!("Slow search"), 1));

    owner.must("POST", "/branches", json!({ "new_branch_name": "fix/typo" }));
    let head = owner.commit("fix/typo");
    for context in ["a", "b", "c", "d"] {
        owner.must(
            "POST",
            &format!("/statuses/{}", head.as_str().unwrap()),
            json!({ "context": context, "state": "failure" }),
        );
    }
    let wanted = with(json!({ "title": "Fix a typo", "head": "fix/typo", "base": "main" }));
    let proposed = proxy.undoable("gitea.create_pull_request", &wanted);
    proxy.carry_out("gitea.create_pull_request", wanted).is("failed").says("already exists");
    let pull = proxy.reads("gitea.get_pull_request", owner.in_repo("number", "2"));
    assert_eq!(each(&pull["checks"], "name"), ["a", "b", "c", "d"]);
    assert!(pull["diff"].as_str().unwrap().contains("\n+hi\n") && pull["files"][0]["added"] == 1, "{pull}");
    assert_eq!(each(&owner.list(&proxy, "issues"), "number"), ["1"]);

    owner.must("PATCH", "/issues/1", json!({ "title": "Taken over" }));
    assert_eq!(proxy.undo(&opened).says("has changed since").http, 409);
    owner.must("PATCH", "/issues/1", json!({ "title": "Slow search" }));
    [commented, opened, proposed].iter().for_each(|id| proxy.undoes(id));
    assert_eq!(owner.must("GET", "/issues/1/comments", Value::Null), json!([]));
    assert_eq!(owner.must("GET", "/issues?state=open", Value::Null), json!([]));
}

#[test]
fn a_grant_covers_daily_work_in_a_private_repository_unless_it_may_run_something_new() {
    let owner = Owner::create();
    let proxy = owner.guarded();
    let comment = |body: &str| json!({ "owner": owner.name, "repo": "site", "number": 1, "body": body });
    let pull = |head: &str| json!({ "owner": owner.name, "repo": "site", "title": "T", "head": head, "base": "main" });
    for (branch, path) in [("plain", "a.txt"), ("other", "b.txt"), ("ci", ".gitea/workflows/ci.yaml")] {
        owner.must("POST", &format!("/contents/{path}"), json!({ "new_branch": branch, "content": "aGk=" }));
    }
    let card = proxy.call("gitea.create_issue", owner.in_repo("title", "First"));
    let grant = json!({ "minutes": 30, "targets": 10, "scope": "service" });
    assert_eq!(proxy.approve_as(&proxy.approver, card.str("id"), grant).http, 200);
    proxy.confirm(&card).is("succeeded");
    proxy.call("gitea.comment", comment("Thanks, @dana")).is("succeeded");
    assert_eq!(proxy.call("gitea.create_pull_request", pull("plain")).is("succeeded")["result"]["number"], 2);

    let own_card = |operation: &str, args: Value, words: &str| {
        let card = proxy.card_for(operation, &args);
        assert!(card["grantable"].is_null() && card["effect"].as_str().unwrap().contains(words), "{card}");
    };
    own_card("gitea.comment", comment("Done.\n/deploy production"), "private");
    own_card("gitea.comment", comment("Atlantis apply"), "private");
    let mut command = owner.in_repo("title", "Please");
    command["body"] = "@bot fix this".into();
    own_card("gitea.create_issue", command, "private");
    own_card("gitea.create_pull_request", pull("ci"), "CI's own configuration");
    own_card("gitea.create_pull_request", pull(&format!("{}:plain", owner.user)), "fork");
    proxy.call("gitea.create_pull_request", pull("unpushed")).is("rejected").says("push it first");
    owner.must("PATCH", "", json!({ "private": false }));
    own_card("gitea.create_issue", owner.in_repo("title", "Second"), "public");
    own_card("gitea.comment", comment("Hello"), "public");
    own_card("gitea.create_pull_request", pull("other"), "public");
}

#[test]
fn a_pull_request_outlives_its_author_and_its_fork() {
    let owner = Owner::create();
    let (proxy, server, guest) = (owner.guarded(), &owner.server, add_user(&owner.server));
    owner.must("PUT", &format!("/collaborators/{guest}"), json!({ "permission": "read" }));
    owner.must("POST", &format!("/forks?sudo={guest}"), json!({}));
    server.must("POST", &format!("/api/v1/repos/{guest}/site/contents/a"), json!({ "content": "aGk=" }));
    let wanted = json!({ "title": "A gift", "head": format!("{guest}:main"), "base": "main" });
    owner.must("POST", &format!("/pulls?sudo={guest}"), wanted);
    server.must("DELETE", &format!("/api/v1/admin/users/{guest}?purge=true"), Value::Null);
    assert_eq!(each(&owner.list(&proxy, "pull_requests"), "number"), ["1"]);
    for read in ["gitea.get_pull_request", "gitea.get_issue"] {
        assert_eq!(proxy.reads(read, owner.in_repo("number", 1))["author"], "Ghost");
    }
}

#[test]
fn a_repository_may_be_empty_have_parts_switched_off_or_use_sha256() {
    let owner = Owner::create();
    let proxy = owner.guarded();
    let repos = format!("/api/v1/orgs/{}/repos", owner.name);
    owner.server.must("POST", &repos, json!({ "name": "empty" }));
    for what in ["branches", "issues", "pull_requests", "releases"] {
        let listed =
            proxy.reads(&format!("gitea.list_{what}"), json!({ "owner": owner.name, "repo": "empty" }));
        assert_eq!(listed, json!([]), "{what}");
    }
    let readme = json!({ "owner": owner.name, "repo": "empty", "path": "README.md" });
    proxy.call("gitea.get_file", readme).is("rejected").says("nothing at that `path`");
    proxy.works("gitea.create_issue", &json!({ "owner": owner.name, "repo": "empty", "title": "Begin" }));

    owner.must("DELETE", "", Value::Null);
    owner.server.must(
        "POST",
        &repos,
        json!({ "name": "site", "auto_init": true, "object_format_name": "sha256" }),
    );
    owner.must(
        "PATCH",
        "",
        json!({ "has_issues": false, "has_pull_requests": false, "has_releases": false }),
    );
    for what in ["issues", "pull_requests", "releases"] {
        assert_eq!(owner.list(&proxy, what), json!([]), "{what}");
    }
    proxy
        .call("gitea.create_issue", owner.in_repo("title", "T"))
        .refused("requirement_failed")
        .says("switched off");
    let mut copy = owner.in_repo("name", "copy");
    copy["commit"] = owner.commit("main");
    let created = proxy.undoable("gitea.create_branch", &copy);
    assert_eq!(owner.must("GET", "/branches/copy", Value::Null)["commit"]["id"].as_str().unwrap().len(), 64);
    proxy.undoes(&created);
    assert!(!owner.has("/branches/copy"));
}
