//! A stock Debian kernel, unpacked once into the tools folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::{Architecture, Tree};
use crate::shell::{find, output};

const MODULES: &[&str] = &[
    "virtio_pci",
    "virtio_blk",
    "9pnet_virtio",
    "9p",
    "crc32c_generic",
    "ext4",
    "overlay",
    "cuse",
    "dummy",
    "veth",
];

const INIT: &str = r#"#!/bin/sh
set -e
mount -t devtmpfs dev /dev
for module in /modules/*; do
    # Some modules are for processors that the guest doesn't have.
    insmod "$module" || true
done
mount -t ext4 -o noatime /dev/vda /root
exec switch_root /root /init
"#;

pub struct Kernel {
    architecture: Architecture,
    root: PathBuf,
    release: String,
}

impl Kernel {
    /// Debian's current kernel, or the package that `GPULEDGER_GUEST_KERNEL` names.
    pub fn fetch(architecture: Architecture) -> Result<Self> {
        let current = format!("linux-image-{}", architecture.name());
        let wanted = env::var("GPULEDGER_GUEST_KERNEL").unwrap_or(current);
        let root = architecture.package("kernels", &wanted, index_modules)?;
        let release = release(&root)?;
        Ok(Self {
            architecture,
            root,
            release,
        })
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// Writes, in `folder`, an initramfs that loads the modules and switches to `/dev/vda`.
    pub fn initramfs(&self, folder: &Path) -> Result<PathBuf> {
        let tree = Tree::new(folder.join("initramfs"), self.architecture)?;
        tree.busybox()?;
        tree.folder("/dev")?;
        tree.folder("/root")?;
        tree.write("/init", INIT)?;
        let plan = output(
            Command::new(find("modprobe")?)
                .args(["--all", "--show-depends", "--config=/dev/null"])
                .args(["--set-version", &self.release, "--dirname"])
                .arg(&self.root)
                .args(MODULES),
        )?;
        let mut modules = Vec::new();
        for line in plan.lines() {
            if let Some(module) = line.strip_prefix("insmod ").map(str::trim)
                && !modules.contains(&module)
            {
                let name = module.rsplit('/').next().unwrap_or(module);
                let path = format!("/modules/{:02}-{name}", modules.len());
                tree.copy(Path::new(module), &path)?;
                modules.push(module);
            }
        }
        output(
            Command::new("sh")
                .args(["-c", "find . | \"$0\" -o -H newc -R 0:0 >../initramfs.cpio"])
                .arg(find("cpio")?)
                .current_dir(tree.root()),
        )?;
        Ok(folder.join("initramfs.cpio"))
    }
}

fn index_modules(root: &Path) -> Result<()> {
    if !root.join("lib").exists() {
        std::os::unix::fs::symlink("usr/lib", root.join("lib"))?;
    }
    let release = release(root)?;
    output(
        Command::new(find("depmod")?)
            .arg("-b")
            .arg(root)
            .arg(release),
    )?;
    Ok(())
}

fn release(root: &Path) -> Result<String> {
    let modules = root.join("lib/modules");
    let entry = fs::read_dir(&modules)
        .ok()
        .and_then(|mut entries| entries.next())
        .with_context(|| format!("no kernel in {}; remove that folder", root.display()))??;
    Ok(entry.file_name().to_string_lossy().into_owned())
}
