//! Runs the real agent on a simulated node. `cargo xtask demo` builds and starts this.

mod invoice;
mod scene;
mod statements;
mod story;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gpuledger_tests::otlp::{Protocol, Receiver};
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use scene::Scene;

/// Longer than a job and one of the agent's polls, so that it misses the kubelet before its next table.
const INTERVAL: &str = "8s";
const SOURCE_FLAGS: [&str; 3] = ["--kube-api", "--pod-labels", "team"];

/// Runs the real agent on a simulated node, without root or a GPU
#[derive(Parser)]
#[command(bin_name = "cargo xtask demo")]
struct Args {
    /// Where the tour writes its statements
    #[arg(
        long,
        env = "GPULEDGER_DEMO_STATEMENTS",
        value_name = "DIR",
        default_value = "target/statements"
    )]
    statements: PathBuf,

    /// Run this gpuledger command on the node instead of the tour, such as `top`, `ps -o wide` or `doctor`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let interrupted = catch_interrupts()?;
    let scene = Scene::build();
    if args.command.is_empty() {
        tour(&scene, &args.statements, &interrupted)
    } else {
        command(&scene, &args.command)
    }
}

/// Ctrl-C reaches the agent too. This process stays, to remove the node's files.
fn catch_interrupts() -> Result<Arc<AtomicBool>> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    let mut interrupts = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
    let interrupted = Arc::new(AtomicBool::new(false));
    let flag = interrupted.clone();
    thread::spawn(move || {
        runtime.block_on(interrupts.recv());
        flag.store(true, Ordering::Relaxed);
    });
    Ok(interrupted)
}

fn command(scene: &Scene, words: &[String]) -> Result<()> {
    eprintln!("The GPUs, pods and kubelet are simulated. The agent is the real one.");
    scene.start_loads();
    // The driver's history must have something in it.
    thread::sleep(Duration::from_secs(1));
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let mut agent = scene.node.command(&words);
    agent.env("GPULEDGER_KUBE_API", "true");
    for name in ["TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "LANG"] {
        agent.envs(std::env::var_os(name).map(|value| (name, value)));
    }
    let status = agent.status().context("can't start the agent")?;
    ensure!(status.success(), "gpuledger ended with {status}");
    Ok(())
}

fn tour(scene: &Scene, folder: &Path, interrupted: &AtomicBool) -> Result<()> {
    let receiver = Receiver::new(Protocol::Grpc);
    let flags = ["run", "--stdout", "table", "--interval", INTERVAL];
    let mut agent = scene.node.command(&[&flags[..], &SOURCE_FLAGS].concat());
    agent.envs(receiver.variables());
    agent.env("GPULEDGER_STATE_DIR", scene.state_folder());
    let mut out = io::stdout();
    writeln!(out, "{}", story::INTRODUCTION)?;
    let mut agent = agent.spawn().context("can't start the agent")?;

    let is_over = || interrupted.load(Ordering::Relaxed);
    let told = story::tell(scene, &receiver, &mut out, &is_over);
    if !is_over() {
        kill_process(Pid::from_child(&agent), Signal::TERM)?;
    }
    let status = agent.wait()?;
    if is_over() {
        return Ok(());
    }
    told?;
    ensure!(status.success(), "gpuledger ended with {status}");
    story::balance(&receiver, &mut out)?;
    invoice::show(scene, &mut out)?;
    statements::write_all(scene, folder, &mut out)
}
