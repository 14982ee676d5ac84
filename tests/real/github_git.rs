//! The `github` pack's git operations. The API is a mock, and behind it git's own programs serve a bare repository.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::guarded::{Rules, assert_cascade, guarded};
use crate::support::mock::{Mock, Reply, Request};
use crate::support::proxy::Ran;

const TOKEN: &str = "stand-in-token-77c0de";

fn git(folder: &Path, script: &str) -> Ran {
    let mut bash = Command::new("bash");
    Ran::of(
        bash.args(["-ec", script]).current_dir(folder).env("HOME", folder).env_remove("XDG_CONFIG_HOME"),
        "",
    )
}

/// As on an Enterprise Server, the API is below `/api/v3`. Git takes the token only as a password.
fn answer(folder: &Path, request: &Request) -> Reply {
    let segments = request.segments();
    let segments: Vec<_> = segments.iter().map(String::as_str).collect();
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{TOKEN}")));
    let body = match &segments[..] {
        ["acme", "site.git", service] if request.header("authorization") == Some(&basic) => {
            return serve_git(folder, service, request);
        }
        ["api", "v3", "users", _] => json!({ "id": 7, "login": "acme", "type": "Organization" }),
        ["api", "v3", "repos", _, _] => json!({
            "id": 70, "name": "site", "full_name": "acme/site", "owner": { "id": 7 }, "url": "R", "clone_url": "C",
            "default_branch": "main", "private": true,
        }),
        ["api", "v3", "repos", _, _, "rules", "branches", "release"] => json!([{ "type": "pull_request" }]),
        ["api", "v3", "repos", _, _, "git", "commits", _] => json!({ "message": "second" }),
        ["api", "v3", "repos", _, _, "pulls"] if request.query("head").is_some() => {
            json!([{ "number": 3, "auto_merge": null }])
        }
        ["api", "v3", "repos", _, _, "pulls", "3"] => {
            let tip = |name: &str| {
                git(folder, &format!("git -C site.git rev-parse {name}")).stdout.trim().to_owned()
            };
            json!({
                "number": 3, "title": "T", "state": "open", "merged": false, "user": { "login": "mona" },
                "mergeable": true, "mergeable_state": "unstable",
                "head": { "sha": tip("agent/a"), "ref": "agent/a", "label": "acme:agent/a" },
                "base": { "sha": tip("main"), "ref": "main", "repo": { "id": 70 } },
            })
        }
        ["api", "v3", "graphql"] => return Reply::empty(404),
        ["api", "v3", "repos", _, _, "pulls" | "rules", ..] => json!([]),
        ["api", "v3", "repos", _, _, "branches", name @ ..] => {
            let name = name.join("/");
            let tip = git(folder, &format!("git -C site.git rev-parse --verify -q refs/heads/{name}")).stdout;
            if tip.is_empty() {
                return Reply::empty(404);
            }
            json!({ "name": name, "protected": false, "commit": { "sha": tip.trim(), "url": "R/commits/1" } })
        }
        _ => return Reply::empty(401),
    };
    Reply::json(200, body)
}

fn serve_git(folder: &Path, service: &str, request: &Request) -> Reply {
    let mut command = Command::new("git");
    command.args([
        "-c",
        "uploadpack.allowFilter=true",
        &service["git-".len()..],
        "--stateless-rpc",
        "site.git",
    ]);
    command.current_dir(folder).env("GIT_PROTOCOL", request.header("git-protocol").unwrap_or_default());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&request.body).unwrap();
    Reply { body: child.wait_with_output().unwrap().stdout, ..Reply::empty(200) }
}

#[test]
fn git_works_and_a_delete_that_lost_a_race_is_stale() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().to_owned();
    let set_up = "git config --global user.name A; git config --global user.email a@example.invalid
        git init -qb main first; git -C first commit -q --allow-empty -m first; git clone -q --bare first site.git";
    git(&folder, set_up).exits(0);
    let served = folder.clone();
    let mock = Mock::start(move |request| answer(&served, request));
    let url = format!("{}/api/v3", mock.origin);
    let proxy = guarded("github", &[("url", &url), ("owners", "acme"), ("push_freely", "agent/*")], TOKEN);

    let script = "git clone -q git@127.0.0.1:acme/site.git; cd site; git commit -q --allow-empty -m second
        git push origin HEAD:agent/a; for to in feature release; do git push origin HEAD:$to || true; done";
    let mut run = proxy.command(&["run", "--tools", "--wait", "0", "--", "bash", "-ec", script]);
    run.current_dir(&folder)
        .env("HOME", &folder)
        .env("GIT_SSH_COMMAND", "false")
        .env("IFMATCH_TOKEN", &proxy.agent);
    Ran::of(&mut run, "").exits(0).says("Creates the branch release of acme/site");
    let cards = proxy.audit().into_iter().filter(|record| record["event"] == "proposed");
    let grantable: Vec<_> = cards.map(|record| record["plan"].to_string().contains("grantable")).collect();
    assert_eq!(grantable, [true, true, false]);

    let branch = json!({ "owner": "acme", "repo": "site", "name": "agent/a" });
    let tip = git(&folder, "git -C site rev-parse HEAD").stdout.trim().to_owned();
    let push = json!({ "owner": "acme", "repo": "site", "names": ["refs/heads/agent/a"], "old": [tip], "new": ["0".repeat(40)] });
    let card = proxy.card_for("github.git_push", &push);
    assert_cascade(&card, "pull request 3 ");
    assert_cascade(
        &proxy.card_for("github.delete_branch", &branch),
        &format!("the commit {} second", &tip[..10]),
    );
    let pull = json!({ "owner": "acme", "repo": "site", "title": "T", "head": "agent/a", "base": "main" });
    assert_eq!(proxy.card_for("github.create_pull_request", &pull)["grantable"], true);
    let merge =
        proxy.card_for("github.merge_pull_request", &json!({ "owner": "acme", "repo": "site", "number": 3 }));
    assert_eq!(merge["facts"]["commits"], json!([format!("{} second", &tip[..10])]));
    assert_eq!(merge["notes"], json!(["A check has failed or is still running."]));
    let copy = json!({ "owner": "acme", "repo": "site", "name": "copy", "commit": tip });
    assert_eq!(
        proxy.works("github.create_branch", &copy)["facts"]["commits"][0],
        format!("{} second", &tip[..10])
    );

    let first = git(&folder, "git -C site.git branch agent/b main; git -C site rev-parse HEAD~").stdout;
    let forward = json!({ "owner": "acme", "repo": "site", "names": ["refs/heads/agent/b"], "old": [first.trim()], "new": [tip] });
    let merging =
        json!([{ "number": 4, "auto_merge": { "merge_method": "merge" }, "base": { "ref": "main" } }]);
    mock.on("GET", "pulls", 1, move |_| Reply::json(200, merging.clone()));
    let card = proxy.card_for("github.git_push", &forward);
    assert_cascade(&card, "pull request 4 has auto-merge on, and so takes this into main");
    assert!(card["grantable"].is_null());
    proxy.finished(&proxy.call("github.git_push", forward)).is("succeeded");

    let raced = folder.clone();
    mock.on("POST", "git-receive-pack", 1, move |request| {
        git(&raced, "git -C site.git branch -f agent/a main").exits(0);
        answer(&raced, request)
    });
    proxy.carry_out("github.delete_branch", branch.clone()).is("stale");
    proxy.works("github.delete_branch", &branch);
    assert_eq!(git(&folder, "git -C site.git branch").stdout, "  agent/b\n  copy\n* main\n");
}
