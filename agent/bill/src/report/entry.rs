//! A record as a report needs it, whichever source had it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::models::{named_memory, profile_share};
use super::places::{Labels, Place, Places, has_owner};
use crate::model::{
    ACCOUNT, BATCH_JOB, DEVICE_ID, DEVICE_SHARE, Date, Figure, HOUR_NS, LEDGER_ID, MIG_PROFILE,
    MODEL, NAMESPACE, NODE_NAME, OWNER_KIND, PARENT, POD_NAME, POD_UID, RESERVATION, SLURM_JOB,
    Text, Totals, USER_ID,
};

/// The nanoseconds of bridged time that a record may have beyond its dates, as after a run that never heard the kubelet.
const MOST_UNDATED: u64 = 31 * 24 * HOUR_NS;
/// The default namespaces of KAI and Run:ai, for records from before they marked a reservation.
const RESERVATION_NAMESPACES: [&str; 2] = ["kai-resource-reservation", "runai-reservation"];

#[derive(Clone, Debug)]
pub struct Entry {
    pub id: Id,
    pub subject: Arc<Subject>,
    pub start: Date,
    pub end: Date,
    pub figures: Totals,
}

/// What its repeats have in common.
#[derive(Clone, Copy, Debug)]
pub enum Id {
    /// Its number in its subject's ledger.
    Sequence(u64),
    /// The same, where its source has dropped its repeats and found no conflict.
    Unrepeated(u64),
    /// The `log.record.uid` of a record from before they had numbers.
    Uid(u128),
    /// It has none yet.
    Open,
}

impl Entry {
    /// A record of the first format says that use was not measured by having no busy time.
    pub fn unmeasured(&self) -> u64 {
        let get = |figure| self.figures.get(figure);
        let implied = get(Figure::Held).filter(|_| get(Figure::Busy).is_none());
        get(Figure::Unmeasured).or(implied).unwrap_or(0)
    }

    /// Why no agent can have written the record, if that is so.
    pub fn fault(&self) -> Option<String> {
        let get = |figure| self.figures.get(figure).unwrap_or(0);
        let Some(length) = self.end.0.checked_sub(self.start.0) else {
            return Some("ends before it starts".into());
        };
        let held = get(Figure::Held).saturating_sub(get(Figure::Bridged).min(MOST_UNDATED));
        let (time, what) = (held, "held").max((get(Figure::Busy), "busy"));
        let is_possible = time / 1_000_000 <= length.saturating_mul(2).saturating_add(60_000);
        (!is_possible).then(|| {
            format!(
                "has {} s of {what} time in {} s",
                time / 1_000_000_000,
                length / 1000
            )
        })
    }

    /// A hash of the record's ID, account, dates and figures. It is the same from any source.
    pub fn digest(&self) -> u128 {
        let mut words = [0; 5 + Figure::ALL.len()];
        let id = match self.id {
            Id::Sequence(sequence) | Id::Unrepeated(sequence) => sequence,
            Id::Uid(uid) => uid as u64,
            Id::Open => 0,
        };
        words[..5].copy_from_slice(&[
            id,
            self.subject.origin,
            self.subject.account,
            self.start.0,
            self.end.0,
        ]);
        for (word, &figure) in words[5..].iter_mut().zip(Figure::ALL) {
            // Only a ledger's file gives a report the GPU's own copies of its accounts' figures.
            let is_copy =
                !self.subject.is_of_account && !figure.description().of_account.is_empty();
            *word = self.figures.get(figure).filter(|_| !is_copy).unwrap_or(0);
        }
        // A figure that a later release adds must not change the digests of older records.
        let length = words.iter().rposition(|it| *it != 0).map_or(0, |it| it + 1);
        xxh3_128(words.map(u64::to_le_bytes)[..length].as_flattened())
    }
}

/// A MIG device or a vGPU.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Part {
    /// A hash of its ID.
    pub id: u64,
    /// How much of its GPU it is, above 0 and up to 1.
    pub share: f64,
}

