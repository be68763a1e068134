//! The tally, shared among the threads that read.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::report::entry::Entry;
use crate::report::query::Query;
use crate::report::tally::{Tally, TooManyRows};
use crate::report::warnings::Kind;

pub struct Intake {
    pub query: Query,
    tally: Mutex<Tally>,
    read: AtomicU64,
}

impl Intake {
    pub fn new(query: Query) -> Intake {
        Intake {
            tally: Mutex::new(Tally::new(query.clone())),
            query,
            read: AtomicU64::new(0),
        }
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, entries: &[Entry]) -> Result<(), TooManyRows> {
        self.read.fetch_add(entries.len() as u64, Ordering::Relaxed);
        let mut tally = self.tally();
        entries.iter().try_for_each(|entry| tally.add(entry))
    }

    pub(super) fn warn(&self, kind: Kind, order: u64, message: String) {
        self.tally().warnings.add(kind, order, message);
    }

    /// How many records have come so far, repeats included.
    pub fn count(&self) -> u64 {
        self.read.load(Ordering::Relaxed)
    }

    /// The warnings so far, for an error that takes the place of the bill.
    pub fn warnings(&self) -> Vec<(Kind, String)> {
        self.tally().warnings.list()
    }

    pub fn take(&self) -> Tally {
        std::mem::replace(&mut self.tally(), Tally::new(self.query.clone()))
    }
}
