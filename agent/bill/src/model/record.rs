//! Usage records, and the checkpoint from which the next run goes on.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Figure, LEDGER_ID, Label, Millijoules, OWNER_KIND, Text, Time, Totals, label};

pub const ACCOUNT_EVENT: &str = "gpu.workload.usage";
pub const GPU_EVENT: &str = "gpu.device.usage";
pub const SEQUENCE: &str = "gpu.record.sequence";
pub const START: &str = "gpu.usage.start";
pub const END: &str = "gpu.usage.end";

/// The value of an event's attribute.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Field {
    Text(Text),
    Whole(u64),
    Number(f64),
    List(Vec<String>),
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
}

impl Record {
    pub fn is_of_account(&self) -> bool {
        label(&self.labels, OWNER_KIND).is_some()
    }

    /// Each figure with its attribute, and its amount if this record has one.
    pub fn figures(&self) -> impl Iterator<Item = (Figure, &'static str, Option<u64>)> {
        let is_of_account = self.is_of_account();
        Figure::ALL.iter().map(move |&figure| {
            let description = figure.description();
            let name = if is_of_account {
                description.of_account
            } else {
                description.of_gpu
            };
            (
                figure,
                name,
                self.gained.shown(figure).filter(|_| !name.is_empty()),
            )
        })
    }

    /// The record's attributes, apart from its labels.
    pub fn fields(&self) -> Vec<(&'static str, Field)> {
        let mut fields = Vec::new();
        if let Some(number) = self.number {
            fields.push((LEDGER_ID, Field::Text(number.ledger.to_string().into())));
            fields.push((SEQUENCE, Field::Whole(number.sequence)));
        }
        for (name, date) in [(START, self.start), (END, self.end)] {
            fields.push((
                name,
                Field::Text(format!("{:.3}", Timestamp::from(date)).into()),
            ));
        }
        fields.extend(self.figures().filter_map(|(figure, name, amount)| {
            let field = match figure.description().scale {
                1 => Field::Whole(amount?),
                scale => Field::Number(amount? as f64 / scale as f64),
            };
            Some((name, field))
        }));
        fields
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

/// Milliseconds since 1970.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Date(pub u64);

pub const HOUR_MS: u64 = 3_600_000;
pub const HOUR_NS: u64 = HOUR_MS * 1_000_000;
pub const DAY_MS: u64 = 24 * HOUR_MS;

impl Date {
    /// The period that has every date.
    pub const ALL: std::ops::Range<Date> = Date(0)..Date(i64::MAX as u64);

    /// The start of the UTC hour that the date is in.
    pub fn hour(self) -> Date {
        Date(self.0 / HOUR_MS * HOUR_MS)
    }
}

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
    /// For the checkpoint that a run begins from: whether the machine has been up since it was taken.
    pub is_of_this_boot: bool,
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
