//! A node with a state folder and a fully busy pod, and the truth about that pod's time.

use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;
use std::time::{Instant, SystemTime};

use gpuledger_tests::{Agent, Context, Node, Record, Signal, StateFolder, gpus, wait_for, write};

use super::audit::*;
use crate::checks::*;

/// `--record-interval`, in milliseconds.
pub const SECOND: i64 = 1000;

/// The pod `train` holds GPU 0, and keeps it busy.
pub struct Scene {
    pub node: Node,
    pub folder: StateFolder,
}

/// When something happened that the test can't see to the instant.
#[derive(Clone, Copy)]
pub struct Between(pub Instant, pub Instant);

impl Between {
    /// The seconds from this to a later event.
    pub fn until(self, later: Self) -> RangeInclusive<f64> {
        (later.0 - self.1).as_secs_f64()..=(later.1 - self.0).as_secs_f64()
    }
}

impl Scene {
    pub fn new(gpu_count: u32) -> Self {
        let node = Node::new(&gpus(gpu_count));
        let train = node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
        train.run(Context::on(0).duty(1.0));
        let folder = StateFolder(node.path("var/lib/gpuledger"));
        let scene = Self { node, folder };
        scene.boot();
        scene
    }

    /// With one GPU, and the state folder under this one.
    pub fn on(disk: &Path) -> Self {
        let folder = StateFolder(disk.join("gpuledger"));
        Self {
            folder,
            ..Self::new(1)
        }
    }

    pub fn boot(&self) {
        boot(&self.node);
    }

    /// The agent with its store, by default with records of a second.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.node.run_command(args);
        command.env("GPULEDGER_STATE_DIR", self.folder.path());
        command.env("GPULEDGER_RECORD_INTERVAL", "1s");
        command
    }

    /// Starts it, and waits until it bills `train`.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Agent {
        start(self.command(args)).0
    }

    /// Leaves a ledger with a few records of `train`, and returns them.
    #[track_caller]
    pub fn run_once(&self) -> Vec<Record> {
        let agent = self.run(&[]);
        wait_for_record(&agent, "train");
        agent.terminate();
        audit(&self.folder, SECOND)
    }
}

/// Gives the node a new boot ID.
pub fn boot(node: &Node) {
    let id = node.pod("", "").uid + "\n";
    write(&node.path("proc/sys/kernel/random/boot_id"), id);
}

/// Starts an agent, and says when it began to bill `train`.
#[track_caller]
pub fn start(command: Command) -> (Agent, Between) {
    let spawned = Instant::now();
    let agent = Agent::spawn(command);
    until_pod(&agent, "train", |row| row.get(HELD) > Some(0.0));
    let began = Between(spawned, Instant::now());
    agent.wait_until_sampling();
    (agent, began)
}

/// Terminates it, and says when it ceased to bill.
#[track_caller]
pub fn stop(agent: &Agent) -> Between {
    let signalled = Instant::now();
    agent.terminate();
    Between(signalled, Instant::now())
}

#[track_caller]
pub fn kill(agent: &Agent) {
    agent.signal(Signal::KILL);
    agent.wait();
}

/// Waits for the first record of a pod that is printed from now on.
#[track_caller]
pub fn wait_for_record(agent: &Agent, pod: &str) -> Record {
    let before = agent.records().len();
    wait_for(&format!("{pod} gets a record"), || {
        let mut records = agent.records().into_iter().skip(before);
        records.find(|record| record[POD] == pod)
    })
}

/// Waits until the counters show so many more seconds held by `train`.
#[track_caller]
pub fn bill_for(agent: &Agent, seconds: f64) {
    let before = until_pod(agent, "train", |_| true).number(HELD);
    until_pod(agent, "train", |row| row.number(HELD) > before + seconds);
}

#[track_caller]
pub fn until_store_is(agent: &Agent, up: u8) {
    agent.until(&format!("the store's source.up is {up}"), |books| {
        books.agent["gpuledger.source.up"]["store"].as_f64() == Some(up.into())
    });
}

/// The wall clock, in milliseconds since 1970.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}
