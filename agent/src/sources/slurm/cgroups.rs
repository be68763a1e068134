//! Finds the cgroups of Slurm's jobs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::model::Text;
use crate::sources::cgroup::jobs;

/// By each job's ID or SLUID. They are `<hierarchy>/slurm/uid_N/job_N` under cgroup v1, and
/// `system.slice/slurmstepd.scope/job_N` under v2.
pub fn find(sys_root: &Path) -> HashMap<Text, PathBuf> {
    let root = sys_root.join("fs/cgroup");
    let inside = |path: &Path| -> String {
        let path = path.strip_prefix(&root).unwrap_or(path);
        path.to_string_lossy().into()
    };
    let walk = WalkDir::new(&root).max_depth(4).into_iter();
    let folders = walk.filter_entry(|entry| {
        let path = inside(entry.path());
        let may_lead_there = entry.depth() < 2 || path.ends_with("system.slice");
        entry.file_type().is_dir()
            && !path.starts_with("user.slice")
            && (may_lead_there || path.contains("slurm"))
    });
    let mut found = HashMap::new();
    for folder in folders.flatten() {
        if let Some((id, _)) = jobs::slurm(&inside(folder.path())) {
            // A job's own folder comes before its steps'.
            found.entry(id.into()).or_insert(folder.into_path());
        }
    }
    found
}
