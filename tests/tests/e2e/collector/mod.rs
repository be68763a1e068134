//! The real OpenTelemetry Collector, which `tests/collector` builds, with the configs in `deploy`.

mod clickhouse;
mod kills;
mod pipelines;
mod tenants;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Agent, Node, StateFolder, binaries, skip, wait_until, write};
use serde_json::Value;

use crate::report::command::Desk;

/// The folders on a site's desk: the Collector's, and the agent's.
const FILES: &str = "files";
const STATE: &str = "state";

fn deploy(file: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy");
    folder.join(file)
}

/// All that a Collector needs around it.
struct Site {
    otelcol: PathBuf,
    /// The config's ports are fixed, so each site has a loopback address of its own.
    address: Ipv4Addr,
    /// This receiver takes the place of Prometheus 3.
    prometheus: Receiver,
    desk: Desk,
}

impl Site {
    fn new() -> Option<Self> {
        static SITES: AtomicU8 = AtomicU8::new(1);
        let Some(otelcol) = binaries::tool("otelcol") else {
            skip("needs otelcol");
            return None;
        };
        let [.., high, low] = std::process::id().to_be_bytes();
        Some(Self {
            otelcol,
            address: Ipv4Addr::new(127, SITES.fetch_add(1, Ordering::Relaxed), high, low),
            prometheus: Receiver::new(Protocol::Http),
            desk: Desk::new(),
        })
    }

    /// The Collector's command, with `deploy/collector.yaml` and its variables.
    fn collector(&self) -> Command {
        let mut command = Command::new(&self.otelcol);
        command.arg("--config").arg(deploy("collector.yaml"));
        command
            .env_clear()
            .env("POD_IP", self.address.to_string())
            .env("PROMETHEUS_URL", self.prometheus.endpoint())
            .env("RECORDS_DIR", self.desk.path(FILES));
        command
    }

    /// Starts an agent that has a ledger, and pushes to this site's Collector.
    fn agent(&self, node: &Node, protocol: Protocol, args: &[&str]) -> Agent {
        let endpoint = format!("http://{}:{}", self.address, port(protocol));
        write(
            &node.path("proc/sys/kernel/random/boot_id"),
            "the only boot\n",
        );
        let mut command = node.run_command(args);
        command
            .env("GPULEDGER_STATE_DIR", self.desk.path(STATE))
            .env("GPULEDGER_RECORD_INTERVAL", "1s")
            .env("GPULEDGER_OTLP_ENDPOINT", endpoint)
            .env("GPULEDGER_OTLP_PROTOCOL", protocol.flag());
        let agent = Agent::spawn(command);
        agent.wait_until_sampling();
        agent
    }

    fn ledger(&self) -> StateFolder {
        StateFolder(self.desk.path(STATE))
    }

    /// Waits until the ledger has records, and those that it has by then are acknowledged.
    fn wait_for_delivery(&self) {
        let ledger = self.ledger();
        wait_until("a record is stored", || ledger.count("records") > 0);
        let last: i64 = ledger.value("SELECT max(sequence) FROM records");
        wait_until("the stored records are acknowledged", || {
            ledger.count(&format!("undelivered WHERE sequence <= {last}")) == 0
        });
    }

    /// Stops the agent, which must leave no record undelivered.
    fn stop(&self, agent: &Agent) {
        self.wait_for_delivery();
        agent.terminate();
        assert_eq!(self.ledger().count("undelivered"), 0);
    }

    /// The bill from the Collector's files, which must be the ledger's. Neither may have a warning.
    #[track_caller]
    fn bill(&self, flags: &str) -> Value {
        let bill = self.desk.bill(&format!("{FILES} {flags}"));
        assert_eq!(bill, self.desk.bill(&format!("{STATE} {flags}")));
        bill
    }
}

fn port(protocol: Protocol) -> u16 {
    match protocol {
        Protocol::Grpc => 4317,
        Protocol::Http => 4318,
    }
}

/// Starts a Collector, and waits until it listens.
#[track_caller]
fn start(command: Command) -> Agent {
    let collector = Agent::spawn(command);
    wait_until("the Collector is ready", || {
        assert_eq!(collector.exit_status(), None, "the Collector has ended");
        !collector.logged("Everything is ready").is_empty()
    });
    collector
}
