//! Adds up records, each once, in whatever order they come.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::civil;

use super::claims::{Claim, Claims};
use super::entry::{Entry, Id};
use super::keys::Key;
use super::numbers::find_gaps;
use super::overlaps::{Watch, find_overlaps};
use super::query::{Place, Query};
use super::sale::sell;
use super::spans::{Span, Spans};
use super::sums::Sums;
use super::warnings::{Kind, Warnings};
use crate::model::HOUR_MS;
use crate::model::{Date, Run, Text};

const MAX_CELLS: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
#[error("the bill would have over {0} rows: give fewer keys to --by, a shorter period, or --where")]
pub struct TooManyRows(usize);

/// A row's part for one model of GPU. It has a day only if the bill goes by `day` or `month`.
pub type Cell = (Arc<Place>, Option<civil::Date>);

pub struct Tally {
    query: Query,
    /// The number of each cell's sums.
    cells: HashMap<Cell, u32>,
    sums: Vec<Sums>,
    claims: Claims,
    /// The models in the period's records, before any filter.
    pub models: HashSet<Text>,
    /// The query's label keys that no record of the period has had so far.
    unknown_keys: Vec<Key>,
    has_owners: bool,
    max_cells: usize,
    /// From the first start to the last end of what was counted.
    pub covered: Option<Range<Date>>,
    pub warnings: Warnings,
    ledgers: HashMap<Option<Text>, Ledger>,
    uids: HashSet<u128>,
    /// By ledger, account and start. They wait for the end, as any source may have them closed.
    open: BTreeMap<(Option<Text>, u64, Date), Entry>,
}

#[derive(Default)]
pub struct Ledger {
    node: Option<Text>,
    counted: Spans<Run>,
    /// Numbers that a source has, whether or not it gave their records.
    elsewhere: Vec<Run>,
    /// Where each account's closed records end.
    closed_until: HashMap<u64, Date>,
    /// When it billed each GPU.
    gpus: HashMap<Text, Spans<Range<Date>>>,
}

impl Ledger {
    pub fn note_numbers(&mut self, runs: impl IntoIterator<Item = Run>) {
        self.elsewhere.extend(runs);
    }

    fn note_gpu(&mut self, gpu: &Text, time: Range<Date>) {
        if !time.is_empty() {
            self.gpus.entry(gpu.clone()).or_default().add(time);
        }
    }
}

impl Tally {
    pub fn new(query: Query) -> Tally {
        Tally {
            unknown_keys: query.label_keys().cloned().collect(),
            has_owners: false,
            query,
            cells: HashMap::default(),
            sums: Vec::new(),
            claims: Claims::default(),
            models: HashSet::default(),
            max_cells: MAX_CELLS,
            covered: None,
            warnings: Warnings::default(),
            ledgers: HashMap::default(),
            uids: HashSet::default(),
            open: BTreeMap::new(),
        }
    }

    pub fn ledger(&mut self, id: &Option<Text>, node: &Option<Text>) -> &mut Ledger {
        let ledger = self.ledgers.entry(id.clone()).or_default();
        if ledger.node.is_none() {
            ledger.node.clone_from(node);
        }
        ledger
    }

    pub fn add(&mut self, entry: &Entry) -> Result<(), TooManyRows> {
        let Entry {
            subject,
            start,
            end,
            ..
        } = entry;
        let is_new = match entry.id {
            Id::Sequence(sequence) => {
                let ledger = self.ledger_that_billed(entry);
                let until = ledger.closed_until.entry(subject.account).or_default();
                *until = (*until).max(*end);
                ledger.counted.add(Run::of(sequence, *start, *end))
            }
            Id::Unrepeated => {
                self.ledger_that_billed(entry);
                true
            }
            Id::Uid(uid) => self.uids.insert(uid),
            Id::Open => {
                let key = (subject.ledger.clone(), subject.account, *start);
                if self.open.get(&key).is_none_or(|it| it.end < *end) {
                    self.open.insert(key, entry.clone());
                }
                false
            }
        };
        if is_new { self.count(entry) } else { Ok(()) }
    }

    /// Gives the record's ledger, and notes there that it billed the record's GPU at that time.
    fn ledger_that_billed(&mut self, entry: &Entry) -> &mut Ledger {
        let is_in_period = self.query.period().contains(&entry.start);
        let ledger = self.ledger(&entry.subject.ledger, &entry.subject.node);
        if let Some(gpu) = entry.subject.gpu.as_ref().filter(|_| is_in_period) {
            ledger.note_gpu(gpu, entry.start..entry.end);
        }
        ledger
    }

    fn count(&mut self, entry: &Entry) -> Result<(), TooManyRows> {
        self.warn_if_straddling(entry);
        if !self.query.period().contains(&entry.start) {
            return Ok(());
        }
        let subject = &entry.subject;
        if let Some(model) = (subject.model.as_ref()).filter(|it| !self.models.contains(*it)) {
            self.models.insert(model.clone());
        }
        self.has_owners |= subject.group.is_some();
        (self.unknown_keys).retain(|key| !subject.label_keys.contains(key));
        // A record that a filter leaves out still takes its part of the GPU.
        let cell = self.cell(entry);
        self.claims.add(subject.gpu_hash, &Claim::of(entry, cell));
        if let Some(cell) = cell {
            let time = entry.start..entry.end;
            self.covered.get_or_insert(time.clone()).join(&time);
            self.sums[cell as usize].add(&Sums::of(entry));
        }
        if self.cells.len() > self.max_cells {
            return Err(TooManyRows(self.max_cells));
        }
        Ok(())
    }

