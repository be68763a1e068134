//! The statements that write an archive's file. Each call is one transaction, and can block.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpuledger_bill::ledger::rows::{self, Json, signed};
use gpuledger_bill::ledger::{Error, FileKind, Page, Stored};
use ring::digest::{SHA256, digest};
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params, params_from_iter};
use uuid::Uuid;

use crate::model::{DAY_MS, DEVICE_ID, Date, Figure, Label, NODE_NAME, Outline, Text, label};
use crate::store::{Folder, LedgerFile};

/// A copy of a large archive is dear, so its log may grow to so many bytes behind a suspended reader.
const LONGEST_LOG: u64 = 256 << 20;

pub struct Shelf {
    connection: Connection,
    file: LedgerFile,
    folder: Folder,
}

/// A node that is there now.
#[derive(Clone, Debug)]
pub struct Listed {
    /// Its name in Kubernetes, or else its agent's address.
    pub id: Text,
    /// Whether a bill lacks something if it is never heard.
    pub has_gpus: bool,
}

impl Shelf {
    pub fn open(path: &Path) -> Result<Shelf, Error> {
        let folder = Folder::lock(path, FileKind::Archive)?;
        if !folder.file("").try_exists()? {
            folder.set_aside()?;
            folder.make_ledger(|mut connection| {
                FileKind::Archive
                    .migrate(&mut connection)
                    .map(|()| connection)
            })?;
        }
        // A volume's root may belong to another user. The file's own mode then keeps the records private.
        folder.make_private().ok();
        let (file, mut connection) = folder.open_ledger()?;
        FileKind::Archive.migrate(&mut connection)?;
        connection.execute_batch("PRAGMA cache_size = -4096")?;
        Ok(Shelf {
            connection,
            file,
            folder,
        })
    }

    pub fn file(&self) -> PathBuf {
        self.folder.file("")
    }

    /// Moves SQLite's log into the file, and marks the file as one that needs no log.
    pub fn close(&mut self) -> Result<(), Error> {
        Ok(self
            .connection
            .execute_batch("PRAGMA journal_mode = DELETE")?)
    }

    /// Notes that a member's agent is there, and gives no records.
    pub fn note_refusal(&mut self, id: &str, now: Date) -> Result<(), Error> {
        let mut update = self
            .connection
            .prepare_cached("UPDATE members SET refused = ? WHERE id = ?")?;
        Ok(update.execute(params![signed(now.0), id]).map(drop)?)
    }

    /// Notes which nodes have come and gone. A node that comes back under its name is a new member.
    pub fn call_roll(&mut self, listed: &[Listed], now: Date) -> Result<(), Error> {
        let transaction = self.connection.transaction()?;
        let ids = serde_json::json!(Vec::from_iter(listed.iter().map(|it| &it.id))).to_string();
        let leave = "UPDATE OR REPLACE members SET gone = ?1, id = id || ' ' || ?1 WHERE gone IS NULL AND id NOT IN (SELECT value FROM json_each(?2))";
        transaction
            .prepare_cached(leave)?
            .execute(params![signed(now.0), ids])?;
        for node in listed.iter().filter(|it| it.has_gpus) {
            let join = "INSERT OR IGNORE INTO members (id, node, since) VALUES (?1, ?1, ?2)";
            transaction
                .prepare_cached(join)?
                .execute(params![node.id, signed(now.0)])?;
        }
        Ok(transaction.commit()?)
    }

    /// What to ask a member's agent for next.
    pub fn cursor(&self, id: &str) -> Result<String, Error> {
        let mut query = self
            .connection
            .prepare_cached("SELECT coalesce(cursor, '') FROM members WHERE id = ?")?;
        Ok(query
            .query_one([id], |row| row.get(0))
            .optional()?
            .unwrap_or_default())
    }

    /// Stores a member's page and its cursor. With `only_own`, it takes no record that names another node.
    /// Returns how many closed records were new.
    pub fn store(
        &mut self,
        id: &str,
        mut page: Page,
        only_own: bool,
        now: Date,
    ) -> Result<usize, Error> {
        self.file.check()?;
        self.folder
            .escape_stuck_reader(&mut self.file, &mut self.connection, LONGEST_LOG);
        let node = if only_own { id } else { &page.node };
        page.records.retain(|it| {
            !only_own || label(&it.record.labels, NODE_NAME).is_some_and(|it| **it == *id)
        });
        let transaction = self.connection.transaction()?;
        let mut by_ledger = BTreeMap::<Uuid, Vec<&Stored>>::new();
        for stored in &page.records {
            by_ledger.entry(stored.ledger).or_default().push(stored);
        }
        let mut added = 0;
        for (ledger, records) in by_ledger {
            added += store_ledger(&transaction, ledger, &records, page.is_last)?;
        }
        let heard =
            "INSERT INTO members (id, node, since, heard, cursor) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT DO UPDATE SET node = ?2, heard = coalesce(?4, heard), cursor = ?5";
        let values = params![
            id,
            node,
            signed(now.0),
            page.is_last.then_some(signed(now.0)),
            page.cursor
        ];
        transaction.prepare_cached(heard)?.execute(values)?;
        transaction.commit()?;
        self.file.note_size();
        Ok(added)
    }
}

