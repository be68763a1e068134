//! Logs an outage once when it begins, and once when it ends.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use http::uri::Authority;
use tracing::{info, warn};

use super::connection::Connection;
use crate::model::{Failure, FailureKind};

/// What an outage means, unless the collector merely takes no logs.
pub const KEPT: &str = "usage is kept and sent when it takes them, but gauges have a gap; check --otlp-endpoint and --otlp-protocol";

#[derive(Debug, Default)]
pub struct Outages {
    /// How each signal is failing, and at which collector.
    signals: RefCell<HashMap<&'static str, (FailureKind, Option<Authority>)>>,
    /// How many exports have failed.
    pub failed: Cell<u64>,
}

impl Outages {
    pub fn of(&self, signal: &str) -> Option<FailureKind> {
        self.signals.borrow().get(signal).map(|(kind, _)| *kind)
    }

    /// `signal` is what was pushed, and `consequence` what its failure means.
    pub fn note(
        &self,
        connection: &Connection,
        failure: Option<&Failure>,
        signal: &'static str,
        consequence: &str,
    ) {
        let url = &connection.destination.url;
        let mut outages = self.signals.borrow_mut();
        let before = outages.remove(signal);
        match failure {
            Some(failure) => {
                let outage = (failure.kind, url.authority().cloned());
                // A collector that fails both signals alike has one outage.
                if !outages
                    .values()
                    .chain(&before)
                    .any(|known| *known == outage)
                {
                    warn!(
                        "can't push {signal} to the collector at {url} ({failure}): {consequence}"
                    );
                }
                outages.insert(signal, outage);
                connection.renew();
            }
            None if before.is_some() => info!("the collector at {url} takes {signal} again"),
            None => {}
        }
    }
}
