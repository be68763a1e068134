//! The release builds.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::cargo;
use crate::guest::Architecture;

/// That of RHEL 8 and its clones.
const GLIBC: &str = "2.28";
const PLUGIN: [&str; 4] = ["--locked", "--release", "--package", "gpuledger-bill"];

/// The agent and the plugin.
pub fn for_linux(architecture: Architecture) -> Result<(PathBuf, PathBuf)> {
    super::tool("cargo-zigbuild")?;
    let target = format!("{}-unknown-linux-gnu.{GLIBC}", architecture.processor());
    let built = cargo::cross(
        "zigbuild",
        &target,
        &[&PLUGIN[..], &["--package", "gpuledger"]].concat(),
    )?;
    Ok((built.file("gpuledger")?, built.file("kubectl-gpuledger")?))
}

/// `system` is `windows` or `darwin`.
pub fn plugin(
    system: &str,
    architecture: Architecture,
    prebuilt: Option<&Path>,
) -> Result<PathBuf> {
    let (command, suffix, name) = match (system, architecture) {
        ("windows", Architecture::Amd64) => ("build", "pc-windows-gnu", "kubectl-gpuledger.exe"),
        ("windows", _) => ("zigbuild", "pc-windows-gnullvm", "kubectl-gpuledger.exe"),
        _ => ("zigbuild", "apple-darwin", "kubectl-gpuledger"),
    };
    let target = format!("{}-{suffix}", architecture.processor());
    if let Some(path) = prebuilt
        .map(|it| it.join(&target).join("release").join(name))
        .filter(|it| it.exists())
    {
        return Ok(std::path::absolute(path)?);
    }
    ensure!(
        system != "darwin" || env::var_os("SDKROOT").is_some(),
        "it can't be linked without Apple's SDK: set SDKROOT, or give --prebuilt"
    );
    cargo::cross(command, &target, &PLUGIN)?.file(name)
}
