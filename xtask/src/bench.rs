//! Measures the release agent's cost and accuracy, and prints the table of `docs/reference/performance.md`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::guest::Guest;
use crate::{cargo, shell, vm};

const PEER: &str = "nvitop-exporter==1.7.2";

#[derive(clap::Args)]
pub struct Args {
    /// The rows to measure [default: all, in about 25 minutes]
    rows: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    /// CPU and memory with 100 pods, beside nvitop-exporter
    Peer,
    /// CPU with 5,000 unrelated processes
    Unrelated,
    /// 1,000 pods
    Scale,
    /// What the stored ledger adds, and the size of a year
    Store,
    /// The archive of 200 agents; it needs 4 GB of memory
    Archive,
    /// gpuledger report, beside DuckDB; it needs 10 GB of disk
    Report,
    /// The cost of a system call in tracepoint mode, and in the mode that auto picks
    Syscalls,
    /// Volcano's memory tokens
    Tokens,
    /// How soon ps answers
    Ps,
    /// Calls into the driver
    Calls,
    /// Memory with a full table of accounts
    Cap,
    /// 10,000 short pods while the collector is down
    Outage,
    /// 10,000 short pods
    Churn,
    /// Five minutes of steady, bursty and short loads
    Accuracy,
    /// The probes' runs for ordinary system calls on a stock kernel, in a guest
    Opens,
}

pub fn run(args: Args) -> Result<()> {
    let is_root = rustix::process::geteuid().is_root();
    ensure!(is_root, "the benchmark needs root, for eBPF and cgroups");
    let rows = match &args.rows[..] {
        [] => Row::value_variants(),
        chosen => chosen,
    };
    // Apart from the tests, whose features would make it another binary than the one that ships.
    let release = cargo::build_packages(&["gpuledger", "nvml-sim"], &["--release"])?;
    let agent = release.file("gpuledger")?;
    let harness = cargo::build(&["--lib", "--bins", "--bench", "cost"])?;

    // The peer looks up its own address when it starts. With only loopback, nothing can leave.
    let mut cost = Command::new(shell::find("unshare")?);
    cost.args(["--net", "sh", "-c", r#""$0" link set lo up && exec "$@""#])
        .args([shell::find("ip")?, harness.test("cost")?])
        .env("GPULEDGER_TEST_AGENT", &agent)
        .env("GPULEDGER_TEST_NVML", release.file("libnvml_sim.so")?)
        .env("GPULEDGER_TEST_HOLDER", harness.file("holder")?);
    if rows.contains(&Row::Peer) {
        cost.arg("--peer").arg(install_peer()?);
    }
    let names = rows.iter().filter_map(Row::to_possible_value);
    cost.args(names.map(|name| name.get_name().to_owned()));

    println!("{}\n", machine()?);
    println!("| Measure | Result | Limit | Met |\n|---|---|---|---|");
    let mut all_met = cost.status().context("can't run the benchmark")?.success();
    if rows.contains(&Row::Opens) {
        all_met &= ordinary_opens(&agent)?;
    }
    ensure!(all_met, "a limit was passed, or a measurement failed");
    Ok(())
}

fn install_peer() -> Result<PathBuf> {
    let folder = shell::tools().join(PEER.replace("==", "-"));
    let program = folder.join("bin/nvitop-exporter");
    if !program.exists() {
        let mut python = Command::new(shell::find("python3")?);
        shell::output(python.args(["-m", "venv"]).arg(&folder))?;
        shell::output(Command::new(folder.join("bin/pip")).args(["install", PEER]))?;
    }
    Ok(program)
}

fn machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name"));
    let model = model.map_or("", |model| model.trim_start_matches(['\t', ':', ' ']));
    let cores = std::thread::available_parallelism()?;
    let kernel = rustix::system::uname();
    let kernel = kernel.release().to_string_lossy();
    let load = fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!(
        "{cores} cores ({model}), Linux {kernel}, load {load} at the start; the peer is {PEER}"
    ))
}

/// What a stock kernel's modes cost a process that touches no device.
fn ordinary_opens(agent: &Path) -> Result<bool> {
    eprintln!("Counting the probes' runs in a guest");
    let mut guest = Guest::new("bench")?;
    guest.echo = false;
    guest.tree.binary(agent, "/tests/gpuledger")?;
    guest.tree.write("/tests/runs.sh", vm::COUNT_RUNS)?;
    let outcome = guest.run("/tests/runs.sh fexit 20000", Duration::from_secs(600))?;
    let (result, is_met) = (outcome.output.trim(), outcome.status == 0);
    let verdict = if is_met { "yes" } else { "**no**" };
    println!(
        "| Ordinary system calls on a stock kernel | {} | No run under `auto` or `kprobe` | {verdict} |",
        result.replace('\n', "; ")
    );
    Ok(is_met)
}
