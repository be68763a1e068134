//! Counts records, each once, in whatever order they come.

mod finish;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::claims::{Claim, Claims, count_time_once};
use super::coverage::Times;
use super::entry::{Entry, Id};
use super::keys::Key;
use super::numbers::Digests;
use super::places::Places;
use super::sales::{CAPACITY, Cell, Sales};
use super::warnings::{Kind, Warnings};
use crate::model::{Date, Figure, Member, Outline, Overview, Run, Span, Text, Watch};

const MAX_CELLS: usize = 1_000_000;
/// Every zone's hours begin at a multiple of this many milliseconds.
const QUARTER: u64 = 900_000;

#[derive(Debug, thiserror::Error)]
#[error("the bill would have over {0} rows: give fewer keys to --by, a shorter period, or --where")]
pub struct TooManyRows(usize);

pub struct Tally {
    pub places: Arc<Places>,
    pub period: Range<Date>,
    pub sales: Sales,
    claims: Claims,
    quarters: HashMap<u64, Quarter>,
    max_cells: usize,
    /// From the first start to the last end of what was counted and is shown.
    pub covered: Option<Range<Date>>,
    /// The earliest start of any record that a source has, in any period.
    pub first_start: Option<Date>,
    pub warnings: Warnings,
    /// The sum of the digests of the period's records.
    pub digest: u128,
    /// The rates, payers and label keys that the period's records have reached, by their numbers.
    pub reached_rates: HashSet<u16>,
    pub reached_payers: HashSet<u16>,
    reached_keys: HashSet<u16>,
    has_owners: bool,
    ledgers: HashMap<Option<Text>, Ledger>,
    members: Vec<Member>,
    bridged: BTreeMap<Text, Times>,
    uids: HashSet<u128>,
    /// By ledger, account and start. They wait for the end, as any source may have them closed.
    open: BTreeMap<(Option<Text>, u64, Date), Entry>,
}

/// What the query makes of a quarter of an hour.
struct Quarter {
    cell_time: Date,
    is_shown: bool,
    /// The rates whose filters on time it fails.
    barred_rates: Vec<u16>,
}

#[derive(Default)]
struct Ledger {
    node: Option<Text>,
    outline: Outline,
    digests: Digests,
    /// When it bridged a downtime.
    bridged: Times,
    /// Where each account's closed records end, by the account's hash.
    closed_until: HashMap<u64, Date>,
    /// The times of each GPU's own closed records, by the hash of its labels.
    closed_watches: HashMap<u64, Times>,
    /// When it billed each GPU in the period.
    gpus: HashMap<Text, Times>,
    is_in_period: bool,
}

impl Tally {
    pub fn new(places: Arc<Places>, period: Range<Date>) -> Tally {
        Tally {
            places,
            period,
            sales: Sales::default(),
            claims: Claims::default(),
            quarters: HashMap::default(),
            max_cells: MAX_CELLS,
            covered: None,
            first_start: None,
            warnings: Warnings::default(),
            digest: 0,
            reached_rates: HashSet::default(),
            reached_payers: HashSet::default(),
            reached_keys: HashSet::default(),
            has_owners: false,
            ledgers: HashMap::default(),
            members: Vec::new(),
            bridged: BTreeMap::new(),
            uids: HashSet::default(),
            open: BTreeMap::new(),
        }
    }

    fn ledger(&mut self, id: &Option<Text>, node: Option<&Text>) -> &mut Ledger {
        let ledger = self.ledgers.entry(id.clone()).or_default();
        if ledger.node.is_none() || node.is_some_and(|it| Some(it) < ledger.node.as_ref()) {
            ledger.node = node.cloned();
        }
        ledger
    }

    /// Takes what a source says of its records, whether or not it gave them. `node` is that of a ledger which names none.
    pub fn note(&mut self, overview: Overview, node: Option<&Text>) {
        self.members.extend(overview.members);
        for outline in overview.outlines {
            let own = &mut self
                .ledger(
                    &Some(outline.ledger.clone()),
                    node.or(outline.watches.keys().next()),
                )
                .outline;
            own.runs.extend(outline.runs.iter().copied());
            for (node, gpu, watch) in outline.all_watches() {
                own.watch(node.clone(), gpu.clone(), *watch);
            }
        }
    }

