//! The agent on a node whose driver is hard to find, sick or odd.

mod all_at_once;
mod calls;
mod clocks;
mod gpu_check;
mod inventory;
mod lifecycle;
mod oddities;
mod parts;
mod search;
mod sensors;
mod sick_gpus;
mod slow_gpus;
mod video;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use gpuledger_tests::{Agent, Books, Change, Context, Fault, Gpu, Node, Pod, Process, gpus, write};

/// With this tick the driver's ring holds 12 s, near the least that a real one does.
const TICK: Duration = Duration::from_millis(167);
const RECOVERY: Duration = Duration::from_secs(15);

fn slow_gpus(count: u32) -> Vec<Gpu> {
    gpus(count).into_iter().map(|gpu| gpu.tick(TICK)).collect()
}

/// A pod named `job<N>` that holds GPU N, and keeps it 60% busy.
struct Job {
    name: String,
    process: Process,
    _pod: Pod,
}

impl Job {
    fn start(node: &Node, gpu: usize) -> Job {
        let name = format!("job{gpu}");
        let pod = node
            .pod("ml", &name)
            .holds("nvidia.com/gpu", [node.uuid(gpu)])
            .start();
        Job {
            name,
            process: pod.run(Context::on(gpu).duty(0.6)),
            _pod: pod,
        }
    }

    fn billed(&self, books: &Books) -> f64 {
        books.sum("gpu.workload.busy.time", &[("k8s.pod.name", &self.name)])
    }

    fn held(&self, books: &Books) -> f64 {
        books.sum(
            "gpu.workload.allocated.time",
            &[("k8s.pod.name", &self.name)],
        )
    }

    #[track_caller]
    fn wait_for_more(&self, agent: &Agent, seconds: f64) -> Books {
        let mut goal = None;
        agent.until("the job is billed more", |books| {
            // The counter is absent while its GPU isn't read.
            let billed = books
                .select(&[("k8s.pod.name", &self.name)])
                .iter()
                .find_map(|row| row.get("gpu.workload.busy.time"));
            billed.is_some_and(|billed| billed >= *goal.get_or_insert(billed + seconds))
        })
    }

    /// Ends its load, and returns what it truly used.
    fn rest(&self, node: &Node) -> f64 {
        node.sim.apply(Change::End {
            pid: self.process.pid(),
        });
        node.sim.truth().busy(&self.name)
    }

    /// Ends its load, and demands a bill within 3% of the truth, and never above it.
    #[track_caller]
    fn assert_billed_in_full(&self, node: &Node, agent: &Agent) {
        let truth = self.rest(node);
        let what = format!("{} is billed its {truth} s", self.name);
        agent.until(&what, |books| self.billed(books) >= truth * 0.97);
        self.assert_not_overbilled(node, &agent.after(3));
    }

    #[track_caller]
    fn assert_not_overbilled(&self, node: &Node, books: &Books) {
        let (billed, truth) = (self.billed(books), node.sim.truth().busy(&self.name));
        assert!(billed <= truth * 1.001, "{billed} s billed for {truth} s");
    }
}

/// Compares figures with the truth, and fails at the end with all that were off.
#[derive(Default)]
struct Comparison {
    misses: Vec<String>,
}

impl Comparison {
    fn add(&mut self, what: &str, found: Option<f64>, truth: f64, tolerance: f64) {
        let line = format!("{what}: {found:.3?} for {truth:.3}, within {tolerance:.3}");
        println!("{line}");
        assert!(truth > 3.0 * tolerance, "too little to tell: {line}");
        if !found.is_some_and(|found| (found - truth).abs() <= tolerance) {
            self.misses.push(line);
        }
    }

    /// Busy time must be within 1% or one tick.
    fn add_time(&mut self, what: &str, found: Option<f64>, truth: f64, gpu: &Gpu) {
        let tick = gpu.tick_us as f64 / 1e6;
        self.add(what, found, truth, tick.max(truth / 100.0) + 1e-6);
    }

    #[track_caller]
    fn finish(self) {
        assert!(self.misses.is_empty(), "{:#?}", self.misses);
    }
}

/// Gives one call a fault on one GPU.
fn fail(node: &Node, gpu: usize, call: &str, fault: Fault) {
    let (call, gpu) = (Some(call.into()), Some(gpu));
    node.sim.apply(Change::Fail { call, gpu, fault });
}

/// Ends the loads, and leaves their processes alive.
fn rest<'a>(node: &Node, processes: impl IntoIterator<Item = &'a Process>) {
    for process in processes {
        node.sim.apply(Change::End { pid: process.pid() });
    }
}

fn refuse(node: &Node, calls: &[&str], code: u32) {
    for call in calls {
        node.sim.apply(Change::fail_call(call, Fault::Code(code)));
    }
}

/// Builds a shared library in the node's folder, with the C compiler that Rust links by.
fn compile(node: &Node, name: &str, source: &str) -> PathBuf {
    let (library, file) = (node.path(name), node.path("source.c"));
    write(&file, source);
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &file])
        .status();
    assert!(built.unwrap().success());
    library
}

fn has_status(books: &Books, uuid: &str, state: &str) -> bool {
    books
        .device(uuid)
        .is_some_and(|row| row["hw.status"][state] == 1)
}

/// No counter of a device or account ever fell, and no GPU is billed more energy than it drew.
#[track_caller]
fn assert_counters_are_sound(node: &Node, agent: &Agent) {
    let snapshots = agent.snapshots();
    let mut highest = BTreeMap::new();
    for row in snapshots
        .iter()
        .flat_map(|it| it.devices.iter().chain(&it.accounts))
    {
        let series = [
            "hw.id",
            "gpu.owner.kind",
            "k8s.pod.name",
            "k8s.container.name",
        ]
        .map(|it| row.text(it));
        for name in row
            .0
            .keys()
            .filter(|it| it.ends_with(".time") || it.ends_with(".energy"))
        {
            // A counter with a label of its own is an object.
            let parts: Vec<_> = match row[name].as_object() {
                Some(parts) => parts.iter().collect(),
                None => vec![(name, &row[name])],
            };
            for (part, value) in parts {
                let value = value.as_f64().expect("a counter is a number");
                let before = highest.insert((series, name, part), value).unwrap_or(0.0);
                assert!(value >= before, "{name} fell from {before} in {row:?}");
            }
        }
    }
    for (gpu, drawn) in node.sim.truth().joules.into_iter().enumerate() {
        let last = snapshots
            .last()
            .and_then(|books| books.device(&node.uuid(gpu)));
        let billed = last.and_then(|row| row.get("hw.energy")).unwrap_or(0.0);
        assert!(billed <= drawn, "{billed} J billed for {drawn} J");
    }
}
