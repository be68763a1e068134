//! Takes the checkpoint: what a crash at this moment must not lose.

use std::collections::BTreeMap;

use super::Core;
use crate::model::{
    AccountKey, Checkpoint, Date, Figure, Mark, Marked, OwnerKey, POD_UID, SLURM_JOB, Totals, label,
};
use crate::node;

impl Core {
    /// All time up to the calendar's must have been posted.
    pub(super) fn take_checkpoint(&self) -> Checkpoint {
        let (
            Core {
                node, books, gpus, ..
            },
            time,
        ) = (self, self.calendar.time());
        let date = Date::from(time.wall);
        let (mut open, mut marks) = (
            Vec::from_iter(gpus.records(date)),
            self.downtime.marks(gpus, time),
        );
        // After a crash the missing names never come, and the GPU's records must still add up.
        let mut nameless: BTreeMap<AccountKey, Totals> = BTreeMap::new();
        for (key, gathered) in books.nameless() {
            let nobody = node.gpu_of(key.device).account(OwnerKey::UNATTRIBUTED);
            nameless.entry(nobody).or_default().absorb(gathered);
        }
        for key in books.open_keys() {
            let info = node::info_of(node, key, time.now);
            let Some(mut record) = books.open_record(key, info.as_ref(), date) else {
                continue;
            };
            record
                .gained
                .absorb(nameless.remove(&key).unwrap_or_default());
            // After a crash, no window will come for the time since the last one.
            let pending = self.pending.get(&key).map(|it| it.nanoseconds);
            record
                .gained
                .extend([(Figure::Unmeasured, pending.filter(|it| *it > 0))]);
            let has_id = [POD_UID, SLURM_JOB]
                .iter()
                .any(|key| label(&record.labels, key).is_some());
            let share = node.occupancy(key).map_or(0.0, |it| it.share());
            if share > 0.0 && has_id {
                marks.push(Mark {
                    labels: record.labels.clone(),
                    time,
                    state: Marked::Share(share),
                });
            }
            open.push(record);
        }
        // A pod can hold a GPU before the first sample has opened the GPU's `unattributed` account.
        open.extend(nameless.into_iter().filter_map(|(key, gathered)| {
            Some(books.unattributed_record(node.device(key.device)?, gathered, date))
        }));
        let labels = open
            .iter_mut()
            .map(|it| &mut it.labels)
            .chain(marks.iter_mut().map(|it| &mut it.labels));
        labels.for_each(|it| self.site.stamp(it));
        Checkpoint {
            date,
            open,
            marks,
            is_of_this_boot: true,
        }
    }
}
