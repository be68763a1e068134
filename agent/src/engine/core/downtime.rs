//! Bills the time for which the agent was down, from the marks that its last checkpoint left.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::attribute;
use crate::books::{Books, Calendar, GpuRecords};
use crate::model::{
    ACCOUNT, Date, DeviceKey, Figure, Label, Mark, Marked, Millijoules, Moment, OwnerKey, POD_UID,
    Record, SLURM_JOB, Text, Time, USER_ID, device_labels, divide, label, owner_labels,
};
use crate::node::Node;

/// A pod or job that has not been listed after this long has ended.
const MARK_LIFETIME: Duration = Duration::from_secs(300);

/// An account's identity, without the two labels that can come later than the account.
type Subject = [Option<Text>; ACCOUNT.len()];

fn subject(labels: &[Label]) -> Subject {
    ACCOUNT.map(|key| {
        label(labels, key)
            .filter(|_| ![POD_UID, USER_ID].contains(&key))
            .cloned()
    })
}

/// A mark that is not billed yet.
struct Waiting {
    mark: Mark,
    /// When its account opened in this run, and when it was first seen to hold its device.
    opened: Option<Time>,
    held_since: Option<Moment>,
}

pub struct Downtime {
    /// When this run began, by the records' dates.
    ended: Time,
    waiting: BTreeMap<Subject, Waiting>,
    /// How many there were at first.
    marks: usize,
    /// Each GPU's own energy counter, as it stood when this run first and last booked energy.
    counters: BTreeMap<DeviceKey, [Option<Millijoules>; 2]>,
}

impl Downtime {
    pub fn new(ended: Time) -> Downtime {
        Downtime {
            ended,
            waiting: BTreeMap::new(),
            marks: 0,
            counters: BTreeMap::new(),
        }
    }

    /// `None` says that the energy was estimated.
    pub fn note_counter(&mut self, gpu: DeviceKey, counter: Option<Millijoules>) {
        self.counters.entry(gpu).or_insert([counter; 2])[1] = counter;
    }

    pub fn forget(&mut self, gpu: DeviceKey) {
        self.counters.remove(&gpu);
    }

    /// The marks of the GPUs' energy, and those that still wait.
    pub fn marks(&self, gpus: &GpuRecords, time: Time) -> Vec<Mark> {
        let counters = self.counters.iter().filter_map(|(gpu, [_, last])| {
            let (labels, state) = (gpus.labels(*gpu)?.clone(), Marked::Counter((*last)?));
            Some(Mark {
                labels,
                time,
                state,
            })
        });
        // One whose time is being billed without a UID must not be billed again by the next run.
        let waiting = self.waiting.values().filter(|it| it.held_since.is_none());
        let waiting = waiting.map(|Waiting { mark, .. }| {
            // A GPU's records of energy start after this run's, unless that would move energy to another hour.
            // Held time keeps its dates, because a bill would add time without dates to the time that this run has watched.
            let is_energy = matches!(mark.state, Marked::Counter(_));
            let is_same_hour = Date::from(mark.time.wall).hour() == Date::from(time.wall).hour();
            let wall = if is_energy && is_same_hour {
                time.wall
            } else {
                mark.time.wall
            };
            Mark {
                time: Time { wall, ..mark.time },
                ..mark.clone()
            }
        });
        counters.chain(waiting).collect()
    }

    /// Takes the marks of the previous run's last checkpoint.
    pub fn resume(&mut self, marks: Vec<Mark>) {
        self.marks = marks.len();
        for mark in marks {
            let waiting = Waiting {
                mark,
                opened: None,
                held_since: None,
            };
            self.waiting.insert(subject(&waiting.mark.labels), waiting);
        }
    }

    /// Bills each mark whose holder or counter has been seen again. Returns the records for the GPUs themselves.
    pub fn bridge(&mut self, node: &Node, books: &mut Books, calendar: &Calendar) -> Vec<Record> {
        if self.waiting.is_empty() {
            return Vec::new();
        }
        self.bridge_allocations(node, books, calendar);
        let records = self.bridge_energy(node, books, calendar);
        if calendar.time().now.since(self.ended.now) > MARK_LIFETIME
            && node.knows_allocations()
            && !node.awaits_names()
        {
            self.waiting.clear();
        }
        records
    }

