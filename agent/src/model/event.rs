//! Things that happen once, as opposed to the running totals of a snapshot.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Device, Label, Number, Owner, Pid, Record, Text, device_labels, owner_labels};

#[derive(Clone, Debug)]
pub struct Event {
    /// A UUID that is the same at every retry, and differs for every other event. An open record has none.
    pub id: Option<Text>,
    pub time: SystemTime,
    pub kind: EventKind,
}

impl Event {
    /// The labels of the device and the owner. An XID has no owner: the driver doesn't say who caused it.
    pub fn labels(&self) -> Vec<Label> {
        match &self.kind {
            EventKind::Usage(record) => record.labels.to_vec(),
            EventKind::Unrequested { device, owner, .. } => {
                [device_labels(device), owner_labels(owner)].concat()
            }
            EventKind::Xid { device, .. } => device_labels(device),
        }
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.kind {
            EventKind::Usage(record) => Some(record),
            _ => None,
        }
    }
}

impl From<Record> for Event {
    fn from(record: Record) -> Event {
        Event {
            id: record.number.map(Number::id),
            time: record.end.into(),
            kind: EventKind::Usage(record.into()),
        }
    }
}

#[derive(Clone, Debug)]
pub enum EventKind {
    Usage(Box<Record>),
    /// An owner began to use a device that it never asked for.
    Unrequested {
        device: Arc<Device>,
        owner: Arc<Owner>,
        pid: Pid,
        name: Text,
    },
    /// The driver reported an error. It doesn't say who caused it: these owners were there.
    Xid {
        device: Arc<Device>,
        code: u64,
        owners: Vec<Arc<Owner>>,
    },
}
