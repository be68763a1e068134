//! Who is on which device: the facts behind each open account.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::allocation::Allocation;
use super::devices::Devices;
use super::holders::{Holders, payer};
use super::owners::Owners;
use super::processes::Processes;
use crate::model::{AccountKey, AllocationState, Moment, Owner, OwnerKey, ProcessId};

/// One owner's presence on one device.
#[derive(Clone)]
pub struct Occupancy {
    /// `None` while the owner waits for its names.
    pub owner: Option<Arc<Owner>>,
    pub allocation: Option<Allocation>,
    /// The allocation that the owner has just given up, so that its labels stay while its last ticks arrive.
    /// A job inside a pod has the pod's here, for the labels alone.
    pub last_allocation: Option<Allocation>,
    /// When it was first seen to hold the device.
    pub held_since: Option<Moment>,
    /// When the Slurm job that holds the device began, or began again after it was requeued.
    pub job_began: Option<Moment>,
    /// Whether it has had a memory limit, which must then end at 0.
    pub had_limit: bool,
    /// The processes that have had a context or time on the device. Each is marked if it has had
    /// memory or time while its pod was not known to hold the device.
    pub processes: BTreeMap<ProcessId, bool>,
    /// In the latest sample: its contexts, their bytes, and whether it had memory or time.
    pub contexts: u64,
    pub memory: Option<u64>,
    pub is_using: bool,
    /// When it last held the device or had a live process on it, and when it last had memory or time.
    pub active: Moment,
    pub used: Option<Moment>,
    pub state: AllocationState,
    /// When the owner came to the device.
    pub since: Moment,
}

/// What the books must follow.
pub enum Change {
    Opened(AccountKey),
    /// An owner's names have come, and what it gathered meanwhile goes to its real account.
    Named {
        from: AccountKey,
        to: AccountKey,
    },
    Ended(AccountKey, Box<Occupancy>),
}

impl Occupancy {
    pub fn share(&self) -> f64 {
        self.allocation
            .as_ref()
            .map_or(0.0, |allocation| allocation.share)
    }

    pub fn clear_sample(&mut self) {
        (self.contexts, self.memory, self.is_using) = (0, Some(0), false);
    }

    pub fn add_process(&mut self, process: ProcessId, is_using: bool) {
        *self.processes.entry(process).or_default() |=
            is_using && self.state != AllocationState::Allocated;
    }

    fn absorb(&mut self, other: Occupancy) {
        self.contexts += other.contexts;
        self.memory = self
            .memory
            .zip(other.memory)
            .map(|(a, b)| a.saturating_add(b));
        self.is_using |= other.is_using;
        self.allocation = self.allocation.take().or(other.allocation);
        self.last_allocation = self.last_allocation.take().or(other.last_allocation);
        (self.used, self.active) = (self.used.max(other.used), self.active.max(other.active));
        self.held_since = self.held_since.into_iter().chain(other.held_since).min();
        self.job_began = self.job_began.max(other.job_began);
        self.since = self.since.min(other.since);
        for (process, is_using) in other.processes {
            self.add_process(process, is_using);
        }
    }
}

#[derive(Default)]
pub struct Occupancies {
    pub all: BTreeMap<AccountKey, Occupancy>,
    pub changes: Vec<Change>,
}

impl Occupancies {
    /// Notes which owners are still there.
    pub fn check_presence(
        &mut self,
        devices: &Devices,
        processes: &Processes,
        owners: &Owners,
        holders: &Holders,
        now: Moment,
    ) {
        for (key, occupancy) in &mut self.all {
            let Some(state) = devices.states.get(&key.device) else {
                continue;
            };
            let is_here = |id: &ProcessId| {
                let process = processes.get(*id).filter(|it| it.is_alive());
                let payer = process.map(|it| payer(it.origin, holders.on(key.device), owners));
                payer.is_some() && owners.key(payer) == key.owner
            };
            let is_alive = || state.retired.is_none() && occupancy.processes.keys().any(is_here);
            if occupancy.allocation.is_some() || is_alive() {
                occupancy.active = now;
            }
            // Without samples, an owner is taken to go on as it was for as long as its processes live.
            if !state.is_fresh(now) {
                match is_alive() {
                    true if occupancy.is_using => occupancy.used = Some(now),
                    false if state.device.vfio.is_none() => occupancy.clear_sample(),
                    _ => {}
                }
            }
        }
    }

    pub fn enter(
        &mut self,
        key: AccountKey,
        owner: impl FnOnce() -> Option<Arc<Owner>>,
        now: Moment,
    ) -> &mut Occupancy {
        self.all.entry(key).or_insert_with(|| {
            self.changes.push(Change::Opened(key));
            Occupancy {
                owner: owner(),
                allocation: None,
                last_allocation: None,
                held_since: None,
                job_began: None,
                had_limit: false,
                processes: BTreeMap::new(),
                contexts: 0,
                memory: Some(0),
                is_using: false,
                active: now,
                used: None,
                state: AllocationState::Unknown,
                since: now,
            }
        })
    }

    /// `named` gives the real key and the labels for a key under which an owner waited.
    pub fn rename(&mut self, named: impl Fn(OwnerKey) -> Option<(OwnerKey, Arc<Owner>)>) {
        let waited: Vec<_> = self
            .all
            .extract_if(.., |key, _| named(key.owner).is_some())
            .collect();
        for (from, mut occupancy) in waited {
            let Some((owner, labels)) = named(from.owner) else {
                continue;
            };
            let to = from.device.account(owner);
            occupancy.owner = Some(labels);
            match self.all.get_mut(&to) {
                Some(known) => known.absorb(occupancy),
                None => drop(self.all.insert(to, occupancy)),
            }
            self.changes.push(Change::Named { from, to });
        }
    }

    pub fn end(&mut self, is_over: impl Fn(AccountKey, &Occupancy) -> bool) {
        let ended = self
            .all
            .extract_if(.., |key, occupancy| is_over(*key, occupancy));
        self.changes
            .extend(ended.map(|(key, occupancy)| Change::Ended(key, occupancy.into())));
    }
}
