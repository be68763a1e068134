//! Files, folders of files, and standard input.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use walkdir::{DirEntry, WalkDir};

use super::intake::Intake;
use super::{ledger, lines};
use crate::ledger::FileKind;
use crate::model::Date;
use crate::report::tally::TooManyRows;
use crate::report::warnings::Kind;

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const PARALLEL_ZSTD: &[u8] = b"\x50\x2a\x4d\x18";
const SQLITE: &[u8] = b"SQLite format 3\0";

/// Reads a file, or all that are under a folder. Says whether there was any record.
pub fn path(path: &Path, intake: &Intake) -> Result<bool> {
    let mut has_records = false;
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let is_named = entry
            .as_ref()
            .map_or_else(walkdir::Error::depth, DirEntry::depth)
            == 0;
        let entry = entry.map_err(|error| {
            let path = error.path().unwrap_or(path).to_owned();
            cant_read(
                &path,
                error
                    .into_io_error()
                    .unwrap_or(io::Error::other("its links run in a circle")),
            )
        });
        match entry.and_then(|entry| entry_of_folder(&entry, intake)) {
            Ok(found) => has_records |= found,
            Err(error) if is_named || error.is::<TooManyRows>() => return Err(error),
            Err(error) => intake.warn(Kind::Damaged, 0, format!("{error:#}")),
        }
    }
    Ok(has_records)
}

fn entry_of_folder(entry: &DirEntry, intake: &Intake) -> Result<bool> {
    let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
    let own = [FileKind::Ledger, FileKind::Archive].map(|it| name.strip_prefix(it.file_name()));
    match own[0].or(own[1]) {
        _ if entry.file_type().is_dir() => Ok(false),
        _ if entry.depth() == 0 => file(path, intake),
        _ if !entry.file_type().is_file() || name.ends_with("-wal") || name.ends_with("-shm") => {
            Ok(false)
        }
        Some(".new" | ".ready") => Ok(false),
        Some(end) if end.starts_with(".damaged") => {
            note_damaged(path, intake);
            Ok(false)
        }
        _ => file(path, intake),
    }
}

pub fn stdin(intake: &Intake) -> Result<bool> {
    let (mut input, name) = (io::stdin(), "standard input");
    let head = head(&mut input).context("can't read standard input")?;
    if head == SQLITE {
        bail!("a ledger can't be read from standard input: give its path");
    }
    stream(&head, input, name, intake)
}

fn file(path: &Path, intake: &Intake) -> Result<bool> {
    let mut file = File::open(path).map_err(|error| cant_read(path, error))?;
    let head = head(&mut file).map_err(|error| cant_read(path, error))?;
    if head == SQLITE {
        drop(file);
        return ledger::read(path, intake);
    }
    stream(&head, file, &path.display().to_string(), intake)
}

/// The bytes that tell a file's kind.
fn head(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(SQLITE.len() as u64).read_to_end(&mut head)?;
    Ok(head)
}

fn stream(head: &[u8], rest: impl Read + Send, name: &str, intake: &Intake) -> Result<bool> {
    let mut input: Box<dyn Read + Send> = Box::new(head.chain(rest));
    if head.starts_with(GZIP) {
        input = Box::new(MultiGzDecoder::new(input));
    } else if head.starts_with(ZSTD) || head.starts_with(PARALLEL_ZSTD) {
        input = Box::new(zstd::Decoder::new(input)?);
    } else if head.get(..1) == Some(b"\0") && head.get(4..8) == Some(ZSTD) {
        bail!(
            "{name} has a length before each compressed message, as the Collector's file exporter writes them: have it write plain JSON, and compress the rotated files"
        );
    }
    let outcome = lines::read(input, name, intake)?;
    if let Some(error) = outcome.broke {
        intake.warn(
            Kind::Damaged,
            0,
            format!("{name} can't be read to its end: {error}"),
        );
    }
    Ok(outcome.records > 0)
}

/// A ledger that the agent set aside. Its figures can't be trusted, so it is read only if it is named.
fn note_damaged(path: &Path, intake: &Intake) {
    let written = fs::metadata(path).and_then(|it| it.modified());
    if written
        .ok()
        .is_none_or(|time| Date::from(time) >= intake.places.query.period().start)
    {
        let message = format!(
            "{} was set aside by the agent, and is not read",
            path.display()
        );
        intake.warn(Kind::Damaged, 0, message);
    }
}

fn cant_read(path: &Path, error: io::Error) -> anyhow::Error {
    let is_private = error.kind() == io::ErrorKind::PermissionDenied;
    let advice = if is_private { "; try it with sudo" } else { "" };
    anyhow::anyhow!("can't read {}: {error}{advice}", path.display())
}
