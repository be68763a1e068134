//! Gives each cgroup and each listed container its owner, as names arrive.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use super::directory::{Api, Directory, LONGEST_WAIT};
use super::identity::Origin;
use crate::model::{HostQuery, Moment, NameQuery, Owner, OwnerKey, PodName, Scope, Uid};

/// A pod waits so many times longer for its names while the API server has yet to give its first answer.
const FIRST_LISTING: u32 = 10;

/// Each change of a pod's labels opens accounts, so a tenant could fill the books with them. After
/// this many, a change waits until the previous one is [`RELABEL_PAUSE`] old.
const QUICK_RELABELS: u8 = 8;
const RELABEL_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OriginId(u64);

struct Entry {
    origin: Origin,
    /// While it waits for its names, it has a key of its own and no labels.
    key: OwnerKey,
    labels: Option<Arc<Owner>>,
    /// When it began to wait.
    since: Moment,
    relabels: u8,
}

/// There is one entry for each process and allocation at most, so it needs no cap of its own.
pub struct Owners {
    entries: BTreeMap<OriginId, Entry>,
    ids: HashMap<Origin, OriginId>,
    /// Keeps a tenant from choosing names that give another owner's key.
    salt: u128,
    labels: BTreeMap<OwnerKey, Arc<Owner>>,
    issued: u64,
    waiting: usize,
    /// The directory's revision when every entry was last identified.
    revision: u64,
    /// When the first change of labels that waits may be made.
    postponed: Option<Moment>,
}

impl Owners {
    pub fn new(salt: u128) -> Owners {
        let unreal = [
            (OwnerKey::UNATTRIBUTED, Owner::Unattributed),
            (OwnerKey::IDLE, Owner::Idle),
        ];
        Owners {
            entries: BTreeMap::new(),
            ids: HashMap::new(),
            salt,
            labels: unreal.map(|(key, owner)| (key, owner.into())).into(),
            issued: OwnerKey::IDLE.0,
            waiting: 0,
            revision: 0,
            postponed: None,
        }
    }

    /// The origin's ID, and whether it is new.
    pub fn admit(&mut self, origin: Origin, now: Moment) -> (OriginId, bool) {
        if let Some(id) = self.ids.get(&origin) {
            return (*id, false);
        }
        self.issued += 1;
        self.waiting += 1;
        let (id, key) = (OriginId(self.issued), OwnerKey(self.issued));
        self.ids.insert(origin.clone(), id);
        self.entries.insert(
            id,
            Entry {
                origin,
                key,
                labels: None,
                since: now,
                relabels: 0,
            },
        );
        (id, true)
    }

    pub fn find(&self, origin: &Origin) -> Option<OriginId> {
        self.ids.get(origin).copied()
    }

    /// No origin means `unattributed`.
    pub fn key(&self, id: impl Into<Option<OriginId>>) -> OwnerKey {
        let entry = id.into().and_then(|id| self.entries.get(&id));
        entry.map_or(OwnerKey::UNATTRIBUTED, |entry| entry.key)
    }

    /// The user of a process that is in no pod and no Slurm job.
    pub fn outside_user(&self, id: OriginId) -> Option<Uid> {
        let origin = &self.entries.get(&id)?.origin;
        (origin.user()).filter(|_| !matches!(origin.scope(), Some(Scope::Slurm(_))))
    }

    pub fn key_of(&self, owner: &Owner) -> OwnerKey {
        key_of(self.salt, owner)
    }

    /// `None` while the owner waits for its names.
    pub fn labels(&self, key: OwnerKey) -> Option<&Arc<Owner>> {
        self.labels.get(&key)
    }

    /// The owner as far as it is known, even while it waits.
    pub fn labels_so_far(&self, key: OwnerKey, directory: &Directory) -> Arc<Owner> {
        self.labels(key).cloned().unwrap_or_else(|| {
            let entry = self.entries.values().find(|entry| entry.key == key);
            entry
                .map_or(Owner::Unattributed, |entry| {
                    entry.origin.identify(directory).0
                })
                .into()
        })
    }

    pub fn any_waiting(&self) -> bool {
        self.waiting > 0
    }

