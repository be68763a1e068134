//! The host's files, as they are reached from inside a container.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::sources::links;

/// A longer file is not read. Users write some of these themselves.
const MAX_BYTES: u64 = 16 << 20;
/// Parsed, JSON can take ten times its size.
const MAX_JSON_BYTES: usize = 2 << 20;

pub struct Root(PathBuf);

impl Root {
    /// The agent's own `/` may be an image's, with other users, so the root of the host's first process outranks it.
    pub fn find(host_root: &Path, proc_root: &Path) -> Root {
        let first = proc_root.join("1/root");
        let has_users = |root: &Path| root.join("etc/passwd").exists();
        let is_named = host_root != Path::new("/") && has_users(host_root);
        Root(match !is_named && has_users(&first) {
            true => first,
            false => host_root.into(),
        })
    }

    /// Where a plain file of the host's is, if it is within the limit.
    pub fn locate(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = links::resolve(&self.0, path.as_ref())?;
        let metadata = path.metadata().ok()?;
        (metadata.is_file() && metadata.len() <= MAX_BYTES).then_some(path)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        // Its owner can swap it for a pipe at any moment, which must not block.
        let mut options = File::options();
        options
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW);
        let (file, mut bytes) = (options.open(self.locate(path)?).ok()?, Vec::new());
        file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    pub fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(String::from_utf8_lossy(&self.read(path)?).into())
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self, path: impl AsRef<Path>) -> Option<T> {
        let bytes = self.read(path).filter(|it| it.len() <= MAX_JSON_BYTES)?;
        serde_json::from_slice(&bytes).ok()
    }
}
