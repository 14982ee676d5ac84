//! Walks the chain. Verifying, decrypting and resuming after a crash all go through here.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::{Signature, VerifyingKey};
use hex::FromHex;
use ifmatch_vault::Digest;
use serde::Serialize;

use super::AuditError;
use super::archive::Marker;
use super::keys::{Opener, ReadingKey, signed_message};
use super::line::{self, Body, Copied, Header};

/// Far above any record, so that a hostile file cannot exhaust memory.
const LONGEST_LINE: u64 = 256 << 20;

/// What a sound chain amounts to.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verified {
    pub records: u64,
    /// The last line's hash. Keep it elsewhere to detect a later rewrite.
    pub head: Digest,
    /// Bytes of an unfinished last line, as a crash leaves them.
    pub torn_bytes: u64,
    /// How many of `records` are in an archive that was not read.
    pub archived: u64,
}

/// Checks every hash and signature, and that the chain holds `head`. Needs no key.
/// With `archive`, it begins at the first segment there and not at the marker.
pub fn verify(folder: &Path, archive: Option<&Path>, head: Option<Digest>) -> Result<Verified, AuditError> {
    let mut walk = Walk { sought: head.filter(|head| *head != Digest::default()), ..Walk::default() };
    walk.onwards(folder, archive, u64::MAX, &mut |_| ControlFlow::Continue(()))?;
    walk.sought.map_or(Ok(walk.verified), |head| Err(AuditError::HeadNotFound(head)))
}

/// As [`verify`], and also that this key's vault signed the chain. It decrypts each record.
pub struct Reader<'a> {
    walk: Walk<'a>,
    folder: &'a Path,
    archive: Option<&'a Path>,
}

impl<'a> Reader<'a> {
    pub fn new(folder: &'a Path, archive: Option<&'a Path>, key: &'a ReadingKey) -> Self {
        Self { walk: Walk { key: Some(key), signer: Some(key.signer), ..Walk::default() }, folder, archive }
    }

    /// Hands `each` the records that have appeared since the last call, until it breaks.
    pub fn read(&mut self, mut each: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<(), AuditError> {
        self.walk.onwards(self.folder, self.archive, u64::MAX, &mut each)
    }
}

/// The segments in `folder`, in order, with their numbers. Other files are passed over.
pub(super) fn segments(folder: &Path) -> Result<Vec<(u64, PathBuf)>, AuditError> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(AuditError::io(folder))? {
        let path = entry.map_err(AuditError::io(folder))?.path();
        let number = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".jsonl")?.parse().ok());
        found.extend(number.map(|number| (number, path)));
    }
    found.sort();
    Ok(found)
}

type Each<'a> = &'a mut dyn FnMut(&[u8]) -> ControlFlow<()>;

#[derive(Default)]
pub(super) struct Walk<'a> {
    pub verified: Verified,
    pub copied: Copied,
    /// The length of the complete lines in the last segment walked.
    pub sound_bytes: u64,
    /// The segment that the walk is in, and how many of its lines are behind it.
    segment: u64,
    lines: u64,
    key: Option<&'a ReadingKey>,
    signer: Option<[u8; 32]>,
    opener: Option<Opener>,
    sought: Option<Digest>,
    /// Takes the first header's word for what came before it.
    joins_midway: bool,
}

enum Fault {
    Damage(&'static str),
    Newer(u64),
}

impl<'a> Walk<'a> {
    /// Walks one segment alone, for a writer that is about to continue the chain. It opens each
    /// record, because only their seals vouch for those after the last checkpoint.
    pub fn last_segment(path: &Path, key: &'a ReadingKey) -> Result<Self, AuditError> {
        let mut walk =
            Self { key: Some(key), signer: Some(key.signer), joins_midway: true, ..Self::default() };
        let _ = walk.segment(path, &mut |_| ControlFlow::Continue(()))?;
        Ok(walk)
    }

    /// Whether the segment's header has its checkpoint. Until then anyone could have written it.
    pub fn has_signed_header(&self) -> bool {
        self.lines > 1
    }

    /// Checks the chain up to the end of the segment `last`.
    pub fn through(folder: &Path, last: u64, signer: [u8; 32]) -> Result<Verified, AuditError> {
        let mut walk = Self { signer: Some(signer), ..Self::default() };
        walk.onwards(folder, None, last, &mut |_| ControlFlow::Continue(())).map(|()| walk.verified)
    }

