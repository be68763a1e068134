//! `cargo xtask cluster`: the chart on a real Kubernetes node, in a guest.
//!
//! This side stages the files. `tests/cluster` runs inside, and holds the checks.

pub mod image;
mod power_cut;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::cargo::{self, Built};
use crate::guest::{Architecture, Guest, Tree};
use crate::shell::{self, output};
use crate::{dist, manual};

pub const PROGRAMS: &[&str] = &[
    "containerd",
    "containerd-shim-runc-v2",
    "ctr",
    "etcd",
    "helm",
    "host-local",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
    "kubelet",
    "loopback",
    "ptp",
    "runc",
];

#[derive(clap::Args)]
pub struct Args {
    /// Also restarts, jobs, MIG, HAMi, other driver layouts, upgrades, the agent without privilege, and power cuts
    #[arg(long)]
    full: bool,
    /// Only the power cuts, which need no Kubernetes
    #[arg(long, conflicts_with = "full")]
    power_cuts: bool,
    /// Only the checks in this file of tests/cluster/checks, such as `store`, and those that they need
    #[arg(long, value_name = "NAME", conflicts_with_all = ["full", "power_cuts"])]
    only: Option<String>,
    /// Run the agent from this archive, which `cargo xtask image` made [default: with --full, that of `cargo xtask dist`]
    #[arg(long, value_name = "FILE", conflicts_with = "power_cuts")]
    image: Option<PathBuf>,
    /// Run an image of the debug build, as without --full; it needs no release build, and leaves out the README's commands
    #[arg(long, requires = "full", conflicts_with = "image")]
    debug_image: bool,
}

pub fn run(mut args: Args) -> Result<()> {
    let has_release = args.full && !args.debug_image || args.only.as_deref() == Some("manual");
    let dist = has_release
        .then(|| dist::run(&Default::default()))
        .transpose()?;
    if let Some(dist) = dist.as_ref().filter(|_| args.image.is_none()) {
        let image = args.image.insert(shell::target().join("image.tar"));
        std::fs::write(&image, "")?;
        let (from, to) = (
            format!("oci-archive:{}/image.tar", dist.display()),
            format!("docker-archive:{}:{}", image.display(), crate::image::NAME),
        );
        output(Command::new(shell::find("skopeo")?).args(["copy", &from, &to]))?;
    }
    // With a test among the targets, the features are those of `cargo test`, and little is rebuilt.
    let built = cargo::build(&["--lib", "--bins", "--test", "e2e"])?;
    if !args.power_cuts {
        run_checks(&built, &args, dist.as_deref())?;
    }
    if args.power_cuts || args.full {
        power_cut::run(&built)?;
    }
    Ok(())
}

fn run_checks(built: &Built, args: &Args, dist: Option<&Path>) -> Result<()> {
    let mut guest = Guest::new("cluster")?;
    guest.gpus = 5;
    guest.memory_mib = 4096;
    let tree = &guest.tree;
    for program in PROGRAMS {
        tree.program(program)?;
    }
    tree.binary(&built.file("cluster-test")?, "/usr/local/bin/cluster-test")?;
    tree.binary(
        &built.file("kubectl-gpuledger")?,
        "/usr/local/bin/kubectl-gpuledger",
    )?;
    tree.binary(&built.file("libnvml_sim.so")?, "/opt/libnvml_sim.so")?;
    for (source, path) in [("deploy", "/deploy"), ("tests/cluster/node", "/node")] {
        output(
            Command::new("cp")
                .arg("-r")
                .arg(shell::workspace().join(source))
                .arg(tree.root().join(&path[1..])),
        )?;
    }
    if let Some(dist) = dist {
        // The release's plugin is linked for an older glibc, in which this was a library of its own.
        tree.copy(
            Path::new("/usr/lib/x86_64-linux-gnu/libdl.so.2"),
            "/usr/lib/libdl.so.2",
        )?;
        for program in ["docker-registry", "skopeo"] {
            tree.program(program)?;
        }
        output(
            Command::new("cp")
                .arg("-r")
                .arg(dist)
                .arg(tree.root().join("dist")),
        )?;
        manual::stage(
            tree,
            "/commands",
            &["README.md#Kubernetes", "docs/kubernetes.md"],
        )?;
    }
    stage_images(tree, built, args.image.as_deref())?;
    let (flag, minutes) = match (&args.only, args.full) {
        (Some(file), _) => (format!("--only {file}"), 60),
        (None, true) => ("--full".into(), 60),
        (None, false) => (String::new(), 25),
    };

    let script = format!("sh /node/prepare.sh && cluster-test {flag}");
    let outcome = guest.run(&script, Duration::from_secs(60 * minutes))?;
    ensure!(
        outcome.status == 0,
        "the cluster test failed; the logs are in {}",
        outcome.out.display()
    );
    Ok(())
}

/// No registry is in reach of the guest, so both images are put together from local files.
fn stage_images(guest: &Tree, built: &Built, agent: Option<&Path>) -> Result<()> {
    let scratch = tempfile::tempdir_in(shell::target())?;
    let images = guest.root().join("images");
    guest.folder("/images")?;

    match agent {
        Some(archive) => guest.copy(archive, "/images/agent.tar")?,
        None => pack_agent(
            built,
            &scratch.path().join("agent"),
            &images.join("agent.tar"),
        )?,
    }

    let workload = Tree::new(scratch.path().join("workload"), Architecture::Amd64)?;
    workload.busybox()?;
    workload.binary(&built.file("nvml-simctl")?, "/usr/bin/nvml-simctl")?;
    // With its default command it also serves as the pods' sandbox.
    let config = serde_json::json!({ "Env": ["PATH=/usr/bin"], "Cmd": ["sleep", "inf"] });
    image::pack(
        workload.root(),
        "guest.test/workload:test",
        config,
        &images.join("workload.tar"),
    )
}

/// The Dockerfile's files and command, around the debug build.
fn pack_agent(built: &Built, root: &Path, archive: &Path) -> Result<()> {
    let deploy = shell::workspace().join("deploy");
    let mut lay_out = Command::new(deploy.join("rootfs.sh"));
    output(lay_out.arg(built.file("gpuledger")?).arg(root))?;
    output(Command::new("strip").arg(root.join("usr/bin/gpuledger")))?;
    let config = image::config_of(&deploy.join("Dockerfile"))?;
    image::pack(root, crate::image::NAME, config, archive)
}