    pub fn add(&mut self, entry: &Entry) -> Result<(), TooManyRows> {
        let Entry {
            subject,
            start,
            end,
            ..
        } = entry;
        let is_near = *start < self.period.end && *start.max(end) >= self.period.start;
        let digest = if is_near { entry.digest() } else { 0 };
        let ledger = self.ledger(&subject.ledger, subject.node.as_ref());
        if let Some((gpu, watch)) = subject
            .gpu
            .as_ref()
            .zip(Watch::of(*start..*end, &entry.figures))
        {
            ledger
                .outline
                .watch(subject.node.clone().unwrap_or_default(), gpu.clone(), watch);
        }
        if entry.figures.get(Figure::Bridged) > Some(0) {
            ledger.bridged.add(*start..*end.max(start));
        }
        let is_new = match entry.id {
            Id::Sequence(sequence) => {
                ledger.outline.runs.add(Run::of(sequence, *start, *end));
                if is_near {
                    let until = ledger.closed_until.entry(subject.account).or_default();
                    *until = (*until).max(*end);
                    if entry.figures.get(Figure::RecordInterval).is_some() {
                        ledger
                            .closed_watches
                            .entry(subject.account)
                            .or_default()
                            .add(*start..*end.max(start));
                    }
                }
                is_near && ledger.digests.add(sequence, digest)
            }
            Id::Unrepeated(_) => is_near,
            Id::Uid(uid) => is_near && self.uids.insert(uid),
            Id::Open => {
                let key = (subject.ledger.clone(), subject.account, *start);
                if is_near && self.open.get(&key).is_none_or(|it| it.end < *end) {
                    self.open.insert(key, entry.clone());
                }
                false
            }
        };
        if is_new {
            self.count(entry, digest)
        } else {
            Ok(())
        }
    }

    fn count(&mut self, entry: &Entry, digest: u128) -> Result<(), TooManyRows> {
        let (subject, dates) = (&entry.subject, entry.start..entry.end);
        if let Some(fault) = entry.fault() {
            let message = format!(
                "{} from {} {fault}, and is not billed",
                self.describe(entry),
                entry.start
            );
            self.warnings.add(Kind::Damaged, 0, message);
            return Ok(());
        }
        self.warn_if_straddling(entry);
        if let Some(gpu) = subject
            .gpu
            .as_ref()
            .filter(|_| entry.figures.get(Figure::Bridged) > Some(0))
        {
            self.bridged
                .entry(gpu.clone())
                .or_default()
                .add(dates.clone());
        }
        if !self.period.contains(&entry.start) {
            return Ok(());
        }
        let ledger = self.ledger(&subject.ledger, None);
        ledger.is_in_period = true;
        if let Some(gpu) = subject.gpu.as_ref().filter(|_| !dates.is_empty()) {
            ledger
                .gpus
                .entry(gpu.clone())
                .or_default()
                .add(dates.clone());
        }
        self.digest = self.digest.wrapping_add(digest);
        self.has_owners |= subject.group.is_some();
        self.reached_keys.extend(&subject.place.label_keys);
        self.reached_payers.extend(subject.place.terms.payer);

        let query = &self.places.query;
        let quarter = self
            .quarters
            .entry(entry.start.0 / QUARTER)
            .or_insert_with(|| {
                let rates = (0..).zip(&query.prices.rates);
                Quarter {
                    cell_time: Key::finest(query.cell_keys())
                        .map_or(Date(0), |it| it.span(entry.start, &query.zone).start),
                    is_shown: query.conditions.admit_time(entry.start, &query.zone),
                    barred_rates: rates
                        .filter(|it| !it.1.conditions.admit_time(entry.start, &query.zone))
                        .map(|it| it.0)
                        .collect(),
                }
            });
        let fits = |it: &u16| {
            query.prices.rates[usize::from(*it)].covers(entry.start)
                && quarter.barred_rates.binary_search(it).is_err()
        };
        let rate = subject.place.terms.rates.iter().copied().find(fits);
        self.reached_rates
            .extend(rate.filter(|_| subject.group.is_some() || !subject.is_of_account));
        let choices = subject.place.terms.choices.iter().copied().filter(fits);
        let choice = if query.advises {
            self.sales.choices.insert_full(choices.collect()).0 as u32
        } else {
            0
        };
        let models = &mut self.sales.models;
        let model = models
            .get_index_of(&subject.model)
            .unwrap_or_else(|| models.insert_full(subject.model.clone()).0);
        let model = u16::try_from(model).or(Err(TooManyRows(u16::MAX.into())))?;
        let is_shown = subject.place.is_shown && quarter.is_shown;
        // A record that a filter leaves out still takes its part of the GPU.
        let cell = match subject.group {
            None => is_shown.then_some(CAPACITY),
            Some(_) => (is_shown || query.advises).then(|| {
                let cell = Cell {
                    values: subject.place.values.clone(),
                    time: quarter.cell_time,
                    model,
                    rate,
                    choice,
                    is_shown,
                };
                self.sales.cells.insert_full(cell).0 as u32
            }),
        };
        self.claims
            .add(entry, model, &Claim::of(entry, cell, rate, query.advises));
        if is_shown {
            self.covered.get_or_insert(dates.clone()).join(&dates);
        }
        if self.sales.cells.len() > self.max_cells {
            return Err(TooManyRows(self.max_cells));
        }
        Ok(())
    }

