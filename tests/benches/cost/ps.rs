//! How soon `gpuledger ps` answers.

use std::time::{Duration, Instant};

use gpuledger_tests::{Change, Fault, Node};

use crate::{Row, steady};

const PODS: usize = 100;
const LIMIT: Duration = Duration::from_secs(2);

pub fn measure() -> Row {
    eprintln!("Timing ps");
    let node = steady::busy_node(PODS);
    let healthy = slowest(&node, "context");
    node.sim.apply(Change::fail_call("nvmlInit", Fault::Hang));
    let hung = slowest(&node, "unknown");
    Row {
        measure: "`ps` with 100 busy pods",
        result: format!(
            "{:.2} s; {:.2} s when the driver hangs",
            healthy.as_secs_f64(),
            hung.as_secs_f64()
        ),
        target: "2 s",
        is_met: healthy.max(hung) <= LIMIT,
    }
}

/// Of five runs, each of which must show every pod's allocation with this use.
fn slowest(node: &Node, presence: &str) -> Duration {
    let run = |_| {
        let start = Instant::now();
        let output = node.command(&["ps"]).output().expect("can't run ps");
        let took = start.elapsed();
        let table = String::from_utf8_lossy(&output.stdout);
        let rows = table
            .lines()
            .filter(|row| row.contains(presence) && row.contains(" allocated"));
        assert_eq!(rows.count(), PODS, "{table}");
        took
    };
    (0..5).map(run).max().unwrap_or_default()
}
