//! The outbox's dealings with the ledger: one request at a time, and never a wait for its reply.

use std::collections::VecDeque;
use std::time::Duration;

use gpuledger_bill::ledger::Error;

use super::messages::*;
use crate::model::{Checkpoint, Moment, Number, Record};

/// New records and acknowledgements are gathered for this long, as each commit waits for the disk.
const GATHER: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
/// A disk that takes longer to answer has hung.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Urgency {
    #[default]
    None,
    Soon,
    Now,
}

/// The request that the disk is busy with, and how many records and acknowledgements it has.
struct Flight {
    since: Moment,
    records: usize,
    delivered: usize,
    fetch: usize,
}

#[derive(Default)]
pub struct Storing {
    file: Option<String>,
    is_open: bool,
    /// Whether the last request succeeded, and whether a failure has been logged since then.
    pub is_up: bool,
    has_complained: bool,
    flight: Option<Flight>,
    not_before: Moment,
    /// The records that are not stored, and the number of the first once a ledger has been opened.
    waiting: VecDeque<Record>,
    first: Option<Number>,
    urgency: Urgency,
    /// The checkpoint for the next commit. The last one of a run serves every commit after it.
    pub checkpoint: Option<Checkpoint>,
    is_finishing: bool,
    /// Acknowledgements that are not stored yet.
    delivered: Vec<Number>,
    /// The last stored record that has been fetched for the collector, and whether there may be later ones.
    fetched: Option<Number>,
    has_unfetched: bool,
    pub backlog: Option<Backlog>,
    pub pruned: u64,
    /// How many records found no room to wait. Those since the last commit leave a gap in whichever ledger is opened next.
    pub lost: u64,
    lost_since_commit: u64,
}

