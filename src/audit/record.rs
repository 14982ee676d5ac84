//! A record before it is sealed.

use jiff::Timestamp;
use serde::Serialize;

use crate::base::{Id, to_json};

/// A JSON object with `event` and `time`, whom it concerns, and the event's own fields.
#[derive(Clone, Debug)]
pub struct Record(pub(super) Vec<u8>);

/// The fields by which `audit show` filters.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Subject<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<&'a Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<&'a Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<&'a str>,
}

impl Record {
    /// `details` must serialise as an object.
    pub fn new(event: &str, time: Timestamp, subject: Subject<'_>, details: impl Serialize) -> Self {
        #[derive(Serialize)]
        struct Fields<'a, D> {
            event: &'a str,
            time: Timestamp,
            #[serde(flatten)]
            subject: Subject<'a>,
            #[serde(flatten)]
            details: D,
        }
        Self(to_json(&Fields { event, time, subject, details }))
    }

    /// For the ledger, which holds a record until the log has it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}
