//! Imports run one way.

use std::path::Path;

const ORDER: [&str; 9] =
    ["base", "policy", "audit", "ledger", "upstream", "gate", "agent", "operator", "cli"];

fn check(path: &Path, later: &[&str]) {
    if path.is_dir() {
        return std::fs::read_dir(path).unwrap().for_each(|entry| check(&entry.unwrap().path(), later));
    }
    let source = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
    assert!(later.is_empty() || !source.contains("crate::{"), "{} groups its imports", path.display());
    for module in later {
        assert!(!source.contains(&format!("crate::{module}")), "{} imports `{module}`", path.display());
    }
}

#[test]
fn a_module_imports_only_from_those_before_it() {
    for (n, module) in ORDER.iter().enumerate() {
        check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module), &ORDER[n + 1..]);
    }
}
