//! Finds the times in which two ledgers billed one GPU.

use std::collections::BTreeMap;
use std::ops::Range;

use super::entry::is_uuid;
use super::warnings::{Kind, Warnings};
use crate::model::Date;

/// A stretch of time for which a ledger has records of a GPU.
pub struct Watch<'a> {
    pub ledger: &'a str,
    pub node: &'a str,
    pub gpu: &'a str,
    pub time: Range<Date>,
}

/// The watches of one ledger and GPU must not overlap each other.
pub fn find_overlaps(mut watches: Vec<Watch>, warnings: &mut Warnings) {
    watches.sort_by_key(|it| (it.time.start, it.time.end, it.ledger));
    let mut longest = BTreeMap::<_, &Watch>::new();
    for watch in &watches {
        let node = (!is_uuid(watch.gpu)).then_some(watch.node);
        let earlier = longest.entry((watch.gpu, node)).or_insert(watch);
        let (start, end) = (watch.time.start, watch.time.end.min(earlier.time.end));
        if earlier.ledger != watch.ledger && start < end {
            let Watch { gpu, node, .. } = watch;
            let (one, other) = (earlier.ledger, watch.ledger);
            let message = format!(
                "{gpu} on {node} is billed twice from {start} to {end}, by the ledgers {one} and {other}"
            );
            warnings.add(Kind::Overlap, start.0, message);
        }
        if watch.time.end > earlier.time.end {
            *earlier = watch;
        }
    }
}