/// What follows from a record's labels. The records of one account share it.
#[derive(Debug)]
pub struct Subject {
    pub place: Place,
    pub is_of_account: bool,
    pub is_unattributed: bool,
    pub is_reservation: bool,
    pub ledger: Option<Text>,
    pub node: Option<Text>,
    pub model: Option<Text>,
    /// The physical GPU's ID, and a hash that tells that GPU from all others in the fleet.
    pub gpu: Option<Text>,
    pub gpu_hash: u64,
    pub part: Option<Part>,
    /// A hash of the account's labels, or of a GPU's.
    pub account: u64,
    /// A hash that the accounts of one pod or one job share. `None` if the record has no owner.
    pub group: Option<u64>,
    /// A hash of its ledger, node and model.
    pub origin: u64,
    /// The device's memory as its name tells it, for records that lack the figure.
    pub named_memory: Option<u64>,
}

impl Subject {
    /// The labels that [`Subject::new`] reads.
    pub fn labels(places: &Places) -> Vec<String> {
        let own = [
            LEDGER_ID,
            NODE_NAME,
            MODEL,
            PARENT,
            MIG_PROFILE,
            DEVICE_SHARE,
            RESERVATION,
        ];
        let own = own.into_iter().chain(ACCOUNT).map(str::to_owned);
        let mut labels: Vec<_> = own
            .chain(places.keys.iter().flat_map(|it| it.1.clone()))
            .collect();
        labels.sort();
        labels.dedup();
        labels
    }

    pub fn new(places: &Places, labels: Labels) -> Subject {
        let account = hash(ACCOUNT.map(labels));
        let (node, gpu) = (labels(NODE_NAME), labels(PARENT).or(labels(DEVICE_ID)));
        // A vGPU has its parent's model, and only a part of that memory.
        let name = labels(MIG_PROFILE).or(labels(MODEL).filter(|_| labels(PARENT).is_none()));
        Subject {
            place: places.of(labels),
            is_unattributed: labels(OWNER_KIND) == Some("unattributed"),
            is_of_account: labels(OWNER_KIND).is_some(),
            is_reservation: labels(RESERVATION) == Some("true")
                || labels(NAMESPACE).is_some_and(|it| RESERVATION_NAMESPACES.contains(&it)),
            ledger: labels(LEDGER_ID).map(|it| places.name(it)),
            node: node.map(|it| places.name(it)),
            model: labels(MODEL).map(|it| places.name(it)),
            gpu: gpu.map(|it| places.name(it)),
            gpu_hash: hash((gpu, node.filter(|_| !gpu.is_some_and(is_uuid)))),
            part: part(labels),
            account,
            group: has_owner(labels).then(|| group(labels).unwrap_or(account)),
            origin: hash((labels(LEDGER_ID), node, labels(MODEL))),
            named_memory: name.and_then(named_memory),
        }
    }
}

/// A PCI address stands for a UUID where there is none, and is unique only on its node.
pub fn is_uuid(gpu: &str) -> bool {
    gpu.starts_with("GPU-")
}

/// A job inside a pod belongs to the pod, so naming a cgroup like a job changes nothing.
fn group(labels: Labels) -> Option<u64> {
    let by = |name: &str| Some(hash((name, labels(name)?)));
    if labels(OWNER_KIND) != Some("pod") {
        // HTCondor's ID is a slot's, in which the jobs of several users follow one another.
        return by(SLURM_JOB).or_else(|| Some(hash((by(BATCH_JOB)?, labels(USER_ID)))));
    }
    by(POD_UID).or_else(|| Some(hash((labels(NAMESPACE), labels(POD_NAME)?))))
}

fn part(labels: Labels) -> Option<Part> {
    labels(PARENT).or(labels(MIG_PROFILE))?;
    let share = labels(DEVICE_SHARE).and_then(|it| it.parse().ok());
    let by_profile = || profile_share(labels(MIG_PROFILE)?, labels(MODEL).unwrap_or_default());
    let share = share.or_else(by_profile).filter(|it| *it > 0.0);
    Some(Part {
        id: hash(labels(DEVICE_ID)),
        share: share.unwrap_or(1.0).min(1.0),
    })
}

/// The hash has fixed keys, so it is the same in each thread, run and release.
fn hash(value: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}
