//! `cargo xtask portable`: builds `kubectl-gpuledger` for Windows and runs the report's tests on it under
//! Wine, and compiles it for macOS.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cargo, shell};

pub const WINDOWS: &str = "x86_64-pc-windows-gnu";
const MACOS: &str = "aarch64-apple-darwin";
/// The tests of the report that need no Linux program beside it.
const TESTS: [&str; 6] = [
    "report::files",
    "report::formats",
    "report::money",
    "report::payers",
    "report::rule",
    "report::warnings",
];

/// Rust's library gets its random numbers from this function, which Wine has only from version 9 on.
const PROCESS_PRNG: &str = "#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return SystemFunction036(data, size); }";

pub fn run() -> Result<()> {
    let wine = shell::find("wine")
        .context("run `.ci/install dist`, and install Debian's wine and wine64")?;
    let plugin = ["--package", "gpuledger-bill"];
    let program = cargo::cross("build", WINDOWS, &plugin)?.file("kubectl-gpuledger.exe")?;
    let launcher = program.with_file_name("under-wine");
    prepare_wine(&wine, &program, &launcher)?;
    let mut tests = shell::cargo();
    tests.env("GPULEDGER_TEST_PLUGIN", launcher);
    let status = tests
        .args(["test", "--workspace", "--test", "e2e", "--"])
        .args(TESTS)
        .status()?;
    ensure!(
        status.success(),
        "the report's tests fail on the Windows build"
    );

    // Only Apple's own frameworks could link the binary.
    cargo::cross("zigbuild", MACOS, &[&plugin[..], &["--lib"]].concat())?;
    println!("The report's tests pass on the Windows build under Wine, and it compiles for macOS.");
    Ok(())
}

fn prepare_wine(wine: &Path, program: &Path, launcher: &Path) -> Result<()> {
    let source = program.with_file_name("bcryptprimitives.c");
    fs::write(&source, PROCESS_PRNG)?;
    let mut compiler = Command::new("x86_64-w64-mingw32-gcc");
    shell::output(
        compiler
            .arg("-shared")
            .arg(&source)
            .arg("-o")
            .arg(source.with_extension("dll")),
    )?;
    let prefix = shell::target().join("wine");
    let wine = format!("env LC_ALL=C.UTF-8 WINEDEBUG=-all WINEPREFIX={prefix:?} {wine:?}");
    shell::output(Command::new("sh").arg("-c").arg(format!("{wine} wineboot")))?;
    fs::write(
        launcher,
        format!("#!/bin/sh\nPATH=/usr/bin:/bin exec {wine} {program:?} \"$@\"\n"),
    )?;
    Ok(fs::set_permissions(
        launcher,
        fs::Permissions::from_mode(0o755),
    )?)
}