    /// Names the origins whose names have come or whose wait is over. `None` for `hold_back` ends every wait.
    /// An origin whose owner has changed starts again, so that its old account keeps its labels and its total.
    pub fn name_origins(
        &mut self,
        directory: &mut Directory,
        now: Moment,
        hold_back: Option<Duration>,
    ) -> Naming {
        let revised =
            std::mem::replace(&mut self.revision, directory.revision) != directory.revision;
        let revised = self.postponed.take_if(|at| *at <= now).is_some() || revised;
        let mut naming = Naming::default();
        if !revised && self.waiting == 0 {
            return naming;
        }
        let mut issue = || {
            self.issued += 1;
            OwnerKey(self.issued)
        };
        for entry in self
            .entries
            .values_mut()
            .filter(|entry| revised || entry.labels.is_none())
        {
            let (owner, complete) = entry.origin.identify(directory);
            if let Some(uid) = owner.pod().and_then(|pod| pod.uid.as_ref()) {
                directory.note_owner(uid);
            }
            match &entry.labels {
                Some(old) if **old == owner => continue,
                Some(old)
                    if entry.relabels >= QUICK_RELABELS
                        && now.since(entry.since) < RELABEL_PAUSE
                        && is_same_pod(old, &owner) =>
                {
                    self.postponed = self
                        .postponed
                        .into_iter()
                        .chain([entry.since + RELABEL_PAUSE])
                        .min();
                    continue;
                }
                Some(_) => {
                    entry.relabels = entry.relabels.saturating_add(1);
                    (entry.key, entry.labels, entry.since) = (issue(), None, now);
                    self.waiting += 1;
                    naming.changed = true;
                }
                // What the directory had before this origin came may be about an earlier pod of the same name.
                None if hold_back.is_some() && entry.awaits_look_up(directory, now) => continue,
                None => {}
            }
            // Or each start of the agent beside a slow API server would bill some use to no team.
            let awaits_listing = directory.api == Api::Untried && owner.pod().is_some();
            let patience = |wait: Duration| {
                if awaits_listing {
                    wait * FIRST_LISTING
                } else {
                    wait
                }
            };
            if complete || hold_back.is_none_or(|wait| now.since(entry.since) >= patience(wait)) {
                let key = key_of(self.salt, &owner);
                entry.labels = Some(self.labels.entry(key).or_insert(owner.into()).clone());
                naming
                    .named
                    .insert(std::mem::replace(&mut entry.key, key), key);
                self.waiting -= 1;
                naming.changed = true;
            }
        }
        naming
    }

    pub fn name_query(&self, directory: &Directory) -> NameQuery {
        let mut query = NameQuery::default();
        for entry in self.entries.values() {
            let (uid, container) = entry.origin.ids();
            query
                .uids
                .extend(uid.filter(|uid| directory.pod(uid).is_none()).cloned());
            match container.map(|id| (id, directory.container(id))) {
                Some((id, None)) => query.containers.extend([(id.clone(), uid.cloned())]),
                Some((_, Some((pod, _)))) if uid.is_none() && directory.newest(pod).is_none() => {
                    query.names.extend([pod.clone()])
                }
                _ => {}
            }
            // Whether a pod is the one that the kubelet lists under its name is needed to judge it too.
            query.names.extend(match &entry.origin {
                Origin::Listed { pod, .. } => Some(pod.clone()),
                Origin::Cgroup(_) => entry
                    .labels
                    .as_ref()
                    .and_then(|owner| owner.pod()?.name.clone()),
            });
        }
        query
    }

    /// The users and containers that wait for their names.
    pub fn host_query(&self, directory: &Directory) -> HostQuery {
        let mut query = HostQuery::default();
        for Entry { origin, .. } in self.entries.values().filter(|it| it.labels.is_none()) {
            query.users.extend(origin.user());
            if let Some(Scope::Container(id)) = origin.scope()
                && !directory
                    .host
                    .containers
                    .contains_key(&(id.clone(), origin.user()))
            {
                query.containers.insert((id.clone(), origin.user()));
            }
        }
        query
    }

