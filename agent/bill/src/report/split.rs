//! `--split`: a file for each value of the first key, and an index.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::flags::Format;
use super::keys::NONE;
use super::print::Sheet;
use crate::cli::say;
use crate::model::Text;

const MAX_FILES: usize = 10_000;
const MAX_NAME_CHARACTERS: usize = 48;
/// The index's own name, and the devices that Windows has in every folder.
const RESERVED: [&str; 7] = ["index", "con", "prn", "aux", "nul", "com", "lpt"];

pub fn write(whole: &Sheet, format: Format, folder: &Path) -> Result<()> {
    let (bill, mut parts) = (whole.bill, BTreeMap::<Text, Vec<_>>::new());
    for &row in &whole.rows {
        let value = bill.keys(bill.cells(row)[0]).swap_remove(0);
        parts
            .entry(value.unwrap_or(NONE.into()))
            .or_default()
            .push(row);
    }
    ensure!(
        parts.len() <= MAX_FILES,
        "--split would write over {MAX_FILES} files: put another key first in --by"
    );
    let extension = match format {
        Format::Table => "txt",
        Format::Csv | Format::Focus => "csv",
        Format::Json => "json",
        Format::Html => "html",
    };
    let save = |name: &str, sheet: &Sheet| {
        let path = folder.join(name);
        let write = || {
            fs::create_dir_all(folder)?;
            let mut file = BufWriter::new(File::create(&path)?);
            sheet.print(format, &mut file)?;
            anyhow::Ok(file.flush()?)
        };
        write().with_context(|| format!("can't write {}", path.display()))
    };
    let (mut taken, mut sheets) = (HashSet::new(), Vec::new());
    for (name, rows) in parts {
        let file = format!("{}.{extension}", file_name(&name, &mut taken));
        let sheet = Sheet {
            rows,
            name: Some(name),
            ..Sheet::of(bill, whole.issuer)
        };
        save(&file, &sheet)?;
        sheets.push((file, sheet));
    }
    let (index, count) = (format!("index.{extension}"), sheets.len());
    save(
        &index,
        &Sheet {
            parts: Some(sheets),
            ..Sheet::of(bill, whole.issuer)
        },
    )?;
    say(&format!(
        "wrote {count} files, and their index {}",
        folder.join(index).display()
    ));
    Ok(())
}

/// A name that is safe on any system. One that had to be changed gets a hash, so that no two payers share a file.
fn file_name(value: &str, taken: &mut HashSet<String>) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    let plain: String = value
        .chars()
        .take(MAX_NAME_CHARACTERS)
        .map(|c| if is_plain(c) { c } else { '_' })
        .collect();
    let plain = plain.trim_matches(['.', '_', '-']);
    let stem = plain
        .split('.')
        .next()
        .unwrap_or(plain)
        .trim_end_matches(|c: char| c.is_ascii_digit())
        .to_lowercase();
    if plain == value && !RESERVED.contains(&&*stem) && taken.insert(plain.to_lowercase()) {
        return plain.to_owned();
    }
    format!(
        "{}+{:016x}",
        plain.replace('.', "_"),
        xxh3_64(value.as_bytes())
    )
}
