//! What a ledger holds in all periods, in little room. With it, the reader of one period can tell
//! another period's records from missing ones.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{DEVICE_ID, Date, Figure, NODE_NAME, Record, Span, Spans, Text, Totals, label};

/// `/records/numbers` serves this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    pub ledger: Text,
    pub runs: Spans<Run>,
    /// By node, and then by GPU.
    #[serde(default)]
    pub watches: BTreeMap<Text, BTreeMap<Text, Spans<Watch>>>,
}

impl Outline {
    pub fn add(&mut self, record: &Record) {
        let run = record
            .number
            .map(|it| Run::of(it.sequence, record.start, record.end));
        self.runs.extend(run);
        if let Some(watch) = Watch::of(record.start..record.end, &record.gained) {
            let [node, gpu] = [NODE_NAME, DEVICE_ID]
                .map(|key| label(&record.labels, key).cloned().unwrap_or_default());
            self.watch(node, gpu, watch);
        }
    }

    pub fn watch(&mut self, node: Text, gpu: Text, watch: Watch) {
        self.watches
            .entry(node)
            .or_default()
            .entry(gpu)
            .or_default()
            .add(watch);
    }

    /// Each watch, with its node and its GPU.
    pub fn all_watches(&self) -> impl Iterator<Item = (&Text, &Text, &Watch)> {
        self.watches.iter().flat_map(|(node, gpus)| {
            gpus.iter()
                .flat_map(move |(gpu, watches)| watches.iter().map(move |it| (node, gpu, it)))
        })
    }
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
}

impl Span for Run {
    fn range(&self) -> Range<u64> {
        self.first..self.last.saturating_add(1)
    }

    fn join(&mut self, other: &Run) {
        if other.first < self.first {
            self.first = other.first;
            self.first_end = other.first_end;
        }
        if other.last > self.last {
            self.last = other.last;
            self.last_end = other.last_end;
        }
        self.earliest_start = self.earliest_start.min(other.earliest_start);
    }
}

/// A time in which an agent watched a GPU without a break, with the marks of its first and last records.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub start: Date,
    pub end: Date,
    /// The seconds for which the machine had been up at the start, if it had rebooted.
    pub uptime: Option<u64>,
    /// The seconds by which the clock was set forward just before the start.
    pub skipped: Option<u64>,
    /// The record interval in nanoseconds. The releases that lack it make no marks at all.
    pub interval: Option<u64>,
    /// How many owners held or used the GPU at the end, if the agent was stopped then.
    pub owners_at_stop: Option<u64>,
}

impl Watch {
    /// Only a GPU's own record has one, and not if it only has the energy of a downtime.
    pub fn of(dates: Range<Date>, figures: &Totals) -> Option<Watch> {
        let interval = figures.get(Figure::RecordInterval);
        figures.get(Figure::Observed).or(interval)?;
        Some(Watch {
            start: dates.start,
            end: dates.end.max(dates.start),
            uptime: figures.get(Figure::Uptime),
            skipped: figures.get(Figure::Skipped),
            interval,
            owners_at_stop: figures.get(Figure::OwnersAtStop),
        })
    }
}

impl Span for Watch {
    fn range(&self) -> Range<u64> {
        self.start.0..self.end.0
    }

    fn join(&mut self, other: &Watch) {
        let both = [*self, *other];
        let (start, end) = (self.start.min(other.start), self.end.max(other.end));
        let first = || both.iter().filter(|it| it.start == start);
        let last = || both.iter().filter(|it| it.end == end);
        *self = Watch {
            start,
            end,
            uptime: first().find_map(|it| it.uptime),
            skipped: first().find_map(|it| it.skipped),
            interval: last().find_map(|it| it.interval),
            owners_at_stop: last().find_map(|it| it.owners_at_stop),
        };
    }
}

/// A node that an archive pulls from, or should.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub node: Text,
    /// When the archive first listed it.
    pub since: Date,
    /// When the archive last had all of its agent's records.
    pub heard: Option<Date>,
    /// When the archive first found it deleted.
    pub gone: Option<Date>,
    /// When its agent was last there and gave no records.
    pub refused: Option<Date>,
}

/// What a source knows beyond the records of a period.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    pub outlines: Vec<Outline>,
    pub members: Vec<Member>,
}
