//! The tracker's checks for `doctor`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::choice::{attach_only, hidden_message};
use super::namespace::{PidNamespace, Reach};
use super::probes;
use super::settings::Settings;
use crate::model::TrackerMode::{self, Fexit, Kprobe, Procfs};

/// Tries one mode, and leaves nothing attached. `Ok` is a summary.
pub fn check(settings: impl Into<Settings>, mode: TrackerMode) -> Result<String> {
    let proc_root = settings.into().proc_root;
    if mode == Procfs {
        return check_procfs(&proc_root);
    }
    if mode == Fexit {
        probes::check_fexit_detaches()?;
    }
    attach_only(mode, PidNamespace::of(&proc_root))?;
    Ok(match mode {
        Fexit | Kprobe => "attaches to chrdev_open".into(),
        _ => "attaches to sys_exit".into(),
    })
}

fn check_procfs(proc_root: &Path) -> Result<String> {
    let root = proc_root.display();
    let scan = super::scan::scan(proc_root, &super::majors::Majors::read(proc_root))
        .with_context(|| format!("can't list {root}; point --proc-root at the host's procfs"))?;
    let holders = format!("{root} shows {} holders of GPU nodes", scan.holders.len());
    Ok(match scan.hidden {
        0 => holders,
        hidden => format!("{holders}; {}", hidden_message(hidden)),
    })
}

/// Checks that the agent sees every process of the machine. `Err` says what is lost.
pub fn check_pid_namespace(settings: impl Into<Settings>) -> Result<String> {
    match PidNamespace::of(&settings.into().proc_root).shortfall() {
        None => Ok("the agent sees every process".into()),
        Some(shortfall) => bail!(shortfall),
    }
}

/// Whether the agent sees all of a node that is itself a container.
pub fn is_on_nested_node(settings: impl Into<Settings>) -> bool {
    let namespace = PidNamespace::of(&settings.into().proc_root);
    namespace.reach == Reach::Nested && namespace.is_own
}

/// Reads the cgroup of the first process that still has one.
pub fn check_cgroups(settings: impl Into<Settings>) -> Result<String> {
    let proc_root = settings.into().proc_root;
    let root = proc_root.display();
    let entries = fs::read_dir(&proc_root).with_context(|| format!("can't list {root}"))?;
    let file = entries
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
        .find_map(|entry| fs::read(entry.path().join("cgroup")).ok())
        .with_context(|| format!("no process in {root} has a cgroup that can be read"))?;
    let text = String::from_utf8_lossy(&file);
    let (v2, v1): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with("0::"));
    ensure!(!text.is_empty(), "processes in {root} are in no cgroup");
    Ok(match (v1.is_empty(), v2.is_empty()) {
        (true, _) => "v2",
        (false, true) => "v1",
        (false, false) => "v1 and v2",
    }
    .to_owned())
}
