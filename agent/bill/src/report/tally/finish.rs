//! Ends a tally once every source has been read, and says what the bill lacks.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{Ledger, Tally, TooManyRows};
use crate::model::Text;
use crate::report::coverage::{Coverage, Survey};
use crate::report::entry::Entry;
use crate::report::keys::Key;
use crate::report::numbers::find_gaps;
use crate::report::overlaps::{self, find_overlaps};
use crate::report::warnings::Kind;

impl Tally {
    /// Counts the open records that no source has closed. Returns the GPUs on which some of them overlap closed ones.
    fn count_open(&mut self) -> Result<HashSet<Text>, TooManyRows> {
        let (open, mut conflicts) = (std::mem::take(&mut self.open), HashSet::default());
        let is_passed = |ledger: &Ledger, it: &Entry| {
            ledger.closed_until.get(&it.subject.account) > Some(&it.start)
        };
        // A clone or a restored ledger goes on from an earlier checkpoint, and never closes a later one.
        let is_abandoned = |it: &&Entry| {
            let ledger = &self.ledgers[&it.subject.ledger];
            let watches = ledger.closed_watches.get(&it.subject.account);
            it.start < it.end
                && is_passed(ledger, it)
                && watches.is_some_and(|times| times.cover(it.end.0 - 1..it.end.0) == 0)
        };
        let abandoned = HashSet::from_iter(
            open.values()
                .filter(is_abandoned)
                .map(|it| (it.subject.ledger.clone(), it.end)),
        );
        for entry in open.into_values() {
            let subject = &entry.subject;
            if abandoned.contains(&(subject.ledger.clone(), entry.end)) {
                conflicts.extend(subject.gpu.clone());
                let node = subject.node.as_deref().unwrap_or("a node");
                let message = format!(
                    "the ledger of {node} went on from a copy older than {}. All records count, and each account's time counts once",
                    entry.end
                );
                self.warnings.add(Kind::Conflict, 0, message);
            } else if is_passed(&self.ledgers[&subject.ledger], &entry) {
                continue;
            }
            self.count(&entry, entry.digest())?;
        }
        Ok(conflicts)
    }

    /// Counts the records that are still open, sells the GPUs' time, and looks for what to warn of.
    pub fn finish(&mut self) -> Result<Coverage, TooManyRows> {
        let mut conflicts = self.count_open()?;
        for (id, ledger) in &mut self.ledgers {
            let numbers = Vec::from_iter(
                std::mem::take(&mut ledger.digests)
                    .conflicts
                    .iter()
                    .map(|it| it.0),
            );
            ledger.closed_until = HashMap::default();
            if let (Some(id), Some(first)) = (id, numbers.iter().min()) {
                conflicts.extend(ledger.gpus.keys().cloned());
                let (count, node) = (numbers.len(), ledger.node.as_deref().unwrap_or("a node"));
                let message = format!(
                    "ledger {id} of {node} has {count} records whose numbers others have too, from {first} on, as after a copy or a restore. All count, and each account's time counts once"
                );
                self.warnings.add(Kind::Conflict, 0, message);
            }
        }
        for gpu in self.claims.gpus() {
            self.sell(gpu, &conflicts);
        }
        for (number, (key, _)) in (0..).zip(&self.places.keys) {
            if matches!(key, Key::Label(..))
                && self.has_owners
                && !self.reached_keys.contains(&number)
            {
                let message = format!(
                    "no record of the period has {key}: check its spelling, and that the agents export it by --pod-labels, --namespace-labels or --node-labels"
                );
                self.warnings.add(Kind::UnknownKey, 0, message);
            }
        }
        Ok(self.survey())
    }

    fn survey(&mut self) -> Coverage {
        let (mut billings, mut gaps) = (Vec::new(), BTreeMap::new());
        for (id, ledger) in &mut self.ledgers {
            ledger.outline.ledger = id.clone().unwrap_or_default();
            for watches in ledger.outline.watches.values().flat_map(BTreeMap::values) {
                let holes = watches.iter().zip(watches.iter().skip(1));
                ledger
                    .bridged
                    .extend(holes.map(|(one, next)| one.end..next.start));
            }
        }
        for (id, ledger) in &self.ledgers {
            let Some(id) = id else { continue };
            let node = ledger.node.as_ref().unwrap_or(id);
            gaps.insert(
                &**id,
                find_gaps(
                    node,
                    &ledger.outline.runs,
                    &ledger.bridged,
                    &self.period,
                    &mut self.warnings,
                ),
            );
            for (gpu, times) in &ledger.gpus {
                billings.extend(times.iter().map(|time| overlaps::Billing {
                    ledger: id,
                    node,
                    gpu,
                    time: time.clone(),
                }));
            }
        }
        let runs = self.ledgers.values().flat_map(|it| it.outline.runs.iter());
        self.first_start = runs
            .map(|it| it.earliest_start)
            .chain(self.covered.iter().map(|it| it.start))
            .min();
        find_overlaps(billings, &mut self.warnings);
        let now = self.places.query.now;
        let survey = Survey {
            period: self.period.clone(),
            now,
            members: &self.members,
            bridged: &self.bridged,
            gaps: &gaps,
        };
        let unwatched = survey.review(
            self.ledgers.values().map(|it| &it.outline),
            &mut self.warnings,
        );
        if self.ledgers.values().all(|it| !it.is_in_period) {
            self.warnings.add(
                Kind::Unwatched,
                0,
                "no source has any record of this period, so all of it is lacking".into(),
            );
        }
        Coverage {
            ledgers: self
                .ledgers
                .iter()
                .filter(|(id, it)| id.is_some() && it.is_in_period)
                .count(),
            gpus: self.sales.gpus,
            watched: self.sales.watched,
            unwatched: u128::from(unwatched) * 1_000_000,
            is_provisional: self.period.end > now,
        }
    }
}
