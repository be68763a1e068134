//! A record's way out: it gets its number, is stored, and is sent until the collector has answered for it.
//!
//! The outbox is a state machine without I/O or a clock. The ledger's table is its only queue of
//! stored records, from which it holds a page at a time. No sink sees a record before it is stored.

mod messages;
mod sending;
mod storing;
#[cfg(test)]
mod tests;

pub use messages::*;

use std::time::Duration;

use self::sending::Sending;
use self::storing::{Storing, Urgency};
use crate::model::{AgentRow, Moment, Source, Time};

/// How long a stop waits for the disk and the collector. Kubernetes kills the agent after 30 s.
pub const STOP_TIME: Duration = Duration::from_secs(24);
/// The last part of a stop, in which the last acknowledgements are stored.
const LAST_WRITE: Duration = Duration::from_secs(1);
/// How long a stop waits for a disk that fails.
const WAIT_FOR_DISK: Duration = Duration::from_secs(10);
/// How long a stop waits for each next acknowledgement, where the next run can send the rest.
const WAIT_FOR_COLLECTOR: Duration = Duration::from_secs(3);
/// During a stop no export comes to start the next try, so a timer does.
const RETRY_AT_STOP: Duration = Duration::from_millis(250);

pub struct Outbox {
    settings: Settings,
    storing: Storing,
    sending: Sending,
    stop: Option<Stop>,
}

struct Stop {
    began: Moment,
    /// When a record was last stored or acknowledged.
    progressed: Moment,
    next_retry: Moment,
    /// How many records the collector had refused before the stop.
    refused: u64,
    /// Whether the records that are not delivered by now stay so.
    has_given_up: bool,
}

impl Outbox {
    pub fn new(settings: Settings) -> Outbox {
        Outbox {
            storing: Storing::new(settings.file.clone()),
            sending: Sending::default(),
            stop: None,
            settings,
        }
    }

    pub fn step(&mut self, now: Moment, input: Input) -> Vec<Action> {
        let mut actions = Vec::new();
        let progress = (self.storing.waiting(), self.sending.answered);
        match input {
            Input::Records(records) => self.storing.add(records, &mut actions),
            Input::Event(event) if self.settings.delivers => self.sending.add(event),
            Input::Event(_) | Input::Time => {}
            Input::NewHolder => self.storing.want_checkpoint(Urgency::Soon),
            Input::Export => {
                self.storing.want_checkpoint(Urgency::Now);
                self.sending.retry(false);
            }
            Input::Checkpoint(records, checkpoint) => {
                self.storing.add(records, &mut actions);
                self.storing.checkpoint = Some(checkpoint);
            }
            Input::Disk(reply) => {
                let fetched = self.storing.hear(now, reply, &mut actions);
                fetched
                    .into_iter()
                    .for_each(|it| self.sending.add(it.into()));
            }
            Input::Answer(batch, answer) => {
                let is_last_chance = self.stop.is_some() && !self.is_durable();
                let done = self
                    .sending
                    .hear(batch, answer, is_last_chance, &mut actions);
                self.storing.note_delivered(done);
            }
            Input::Stop(records, checkpoint) => {
                self.storing.add(records, &mut actions);
                self.storing.finish(checkpoint);
                self.stop = Some(Stop {
                    began: now,
                    progressed: now,
                    next_retry: now,
                    refused: self.sending.refused,
                    has_given_up: false,
                });
            }
            Input::GiveUp => self.stop.iter_mut().for_each(|it| it.has_given_up = true),
        }
        let has_progressed = progress != (self.storing.waiting(), self.sending.answered);
        self.follow_stop(now, has_progressed);
        if self.may_send() {
            self.sending.send(&mut actions);
        }
        self.storing.ask(now, self.room(), &mut actions);
        actions
    }

    fn follow_stop(&mut self, now: Moment, has_progressed: bool) {
        let is_durable = self.is_durable();
        let Some(stop) = &mut self.stop else { return };
        if has_progressed {
            stop.progressed = now;
        }
        let is_quiet =
            now.since(stop.progressed) >= WAIT_FOR_COLLECTOR && self.storing.waiting() == 0;
        stop.has_given_up |=
            now.since(stop.began) >= STOP_TIME - LAST_WRITE || (is_durable && is_quiet);
        if now >= stop.next_retry {
            stop.next_retry = now + RETRY_AT_STOP;
            self.sending.retry(true);
        }
    }

    pub fn is_durable(&self) -> bool {
        self.settings.file.is_some()
    }

    fn may_send(&self) -> bool {
        self.settings.delivers && !self.stop.as_ref().is_some_and(|it| it.has_given_up)
    }

    /// How many stored records to fetch for the collector.
    fn room(&self) -> usize {
        if self.may_send() {
            self.sending.room()
        } else {
            0
        }
    }

    /// When [`Input::Time`] is next due.
    pub fn wake(&self) -> Option<Moment> {
        let retry = self.stop.as_ref().map(|it| it.next_retry);
        self.storing
            .wake(self.room())
            .into_iter()
            .chain(retry)
            .min()
    }

    /// After [`Input::Stop`], whether to wait longer is of no use.
    pub fn is_finished(&self, now: Moment) -> bool {
        let Some(stop) = &self.stop else { return false };
        let waited = now.since(stop.began);
        let is_stored = self.storing.is_idle(self.room());
        let is_sent = !self.may_send() || self.sending.is_empty();
        waited >= STOP_TIME
            || (is_stored && is_sent)
            || (!self.storing.is_up && waited >= WAIT_FOR_DISK)
    }

    /// How many records would be lost if the agent ended now, or have been lost for want of room.
    pub fn lost(&self) -> u64 {
        let unstored = self.storing.lost + self.storing.waiting() as u64;
        let refused = self
            .stop
            .as_ref()
            .map_or(0, |it| self.sending.refused - it.refused);
        match self.is_durable() {
            true => unstored,
            false => unstored + self.undelivered() + refused,
        }
    }

    pub fn undelivered(&self) -> u64 {
        self.storing.backlog.map_or(0, |it| it.count)
    }

    /// Adds the outbox's health to the agent's own.
    pub fn describe(&self, agent: &mut AgentRow, time: Time) {
        let Outbox {
            storing,
            sending,
            settings,
            ..
        } = self;
        agent.records_refused = settings.delivers.then_some(sending.refused);
        agent.caps_exceeded += sending.dropped;
        if !self.is_durable() {
            agent.caps_exceeded += storing.pruned;
            return;
        }
        agent.sources.push((Source::Store, storing.is_up));
        agent.records_dropped = Some(storing.pruned + storing.lost);
        let undelivered = storing
            .backlog
            .map(|it| it.at(time.wall))
            .unwrap_or_default();
        agent.undelivered = (settings.delivers && storing.is_up).then_some(undelivered);
    }
}