    /// Forgets the named origins that aren't `in_use`, and then the names that neither the rest nor the owners
    /// `present` on a device need.
    pub fn forget<'a>(
        &mut self,
        in_use: &HashSet<OriginId>,
        present: impl Iterator<Item = OwnerKey>,
        listed: impl Iterator<Item = &'a PodName>,
        directory: &mut Directory,
    ) {
        self.entries
            .retain(|id, entry| in_use.contains(id) || entry.labels.is_none());
        self.ids.retain(|_, id| self.entries.contains_key(id));
        self.ids.shrink_to_fit();
        let mut keys = HashSet::<OwnerKey>::from_iter(present);
        keys.extend(self.entries.values().map(|entry| entry.key));
        self.labels
            .retain(|key, _| !key.is_real() || keys.contains(key));
        let (mut uids, mut containers, mut names) =
            (HashSet::new(), HashSet::new(), HashSet::new());
        for name in listed {
            names.insert(name);
        }
        let (mut users, mut jobs) = (HashSet::new(), HashSet::new());
        for entry in self.entries.values() {
            let (uid, container) = entry.origin.ids();
            let pod = entry.labels.as_ref().and_then(|owner| owner.pod());
            uids.extend(uid.or(pod.and_then(|pod| pod.uid.as_ref())));
            names.extend(pod.and_then(|pod| pod.name.as_ref()));
            containers.extend(container);
            users.extend(entry.origin.user());
            if let Some(Scope::Slurm(job)) = entry.origin.scope() {
                jobs.insert(job);
            }
        }
        directory.host.users.retain(|id, _| users.contains(id));
        directory
            .host
            .containers
            .retain(|(id, _), _| containers.contains(id));
        directory.jobs.forget(&jobs);
        directory.forget(&uids, &names, &containers);
    }

    /// Forgets the listed containers that aren't `held`. Their names can come back as another pod's.
    pub fn release(&mut self, held: &HashSet<OriginId>) {
        self.ids.retain(|origin, id| {
            matches!(origin, Origin::Cgroup(_))
                || held.contains(id)
                || self
                    .entries
                    .get(id)
                    .is_some_and(|entry| entry.labels.is_none())
        });
    }
}

#[derive(Default)]
pub struct Naming {
    /// Whether any origin's owner is another than it was.
    pub changed: bool,
    /// The key under which each origin waited, and its owner's.
    pub named: BTreeMap<OwnerKey, OwnerKey>,
}

/// An owner who comes back gets the same key, and so the same account. The top bit sets these keys apart from the issued ones.
fn key_of(salt: u128, owner: &Owner) -> OwnerKey {
    match owner {
        Owner::Unattributed => OwnerKey::UNATTRIBUTED,
        _ => OwnerKey(
            BuildHasherDefault::<DefaultHasher>::default().hash_one((salt, owner)) | 1 << 63,
        ),
    }
}

fn is_same_pod(one: &Owner, other: &Owner) -> bool {
    one.pod()
        .zip(other.pod())
        .is_some_and(|(one, other)| one.uid == other.uid)
}

impl Entry {
    /// Whether a look-up that can name it has yet to be answered.
    fn awaits_look_up(&self, directory: &Directory, now: Moment) -> bool {
        let (origin, is_old) = (&self.origin, |looked: Option<Moment>| {
            looked < Some(self.since)
        });
        let (in_logs, on_host) = match origin.scope() {
            None | Some(Scope::Pod { .. }) => (true, false),
            Some(Scope::Container(id)) => (
                true,
                !directory
                    .host
                    .containers
                    .contains_key(&(id.clone(), origin.user())),
            ),
            Some(_) => (false, false),
        };
        let is_nameless = origin
            .user()
            .is_some_and(|id| !directory.host.users.contains_key(&id));
        let is_job = matches!(origin.scope(), Some(Scope::Slurm(_)));
        let awaits = (in_logs && (is_old(directory.looked) || directory.details.awaits_answers()))
            || ((on_host || is_nameless) && is_old(directory.host.looked))
            || (is_job && !directory.jobs.has_reported());
        awaits && now.since(self.since) < LONGEST_WAIT
    }
}
