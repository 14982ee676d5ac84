//! One line of a segment: `{"hash":"<hex>",<body>}`.
//!
//! The hash is the SHA-256 of the previous line's hash and every byte of this line after
//! the comma. So each line, the last included, answers for itself and all before it.

use base64::prelude::{BASE64_STANDARD, Engine};
use ifmatch_vault::Digest;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::base::to_json;

pub(super) const FORMAT: u32 = 1;
const OPENING: &[u8] = br#"{"hash":""#;
const BODY_AT: usize = OPENING.len() + 64 + 2;

/// How far the log has copied from the two stores that commit records before it does.
/// It is in the clear so that a writer, which cannot decrypt, copies each exactly once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copied {
    #[serde(default, skip_serializing_if = "is_zero")]
    pub ledger: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub vault: u64,
}

impl Copied {
    /// What a record's seal covers besides the record. Whoever could raise a position before the
    /// next checkpoint would keep later records from being copied.
    pub(super) fn bound(copied: Option<Self>) -> Vec<u8> {
        copied.map_or(Vec::new(), |copied| [copied.ledger, copied.vault].map(u64::to_be_bytes).concat())
    }

    pub(super) fn advance(&mut self, to: Self) {
        *self = Self { ledger: self.ledger.max(to.ledger), vault: self.vault.max(to.vault) };
    }
}

/// A line has exactly one of `segment`, `record` and `checkpoint`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Body<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segment: Option<Header>,
    /// A sealed record, in base64.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub record: Option<&'a str>,
    /// A signature over the previous line's hash, in hex.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copied: Option<Copied>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub format: u32,
    /// The hash of the line before this segment; zeros for the first.
    pub previous: Digest,
    /// How many records came before.
    pub records: u64,
    #[serde(with = "hex")]
    pub signer: [u8; 32],
    #[serde(with = "hex")]
    pub sealed_key: Vec<u8>,
}

/// Appends a line to `out` and returns its hash.
pub(super) fn write(out: &mut Vec<u8>, previous: &Digest, body: &Body<'_>) -> Digest {
    chained(out, previous, |out| out.extend_from_slice(&to_json(body)[1..]))
}

/// As [`write`] for a record, without passing its base64 through the JSON writer.
pub(super) fn write_record(
    out: &mut Vec<u8>,
    previous: &Digest,
    sealed: &[u8],
    copied: Option<Copied>,
) -> Digest {
    chained(out, previous, |out| {
        out.extend_from_slice(br#""record":""#);
        out.extend_from_slice(BASE64_STANDARD.encode(sealed).as_bytes());
        out.push(b'"');
        if let Some(copied) = copied {
            out.extend_from_slice(br#","copied":"#);
            out.extend_from_slice(&to_json(&copied));
        }
        out.push(b'}');
    })
}

/// The format of a header that this program cannot read. Every format keeps `segment.format`.
pub(super) fn newer_format(header: &[u8]) -> Option<u64> {
    let header: serde_json::Value = serde_json::from_slice(header).ok()?;
    header["segment"]["format"].as_u64().filter(|format| *format > FORMAT.into())
}

/// The hash of a line (less its line end), if it is the one that the line states.
pub(super) fn checked_hash(line: &[u8], previous: &Digest) -> Option<Digest> {
    let (prefix, body) = line.split_at_checked(BODY_AT)?;
    let hash = link(previous, body);
    (prefix == prefix_for(&hash)).then_some(hash)
}

fn chained(out: &mut Vec<u8>, previous: &Digest, body: impl FnOnce(&mut Vec<u8>)) -> Digest {
    let start = out.len();
    out.resize(start + BODY_AT, 0);
    body(out);
    let hash = link(previous, &out[start + BODY_AT..]);
    out[start..start + BODY_AT].copy_from_slice(&prefix_for(&hash));
    out.push(b'\n');
    hash
}

fn link(previous: &Digest, body: &[u8]) -> Digest {
    Digest(Sha256::new().chain_update(previous.0).chain_update(body).finalize().into())
}

fn prefix_for(hash: &Digest) -> [u8; BODY_AT] {
    let mut prefix = [0; BODY_AT];
    prefix[..OPENING.len()].copy_from_slice(OPENING);
    hex::encode_to_slice(hash.0, &mut prefix[OPENING.len()..BODY_AT - 2]).expect("32 bytes are 64 digits");
    prefix[BODY_AT - 2..].copy_from_slice(b"\",");
    prefix
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}
