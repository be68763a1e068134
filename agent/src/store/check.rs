//! `doctor`'s test of the state folder. It makes no ledger, and disturbs no running agent.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access, statvfs};

use gpuledger_bill::ledger::Error;
use gpuledger_bill::ledger::FILE_NAME;
use gpuledger_bill::ledger::Reader;

/// Less room than this is used up within a few exports.
const LEAST_ROOM: u64 = 1 << 20;

pub fn check(folder: &Path) -> Result<String> {
    let file = std::path::absolute(folder.join(FILE_NAME))?;
    let shown = file.display();
    let nearest = file
        .ancestors()
        .skip(1)
        .find(|path| path.exists())
        .unwrap_or(folder);
    ensure!(nearest.is_dir(), "{} is not a folder", nearest.display());
    for path in [nearest, &file].into_iter().filter(|path| path.exists()) {
        access(path, Access::WRITE_OK)
            .with_context(|| format!("can't write {}", path.display()))?;
    }
    let room = statvfs(nearest).map(|disk| disk.f_bavail * disk.f_frsize)?;
    ensure!(room >= LEAST_ROOM, "the disk of {shown} is full");
    let Ok(metadata) = fs::metadata(&file) else {
        return Ok(format!("{shown} can be made; {} MiB are free", room >> 20));
    };
    let read = Reader::open_copy(&file).and_then(|reader| Ok((reader.verify()?, reader.count()?)));
    match read {
        Ok(((), (all, undelivered))) => Ok(format!(
            "{shown} is sound: {all} records in {} MiB, of which {undelivered} have reached no collector; {} MiB are free",
            metadata.len().div_ceil(1 << 20),
            room >> 20
        )),
        Err(Error::Damaged(how)) => bail!(
            "{shown} is damaged ({how}). Stop the agent and rename the file, and a new ledger begins"
        ),
        Err(error) => bail!("can't use {shown}: {error}"),
    }
}
