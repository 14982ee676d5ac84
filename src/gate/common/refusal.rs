//! Why a call was refused before any change, and what to do next.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::audit::Backlog;
use crate::base::memory::Shortage;
use crate::base::spool::SpoolError;
use crate::ledger::{LedgerError, LimitReached};
use crate::policy::{ArgsError, BuildError, EvalError};
use crate::upstream::{Failure, ListError, ReadError, SetupError, StreamError};

/// The advice when the server cannot tell what became of an earlier call.
pub const MAY_HAVE_BEEN_SENT: &str = "Tell an operator. \
    A change that was confirmed, or that needs no approval, may have been sent. \
    If you hold its code, repeat the call with that later; if not, wait until they have checked.";
const NEEDS_AN_OPERATOR: &str = "Nothing was changed, and trying again will not help. Tell an operator.";
const WAIT_AFTER_SHORTAGE: Duration = Duration::from_secs(5);
const ASK_FOR_LESS: &str = "Nothing was changed, and the same call will fail again. Ask for less, or have an operator raise the limit.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    Unauthenticated,
    SessionPending,
    UnknownOperation,
    UnknownAction,
    InvalidArguments,
    TooLarge,
    RateLimited,
    AccountNotAllowed,
    TargetNotAllowed,
    TargetNotFound,
    TargetExists,
    AmbiguousTarget,
    WrongType,
    WrongIdentity,
    WrongParent,
    WrongVersion,
    RequirementFailed,
    IncompleteListing,
    TooManyTargets,
    NoVersion,
    TargetBusy,
    FileMissing,
    SpoolFull,
    UpstreamError,
    Unavailable,
    Paused,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: ErrorCode,
    /// What went wrong, as a clause with no capital or full stop.
    pub cause: String,
    /// What the agent should do, if the code's own advice is not right.
    advice: Option<&'static str>,
    /// True if a check could not be made, as opposed to having been made and failed.
    pub doubt: bool,
    /// True if the same call will be refused again until someone changes something.
    pub is_permanent: bool,
    pub retry_after: Option<Duration>,
    pub session: Option<NoSession>,
    /// The status with which the provider refused a read or a dry run.
    pub provider_status: Option<u16>,
}

/// Why a token has no session. A client goes by this when it decides whether to open another.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NoSession {
    EndedByPerson,
    /// The ledger has no such session, and remembers nobody ending it.
    NotFound,
}

impl ErrorCode {
    fn passes_by_default(self) -> bool {
        use ErrorCode::*;
        matches!(
            self,
            SessionPending
                | RateLimited
                | IncompleteListing
                | TargetBusy
                | SpoolFull
                | UpstreamError
                | Unavailable
                | Paused
        )
    }

    fn default_advice(self) -> &'static str {
        match self {
            Self::Unauthenticated => "Open a session with the agent's token, and send the session's token.",
            Self::SessionPending => "Ask your user to approve it with `ifmatch review`, then call again.",
            Self::UnknownOperation => "List the operations, or ask an operator to allow this one.",
            Self::UnknownAction => "Use the id of an action that this session proposed.",
            Self::InvalidArguments => "Mend the call to fit the operation's schema.",
            Self::TooLarge => "Send less.",
            Self::RateLimited => "Slow down, and check that you are not in a loop.",
            Self::AccountNotAllowed | Self::TargetNotAllowed => {
                "Check that it is the right one; only an operator can allow it."
            }
            Self::TargetNotFound => "Look up its exact id or name; do not guess.",
            Self::TargetExists => "Choose another name, or change the one that is there.",
            Self::FileMissing => "Upload it with `POST /v1/files`, and repeat the call.",
            Self::SpoolFull => {
                "Wait until cards that have files are decided, and tell an operator if this persists."
            }
            Self::AmbiguousTarget => "Ask your user which one is meant, then give its id.",
            Self::WrongType | Self::WrongIdentity | Self::WrongParent => {
                "Stop and check with your user which target is meant."
            }
            Self::WrongVersion => "Read it again and decide whether the change is still right.",
            Self::RequirementFailed => "Tell your user; do not try to work around this.",
            Self::IncompleteListing => "Try again later, narrow the list, or give an exact address.",
            Self::TooManyTargets => "Choose a smaller set.",
            Self::NoVersion => "The change cannot be guarded, so it is not sent; tell an operator.",
            Self::TargetBusy => "Wait for that change to finish or be settled.",
            Self::UpstreamError => {
                "Nothing was changed; try again later, and tell an operator if it persists."
            }
            Self::Unavailable => "Nothing was changed; tell an operator.",
            Self::Paused => "Reads still work. Tell your user; an approver can resume changes.",
        }
    }
}

