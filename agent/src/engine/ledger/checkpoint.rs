//! Takes the checkpoint: what a crash at this moment must not lose.

use std::collections::BTreeMap;

use super::downtime::Downtime;
use crate::books::{Books, GpuRecords};
use crate::model::{
    AccountKey, Checkpoint, Date, Mark, Marked, OwnerKey, POD_UID, Quantity, SLURM_JOB, Time,
    Totals, label,
};
use crate::node::{self, Node};

/// All time up to `time` must have been posted.
pub fn take(
    node: &Node,
    books: &Books,
    gpus: &GpuRecords,
    downtime: &Downtime,
    time: Time,
) -> Checkpoint {
    let date = Date::from(time.wall);
    let (mut open, mut marks): (Vec<_>, _) =
        (gpus.records(date).collect(), downtime.marks(gpus, time));
    // After a crash the missing names never come, and the GPU's records must still add up.
    let mut nameless: BTreeMap<AccountKey, Totals> = BTreeMap::new();
    for (key, gathered) in books.nameless() {
        let nobody = node.gpu_of(key.device).account(OwnerKey::UNATTRIBUTED);
        nameless.entry(nobody).or_default().absorb(gathered);
    }
    for (key, occupancy) in node.occupancies() {
        let info = node::info_of(node, key, time.now);
        let Some(mut record) = books.open_record(key, info.as_ref(), date) else {
            continue;
        };
        record
            .gained
            .absorb(nameless.remove(&key).unwrap_or_default());
        // After a crash, no window will come for the time since the last one.
        if occupancy.unsettled > 0 {
            record.gained.add(Quantity::Unmeasured, occupancy.unsettled);
        }
        let has_id = [POD_UID, SLURM_JOB]
            .iter()
            .any(|key| label(&record.labels, key).is_some());
        if occupancy.share() > 0.0 && has_id {
            let (labels, state) = (record.labels.clone(), Marked::Share(occupancy.share()));
            marks.push(Mark {
                labels,
                time,
                state,
            });
        }
        open.push(record);
    }
    // A pod can hold a GPU before its first sample has opened that account.
    open.extend(nameless.into_iter().filter_map(|(key, gathered)| {
        Some(books.unattributed_record(node.device(key.device)?, gathered, date))
    }));
    Checkpoint { date, open, marks }
}
