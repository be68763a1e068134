//! `cargo xtask systemd`: the deb of `target/dist` and the guides' commands, under this machine's systemd as a guest's PID 1.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::guest::{Guest, Tree};
use crate::{cargo, dist, image, manual, shell};

const LIMIT: Duration = Duration::from_secs(900);
const UNITS: &str = "/usr/lib/systemd/system";
/// The least of a system on which the unit can be enabled and its log read.
const STOCK_UNITS: [&str; 6] = [
    "basic.target",
    "multi-user.target",
    "shutdown.target",
    "sysinit.target",
    "systemd-journald.service",
    "systemd-journald.socket",
];
const SCRIPT_UNIT: &str = "[Unit]
Requires=systemd-journald.service multi-user.target
After=systemd-journald.service multi-user.target
[Service]
ExecStart=/init script
";

pub fn run() -> Result<()> {
    let built = cargo::build(&["--lib", "--bins", "--test", "e2e"])?;
    let guest = Guest::new("systemd")?;
    let tree = &guest.tree;
    add_apt(tree)?;
    for name in ["systemd", "systemd-journald", "systemd-executor"] {
        let path = format!("/usr/lib/systemd/{name}");
        // The executor came with systemd 255.
        if name != "systemd-executor" || Path::new(&path).exists() {
            tree.binary(Path::new(&path), &path)?;
        }
    }
    for name in ["systemctl", "journalctl"] {
        // A package's scripts don't look in /usr/local/bin.
        tree.binary(&shell::find(name)?, &format!("/usr/bin/{name}"))?;
    }
    for unit in STOCK_UNITS {
        let path = format!("{UNITS}/{unit}");
        tree.copy(Path::new(&path), &path)?;
    }
    tree.write(&format!("{UNITS}/script.service"), SCRIPT_UNIT)?;
    tree.copy(Path::new("/etc/os-release"), "/etc/os-release")?;
    tree.write("/etc/machine-id", "")?;
    tree.folder("/var/tmp")?;

    tree.binary(&built.file("nvml-simctl")?, "/usr/local/bin/nvml-simctl")?;
    tree.binary(&built.file("libnvml_sim.so")?, "/opt/libnvml_sim.so")?;
    tree.write("/etc/hosts", "127.0.0.1 localhost guest gpu01\n")?;
    let deb = format!("gpuledger_{}-1_amd64.deb", env!("CARGO_PKG_VERSION"));
    tree.copy(&dist::folder().join(&deb), &format!("/dist/{deb}"))
        .context("run `cargo xtask dist` first")?;
    manual::stage(
        tree,
        "/single-machine",
        &["README.md#A single machine", "docs/single-machine.md"],
    )?;
    manual::stage(tree, "/slurm", &["README.md#Slurm", "docs/slurm.md"])?;

    let outcome = guest.run(include_str!("checks.sh"), LIMIT)?;
    let logs = outcome.out.display();
    ensure!(
        outcome.status == 0,
        "a check failed; the logs are in {logs}"
    );
    Ok(())
}

/// apt, with a database of only the packages that it needs itself.
fn add_apt(tree: &Tree) -> Result<()> {
    let packages = image::add_debian(
        tree.root(),
        &[
            "apt",
            "coreutils",
            "diffutils",
            "init-system-helpers",
            "libc-bin",
            "perl",
        ],
        &[],
    )?;
    tree.write(
        "/var/lib/dpkg/status",
        &shell::output(Command::new("dpkg-query").arg("--status").args(packages))?,
    )?;
    for folder in [
        "/var/lib/dpkg/info",
        "/var/lib/dpkg/updates",
        "/var/lib/apt/lists/partial",
        "/var/cache/apt/archives/partial",
        "/var/log/apt",
    ] {
        tree.folder(folder)?;
    }
    Ok(())
}
