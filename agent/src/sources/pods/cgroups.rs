//! Whether a pod's cgroup is still there: how its end is noticed where the kubelet doesn't tell.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::model::PodUid;
use crate::sources::cgroup;

/// A pod's cgroup is made just after the kubelet first lists it, or else isn't visible from here.
const SEARCHES: u8 = 8;
/// Levels of any name: a v1 hierarchy, and a kubelet's own root. Below them only the kubelet's names are followed.
const FREE_DEPTH: usize = 2;
const MAX_DEPTH: usize = 7;

pub struct PodCgroups {
    root: PathBuf,
    pods: HashMap<PodUid, Search>,
}

enum Search {
    Failed(u8),
    Found(PathBuf),
}

impl PodCgroups {
    pub fn new(sys_root: &Path) -> PodCgroups {
        PodCgroups {
            root: sys_root.join("fs/cgroup"),
            pods: HashMap::new(),
        }
    }

    /// The pods whose cgroups have been found, and whether each remains.
    pub fn look_up(&mut self, wanted: &BTreeSet<PodUid>) -> Vec<(PodUid, bool)> {
        self.pods.retain(|uid, _| wanted.contains(uid));
        let mut news = Vec::new();
        let mut missing = BTreeSet::new();
        for uid in wanted {
            match self.pods.entry(uid.clone()).or_insert(Search::Failed(0)) {
                Search::Found(path) => news.push((uid.clone(), path.try_exists().unwrap_or(true))),
                Search::Failed(searches) if *searches < SEARCHES => {
                    *searches += 1;
                    missing.insert(uid.clone());
                }
                _ => {}
            }
        }
        search(&self.root, 0, &mut missing, &mut |uid, path| {
            news.push((uid.clone(), true));
            self.pods.insert(uid, Search::Found(path));
        });
        news
    }
}

fn search(
    folder: &Path,
    depth: usize,
    missing: &mut BTreeSet<PodUid>,
    found: &mut impl FnMut(PodUid, PathBuf),
) {
    if missing.is_empty() || depth > MAX_DEPTH {
        return;
    }
    let (mut likely, mut others) = (Vec::new(), Vec::new());
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            continue;
        }
        let name = entry.file_name();
        let name = name.to_string_lossy();
        match cgroup::pod(&name) {
            // A name that goes on with a colon is one container's group, which a restart replaces.
            Some((uid, rest)) if !rest.contains(':') && missing.remove(&uid) => {
                found(uid, entry.path())
            }
            Some(_) => {}
            None if ["kube", "burstable", "besteffort"]
                .iter()
                .any(|word| name.contains(word)) =>
            {
                likely.push(entry.path())
            }
            None if depth < FREE_DEPTH => others.push(entry.path()),
            None => {}
        }
    }
    for folder in likely.iter().chain(&others) {
        search(folder, depth + 1, missing, found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cgroup_that_was_seen_can_be_gone() {
        let root = tempfile::tempdir().unwrap();
        let [seen, unseen] = ["a", "b"].map(|digit| PodUid(digit.repeat(32).into()));
        let path = root
            .path()
            .join(format!("fs/cgroup/memory/kubepods/burstable/pod{seen}"));
        std::fs::create_dir_all(&path).unwrap();
        let wanted = BTreeSet::from([seen.clone(), unseen]);
        let mut cgroups = PodCgroups::new(root.path());
        assert_eq!(cgroups.look_up(&wanted), [(seen.clone(), true)]);
        std::fs::remove_dir(path).unwrap();
        assert_eq!(cgroups.look_up(&wanted), [(seen, false)]);
    }
}
