//! What differs between an x86-64 guest and an arm64 one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, output};

/// Where Debian's cross compiler keeps arm64's C library.
pub const ARM64_LIBRARIES: &str = "/usr/aarch64-linux-gnu/lib";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// This machine's, so its programs run in the guest.
    Amd64,
    /// Always emulated.
    Arm64,
}

impl Architecture {
    /// Debian's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// Rust's and RPM's name for it.
    pub fn processor(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn console(self) -> &'static str {
        match self {
            Self::Amd64 => "ttyS0",
            Self::Arm64 => "ttyAMA0",
        }
    }

    pub fn qemu(self, accelerator: &str) -> Result<Command> {
        let (program, machine, cpu) = match (self, accelerator) {
            (Self::Amd64, "kvm") => ("qemu-system-x86_64", "pc", "host"),
            (Self::Amd64, _) => ("qemu-system-x86_64", "pc", "Nehalem"),
            (Self::Arm64, _) => ("qemu-system-aarch64", "virt", "neoverse-n1"),
        };
        let mut qemu = Command::new(shell::find(program)?);
        qemu.args(["-machine", machine, "-cpu", cpu, "-accel", accelerator]);
        Ok(qemu)
    }

    /// A program of this architecture. For arm64 it comes from Debian's package.
    pub fn program(self, name: &str, package: &str) -> Result<PathBuf> {
        if self == Self::Amd64 {
            return shell::find(name);
        }
        let root = self.package("arm64", package, |_| Ok(()))?;
        let places = ["usr/bin", "bin"].map(|folder| root.join(folder).join(name));
        let found = places.into_iter().find(|path| path.exists());
        found.with_context(|| format!("{package} has no {name}"))
    }

    /// Debian's package, unpacked once into `folder` of the tools folder and then given to `finish`.
    pub fn package(
        self,
        folder: &str,
        wanted: &str,
        finish: impl Fn(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = shell::tools().join(folder);
        let root = folder.join(wanted);
        if !root.exists() {
            fs::create_dir_all(&folder)?;
            let scratch = tempfile::tempdir_in(&folder)?;
            let unpacked = self.unpack(wanted, scratch.path()).with_context(|| {
                format!("can't get {wanted}; it needs Debian and `apt-get update`")
            })?;
            finish(&unpacked)?;
            // If another run got there first, its copy serves.
            if let Err(error) = fs::rename(unpacked, &root)
                && !root.exists()
            {
                return Err(error.into());
            }
        }
        Ok(root)
    }

    /// Puts Debian's package into a folder.
    pub fn download(self, wanted: &str, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        eprintln!("Downloading {wanted}");
        if self == Self::Arm64 {
            fs::create_dir_all(arm64_lists().join("partial"))?;
            output(self.apt("apt-get").arg("update"))?;
        }
        // A kernel's meta-package only depends on the real one.
        let depends = output(self.apt("apt-cache").args(["depends", wanted]))?;
        let package = depends
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Depends: "))
            .find(|name| name.starts_with("linux-image-"))
            .unwrap_or(wanted);
        let mut download = self.apt("apt-get");
        output(download.args(["download", package]).current_dir(folder)).map(drop)
    }

    fn unpack(self, wanted: &str, scratch: &Path) -> Result<PathBuf> {
        self.download(wanted, scratch)?;
        let archive = fs::read_dir(scratch)?.next().context("no package came")??;
        let root = scratch.join("root");
        let mut extract = Command::new("dpkg-deb");
        output(extract.arg("-x").args([&archive.path(), &root]))?;
        Ok(root)
    }

    /// For arm64 it has package lists of its own, and this machine's stay as they are.
    fn apt(self, program: &str) -> Command {
        let mut apt = Command::new(program);
        if self == Self::Arm64 {
            let lists = format!("Dir::State::Lists={}", arm64_lists().display());
            for option in [
                "APT::Architecture=arm64",
                "APT::Architectures=arm64",
                "Dir::State::status=/dev/null",
                "Dir::Cache::pkgcache=",
                "Dir::Cache::srcpkgcache=",
                &lists,
            ] {
                apt.args(["-o", option]);
            }
        }
        apt
    }
}

fn arm64_lists() -> PathBuf {
    shell::tools().join("arm64/lists")
}