impl Storing {
    pub fn new(file: Option<String>) -> Storing {
        Storing {
            file,
            ..Storing::default()
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn add(&mut self, records: Vec<Record>, actions: &mut Vec<Action>) {
        self.waiting.extend(records);
        let excess = self.waiting.len().saturating_sub(MAX_IN_MEMORY);
        if excess > 0 && !self.is_up {
            if self.lost == 0 {
                let line = format!(
                    "{MAX_IN_MEMORY} records are waiting for the disk: the oldest are lost, though the counters still have their usage"
                );
                actions.push(Action::Log(Level::Warn, line));
            }
            self.take(excess);
            self.lost += excess as u64;
            self.lost_since_commit += excess as u64;
        }
    }

    fn numbered(&self, count: usize) -> Vec<Record> {
        let number = |place: u64| {
            self.first.map(|first| Number {
                sequence: first.sequence + place,
                ..first
            })
        };
        let records = (0..).zip(self.waiting.range(..count));
        records
            .map(|(place, record)| Record {
                number: number(place),
                ..record.clone()
            })
            .collect()
    }

    /// Removes the first `count` waiting records. Their numbers are never used again.
    fn take(&mut self, count: usize) -> Vec<Record> {
        let records = self.numbered(count);
        self.waiting.drain(..count);
        self.waiting.shrink_to(self.waiting.len() * 2);
        self.first
            .iter_mut()
            .for_each(|it| it.sequence += count as u64);
        if let Some(flight) = &mut self.flight {
            flight.records = flight.records.saturating_sub(count);
        }
        records
    }

    pub fn want_checkpoint(&mut self, urgency: Urgency) {
        if self.file.is_some() && urgency > self.urgency {
            self.urgency = urgency;
        }
    }

    pub fn finish(&mut self, last: Checkpoint) {
        self.want_checkpoint(Urgency::Now);
        self.checkpoint = Some(last);
        self.is_finishing = true;
    }

    pub fn note_delivered(&mut self, numbers: Vec<Number>) {
        self.delivered.extend(numbers);
    }

    fn needs_commit(&self) -> bool {
        self.urgency > Urgency::None || !self.waiting.is_empty() || self.has_complained
    }

    pub fn is_idle(&self, room: usize) -> bool {
        self.flight.is_none() && self.wake(room).is_none()
    }

    /// When the next request is due, or the present one overdue.
    pub fn wake(&self, room: usize) -> Option<Moment> {
        if let Some(flight) = &self.flight {
            return (!self.has_complained).then(|| flight.since + DISK_TIMEOUT);
        }
        let wants_page = self.has_unfetched && room > 0;
        let has_work =
            !self.is_open || self.needs_commit() || !self.delivered.is_empty() || wants_page;
        let is_urgent =
            self.is_up && (self.urgency == Urgency::Now || self.is_finishing || wants_page);
        has_work.then_some(if is_urgent {
            Moment::default()
        } else {
            self.not_before
        })
    }

    /// Makes the next request if it is due. `room` is how many records the collector's side can take.
    pub fn ask(&mut self, now: Moment, room: usize, actions: &mut Vec<Action>) {
        if self.wake(room).is_none_or(|due| due > now) {
            return;
        }
        if self.flight.is_some() {
            return self.complain("the disk doesn't answer", actions);
        }
        let mut work = Work::default();
        if self.is_open {
            if self.needs_commit() && self.file.is_some() {
                let Some(checkpoint) = self.checkpoint.take() else {
                    return actions.push(Action::TakeCheckpoint);
                };
                self.checkpoint = self.is_finishing.then(|| checkpoint.clone());
                work.checkpoint = Some(checkpoint);
                self.urgency = Urgency::None;
            }
            work.records = self.numbered(self.waiting.len());
            work.delivered = self.delivered.clone();
            work.fetch = room;
            work.after = self.fetched;
        }
        self.flight = Some(Flight {
            since: now,
            records: work.records.len(),
            delivered: work.delivered.len(),
            fetch: work.fetch,
        });
        actions.push(Action::Disk(if self.is_open {
            Request::Work(work)
        } else {
            Request::Open
        }));
    }

    /// Returns the stored records that are now for the collector.
    pub fn hear(&mut self, now: Moment, reply: Reply, actions: &mut Vec<Action>) -> Vec<Record> {
        match (reply, self.flight.take()) {
            (Reply::Opened(opened), _) => self.note_opened(opened, actions),
            (Reply::Done(done), Some(flight)) => {
                self.not_before = now + GATHER;
                return self.note_done(done, flight, actions);
            }
            (Reply::Done(_), None) => {}
            (
                Reply::Failed {
                    error: Error::Locked,
                    ..
                },
                _,
            ) => {
                self.not_before = now + GATHER;
                actions.push(Action::Locked);
            }
            (Reply::Failed { error, is_open }, _) => {
                self.not_before = now + RETRY;
                self.is_open = is_open;
                self.complain(&error.to_string(), actions);
            }
        }
        Vec::new()
    }

    fn note_opened(&mut self, Opened { next, checkpoint }: Opened, actions: &mut Vec<Action>) {
        if self.first.is_none_or(|first| first.ledger != next.ledger) {
            self.first = Some(Number {
                sequence: next.sequence + self.lost_since_commit,
                ..next
            });
            self.fetched = None;
            self.backlog = None;
            self.delivered.clear();
            let line = |file| format!("keeping ledger {} in {file}", next.ledger);
            actions.extend(
                self.file
                    .as_ref()
                    .map(|file| Action::Log(Level::Info, line(file))),
            );
        }
        self.is_open = true;
        self.is_up = !self.has_complained;
        self.has_unfetched = true;
        let Some(mut checkpoint) = checkpoint else {
            return;
        };
        if let count @ 1.. = checkpoint.open.len() {
            let line = format!(
                "the previous run did not stop cleanly: its {count} open records are closed at its last checkpoint"
            );
            actions.push(Action::Log(Level::Warn, line));
            actions.push(Action::Print(std::mem::take(&mut checkpoint.open)));
        }
        actions.push(Action::Resume(checkpoint));
    }

    fn note_done(&mut self, done: Done, flight: Flight, actions: &mut Vec<Action>) -> Vec<Record> {
        if std::mem::take(&mut self.has_complained) {
            actions.push(Action::Log(
                Level::Info,
                format!("{} is written again", self.name()),
            ));
        }
        self.is_up = true;
        self.lost_since_commit = 0;
        if flight.records > 0 {
            actions.push(Action::Print(self.take(flight.records)));
        }
        self.delivered.drain(..flight.delivered);
        self.has_unfetched = match flight.fetch {
            0 => self.has_unfetched || flight.records > 0,
            most => done.fetched.len() == most,
        };
        let last = done.fetched.last().and_then(|record| record.number);
        self.fetched = last.or(self.fetched);
        self.backlog = done.backlog;
        self.pruned += done.pruned;
        done.fetched
    }

    fn complain(&mut self, cause: &str, actions: &mut Vec<Action>) {
        self.is_up = false;
        if !std::mem::replace(&mut self.has_complained, true) {
            let line = format!(
                "can't write {}: {cause}. Records wait in memory until it can be",
                self.name()
            );
            actions.push(Action::Log(Level::Error, line));
        }
    }

    fn name(&self) -> &str {
        self.file.as_deref().unwrap_or("the ledger in memory")
    }
}
