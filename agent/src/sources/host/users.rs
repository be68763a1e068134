//! The host's users.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::root::Root;
use crate::model::{Text, Uid, name};

pub struct Login {
    pub name: Text,
    pub home: PathBuf,
}

pub fn find(root: &Root, wanted: &BTreeSet<Uid>) -> BTreeMap<Uid, Login> {
    let mut logins = BTreeMap::new();
    for line in root.text("etc/passwd").unwrap_or_default().lines() {
        if let [user, _, id, _, _, home, ..] = line.split(':').collect::<Vec<_>>()[..]
            && let Some(id) = id.parse().ok().and_then(|id| wanted.get(&Uid(id)))
            && !user.starts_with('#')
        {
            logins.entry(*id).or_insert_with(|| Login {
                name: name::cut(user),
                home: home.into(),
            });
        }
    }
    for id in wanted {
        if !logins.contains_key(id) {
            logins.extend(logged_in(root, *id).map(|login| (*id, login)));
        }
    }
    logins
}

/// A user of LDAP or Active Directory is in no `passwd` file, but logind notes the name at each login.
fn logged_in(root: &Root, id: Uid) -> Option<Login> {
    let state = root.text(format!("run/systemd/users/{id}"))?;
    let user = state.lines().find_map(|line| line.strip_prefix("NAME="))?;
    Some(Login {
        name: name::cut(user),
        home: Path::new("/home").join(user),
    })
}
