//! Names users and containers from the host's own files. No runtime's socket is used.

mod docker;
mod podman;
mod root;
mod users;

use std::path::{Path, PathBuf};

use self::root::Root;
use crate::model::{ContainerId, HostNames, HostQuery};

#[derive(Clone, Debug)]
pub struct Settings {
    pub host_root: PathBuf,
    pub proc_root: PathBuf,
}

/// Answers the ledger's questions. It blocks, and for long if a home folder's server hangs.
pub fn look_up(settings: &mut Settings, query: HostQuery) -> HostNames {
    let root = Root::find(&settings.host_root, &settings.proc_root);
    let logins = users::find(&root, &query.users);
    // Only a runtime's ID is safe as a file's name. An LXC container's ID is its name already.
    let is_hex = |id: &ContainerId| id.0.bytes().all(|byte| byte.is_ascii_hexdigit());
    let containers = query.containers.into_iter().filter(|(id, _)| is_hex(id));
    let containers = containers.filter_map(|(id, user)| {
        let home: Option<&Path> = user.and_then(|user| Some(&*logins.get(&user)?.home));
        // A user's files must not name a container of the system's, nor the reverse.
        if user.is_some() && home.is_none() {
            return None;
        }
        let names = docker::names(&root, home, &id).or_else(|| podman::names(&root, home, &id))?;
        Some(((id, user), names))
    });
    HostNames {
        asked: query.asked,
        containers: containers.collect(),
        users: logins.into_iter().map(|(id, it)| (id, it.name)).collect(),
    }
}
