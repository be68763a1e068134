//! Usage records, and the checkpoint from which the next run goes on.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{GpuEngine, Label, Millijoules, OWNER_KIND, Quantity, Receipt, Text, Time, label};

/// An amount of each quantity. A quantity is unknown until it has had a posting, be that of 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals([Option<u64>; 12]);

impl Totals {
    fn place(quantity: Quantity) -> usize {
        match quantity {
            Quantity::Work(engine) => engine as usize,
            Quantity::Energy => 3,
            Quantity::Held => 4,
            Quantity::Unmeasured => 5,
            Quantity::Unrequested => 6,
            Quantity::Bridged => 7,
            Quantity::Apportioned => 8,
            Quantity::MemoryTime => 9,
            Quantity::Observed => 10,
            Quantity::Unallocated => 11,
        }
    }

    pub fn add(&mut self, quantity: Quantity, amount: u64) {
        let total = self.0[Self::place(quantity)].get_or_insert(0);
        *total = total.saturating_add(amount);
    }

    pub fn absorb(&mut self, other: Totals) {
        for (total, amount) in self.0.iter_mut().zip(other.0) {
            *total = amount
                .map(|amount| amount.saturating_add(total.unwrap_or(0)))
                .or(*total);
        }
    }

    /// What is unknown stays so.
    pub fn take_off(&mut self, quantity: Quantity, amount: Option<u64>) {
        if let Some(total) = &mut self.0[Self::place(quantity)] {
            *total = total.saturating_sub(amount.unwrap_or(0));
        }
    }

    pub fn get(&self, quantity: Quantity) -> Option<u64> {
        self.0[Self::place(quantity)]
    }

    pub fn time(&self, quantity: Quantity) -> Option<Duration> {
        self.get(quantity).map(Duration::from_nanos)
    }

    pub fn energy(&self) -> Option<Millijoules> {
        self.get(Quantity::Energy).map(Millijoules)
    }

    /// A part is known wherever its whole is.
    pub fn part(&self, part: Quantity, whole: Quantity) -> Option<Duration> {
        self.time(whole)
            .map(|_| self.time(part).unwrap_or_default())
    }

    pub fn unmeasured(&self) -> Option<Duration> {
        self.part(Quantity::Unmeasured, Quantity::Held)
    }

    /// Only once it is above 0, as most accounts never have any.
    pub fn video(&self, engine: GpuEngine) -> Option<Duration> {
        self.time(Quantity::Work(engine))
            .filter(|time| !time.is_zero())
    }
}

/// What an account or a physical GPU gained since its previous record.
/// An account's records add up to its counters.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// `None` while the record is open, or waits for its number.
    pub number: Option<Number>,
    pub labels: Arc<[Label]>,
    pub start: Date,
    pub end: Date,
    pub gained: Totals,
    /// Bytes, over the whole record.
    pub memory_peak: Option<u64>,
    /// Bytes that an account's device has in all.
    pub device_memory: Option<u64>,
    /// Set on the record with which an account ends. It is not stored.
    pub receipt: Option<Receipt>,
}

impl Record {
    pub fn is_of_account(&self) -> bool {
        label(&self.labels, OWNER_KIND).is_some()
    }
}

/// A record's place in its ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    pub ledger: Uuid,
    /// From 1, with no gap.
    pub sequence: u64,
}

impl Number {
    /// The record's `log.record.uid`. Stored records get theirs from this too, so it must never change.
    pub fn id(self) -> Text {
        let name = format!("record {}", self.sequence);
        Uuid::new_v5(&self.ledger, name.as_bytes())
            .to_string()
            .into()
    }
}

/// The numbers that a ledger has, as `/records/numbers` gives them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Numbers {
    pub ledger: Text,
    pub runs: Vec<Run>,
}

/// Records whose numbers follow each other. Its dates tell when the gaps beside it were.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    pub first: u64,
    pub last: u64,
    pub earliest_start: Date,
    /// When the first and the last ended.
    pub first_end: Date,
    pub last_end: Date,
}

impl Run {
    pub fn of(sequence: u64, start: Date, end: Date) -> Run {
        Run {
            first: sequence,
            last: sequence,
            earliest_start: start,
            first_end: end,
            last_end: end,
        }
    }

    /// `other` must leave no gap.
    pub fn absorb(&mut self, other: &Run) {
        if other.first < self.first {
            (self.first, self.first_end) = (other.first, other.first_end);
        }
        if other.last > self.last {
            (self.last, self.last_end) = (other.last, other.last_end);
        }
        self.earliest_start = self.earliest_start.min(other.earliest_start);
    }
}

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Date(pub u64);

impl From<SystemTime> for Date {
    fn from(time: SystemTime) -> Date {
        let since = time.duration_since(SystemTime::UNIX_EPOCH);
        Date(since.unwrap_or_default().as_millis() as u64)
    }
}

impl From<Date> for SystemTime {
    fn from(date: Date) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(date.0)
    }
}

impl From<Timestamp> for Date {
    fn from(time: Timestamp) -> Date {
        Date(time.as_millisecond().try_into().unwrap_or(0))
    }
}

impl From<Date> for Timestamp {
    fn from(date: Date) -> Timestamp {
        let time = date.0.try_into().ok().map(Timestamp::from_millisecond);
        time.and_then(Result::ok).unwrap_or(Timestamp::MAX)
    }
}

impl fmt::Display for Date {
    /// RFC 3339 in UTC, with a fraction only if it has one.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        Timestamp::from(*self).fmt(out)
    }
}

/// All that a crash would otherwise lose.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    /// No record ends later.
    pub date: Date,
    /// The open records, as they would be closed now.
    pub open: Vec<Record>,
    pub marks: Vec<Mark>,
}

/// How far something has been billed, so that the next run can bill the time between.
#[derive(Clone, Debug)]
pub struct Mark {
    /// Those of an account's records, or of a GPU's.
    pub labels: Arc<[Label]>,
    pub time: Time,
    pub state: Marked,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Marked {
    /// A pod held this share of a physical GPU.
    Share(f64),
    /// A GPU's own energy counter stood here.
    Counter(Millijoules),
}

/// A reply that has only one user's records has that user's ID in this header.
pub const ONLY_USER_HEADER: &str = "gpuledger-only-user";
