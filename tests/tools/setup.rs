//! The first commands in a new home, off a terminal, and slips in a config file.

use crate::support::proxy::Proxy;

const ADD: &[&str] = &["policy", "add", "gitea", "--set=url=http://127.0.0.1:1", "--set=owners=acme"];

#[test]
fn each_step_names_the_next() {
    let mut proxy = Proxy::empty();
    // Not even the missing settings come before the missing vault.
    proxy.run(&ADD[..4], "").exits(1).says("ifmatch init");
    proxy.run(&["audit", "verify"], "").exits(1).says("there is no audit log");
    proxy.run(&["init"], "").exits(0).says("ifmatch policy add");
    proxy.run(ADD, "").exits(0).says("ifmatch secret set gitea").says("ifmatch connect");
    assert!(!proxy.ok(&["secret", "list"]).contains("gitea"));

    let added = proxy.run(ADD, "token-5521\r\n").exits(0).says("Stored `gitea`");
    assert!(!added.stderr.contains("token-5521"));
    proxy.run(&["secret", "list"], "").says("gitea  http://127.0.0.1:1");
    proxy.run(ADD, "another").exits(0).says("`ifmatch secret set` replaces");

    proxy.start(&[]);
    crate::support::eventually("the warning", || proxy.log().contains("ifmatch approver add").then_some(()));
    assert_eq!(proxy.audit().iter().filter(|record| record["event"] == "secret_set").count(), 1);
}

#[test]
fn a_slip_in_a_config_file_is_named_with_its_fix() {
    let proxy = Proxy::empty();
    for (text, advice) in [
        ("", "is empty"),
        ("# listen: 127.0.0.1:0\n", "is empty"),
        ("json_logs: true\nagents:\n", "ifmatch.yaml:2: keys and their values belong here"),
        ("mcp_hosts: gate.test\n", "write it as `[item]`"),
        ("agents: { a: { allow: [*] } }\n", "needs quotes"),
        ("limits: { pages: '7', answer_bytes: 16MiB }\n", "`answer_bytes` takes a whole number"),
    ] {
        let config = proxy.file("ifmatch.yaml", text);
        let serve = ["serve", "--config", &config, "--listen=127.0.0.1:0", "--operator-listen=127.0.0.1:0"];
        assert_ne!(proxy.run(&serve, "").says(advice).code, Some(0));
    }
    assert!(!proxy.home().exists());
}

#[test]
fn a_files_name_cannot_act_on_the_terminal() {
    let mut proxy = Proxy::empty();
    proxy.env.push(("CLICOLOR_FORCE".into(), "1".into()));
    let file = proxy.file("a\u{1b}[2J.yaml", crate::support::yard::policy("http://127.0.0.1:1"));
    for command in ["check", "drill"] {
        let ran = proxy.run(&["policy", command, &file], "").says(r"a\u{1b}[2J");
        assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("\u{1b}[2J"), "{ran:?}");
    }
}
