//! Finds the times in which a GPU may have been used and no record says so.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::entry::is_uuid;
use super::warnings::{Kind, Warnings, gpu_time};
use crate::model::{Date, Member, Outline, Spans, Text, Watch};

/// A shorter hole is a restart or an update.
const GRACE: u64 = 300_000;
/// A machine that comes back within this time of a clean stop has rebooted, though its GPUs were in use.
const LONGEST_REBOOT: u64 = 1_800_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub ledgers: usize,
    pub gpus: u64,
    /// Nanoseconds.
    pub watched: u128,
    pub unwatched: u128,
    /// Whether the period has yet to end.
    pub is_provisional: bool,
}

pub type Times = Spans<Range<Date>>;

/// What is known of the period, besides the ledgers' outlines.
pub struct Survey<'a> {
    pub period: Range<Date>,
    pub now: Date,
    pub members: &'a [Member],
    /// By GPU, when an owner's time was bridged.
    pub bridged: &'a BTreeMap<Text, Times>,
    /// By ledger, the times of the gaps in its numbers.
    pub gaps: &'a BTreeMap<&'a str, Times>,
}

/// The GPU-milliseconds that a node lacks, by the kind of the warning and the time.
type Lacks<'a> = BTreeMap<(Kind, &'a str, Date, Date), u64>;

