//! Removes the records that are too old, or too many.

use std::time::{Duration, Instant, SystemTime};

use rusqlite::{Connection, Result};
use tracing::{info, warn};

use super::rows::{LabelIds, Unsigned, signed};
use super::settings::Settings;
use crate::model::Date;

pub struct Pruner {
    started: (Instant, SystemTime),
    /// When to look for old records again.
    due: Instant,
}

impl Pruner {
    pub fn new() -> Pruner {
        let now = Instant::now();
        Pruner {
            started: (now, SystemTime::now()),
            due: now,
        }
    }

    /// Counts age from the previous run's last checkpoint, as the clock may be wrong from the start.
    pub fn resume(&mut self, checkpoint: Date) {
        if checkpoint > Date::default() {
            self.started.1 = self.started.1.min(checkpoint.into());
        }
    }

    /// Returns how many records went early: for want of room, or before a collector had them.
    pub fn prune(
        &mut self,
        connection: &Connection,
        ids: &LabelIds,
        settings: &Settings,
    ) -> Result<u64> {
        let mut dropped = 0;
        if self.due <= Instant::now() {
            // Finding the labels that are no longer used reads every record, so it is done seldom.
            self.due = Instant::now() + (settings.retention / 4).min(Duration::from_secs(3600));
            // A clock that is set far ahead by mistake must not empty the ledger.
            let now = SystemTime::now().min(self.started.1 + self.started.0.elapsed());
            let oldest = Date::from(now.checked_sub(settings.retention).unwrap_or(now));
            // Only the first records go, which leaves no gap.
            let old = "SELECT sequence FROM records WHERE sequence < coalesce(
                (SELECT sequence FROM records WHERE end_time >= ? ORDER BY sequence LIMIT 1), 1 << 62)";
            let (removed, undelivered) = remove(connection, ids, old, oldest.0)?;
            if removed > 0 {
                info!(
                    "removed {removed} records that ended before {oldest}, which is past --retention"
                );
            }
            dropped += if settings.delivers { undelivered } else { 0 };
        }
        while used_bytes(connection)? > settings.limit {
            let Unsigned(count) =
                connection.query_one("SELECT count(*) / 20 + 1 FROM records", [], |row| {
                    row.get(0)
                })?;
            let delivered = "SELECT sequence FROM records WHERE sequence NOT IN undelivered ORDER BY sequence LIMIT ?";
            let removed = match remove(connection, ids, delivered, count)?.0 {
                0 => {
                    remove(
                        connection,
                        ids,
                        "SELECT sequence FROM records ORDER BY sequence LIMIT ?",
                        count,
                    )?
                    .0
                }
                removed => removed,
            };
            if removed == 0 {
                break;
            }
            warn!(
                "removed {removed} of the oldest records, because the ledger is past --state-limit"
            );
            dropped += removed;
        }
        Ok(dropped)
    }
}

fn used_bytes(connection: &Connection) -> Result<u64> {
    let pragma = |query: &str| {
        connection
            .prepare_cached(query)?
            .query_one([], |row| row.get(0))
            .map(|Unsigned(value)| value)
    };
    Ok(
        pragma("PRAGMA page_count")?.saturating_sub(pragma("PRAGMA freelist_count")?)
            * pragma("PRAGMA page_size")?,
    )
}

/// Removes the records whose numbers a query gives. Returns how many, and how many of them were undelivered.
fn remove(connection: &Connection, ids: &LabelIds, query: &str, value: u64) -> Result<(u64, u64)> {
    let transaction = connection.unchecked_transaction()?;
    let removed = transaction.execute(
        &format!("DELETE FROM records WHERE sequence IN ({query})"),
        [signed(value)],
    )?;
    if removed == 0 {
        return Ok((0, 0));
    }
    let undelivered = transaction.execute(
        "DELETE FROM undelivered WHERE sequence NOT IN (SELECT sequence FROM records)",
        [],
    )?;
    let unused = "DELETE FROM labels WHERE id NOT IN (SELECT labels FROM records UNION ALL SELECT labels FROM open_records
        UNION ALL SELECT labels FROM marks UNION ALL SELECT value FROM json_each(?))";
    transaction.execute(unused, [ids.in_use()])?;
    // It gives back one page for each row that is read.
    transaction
        .prepare("PRAGMA incremental_vacuum")?
        .query_map([], |_| Ok(()))?
        .collect::<Result<()>>()?;
    transaction.commit()?;
    Ok((removed as u64, undelivered as u64))
}
