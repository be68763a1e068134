//! A ledger's file.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::intake::Intake;
use crate::model::{BUSY, GpuEngine, LEDGER_ID, Label, Quantity, Record, Text, label};
use crate::report::entry::{Entry, Figures, Id, Subject};
use crate::report::warnings::Kind;
use crate::store::{Error, Reader};

const BATCH: usize = 1024;

/// Says whether it has any record, in the period or not.
pub fn read(path: &Path, intake: &Intake) -> Result<bool> {
    let cant_read = || format!("can't read {}", path.display());
    let mut reader = Reader::open_copy(path).with_context(cant_read)?;
    let ledger: Text = reader.ledger.to_string().into();
    let describe = |labels: &[Label]| {
        let label = |key: &str| match key {
            LEDGER_ID => Some(&*ledger),
            _ => label(labels, key).map(|it| &**it),
        };
        Arc::new(Subject::new(&intake.query, &label))
    };
    let (mut entries, mut added, before) = (Vec::new(), Ok(()), intake.count());
    let numbers = reader.scan(&intake.query.period(), describe, |subject, record| {
        entries.push(entry(subject.clone(), &record));
        if entries.len() == BATCH {
            added = intake.add(&entries);
            entries.clear();
        }
        if added.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    added?;
    intake.add(&entries)?;
    let numbers = match numbers {
        Err(Error::Damaged(fault)) => {
            let message = format!("{} can't be read to its end: {fault}", path.display());
            intake.warn(Kind::Damaged, 0, message);
            Vec::new()
        }
        numbers => numbers.with_context(cant_read)?,
    };
    let has_records = intake.count() > before || !numbers.is_empty();
    intake
        .tally()
        .ledger(&Some(ledger), &None)
        .note_numbers(numbers);
    Ok(has_records)
}

fn entry(subject: Arc<Subject>, record: &Record) -> Entry {
    let get = |quantity: Quantity| record.gained.get(quantity);
    let figures = match subject.is_of_account {
        true => Figures {
            held: get(Quantity::Held),
            unmeasured: get(Quantity::Unmeasured),
            bridged: get(Quantity::Bridged),
            busy: get(BUSY),
            encoder: get(Quantity::Work(GpuEngine::Encoder)),
            decoder: get(Quantity::Work(GpuEngine::Decoder)),
            energy: get(Quantity::Energy),
            memory_peak: record.memory_peak,
            memory_time: get(Quantity::MemoryTime),
            device_memory: record.device_memory,
            ..Figures::default()
        },
        // Its busy time and energy are the sums of its accounts'.
        false => Figures {
            observed: get(Quantity::Observed),
            unallocated: get(Quantity::Unallocated),
            ..Figures::default()
        },
    };
    Entry {
        id: record
            .number
            .map_or(Id::Open, |it| Id::Sequence(it.sequence)),
        subject,
        start: record.start,
        end: record.end,
        figures,
    }
}
