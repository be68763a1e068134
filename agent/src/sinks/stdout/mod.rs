//! Prints snapshots and events, as tables or as JSON lines.

mod table;

use std::io;
use std::time::Instant;

use tracing::warn;

use super::json;
use crate::model::{Event, EventKind, Snapshot, Text};
use crate::system::pipe::Pipe;

/// With more bytes than this unread, snapshots are skipped. The next one makes up for them.
const MAX_SNAPSHOT_BACKLOG: usize = 1 << 20;
/// Nothing makes up for an event, so they may queue for longer. This holds a record for each account of a full table.
const MAX_EVENT_BACKLOG: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people
    Table,
    /// One object a line, in the metrics' own names
    Json,
}

#[derive(Debug)]
pub struct Stdout {
    format: Format,
    node: Text,
    pipe: Pipe,
    /// How many snapshots could not be printed, and how many events found no room.
    pub failed: u64,
    pub dropped: u64,
    closed: bool,
    warned: bool,
    /// Usage records announced so far.
    records: usize,
}

impl Stdout {
    pub fn start(format: Format, node: Text) -> io::Result<Stdout> {
        let pipe = Pipe::start("stdout", io::stdout())?;
        Ok(Stdout {
            format,
            node,
            pipe,
            failed: 0,
            dropped: 0,
            closed: false,
            warned: false,
            records: 0,
        })
    }

    pub fn publish(&mut self, snapshot: &Snapshot) {
        self.print_snapshot(snapshot, MAX_SNAPSHOT_BACKLOG);
    }

    pub fn announce(&mut self, event: &Event) {
        let line = match self.format {
            Format::Table => table::event_line(event, &self.node),
            Format::Json => json::event_line(event, &self.node),
        };
        let is_record = matches!(event.kind, EventKind::Usage(_));
        self.records += usize::from(is_record);
        if !self.print(line, MAX_EVENT_BACKLOG, is_record) {
            self.dropped += 1;
        }
    }

    /// Whether the reader has gone for good.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Prints the last snapshot, and blocks until all is written or `deadline` has come.
    /// Returns how many usage records were never written, unless their reader chose to leave.
    pub fn close(mut self, snapshot: &Snapshot, deadline: Instant) -> usize {
        self.print_snapshot(snapshot, usize::MAX);
        if !self.pipe.flush_until(deadline) {
            warn!("stdout is not being read: the last output is lost");
        }
        if self.closed {
            0
        } else {
            self.records - self.pipe.tally()
        }
    }

    fn print_snapshot(&mut self, snapshot: &Snapshot, max_backlog: usize) {
        let text = match self.format {
            Format::Table => table::snapshot(snapshot),
            Format::Json => json::snapshot_line(snapshot),
        };
        if !self.print(text, max_backlog, false) {
            self.fail("nothing reads it");
        }
    }

    /// Returns false if the text found no room.
    fn print(&mut self, text: String, max_backlog: usize, is_record: bool) -> bool {
        match self.pipe.take_error() {
            Some(_) if self.closed => {}
            Some(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                warn!("stdout was closed: nothing more is printed");
                self.closed = true;
            }
            Some(error) => self.fail(&error.to_string()),
            None => {}
        }
        self.closed
            || self
                .pipe
                .offer_tallied(text.into_bytes(), max_backlog, is_record)
    }

    fn fail(&mut self, cause: &str) {
        self.failed += 1;
        if !std::mem::replace(&mut self.warned, true) {
            warn!(
                "can't write to stdout ({cause}): output is skipped meanwhile, and the counters go on; check what reads it"
            );
        }
    }
}
