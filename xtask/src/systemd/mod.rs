//! `cargo xtask systemd`: the unit in `deploy`, under this machine's systemd as a guest's PID 1.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::guest::Guest;
use crate::{cargo, shell};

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
    for name in ["systemd", "systemd-journald", "systemd-executor"] {
        let path = format!("/usr/lib/systemd/{name}");
        // The executor came with systemd 255.
        if name != "systemd-executor" || Path::new(&path).exists() {
            tree.binary(Path::new(&path), &path)?;
        }
    }
    for name in ["systemctl", "journalctl"] {
        tree.program(name)?;
    }
    for unit in STOCK_UNITS {
        let path = format!("{UNITS}/{unit}");
        tree.copy(Path::new(&path), &path)?;
    }
    tree.write(&format!("{UNITS}/script.service"), SCRIPT_UNIT)?;
    tree.copy(Path::new("/etc/os-release"), "/etc/os-release")?;
    tree.write("/etc/machine-id", "")?;
    tree.folder("/var/tmp")?;

    for name in ["gpuledger", "nvml-simctl"] {
        tree.binary(&built.file(name)?, &format!("/usr/local/bin/{name}"))?;
    }
    tree.binary(&built.file("libnvml_sim.so")?, "/opt/libnvml_sim.so")?;
    let unit = shell::workspace().join("deploy/gpuledger.service");
    tree.copy(&unit, "/etc/systemd/system/gpuledger.service")?;

    let outcome = guest.run(include_str!("checks.sh"), LIMIT)?;
    let logs = outcome.out.display();
    ensure!(
        outcome.status == 0,
        "a check failed; the logs are in {logs}"
    );
    Ok(())
}
