//! A refusal on the operator listener.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

use crate::base::text::inert;
use crate::gate::Denied;
use crate::ledger::{LedgerError, Undecidable};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, code: &'static str, message: &str) -> Self {
        Self { status, code, message: inert(message, 500) }
    }

    pub(super) fn invalid(cause: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_arguments", cause)
    }

    pub(super) fn unauthenticated(message: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", message)
    }

    pub(super) fn forbidden(message: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, "not_allowed", message)
    }
}

impl From<Denied> for Problem {
    fn from(denied: Denied) -> Self {
        let (status, code) = match denied {
            Denied::NotFound | Denied::NoSuchAgent => (StatusCode::NOT_FOUND, "not_found"),
            Denied::NotYours => (StatusCode::FORBIDDEN, "not_allowed"),
            Denied::Undecidable(Undecidable::NeedsPasskey) => (StatusCode::FORBIDDEN, "passkey_required"),
            Denied::Undecidable(_) | Denied::SessionDecided | Denied::NotUnknown(_) => {
                (StatusCode::CONFLICT, "conflict")
            }
            Denied::NotAnOutcome => (StatusCode::BAD_REQUEST, "invalid_arguments"),
            Denied::Ledger(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        };
        Self::new(status, code, &denied.to_string())
    }
}

impl From<LedgerError> for Problem {
    fn from(error: LedgerError) -> Self {
        Denied::from(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let error = json!({ "code": self.code, "message": self.message });
        (self.status, Json(json!({ "status": "rejected", "error": error }))).into_response()
    }
}
