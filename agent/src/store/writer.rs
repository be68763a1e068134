//! Answers the outbox's requests, one at a time. Any of them can block for as long as the disk does.

use std::fs;
use std::path::Path;

use gpuledger_bill::ledger::{Error, Reader};
use rusqlite::Connection;
use tracing::{error, warn};
use uuid::{Builder, Uuid};

use super::database::Database;
use super::folder::{Folder, LedgerFile};
use super::pruning::Pruner;
use super::settings::Settings;
use crate::model::Time;
use crate::outbox::{Done, Opened, Reply, Request, Work};

/// A file of up to so many bytes is read through at each start. In a larger one, damage shows when its page is used.
const VERIFIED_BYTES: u64 = 16 << 20;

pub struct Writer {
    settings: Settings,
    run: Uuid,
    /// Gives the IDs of new ledgers.
    random: fastrand::Rng,
    database: Option<Database>,
    file: Option<LedgerFile>,
    folder: Option<Folder>,
    pruner: Pruner,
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
            damage: None,
            is_suspect: false,
        }
    }

    pub fn answer(&mut self, request: Request, time: Time) -> Reply {
        let outcome = match request {
            Request::Open => self.open().map(Reply::Opened),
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
        let (database, opened) =
            Database::open(connection, self.run, self.settings.boot.as_deref())?;
        if let Some(checkpoint) = &opened.checkpoint {
            self.pruner.resume(checkpoint.date);
        }
        self.database = Some(database);
        self.is_suspect = false;
        Ok(opened)
    }

    /// Locks the folder, and begins a new ledger in it if it has none or a damaged one.
    fn connect(&mut self, path: &Path) -> Result<Connection, Error> {
        let folder = match self.folder.take().filter(Folder::is_in_place) {
            Some(folder) => folder,
            None => Folder::lock(path)?,
        };
        let folder = &*self.folder.insert(folder);
        let exists = folder.file("").try_exists()?;
        if exists && self.damage.is_none() {
            // SQLite would take an empty file for a new database, and delete the log beside it.
            let verified = match fs::metadata(folder.file(""))?.len() {
                0 => Err(Error::Damaged("it is empty".into())),
                length if length <= VERIFIED_BYTES || self.is_suspect => {
                    Reader::open(path).and_then(|reader| reader.verify())
                }
                _ => Reader::open(path).map(drop),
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
