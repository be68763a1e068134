//! Reads a stream of lines, on several threads.

use std::io::{self, Read};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr_iter, memrchr};

use super::fields::Fields;
use super::intake::Intake;
use super::payload::read_line;
use crate::report::warnings::Kind;

/// A snapshot of a full table of accounts, which a log can have between its records, takes about 12.
const MAX_LINE_MIB: usize = 32;
/// It stays in a core's cache while it is parsed.
const CHUNK: u64 = 256 << 10;
/// More would wait for the one that reads, or for the tally.
const MAX_THREADS: usize = 4;

pub struct Outcome {
    pub records: u64,
    /// Why the stream ended early. What came before has been counted.
    pub broke: Option<io::Error>,
}

/// `name` is the source's, for messages.
pub fn read(input: impl Read + Send, name: &str, intake: &Intake) -> Result<Outcome> {
    // PowerShell saves a command's output as UTF-16, with a byte-order mark.
    let mut decoder = DecodeReaderBytesBuilder::new();
    let chunks = Mutex::new(Chunks {
        input: Some(decoder.utf8_passthru(true).strip_bom(true).build(input)),
        rest: Vec::new(),
        line: 1,
        broke: None,
    });
    let lock = || chunks.lock().unwrap_or_else(PoisonError::into_inner);
    let work = || -> Result<u64> {
        let mut fields = Fields::new(&intake.places);
        let (mut chunk, mut entries, mut records) = (Vec::new(), Vec::new(), 0);
        loop {
            let Some(first) = lock().next(&mut chunk, name)? else {
                return Ok(records);
            };
            let mut start = 0;
            for (number, end) in (first..).zip(memchr_iter(b'\n', &chunk).chain([chunk.len()])) {
                if let Err(fault) = read_line(&chunk[start..end], &mut fields, &mut entries) {
                    intake.warn(
                        Kind::Damaged,
                        number,
                        format!("{name}, line {number}: {fault}"),
                    );
                }
                start = end + 1;
            }
            intake.add(&entries).inspect_err(|_| lock().input = None)?;
            records += entries.len() as u64;
            entries.clear();
        }
    };
    let threads = thread::available_parallelism().map_or(1, |it| it.get().min(MAX_THREADS));
    let records = thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
        let own = work();
        let others = others
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
        others.chain([own]).sum::<Result<u64>>()
    })?;
    let broke = lock().broke.take();
    Ok(Outcome { records, broke })
}

/// Cuts a stream between lines.
struct Chunks<R> {
    /// `None` once it has ended.
    input: Option<R>,
    /// The start of the line that the last chunk stopped in.
    rest: Vec<u8>,
    /// That line's number.
    line: u64,
    broke: Option<io::Error>,
}

impl<R: Read> Chunks<R> {
    /// Fills `chunk` with whole lines, and gives the number of the first.
    fn next(&mut self, chunk: &mut Vec<u8>, name: &str) -> Result<Option<u64>> {
        let Some(mut input) = self.input.take() else {
            return Ok(None);
        };
        chunk.clear();
        chunk.shrink_to(4 * CHUNK as usize);
        chunk.append(&mut self.rest);
        loop {
            let known = chunk.len();
            let outcome = input.by_ref().take(CHUNK).read_to_end(chunk);
            if !matches!(outcome, Ok(1..)) {
                self.broke = outcome.err();
                return Ok(Some(self.line));
            }
            if let Some(last) = memrchr(b'\n', &chunk[known..]) {
                self.rest.extend(chunk.drain(known + last + 1..));
                break;
            }
            if chunk.len() > MAX_LINE_MIB << 20 {
                bail!(
                    "{name}, line {}: it is over {MAX_LINE_MIB} MiB long, and no line of records is",
                    self.line
                );
            }
        }
        let first = self.line;
        self.line += memchr_iter(b'\n', chunk).count() as u64;
        self.input = Some(input);
        Ok(Some(first))
    }
}
