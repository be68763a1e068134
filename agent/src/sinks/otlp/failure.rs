//! Reads a collector's refusal, over HTTP and over gRPC.

use std::error::Error;
use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::model::{Failure, FailureKind};

pub fn of_http(status: StatusCode, headers: &HeaderMap) -> Failure {
    let kind = match status.as_u16() {
        429 | 502..=504 => FailureKind::Unavailable,
        404 => FailureKind::NoPipeline,
        400 | 409 | 413 | 422 => FailureKind::Refused,
        500 => FailureKind::Faulted,
        _ => FailureKind::Denied,
    };
    let pause = headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok());
    let pause = pause.and_then(|text| retry_after(text, SystemTime::now()));
    with_pause(
        Failure::new(kind, format!("HTTP status {}", status.as_u16())),
        pause,
    )
}

pub fn of_grpc(status: Status) -> Failure {
    use Code::*;
    if let Some(cause) = status.source() {
        return of_transport(cause);
    }
    let kind = match status.code() {
        Unimplemented => FailureKind::NoPipeline,
        InvalidArgument | AlreadyExists => FailureKind::Refused,
        ResourceExhausted | FailedPrecondition | Internal | Unknown => FailureKind::Faulted,
        Unauthenticated | PermissionDenied | NotFound => FailureKind::Denied,
        _ => FailureKind::Unavailable,
    };
    let cause = format!("gRPC status {:?}: {:.300}", status.code(), status.message());
    let pause = status
        .get_details_retry_info()
        .and_then(|it| it.retry_delay);
    with_pause(Failure::new(kind, cause), pause)
}

/// The outer errors only say which layer passed the innermost one on.
pub fn of_transport(error: &(dyn Error + 'static)) -> Failure {
    Failure::unavailable(anyhow::Chain::new(error).last().unwrap_or(error))
}

/// A collector that names a time to come back finds no fault with the request.
fn with_pause(mut failure: Failure, pause: Option<Duration>) -> Failure {
    if pause.is_some() && failure.kind.concerns_the_request() {
        failure.kind = FailureKind::Unavailable;
    }
    failure.pause = pause.filter(|pause| !pause.is_zero());
    failure
}

/// The header holds seconds or a date.
fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    if let Ok(seconds) = text.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = DateTimeParser::new().parse_timestamp(text).ok()?;
    SystemTime::from(date).duration_since(now).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = humantime::parse_rfc3339("2026-01-05T10:00:00Z").unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Mon, 05 Jan 2026 10:01:30 GMT", Some(90)),
            ("Mon, 05 Jan 2026 09:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(retry_after(text, now), expected, "{text}");
        }
    }
}
