//! The archive's own metrics.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Instant;

use crate::model::Text;
use crate::text::printable;

#[derive(Default)]
pub struct Health {
    /// The last fault of the disk, and of the list of nodes, unless each has worked since.
    pub disk_fault: Option<String>,
    pub roll_fault: Option<String>,
    pub records: u64,
    /// The nodes that have GPUs or an agent.
    pub agents: BTreeMap<Text, Agent>,
    /// How many nodes have gone while their ledgers had open records.
    pub lost: u64,
}

pub struct Agent {
    /// When the archive last had all its records, or else when it first listed it.
    pub heard: Instant,
    pub fault: Option<String>,
    pub has_open_records: bool,
    pub is_being_pulled: bool,
}

impl Agent {
    pub fn new() -> Agent {
        Agent {
            heard: Instant::now(),
            fault: None,
            has_open_records: false,
            is_being_pulled: false,
        }
    }
}

impl Health {
    /// In Prometheus's text format. `room` is the bytes that the file takes, and those that its disk has free.
    pub fn page(&self, room: Option<(u64, u64)>) -> String {
        let mut page = String::new();
        let mut add = |name: &str, help: &str, samples: &mut dyn Iterator<Item = (String, f64)>| {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            writeln!(
                page,
                "# HELP gpuledger_archive_{name} {help}\n# TYPE gpuledger_archive_{name} {kind}"
            )
            .ok();
            samples.for_each(|(labels, value)| {
                _ = writeln!(page, "gpuledger_archive_{name}{labels} {value}")
            });
        };
        for (name, help, value) in [
            (
                "store_up",
                "Whether the archive can be written",
                Some(self.disk_fault.is_none().into()),
            ),
            (
                "roll_up",
                "Whether the nodes and their agents can be listed",
                Some(self.roll_fault.is_none().into()),
            ),
            (
                "records_total",
                "Records stored since the start",
                Some(self.records),
            ),
            (
                "nodes_lost_total",
                "Nodes that went without a last pull",
                Some(self.lost),
            ),
            ("size_bytes", "The size of the file", room.map(|it| it.0)),
            (
                "free_bytes",
                "The room left on its disk",
                room.map(|it| it.1),
            ),
        ] {
            add(
                name,
                help,
                &mut value.into_iter().map(|it: u64| (String::new(), it as f64)),
            );
        }
        let mut silences = self.agents.iter().map(|(node, agent)| {
            let node = printable(node).replace('\\', "\\\\").replace('"', "\\\"");
            (
                format!("{{k8s_node_name=\"{node}\"}}"),
                agent.heard.elapsed().as_secs() as f64,
            )
        });
        add(
            "silence_seconds",
            "The time since the archive last had all of an agent's records",
            &mut silences,
        );
        page
    }
}