/// When each node was last watched, and its GPUs.
type Nodes<'a> = BTreeMap<&'a str, (Date, BTreeSet<&'a str>)>;

impl Survey<'_> {
    /// Warns of what the bill lacks, and returns its GPU-milliseconds.
    pub fn review<'a>(
        &self,
        outlines: impl Iterator<Item = &'a Outline>,
        warnings: &mut Warnings,
    ) -> u64 {
        let (mut timelines, mut nodes) = (
            BTreeMap::<_, Vec<(&str, &Watch, &str)>>::new(),
            Nodes::new(),
        );
        for outline in outlines {
            for (node, gpu, watch) in outline.all_watches() {
                // A GPU keeps its UUID when its node is renamed.
                timelines
                    .entry(((!is_uuid(gpu)).then_some(node), gpu))
                    .or_default()
                    .push((&outline.ledger, watch, node));
                let (last, gpus) = nodes.entry(node).or_default();
                *last = watch.end.max(*last);
                gpus.insert(gpu);
            }
        }
        let (mut lacks, mut all) = (Lacks::new(), 0);
        for (&(_, gpu), watches) in &mut timelines {
            watches.sort_by_key(|(ledger, watch, node)| (watch.start, watch.end, *ledger, *node));
            let mut last = watches[0];
            for next in watches[1..].iter().copied().map(Some).chain([None]) {
                let node = last.2;
                let is_restart = |next: &Watch| next.start.0 <= last.1.end.0 + GRACE;
                let lack = match next {
                    Some(next) if next.1.start <= last.1.end => None,
                    Some(next)
                        if next.0 == last.0 && next.2 == node
                            || !is_cut_off(last.1) && (next.2 == node || is_restart(next.1)) =>
                    {
                        self.hole(gpu, (last.0, last.1), next.1)
                    }
                    _ => self.tail(node, last.1, next.map(|it| it.1.start)),
                };
                if let Some((kind, dates, amount)) = lack {
                    all += amount;
                    if let Some(kind) = kind {
                        *lacks
                            .entry((kind, node, dates.start, dates.end))
                            .or_default() += amount;
                    }
                }
                last = next.filter(|it| it.1.end >= last.1.end).unwrap_or(last);
            }
        }
        for ((kind, node, start, end), amount) in lacks {
            let amount = gpu_time(amount);
            let message = match kind {
                Kind::Unclosed => format!(
                    "{node} was last heard at {start}, when its GPUs may have been in use: up to {amount} until {end} are lacking"
                ),
                _ => format!(
                    "no agent watched {node} from {start} to {end}: up to {amount} are lacking"
                ),
            };
            warnings.add(kind, start.0, message);
        }
        self.warn_of_silent_members(&nodes, warnings);
        all
    }

    fn clip(&self, start: Date, end: Date) -> Range<Date> {
        let start = start.max(self.period.start);
        start..end.min(self.period.end).max(start)
    }

    /// The time between two watches of a GPU, and the warning that it needs.
    fn hole(
        &self,
        gpu: &Text,
        (ledger, last): (&str, &Watch),
        next: &Watch,
    ) -> Option<(Option<Kind>, Range<Date>, u64)> {
        let before = |seconds: u64| Date(next.start.0.saturating_sub(seconds.saturating_mul(1000)));
        let (mut start, mut grace) = (last.end, GRACE);
        if let Some((booted, owners)) = next.uptime.map(before).zip(last.owners_at_stop)
            && (owners == 0 || booted.0 <= start.0.saturating_add(LONGEST_REBOOT))
        {
            // A driver that is built at the boot takes many minutes.
            (start, grace) = (start.max(booted), LONGEST_REBOOT);
        }
        let end = before(next.skipped.unwrap_or(0));
        let dates = self.clip(start, end);
        let covered =
            |times: Option<&Times>| times.map_or(0, |it| it.cover(dates.start.0..dates.end.0));
        let bridged = covered(self.bridged.get(gpu));
        let amount = dates.end.0 - dates.start.0 - bridged;
        let is_long = end.0.saturating_sub(start.0).saturating_sub(bridged) > grace;
        // The bridged records of another period are not read, so a hole that an edge cuts goes by its part in this one.
        let is_known = amount <= if bridged > 0 { GRACE } else { 0 }
            || covered(self.gaps.get(ledger)) >= amount;
        (amount > 0).then_some((
            (is_long && !is_known).then_some(Kind::Unwatched),
            dates,
            amount,
        ))
    }

    /// The time after a ledger's last word of a GPU, until another ledger's first if there is one.
    fn tail(
        &self,
        node: &str,
        last: &Watch,
        successor: Option<Date>,
    ) -> Option<(Option<Kind>, Range<Date>, u64)> {
        let interval = last.interval? / 1_000_000;
        let has_ended = self.period.end <= self.now || successor.is_some();
        let is_overdue = has_ended || self.now.0.saturating_sub(last.end.0) > interval + GRACE;
        if !is_overdue || last.owners_at_stop == Some(0) || !self.period.contains(&last.end) {
            return None;
        }
        let own = self.members.iter().filter(|it| *it.node == *node);
        let gone = own
            .filter_map(|it| it.gone)
            .filter(|it| it.0 + GRACE >= last.end.0)
            .min();
        let end = [successor, gone]
            .into_iter()
            .flatten()
            .fold(self.now, Date::min);
        let dates = self.clip(last.end, end);
        let was_deleted = gone.is_some_and(|it| it.0 <= last.end.0 + GRACE);
        let amount = dates.end.0 - dates.start.0;
        Some(((!was_deleted).then_some(Kind::Unclosed), dates, amount))
    }

    fn warn_of_silent_members(&self, watched: &Nodes, warnings: &mut Warnings) {
        for Member {
            node,
            heard,
            refused,
            ..
        } in self.members
        {
            if let Some(((last, gpus), (heard, refused))) =
                watched.get(&**node).zip(heard.zip(*refused))
                && let Range { start, end } = self.clip(heard.max(*last), refused)
                && end.0 - start.0 > GRACE
            {
                let amount = gpu_time((end.0 - start.0) * gpus.len() as u64);
                let message = format!(
                    "the agent of {node} gave the archive no records from {start} to {end}: up to {amount} are lacking"
                );
                warnings.add(Kind::Unwatched, start.0, message);
            }
        }
        for Member {
            node, since, gone, ..
        } in self
            .members
            .iter()
            .filter(|it| it.heard.is_none() && !watched.contains_key(&*it.node))
        {
            let Range { start, end } = self.clip(*since, gone.unwrap_or(self.now));
            // A node that goes again within minutes may never have had an agent, or a tenant.
            if end.0 - start.0 > if gone.is_some() { GRACE } else { 0 } {
                let message = format!(
                    "the archive lists {node} from {start} to {end}, and has never heard its agent: all of that time is lacking"
                );
                warnings.add(Kind::Unwatched, start.0, message);
            }
        }
    }
}

/// Whether a watch has the marks, and lacks that of a stop.
fn is_cut_off(watch: &Watch) -> bool {
    watch.interval.is_some() && watch.owners_at_stop.is_none()
}
