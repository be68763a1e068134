//! Follows the host's symbolic links from inside a container.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// As many as the kernel follows.
const MAX_LINKS: u32 = 40;

/// Follows `path` as a process whose root is `root` would. `None` if it leads nowhere.
pub fn resolve(root: &Path, path: &Path) -> Option<PathBuf> {
    fn steps(path: &Path) -> impl Iterator<Item = OsString> {
        let named = |step: &Component| matches!(step, Component::Normal(_) | Component::ParentDir);
        let steps = path.components().rev().filter(named);
        steps.map(|step| step.as_os_str().to_owned())
    }
    let mut ahead: Vec<OsString> = steps(path).collect();
    let mut inside = PathBuf::new();
    let mut links = 0;
    while let Some(step) = ahead.pop() {
        if step == ".." {
            inside.pop();
            continue;
        }
        let next = root.join(&inside).join(&step);
        if !next.symlink_metadata().ok()?.is_symlink() {
            inside.push(step);
            continue;
        }
        links += 1;
        if links > MAX_LINKS {
            return None;
        }
        let target = next.read_link().ok()?;
        if target.is_absolute() {
            inside.clear();
        }
        ahead.extend(steps(&target));
    }
    Some(root.join(inside))
}
