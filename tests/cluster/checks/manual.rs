//! The README's and the guide's commands, word for word, on the files of `cargo xtask dist`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use gpuledger_tests::write;

use super::install::mount_operators_driver;
use super::report::expect_true_bill;
use crate::cluster::{AGENT_LIMIT, Cluster};
use crate::hardware::TENTHS;
use crate::ledger::FOLDER;
use crate::process::{Daemon, eventually, sh, within};
use crate::workload::Workload;

const REGISTRY: &str = "localhost:5000";

pub fn the_manuals_commands_lead_from_the_packaged_chart_and_image_to_a_bill(
    cluster: &mut Cluster,
) -> Result<()> {
    let Ok(commands) = fs::read_to_string("/commands") else {
        println!("SKIP   the manual's commands need the release's files");
        return Ok(());
    };
    for (path, text) in [
        (
            "/run/registry.yaml",
            format!(
                "{{version: 0.1, http: {{addr: '{REGISTRY}'}}, storage: {{filesystem: {{rootdirectory: /run/registry}}}}}}"
            ),
        ),
        (
            "/etc/containers/registries.conf",
            format!("[[registry]]\nlocation = '{REGISTRY}'\ninsecure = true"),
        ),
        (
            "/etc/containers/policy.json",
            r#"{"default": [{"type": "insecureAcceptAnything"}]}"#.into(),
        ),
        ("/var/tmp/.keep", String::new()),
    ] {
        write(Path::new(path), text);
    }
    let registry = Daemon::start("docker-registry serve /run/registry.yaml")?;
    mount_operators_driver()?;
    for line in commands.lines() {
        println!("       $ {line}");
        // A command that needs the agent, or its first records, is tried until it has them.
        eventually(|| sh(&format!("cd /dist && REGISTRY={REGISTRY} && {line}")))
            .context(line.to_owned())?;
    }
    cluster.launch(&[(
        "Pod",
        Workload::new("first", "vision", TENTHS).settling(0.3),
    )])?;
    std::thread::sleep(std::time::Duration::from_secs(20));
    within(AGENT_LIMIT, || {
        expect_true_bill(
            cluster,
            &sh("kubectl gpuledger report --by namespace,workload --strict -o json")?,
            &[("vision-prod", "first")],
        )
    })?;
    cluster.uninstall()?;
    sh("kubectl -n vision-prod delete pod first --grace-period 1 && umount -l /run/nvidia/driver")?;
    fs::remove_dir_all(FOLDER)?;
    registry.stop()
}