    fn describe(&self, entry: &Entry) -> String {
        let names = entry
            .subject
            .place
            .values
            .iter()
            .take(self.places.query.by.len());
        let names = Vec::from_iter(names.flatten()).join("/");
        let of = if names.is_empty() { "" } else { " of " };
        format!(
            "a record{of}{names} on {}",
            entry.subject.node.as_deref().unwrap_or("a node")
        )
    }

    fn warn_if_straddling(&mut self, entry: &Entry) {
        let (start, end) = (entry.start, entry.end);
        if entry.subject.place.is_shown
            && [self.period.start, self.period.end]
                .iter()
                .any(|it| start < *it && *it < end)
        {
            let how_much = if self.period.contains(&start) {
                "all"
            } else {
                "none"
            };
            let message = format!(
                "{} runs from {start} to {end}, and {how_much} of it is in this bill",
                self.describe(entry)
            );
            self.warnings.add(Kind::Straddles, start.0, message);
        }
    }

    /// Applies the rule to one GPU, and frees its claims. No record of that GPU may come later.
    pub fn sell(&mut self, gpu_hash: u64, conflicts: &HashSet<Text>) {
        if let Some((gpu, mut claims)) = self.claims.take(gpu_hash) {
            if gpu.id.as_ref().is_some_and(|it| conflicts.contains(it)) {
                count_time_once(&mut claims);
            }
            self.sales
                .sell(&gpu, claims, &self.places.query, &mut self.warnings);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{OWNER_KIND, POD_NAME};
    use crate::report::Query;
    use crate::report::entry::Subject;

    #[test]
    fn rows_past_the_limit_are_refused() {
        let mut tally = Tally::new(Places::new(Query::all(vec![Key::Pod])).into(), Date::ALL);
        tally.max_cells = 2;
        let outcomes = ["a", "b", "a", "c"].map(|pod| {
            let labels = |name: &str| {
                [(OWNER_KIND, "pod"), (POD_NAME, pod)]
                    .into_iter()
                    .find(|it| it.0 == name)
                    .map(|it| it.1)
            };
            let entry = Entry {
                id: Id::Unrepeated(1),
                subject: Arc::new(Subject::new(&tally.places, &labels)),
                start: Date(0),
                end: Date(1),
                figures: Default::default(),
            };
            tally.add(&entry).is_ok()
        });
        assert_eq!(outcomes, [true, true, true, false]);
    }
}
