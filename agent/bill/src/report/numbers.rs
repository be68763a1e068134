//! A ledger's numbers: which have been counted, which came twice with other contents, and which are missing.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::warnings::{Kind, Warnings};
use crate::model::{Date, HOUR_MS, Run, Spans};

const BLOCK: u64 = 32;

/// A short digest for each number that has been counted, in 5 bytes or so. 0 stands for none.
#[derive(Default)]
pub struct Digests {
    blocks: HashMap<u64, Box<[u32; BLOCK as usize]>>,
    /// The further records that came under a number.
    pub conflicts: HashSet<(u64, u32)>,
}

impl Digests {
    /// Says whether the record is new.
    pub fn add(&mut self, sequence: u64, digest: u128) -> bool {
        let digest = (digest as u32).max(1);
        let known =
            &mut self.blocks.entry(sequence / BLOCK).or_default()[(sequence % BLOCK) as usize];
        match *known {
            0 => std::mem::replace(known, digest) == 0,
            known => known != digest && self.conflicts.insert((sequence, digest)),
        }
    }
}

/// Warns of each gap that could have held a record of the period, and returns the times of those gaps.
///
/// Records are numbered as they end, so the missing ones ended between their neighbours. But the records
/// of a downtime are numbered after it, owner by owner, so a gap soon after one could be of any part of it.
pub fn find_gaps(
    node: &str,
    numbers: &Spans<Run>,
    downtimes: &Spans<Range<Date>>,
    period: &Range<Date>,
    warnings: &mut Warnings,
) -> Spans<Range<Date>> {
    let (mut before, mut times): (Option<&Run>, _) = (None, Spans::default());
    for run in numbers.iter() {
        let (first, last) = (
            before.map_or(1, |it| it.last + 1),
            run.first.saturating_sub(1),
        );
        let when = match before.map(|it| it.last_end) {
            Some(end) => {
                let (mut early, mut late) = (end.min(run.first_end), end.max(run.first_end));
                for downtime in downtimes.meeting(early.0.saturating_sub(HOUR_MS)..late.0 + 1) {
                    (early, late) = (early.min(downtime.start), late.max(downtime.end));
                }
                let earliest = Date(early.0.saturating_sub(1)).hour();
                times.add(earliest..late);
                (earliest < period.end && late > period.start)
                    .then(|| format!("between {early} and {late}"))
            }
            None => {
                (period.start < run.earliest_start).then(|| format!("before {}", run.first_end))
            }
        };
        if let Some(when) = when.filter(|_| first <= last) {
            let records = match first == last {
                true => format!("record {first}"),
                false => format!("records {first} to {last}"),
            };
            warnings.add(
                Kind::Gap,
                run.first_end.0,
                format!("{node} lacks {records}, {when}"),
            );
        }
        before = Some(run);
    }
    times
}
