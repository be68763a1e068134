//! The tallies, shared among the threads that read.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use crate::ledger::Page;
use crate::model::{Date, LEDGER_ID, Label, Overview, Text, label};
use crate::report::bill::Bill;
use crate::report::entry::{Entry, Id, Subject};
use crate::report::places::Places;
use crate::report::query::Query;
use crate::report::tally::{Tally, TooManyRows};
use crate::report::warnings::Kind;

pub struct Intake {
    pub places: Arc<Places>,
    /// The records that the sources must give: those of every tally, and those that an edge may cut.
    pub period: Range<Date>,
    state: Mutex<State>,
    read: AtomicU64,
}

struct State {
    own: Tally,
    /// The tallies of the previous period and of the last seven days, if they are wanted.
    earlier: [Option<Tally>; 2],
    notes: Vec<String>,
    is_cut_short: bool,
}

impl State {
    fn tallies(&mut self) -> impl Iterator<Item = &mut Tally> {
        [&mut self.own]
            .into_iter()
            .chain(self.earlier.iter_mut().flatten())
    }
}

impl Intake {
    pub fn new(query: Query) -> Intake {
        Intake::with(query, None, None)
    }

    pub fn with(
        query: Query,
        previous: Option<Range<Date>>,
        last_week: Option<Range<Date>>,
    ) -> Intake {
        let (own, earlier) = (query.period(), [previous, last_week]);
        let start = earlier
            .iter()
            .flatten()
            .fold(own.start, |start, it| start.min(it.start));
        let for_earlier = Arc::new(Places::new(Query {
            advises: false,
            ..query.clone()
        }));
        let places = Arc::new(Places::new(query));
        Intake {
            period: start.hour()..own.end,
            state: Mutex::new(State {
                own: Tally::new(places.clone(), own),
                earlier: earlier.map(|period| Some(Tally::new(for_earlier.clone(), period?))),
                notes: Vec::new(),
                is_cut_short: false,
            }),
            places,
            read: AtomicU64::new(0),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, entries: &[Entry]) -> Result<(), TooManyRows> {
        self.read.fetch_add(entries.len() as u64, Ordering::Relaxed);
        self.state()
            .tallies()
            .try_for_each(|tally| entries.iter().try_for_each(|entry| tally.add(entry)))
    }

    pub(super) fn add_page(&self, page: Page) -> Result<(), TooManyRows> {
        let mut subjects = foldhash::HashMap::<(_, *const [Label]), _>::default();
        let entries = Vec::from_iter(page.records.iter().map(|stored| {
            let record = &stored.record;
            let subject = subjects
                .entry((stored.ledger, Arc::as_ptr(&record.labels)))
                .or_insert_with(|| {
                    let ledger = stored.ledger.to_string();
                    let label = |key: &str| match key {
                        LEDGER_ID => Some(&*ledger),
                        _ => label(&record.labels, key)
                            .map(|it| &**it)
                            .filter(|it| !it.is_empty()),
                    };
                    Arc::new(Subject::new(&self.places, &label))
                });
            Entry {
                id: record
                    .number
                    .map_or(Id::Open, |it| Id::Sequence(it.sequence)),
                subject: subject.clone(),
                start: record.start,
                end: record.end,
                figures: record.gained,
            }
        }));
        self.note(page.overview, None);
        self.add(&entries)
    }

    pub(super) fn note(&self, overview: Overview, node: Option<&Text>) {
        self.state()
            .tallies()
            .for_each(|tally| tally.note(overview.clone(), node));
    }

    /// No record of this GPU may come later, and no ledger may have a conflict.
    pub(super) fn sell(&self, gpu_hash: u64) {
        self.state()
            .tallies()
            .for_each(|tally| tally.sell(gpu_hash, &Default::default()));
    }

    pub(super) fn warn(&self, kind: Kind, order: u64, message: String) {
        self.state().own.warnings.add(kind, order, message);
    }

    pub(super) fn add_note(&self, note: String) {
        self.state().notes.push(note);
    }

    /// A server's reply broke off.
    pub(super) fn cut_short(&self, message: String) {
        self.warn(Kind::Unreachable, 0, message);
        self.state().is_cut_short = true;
    }

    pub fn is_cut_short(&self) -> bool {
        self.state().is_cut_short
    }

    /// How many records have come so far, repeats included.
    pub fn count(&self) -> u64 {
        self.read.load(Ordering::Relaxed)
    }

    /// The warnings so far, for an error that takes the place of the bill.
    pub fn warnings(&self) -> Vec<(Kind, String)> {
        self.state().own.warnings.list()
    }

    /// Makes the bill of all that has been read.
    pub fn bill(&self) -> Result<Bill> {
        let mut state = self.state();
        let empty = Tally::new(self.places.clone(), Date::ALL);
        let mut bill = Bill::new(std::mem::replace(&mut state.own, empty))?;
        // An earlier time can have a model that today's rates lack. The bill then goes without the comparison.
        let earlier =
            std::mem::take(&mut state.earlier).map(|tally| Bill::new(tally?).ok().map(Box::new));
        [bill.previous, bill.last_week] = earlier;
        bill.notes.append(&mut state.notes);
        if bill.query().detail.contains(&crate::report::Key::Payer) && bill.prices().exist() {
            bill.budgets = bill.find_budgets();
        }
        Ok(bill)
    }
}
