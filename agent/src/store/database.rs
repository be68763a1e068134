//! The statements that write a ledger.

use gpuledger_bill::ledger::rows::{self, Id, LabelIds, Unsigned, signed};
use gpuledger_bill::ledger::{Eras, Error, FileKind};
use rusqlite::{Connection, OptionalExtension, params};
use uuid::Uuid;

use super::machine::Machine;
use crate::model::{Checkpoint, Date, Number, Record};
use crate::outbox::{Backlog, Opened, Work};

pub struct Database {
    pub connection: Connection,
    pub label_ids: LabelIds,
    eras: Eras,
    run: Uuid,
    /// Whether the file itself, without SQLite's log, has had open records of this run.
    shows_run: bool,
}

impl Database {
    /// Makes an empty database into an empty ledger.
    pub fn create(mut connection: Connection, id: Uuid) -> Result<Connection, Error> {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        FileKind::Ledger.migrate(&mut connection)?;
        connection.execute(
            "INSERT INTO ledger (id, next_sequence) VALUES (?, 1)",
            [id.to_string()],
        )?;
        Ok(connection)
    }

    /// Opens the ledger for this `run`, and closes the records that another left open.
    pub fn open(
        mut connection: Connection,
        run: Uuid,
        boot: Option<&str>,
    ) -> Result<(Database, Opened), Error> {
        FileKind::Ledger.migrate(&mut connection)?;
        let transaction = connection.transaction()?;
        let query =
            "SELECT id, max(next_sequence, (SELECT coalesce(max(sequence), 0) + 1 FROM records)),
            checkpoint_time, run IS ?, coalesce(boot_id = ?, 0) FROM ledger";
        let (Id(ledger), Unsigned(mut sequence), Unsigned(date), is_this_run, is_this_boot): (
            _,
            _,
            _,
            bool,
            bool,
        ) = transaction.query_one(query, params![run.to_string(), boot], |row| row.try_into())?;
        let (mut checkpoint, mut label_ids) = (None, LabelIds::default());
        if !is_this_run {
            let mut open = rows::open(&transaction)?;
            for record in &mut open {
                record.number = Some(Number { ledger, sequence });
                sequence += 1;
            }
            rows::insert_records(&transaction, &mut label_ids, &open)?;
            transaction.execute("DELETE FROM open_records", [])?;
            transaction.execute("DELETE FROM marks WHERE NOT ?", [is_this_boot])?;
            let claim = "UPDATE ledger SET next_sequence = ?, run = ?, boot_id = ?";
            transaction.execute(claim, params![signed(sequence), run.to_string(), boot])?;
            checkpoint = Some(Checkpoint {
                date: Date(date),
                open,
                marks: rows::marks(&transaction)?,
                is_of_this_boot: is_this_boot,
            });
        }
        transaction.commit()?;
        let database = Database {
            eras: Eras::read(&connection, u32::MAX)?,
            connection,
            label_ids,
            run,
            shows_run: false,
        };
        Ok((
            database,
            Opened {
                next: Number { ledger, sequence },
                checkpoint,
            },
        ))
    }

    /// Stores numbered records, the checkpoint that follows them, and acknowledgements: all or none.
    pub fn commit(&mut self, work: &Work) -> Result<(), Error> {
        let Work {
            records,
            checkpoint,
            delivered,
            ..
        } = work;
        // After a failure these are not put back, as their rows may have been rolled back.
        let mut ids = std::mem::take(&mut self.label_ids);
        let transaction = self.connection.transaction()?;
        // A lock on a folder doesn't reach another host.
        if !transaction
            .prepare_cached("SELECT run IS ? FROM ledger")?
            .query_one([self.run.to_string()], |row| row.get(0))?
        {
            return Err(Error::Locked);
        }
        if !records.is_empty() {
            rows::insert_records(&transaction, &mut ids, records)?;
        }
        if let Some(checkpoint) = checkpoint {
            for table in ["DELETE FROM open_records", "DELETE FROM marks"] {
                transaction.prepare_cached(table)?.execute([])?;
            }
            rows::insert_records(&transaction, &mut ids, &checkpoint.open)?;
            rows::insert_marks(&transaction, &mut ids, &checkpoint.marks)?;
            ids.age();
            let next = records
                .last()
                .and_then(|record| record.number)
                .map_or(0, |last| last.sequence + 1);
            let update =
                "UPDATE ledger SET next_sequence = max(next_sequence, ?), checkpoint_time = ?";
            transaction
                .prepare_cached(update)?
                .execute([next, checkpoint.date.0].map(signed))?;
        }
        for key in delivered.iter().filter_map(|it| self.eras.key(*it)) {
            transaction
                .prepare_cached("DELETE FROM undelivered WHERE sequence = ?")?
                .execute([key])?;
        }
        transaction.commit()?;
        self.label_ids = ids;
        // A copy of the file alone must never pass for that of an agent which has stopped.
        if !self.shows_run && checkpoint.as_ref().is_some_and(|it| !it.open.is_empty()) {
            self.shows_run = self
                .connection
                .execute_batch("PRAGMA wal_checkpoint(PASSIVE)")
                .is_ok();
        }
        Ok(())
    }

    /// The first `most` undelivered records past a number.
    pub fn undelivered(&self, after: Option<Number>, most: usize) -> Result<Vec<Record>, Error> {
        let rest = "WHERE sequence IN (SELECT sequence FROM undelivered WHERE sequence > ? ORDER BY sequence LIMIT ?) ORDER BY sequence";
        let after = after.and_then(|it| self.eras.key(it)).unwrap_or(i64::MIN);
        Ok(rows::closed(
            &self.connection,
            &self.eras,
            rest,
            [after, most as i64],
        )?)
    }

    /// The machine that the present ledger's last records are of.
    pub fn machine(&self) -> Result<Machine, Error> {
        let last = rows::closed(
            &self.connection,
            &self.eras,
            "WHERE sequence > 0 ORDER BY sequence DESC LIMIT 1000",
            [],
        )?;
        Ok(Machine::of(&last))
    }

    /// Keeps the records under their ledger's ID, and begins a ledger with a new one.
    pub fn begin_ledger(&mut self, id: Uuid) -> Result<Number, Error> {
        let transaction = self.connection.transaction()?;
        transaction.execute_batch(
            "INSERT INTO former_ledgers SELECT id, 0 FROM ledger;
            UPDATE former_ledgers SET shift = shift - (SELECT next_sequence - 1 FROM ledger);
            UPDATE records SET sequence = sequence - (SELECT next_sequence - 1 FROM ledger);
            UPDATE undelivered SET sequence = sequence - (SELECT next_sequence - 1 FROM ledger);
            DELETE FROM marks",
        )?;
        transaction.execute(
            "UPDATE ledger SET id = ?, next_sequence = 1",
            [id.to_string()],
        )?;
        transaction.commit()?;
        self.eras = Eras::read(&self.connection, u32::MAX)?;
        Ok(Number {
            ledger: id,
            sequence: 1,
        })
    }

    pub fn backlog(&self) -> Result<Option<Backlog>, Error> {
        let query = "SELECT (SELECT count(*) FROM undelivered), end_time FROM records WHERE sequence = (SELECT min(sequence) FROM undelivered)";
        let found = self
            .connection
            .prepare_cached(query)?
            .query_one([], |row| row.try_into())
            .optional()?;
        Ok(found.map(|(Unsigned(count), Unsigned(end))| Backlog {
            count,
            since: Date(end),
        }))
    }
}
