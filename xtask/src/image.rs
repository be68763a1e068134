//! `cargo xtask image`: builds `deploy/Dockerfile` with buildah, and needs no image registry.
//!
//! The Dockerfile's base is made from this machine's Debian packages and Rust, under the same name.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::shell::{self, output};

/// The name that `tests/cluster/node/values.yaml` gives the agent's image.
pub const NAME: &str = "guest.test/gpuledger:test";
/// With what they depend on, these are all of the real base that the build uses.
const PACKAGES: [&str; 10] = [
    "base-files",
    "bash",
    "ca-certificates",
    "coreutils",
    "dash",
    "dpkg",
    "gcc",
    "grep",
    "libc-bin",
    "libc6-dev",
];
/// What the packages' scripts make, and so no package lists.
const MADE: [&str; 4] = [
    "/etc/alternatives/cc",
    "/etc/ssl/certs/ca-certificates.crt",
    "/usr/bin/cc",
    "/var/lib/dpkg/status",
];

pub fn run() -> Result<()> {
    let archive = build()?;
    let megabytes = archive.metadata()?.len() as f64 / 1e6;
    let archive = archive.display();
    println!("Built {megabytes:.1} MB. To test it: cargo xtask cluster --image {archive}");
    Ok(())
}

/// Returns the image's archive.
pub fn build() -> Result<PathBuf> {
    let dockerfile = shell::workspace().join("deploy/Dockerfile");
    let text = fs::read_to_string(&dockerfile)?;
    let from = text.lines().find_map(|line| line.strip_prefix("FROM "));
    let base = from.and_then(|from| from.split(' ').next());
    let base = base.context("the Dockerfile names no base")?;

    let scratch = tempfile::tempdir_in(shell::target())?;
    let buildah = Buildah::new(scratch.path())?;
    eprintln!("Making {base} from this machine's files");
    let container = buildah.output(&["from", "scratch"])?;
    let root = PathBuf::from(buildah.output(&["mount", &container])?);
    let filled = add_debian(&root, &PACKAGES, &MADE).and_then(|_| add_rust(&root));
    buildah.output(&["unmount", &container])?;
    filled?;
    let variables = ["--env=PATH=/usr/local/bin:/usr/bin", "--env=HOME=/root"];
    buildah.output(&[&["config"], &variables[..], &[&container]].concat())?;
    buildah.output(&["commit", "--rm", &container, base])?;

    let mut build = buildah.command();
    build.args(["build", "--isolation=chroot", "--pull=never", "--tag", NAME]);
    build.arg("--file").arg(dockerfile).arg(shell::workspace());
    ensure!(build.status()?.success(), "the Dockerfile did not build");

    let archive = shell::target().join("image.tar");
    // buildah adds to no archive that exists.
    fs::write(&archive, "")?;
    let destination = format!("docker-archive:{}:{NAME}", archive.display());
    buildah.output(&["push", NAME, &destination])?;
    Ok(archive)
}

/// With a store of its own, so that the made-up base never stands in for the real one elsewhere.
pub struct Buildah {
    program: PathBuf,
    storage: PathBuf,
}

impl Buildah {
    pub fn new(storage: &Path) -> Result<Buildah> {
        Ok(Buildah {
            program: shell::find("buildah").context("run `.ci/install dist` as root")?,
            storage: storage.into(),
        })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("--storage-driver=vfs");
        command.arg("--root").arg(self.storage.join("images"));
        command.arg("--runroot").arg(self.storage.join("run"));
        command
    }

    pub fn output(&self, args: &[&str]) -> Result<String> {
        Ok(output(self.command().args(args))?.trim().into())
    }
}

/// Copies installed packages of this machine with all that they depend on, and the files `made`. Returns their names.
pub fn add_debian(root: &Path, packages: &[&str], made: &[&str]) -> Result<Vec<String>> {
    let mut depends = Command::new("apt-cache");
    depends.args(["depends", "--recurse", "--important", "--installed"]);
    let depends = output(depends.args(packages))?;
    let (mut files, mut names) = (
        BTreeSet::from_iter(made.iter().map(PathBuf::from)),
        Vec::new(),
    );
    for package in depends.lines().filter(|it| !it.starts_with([' ', '<'])) {
        // The list includes alternatives that are not installed.
        let listed = output(Command::new("dpkg-query").args(["--listfiles", package]));
        let listed = listed.unwrap_or_default();
        names.extend((!listed.is_empty()).then(|| package.to_owned()));
        let paths = listed.lines().map(Path::new);
        // Packages list /bin and /lib, which are links into /usr.
        files.extend(paths.filter_map(|path| {
            let path = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
            (!path.symlink_metadata().ok()?.is_dir()).then_some(path)
        }));
    }
    // Of what is there already, only busybox's commands give way.
    files.retain(|it| {
        it.starts_with("/usr/bin") || !root.join(it.strip_prefix("/").unwrap_or(it)).exists()
    });
    let mut copy = Command::new("cp");
    copy.args([
        "--archive",
        "--parents",
        "--remove-destination",
        "--target-directory",
    ]);
    // It looks up the parents' attributes from the current folder.
    output(copy.arg(root).args(files).current_dir("/"))?;
    fs::create_dir_all(root.join("tmp"))?;
    Ok(names)
}

/// The toolchain, and the crates that the real build would download.
fn add_rust(root: &Path) -> Result<()> {
    let local = root.join("usr/local");
    fs::create_dir_all(&local)?;
    let mut copy = Command::new("cp");
    copy.args(["--archive", "bin", "lib"]).arg(local);
    output(copy.current_dir(cargo::sysroot()?))?;

    let mut vendor = shell::cargo();
    output(vendor.args(["vendor", "--locked"]).arg(root.join("crates")))?;
    fs::create_dir_all(root.join("root/.cargo"))?;
    let config = "source.crates-io.replace-with = 'local'\nsource.local.directory = '/crates'\n";
    Ok(fs::write(root.join("root/.cargo/config.toml"), config)?)
}
