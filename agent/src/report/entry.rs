//! A record as a report needs it, whichever source had it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::query::{Labels, Place, Query};
use crate::model::{
    BATCH_JOB, CONTAINER_ID, CONTAINER_NAME, DEVICE_ID, Date, LEDGER_ID, MIG_PROFILE, MODEL,
    NAMESPACE, NODE_NAME, OWNER_KIND, PARENT, POD_NAME, POD_UID, RESOURCE, SLURM_JOB, Text, UNIT,
    USER_ID,
};

/// The labels that tell one account of a ledger from another.
const ACCOUNT: [&str; 11] = [
    DEVICE_ID,
    OWNER_KIND,
    NAMESPACE,
    POD_NAME,
    POD_UID,
    CONTAINER_NAME,
    CONTAINER_ID,
    SLURM_JOB,
    UNIT,
    USER_ID,
    BATCH_JOB,
];

#[derive(Clone, Debug)]
pub struct Entry {
    pub id: Id,
    pub subject: Arc<Subject>,
    pub start: Date,
    pub end: Date,
    pub figures: Figures,
}

/// What its repeats have in common.
#[derive(Clone, Copy, Debug)]
pub enum Id {
    /// Its number in its subject's ledger.
    Sequence(u64),
    /// The `log.record.uid` of a record from before they had numbers.
    Uid(u128),
    /// It has none yet.
    Open,
}

/// Nanoseconds, millijoules, bytes and byte-seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub held: Option<u64>,
    pub unmeasured: Option<u64>,
    pub busy: Option<u64>,
    /// The greater of the encoder's time and the decoder's.
    pub video: Option<u64>,
    pub energy: Option<u64>,
    pub memory_peak: Option<u64>,
    pub memory_time: Option<u64>,
    pub device_memory: Option<u64>,
    pub observed: Option<u64>,
    pub unallocated: Option<u64>,
}

/// What follows from a record's labels. The records of one account share it.
#[derive(Debug)]
pub struct Subject {
    pub place: Option<Arc<Place>>,
    pub is_of_account: bool,
    /// Whether it is a job inside a pod that holds the device, and so pays for the job's use.
    pub is_prepaid: bool,
    pub ledger: Option<Text>,
    pub node: Option<Text>,
    /// The physical GPU.
    pub gpu: Option<Text>,
    /// A hash of the account's labels, or of a GPU's.
    pub account: u64,
    /// The device's memory as its name tells it, for records that lack the figure.
    pub named_memory: Option<u64>,
}

impl Subject {
    /// The labels that [`Subject::new`] reads.
    pub fn labels(query: &Query) -> Vec<String> {
        let own = [LEDGER_ID, NODE_NAME, PARENT, MIG_PROFILE, RESOURCE].into_iter();
        let own = own.chain(ACCOUNT).map(str::to_owned);
        own.chain(query.labels()).collect()
    }

    pub fn new(query: &Query, labels: Labels) -> Subject {
        let mut account = DefaultHasher::new();
        ACCOUNT.map(labels).hash(&mut account);
        // A vGPU has its parent's model, and only a part of that memory.
        let name = labels(MIG_PROFILE).or(labels(MODEL).filter(|_| labels(PARENT).is_none()));
        Subject {
            place: query.place(labels).map(Arc::new),
            is_of_account: labels(OWNER_KIND).is_some(),
            is_prepaid: labels(OWNER_KIND) == Some("pod")
                && labels(RESOURCE)
                    .and(labels(SLURM_JOB).or(labels(BATCH_JOB)))
                    .is_some(),
            ledger: labels(LEDGER_ID).map(Text::from),
            node: labels(NODE_NAME).map(Text::from),
            gpu: labels(PARENT).or(labels(DEVICE_ID)).map(Text::from),
            account: account.finish(),
            named_memory: name.and_then(named_memory),
        }
    }
}

/// Reads `NVIDIA A100-SXM4-80GB` and `1g.10gb`.
fn named_memory(name: &str) -> Option<u64> {
    let name = name.to_lowercase();
    let mut words = name.split(|c: char| !c.is_alphanumeric());
    let size: u16 = words.find_map(|word| word.strip_suffix("gb")?.parse().ok())?;
    Some(u64::from(size) << 30)
}
