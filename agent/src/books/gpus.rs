//! The open record of each physical GPU, against which its accounts' records can be checked.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Date, Device, DeviceKey, Figure, Label, Record, Text, record_labels};

#[derive(Default)]
pub struct GpuRecords(BTreeMap<DeviceKey, Record>);

impl GpuRecords {
    /// Opens a record for each GPU that is new. Returns the last records of those that have gone.
    pub fn follow(
        &mut self,
        node: &Text,
        gpus: &[(DeviceKey, &Device)],
        date: Date,
    ) -> Vec<Record> {
        for (key, gpu) in gpus {
            self.0.entry(*key).or_insert_with(|| Record {
                labels: record_labels(node, gpu, None, None),
                start: date,
                ..Record::default()
            });
        }
        let gone = self
            .0
            .extract_if(.., |key, _| gpus.iter().all(|(gpu, _)| gpu != key));
        gone.map(|(_, record)| Record {
            end: date,
            ..record
        })
        .collect()
    }

    pub fn post(&mut self, gpu: DeviceKey, figure: Figure, amount: u64) {
        if let Some(record) = self.0.get_mut(&gpu) {
            record.gained.add(figure, amount);
        }
    }

    /// Books so many nanoseconds on each GPU. `held` says how many of them its accounts held.
    pub fn pass(&mut self, elapsed: u64, held: &BTreeMap<DeviceKey, u64>) {
        for (gpu, record) in &mut self.0 {
            let held = held.get(gpu).copied().unwrap_or(0);
            record.gained.add(Figure::Observed, elapsed);
            record
                .gained
                .add(Figure::Unallocated, elapsed.saturating_sub(held));
        }
    }

    pub fn labels(&self, gpu: DeviceKey) -> Option<&Arc<[Label]>> {
        self.0.get(&gpu).map(|record| &record.labels)
    }

    /// The open records, as they would be closed at `end`.
    pub fn records(&self, end: Date) -> impl Iterator<Item = Record> {
        self.0.values().map(move |record| Record {
            end,
            ..record.clone()
        })
    }

    pub fn restart(&mut self, start: Date) {
        for record in self.0.values_mut() {
            (record.start, record.gained) = (start, Default::default());
        }
    }
}
