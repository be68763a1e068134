//! The systemd unit. `cargo xtask systemd` starts it.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use gpuledger_tests::{binaries, skip};

use super::{deploy, run};

#[test]
fn the_unit_can_write_its_ledger_and_starts_without_one() {
    let unit = std::fs::read_to_string(deploy("gpuledger.service")).unwrap();
    let setting = |start| {
        unit.lines()
            .find_map(|line| line.strip_prefix(start))
            .expect(start)
    };
    let folder = setting("Environment=GPULEDGER_STATE_DIR=");
    assert_eq!(folder, "/var/lib/gpuledger");
    // After a dash, systemd passes over a failure. After a plus, the command is outside the sandbox.
    assert_eq!(setting("ReadWritePaths=-"), folder);
    let host = tempfile::tempdir().unwrap();
    let state = host.path().join("var/lib/gpuledger");
    let mut prepare = Command::new("sh");
    prepare.args(["-c", setting("ExecStartPre=-+")]);
    run(prepare.env("GPULEDGER_STATE_DIR", &state)).unwrap();
    assert_eq!(state.metadata().unwrap().mode() & 0o777, 0o700);
}

#[test]
fn systemd_accepts_the_unit() {
    let Some(analyze) = binaries::tool("systemd-analyze") else {
        return skip("needs systemd-analyze");
    };
    let (folder, agent) = (tempfile::tempdir().unwrap(), binaries::agent());
    for name in ["gpuledger.service", "gpuledger-archive.service"] {
        let (unit, path) = (
            std::fs::read_to_string(deploy(name)).unwrap(),
            folder.path().join(name),
        );
        std::fs::write(
            &path,
            unit.replace(
                "ExecStart=gpuledger",
                &format!("ExecStart={}", agent.display()),
            ),
        )
        .unwrap();
        // It only warns of a misspelt setting.
        let output = Command::new(&analyze)
            .arg("verify")
            .arg(&path)
            .output()
            .unwrap();
        let warnings = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && !warnings.contains(name),
            "{warnings}"
        );
    }
}