    fn bridge_allocations(&mut self, node: &Node, books: &mut Books, calendar: &Calendar) {
        for (key, occupancy) in node.occupancies() {
            let Some((device, owner)) = node.device(key.device).zip(occupancy.owner.as_ref())
            else {
                continue;
            };
            let labels = [device_labels(device), owner_labels(owner)].concat();
            let (subject, uid) = (
                subject(&labels),
                label(&labels, POD_UID).or(label(&labels, SLURM_JOB)),
            );
            let Some(waiting) = self.waiting.get_mut(&subject) else {
                continue;
            };
            let marked = |key: &str| label(&waiting.mark.labels, key);
            // A job that began after its mark was requeued, and may have been away for all of the downtime.
            if occupancy.job_began > Some(waiting.mark.time.now) {
                self.waiting.remove(&subject);
                continue;
            }
            if uid.is_some() && uid != marked(POD_UID).or(marked(SLURM_JOB)) {
                continue;
            }
            // The times of opening and of holding both move back when this account absorbs one that waited for its names.
            let opened = waiting.opened.into_iter().chain(books.opened(key));
            waiting.opened = opened.min_by_key(|time| time.now);
            waiting.held_since = waiting
                .held_since
                .into_iter()
                .chain(occupancy.held_since)
                .min();
            // Without a UID it may be another pod of the same name.
            if let (Some(_), Some(opened), Some(held_since)) =
                (uid, waiting.opened, waiting.held_since)
                // The kubelet may still list a pod that has finished, which shows only with its UID.
                && occupancy.share() > 0.0
                && let Some(Waiting { mark, .. }) = self.waiting.remove(&subject)
                && let Marked::Share(share) = mark.state
            {
                // Its processes can open the account before the kubelet has answered. The open record takes the
                // time since then, but none of an earlier hour, which a bill sells apart.
                let now = calendar.time();
                let hour = SystemTime::from(Date::from(now.wall).hour());
                let until = match now.wall.duration_since(hour) {
                    Ok(ago) if opened.wall < hour => {
                        // A ledger that opens hours late must not date the downtime into those hours.
                        let wait = held_since.min(now.now.back(ago)).since(opened.now);
                        Time {
                            now: opened.now + wait,
                            wall: hour.min(opened.wall + wait),
                        }
                    }
                    _ => opened,
                };
                let held =
                    attribute::share_of(until.now.min(held_since).since(mark.time.now), share);
                for (mut record, held) in self.spread(held, &mark, until, calendar) {
                    for posting in attribute::bridge(key, held) {
                        record.gained.add(posting.figure, posting.amount);
                    }
                    books.enter_past(key, record);
                }
                let rest = attribute::share_of(held_since.since(until.now), share);
                books.post(attribute::bridge(key, rest));
            }
        }
    }

    fn bridge_energy(
        &mut self,
        node: &Node,
        books: &mut Books,
        calendar: &Calendar,
    ) -> Vec<Record> {
        let mut records = Vec::new();
        for (&gpu, &[first, _]) in &self.counters {
            let labels = node
                .device(gpu)
                .map(|it| device_labels(it))
                .unwrap_or_default();
            if let Some(Waiting { mark, .. }) = self.waiting.remove(&subject(&labels))
                && let (Marked::Counter(before), Some(first)) = (mark.state, first)
                && let Some(drawn) =
                    attribute::drawn(before, first, calendar.time().now.since(mark.time.now))
            {
                for (mut record, drawn) in self.spread(drawn, &mark, self.ended, calendar) {
                    record.gained.add(Figure::Energy, drawn);
                    books.enter_past(gpu.account(OwnerKey::UNATTRIBUTED), record.clone());
                    records.push(record);
                }
            }
        }
        records
    }

    /// Makes an empty record for each interval from a mark to `end`, and divides an amount among them by their lengths.
    fn spread(
        &self,
        amount: u64,
        mark: &Mark,
        end: Time,
        calendar: &Calendar,
    ) -> Vec<(Record, u64)> {
        // The dates are further apart than the time that has passed if the clock was set forward.
        let began = end.wall.checked_sub(end.now.since(mark.time.now));
        let began = began.filter(|&began| began > mark.time.wall + Duration::from_secs(1));
        let pieces = calendar.pieces(
            began.unwrap_or(mark.time.wall).into(),
            end.wall.into(),
            self.marks,
        );
        let mut lengths =
            Vec::from_iter(pieces.iter().map(|(start, end)| (end.0 - start.0).max(1)));
        // Time that the dates lack came before them.
        let passed = end.now.since(mark.time.now).as_millis() as u64;
        lengths[0] += passed.saturating_sub(lengths.iter().sum());
        let record = |(start, end): (Date, Date)| Record {
            labels: mark.labels.clone(),
            start,
            end,
            ..Record::default()
        };
        pieces
            .into_iter()
            .map(record)
            .zip(divide(amount, &lengths))
            .collect()
    }
}
