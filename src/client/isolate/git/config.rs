//! One git configuration file. Git itself parses it, so that both read it alike.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::mirror::open_plain_file;
use super::{git, keys, output_of};
use crate::base::{Failure, Result};

/// A configuration may hold credentials, so this type has no `Debug`.
#[derive(Clone, Default, PartialEq)]
pub struct Config {
    pub entries: Vec<Entry>,
}

/// Keys and values are bytes, because git accepts any bytes in a subsection or a value.
#[derive(Clone, PartialEq)]
pub struct Entry {
    /// `section.name` or `section.subsection.name`, with the first and last part in lower case. A key that
    /// comes before any section is only a name.
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

/// A key, split as `section.subsection.name`.
pub struct KeyParts<'a> {
    pub section: &'a [u8],
    pub subsection: Option<&'a [u8]>,
    pub name: &'a [u8],
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(File::open(path).map_err(Failure::at(path))?, path)
    }

    /// Reads a file that the isolated command could have replaced with a link or a pipe.
    pub fn read_untrusted(path: &Path) -> Result<Self> {
        Self::parse(open_plain_file(path).map_err(Failure::at(path))?, path)
    }

    pub fn without_credentials(&self) -> Self {
        Self { entries: self.entries.iter().filter_map(keys::without_credential).collect() }
    }

    pub fn values(&self, key: &[u8]) -> Vec<&Entry> {
        self.entries.iter().filter(|entry| entry.key == key).collect()
    }

    /// Writes the entries in git's format. The file's comments are left out, since they may hold an old
    /// token.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for entry in &self.entries {
            let KeyParts { section, subsection, name } = entry.parts();
            let subsection =
                subsection.map(|subsection| [b" ", &*quoted(subsection)].concat()).unwrap_or_default();
            if entry.key != name {
                text.extend([b"[", section, &subsection, b"]\n"].concat());
            }
            text.extend([b"\t", name, b" = ", &quoted(&entry.value), b"\n"].concat());
        }
        text
    }

    /// Gives `key` these values in the file at `path`, and leaves the rest of that file as it is.
    pub fn set_in(path: &Path, key: &[u8], entries: &[&Entry]) -> Result<()> {
        const NO_SUCH_KEY: i32 = 5;
        let edit = |action: &str, value: Option<&[u8]>| {
            let mut command = git();
            command.args(["config", "--file"]).arg(path).args([action, "--"]).arg(OsStr::from_bytes(key));
            match output_of(command.args(value.map(OsStr::from_bytes)))?.status.code() {
                Some(0 | NO_SUCH_KEY) => Ok(()),
                _ => Err(Failure::new(format!(
                    "git could not write {}; set the branches' upstreams again",
                    path.display()
                ))),
            }
        };
        edit("--unset-all", None)?;
        for entry in entries {
            edit("--add", Some(&entry.value))?;
        }
        Ok(())
    }

    fn parse(file: File, path: &Path) -> Result<Self> {
        let output = output_of(
            git().args(["config", "--file", "-", "--no-includes", "--null", "--list"]).stdin(file),
        )?;
        Self::of_listing(&output.stdout).filter(|_| output.status.success()).ok_or_else(|| {
            Failure::new(format!("git cannot read {}; `git config --list` shows why", path.display()))
        })
    }

    /// Returns `None` if a key could not be written again. Git lists such a key when it cuts one short at a NUL.
    fn of_listing(listing: &[u8]) -> Option<Self> {
        static KEY: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i-u)^(?:[a-z0-9-]+\.|[a-z0-9-]*\..*\.)?[a-z][a-z0-9-]*$")
                .expect("the pattern is fixed")
        });
        let entry = |record: &[u8]| {
            let mut parts = record.splitn(2, |byte| *byte == b'\n');
            let key = parts.next().unwrap_or_default().to_vec();
            // Git reads a key that has no value as `true`.
            Entry { key, value: parts.next().unwrap_or(b"true").to_vec() }
        };
        let records = listing.split(|byte| *byte == 0).filter(|record| !record.is_empty());
        let entries = Vec::from_iter(records.map(entry));
        entries.iter().all(|entry| KEY.is_match(&entry.key)).then_some(Self { entries })
    }
}

impl Entry {
    pub fn parts(&self) -> KeyParts<'_> {
        let is_dot = |byte: &u8| *byte == b'.';
        let mut from_right = self.key.rsplitn(2, is_dot);
        let name = from_right.next().unwrap_or_default();
        let mut from_left = from_right.next().unwrap_or_default().splitn(2, is_dot);
        let section = from_left.next().unwrap_or_default();
        KeyParts { section, subsection: from_left.next(), name }
    }
}

fn quoted(text: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for byte in text {
        match byte {
            b'"' | b'\\' => quoted.extend([b'\\', *byte]),
            b'\n' => quoted.extend(b"\\n"),
            _ => quoted.push(*byte),
        }
    }
    quoted.push(b'"');
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_written_under_as_much_of_a_section_as_it_has() {
        let config = Config::of_listing(b"a\0b.c\n1\0d.E.f.g\n2\0.h.i\n3\0").unwrap();
        assert_eq!(
            String::from_utf8(config.to_bytes()).unwrap(),
            "\ta = \"true\"\n[b]\n\tc = \"1\"\n[d \"E.f\"]\n\tg = \"2\"\n[ \"h\"]\n\ti = \"3\"\n"
        );
    }

    #[test]
    fn a_key_that_was_cut_short_is_refused() {
        for key in ["a.", "a.b c", ".b", "a.b.1", "a.b=c"] {
            assert!(Config::of_listing(format!("{key}\n1\0").as_bytes()).is_none(), "{key}");
        }
    }
}
