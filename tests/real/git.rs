//! git under `ifmatch run --tools`, against Gitea.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::gitea::Owner;
use crate::guarded::{Rules, assert_cascade, guarded};
use crate::support::eventually;
use crate::support::proxy::{BINARY, Proxy, Ran};
use crate::tools::{Outcome, approve, deny};

const ZERO: &str = "0000000000000000000000000000000000000000";
const PUSH: &str = "gitea.git_push";
/// `commit NAME [FILE]` makes a commit, and `refused COMMAND…` succeeds only if the command fails.
const PRELUDE: &str = r#"
    commit() { mkdir -p "$(dirname "${2:-work.txt}")"; echo "$1" >>"${2:-work.txt}"; git add -A; git commit -qm "$1"; }
    refused() { ! "$@"; }
    [ ! -d site ] || cd site
"#;

/// An agent with a clone of the owner's `site`, which may push to `agent/*` freely.
pub struct Agent {
    pub owner: Owner,
    proxy: Proxy,
    folder: tempfile::TempDir,
    flags: Vec<&'static str>,
}

impl Agent {
    pub fn new() -> Self {
        let owner = Owner::create();
        let url = owner.server["BASE_URL"].to_owned();
        Self::of(owner, &url, &[])
    }

    pub fn of(owner: Owner, url: &str, flags: &[&'static str]) -> Self {
        let settings = [("url", url), ("owners", &owner.name), ("push_freely", "agent/*, m*")];
        let proxy = guarded("gitea", &settings, &owner.token);
        let agent = Self { owner, proxy, folder: tempfile::tempdir().unwrap(), flags: flags.to_vec() };
        let user = "[user]\nname = Agent\nemail = agent@example.invalid\n[init]\ndefaultBranch = main\n";
        fs::write(agent.folder.path().join(".gitconfig"), user).unwrap();
        fs::create_dir(agent.workspace()).unwrap();
        agent.unasked(&format!("git clone -q {url}/$OWNER/site.git"));
        agent
    }

    fn workspace(&self) -> PathBuf {
        self.folder.path().join("work")
    }

    /// Runs a script, which must succeed. `decide` gives each card's decision, or null to leave it open.
    #[track_caller]
    fn run(&self, script: &str, decide: impl FnMut(&Value) -> Value) -> Outcome {
        let mut command = self.proxy.command(&["run", "--tools"]);
        command.args(&self.flags).args(["--", "bash", "-ec", &format!("{PRELUDE}{script}")]);
        command.current_dir(self.workspace()).env("IFMATCH_TOKEN", &self.proxy.agent);
        command.env("HOME", self.folder.path()).env_remove("XDG_CONFIG_HOME").env("GIT_TERMINAL_PROMPT", "0");
        command
            .env("SITE", &self.owner.server["BASE_URL"])
            .env("OWNER", &self.owner.name)
            .env("BINARY", BINARY);
        // An address that is not mapped must fail here, and reach no SSH server.
        command.env("GIT_SSH_COMMAND", "false");
        Outcome::of(&self.proxy, command, decide)
    }

    #[track_caller]
    pub fn unasked(&self, script: &str) -> Ran {
        self.run(script, deny).with_no_card()
    }

    #[track_caller]
    pub fn one_card(&self, script: &str, decide: impl FnMut(&Value) -> Value) -> Value {
        self.run(script, decide).only_card()
    }

    /// What Gitea has for a ref such as `heads/main`, or zeros.
    fn tip(&self, name: &str) -> String {
        let path = format!("/api/v1/repos/{}/site/git/refs/{name}", self.owner.name);
        let refs = self.owner.server.ask("GET", &path, &Value::Null).json;
        let exact = refs.as_array().into_iter().flatten().find(|one| one["ref"] == format!("refs/{name}"));
        exact.map_or(ZERO, |one| one["object"]["sha"].as_str().unwrap()).to_owned()
    }

    pub fn local(&self, revision: &str) -> String {
        let mut git = self.proxy.command_of("git");
        Ran::of(git.args(["rev-parse", revision]).current_dir(self.workspace().join("site")), "")
            .stdout
            .trim()
            .into()
    }

    /// The arguments of a push, for calling it as an adapter that lies would.
    fn push_args(&self, name: &str, new: &str) -> Value {
        json!({ "owner": self.owner.name, "repo": "site", "names": [format!("refs/{name}")], "old": [self.tip(name)], "new": [new] })
    }
}

/// Lines without the hash that each may begin with.
fn subjects(lines: &Value) -> Vec<&str> {
    lines.as_array().unwrap().iter().map(|line| line.as_str().unwrap().rsplit(' ').next().unwrap()).collect()
}

#[track_caller]
pub fn assert_says(text: &Value, words: &str) {
    assert!(text.to_string().contains(words), "no `{words}` in {text}");
}

#[test]
fn every_way_of_reading_needs_nobody_and_remotes_keep_their_addresses() {
    let agent = Agent::new();
    let own_ssh = agent.owner.must("GET", "", Value::Null)["ssh_url"].as_str().unwrap().to_owned();
    let script = format!(
        r#"
        for n in $(seq 30); do commit "c$n"; git branch "agent/b$n"; done
        git push -q origin agent/b30
        git submodule add -q ../site.git inner; git commit -qm nest; git push -q origin HEAD:agent/nest
        cd ..
        git clone -q --depth 1 -b agent/b30 git@127.0.0.1:$OWNER/site.git shallow
        (cd shallow; commit more; git push -q origin HEAD; git fetch -q --deepen 2; git rev-list --count HEAD)
        git clone -q --filter blob:none -b agent/b30 {own_ssh} partial; wc -l <partial/work.txt
        git clone -q --recurse-submodules -b agent/nest $SITE/$OWNER/site nested; ls nested/inner
        (cd partial; for n in $(seq 60); do commit "d$n"; done; git fetch -q origin agent/nest)
        git -c url.git@nowhere.invalid:.insteadOf=$SITE/ ls-remote $SITE/$OWNER/site.git main | cut -f2
        git -C shallow config remote.origin.url
        "#
    );
    let expected =
        format!("4\n31\nREADME.md\nrefs/heads/main\ngit@127.0.0.1:{}/site.git\n", agent.owner.name);
    assert_eq!(agent.unasked(&script).stdout, expected);
    let seen = agent.unasked("env; git config --list; cat .git/config").stdout;
    assert!(!seen.contains(&agent.owner.token));
}

#[test]
fn what_is_out_of_bounds_is_refused_by_name() {
    let agent = Agent::new();
    agent.unasked("commit one");
    for (command, words) in [
        ("git ls-remote $SITE/tester/site.git", "`tester`"),
        ("git push origin HEAD:refs/for/main/topic", "refs/for/main/topic"),
        ("git push -o repo.private=false origin HEAD:agent/a", "the push option `repo.private=false`"),
        ("git push origin :main", "it is the default branch"),
        ("git -c protocol.version=0 fetch", "protocol but 2"),
    ] {
        agent.unasked(&format!("refused {command}")).says(words);
    }
    assert_eq!(
        (agent.owner.must("GET", "", Value::Null)["private"].clone(), agent.tip("heads/agent/a")),
        (json!(true), ZERO.into())
    );

    let ask = r#"address=$(git remote get-url origin); header=$(git config --get-urlmatch http.extraHeader $address)
        curl -s -H "$header" -d {} $address/info/lfs/objects/batch; curl -s "$address/info/refs?service=git-receive-pack""#;
    agent.unasked(ask).says("Git LFS is not supported").says("answers only to the command");
    let listed = agent.proxy.agent_api("GET", "/v1/operations", &agent.proxy.session, &Value::Null).text;
    let tools = r#"echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}
        {"jsonrpc":"2.0","method":"notifications/initialized"}
        {"jsonrpc":"2.0","id":2,"method":"tools/list"}' | $BINARY mcp"#;
    let tools = agent.unasked(tools).says("gitea__delete_branch").stdout;
    assert!(listed.contains("git_push") && !tools.contains("git_push"));
}

#[test]
fn a_push_gets_the_card_of_its_strictest_ref_and_a_grant_covers_only_ordinary_branches() {
    let agent = Agent::new();
    agent
        .unasked("commit one; head -c 3M /dev/urandom >big; commit two; git push origin HEAD:agent/a")
        .says("pull request");
    assert_eq!(agent.tip("heads/agent/a"), agent.local("HEAD"));

    // `m*` is free, and still does not cover the default branch. The commits are at Gitea already.
    let denied = agent.run("refused git push origin main", deny);
    let card = &denied.cards[0];
    denied.ran.says("Not on a Friday").says(card["id"].as_str().unwrap());
    assert_eq!((subjects(&card["facts"]["commits"]), &card["grantable"]), (vec!["two", "one"], &Value::Null));
    assert_eq!(card["facts"]["files"], json!(["adds big", "adds work.txt"]));
    assert_eq!(card["cut_short"], Value::Null);

    let card =
        agent.one_card("commit three; git tag -am One v1; git push origin main v1 HEAD:agent/a", approve);
    assert_eq!((&card["count"], &card["grantable"]), (&json!(3), &Value::Null));
    assert_eq!([agent.tip("heads/main"), agent.tip("tags/v1")], [agent.local("HEAD"), agent.local("v1")]);

    let rule = json!({ "rule_name": "release/*", "enable_push": true });
    agent.owner.must("POST", "/branch_protections", rule);
    let script =
        "for to in feature feature other release/1 release/1; do commit $to; git push origin HEAD:$to; done
        git push origin :other";
    let grant = json!({ "decision": "approve", "grant": { "minutes": 10, "targets": 20 } });
    let cards =
        agent.run(script, |card| if card["grantable"] == true { grant.clone() } else { approve(card) }).cards;
    let effects: Vec<_> =
        cards.iter().map(|card| card["effect"].as_str().unwrap().split(" of ").next().unwrap()).collect();
    let expected = [
        "Creates the branch feature",
        "Creates the branch release/1",
        "Adds commits to the branch release/1",
        "Deletes the branch other",
    ];
    assert_eq!(effects, expected);
    agent.unasked("refused git push origin :release/1").says("it is protected");

    agent.owner.must(
        "POST",
        "/branch_protections",
        json!({ "rule_name": "{hotfix,v[0-9]}*", "enable_push": true }),
    );
    assert_eq!(agent.one_card("refused git push origin HEAD:v2", deny)["grantable"], Value::Null);

    let crowd = "git reset -q --hard origin/main~2; refused git push -f origin HEAD:agent/{1..11} main";
    let card = agent.one_card(crowd, deny);
    assert!(card["effect"].as_str().unwrap().starts_with("Force-pushes the default branch main"), "{card}");
    assert_eq!(card["targets"][0]["name"], "refs/heads/main");
}

#[test]
fn whatever_loses_commits_names_them_and_can_be_undone() {
    let agent = Agent::new();
    agent.unasked("commit kept; commit first; commit second; git push origin HEAD:agent/a");
    let before = agent.tip("heads/agent/a");
    for (push, lost) in [
        ("git checkout -q HEAD~2; commit other; git push -f origin HEAD:agent/a", &["second", "first"][..]),
        ("git push -f origin main~1:agent/a", &["second"]),
        ("git push origin :agent/a", &["second", "first", "kept"]),
    ] {
        let card = agent.one_card(&format!("git fetch -q; {push}"), approve);
        assert_eq!((subjects(&card["cascade"]), &card["grantable"]), (lost.to_vec(), &Value::Null), "{push}");
        assert_ne!(agent.tip("heads/agent/a"), before);
        agent.proxy.undoes(card["id"].as_str().unwrap());
        assert_eq!(agent.tip("heads/agent/a"), before);
    }

    // A merge keeps the old commit, though only as its second parent.
    agent.unasked("git merge -q -s ours -m merged main; git push origin HEAD:agent/a");
    let cards = agent
        .run(
            "git tag v1 main; git push origin v1; git tag -fam Again v1 main~1; git push -f origin v1",
            approve,
        )
        .cards;
    assert_says(&cards[1]["effect"], "Moves the tag v1");
    assert_eq!(subjects(&cards[1]["cascade"]), ["second"]);
    assert_cascade(&agent.one_card("refused git push origin :v1", deny), "the release of v1");
}

#[test]
fn a_card_lists_what_a_branch_gains_whatever_its_pack_holds_and_however_many_parents_it_has() {
    let agent = Agent::new();
    agent.one_card("for n in {1..8}; do commit c$n f$n; done; git push origin main", approve);

    // This clone lacks the tip of `main`, so git sends all of its history.
    agent.owner.commit("main");
    let card = agent.one_card("git rm -q f1; git commit -qm less; refused git push origin HEAD:stale", deny);
    assert_eq!(subjects(&card["facts"]["commits"]), ["less"]);
    assert_eq!(card["facts"]["files"], json!(["deletes f1"]));

    let crafted = |name: &str, parents: &str| {
        let script = format!(
            "git fetch -q; git reset -q --hard origin/main~
            refused git push origin $(git commit-tree main~2: -m crafted {parents}):refs/heads/{name}"
        );
        agent.one_card(&script, deny)["facts"]["files"].clone()
    };
    let reverted = json!(["deletes f7", "deletes f8"]);
    assert_eq!(crafted("last", "-p main~2 -p main~3 -p main~4 -p main~5 -p main"), reverted);
    assert_eq!(crafted("first", "-p main -p main~2"), reverted);
    assert_says(&crafted("tip", "-p main~2 -p main~3 -p main~4 -p main~5 -p origin/main"), "deletes f8");
    assert_eq!(crafted("orphan", "")[0], "adds README.md");
}

#[test]
fn a_change_to_ci_gets_a_card_with_its_diff_however_it_comes() {
    let agent = Agent::new();
    let added = agent.one_card("commit 'on: push' .gitea/workflows/ci.yaml; git push origin main", approve);
    assert_says(&added["effect"], "This changes CI's own configuration");
    let edit =
        "git switch -qc agent/a; commit 'run: evil' .gitea/workflows/ci.yaml; refused git push origin HEAD";
    let diff = ["@@ changes .gitea/workflows/ci.yaml @@", "@@ line 1 @@", " on: push", "+run: evil"];
    assert_eq!(agent.one_card(edit, deny)["diff"], json!(diff));

    // A commit that a later one reverts reaches Gitea freely, but no branch can then begin at it.
    agent.unasked("git revert --no-edit HEAD; git push origin HEAD");
    assert_eq!(agent.one_card("refused git push origin HEAD~:refs/heads/agent/b", deny)["diff"], json!(diff));
    let mut branch = agent.owner.in_repo("name", "agent/b");
    branch["commit"] = agent.local("HEAD~").into();
    agent.proxy.call("gitea.create_branch", branch.clone()).is("denied");
    branch["name"] = "agent/c".into();
    let card = agent.proxy.call("gitea.create_branch", branch).says("CI's own configuration there differs");
    assert_eq!(agent.proxy.waiting()[0]["summary"]["diff"], json!(diff));
    agent.proxy.decide(card.str("id"), "deny");
    agent.unasked("refused git push origin HEAD~:refs/heads/agent/c").says("a person denied this");

    let moved = "git mv .gitea/workflows/{ci,cd}.yaml; git commit -qm moved; refused git push origin HEAD; git reset -q --hard @~";
    assert_says(
        &agent.one_card(moved, deny)["diff"],
        r#""@@ adds .gitea/workflows/cd.yaml @@","@@ line 1 @@","+on: push""#,
    );
    let link = "git mv .gitea ci; ln -s ci .gitea; commit link; refused git push origin HEAD";
    assert_says(&agent.one_card(link, deny)["diff"], "+(a symbolic link to)");
}

#[test]
fn a_change_to_ci_that_is_not_shown_says_why() {
    let agent = Agent::new();
    let padded = r#"mkdir -p .gitea/workflows; for n in 1 2 3; do printf %100000s $n >.gitea/workflows/$n; done
        commit 'run: evil' .gitea/workflows/ci.yaml; refused git push origin HEAD:agent/a"#;
    let card = agent.one_card(padded, deny);
    assert_says(&card["diff"], "since the files above have used up the room; read the blob");

    let blank = |files: u32, lines: u32| {
        format!(
            r#"git reset -q --hard origin/main; mkdir -p .gitea/workflows
            for n in $(seq {files}); do printf '\n%.0s' $(seq {lines}) >.gitea/workflows/$n; done; commit blank"#
        )
    };
    let card = agent.one_card(&format!("{}; refused git push origin HEAD:agent/b", blank(1, 5_001)), deny);
    assert_says(&card["diff"], "since it is large");
    let to_many = format!("{}; refused git push origin HEAD:agent/c{{1..7}}", blank(20, 5_000));
    agent.unasked(&to_many).says("would be over 32 MiB");
}

#[test]
fn a_push_that_cannot_be_judged_gets_a_card_that_says_so() {
    let mut agent = Agent::new();
    let twice = r#"one=$(echo 1 | git hash-object -w --stdin); two=$(echo 2 | git hash-object -w --stdin)
        tree=$(printf '100644 blob %s\ta\n' $one $two | git mktree)
        refused git push origin $(git commit-tree -p main -m twice $tree):refs/heads/agent/a"#;
    assert_says(&agent.one_card(twice, deny)["effect"], "is malformed");
    let unsorted = r#"entry() { git cat-file tree $(git ls-tree main | sed "s/README.md/$1/" | git mktree); }
        tree=$({ entry z; entry README.md; } | git hash-object -w -t tree --literally --stdin)
        refused git push origin $(git commit-tree -p main -m unsorted $tree):refs/heads/agent/a"#;
    assert_says(&agent.one_card(unsorted, deny)["effect"], "is malformed");

    let nested = r#"tree=$(git rev-parse main:)
        for _ in {1..6}; do tree=$(printf "40000 tree $tree\t%s\n" {1..50} | git mktree); done
        refused git push origin $(git commit-tree -p main -m nested $tree):refs/heads/agent/a"#;
    assert_says(&agent.one_card(nested, deny)["effect"], "hold over 500000 names");

    // The same push is free under the default limit, and is beyond a reader with less memory.
    agent.unasked(
        "head -c 9M /dev/zero | tr '\\0' x | git commit -q --allow-empty -F -; git push origin HEAD:agent/c",
    );
    agent.proxy.stop();
    agent.proxy.start(&["--limit", "pack_reader_mib=4"]);
    let large = "refused git push origin HEAD:agent/d";
    assert_says(&agent.one_card(large, deny)["effect"], "ifmatch cannot tell");

    let mut args = agent.push_args("heads/agent/b", &"1".repeat(40));
    assert_says(&agent.proxy.card_for(PUSH, &args)["effect"], "neither in the pack nor at the provider");
    args["pack"] =
        json!({ "text": "PACK\0\0\0\u{2}\0\0\0\u{7} and then nothing of the kind, for long enough" });
    let card = agent.proxy.card_for(PUSH, &args);
    assert_says(
        &card["effect"],
        "ifmatch cannot tell whether this loses commits or changes CI: a pack is malformed",
    );
    assert_eq!(card["grantable"], Value::Null);
}

#[test]
fn doubt_about_a_commit_ends_when_the_provider_has_it() {
    let agent = Agent::new();
    agent.unasked("commit one");
    let args = agent.push_args("heads/main", &agent.local("HEAD"));
    assert_says(&agent.proxy.card_for(PUSH, &args)["effect"], "ifmatch cannot tell");
    agent.run("git push origin HEAD:agent/a", |_| Value::Null);
    assert_eq!(subjects(&agent.proxy.card_for(PUSH, &args)["facts"]["commits"]), ["one"]);
}

#[test]
fn a_pack_is_read_in_order_only_if_a_search_of_it_misses_something() {
    let agent = Agent::new();
    // The last commit's tree is the smaller one, so git stores it as a delta.
    let script = format!(
        r#"touch file{{1..60}}; commit one; rm file1; commit two
        pack() {{ git pack-objects -q --revs --stdout "$@" <<<HEAD >../sent.pack; git index-pack ../sent.pack
            git verify-pack -v ../sent.pack | grep -q "^$(git rev-parse HEAD:) .* $(git rev-parse HEAD~:)$"; }}
        push() {{ $BINARY call {PUSH} owner=$OWNER repo=site names=refs/heads/$1 old={ZERO} \
            new=$(git rev-parse HEAD) pack=@../sent.pack; }}
        "#
    );
    // A wrong count of objects would stop a reading in order, and the push would get a card. Only Gitea notices it.
    let miscounted = "pack --delta-base-offset; printf x | dd of=../sent.pack bs=1 seek=11 conv=notrunc
        refused push agent/a 2>&1";
    let by_hash = "pack; push agent/b";
    let ran = agent.unasked(&format!("{script}{miscounted}; {by_hash}"));
    assert!(ran.stdout.contains("unpacker error"), "{}", ran.stdout);
    assert_eq!([agent.tip("heads/agent/a"), agent.tip("heads/agent/b")], [ZERO.into(), agent.local("HEAD")]);
}

#[test]
fn a_denial_and_a_lock_hold_for_a_branch_whichever_way_it_is_reached() {
    let agent = Agent::new();
    agent.unasked("commit one; git push origin HEAD:agent/a HEAD:agent/b HEAD:agent/c");
    let card = agent.proxy.call("gitea.delete_branch", agent.owner.in_repo("name", "agent/a"));
    agent.proxy.decide(card.str("id"), "deny");
    for push in ["git push origin :agent/a", "git push origin :agent/a :agent/b"] {
        agent.unasked(&format!("refused {push}")).says("a person denied this");
    }
    agent.owner.must("POST", "/pulls", json!({ "title": "One", "head": "agent/b", "base": "main" }));
    assert_cascade(&agent.one_card("refused git push origin :agent/b", deny), "pull request 1 ");
    let merged = "git push origin main~:refs/heads/agent/d; refused git push origin :agent/d";
    assert_says(&agent.one_card(merged, deny)["effect"], "No commit is lost");
    agent.proxy.call("gitea.delete_branch", agent.owner.in_repo("name", "agent/b")).is("denied");

    let relay = agent.owner.server.relay();
    let proxy = agent.owner.guarded_at(&relay.mock.origin);
    relay.mock.on("POST", "git-receive-pack", 1, |_| crate::support::mock::Reply::HANG_UP);
    proxy.carry_out("gitea.delete_branch", agent.owner.in_repo("name", "agent/c")).is("unknown");
    proxy.call(PUSH, agent.push_args("heads/agent/c", &agent.tip("heads/main"))).refused("target_busy");
}

#[test]
fn the_same_command_takes_up_its_card_and_a_git_that_hung_up_carries_nothing_out() {
    let mut agent = Agent::new();
    let before = agent.tip("heads/main");
    let signal = |agent: &Agent, name: &str| fs::write(agent.workspace().join(name), "").unwrap();
    let hang_up = "commit one; setsid git push origin main & until [ -e ../asked ]; do sleep .1; done
        kill -- -$!; wait $! || true; sleep .5; touch ../gone; until [ -e ../approved ]; do sleep .1; done; sleep 1";
    agent.one_card(hang_up, |card| {
        signal(&agent, "asked");
        eventually("git is gone", || agent.workspace().join("gone").exists().then_some(()));
        agent.proxy.decide(card["id"].as_str().unwrap(), "approve");
        signal(&agent, "approved");
        Value::Null
    });
    assert_eq!(agent.tip("heads/main"), before);

    agent.flags = vec!["--wait", "0"];
    let again = "seq 999 >numbers; commit two; refused git push origin main; touch ../refused
        until [ -e ../decided ]; do sleep .1; done; git -c core.compression=0 push origin main";
    let Outcome { ran, cards } = agent.run(again, |card| {
        eventually("git gives up", || agent.workspace().join("refused").exists().then_some(()));
        agent.proxy.decide(card["id"].as_str().unwrap(), "approve");
        signal(&agent, "decided");
        Value::Null
    });
    ran.says("nobody has decided yet").says(cards[0]["id"].as_str().unwrap());
    assert_eq!((cards.len(), agent.tip("heads/main")), (1, agent.local("HEAD")));
}

#[test]
fn gitea_refuses_an_update_that_lost_a_race_and_a_lost_answer_is_inspected() {
    let agent = Agent::new();
    agent.unasked("commit one; git push origin HEAD:agent/a");
    let relay = agent.owner.server.relay();
    let proxy = agent.owner.guarded_at(&relay.mock.origin);
    let main = agent.tip("heads/main");
    let race = |operation: &str, args: Value| {
        let racer = agent.owner.clone();
        relay.before_the_change_arrives(move || drop(racer.commit("agent/a")));
        proxy.carry_out(operation, args).is("stale").says("answered 200");
        assert!(![ZERO, &main].contains(&&*agent.tip("heads/agent/a")));
    };
    race("gitea.delete_branch", agent.owner.in_repo("name", "agent/a"));
    race(PUSH, agent.push_args("heads/agent/a", ZERO));
    race(PUSH, agent.push_args("heads/agent/a", &main));
    let racer = agent.owner.clone();
    relay.before_the_change_arrives(move || {
        drop(racer.must("POST", "/branches", json!({ "new_branch_name": "new" })))
    });
    proxy.carry_out(PUSH, agent.push_args("heads/new", &agent.tip("heads/agent/a"))).is("stale");

    let mut outdated = agent.push_args("heads/agent/a", &main);
    outdated["old"] = json!([agent.local("HEAD")]);
    proxy.call(PUSH, outdated).refused("requirement_failed").says("fetch, and push again");

    agent.owner.must("POST", "/branch_protections", json!({ "rule_name": "main" }));
    let args = agent.push_args("heads/main", &agent.tip("heads/agent/a"));
    proxy.carry_out(PUSH, args).is("failed").says("Not allowed to push to protected branch");

    relay.lose_the_answer();
    let args = agent.push_args("heads/agent/a", &main);
    assert_cascade(&proxy.card_for(PUSH, &args), "agent/a loses the commit ");
    assert_eq!(proxy.carry_out(PUSH, args).is("succeeded")["uncertain"], true);
}

#[test]
fn it_all_works_in_isolation_where_gitea_itself_is_out_of_reach() {
    let owner = Owner::create();
    let url = owner.server["BASE_URL"].to_owned();
    let agent = Agent::of(owner, &url, &["--isolate"]);
    let identity = "export GIT_{AUTHOR,COMMITTER}_{NAME=Agent,EMAIL=agent@example.invalid}";
    let script =
        "commit one; git push origin HEAD:agent/a; git push origin main; git fetch; refused curl -fs $SITE";
    agent.one_card(&format!("{identity}; {script}"), approve);
    assert_eq!(
        [agent.tip("heads/main"), agent.tip("heads/agent/a")],
        [agent.local("HEAD"), agent.local("HEAD")]
    );
}

#[test]
fn the_first_branch_of_an_empty_repository_is_never_pushed_freely() {
    let agent = Agent::new();
    let path = format!("/api/v1/orgs/{}/repos", agent.owner.name);
    agent.owner.server.must("POST", &path, json!({ "name": "empty", "private": true }));
    let script = "git clone -q $SITE/$OWNER/empty.git ../empty; cd ../empty; commit one
        refused git push origin HEAD:refs/heads/agent/{a,b}; git push origin HEAD:refs/heads/agent/a";
    assert_says(&agent.one_card(script, approve)["effect"], "Creates the default branch agent/a");
}
