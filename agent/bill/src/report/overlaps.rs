//! Finds the times in which two ledgers billed one GPU.

use std::collections::BTreeMap;
use std::ops::Range;

use super::entry::is_uuid;
use super::warnings::{Kind, Warnings};
use crate::model::Date;

/// A stretch of time for which a ledger has records of a GPU.
pub struct Billing<'a> {
    pub ledger: &'a str,
    pub node: &'a str,
    pub gpu: &'a str,
    pub time: Range<Date>,
}

/// The billings of one ledger and GPU must not overlap each other.
pub fn find_overlaps(mut billings: Vec<Billing>, warnings: &mut Warnings) {
    billings.sort_by_key(|it| (it.time.start, it.time.end, it.ledger));
    let mut longest = BTreeMap::<_, &Billing>::new();
    for billing in &billings {
        let node = (!is_uuid(billing.gpu)).then_some(billing.node);
        let earlier = longest.entry((billing.gpu, node)).or_insert(billing);
        let (start, end) = (billing.time.start, billing.time.end.min(earlier.time.end));
        if earlier.ledger != billing.ledger && start < end {
            let Billing { gpu, node, .. } = billing;
            let (one, other) = (earlier.ledger, billing.ledger);
            let message = format!(
                "{gpu} on {node} is billed twice from {start} to {end}, by the ledgers {one} and {other}"
            );
            warnings.add(Kind::Overlap, start.0, message);
        }
        if billing.time.end > earlier.time.end {
            *earlier = billing;
        }
    }
}
