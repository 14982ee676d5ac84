//! Pushes that only add commits, and still need a person because of what Gitea would do with them.

use serde_json::{Value, json};

use crate::git::{Agent, assert_says};
use crate::gitea::{Owner, add_user, token_of};
use crate::guarded::assert_cascade;
use crate::support::eventually;
use crate::tools::approve;

#[test]
fn a_branch_that_is_scheduled_to_merge_is_never_pushed_to_unread() {
    let agent = Agent::new();
    let owner = &agent.owner;
    let push = "commit more; git push origin HEAD:agent/a";
    agent.unasked(push);
    let rule =
        json!({ "rule_name": "main", "enable_status_check": true, "status_check_contexts": ["never"] });
    owner.must("POST", "/branch_protections", rule);
    owner.must("POST", "/pulls", json!({ "title": "A", "head": "agent/a", "base": "main" }));
    agent.unasked(push);
    // The schedule then comes after a page of the timeline that looks empty.
    let comments = vec![json!({ "path": "work.txt", "new_position": 1, "body": "Why?" }); 6];
    owner.must(
        "POST",
        "/pulls/1/reviews",
        json!({ "event": "COMMENT", "body": "Some", "comments": comments }),
    );
    let schedule = json!({ "Do": "merge", "merge_when_checks_succeed": true });
    let path = format!("/api/v1/repos/{}/site/pulls/1/merge", owner.name);
    eventually("Gitea has checked it", || {
        (owner.server.ask("POST", &path, &schedule).http == 201).then_some(())
    });

    let card = agent.one_card(push, approve);
    assert_cascade(&card, "pull request 1 is scheduled to merge, and so takes this into main");
    assert_eq!(card["grantable"], Value::Null);
    owner.must("DELETE", "/pulls/1/merge", Value::Null);
    agent.unasked(push);

    owner.must("POST", "/branches", json!({ "new_branch_name": "stable" }));
    owner.must("POST", "/pulls", json!({ "title": "B", "head": "agent/a", "base": "stable" }));
    assert_says(&agent.one_card(push, approve)["notes"], "Several pull requests");
}

#[test]
fn a_forks_branch_may_have_a_pull_request_elsewhere() {
    let (upstream, owner) = (Owner::create(), Owner::create());
    owner.must("DELETE", "", Value::Null);
    upstream.must("PATCH", "", json!({ "private": false }));
    upstream.must("POST", "/forks", json!({ "organization": owner.name }));
    let url = owner.server["BASE_URL"].to_owned();
    let agent = Agent::of(owner, &url, &[]);
    agent.unasked("commit one; git push origin HEAD:agent/a");
    let card = agent.one_card("commit two; git push origin HEAD:agent/a", approve);
    assert_says(&card["notes"], "It is in a fork");
    assert_eq!(card["grantable"], Value::Null);
}

#[test]
fn a_new_branch_is_not_grantable_if_the_protection_rules_cannot_be_read() {
    let mut owner = Owner::create();
    let writer = add_user(&owner.server);
    owner.must("PUT", &format!("/collaborators/{writer}"), json!({ "permission": "write" }));
    owner.token = token_of(&owner.server, &writer);
    let url = owner.server["BASE_URL"].to_owned();
    let card = Agent::of(owner, &url, &[]).one_card("commit one; git push origin HEAD:release/9", approve);
    assert_says(&card["notes"], "may not read whether a protection rule");
    assert_eq!(card["grantable"], Value::Null);
}

#[test]
fn a_tag_that_brings_no_commit_names_the_one_that_it_marks() {
    let agent = Agent::new();
    let card = agent.one_card("git tag -am One v1; git push origin v1", approve);
    assert_eq!(card["facts"]["at"], format!("{} Initial commit", &agent.local("HEAD")[..10]));
}
