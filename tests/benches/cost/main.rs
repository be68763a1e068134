//! What the agent costs, and how exact it is. `cargo xtask bench` builds and runs this.
//!
//! It prints one row of a Markdown table for each measure, and fails if one passes its limit.

mod accuracy;
mod archive;
mod calls;
mod cap;
mod churn;
mod meter;
mod ps;
mod report;
mod steady;
mod store;
mod syscalls;
mod tokens;
mod year;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use clap::Parser;
use gpuledger_tests::{Agent, Gpu, Node, binaries, gpus, otlp};
use rustix::process::{Resource, getrlimit, setrlimit};

#[derive(Parser)]
struct Args {
    /// nvitop-exporter
    #[arg(long)]
    peer: Option<PathBuf>,
    /// The names of the rows to measure
    rows: Vec<String>,
}

/// One line of the table.
struct Row {
    measure: &'static str,
    result: String,
    target: &'static str,
    is_met: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let wants = |row: &str| args.rows.iter().any(|wanted| wanted == row);
    // Each process of the node takes two pipes.
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors).expect("can't raise the limit on descriptors");

    let mut all_met = true;
    let mut print = |rows: Vec<Row>| {
        for row in rows {
            let verdict = if row.is_met { "yes" } else { "**no**" };
            let cells = [row.measure, &row.result, row.target, verdict];
            println!("| {} |", cells.join(" | "));
            all_met &= row.is_met;
        }
    };
    // Every agent sees every open on the machine, so those that are timed run alone.
    if wants("peer") || wants("unrelated") || wants("scale") {
        let (rows, baseline) = steady::hundred_pods(args.peer.as_deref(), wants("unrelated"));
        print(rows);
        if wants("scale") {
            print(steady::thousand_pods(baseline));
        }
    }
    if wants("store") {
        print(store::measure());
    }
    if wants("archive") {
        print(archive::measure());
    }
    if wants("report") {
        print(report::measure());
    }
    if wants("syscalls") {
        print(syscalls::measure());
    }
    for (name, measure) in [
        ("tokens", tokens::measure as fn() -> Row),
        ("ps", ps::measure),
        ("cap", cap::measure),
        ("outage", churn::through_outage),
    ] {
        if wants(name) {
            print(vec![measure()]);
        }
    }
    thread::scope(|scope| {
        let churn = wants("churn").then(|| scope.spawn(churn::measure));
        let accuracy = wants("accuracy").then(|| scope.spawn(accuracy::measure));
        let calls = wants("calls").then(|| scope.spawn(calls::measure));
        for row in [calls, churn, accuracy].into_iter().flatten() {
            print(vec![row.join().expect("the measurement failed")]);
        }
    });
    ExitCode::from(u8::from(!all_met))
}

/// A node of H100s with real processes.
fn node(count: u32, tick_ms: u64) -> Node {
    let tick = |gpu: Gpu| gpu.tick(std::time::Duration::from_millis(tick_ms));
    let gpus: Vec<_> = gpus(count).into_iter().map(tick).collect();
    Node::real(&gpus).expect("the benchmark needs root")
}

/// Starts the agent as the chart does, and waits for its first push with a GPU in it.
/// It runs from a copy of its own, as two agents would share their pages and halve their PSS.
fn start_agent(node: &Node, receiver: &otlp::Receiver, args: &[&str]) -> Agent {
    start_copy("first", node, receiver, args)
}

/// The same, from the copy with this name.
fn start_copy(name: &str, node: &Node, receiver: &otlp::Receiver, args: &[&str]) -> Agent {
    let copy = node.path(name).join("gpuledger");
    if !copy.exists() {
        std::fs::create_dir(node.path(name)).expect("can't make a folder");
        let mut copier = std::process::Command::new("cp");
        let status = copier.arg(binaries::agent()).arg(&copy).status();
        assert!(status.is_ok_and(|it| it.success()), "can't copy the agent");
    }
    let launcher = ["sh", "-c", r#"shift && exec "$0" "$@""#];
    let launcher = [&launcher[..], &[copy.to_str().expect("it is UTF-8")]].concat();
    let mut command = node.command_under(&launcher, &[&["run", "--kube-api"], args].concat());
    command.envs(receiver.variables());
    receiver.take_exports();
    let agent = Agent::spawn(command);
    receiver.until("hw.power", &[], |_| true);
    agent
}
