//! A ledger's file.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::intake::Intake;
use crate::ledger::{Error, Reader};
use crate::model::{LEDGER_ID, Label, Text, label};
use crate::report::entry::{Entry, Id, Subject};
use crate::report::warnings::Kind;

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
        entries.push(Entry {
            id: (record.number).map_or(Id::Open, |it| Id::Sequence(it.sequence)),
            subject: subject.clone(),
            start: record.start,
            end: record.end,
            figures: record.gained,
        });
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
