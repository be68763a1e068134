//! Builds the probes into the object that the agent embeds.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell;

/// Inside the agent's package, so that `cargo package` carries it.
const OBJECT: &str = "agent/src/sources/tracker/probes/probes.bpf.o";
const TARGET: &str = "bpfel-unknown-none";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing; fail if the committed object is stale, or the probes fail rustfmt or clippy
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    let built = build()?;
    let path = shell::workspace().join(OBJECT);
    if fs::read(&path).is_ok_and(|committed| committed == built) {
        println!("{OBJECT} is current");
    } else {
        ensure!(
            !args.check,
            "{OBJECT} is not what the sources build; run `cargo xtask ebpf` and commit it"
        );
        fs::write(&path, &built).with_context(|| format!("can't write {}", path.display()))?;
        println!("wrote {OBJECT}, {} bytes", built.len());
    }
    if args.check {
        let mut format = Command::new("cargo");
        format.args(["fmt", "--check"]).current_dir(package());
        shell::output(&mut format)?;
        shell::output(cargo("clippy")?.args(["--", "--deny", "warnings"]))?;
    }
    Ok(())
}

fn package() -> PathBuf {
    shell::workspace().join("agent-ebpf")
}

fn target_folder() -> PathBuf {
    shell::target().join("ebpf")
}

fn build() -> Result<Vec<u8>> {
    shell::output(&mut cargo("build")?)?;
    let linked = target_folder().join(TARGET).join("release/probes");
    fs::read(&linked).with_context(|| format!("can't read {}", linked.display()))
}

fn cargo(subcommand: &str) -> Result<Command> {
    let linker = shell::find("bpf-linker").context(
        "building the probes needs bpf-linker: run .ci/install, or see docs/reference/tracker.md",
    )?;
    // The probes read no registers through aya, so the architecture named here changes nothing.
    // They need no BTF of their own, and without debug information the object names no folder.
    let flags = "--cfg=bpf_target_arch=\"x86_64\"";
    let mut cargo = Command::new("cargo");
    cargo
        .current_dir(package())
        .args([subcommand, "--locked", "--release", "--target", TARGET])
        .arg("-Zbuild-std=core")
        .env("CARGO_TARGET_DIR", target_folder())
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker)
        .env("CARGO_ENCODED_RUSTFLAGS", flags);
    // The target has no prebuilt `core`.
    crate::cargo::allow_build_std(&mut cargo)?;
    Ok(cargo)
}