    fn warn_if_straddling(&mut self, entry: &Entry) {
        let (subject, start, end) = (&entry.subject, entry.start, entry.end);
        let mut edges = [self.query.from, self.query.to].into_iter().flatten();
        if end.0.saturating_sub(start.0) <= HOUR_MS || !edges.any(|it| start < it && it < end) {
            return;
        }
        let names = match subject.place.as_deref() {
            Some(Place::Row { keys, .. }) => keys.iter().flatten().map(|key| &**key).collect(),
            Some(Place::Capacity) => Vec::new(),
            None => return,
        };
        let of = if names.is_empty() { "" } else { " of " };
        let (names, node) = (names.join("/"), subject.node.as_deref().unwrap_or("a node"));
        let is_in_period = self.query.period().contains(&start);
        let how_much = if is_in_period { "all" } else { "none" };
        let message = format!(
            "a record{of}{names} on {node} runs from {start} to {end}, and {how_much} of it is in this bill"
        );
        self.warnings.add(Kind::Straddles, start.0, message);
    }

    /// The number of the record's cell, or `None` if a filter leaves the record out.
    fn cell(&mut self, entry: &Entry) -> Option<u32> {
        let (query, place) = (&self.query, entry.subject.place.as_ref()?);
        let day = (query.needs_days()).then(|| query.zone.to_datetime(entry.start.into()).date());
        let day = match day {
            Some(day) if !query.admits_day(day) => return None,
            Some(day) if query.by.contains(&Key::Day) => Some(day),
            Some(day) if query.by.contains(&Key::Month) => Some(day.first_of_month()),
            _ => None,
        };
        Some(*self.cells.entry((place.clone(), day)).or_insert_with(|| {
            self.sums.push(Sums::default());
            self.sums.len() as u32 - 1
        }))
    }

    /// Applies the rule to one GPU, and frees its claims. No record of that GPU may come later.
    pub fn sell(&mut self, gpu_hash: u64) {
        sell(self.claims.take(gpu_hash), |usage, sale| {
            if let Some(cell) = usage.cell {
                self.sums[cell as usize].add_sale(usage, sale, self.query.basis);
            }
        });
    }

    pub fn cells(&self) -> impl Iterator<Item = (&Cell, &Sums)> {
        (self.cells.iter()).map(|(cell, number)| (cell, &self.sums[*number as usize]))
    }

    /// Counts the records that are still open, sells the GPUs' time, and looks for what to warn of.
    pub fn finish(&mut self) -> Result<(), TooManyRows> {
        let period = self.query.period();
        for entry in std::mem::take(&mut self.open).into_values() {
            let subject = &entry.subject;
            let ledger = self.ledger(&subject.ledger, &subject.node);
            if ledger.closed_until.get(&subject.account) <= Some(&entry.start) {
                self.ledger_that_billed(&entry);
                self.count(&entry)?;
            }
        }
        for gpu in self.claims.gpus() {
            self.sell(gpu);
        }
        for key in self.unknown_keys.iter().filter(|_| self.has_owners) {
            let message = format!(
                "no record of the period has {key}: check its spelling, and that the agents export it by --pod-labels or --namespace-labels"
            );
            self.warnings.add(Kind::UnknownKey, 0, message);
        }
        let mut watches = Vec::new();
        for (id, ledger) in &mut self.ledgers {
            let Some(id) = id else { continue };
            for run in ledger.elsewhere.drain(..) {
                ledger.counted.add(run);
            }
            let node = ledger.node.as_ref().unwrap_or(id);
            find_gaps(node, &ledger.counted, &period, &mut self.warnings);
            for (gpu, times) in &ledger.gpus {
                watches.extend(times.iter().map(|time| Watch {
                    ledger: id,
                    node,
                    gpu,
                    time: time.clone(),
                }));
            }
        }
        find_overlaps(watches, &mut self.warnings);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{OWNER_KIND, POD_NAME};
    use crate::report::entry::Subject;

    #[test]
    fn rows_past_the_limit_are_refused() {
        let mut tally = Tally::new(Query::all(vec![Key::Pod]));
        tally.max_cells = 2;
        let outcomes = ["a", "b", "a", "c"].map(|pod| {
            let labels = |name: &str| {
                [(OWNER_KIND, "pod"), (POD_NAME, pod)]
                    .into_iter()
                    .find(|it| it.0 == name)
                    .map(|it| it.1)
            };
            let entry = Entry {
                id: Id::Unrepeated,
                subject: Arc::new(Subject::new(&tally.query, &labels)),
                start: Date(0),
                end: Date(1),
                figures: Default::default(),
            };
            tally.add(&entry).is_ok()
        });
        assert_eq!(outcomes, [true, true, true, false]);
    }
}
