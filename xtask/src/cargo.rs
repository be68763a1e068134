//! Builds parts of the workspace, and says where they are.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell;

/// Cargo's messages about what it built or found fresh.
pub struct Built(Vec<Value>);

/// `cargo build --workspace`, with these further arguments.
pub fn build(args: &[&str]) -> Result<Built> {
    run(shell::cargo(), "build", &[&["--workspace"], args].concat())
}

/// The same for arm64, with Debian's cross compiler.
pub fn build_for_arm64(args: &[&str]) -> Result<Built> {
    let linker = shell::find("aarch64-linux-gnu-gcc");
    linker.context(
        "install Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-system-arm",
    )?;
    cross(
        "build",
        "aarch64-unknown-linux-gnu",
        &[&["--workspace"], args].concat(),
    )
}

/// Runs `cargo build` or `cargo zigbuild` for another system, in a folder apart from the native build's.
pub fn cross(command: &str, target: &str, args: &[&str]) -> Result<Built> {
    let mut cargo = shell::cargo();
    cargo.env("CARGO_TARGET_DIR", shell::target().join("cross"));
    cargo
        .env("CARGO_INCREMENTAL", "0")
        .env("PATH", shell::path()?);
    if command == "build" {
        cargo.env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
            "aarch64-linux-gnu-gcc",
        );
    }
    let mut args = [&["--target", target], args].concat();
    // Without `rustup target add`, the standard library is built from its source.
    let triple = target.split('.').next().unwrap_or(target);
    if !sysroot()?.join("lib/rustlib").join(triple).exists() {
        allow_build_std(&mut cargo)?;
        args.push("-Zbuild-std=std,test,panic_abort");
    }
    run(cargo, command, &args)
}

/// Lets stable Rust take `-Zbuild-std`. The library's source is the one that `.ci/install` unpacks,
/// unless rustup has put it in the sysroot.
pub fn allow_build_std(cargo: &mut Command) -> Result<()> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    cargo.env("RUSTC_BOOTSTRAP", "1");
    if !sysroot()?.join(LIBRARY).exists() {
        let library = shell::tools().join("rust-src").join(LIBRARY);
        ensure!(
            library.exists(),
            "this build needs the source of `core`: run `rustup component add rust-src`"
        );
        cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    }
    Ok(())
}

pub fn sysroot() -> Result<PathBuf> {
    let rustc = std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let sysroot = shell::output(Command::new(rustc).args(["--print", "sysroot"]))?;
    Ok(sysroot.trim().into())
}

/// Builds only these packages, and so with only the features that they ask for.
pub fn build_packages(packages: &[&str], args: &[&str]) -> Result<Built> {
    let packages = packages.iter().flat_map(|name| ["--package", name]);
    run(
        shell::cargo(),
        "build",
        &packages.chain(args.iter().copied()).collect::<Vec<_>>(),
    )
}

fn run(mut cargo: Command, command: &str, args: &[&str]) -> Result<Built> {
    cargo.args([command, "--message-format=json-render-diagnostics"]);
    cargo.args(args).stderr(Stdio::inherit());
    let output = cargo.output().context("can't run cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    Ok(Built(messages.collect::<Result<_, _>>()?))
}

impl Built {
    /// The program or library with this file name.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let lists = self.0.iter().filter_map(|it| it["filenames"].as_array());
        let mut files = lists.flatten().filter_map(Value::as_str).map(Path::new);
        let found = files.find(|file| file.ends_with(name));
        Ok(found
            .with_context(|| format!("cargo built no {name}"))?
            .into())
    }

    /// The program of the integration test or benchmark with this name.
    pub fn test(&self, name: &str) -> Result<PathBuf> {
        let is_it = |it: &&Value| it["target"]["name"] == name;
        let found = self.0.iter().find(is_it);
        let found = found.and_then(|it| it["executable"].as_str());
        Ok(found
            .with_context(|| format!("cargo built no test {name}"))?
            .into())
    }
}
