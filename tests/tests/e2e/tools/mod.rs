//! The commands for people.

mod agent;
mod capture;
mod cluster;
mod doctor;
mod help;
mod payers;
mod privacy;
mod ps;
mod top;

use std::process::Command;

use gpuledger_tests::{Agent, Context, Node, Process, Row, gpus, replicas};
use serde_json::Value;

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn finish(command: Command) -> Outcome {
    let program = Agent::spawn(command);
    let code = program.wait().code();
    Outcome {
        code,
        stdout: program.stdout(),
        stderr: program.stderr(),
    }
}

/// What `ps -o json` gives.
struct Document {
    code: i32,
    processes: Vec<Row>,
    devices: Vec<Row>,
    missing: String,
}

impl Document {
    #[track_caller]
    fn of(command: Command) -> Document {
        let outcome = finish(command);
        let document = serde_json::from_str::<Value>(&outcome.stdout);
        let document = document.unwrap_or_else(|_| panic!("no JSON: {}", outcome.stderr));
        let rows = |key: &str| serde_json::from_value(document[key].clone()).unwrap();
        Document {
            code: outcome.code.unwrap(),
            processes: rows("processes"),
            devices: rows("devices"),
            missing: document["missing"].to_string(),
        }
    }

    fn pods(&self) -> Vec<&str> {
        self.processes
            .iter()
            .map(|row| row.text("k8s.pod.name"))
            .collect()
    }

    /// The pod's first row.
    #[track_caller]
    fn pod(&self, name: &str) -> &Row {
        let found = self
            .processes
            .iter()
            .find(|row| row["k8s.pod.name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {:?}", self.processes))
    }

    fn conditions(&self) -> Vec<&str> {
        self.devices
            .iter()
            .map(|row| row.text("gpu.condition"))
            .collect()
    }
}

/// The words of each line that has this text.
fn lines_with<'a>(output: &'a str, text: &str) -> Vec<Vec<&'a str>> {
    let lines = output.lines().filter(|line| line.contains(text));
    lines
        .map(|line| line.split_whitespace().collect())
        .collect()
}

struct Scene {
    node: Node,
    train: Process,
    holder: Process,
}

/// On GPU 0, `ml/train` works and `dev/notebook` idles, each on a replica. On GPU 1, `dev/miner`
/// never asked, and a unit with a hostile name only holds the device open.
fn scene() -> Scene {
    let node = Node::new(&gpus(2));
    let ids = replicas(&node.uuid(0), 4);
    node.kubelet.advertise("nvidia.com/gpu", &ids);
    let train = node
        .pod("ml", "train")
        .holds("nvidia.com/gpu", [&ids[0]])
        .start();
    let train = train.run(Context::on(0).duty(1.0).memory_mib(20 * 1024));
    node.pod("dev", "notebook")
        .holds("nvidia.com/gpu", [&ids[1]])
        .start();
    node.pod("dev", "miner")
        .start()
        .run(Context::on(1).duty(0.5).memory_mib(30 * 1024));
    let holder = node.spawn("\x1b[2J\x07mon", "/system.slice/mon\x1b[31m.service");
    holder.open(&node.device_node(1).unwrap());
    // A tool's first figures cover the past second.
    gpuledger_tests::wait_until("the load has a past", || {
        node.sim.truth().busy("train") > 1.2
    });
    Scene {
        node,
        train,
        holder,
    }
}
