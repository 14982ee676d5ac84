//! The vault and the audit log. Each input gets the right hashes, or it would never pass the first check.

use std::fs;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use ifmatch::audit::{self, AuditKeys, Reader};
use ifmatch_vault::{Digest, LockedVault, SecretText};
use serde_json::Value;

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

/// No file opens under a passphrase that never sealed one.
pub fn vault(line: &[u8]) {
    let path = FOLDER.path().join("vault");
    fs::write(&path, [line, format!("\n{}\n", Digest::of(line)).as_bytes()].concat()).unwrap();
    let Ok(locked) = LockedVault::open(&path) else { return };
    // A cost that is allowed and large would only spend the time in Argon2.
    let memory =
        serde_json::from_slice::<Value>(line).ok().and_then(|json| json["argon2id"]["memory_kib"].as_u64());
    if memory.is_some_and(|memory| !(128..=1 << 20).contains(&memory)) {
        assert!(locked.unlock(&"another passphrase".to_owned().into()).is_err());
    }
}

/// The input is the lines less their hashes. Whatever the key reads must also verify without it.
pub fn audit(input: &[u8]) {
    static KEYS: LazyLock<AuditKeys> = LazyLock::new(|| {
        let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/gate/formats/v1/vault");
        let passphrase = SecretText::from("a sample, which guards nothing".to_owned());
        let vault = LockedVault::open(samples.as_ref()).unwrap().unlock(&passphrase).unwrap();
        AuditKeys::derive(&vault.read().unwrap().root_key)
    });
    let (mut segment, mut head) = (Vec::new(), Digest::default());
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        head = Digest::of([&head.0, line.strip_suffix(b"\n").unwrap_or(line)].concat());
        segment.extend([format!(r#"{{"hash":"{head}","#).as_bytes(), line].concat());
    }
    fs::write(FOLDER.path().join("00000001.jsonl"), segment).unwrap();
    let (verified, mut records) = (audit::verify(FOLDER.path(), None, None), 0);
    let read = Reader::new(FOLDER.path(), None, &KEYS.reading).read(|record| {
        records += 1;
        assert!(serde_json::from_slice::<Value>(record).unwrap()["event"].is_string());
        ControlFlow::Continue(())
    });
    if read.is_ok() {
        assert_eq!(verified.unwrap().records, records);
    }
}
