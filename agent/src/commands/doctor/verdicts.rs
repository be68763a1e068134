//! What each check comes to, printed as it is known.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::timeout;

use crate::text::printable;
use gpuledger_bill::cli::print;

/// How long a check over the network may take.
pub const CHECK_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Check {
    pub name: &'static str,
    /// Whether the agent can't do its main job without this.
    pub vital: bool,
    pub lost: &'static str,
    pub mend: &'static str,
}

#[derive(Default)]
pub struct Report {
    pub failures: Vec<&'static str>,
    pub warnings: usize,
}

impl Report {
    pub fn add(&mut self, check: Check, outcome: Result<String>) -> Result<()> {
        let error = match outcome {
            Ok(summary) => return line("ok", check.name, &summary),
            Err(error) => error,
        };
        if check.vital {
            self.failures.push(check.name);
        } else {
            self.warnings += 1;
        }
        line(
            if check.vital { "FAIL" } else { "warn" },
            check.name,
            &format!("{error:#}"),
        )?;
        line("", "", &format!("Lost: {}", check.lost))?;
        line("", "", &format!("Mend: {}", check.mend))
    }
}

pub fn line(verdict: &str, name: &str, text: &str) -> Result<()> {
    print(&format!("{verdict:<5} {name:<19} {}\n", printable(text)))
}

pub async fn patiently<T>(check: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(CHECK_TIMEOUT, check)
        .await
        .map_err(|_| anyhow!("no answer in {CHECK_TIMEOUT:?}"))?
}
