//! The state folder: its lock, and the files in it.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::text::timestamp;
use gpuledger_bill::ledger::{Error, FileKind};
use rusqlite::{Connection, OpenFlags};
use tracing::warn;

/// SQLite keeps its log and that log's index beside the file. The file itself comes last, so that a
/// crash never leaves a log for the next ledger to find.
const SUFFIXES: [&str; 3] = ["-wal", "-shm", ""];

/// Each commit is on the disk before it returns: a record that was sent must survive a power cut.
/// The log is copied into the file at 1 MiB. The root filesystem may have no place for temporary files.
const PRAGMAS: &str =
    "PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 256;
    PRAGMA journal_size_limit = 2097152; PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY";

/// Locked for as long as it lives. The lock is on the folder itself, so it needs no room on the disk.
pub struct Folder {
    path: PathBuf,
    handle: File,
    kind: FileKind,
}

impl Folder {
    pub fn lock(path: &Path, kind: FileKind) -> Result<Folder, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let handle = File::open(path)?;
        match handle.try_lock() {
            Ok(()) => Ok(Folder {
                path: path.to_owned(),
                handle,
                kind,
            }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Puts a finished copy in the file's place. A crash in the middle leaves the copy for the next start.
    fn take_copy(&self) -> io::Result<()> {
        if self.file(".ready").try_exists()? {
            for log in ["-wal", "-shm"]
                .map(|it| self.file(it))
                .iter()
                .filter(|it| it.exists())
            {
                fs::remove_file(log)?;
            }
            self.handle.sync_all()?;
            fs::rename(self.file(".ready"), self.file(""))?;
            self.handle.sync_all()?;
        }
        Ok(())
    }

    /// A reader that is suspended in a transaction keeps SQLite from ever emptying its log. Past `limit`
    /// bytes the writer moves to a copy of the file, and leaves the reader with the old one.
    pub fn escape_stuck_reader(
        &self,
        file: &mut LedgerFile,
        connection: &mut Connection,
        limit: u64,
    ) {
        let length = fs::metadata(self.file("-wal")).map_or(0, |it| it.len());
        let is_held_up = |row: &rusqlite::Row| Ok(row.get::<_, i64>(1)? > row.get(2)?);
        let is_stuck = length > limit.max(file.log_at_failure * 2)
            && connection
                .query_one("PRAGMA wal_checkpoint(PASSIVE)", [], is_held_up)
                .unwrap_or(false);
        // A reader that only happens to be in a transaction is out of it by the next commit.
        if !std::mem::replace(&mut file.was_stuck, is_stuck) || !is_stuck {
            return;
        }
        let mut escape = || {
            let copy = self.make_file(|new| {
                Ok(connection
                    .execute("VACUUM INTO ?", [new.to_string_lossy()])
                    .map(drop)?)
            })?;
            *connection = Connection::open_in_memory()?;
            fs::rename(copy, self.file(".ready"))?;
            self.open_ledger()
        };
        match escape() {
            Ok(opened) => {
                (*file, *connection) = opened;
                warn!(
                    "a suspended reader held up the log of {}, so the file was replaced by a copy",
                    file.path.display()
                );
            }
            Err(error) => {
                warn!(
                    "a suspended reader holds up the log of {}, and no copy can be made: {error}",
                    file.path.display()
                );
                fs::remove_file(self.file(".new")).ok();
                file.log_at_failure = length;
            }
        }
    }

    /// Whether its path still leads to it.
    pub fn is_in_place(&self) -> bool {
        let both = self
            .handle
            .metadata()
            .ok()
            .zip(fs::metadata(&self.path).ok());
        both.is_some_and(|(held, named)| is_same_file(&held, &named))
    }

    /// Closes the folder to others, as the kubelet makes it open. One that holds other things too,
    /// such as /tmp, keeps its mode: the ledger's own is private.
    pub fn make_private(&self) -> io::Result<()> {
        let is_ours = |entry: fs::DirEntry| {
            let name = entry.file_name();
            name.as_encoded_bytes()
                .starts_with(self.kind.file_name().as_bytes())
                || name == "lost+found"
        };
        if self.handle.metadata()?.mode() & 0o077 != 0
            && fs::read_dir(&self.path)?.flatten().all(is_ours)
        {
            self.handle.set_permissions(Permissions::from_mode(0o700))?;
        }
        Ok(())
    }

    pub fn file(&self, suffix: &str) -> PathBuf {
        self.path.join([self.kind.file_name(), suffix].concat())
    }

    /// Renames whichever of the ledger's files are there, and returns its new path.
    pub fn set_aside(&self) -> io::Result<PathBuf> {
        let aside = format!(".damaged-{}", timestamp(SystemTime::now()).replace(':', ""));
        for suffix in SUFFIXES {
            if self.file(suffix).try_exists()? {
                fs::rename(self.file(suffix), self.file(&format!("{aside}{suffix}")))?;
            }
        }
        Ok(self.file(&aside))
    }

    /// Has `fill` make a ledger under another name, and renames it: `ledger.db` is never half made.
    pub fn make_ledger(
        &self,
        fill: impl FnOnce(Connection) -> Result<Connection, Error>,
    ) -> Result<(), Error> {
        let new = self.make_file(|new| {
            let connection = Connection::open(new)?;
            connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
            fill(connection).map(drop)
        })?;
        fs::rename(new, self.file(""))?;
        Ok(self.handle.sync_all()?)
    }

    /// Has `fill` write a database under a passing name, which it returns once that is on the disk.
    fn make_file(&self, fill: impl FnOnce(&Path) -> Result<(), Error>) -> Result<PathBuf, Error> {
        let new = self.file(".new");
        // An earlier try may have left one.
        fs::remove_file(&new).ok();
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&new)?;
        fill(&new)?;
        let connection = Connection::open(&new)?;
        connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA journal_mode = WAL")?;
        connection.close().map_err(|(_, error)| error)?;
        file.sync_all()?;
        Ok(new)
    }

    pub fn open_ledger(&self) -> Result<(LedgerFile, Connection), Error> {
        self.take_copy()?;
        let (path, flags) = (
            self.file(""),
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        );
        let connection = Connection::open_with_flags(&path, flags)?;
        connection.execute_batch(PRAGMAS)?;
        let seen = fs::metadata(&path)?;
        Ok((
            LedgerFile {
                path,
                seen,
                was_stuck: false,
                log_at_failure: 0,
            },
            connection,
        ))
    }
}

/// The file that is being written, as the agent last left it.
pub struct LedgerFile {
    path: PathBuf,
    seen: Metadata,
    /// Whether a reader held the log up at the last look, and how long the log was when that could not be mended.
    was_stuck: bool,
    log_at_failure: u64,
}

impl LedgerFile {
    /// SQLite would go on writing to a file that has been deleted or cut short.
    pub fn check(&self) -> Result<(), Error> {
        match self.look() {
            None => Err(Error::Replaced),
            Some(file) if file.len() < self.seen.len() => Err(Error::Shortened),
            Some(_) => Ok(()),
        }
    }

    /// Notes the size that the agent's own writes have given the file.
    pub fn note_size(&mut self) {
        if let Some(file) = self.look() {
            self.seen = file;
        }
    }

    fn look(&self) -> Option<Metadata> {
        fs::metadata(&self.path)
            .ok()
            .filter(|file| is_same_file(file, &self.seen))
    }
}

fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}
