//! Adds up records, each once, in whatever order they come.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::civil;

use super::entry::{Entry, Id};
use super::keys::Key;
use super::numbers::{HOUR_MS, find_gaps};
use super::overlaps::{Watch, find_overlaps};
use super::query::{Place, Query};
use super::spans::{Span, Spans};
use super::sums::Sums;
use super::warnings::{Kind, Warnings};
use crate::model::{Date, Run, Text};

const MAX_CELLS: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
#[error("the bill would have over {0} rows: give fewer keys to --by, a shorter period, or --where")]
pub struct TooManyRows(usize);

/// A row's part for one model of GPU. It has a day only if the bill goes by `day` or `month`.
pub type Cell = (Arc<Place>, Option<civil::Date>);

pub struct Tally {
    query: Query,
    pub cells: HashMap<Cell, Sums>,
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

    pub fn note_gpu(&mut self, gpu: &Text, time: Range<Date>) {
        if !time.is_empty() {
            self.gpus.entry(gpu.clone()).or_default().add(time);
        }
    }
}

impl Tally {
    pub fn new(query: Query) -> Tally {
        Tally {
            query,
            cells: HashMap::default(),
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
        let is_in_period = self.query.period().contains(start);
        let is_new = match entry.id {
            Id::Sequence(sequence) => {
                let ledger = self.ledger(&subject.ledger, &subject.node);
                let until = ledger.closed_until.entry(subject.account).or_default();
                *until = (*until).max(*end);
                if let Some(gpu) = subject.gpu.as_ref().filter(|_| is_in_period) {
                    ledger.note_gpu(gpu, *start..*end);
                }
                ledger.counted.add(Run::of(sequence, *start, *end))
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

    fn count(&mut self, entry: &Entry) -> Result<(), TooManyRows> {
        let Entry {
            subject,
            start,
            end,
            ..
        } = entry;
        let Some(place) = &subject.place else {
            return Ok(());
        };
        let is_in_period = self.query.period().contains(start);
        let crosses = |edge: &Date| start < edge && edge < end;
        if end.0.saturating_sub(start.0) > HOUR_MS
            && [self.query.from, self.query.to]
                .iter()
                .flatten()
                .any(crosses)
        {
            let names = match &**place {
                Place::Row { keys, .. } => keys.iter().flatten().map(|key| &**key).collect(),
                Place::Capacity => Vec::new(),
            };
            let of = if names.is_empty() { "" } else { " of " };
            let (names, node) = (names.join("/"), subject.node.as_deref().unwrap_or("a node"));
            let how_much = if is_in_period { "all" } else { "none" };
            let message = format!(
                "a record{of}{names} on {node} runs from {start} to {end}, and {how_much} of it is in this bill"
            );
            self.warnings.add(Kind::Straddles, start.0, message);
        }
        if !is_in_period {
            return Ok(());
        }
        self.post(place, *start..*end, &Sums::of(entry, self.query.basis))
    }

    /// Takes the sums of records that are in the period, and start on one day.
    pub fn post(
        &mut self,
        place: &Arc<Place>,
        time: Range<Date>,
        sums: &Sums,
    ) -> Result<(), TooManyRows> {
        let query = &self.query;
        let day = (query.needs_days()).then(|| query.zone.to_datetime(time.start.into()).date());
        if day.is_some_and(|day| !query.admits_day(day)) {
            return Ok(());
        }
        let day = match day {
            Some(day) if query.by.contains(&Key::Day) => Some(day),
            Some(day) if query.by.contains(&Key::Month) => Some(day.first_of_month()),
            _ => None,
        };
        self.covered.get_or_insert(time.clone()).join(&time);
        (self.cells.entry((place.clone(), day)).or_default()).add(sums);
        if self.cells.len() > self.max_cells {
            return Err(TooManyRows(self.max_cells));
        }
        Ok(())
    }

    /// Counts the records that are still open, and looks for gaps and overlaps.
    pub fn finish(&mut self) -> Result<(), TooManyRows> {
        let period = self.query.period();
        for entry in std::mem::take(&mut self.open).into_values() {
            let Entry {
                subject,
                start,
                end,
                ..
            } = &entry;
            let ledger = self.ledger(&subject.ledger, &subject.node);
            if ledger.closed_until.get(&subject.account) <= Some(start) {
                if let Some(gpu) = subject.gpu.as_ref().filter(|_| period.contains(start)) {
                    ledger.note_gpu(gpu, *start..*end);
                }
                self.count(&entry)?;
            }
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
    use crate::report::Basis;

    #[test]
    fn rows_past_the_limit_are_refused() {
        let mut tally = Tally::new(Query {
            from: None,
            to: None,
            zone: jiff::tz::TimeZone::UTC,
            by: vec![Key::Pod],
            filters: vec![],
            basis: Basis::Max,
        });
        tally.max_cells = 2;
        let outcomes = ["a", "b", "a", "c"].map(|pod| {
            let (keys, model) = (vec![Some(pod.into())], None);
            let place = Arc::new(Place::Row { keys, model });
            tally
                .post(&place, Date(0)..Date(1), &Sums::default())
                .is_ok()
        });
        assert_eq!(outcomes, [true, true, true, false]);
    }
}