impl Refusal {
    pub fn new(code: ErrorCode, cause: impl Into<String>) -> Self {
        let doubt =
            matches!(code, ErrorCode::IncompleteListing | ErrorCode::UpstreamError | ErrorCode::Unavailable);
        Self {
            code,
            cause: cause.into(),
            advice: None,
            doubt,
            is_permanent: !code.passes_by_default(),
            retry_after: None,
            session: None,
            provider_status: None,
        }
    }

    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidArguments, cause)
    }

    pub(in crate::gate) fn stopping() -> Self {
        Self::new(ErrorCode::Unavailable, "the server is stopping")
            .with_advice("Nothing was changed; propose it again once it is back.")
    }

    /// The refusal for when `what` could not be established, because an expression failed.
    pub(in crate::gate) fn unproven(code: ErrorCode, what: &str, error: &EvalError) -> Self {
        let refusal = Self::new(code, format!("{what} could not be established: {error}")).in_doubt();
        refusal.after_failed_expression(error)
    }

    fn after_failed_expression(self, error: &EvalError) -> Self {
        if error.may_pass() {
            return self.for_now(ErrorCode::UpstreamError.default_advice());
        }
        if error.is_out_of_memory() {
            return self.permanently(ASK_FOR_LESS);
        }
        self.permanently(
            "Nothing was changed; an operator must check the policy against the provider's answer.",
        )
    }

    /// Marks a refusal as one that proves nothing about the target.
    #[must_use]
    pub(in crate::gate) fn in_doubt(self) -> Self {
        Self { doubt: true, ..self }
    }

    #[must_use]
    pub(in crate::gate) fn because(self, session: NoSession) -> Self {
        Self { session: Some(session), ..self }
    }

    /// Replaces the code's default advice on what to do next.
    #[must_use]
    pub fn with_advice(self, advice: &'static str) -> Self {
        Self { advice: Some(advice), ..self }
    }

    /// For a cause that trying again cannot mend, under a code whose causes mostly pass.
    #[must_use]
    pub fn permanently(self, advice: &'static str) -> Self {
        Self { is_permanent: true, ..self.with_advice(advice) }
    }

    /// For a cause that may pass, under a code whose causes are mostly permanent.
    #[must_use]
    pub fn for_now(self, advice: &'static str) -> Self {
        Self { is_permanent: false, ..self.with_advice(advice) }
    }

    /// Adds what a failed read says about trying again.
    pub(in crate::gate) fn after_read(mut self, error: &ReadError) -> Self {
        self.provider_status = error.status();
        match (error, error.status()) {
            (ReadError::Unreachable(Failure::NoMemory(shortage)), _) => (*shortage).into(),
            (ReadError::Throttled(wait), _) => Self { retry_after: *wait, ..self },
            _ if !error.is_permanent() => self,
            (_, Some(401)) => self.permanently(
                "Nothing was changed, and trying again will not help. The provider does not accept the credential; \
                 an operator must replace it with `ifmatch secret set`, or in the file or command that gives it.",
            ),
            (_, Some(300..=399)) => self.permanently(
                "Nothing was changed, and the same call will fail again. Look up its new name, \
                 or have an operator mend the policy's address.",
            ),
            (_, Some(_)) => self.permanently(
                "Nothing was changed, and the same call will fail again. Mend the call if you can, or tell an operator.",
            ),
            (_, None) => self.permanently(NEEDS_AN_OPERATOR),
        }
    }

    /// The `error` of an answer.
    pub fn to_json(&self) -> Value {
        let mut error =
            json!({ "code": self.code, "message": self.message(), "permanent": self.is_permanent });
        if let Some(session) = self.session {
            error["session"] = json!(session);
        }
        if let Some(status) = self.provider_status {
            error["provider_status"] = status.into();
        }
        error
    }

    /// The cause and the next step.
    pub fn message(&self) -> String {
        let cause = self.cause.trim_end_matches('.');
        let advice = self.advice.unwrap_or(self.code.default_advice());
        match self.retry_after {
            Some(wait) => format!("{cause}. {advice} Wait {} s first.", whole_seconds(wait)),
            None => format!("{cause}. {advice}"),
        }
    }
}

