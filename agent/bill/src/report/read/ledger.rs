//! The file of a ledger or of an archive.

use std::path::Path;
use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Context, Result};

use super::intake::Intake;
use crate::ledger::{Error, FileKind, Reader};
use crate::model::Date;
use crate::report::warnings::{Kind, length};

const PAGE: usize = 4096;

/// Says whether it has any record, in the period or not.
pub fn read(path: &Path, intake: &Intake) -> Result<bool> {
    let cant_read = || format!("can't read {}", path.display());
    let mut reader = Reader::open_copy(path).with_context(cant_read)?;
    let is_archive = reader.kind == FileKind::Archive;
    // The first format's files are left alone, as nothing in them tells a clean stop from a copy.
    let lacks_log = reader.lacks_log && (is_archive || reader.version > 1);
    // An archive has an outline of the other periods, and a ledger has only their records.
    let period = if is_archive {
        intake.period.clone()
    } else {
        Date::ALL
    };
    let (sender, pages) = sync_channel(1);
    thread::spawn(move || {
        loop {
            let page = reader.next_page(&period, PAGE);
            let is_last = !page.as_ref().is_ok_and(|it| !it.is_last);
            if sender.send(page).is_err() || is_last {
                break;
            }
        }
    });
    let mut has_records = false;
    for page in pages {
        let page = match page {
            Err(Error::Damaged(fault)) => {
                intake.warn(
                    Kind::Damaged,
                    0,
                    format!("{} can't be read to its end: {fault}", path.display()),
                );
                break;
            }
            page => page.with_context(cant_read)?,
        };
        let open = page.records.iter().filter(|it| it.record.number.is_none());
        let open = open.map(|it| it.record.end).filter(|_| !is_archive);
        let heard = page.overview.members.iter().filter_map(|it| it.heard);
        let last = open
            .chain(heard)
            .chain((is_archive && page.is_last).then_some(Date(0)))
            .max();
        if let Some(last) = last.filter(|it| lacks_log && *it < intake.period.end) {
            let since = length(intake.places.query.now.0.saturating_sub(last.0));
            let message = format!(
                "{} was copied without its -wal while it was in use, and lacks what came after {last}: up to {since}",
                path.display()
            );
            intake.warn(Kind::Unclosed, 0, message);
        }
        has_records |= !page.records.is_empty() || !page.overview.outlines.is_empty();
        intake.add_page(page)?;
    }
    Ok(has_records)
}
