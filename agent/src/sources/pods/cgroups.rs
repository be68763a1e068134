//! Whether a pod's cgroup is still there: how its end is noticed where the kubelet doesn't tell.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::model::PodUid;
use crate::sources::cgroup;

/// How often to look for a pod's cgroup where those of pods don't seem to be visible.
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

    /// Whether each pod has its cgroup, as far as that can be told.
    ///
    /// A cgroup that was never seen is missing only where the kubelet's tree of them is visible.
    /// The search for it goes on, as the kubelet makes it just after it first lists the pod.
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
        let mut sight = Sight::default();
        search(&self.root, 0, &mut missing, &mut sight);
        for uid in missing
            .difference(&sight.containers)
            .filter(|_| sight.has_tree)
        {
            news.push((uid.clone(), false));
            self.pods.insert(uid.clone(), Search::Failed(0));
        }
        for (uid, path) in sight.pods {
            news.push((uid.clone(), true));
            self.pods.insert(uid, Search::Found(path));
        }
        news
    }
}

/// What a search has seen.
#[derive(Default)]
struct Sight {
    pods: Vec<(PodUid, PathBuf)>,
    /// The pods of which only a container's cgroup was seen.
    containers: BTreeSet<PodUid>,
    /// Whether the kubelet's tree is visible.
    has_tree: bool,
}

fn search(folder: &Path, depth: usize, missing: &mut BTreeSet<PodUid>, sight: &mut Sight) {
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
        sight.has_tree |= name.contains("kubepods");
        match cgroup::pod(&name) {
            // A name that goes on with a colon is one container's group, which a restart replaces.
            Some((uid, rest)) if rest.contains(':') => drop(sight.containers.insert(uid)),
            Some((uid, _)) if missing.remove(&uid) => sight.pods.push((uid, entry.path())),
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
        search(folder, depth + 1, missing, sight);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_missing_only_where_the_kubelets_tree_is_visible() {
        let root = tempfile::tempdir().unwrap();
        let uid = PodUid("a".repeat(32).into());
        let tree = root.path().join("fs/cgroup/memory/kubepods/burstable");
        let (path, wanted) = (
            tree.join(format!("pod{uid}")),
            BTreeSet::from([uid.clone()]),
        );
        let mut cgroups = PodCgroups::new(root.path());
        assert_eq!(cgroups.look_up(&wanted), []);
        std::fs::create_dir_all(&tree).unwrap();
        for _ in 0..2 * SEARCHES {
            assert_eq!(cgroups.look_up(&wanted), [(uid.clone(), false)]);
        }
        std::fs::create_dir(&path).unwrap();
        assert_eq!(cgroups.look_up(&wanted), [(uid.clone(), true)]);
        std::fs::remove_dir(path).unwrap();
        assert_eq!(cgroups.look_up(&wanted), [(uid, false)]);
    }
}