/// `wait` in seconds, rounded up.
pub fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0))
}

impl From<ArgsError> for Refusal {
    fn from(error: ArgsError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<EvalError> for Refusal {
    fn from(error: EvalError) -> Self {
        Self::unproven(ErrorCode::UpstreamError, "a value that the policy needs", &error)
    }
}

impl From<BuildError> for Refusal {
    fn from(error: BuildError) -> Self {
        match error {
            BuildError::Eval(error) => error.into(),
            BuildError::Segment(_) | BuildError::Git(_) => Self::invalid(error.to_string()),
            BuildError::NotText(_) | BuildError::ForeignLink | BuildError::Unreadable => {
                Self::new(ErrorCode::UpstreamError, error.to_string()).permanently(NEEDS_AN_OPERATOR)
            }
        }
    }
}

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Self {
        Self::new(ErrorCode::UpstreamError, error.to_string()).after_read(&error)
    }
}

impl From<ListError> for Refusal {
    fn from(error: ListError) -> Self {
        let refusal =
            Self::new(ErrorCode::IncompleteListing, format!("a list could not be read to its end: {error}"));
        match &error {
            ListError::Page(_, error) => refusal.after_read(error),
            ListError::Eval(error) | ListError::Build(BuildError::Eval(error)) => {
                refusal.after_failed_expression(error)
            }
            _ => refusal
                .permanently("The same call will fail again. Narrow the list, or give an exact address."),
        }
    }
}

impl From<Shortage> for Refusal {
    fn from(shortage: Shortage) -> Self {
        match shortage {
            Shortage::Busy(_) => Self {
                retry_after: Some(WAIT_AFTER_SHORTAGE),
                ..Self::new(ErrorCode::Unavailable, shortage.to_string())
                    .with_advice("Nothing was changed; call again, with fewer large reads at once.")
            },
            Shortage::TooLarge(_) => {
                Self::new(ErrorCode::TooLarge, shortage.to_string()).in_doubt().with_advice(ASK_FOR_LESS)
            }
        }
    }
}

impl From<SpoolError> for Refusal {
    fn from(error: SpoolError) -> Self {
        let refusal = |code| Self::new(code, error.to_string());
        match error {
            SpoolError::TooLarge(..) => refusal(ErrorCode::TooLarge),
            SpoolError::Full(..) | SpoolError::DiskFull => refusal(ErrorCode::SpoolFull),
            SpoolError::Incomplete(_) => refusal(ErrorCode::InvalidArguments).for_now("Send it again."),
            SpoolError::Unwritable(_) => refusal(ErrorCode::Unavailable),
        }
    }
}

impl From<StreamError> for Refusal {
    fn from(error: StreamError) -> Self {
        let refusal = Self::new(ErrorCode::UpstreamError, format!("the stream was cut off, because {error}"));
        match error {
            StreamError::Credential => refusal.permanently("Trying again will not help; tell an operator."),
            StreamError::Idle(_) | StreamError::Broken(_) => refusal,
        }
    }
}

impl From<SetupError> for Refusal {
    fn from(error: SetupError) -> Self {
        let refusal = Self::new(ErrorCode::Unavailable, error.to_string());
        if matches!(error, SetupError::NoValue(_)) { refusal } else { refusal.permanently(NEEDS_AN_OPERATOR) }
    }
}

impl From<LedgerError> for Refusal {
    fn from(error: LedgerError) -> Self {
        tracing::error!("{error}");
        // Without the ledger, nobody can say that nothing was sent.
        Self::new(ErrorCode::Unavailable, error.to_string()).with_advice(MAY_HAVE_BEEN_SENT)
    }
}

impl From<Backlog> for Refusal {
    fn from(_: Backlog) -> Self {
        Self::new(ErrorCode::Unavailable, "the audit log cannot be written, and nothing happens unrecorded")
    }
}

impl From<LimitReached> for Refusal {
    fn from(LimitReached { limit, value }: LimitReached) -> Self {
        Self::new(ErrorCode::RateLimited, format!("this agent is at the limit `{limit}` of {value}"))
            .with_advice("Let what is open be decided or end before you ask for more.")
    }
}
