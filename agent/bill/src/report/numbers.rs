//! Finds the records that are missing from a ledger's numbers.

use std::ops::Range;

use super::spans::Spans;
use super::warnings::{Kind, Warnings};
use crate::model::{Date, Run};

/// Warns of each gap that could have held a record of the period.
pub fn find_gaps(node: &str, numbers: &Spans<Run>, period: &Range<Date>, warnings: &mut Warnings) {
    let mut before: Option<&Run> = None;
    for run in numbers.iter() {
        let (first, last) = (
            before.map_or(1, |it| it.last + 1),
            run.first.saturating_sub(1),
        );
        // Records are numbered as they end, so the missing ones ended between their neighbours.
        let when = match before.map(|it| it.last_end) {
            Some(end) => {
                let (early, late) = (end.min(run.first_end), end.max(run.first_end));
                let earliest = Date(early.0.saturating_sub(1)).hour();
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
            let message = format!("{node} lacks {records}, {when}");
            warnings.add(Kind::Gap, run.first_end.0, message);
        }
        before = Some(run);
    }
}
