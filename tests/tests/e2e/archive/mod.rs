//! Real agents and a real archive, on this machine's loopback.

mod cluster;
mod copies;
mod hosts;
mod readers;

use gpuledger_tests::{Agent, Node, Pod, Port, StateFolder, gpus, wait_for};
use serde_json::Value;

use crate::checks::{GPU, settle};
use crate::report::command::Desk;

/// A machine with a GPU of its own, which the pod of its own team holds. All three have the machine's name.
struct Host {
    name: String,
    node: Node,
    pod: Pod,
    port: Port,
    folder: StateFolder,
}

impl Host {
    fn new(number: u32) -> Host {
        let (name, node) = (
            format!("gpu{number}"),
            Node::new(&gpus(number + 1)[number as usize..]),
        );
        let pod = node.pod(&name, &name).holds(GPU, [node.uuid(0)]).start();
        Host {
            folder: StateFolder(node.path("state")),
            port: Port::reserve(),
            name,
            node,
            pod,
        }
    }

    fn address(&self) -> String {
        self.port.address().to_string()
    }

    fn run(&self, args: &[&str]) -> Agent {
        let own = [
            "--node-name",
            &self.name,
            "--listen",
            &self.address(),
            "--state-dir",
            self.folder.flag(),
        ];
        let agent = self.node.run(&[&own, args].concat());
        agent.until("the store is up", |books| {
            books.is_up("store") && books.pod(&self.name).is_some()
        });
        agent
    }

    fn work(&self, agent: &Agent) {
        self.pod.spawn("main").compute_ticks(0, 20);
        settle(agent);
    }

    fn is_billed(&self, bill: &Value) -> bool {
        let truth = self.node.sim.truth().busy(&self.name);
        let mut rows = bill["rows"].as_array().into_iter().flatten();
        let busy = rows
            .find(|it| it["keys"]["group"] == *self.name)
            .and_then(|it| it["busy_seconds"].as_f64());
        truth > 0.0 && busy.is_some_and(|it| (it - truth).abs() <= 0.02 * truth + 0.05)
    }
}

/// It keeps its file in the desk's folder `archive`.
fn archive(desk: &Desk, port: &Port, args: &[&str]) -> Agent {
    let mut command = std::process::Command::new(gpuledger_tests::binaries::agent());
    command
        .current_dir(desk.path(""))
        .env_clear()
        .env("KUBECONFIG", "kubeconfig");
    command
        .args([
            "archive",
            "--state-dir",
            "archive",
            "--pull-interval",
            "200ms",
            "--listen",
            &port.address().to_string(),
        ])
        .args(args);
    let archive = Agent::spawn(command);
    archive.wait_for_log("serving");
    archive
}

#[track_caller]
fn until_billed<'a>(
    desk: &Desk,
    source: &str,
    hosts: impl IntoIterator<Item = &'a Host> + Clone,
) -> Value {
    wait_for("each host has its true busy time", || {
        let bill = serde_json::from_str(&desk.run(&format!("{source} -o json")).stdout).ok()?;
        hosts
            .clone()
            .into_iter()
            .all(|it| it.is_billed(&bill))
            .then_some(bill)
    })
}
