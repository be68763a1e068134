//! The open record of each physical GPU, against which its accounts' records can be checked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{
    Date, Device, DeviceKey, Figure, Label, Record, Text, Time, nanos, record_labels,
};

pub struct GpuRecords {
    open: BTreeMap<DeviceKey, Record>,
    interval: Duration,
    /// Whether the ledger has watched the GPUs since the machine booted.
    pub has_seen_this_boot: bool,
}

impl GpuRecords {
    pub fn new(interval: Duration) -> GpuRecords {
        GpuRecords {
            open: BTreeMap::new(),
            interval,
            has_seen_this_boot: false,
        }
    }

    /// Opens a record for each GPU that is new. Returns the last records of those that have gone, and for each
    /// new one a record without length. If the node dies within the hour, only that says that it was there.
    pub fn follow(
        &mut self,
        node: &Text,
        gpus: &[(DeviceKey, &Device)],
        time: Time,
    ) -> Vec<Record> {
        let (date, mut closed) = (time.wall.into(), Vec::new());
        for (key, gpu) in gpus {
            self.open.entry(*key).or_insert_with(|| {
                let mut record = Record {
                    labels: record_labels(node, gpu, None, None),
                    start: date,
                    end: date,
                    ..Record::default()
                };
                record
                    .gained
                    .add(Figure::RecordInterval, nanos(self.interval));
                let mut first = record.clone();
                let uptime = (!self.has_seen_this_boot).then_some(time.now.0.as_secs());
                first.gained.extend([
                    (Figure::Observed, Some(0)),
                    (Figure::Unallocated, Some(0)),
                    (Figure::Uptime, uptime),
                ]);
                closed.push(first);
                record
            });
        }
        for (_, mut record) in self
            .open
            .extract_if(.., |key, _| gpus.iter().all(|(gpu, _)| gpu != key))
        {
            record.gained.add(Figure::OwnersAtStop, 0);
            closed.push(Record {
                end: date,
                ..record
            });
        }
        closed
    }

    pub fn post(&mut self, gpu: DeviceKey, figure: Figure, amount: u64) {
        if let Some(record) = self.open.get_mut(&gpu) {
            record.gained.add(figure, amount);
        }
    }

    /// Books so many nanoseconds on each GPU. `held` says how many of them its accounts held.
    pub fn pass(&mut self, elapsed: u64, held: &BTreeMap<DeviceKey, u64>, has_unresolved: bool) {
        for (gpu, record) in &mut self.open {
            let held = held.get(gpu).copied().unwrap_or(0);
            record.gained.extend([
                (Figure::Observed, Some(elapsed)),
                (Figure::Unresolved, has_unresolved.then_some(elapsed)),
            ]);
            record
                .gained
                .add(Figure::Unallocated, elapsed.saturating_sub(held));
        }
    }

    /// So many nanoseconds that were booked as unallocated have turned out to be held.
    pub fn allocate(&mut self, gpu: DeviceKey, held: u64) {
        if let Some(record) = self.open.get_mut(&gpu) {
            record.gained.take_off(Figure::Unallocated, Some(held));
        }
    }

    pub fn start(&self, gpu: DeviceKey) -> Option<Date> {
        self.open.get(&gpu).map(|record| record.start)
    }

    pub fn labels(&self, gpu: DeviceKey) -> Option<&Arc<[Label]>> {
        self.open.get(&gpu).map(|record| &record.labels)
    }

    /// The open records, as they would be closed at `end`.
    pub fn records(&self, end: Date) -> impl Iterator<Item = Record> {
        self.open.values().map(move |record| Record {
            end,
            ..record.clone()
        })
    }

    /// `end` is where the previous records ended, which is earlier than `start` if the clock was set forward.
    pub fn restart(&mut self, end: Date, start: Date) {
        let skipped = (start > end).then(|| (start.0 - end.0).div_ceil(1000));
        for record in self.open.values_mut() {
            record.start = start;
            record.gained = Default::default();
            record.gained.extend([
                (Figure::RecordInterval, Some(nanos(self.interval))),
                (Figure::Skipped, skipped),
            ]);
        }
    }
}
