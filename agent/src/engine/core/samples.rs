//! Books a GPU's sample: the node gives the evidence, the rules divide it, and the books take the postings.

use std::time::Duration;

use super::Core;
use crate::attribute::{self, Jumped};
use crate::model::{DeviceKey, Division, Evidence, Figure, Moment, Sample, Window, Worked};
use crate::node::Sampled;

impl Core {
    pub(super) fn book(&mut self, mut sample: Sample) {
        self.find_idle_parts(&mut sample);
        let lengths = sample
            .activities
            .iter()
            .map(|it| Some(it.window.as_ref()?.length));
        // A divided GPU that has no parts does no work.
        let covered = (lengths.collect::<Option<Vec<_>>>())
            .map(|it| it.into_iter().max().unwrap_or(sample.period));
        let Some(Sampled {
            gpu,
            devices,
            changes,
        }) = self.node.observe_sample(&mut sample, self.time.now)
        else {
            return;
        };
        self.follow(changes);
        self.books.count_sensors(gpu, &sample.sensors);
        let since = sample
            .at
            .since(self.sampled.insert(gpu, sample.at).unwrap_or(sample.at));
        let mut work = Vec::new();
        for device in devices {
            if let Some((evidence, end)) = &device.evidence {
                work.extend(self.book_work(gpu, evidence, *end));
                self.cover_held_time(evidence, sample.at);
            }
            for (&key, occupancy) in self.node.occupancies_on(device.key) {
                if let Some(bytes) = occupancy.memory.filter(|_| device.has_memory) {
                    self.books.note_memory(key, sample.at, bytes);
                    self.books
                        .post([attribute::memory_time(key, bytes, since, sample.period)]);
                }
            }
        }
        self.book_energy(gpu, &sample, covered, &work);
    }

    /// A MIG device that had no process at this sample or the previous one was idle, even where the driver measures none.
    fn find_idle_parts(&mut self, sample: &mut Sample) {
        for activity in sample
            .activities
            .iter_mut()
            .filter(|it| it.window.is_none())
        {
            let key = self.node.device_key(&activity.device);
            let Some(key) =
                key.filter(|it| self.node.device(*it).is_some_and(|it| it.mig().is_some()))
            else {
                continue;
            };
            if activity.contexts.as_ref().is_none_or(|it| !it.is_empty()) {
                self.empty.remove(&key);
            } else if let Some(since) = self
                .empty
                .insert(key, sample.at)
                .filter(|it| sample.at.since(*it) <= sample.period * 3)
            {
                activity.window = Some(Window {
                    end: sample.at,
                    length: sample.at.since(since),
                    ..Window::default()
                });
            }
        }
    }

    fn book_work(&mut self, gpu: DeviceKey, evidence: &Evidence, end: Moment) -> Vec<Division> {
        let divisions = attribute::divide_work(evidence);
        for division in &divisions {
            self.post_division(gpu, division);
            let charged = division.postings.iter().filter(|it| it.amount > 0);
            self.effects.work.extend(charged.filter_map(|it| {
                Some(Worked {
                    account: it.account,
                    engine: it.figure.engine()?,
                    amount: it.amount,
                    end,
                })
            }));
        }
        self.books.note_window(evidence.device, evidence.length);
        divisions
    }

    /// A window that tells who worked ends the wait of the time that was held up to `at`.
    fn cover_held_time(&mut self, evidence: &Evidence, at: Moment) {
        if !evidence.is_conclusive || evidence.length.is_zero() {
            return;
        }
        for (&key, occupancy) in self.node.occupancies_on(evidence.device) {
            let allocation = occupancy
                .allocation
                .as_ref()
                .or(occupancy.last_allocation.as_ref());
            let share = allocation.map_or(0.0, |allocation| allocation.share);
            let pending = self.pending.entry(key).or_default();
            // A sample that waited in a queue says nothing of the time since it was taken.
            let later = attribute::share_of(pending.until.since(at), share);
            let due = pending.nanoseconds.saturating_sub(later);
            pending.nanoseconds -= due;
            pending.was_measured = true;
            // Of the window, only the part before the owner left covers its time.
            let reach = evidence.length.saturating_sub(at.since(pending.until));
            self.books.post(attribute::cover(key, share, reach, due));
        }
    }

    fn book_energy(
        &mut self,
        gpu: DeviceKey,
        sample: &Sample,
        covered: Option<Duration>,
        work: &[Division],
    ) {
        let Some(reading) = sample.energy else { return };
        let meter = self.meters.get(&gpu).copied().unwrap_or_default();
        let (meter, division) = attribute::divide_energy(meter, gpu, reading, covered, work);
        self.meters.insert(gpu, meter);
        if meter.read_at() == Some(reading.0) {
            self.downtime.note_counter(gpu, sample.counter);
        }
        match division {
            Ok(division) => self.post_division(gpu, &division),
            Err(Jumped) => self.books.reject(1),
        }
    }

    fn post_division(&mut self, gpu: DeviceKey, division: &Division) {
        self.books.post_division(division);
        if [Figure::Busy, Figure::Energy].contains(&division.figure) {
            self.gpus.post(gpu, division.figure, division.total);
        }
    }
}
