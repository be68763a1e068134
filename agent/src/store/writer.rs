//! Answers the outbox's requests, one at a time. Any of them can block for as long as the disk does.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use gpuledger_bill::ledger::{Error, FileKind, Reader};
use rusqlite::Connection;
use tracing::{error, warn};
use uuid::{Builder, Uuid};

use super::database::Database;
use super::folder::{Folder, LedgerFile};
use super::machine::Machine;
use super::pruning::Pruner;
use super::settings::Settings;
use crate::model::{Number, Text, Time};
use crate::outbox::{Done, Opened, Reply, Request, Work};
use crate::text::printable;

/// A file of up to so many bytes is read through at each start. In a larger one, damage shows when its page is used.
const VERIFIED_BYTES: u64 = 16 << 20;

/// The log passes this many bytes only if a reader holds it up, or after a very large commit.
const LONGEST_LOG: u64 = 4 << 20;

pub struct Writer {
    settings: Settings,
    run: Uuid,
    /// Gives the IDs of new ledgers.
    random: fastrand::Rng,
    database: Option<Database>,
    file: Option<LedgerFile>,
    folder: Option<Folder>,
    pruner: Pruner,
    /// The GPUs of the ledger that was found, until they have been compared with this machine's.
    found_gpus: BTreeSet<Text>,
    /// Damage that has been found, while the file is still in its place.
    damage: Option<String>,
    /// Whether to read the file through at the next opening, whatever its size.
    is_suspect: bool,
}

fn new_id(random: &mut fastrand::Rng) -> Uuid {
    Builder::from_random_bytes(random.u128(..).to_be_bytes()).into_uuid()
}

impl Writer {
    pub fn new(settings: Settings, mut random: fastrand::Rng, time: Time) -> Writer {
        Writer {
            settings,
            run: new_id(&mut random),
            random,
            database: None,
            file: None,
            folder: None,
            pruner: Pruner::new(time),
            found_gpus: BTreeSet::new(),
            damage: None,
            is_suspect: false,
        }
    }

    pub fn answer(&mut self, request: Request, time: Time) -> Reply {
        let outcome = match request {
            Request::Open => self.open().map(Reply::Opened),
            Request::Work(work) if self.has_other_gpus(&work) => {
                let next = self.begin_own_ledger("other GPUs");
                next.map(|next| {
                    Reply::Opened(Opened {
                        next,
                        checkpoint: None,
                    })
                })
            }
            Request::Work(work) => self.work(work, time).map(Reply::Done),
        };
        outcome.unwrap_or_else(|error| self.fail(error))
    }

    fn open(&mut self) -> Result<Opened, Error> {
        self.database = None;
        let connection = match self.settings.folder.clone() {
            Some(path) => self.connect(&path)?,
            None => Database::create(Connection::open_in_memory()?, new_id(&mut self.random))?,
        };
        let (database, mut opened) =
            Database::open(connection, self.run, self.settings.boot.as_deref())?;
        if let Some(checkpoint) = &opened.checkpoint {
            self.pruner.resume(checkpoint.date);
        }
        let found = database.machine()?;
        self.database = Some(database);
        self.is_suspect = false;
        self.found_gpus = found.gpus;
        if let Some(node) = found.node.filter(|it| *it != self.settings.node) {
            opened.next = self.begin_own_ledger(&format!("the node {}", printable(&node)))?;
            opened.checkpoint.iter_mut().for_each(|it| it.marks.clear());
        }
        Ok(opened)
    }

    fn has_other_gpus(&mut self, work: &Work) -> bool {
        if self.found_gpus.is_empty() {
            return false;
        }
        let own = Machine::of(
            work.checkpoint
                .iter()
                .flat_map(|it| &it.open)
                .chain(&work.records),
        )
        .gpus;
        if !own.is_disjoint(&self.found_gpus) {
            self.found_gpus.clear();
        }
        !own.is_empty() && !self.found_gpus.is_empty()
    }

    fn begin_own_ledger(&mut self, owner: &str) -> Result<Number, Error> {
        let next = self
            .database
            .as_mut()
            .ok_or(Error::Replaced)?
            .begin_ledger(new_id(&mut self.random))?;
        self.found_gpus.clear();
        warn!(
            "the ledger in --state-dir is that of {owner}, as in a node image. Its records are kept, and this machine's get a ledger ID of their own"
        );
        Ok(next)
    }

    /// Locks the folder, and begins a new ledger in it if it has none or a damaged one.
    fn connect(&mut self, path: &Path) -> Result<Connection, Error> {
        let folder = match self.folder.take().filter(Folder::is_in_place) {
            Some(folder) => folder,
            None => Folder::lock(path, FileKind::Ledger)?,
        };
        let folder = &*self.folder.insert(folder);
        let exists = folder.file("").try_exists()?;
        if exists && self.damage.is_none() {
            // SQLite would take an empty file for a new database, and delete the log beside it.
            let verified = match fs::metadata(folder.file(""))?.len() {
                0 => Err(Error::Damaged("it is empty".into())),
                length if length <= VERIFIED_BYTES || self.is_suspect => {
                    Reader::open(&folder.file("")).and_then(|reader| reader.verify())
                }
                _ => Reader::open(&folder.file("")).map(drop),
            };
            match verified {
                Err(Error::Damaged(how)) => self.damage = Some(how),
                other => other?,
            }
        }
        if self.damage.is_some() || !exists {
            let aside = folder.set_aside()?;
            if let Some(how) = self.damage.take() {
                let file = folder.file("");
                error!(
                    "{} is damaged ({how}). It is kept as {}, and a new ledger begins",
                    file.display(),
                    aside.display()
                );
            }
            folder
                .make_ledger(|connection| Database::create(connection, new_id(&mut self.random)))?;
        }
        if let Err(error) = folder.make_private() {
            warn!("can't set the mode of {} to 0700: {error}", path.display());
        }
        let (file, connection) = folder.open_ledger()?;
        self.file = Some(file);
        Ok(connection)
    }

    fn work(&mut self, work: Work, time: Time) -> Result<Done, Error> {
        let database = self.database.as_mut().ok_or(Error::Replaced)?;
        let mut done = Done::default();
        if self.settings.folder.is_none() && !self.settings.delivers {
            return Ok(done);
        }
        self.file.iter().try_for_each(LedgerFile::check)?;
        if let Some((folder, file)) = self.folder.as_ref().zip(self.file.as_mut()) {
            folder.escape_stuck_reader(file, &mut database.connection, LONGEST_LOG);
        }
        // Pruning comes first, so that it can make room on a full disk.
        let pruned = self.pruner.prune(database, &self.settings, time);
        let written = pruned
            .map_err(Error::from)
            .and_then(|pruned| database.commit(&work).map(|()| pruned));
        self.file.iter_mut().for_each(LedgerFile::note_size);
        done.pruned = written?;
        if self.settings.delivers {
            done.fetched = database.undelivered(work.after, work.fetch)?;
            done.backlog = database.backlog()?;
        }
        Ok(done)
    }

    fn fail(&mut self, error: Error) -> Reply {
        // On a full disk the log's index could not be made again, and readers need it.
        // A ledger in memory could not be opened again at all.
        if !matches!(error, Error::Full) && self.settings.folder.is_some() {
            self.database = None;
        }
        // A `VACUUM` shortens a sound file too.
        self.is_suspect |= matches!(error, Error::Shortened);
        if let Error::Damaged(how) = &error {
            self.damage = Some(how.clone());
        }
        Reply::Failed {
            error,
            is_open: self.database.is_some(),
        }
    }
}
