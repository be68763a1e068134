//! What the outbox hears, and what it asks for.

use std::time::SystemTime;

use gpuledger_bill::ledger::Error;

use crate::model::{Checkpoint, Date, Effects, Event, Failure, Number, Record, Undelivered};

/// The most records that wait in memory, for the disk or for the collector.
pub const MAX_IN_MEMORY: usize = 32_768;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The ledger's file, for messages. Without one the ledger is in memory, and ends with the run.
    pub file: Option<String>,
    /// Whether a collector takes records and events.
    pub delivers: bool,
}

#[derive(Debug)]
pub enum Input {
    /// These records have been closed, and have no numbers yet.
    Records(Vec<Record>),
    /// An event that is no record. It is sent, and not stored.
    Event(Event),
    /// An owner holds a device of which the last checkpoint knows nothing.
    NewHolder,
    Export,
    /// The answer to [`Action::TakeCheckpoint`]. It comes with the records that were closed before it and have not come yet.
    Checkpoint(Vec<Record>, Checkpoint),
    Disk(Reply),
    /// The collector's answer to a batch: how many of its events it rejected, or why it took none.
    Answer(BatchId, Result<u64, Failure>),
    /// The run ends with these records and this checkpoint.
    Stop(Vec<Record>, Checkpoint),
    /// During a stop, the collector is known to take nothing more in time.
    GiveUp,
    Time,
}

impl Input {
    /// The inputs that the core's effects are. The records come first, as any later input can bring a commit.
    pub fn of(effects: Effects) -> impl Iterator<Item = Input> {
        let records = (!effects.records.is_empty()).then_some(Input::Records(effects.records));
        let holder = effects.has_new_holder.then_some(Input::NewHolder);
        records
            .into_iter()
            .chain(holder)
            .chain(effects.events.into_iter().map(Input::Event))
    }
}

#[derive(Debug)]
pub enum Action {
    /// Answer with [`Input::Checkpoint`] before any other input.
    TakeCheckpoint,
    /// The ledger is open, and this is where its previous run stopped.
    Resume(Checkpoint),
    /// Another agent has the state folder.
    Locked,
    /// Answer with [`Input::Disk`].
    Disk(Request),
    /// These records have just been stored.
    Print(Vec<Record>),
    /// Answer with [`Input::Answer`].
    Send(Batch),
    Log(Level, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Info,
    Warn,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchId(pub u64);

/// The events of one request. They have one owner, and all or none of them are records.
#[derive(Debug)]
pub struct Batch {
    pub id: BatchId,
    pub events: Vec<Event>,
    /// Whether the collector has refused this event before, and taken no record since.
    pub is_probe: bool,
}

#[derive(Debug)]
pub enum Request {
    Open,
    Work(Work),
}

/// What one transaction stores.
#[derive(Debug, Default)]
pub struct Work {
    /// On a disk, records are stored only with the checkpoint that no longer has them open.
    pub records: Vec<Record>,
    pub checkpoint: Option<Checkpoint>,
    pub delivered: Vec<Number>,
    /// Asks for up to `fetch` undelivered records past the number `after`.
    pub fetch: usize,
    pub after: Option<Number>,
}

#[derive(Debug)]
pub enum Reply {
    Opened(Opened),
    Done(Done),
    /// The work may have reached the disk all the same. `is_open` says whether the ledger still is.
    Failed {
        error: Error,
        is_open: bool,
    },
}

#[derive(Debug)]
pub struct Opened {
    pub next: Number,
    /// The previous run's, with the records that it left open now closed and stored.
    pub checkpoint: Option<Checkpoint>,
}

#[derive(Debug, Default)]
pub struct Done {
    pub fetched: Vec<Record>,
    pub backlog: Option<Backlog>,
    /// How many records went early: for want of room, or before a collector had them.
    pub pruned: u64,
}

/// The undelivered records, and when the first of them ended.
#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    pub count: u64,
    pub since: Date,
}

impl Backlog {
    pub fn at(self, now: SystemTime) -> Undelivered {
        Undelivered {
            count: self.count,
            age: now.duration_since(self.since.into()).unwrap_or_default(),
        }
    }
}
