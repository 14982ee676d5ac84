//! One program for all targets, since each would link the whole of ifmatch. `fuzz/run` starts it.
//!
//! A target fails by panicking: in the parser, or at a property that it asserts.

#![no_main]
#![allow(clippy::unwrap_used)]
#![allow(unused_imports, reason = "with no harness, the included files' unit tests leave only their imports")]
#![allow(dead_code, reason = "a target uses only part of a file that it includes")]

mod adapters;
mod files;
mod formats;
mod git_config;
mod git_protocol;
mod headers;
mod network;
mod packs;
mod pruning;
mod streams;
mod templates;

// What is private to the library is included by its path, here and in the targets' own files.
#[path = "../../src/gate/execute/confirmation_code.rs"]
mod code;
#[path = "../../src/policy/link.rs"]
mod link;

use std::sync::LazyLock;

use ifmatch::upstream::Scrubber;
use ifmatch::{base, policy};
use ifmatch_vault::{Digest, Key};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("IFMATCH_FUZZ").as_deref() {
    Ok("template") => templates::template,
    Ok("code") => confirmation_code,
    Ok("vault") => files::vault,
    Ok("audit") => files::audit,
    Ok("link") => headers::link,
    Ok("scrub") => scrub,
    Ok("pruning") => pruning::same_value,
    Ok("formats") => formats::all,
    Ok("protocols") => |input| {
        git_protocol::all(input);
        adapters::all(input);
    },
    Ok("pack") => packs::all,
    Ok("stream") => streams::scan,
    Ok("network") => network::all,
    Ok("gitconfig") => git_config::rewritten,
    _ => panic!("IFMATCH_FUZZ names no target"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

/// Splices the input into a real code. Only the code itself may verify.
fn confirmation_code(input: &[u8]) {
    static KEY: LazyLock<Key> = LazyLock::new(Key::generate);
    let [from, length, inserted @ ..] = input else { return };
    let (action, session, digest) = ("act_1".into(), "ses_1".into(), Digest::of("card"));
    let bound = code::Bound { action: &action, session: &session, call: &digest, card: &digest };
    let real = bound.sign(&KEY);
    let from = real.len().min(usize::from(*from));
    let to = real.len().min(from + usize::from(*length));
    let offered = [&real[..from], &String::from_utf8_lossy(inserted), &real[to..]].concat();
    assert_eq!(bound.verifies(&KEY, &offered), offered == real);
    assert!(code::claimed_action(&offered).is_none_or(|action| offered.starts_with(action.as_str())));
}

/// Whatever surrounds a secret in a provider's JSON, the masked answer is JSON without it.
fn scrub(input: &[u8]) {
    const SECRET: &str = "k3y/\"s+cr\\t%41é";
    static SCRUBBER: LazyLock<Scrubber> = LazyLock::new(|| Scrubber::of([SECRET]));
    let _ = SCRUBBER.json(input.to_vec().into());
    let text = String::from_utf8_lossy(input).replace('@', SECRET);
    let masked = SCRUBBER.json(serde_json::to_vec(&[&text]).unwrap().into());
    let [masked]: [String; 1] = serde_json::from_slice(&masked).unwrap();
    assert!(!masked.contains(SECRET), "{masked}");
}
