//! A root file system, staged in a folder.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::architecture::{ARM64_LIBRARIES, Architecture};
use crate::shell;

/// Paths inside the tree are written as the guest sees them, like `/etc/hosts`.
pub struct Tree {
    root: PathBuf,
    architecture: Architecture,
}

impl Tree {
    /// Makes an empty tree at `root`, in place of whatever was there.
    pub fn new(root: PathBuf, architecture: Architecture) -> Result<Self> {
        super::fresh_folder(&root)?;
        let tree = Self { root, architecture };
        for name in ["bin", "sbin", "lib", "lib64"] {
            tree.folder(&format!("/usr/{name}"))?;
            tree.link(&format!("usr/{name}"), &format!("/{name}"))?;
        }
        Ok(tree)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self, path: &str) -> Result<()> {
        let path = self.root.join(path.trim_start_matches('/'));
        fs::create_dir_all(&path).with_context(|| format!("can't make {}", path.display()))
    }

    pub fn link(&self, target: &str, path: &str) -> Result<()> {
        symlink(target, self.vacate(path)?).with_context(|| format!("can't link {path}"))
    }

    /// Writes a file, which is executable if it starts with `#!`.
    pub fn write(&self, path: &str, contents: &str) -> Result<()> {
        let file = self.vacate(path)?;
        fs::write(&file, contents).with_context(|| format!("can't write {}", file.display()))?;
        if contents.starts_with("#!") {
            fs::set_permissions(file, fs::Permissions::from_mode(0o755))?;
        }
        Ok(())
    }

    /// Copies a file of this machine.
    pub fn copy(&self, source: &Path, path: &str) -> Result<()> {
        let failed = || format!("can't copy {}", source.display());
        let source = source.canonicalize().with_context(failed)?;
        let file = self.vacate(path)?;
        if fs::hard_link(&source, &file).is_err() {
            fs::copy(&source, &file).with_context(failed)?;
        }
        Ok(())
    }

    /// Copies a program or a shared library, and the libraries that it needs.
    pub fn binary(&self, source: &Path, path: &str) -> Result<()> {
        self.copy(source, path)?;
        if self.architecture == Architecture::Arm64 {
            // ldd can't read another architecture's programs. Ours need only these.
            for name in [
                "ld-linux-aarch64.so.1",
                "libc.so.6",
                "libgcc_s.so.1",
                "libm.so.6",
            ] {
                self.copy(
                    &Path::new(ARM64_LIBRARIES).join(name),
                    &format!("/usr/lib/{name}"),
                )?;
            }
            return Ok(());
        }
        // ldd fails on a static program, and then lists nothing.
        let listing = Command::new(shell::find("ldd")?).arg(source).output()?;
        for line in String::from_utf8_lossy(&listing.stdout).lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [name, "=>", "not", "found"] => bail!("{} lacks {name}", source.display()),
                [name, "=>", library, _] if !name.starts_with('/') => {
                    self.copy(Path::new(library), &format!("/usr/lib/{name}"))?;
                }
                [loader, ..] if loader.starts_with('/') => self.copy(Path::new(loader), loader)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Installs an installed program of this machine in `/usr/local/bin`.
    pub fn program(&self, name: &str) -> Result<()> {
        self.binary(&shell::find(name)?, &format!("/usr/local/bin/{name}"))
    }

    /// Installs busybox with all of its commands.
    pub fn busybox(&self) -> Result<()> {
        let busybox = shell::find("busybox")?;
        for command in shell::output(Command::new(&busybox).arg("--list"))?.lines() {
            self.link("busybox", &format!("/usr/bin/{command}"))?;
        }
        let busybox = self.architecture.program("busybox", "busybox-static")?;
        self.binary(&busybox, "/usr/bin/busybox")
    }

    /// Clears the way for a new file. An old one may be a hard link to a file of this machine, so
    /// it is never written through.
    fn vacate(&self, path: &str) -> Result<PathBuf> {
        let file = self.root.join(path.trim_start_matches('/'));
        fs::create_dir_all(file.parent().unwrap_or(&self.root))?;
        match fs::remove_file(&file) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).with_context(|| format!("can't replace {}", file.display()))
            }
            _ => Ok(file),
        }
    }
}
