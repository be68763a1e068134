//! Runs the tracker's tests on a stock kernel, where every mode attaches and major 195 is real.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::cargo::Built;
use crate::guest::{Architecture, Cgroups, Guest};
use crate::{cargo, shell};

/// The end-to-end tests that run in every eBPF mode.
const IN_EACH_MODE: [&str; 2] = ["short_jobs::thirty", "trick_mounts_are_found_with_real"];
/// Those that also run in fexit mode, which a hardened host refuses.
const IN_FEXIT_MODE: [&str; 3] = ["with_probes", "nested_namespace", "leaves_no_program"];
const LIMIT: Duration = Duration::from_secs(1500);
/// A script that needs the agent at `/tests/gpuledger`.
pub const COUNT_RUNS: &str = include_str!("runs.sh");

#[derive(clap::Args)]
pub struct Args {
    /// Boot with only this version of cgroups [default: each in turn]
    #[arg(long)]
    cgroups: Option<Cgroups>,
    /// Cross-build, and boot an emulated arm64 guest
    #[arg(long, conflicts_with = "cgroups")]
    arm64: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.arm64 {
        return run_on_arm64();
    }
    let built = cargo::build(&["--lib", "--bins", "--test", "e2e", "--test", "tracker"])?;
    let e2e = built.test("e2e")?;
    for filter in IN_EACH_MODE.iter().chain(&IN_FEXIT_MODE) {
        let listed = shell::output(Command::new(&e2e).args(["--list", filter]))?;
        ensure!(listed.contains(": test"), "no e2e test matches {filter}");
    }

    let mut guest = Guest::new("vm")?;
    stage(&mut guest, Architecture::Amd64, &built)?;
    guest.tree.binary(&e2e, "/tests/e2e")?;
    // Busybox's own lack options that the tests use.
    for name in ["unshare", "nsenter"] {
        guest.tree.program(name)?;
    }

    for &cgroups in Cgroups::value_variants() {
        if args.cgroups.is_none_or(|only| only == cgroups) {
            guest.cgroups = cgroups;
            boot(&guest, &tests(cgroups))?;
        }
    }
    Ok(())
}

/// Debian's arm64 kernel has no fexit before Linux 6.4, so there `auto` must pick kprobes.
fn run_on_arm64() -> Result<()> {
    let built = cargo::build_for_arm64(&["--lib", "--bins", "--test", "tracker"])?;
    let mut guest = Guest::of(Architecture::Arm64, "vm-arm64", &built.file("xtask")?)?;
    stage(&mut guest, Architecture::Arm64, &built)?;
    let tests = r#"case $(uname -r) in
    5.* | 6.[0-3].*) /tests/tracker --skip ::fexit; /tests/runs.sh kprobe 2000 ;;
    *) /tests/tracker; /tests/runs.sh fexit 2000 ;;
esac
/tests/lockdown.sh"#;
    boot(&guest, tests)
}

fn stage(guest: &mut Guest, architecture: Architecture, built: &Built) -> Result<()> {
    // The test node's GPUs have minors up to 9.
    guest.gpus = 10;
    let tree = &guest.tree;
    tree.binary(&built.test("tracker")?, "/tests/tracker")?;
    for name in ["gpuledger", "holder", "libnvml_sim.so"] {
        tree.binary(&built.file(name)?, &format!("/tests/{name}"))?;
    }
    tree.write("/tests/runs.sh", COUNT_RUNS)?;
    tree.write("/tests/lockdown.sh", include_str!("lockdown.sh"))?;
    // Busybox's shell would prefer its own commands to those that are installed.
    tree.binary(&architecture.program("dash", "dash")?, "/usr/bin/sh")
}

fn boot(guest: &Guest, tests: &str) -> Result<()> {
    let (cgroups, start) = (guest.cgroups, Instant::now());
    println!("Booting with cgroups {cgroups:?}");
    let script = format!(
        "set -e
export GPULEDGER_TEST_AGENT=/tests/gpuledger GPULEDGER_TEST_HOLDER=/tests/holder
export GPULEDGER_TEST_NVML=/tests/libnvml_sim.so GPULEDGER_TEST_MAJOR_195=1
export GPULEDGER_TEST_EMULATED=1 RUST_TEST_THREADS=2
uname -srm
{tests}
"
    );
    let outcome = guest.run(&script, LIMIT)?;
    let logs = outcome.out.display();
    ensure!(outcome.status == 0, "tests failed; the logs are in {logs}");
    let skipped = outcome.output.contains("SKIP ");
    ensure!(!skipped, "a test was skipped, though the guest can run all");
    println!("Passed with cgroups {cgroups:?} in {:.0?}", start.elapsed());
    Ok(())
}

fn tests(cgroups: Cgroups) -> String {
    let (each, faults) = (IN_EACH_MODE.join(" "), IN_FEXIT_MODE.join(" "));
    // One boot is enough for the tests to which the version of cgroups makes no difference.
    // Every mode reads cgroups with the same code.
    match cgroups {
        Cgroups::V1 => format!(
            "/tests/tracker owners:: holders_old_and_new --skip ::kprobe
echo In fexit mode:; GPULEDGER_TEST_TRACKER=fexit /tests/e2e {each}
echo In tracepoint mode:; GPULEDGER_TEST_TRACKER=tracepoint /tests/e2e {each}"
        ),
        Cgroups::V2 => format!(
            "/tests/tracker
echo In fexit mode:; GPULEDGER_TEST_TRACKER=fexit /tests/e2e {each} {faults}
echo In kprobe mode:; GPULEDGER_TEST_TRACKER=kprobe /tests/e2e {each} leaves_no_program
echo In tracepoint mode:; GPULEDGER_TEST_TRACKER=tracepoint /tests/e2e {each}
/tests/runs.sh fexit 2000
/tests/lockdown.sh"
        ),
    }
}