fn store_ledger(
    connection: &Connection,
    uuid: Uuid,
    records: &[&Stored],
    is_last: bool,
) -> Result<usize, Error> {
    let mut find = connection.prepare_cached("SELECT id, outline FROM ledgers WHERE uuid = ?")?;
    let (ledger, Json::<Outline>(mut outline)) = match find
        .query_one([uuid.to_string()], |row| row.try_into())
        .optional()?
    {
        Some(known) => known,
        None => {
            let outline = Outline {
                ledger: uuid.to_string().into(),
                ..Outline::default()
            };
            let mut insert =
                connection.prepare_cached("INSERT INTO ledgers (uuid, outline) VALUES (?, ?)")?;
            (
                insert.insert([uuid.to_string(), serde_json::json!(outline).to_string()])?,
                Json(outline),
            )
        }
    };
    close_open_records(connection, ledger, records, is_last)?;
    let mut closed = connection.prepare_cached(&rows::insert(
        connection,
        "records",
        "day, ledger, sequence, digest,",
    )?)?;
    let mut open =
        connection.prepare_cached(&rows::insert(connection, "open_records", "ledger,")?)?;
    let (mut labels, mut added) = (HashMap::new(), 0);
    for stored @ Stored { record, .. } in records {
        let id = match labels.get(&Arc::as_ptr(&record.labels)) {
            Some(id) => *id,
            None => labels_id(connection, &record.labels)?,
        };
        labels.insert(Arc::as_ptr(&record.labels), id);
        let values = rows::values(id, record);
        let Some(number) = record.number else {
            open.execute(params_from_iter([ledger.into()].into_iter().chain(values)))?;
            continue;
        };
        let key = [
            signed(record.start.0 / DAY_MS),
            ledger,
            signed(number.sequence),
            (stored.digest() as i32).into(),
        ];
        added += closed.execute(params_from_iter(
            key.map(Value::from).into_iter().chain(values),
        ))?;
        outline.add(record);
    }
    if added > 0 {
        let mut update =
            connection.prepare_cached("UPDATE ledgers SET outline = ? WHERE id = ?")?;
        update.execute(params![serde_json::json!(outline).to_string(), ledger])?;
    }
    Ok(added)
}

/// Removes the checkpoints that these records go on from. The open records of one checkpoint have one end.
///
/// A GPU's own record shows that, if it has the start of that GPU's open record and ends no earlier. A clone or
/// a restored ledger has no such record, and the checkpoint then stays, as nothing else has its time.
fn close_open_records(
    connection: &Connection,
    ledger: i64,
    records: &[&Stored],
    is_last: bool,
) -> rusqlite::Result<()> {
    let mut close = connection.prepare_cached(
        r#"DELETE FROM open_records WHERE ledger = ?1 AND end_time IN (
            SELECT end_time FROM open_records JOIN labels ON id = labels
            WHERE ledger = ?1 AND record_interval IS NOT NULL AND start_time = ?2 AND end_time <= ?3 AND json ->> '$."hw.id"' = ?4)"#,
    )?;
    for Stored { record, .. } in records
        .iter()
        .filter(|it| it.record.gained.get(Figure::RecordInterval).is_some())
    {
        close.execute(params![
            ledger,
            signed(record.start.0),
            signed(record.end.0),
            label(&record.labels, DEVICE_ID)
        ])?;
    }
    if is_last {
        let without_gpu = "DELETE FROM open_records WHERE ledger = ?1 AND end_time NOT IN (
            SELECT end_time FROM open_records WHERE ledger = ?1 AND record_interval IS NOT NULL)";
        connection.prepare_cached(without_gpu)?.execute([ledger])?;
    }
    Ok(())
}

/// Tenants choose some labels, so the digest by which a set of them is found must be one that they can't steer.
fn labels_id(connection: &Connection, labels: &[Label]) -> rusqlite::Result<i64> {
    let json = rows::labels_json(labels);
    let hash = digest(&SHA256, json.as_bytes());
    let hash = &hash.as_ref()[..16];
    let mut find = connection.prepare_cached("SELECT id FROM labels WHERE digest = ?")?;
    match find.query_one([hash], |row| row.get(0)).optional()? {
        Some(id) => Ok(id),
        None => connection
            .prepare_cached("INSERT INTO labels (json, digest) VALUES (?, ?)")?
            .insert(params![json, hash]),
    }
}
