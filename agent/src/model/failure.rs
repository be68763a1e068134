//! Why a collector has not acknowledged a request.

use std::time::Duration;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    pub kind: FailureKind,
    /// How long the collector has asked to be left alone.
    pub pause: Option<Duration>,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The collector is absent, silent or overloaded: other requests would fare no better.
    Unavailable,
    /// It takes nothing from this client, as with wrong credentials.
    Denied,
    /// It doesn't take this signal at all.
    NoPipeline,
    /// It found fault with this request, and might take another.
    Refused,
    /// It failed on this request. Collectors say that both of bad data and of a passing fault.
    Faulted,
}

impl FailureKind {
    /// Whether another request might fare better.
    pub fn concerns_the_request(self) -> bool {
        matches!(self, FailureKind::Refused | FailureKind::Faulted)
    }
}

impl Failure {
    pub fn new(kind: FailureKind, cause: impl ToString) -> Failure {
        Failure {
            kind,
            pause: None,
            cause: cause.to_string(),
        }
    }

    pub fn faulted(cause: impl ToString) -> Failure {
        Failure::new(FailureKind::Faulted, cause)
    }

    pub fn unavailable(cause: impl ToString) -> Failure {
        Failure::new(FailureKind::Unavailable, cause)
    }
}