    /// Goes on from where it stopped.
    fn onwards(
        &mut self,
        folder: &Path,
        archive: Option<&Path>,
        last: u64,
        each: Each<'_>,
    ) -> Result<(), AuditError> {
        let mut found = BTreeMap::new();
        for place in archive.into_iter().chain([folder]) {
            found.extend(segments(place)?);
        }
        if let (0, None, Some(marker)) = (self.segment, archive, Marker::read(folder)?) {
            self.check_signer(marker.signer)
                .and_then(|()| self.check_signature(&marker.signed(), &marker.signature))
                .map_err(|_| Marker::damaged(folder))?;
            self.verified = Verified {
                records: marker.records,
                archived: marker.records,
                head: marker.head,
                torn_bytes: 0,
            };
            self.segment = marker.segment.saturating_add(1);
            self.sought.take_if(|sought| *sought == marker.head);
        }
        for (number, path) in
            found.split_off(&self.segment).into_iter().take_while(|(number, _)| *number <= last)
        {
            if number != self.segment {
                if self.verified.torn_bytes > 0 {
                    return Err(AuditError::Damaged {
                        path,
                        line: 1,
                        cause: "the segment before ends in mid-line",
                    });
                }
                (self.segment, self.lines, self.sound_bytes) = (number, 0, 0);
            }
            if self.segment(&path, each)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn segment(&mut self, path: &Path, each: Each<'_>) -> Result<ControlFlow<()>, AuditError> {
        let mut file = BufReader::with_capacity(1 << 18, File::open(path).map_err(AuditError::io(path))?);
        let mut buffer = Vec::new();
        self.verified.torn_bytes = 0;
        file.seek(SeekFrom::Start(self.sound_bytes)).map_err(AuditError::io(path))?;
        for number in self.lines + 1.. {
            buffer.clear();
            let length = (&mut file)
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut buffer)
                .map_err(AuditError::io(path))?;
            let step = match buffer.strip_suffix(b"\n") {
                Some(line) => self.line(line, number, each),
                None if length as u64 == LONGEST_LINE => Err(Fault::Damage("the line is impossibly long")),
                // A crash cuts a line short. It does not leave a whole line with another ending.
                None if self.is_whole(&buffer[..length.saturating_sub(1)]) => {
                    Err(Fault::Damage("the line end was altered"))
                }
                None => {
                    self.verified.torn_bytes = length as u64;
                    break;
                }
            };
            let path = || path.to_owned();
            match step {
                Ok(ControlFlow::Continue(())) => {
                    (self.lines, self.sound_bytes) = (number, self.sound_bytes + length as u64)
                }
                Ok(stop) => return Ok(stop),
                Err(Fault::Damage(cause)) => {
                    return Err(AuditError::Damaged { path: path(), line: number, cause });
                }
                Err(Fault::Newer(format)) => return Err(AuditError::Newer { path: path(), format }),
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn is_whole(&self, line: &[u8]) -> bool {
        line::checked_hash(line, &self.verified.head).is_some()
    }

    fn line(&mut self, line: &[u8], number: u64, each: Each<'_>) -> Result<ControlFlow<()>, Fault> {
        if let Some(format) = (number == 1).then(|| line::newer_format(line)).flatten() {
            return Err(Fault::Newer(format));
        }
        let body: Body<'_> =
            serde_json::from_slice(line).map_err(|_| Fault::Damage("the line is malformed"))?;
        if let (Some(header), true) = (&body.segment, std::mem::take(&mut self.joins_midway)) {
            (self.verified.head, self.verified.records) = (header.previous, header.records);
        }
        let hash = line::checked_hash(line, &self.verified.head)
            .ok_or(Fault::Damage("the line was altered, or one before it was removed or moved"))?;
        let mut flow = ControlFlow::Continue(());
        // A checkpoint follows each header, so no record is read under an unsigned key.
        match (number, &body.segment, body.record, body.checkpoint) {
            (1, Some(header), None, None) => self.begin(header)?,
            (2.., None, None, Some(signature)) if body.copied.is_none() => {
                self.check_signature(&self.verified.head, signature)?
            }
            (3.., None, Some(sealed), None) => {
                self.verified.records = self.verified.records.saturating_add(1);
                if let Some(opener) = &mut self.opener {
                    let plain = BASE64_STANDARD
                        .decode(sealed)
                        .ok()
                        .and_then(|sealed| opener.open(&sealed, &Copied::bound(body.copied)).ok());
                    flow = each(&plain.ok_or(Fault::Damage("the record does not decrypt"))?);
                }
            }
            _ => return Err(Fault::Damage("this kind of line does not belong here")),
        }
        self.verified.head = hash;
        self.copied.advance(body.copied.unwrap_or_default());
        self.sought.take_if(|sought| *sought == hash);
        Ok(flow)
    }

    fn begin(&mut self, header: &Header) -> Result<(), Fault> {
        if (header.previous, header.records) != (self.verified.head, self.verified.records) {
            return Err(Fault::Damage("the segment does not follow the one before"));
        }
        self.check_signer(header.signer)?;
        if let Some(key) = self.key {
            self.opener =
                Some(key.opener(&header.sealed_key).ok_or(Fault::Damage("the segment's key is malformed"))?);
        }
        Ok(())
    }

    fn check_signer(&mut self, signer: [u8; 32]) -> Result<(), Fault> {
        if *self.signer.get_or_insert(signer) == signer {
            Ok(())
        } else {
            Err(Fault::Damage("the segment is signed by another vault's key"))
        }
    }

    fn check_signature(&self, head: &Digest, signature: &str) -> Result<(), Fault> {
        let check = || {
            let signature = Signature::from_bytes(&FromHex::from_hex(signature).ok()?);
            let signer = VerifyingKey::from_bytes(self.signer.as_ref()?).ok()?;
            signer.verify_strict(&signed_message(head), &signature).ok()
        };
        check().ok_or(Fault::Damage("the checkpoint's signature is wrong"))
    }
}
