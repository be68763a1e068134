//! The flags that say where to publish.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use http::Uri;

use gpuledger_bill::cli::duration_between;

use crate::sinks::otlp::{self, Protocol, Settings};
use crate::sinks::scrape::{DcgmNames, Listen};
use crate::sinks::stdout::Format;
use crate::text::typed::bare;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Collector")]
pub struct OtlpArgs {
    /// Push OTLP here; over HTTP, /v1/metrics and /v1/logs are appended
    #[arg(long, value_name = "URL", value_parser = otlp::parse_endpoint)]
    pub otlp_endpoint: Option<Uri>,

    /// How to push [default: grpc]
    #[arg(long, value_name = "PROTOCOL")]
    pub otlp_protocol: Option<Protocol>,
}

impl OtlpArgs {
    /// These flags, over the `OTEL_*` variables. `ignored` gets a sentence for each that is of no use.
    pub fn settings(&self, ignored: &mut Vec<String>) -> Result<Settings> {
        Settings::resolve(
            self.otlp_endpoint.as_ref(),
            self.otlp_protocol,
            &otlp::environment,
            ignored,
        )
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Exports")]
pub struct ExportArgs {
    /// Print each snapshot and event [default: table, if there is no other sink]
    #[arg(long, value_name = "FORMAT")]
    pub stdout: Option<Format>,

    /// Serve /metrics, /records, /processes, /healthz and /readyz, at IP:PORT, or at :PORT on every IPv6 and IPv4 address
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<Listen>,

    /// Add dcgm-exporter's series to /metrics; needs --listen
    #[arg(long, value_name = "NAMES")]
    pub dcgm_compat: Option<DcgmNames>,

    /// How often to export, from 50ms to 1h [default: 15s]
    #[arg(long, value_name = "DURATION")]
    #[arg(value_parser = duration_between(SHORTEST_INTERVAL, LONGEST_INTERVAL))]
    interval: Option<Duration>,

    /// How long an ended account stays, up to 24h
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = duration_between(Duration::ZERO, Duration::from_secs(24 * 3600)))]
    pub linger: Duration,
}

impl ExportArgs {
    /// The flag, over the standard variable.
    pub fn interval(&self, ignored: &mut Vec<String>) -> Duration {
        const VARIABLE: &str = "OTEL_METRIC_EXPORT_INTERVAL";
        let standard = || {
            let text = otlp::environment(VARIABLE)?;
            let interval = (bare(&text).parse().ok().map(Duration::from_millis))
                .filter(|interval| (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(interval));
            if interval.is_none() {
                ignored.push(format!(
                    "{VARIABLE} is {text:?}, and is ignored: give whole milliseconds, from 50 to 3600000"
                ));
            }
            interval
        };
        (self.interval.or_else(standard)).unwrap_or(Duration::from_secs(15))
    }
}
