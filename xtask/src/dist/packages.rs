//! The agent's deb, rpm and archive. `agent/Cargo.toml` says where each staged file goes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{NOTICES, VERSION, copy, pack, tool};
use crate::guest::{Architecture, fresh_folder};
use crate::shell::{self, output};

/// Gathers all files but the binary.
pub fn stage(dist: &Path) -> Result<PathBuf> {
    let stage = shell::workspace().join("target/stage");
    fresh_folder(&stage)?;
    copy(
        [
            "deploy/gpuledger.service",
            "deploy/gpuledger-archive.service",
        ],
        &stage.join("systemd"),
    )?;
    copy(
        [
            "deploy/slurm",
            "deploy/rates.yaml",
            "deploy/chart/files/dashboard.json",
            "deploy/chart/files/rules.yaml",
            "deploy/collector.yaml",
            "deploy/collector-clickhouse.yaml",
        ],
        &stage.join("share"),
    )?;
    copy(
        [
            "README.md",
            "CHANGELOG.md",
            "SECURITY.md",
            "LICENSE-APACHE",
            "LICENSE-MIT",
            "docs",
        ],
        &stage.join("doc"),
    )?;
    copy([dist.join(NOTICES)], &stage.join("doc"))?;
    let manuals = crate::cargo::build(&["--example", "manuals"])?.file("manuals")?;
    output(std::process::Command::new(manuals).arg(&stage))?;
    output(
        tool("gzip")?
            .args(["--recursive", "--best", "--no-name"])
            .arg(stage.join("man")),
    )?;
    Ok(stage)
}

pub fn write(architecture: Architecture, agent: &Path, stage: &Path, dist: &Path) -> Result<()> {
    fs::copy(agent, stage.join("gpuledger"))?;
    let target = format!("--target={}-unknown-linux-gnu", architecture.processor());
    output(
        tool("cargo-deb")?
            .args([
                "--package=gpuledger",
                "--no-build",
                "--no-strip",
                &target,
                "--output",
            ])
            .arg(dist),
    )?;
    // RHEL 8 can unpack gzip in every release.
    let flags = [
        "--package=agent",
        "--auto-req=disabled",
        "--payload-compress=gzip",
        "--arch",
        architecture.processor(),
        "--output",
    ];
    output(tool("cargo-generate-rpm")?.args(flags).arg(dist))?;
    pack(
        stage,
        &dist.join(format!(
            "gpuledger-{VERSION}-linux-{}.tar.gz",
            architecture.name()
        )),
    )
}
