//! Finds `libnvidia-ml.so.1` on the host.

use std::env;
use std::path::{Path, PathBuf};

use super::settings::Settings;
use crate::sources::links::resolve;

const NAME: &str = "libnvidia-ml.so.1";

/// A driver that GPU Operator or GKE installed outranks what the host's packages left behind.
const PREFIXES: [&str; 3] = ["run/nvidia/driver", "home/kubernetes/bin/nvidia", ""];
const FOLDERS: [&str; 16] = [
    "usr/lib64",
    "usr/lib/{triplet}",
    "usr/lib/{triplet}/nvidia/current",
    // Debian's data centre drivers: `tesla`, `tesla-470` and so on.
    "usr/lib/{triplet}/nvidia/tesla*",
    "lib64",
    "lib/{triplet}",
    "usr/lib/nvidia/tesla",
    "usr/lib",
    "lib",
    "usr/local/glibc/usr/lib",
    "usr/local/glibc/lib",
    "usr/local/lib",
    "usr/local/lib64",
    "usr/local/nvidia/lib64",
    "usr/lib/wsl/lib",
    "run/opengl-driver/lib",
];

/// The libraries to try, best first, or why there is none. Never an empty list.
pub fn candidates(settings: &Settings) -> Result<Vec<PathBuf>, String> {
    if let Some(path) = &settings.library {
        return match path.canonicalize() {
            Ok(found) => Ok(vec![found]),
            Err(error) => Err(format!(
                "cannot open --nvml-lib {}: {error}. Correct the path, or install the NVIDIA driver",
                path.display()
            )),
        };
    }
    let found = search(&settings.host_root);
    if found.is_empty() {
        return Err(format!(
            "no {NAME} under {}. Install the NVIDIA driver, mount its folder under --host-root, \
             or name the file with --nvml-lib",
            settings.host_root.display()
        ));
    }
    Ok(found)
}

fn search(root: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    if root == Path::new("/")
        && let Some(path) = env::var_os("LD_LIBRARY_PATH")
    {
        folders.extend(env::split_paths(&path).filter(|folder| folder.is_absolute()));
    }
    let triplet = format!("{}-linux-gnu", env::consts::ARCH);
    let mut found = Vec::new();
    let mut consider = |root: &Path, folder: &Path| {
        if let Some(path) = resolve(root, &folder.join(NAME))
            && path.is_file()
            // The CUDA toolkit's stub links like the library, and fails every call.
            && !path.parent().is_some_and(|folder| folder.ends_with("stubs"))
            && !found.contains(&path)
        {
            found.push(path);
        }
    };
    folders.iter().for_each(|folder| consider(root, folder));
    for prefix in PREFIXES.map(Path::new) {
        let Some(inner) = resolve(root, prefix) else {
            continue;
        };
        let folders = FOLDERS.map(|folder| folder.replace("{triplet}", &triplet));
        for folder in folders.iter().flat_map(|folder| expand(&inner, folder)) {
            // GPU Operator's folder is a container's root, where absolute links start again.
            consider(&inner, &folder);
            if inner != root {
                consider(root, &prefix.join(&folder));
            }
        }
    }
    found
}

/// The folders under `root` that a name with a final `*` stands for, the highest version first.
fn expand(root: &Path, folder: &str) -> Vec<PathBuf> {
    let Some((parent, stem)) = folder.strip_suffix('*').and_then(|it| it.rsplit_once('/')) else {
        return vec![folder.into()];
    };
    let entries = resolve(root, Path::new(parent)).and_then(|parent| parent.read_dir().ok());
    let names = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name());
    let matching = names.filter(|name| name.as_encoded_bytes().starts_with(stem.as_bytes()));
    let mut folders: Vec<PathBuf> = matching.map(|name| Path::new(parent).join(name)).collect();
    folders.sort_by(|a, b| b.cmp(a));
    folders
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    /// Each entry is a file, or `link -> target`.
    fn check(tree: &[&str], expected: &[&str]) {
        let root = tempfile::tempdir().unwrap();
        for entry in tree {
            let (path, target) = entry.split_once(" -> ").unwrap_or((entry, ""));
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match target {
                "" => fs::write(path, "").unwrap(),
                target => symlink(target, path).unwrap(),
            }
        }
        let expected: Vec<_> = expected.iter().map(|path| root.path().join(path)).collect();
        assert_eq!(search(root.path()), expected);
    }

    #[test]
    fn absolute_links_resolve_inside_the_root() {
        let tree = [
            "usr/lib64/libnvidia-ml.so.1 -> /etc/alternatives/nvml",
            "etc/alternatives/nvml -> /opt/nvml.580",
            "opt/nvml.580",
            "lib64 -> usr/lib64",
        ];
        check(&tree, &["opt/nvml.580"]);
    }

    #[test]
    fn links_never_leave_the_root() {
        let tree = [
            "usr/lib64/libnvidia-ml.so.1 -> ../../../../../../../../etc/passwd",
            "usr/lib/libnvidia-ml.so.1 -> /etc/passwd",
        ];
        check(&tree, &[]);
    }

    #[test]
    fn the_operators_driver_comes_first_and_is_a_root_of_its_own() {
        let tree = [
            "usr/lib64/libnvidia-ml.so.1",
            "run/nvidia/driver/usr/lib64/libnvidia-ml.so.1 -> /usr/lib64/nvml.580",
            "run/nvidia/driver/usr/lib64/nvml.580",
        ];
        check(&tree, &[tree[2], tree[0]]);
    }

    #[test]
    fn stubs_and_loops_are_skipped() {
        let tree = [
            "usr/lib64/libnvidia-ml.so.1 -> stubs/libnvidia-ml.so",
            "usr/lib64/stubs/libnvidia-ml.so",
            "usr/lib/libnvidia-ml.so.1 -> libnvidia-ml.so.1",
        ];
        check(&tree, &[]);
    }
}
