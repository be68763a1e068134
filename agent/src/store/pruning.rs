//! Removes the records that are too old, or too many.

use std::time::{Duration, SystemTime};

use gpuledger_bill::ledger::rows::{Unsigned, signed};
use rusqlite::{Connection, Result};
use tracing::{info, warn};

use super::database::Database;
use super::settings::Settings;
use crate::model::{Date, Moment, Time};
use crate::outbox::MAX_IN_MEMORY;

pub struct Pruner {
    started: Time,
    /// When to look for old records again.
    due: Moment,
}

impl Pruner {
    pub fn new(started: Time) -> Pruner {
        Pruner {
            started,
            due: started.now,
        }
    }

    /// Counts age from the previous run's last checkpoint, as the clock may be wrong from the start.
    pub fn resume(&mut self, checkpoint: Date) {
        if checkpoint > Date::default() {
            self.started.wall = self.started.wall.min(SystemTime::from(checkpoint));
        }
    }

    /// Returns how many records went early: for want of room, or before a collector had them.
    pub fn prune(
        &mut self,
        database: &mut Database,
        settings: &Settings,
        time: Time,
    ) -> Result<u64> {
        if settings.folder.is_none() {
            return prune_memory(database);
        }
        let connection = &database.connection;
        let mut dropped = 0;
        if self.due <= time.now {
            // Finding the labels that are no longer used reads every record, so it is done seldom.
            self.due = time.now + (settings.retention / 4).min(Duration::from_secs(3600));
            // A clock that is set far ahead by mistake must not empty the ledger.
            let now = time
                .wall
                .min(self.started.wall + time.now.since(self.started.now));
            let oldest = Date::from(now.checked_sub(settings.retention).unwrap_or(now));
            // Only the first records go, which leaves no gap.
            let old = "SELECT sequence FROM records WHERE sequence < coalesce(
                (SELECT sequence FROM records WHERE end_time >= ? ORDER BY sequence LIMIT 1), 1 << 62)";
            let (removed, undelivered) = remove(database, old, oldest.0)?;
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
            let removed = match remove(database, delivered, count)?.0 {
                0 => {
                    remove(
                        database,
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

/// A ledger in memory keeps only the newest undelivered records.
fn prune_memory(database: &mut Database) -> Result<u64> {
    database.label_ids.age();
    let others = "SELECT sequence FROM records WHERE sequence NOT IN (SELECT sequence FROM undelivered ORDER BY sequence DESC LIMIT ?)";
    let (_, undelivered) = remove(database, others, MAX_IN_MEMORY as u64)?;
    if undelivered > 0 {
        warn!(
            "removed {undelivered} records that were waiting in memory for the collector, though the counters still have their usage; --state-dir would keep them"
        );
    }
    Ok(undelivered)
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
fn remove(database: &Database, query: &str, value: u64) -> Result<(u64, u64)> {
    let transaction = database.connection.unchecked_transaction()?;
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
    transaction.execute(unused, [database.label_ids.in_use()])?;
    // It gives back one page for each row that is read.
    transaction
        .prepare("PRAGMA incremental_vacuum")?
        .query_map([], |_| Ok(()))?
        .collect::<Result<()>>()?;
    transaction.commit()?;
    Ok((removed as u64, undelivered as u64))
}
