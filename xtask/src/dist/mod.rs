//! `cargo xtask dist`: everything that a release has, in `target/dist`.

mod binaries;
mod kubernetes;
mod packages;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::guest::{Architecture, fresh_folder};
use crate::shell::{self, output};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const ARCHITECTURES: [Architecture; 2] = [Architecture::Amd64, Architecture::Arm64];
const NOTICES: &str = "THIRD-PARTY-NOTICES.txt";

#[derive(clap::Args, Default)]
pub struct Args {
    /// The GitHub repository that will publish it, as OWNER/NAME. The chart's image and krew's downloads then point there
    #[arg(long, value_name = "OWNER/NAME")]
    repository: Option<String>,
    /// A folder with plugins that another machine has built, as TARGET/release/kubectl-gpuledger
    #[arg(long, value_name = "DIR")]
    prebuilt: Option<PathBuf>,
}

pub fn folder() -> PathBuf {
    shell::target().join("dist")
}

/// Returns the folder.
pub fn run(args: &Args) -> Result<PathBuf> {
    let (dist, scratch) = (folder(), tempfile::tempdir_in(shell::target())?);
    fresh_folder(&dist)?;
    write_notices(&dist.join(NOTICES))?;
    let stage = packages::stage(&dist)?;
    let (mut agents, mut plugins) = (Vec::new(), Vec::new());
    for architecture in ARCHITECTURES {
        let (agent, plugin) = binaries::for_linux(architecture)?;
        packages::write(architecture, &agent, &stage, &dist)?;
        agents.push((architecture, agent));
        plugins.push(("linux", architecture, plugin));
    }
    for (system, architecture) in ["windows", "darwin"]
        .into_iter()
        .flat_map(|it| ARCHITECTURES.map(|architecture| (it, architecture)))
    {
        match binaries::plugin(system, architecture, args.prebuilt.as_deref()) {
            Ok(plugin) => plugins.push((system, architecture, plugin)),
            Err(error) => println!(
                "Left out: kubectl-gpuledger for {system}-{}, because {error:#}",
                architecture.name()
            ),
        }
    }
    let repository = args.repository.as_deref();
    kubernetes::write_plugins(&plugins, repository, scratch.path(), &dist)?;
    kubernetes::write_chart(repository, scratch.path(), &dist)?;
    kubernetes::write_image(&agents, repository, scratch.path(), &dist)?;
    fs::write(dist.join("VERSION"), format!("{VERSION}\n"))?;
    let sums = output(
        Command::new("sh")
            .args(["-c", "sha256sum -- *"])
            .current_dir(&dist),
    )?;
    fs::write(dist.join("SHA256SUMS"), &sums)?;
    println!("{sums}\ngpuledger {VERSION} is in {}", dist.display());
    Ok(dist)
}

/// It fails if a crate in either binary has a licence that `deploy/licences/about.toml` doesn't accept.
fn write_notices(path: &Path) -> Result<()> {
    let mut about = tool("cargo-about")?;
    about.args([
        "generate",
        "--locked",
        "--fail",
        "--manifest-path=agent/Cargo.toml",
        "--config=deploy/licences/about.toml",
        "deploy/licences/notices.hbs",
    ]);
    output(about.arg("--output-file").arg(path)).map(drop)
}

/// A program that runs in the checkout.
fn tool(name: &str) -> Result<Command> {
    let mut command = Command::new(
        shell::find(name)
            .ok()
            .with_context(|| format!("{name} is not installed; run `.ci/install dist` as root"))?,
    );
    command.current_dir(shell::workspace());
    Ok(command)
}

/// Copies files and folders of the checkout, or from anywhere, into a folder.
fn copy<P: AsRef<std::ffi::OsStr>>(
    sources: impl IntoIterator<Item = P>,
    folder: &Path,
) -> Result<()> {
    fs::create_dir_all(folder)?;
    output(
        tool("cp")?
            .args(["--recursive", "--dereference", "--target-directory"])
            .arg(folder)
            .args(sources),
    )
    .map(drop)
}

/// Packs what is in a folder, with no folder above it.
fn pack(folder: &Path, archive: &Path) -> Result<()> {
    let script = r#"tar --create --gzip --owner=0 --group=0 --sort=name --file "$0" -- *"#;
    output(
        Command::new("sh")
            .args(["-c", script])
            .arg(archive)
            .current_dir(folder),
    )
    .map(drop)
}
