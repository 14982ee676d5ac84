//! What is said to a git server, and what it answers.

#[path = "../../src/upstream/git/protocol.rs"]
mod protocol;

use ifmatch::policy::git::{ListRefs, Update};
use ifmatch::upstream::git::pkt_line::{self, Channel, Reader, Writer};
use memchr::memmem;
use serde_json::json;

pub fn all(input: &[u8]) {
    framing(input);
    answer(input);
    if let Ok(name) = str::from_utf8(input) {
        request(name);
    }
}

/// Any bytes come out of a side band as they went in, over more than one packet too.
fn framing(input: &[u8]) {
    let data = input.repeat(if input.starts_with(b"+") { 100 } else { 1 });
    let framed = Writer::default().band(Channel::Progress, input).band(Channel::Data, &data).flush().finish();
    assert_eq!(Reader::new(&framed).bands(), (data, String::from_utf8_lossy(input).into_owned()));
}

/// An answer that is cut short says the same as the whole, or nothing.
fn answer(input: &[u8]) {
    let update = update_of("refs/heads/a").unwrap();
    let said = |answer: &[u8]| {
        let acknowledged = json!(protocol::acknowledged(answer).ok());
        [
            protocol::listed_refs(answer)["refs"].take(),
            protocol::report(&update, answer)["ok"].take(),
            acknowledged,
        ]
    };
    let whole = said(input);
    if whole[1] == true {
        assert!(memmem::find(&Reader::new(input).bands().0, b"ok refs/heads/a").is_some());
    }
    let pack = protocol::fetched_pack(input);
    let mut packets = Reader::new(input);
    for _ in 0..10 {
        let cut = &input[..input.len() - packets.rest.len()];
        assert!(said(cut).iter().zip(&whole).all(|(part, whole)| part.is_null() || part == whole));
        if let Ok(start) = protocol::fetched_pack(cut) {
            assert!(pack.as_ref().unwrap().starts_with(&start));
        }
        if packets.next().is_none() {
            break;
        }
    }
}

/// No name can add a line, an argument or a capability to a request.
fn request(name: &str) {
    if let Some(update) = update_of(name) {
        let body = protocol::update(&update);
        let [line] = Reader::new(&body).section().unwrap()[..] else { panic!("not one line") };
        let (command, capabilities) = str::from_utf8(line).unwrap().split_once('\0').unwrap();
        assert_eq!(Vec::from_iter(command.split(' ').skip(2)), [name]);
        assert_eq!(capabilities, "report-status side-band-64k quiet");
    }
    if let Ok(prefix) = name.to_owned().try_into() {
        let body = protocol::list_refs(&ListRefs { prefixes: vec![prefix], ..ListRefs::default() });
        let [_, line] = Reader::new(&body).section().unwrap()[..] else { panic!("not one argument") };
        assert_eq!(
            Vec::from_iter(str::from_utf8(line).unwrap().split([' ', '\n', '\0'])),
            ["ref-prefix", name]
        );
    }
}

fn update_of(name: &str) -> Option<Update> {
    serde_json::from_value(json!({ "ref": name, "old": "1".repeat(40), "new": "2".repeat(40) })).ok()
}
