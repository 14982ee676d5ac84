//! Moving old segments elsewhere. A signed marker takes their place, so that what is left
//! still verifies and a missing beginning still shows.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use ifmatch_vault::Digest;
use serde::{Deserialize, Serialize};

use super::reader::{Walk, segments};
use super::{AuditError, AuditKeys};
use crate::base::to_json;

const MARKER: &str = "archived.json";

/// Where the chain stood at the end of the last archived segment.
#[derive(Serialize, Deserialize)]
pub(super) struct Marker {
    pub segment: u64,
    pub head: Digest,
    pub records: u64,
    #[serde(with = "hex")]
    pub signer: [u8; 32],
    /// Over [`signed`](Self::signed), in hex.
    pub signature: String,
}

impl Marker {
    pub fn read(folder: &Path) -> Result<Option<Self>, AuditError> {
        let path = folder.join(MARKER);
        match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|_| Self::damaged(folder)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(AuditError::io(&path)(error)),
        }
    }

    /// No line's hash is ever this, so a checkpoint cannot pass for a marker.
    pub fn signed(&self) -> Digest {
        Digest::of(format!("archived {} {} {}", self.segment, self.head, self.records))
    }

    pub fn damaged(folder: &Path) -> AuditError {
        AuditError::Damaged {
            path: folder.join(MARKER),
            line: 1,
            cause: "the archive's marker is malformed or wrongly signed",
        }
    }
}

/// Moves all but the newest `keep` segments, at least one, to `to`. Returns how many it moved.
/// It is safe beside a running server, and to run again after an interruption.
pub fn archive(folder: &Path, to: &Path, keep: usize, keys: &AuditKeys) -> Result<usize, AuditError> {
    let mut old = segments(folder)?;
    // After a crash the newest may be only begun, and the writer then continues from the one before.
    while let Some((_, newest)) = old.last()
        && !Walk::last_segment(newest, &keys.reading)?.has_signed_header()
    {
        old.pop();
    }
    old.truncate(old.len().saturating_sub(keep.max(1)));
    let Some(&(segment, _)) = old.last() else { return Ok(0) };
    let end = Walk::through(folder, segment, keys.writing.signer())?;
    fs::create_dir_all(to).map_err(AuditError::io(to))?;
    if fs::canonicalize(to).ok() == fs::canonicalize(folder).ok() {
        return Err(AuditError::io(to)(io::Error::other("this is the log's own folder; name another")));
    }
    for (_, path) in &old {
        let (copy, bytes) =
            (to.join(path.file_name().unwrap_or_default()), fs::read(path).map_err(AuditError::io(path))?);
        if fs::read(&copy).is_ok_and(|there| there != bytes) {
            return Err(AuditError::io(&copy)(io::Error::other(
                "another chain's segment is already there; give each home its own archive",
            )));
        }
        replace(&copy, &bytes).map_err(AuditError::io(&copy))?;
    }
    let mut marker = Marker {
        segment,
        head: end.head,
        records: end.records,
        signer: keys.writing.signer(),
        signature: String::new(),
    };
    marker.signature = hex::encode(keys.writing.sign(&marker.signed()));
    if Marker::read(folder)?.is_none_or(|earlier| earlier.segment < segment) {
        replace(&folder.join(MARKER), &to_json(&marker)).map_err(AuditError::io(folder))?;
    }
    old.iter()
        .try_for_each(|(_, path)| fs::remove_file(path).map_err(AuditError::io(path)))
        .map(|()| old.len())
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?.sync_all()?;
    File::open(folder)?.sync_all()
}
