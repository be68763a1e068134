//! Podman lists its containers' names in its storage, and keeps their labels in a database.

use std::path::{Path, PathBuf};

use memchr::memmem;
use rusqlite::{Connection, OpenFlags};
use serde::Deserialize;

use super::docker::Labels;
use super::root::Root;
use crate::model::{ContainerId, ContainerNames, name};

const DRIVERS: [&str; 4] = ["overlay", "vfs", "btrfs", "zfs"];
/// The second has the containers that were started with `--rm`.
const LISTS: [&str; 2] = ["containers.json", "volatile-containers.json"];

#[derive(Deserialize)]
struct Listed {
    id: String,
    #[serde(default)]
    names: Vec<String>,
    /// JSON, in a string.
    #[serde(default)]
    metadata: String,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "image-name")]
    image: String,
}

/// `home` is that of a rootless container's user.
pub fn names(root: &Root, home: Option<&Path>, id: &ContainerId) -> Option<ContainerNames> {
    let storage = storage(root, home);
    let mut lists = DRIVERS
        .iter()
        .flat_map(|driver| LISTS.map(|list| storage.join(format!("{driver}-containers/{list}"))));
    let listed = lists.find_map(|list| {
        let all: Vec<Listed> = root.json(list)?;
        all.into_iter().find(|it| it.id == *id.0)
    })?;
    let metadata = serde_json::from_str::<Metadata>(&listed.metadata).ok();
    Some(ContainerNames {
        name: listed.names.first().map(|it| name::cut(it)),
        image: metadata.map(|it| name::cut(&it.image)),
        project: project(root, &storage, id).as_deref().map(name::cut),
    })
}

fn storage(root: &Root, home: Option<&Path>) -> PathBuf {
    let [settings, usual] = match home {
        Some(home) => [".config/containers", ".local/share/containers"].map(|it| home.join(it)),
        None => ["etc/containers", "var/lib/containers"].map(PathBuf::from),
    };
    let settings = root.text(settings.join("storage.conf")).unwrap_or_default();
    let chosen = settings.lines().find_map(|line| {
        let value = line.trim().strip_prefix("graphroot")?;
        value.split(['"', '\'']).nth(1).filter(|it| !it.is_empty())
    });
    chosen.map_or(usual.join("storage"), PathBuf::from)
}

/// Both kinds of database have each container's settings as JSON, with its labels after its ID.
fn project(root: &Root, storage: &Path, id: &ContainerId) -> Option<String> {
    let older = || root.read(storage.join("libpod/bolt_state.db"));
    let bytes = sqlite_row(root, storage, id).or_else(older)?;
    let key = format!(r#""id":"{id}""#);
    memmem::find_iter(&bytes, &key).find_map(|start| {
        let rest = &bytes[start + key.len()..];
        let own = &rest[..memmem::find(rest, br#""id":""#).unwrap_or(rest.len())];
        let key = br#""labels":"#;
        let labels = &own[memmem::find(own, key)? + key.len()..];
        let mut json = serde_json::Deserializer::from_slice(labels);
        Labels::deserialize(&mut json).ok()?.project
    })
}

/// A copy in memory is read, so that Podman never waits for a lock.
fn sqlite_row(root: &Root, storage: &Path, id: &ContainerId) -> Option<Vec<u8>> {
    let file = root.read(storage.join("db.sql"))?;
    let mut copy = Connection::open_in_memory_with_flags(OpenFlags::default()).ok()?;
    copy.deserialize_read_exact("main", &file[..], file.len(), true)
        .ok()?;
    // A user's own file could have a view or a computed column that takes any time and memory.
    copy.set_db_config(
        rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW,
        false,
    )
    .ok()?;
    let mut is_computed = false;
    copy.pragma(None, "table_xinfo", "ContainerConfig", |column| {
        is_computed |= column.get::<_, i64>("hidden")? != 0;
        Ok(())
    })
    .ok()
    .filter(|()| !is_computed)?;
    let query = "SELECT CAST(JSON AS BLOB) FROM ContainerConfig WHERE ID = ?";
    copy.query_row(query, [&*id.0], |row| row.get(0)).ok()
}
