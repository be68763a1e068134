//! Reads a process's owner out of its cgroup paths.

pub mod jobs;

use std::mem::discriminant;
use std::ops::RangeInclusive;

use crate::model::{Cgroup, ContainerId, Job, PodUid, Scope, Uid, name};

/// These are the defaults of `login.defs`, and systemd's dynamic users with `nobody`.
const FIRST_LOGIN_UID: u32 = 1000;
const SYSTEM_UIDS: RangeInclusive<u32> = 61_184..=65_535;
const SUBORDINATE_UIDS: RangeInclusive<u32> = 100_000..=600_100_000;

/// The owner that a `/proc/<pid>/cgroup` file names.
pub fn from_file(file: &[u8]) -> Cgroup {
    let file = String::from_utf8_lossy(file);
    // A line is `id:controllers:path`, and the path can hold colons.
    from_paths(file.lines().filter_map(|line| line.splitn(3, ':').nth(2)))
}

/// The owner that a process's paths name, one for each hierarchy. Any one may be the only useful one.
pub fn from_paths<'a>(paths: impl IntoIterator<Item = &'a str>) -> Cgroup {
    let mut owners: Vec<Cgroup> = paths.into_iter().map(from_path).collect();
    owners.sort_by_key(|owner| rank(&owner.scope));
    let Some((best, others)) = owners.split_first_mut() else {
        return Scope::Host.into();
    };
    // Under cgroup v1, a scheduler makes its groups in some hierarchies and systemd in others.
    for other in others.iter() {
        if matches!(
            best.scope,
            Scope::Container(_) | Scope::Unit(_) | Scope::Host
        ) {
            best.user = best.user.or(other.user);
        }
        if discriminant(&best.scope) == discriminant(&other.scope) || rank(&best.scope) > 2 {
            best.job = best.job.take().or_else(|| other.job.clone());
        }
        match (&best.scope, &other.scope) {
            (Scope::Pod { .. }, Scope::Slurm(id)) if best.job.is_none() => {
                best.job = Some(Job::Slurm(id.clone()));
            }
            // systemd's hierarchy has only the scheduler's own service, and the others have its task.
            (Scope::Unit(unit), Scope::Unit(task)) if &**unit == "nomad.service" => {
                best.scope = Scope::Unit(task.clone());
            }
            _ => {}
        }
    }
    best.clone()
}

/// Names the user whom a process runs as, where that is a login user and the owner is a unit or the host.
/// Inside a container or a pod the IDs are the image's, and a Slurm job has its own user.
pub fn run_as(cgroup: Cgroup, user: Uid) -> Cgroup {
    let is_login = user.0 >= FIRST_LOGIN_UID && !SYSTEM_UIDS.contains(&user.0);
    // Users may run programs under their subordinate IDs, and must not lose their bill that way.
    let may_be_borrowed = cgroup.user.is_some() && SUBORDINATE_UIDS.contains(&user.0);
    match cgroup.scope {
        Scope::Unit(_) | Scope::Host if is_login && !may_be_borrowed => Cgroup {
            user: Some(user),
            ..cgroup
        },
        _ => cgroup,
    }
}

fn rank(scope: &Scope) -> u8 {
    match scope {
        Scope::Pod {
            container: Some(_), ..
        } => 0,
        Scope::Pod {
            container: None, ..
        } => 1,
        Scope::Slurm(_) => 2,
        Scope::Container(_) => 3,
        Scope::Unit(_) => 4,
        Scope::Host => 5,
    }
}

fn from_path(path: &str) -> Cgroup {
    let batch = |path: &str| jobs::batch(path).map(|id| Job::Batch(name::cut(&id)));
    let job = |path: &str| {
        let slurm = jobs::slurm(path).map(|(id, _)| Job::Slurm(name::cut(id)));
        slurm.or_else(|| batch(path))
    };
    // Below their own manager, users can make groups of any name, and so pose as another's pod or job.
    let trusted = path.split("/user@").next().unwrap_or_default();
    if let Some((uid, rest)) = pod(trusted) {
        let container = container_id(rest);
        return Cgroup {
            scope: Scope::Pod { uid, container },
            user: None,
            job: job(rest),
        };
    }
    // So can an LXC guest, whose jobs are not those of the host's Slurm.
    if let Some((id, user)) = jobs::slurm(trusted).filter(|_| lxc_name(path).is_none()) {
        return Cgroup {
            user,
            ..Scope::Slurm(name::cut(id)).into()
        };
    }
    let container = lxc_name(path).or_else(|| container_id(path));
    let unit = || {
        let unit = jobs::nomad_task(path).or_else(|| unit(path).map(str::to_owned))?;
        Some(Scope::Unit(name::cut(&unit)))
    };
    let scope = container.map(Scope::Container).or_else(unit);
    Cgroup {
        scope: scope.unwrap_or(Scope::Host),
        user: login(path),
        job: job(trusted),
    }
}

/// The outermost pod in a path, and what follows its UID. The outermost, because a pod can give
/// its own subgroups any name. A reader in a cgroup namespace doesn't see `kubepods`.
pub fn pod(path: &str) -> Option<(PodUid, &str)> {
    path.match_indices("pod").find_map(|(at, word)| {
        let rest = &path[at + word.len()..];
        let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_');
        let (uid, rest) = rest.split_at(end.unwrap_or(rest.len()));
        let lengths = || uid.split(['-', '_']).map(str::len);
        let shaped = lengths().eq([8, 4, 4, 4, 12]) || lengths().eq([32]);
        (shaped && uid.split(['-', '_']).all(is_hex))
            .then(|| (PodUid(uid.replace('_', "-").into()), rest))
    })
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The first 64-digit ID, under any runtime's prefix. conmon's scope is a monitor, not the container.
fn container_id(path: &str) -> Option<ContainerId> {
    path.split('/')
        .filter(|group| !group.contains("-conmon-"))
        .flat_map(|group| group.split(|c: char| !c.is_ascii_alphanumeric()))
        .find(|word| word.len() == 64 && is_hex(word))
        .map(|id| ContainerId(id.into()))
}

fn lxc_name(path: &str) -> Option<ContainerId> {
    let mut groups = path
        .split('/')
        .skip_while(|group| matches!(*group, "" | ".."));
    let container = match groups.next()? {
        "lxc" | "lxc.payload" => groups.next()?,
        group => group.strip_prefix("lxc.payload.")?,
    };
    (!container.is_empty()).then(|| ContainerId(name::cut(container)))
}

/// The deepest service, or else a scope outside the logins. `user@<uid>.service` itself is a
/// login's manager, and so the host.
fn unit(path: &str) -> Option<&str> {
    if let Some(service) = path.rsplit('/').find(|group| group.ends_with(".service")) {
        return (!service.starts_with("user@")).then_some(service);
    }
    let scope = path.split('/').find(|group| group.ends_with(".scope"))?;
    let is_login = scope.starts_with("session-") || login(path).is_some();
    (scope != "init.scope" && !is_login).then_some(scope)
}

/// The user whose slice a path is in. A slice inside a container is that of one of the image's users.
fn login(path: &str) -> Option<Uid> {
    let is_outside = |group: &&str| container_id(group).is_none() && !group.starts_with("lxc");
    path.split('/').take_while(is_outside).find_map(|group| {
        let slice = || group.strip_prefix("user-")?.strip_suffix(".slice");
        let manager = || group.strip_prefix("user@")?.strip_suffix(".service");
        slice().or_else(manager)?.parse().ok().map(Uid)
    })
}

#[cfg(test)]
mod tests;
