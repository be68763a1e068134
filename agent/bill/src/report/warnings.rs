//! What a bill lacks, or may have twice.

use std::collections::{BTreeMap, BTreeSet};

/// Of one kind. The rest are only counted.
const MAX_LISTED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Gap,
    Overlap,
    Unreachable,
    Damaged,
    Straddles,
    UnusedPrice,
    UnknownKey,
    Unmeasured,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Gap => "gap",
            Kind::Overlap => "overlap",
            Kind::Unreachable => "unreachable",
            Kind::Damaged => "damaged",
            Kind::Straddles => "straddles",
            Kind::UnusedPrice => "unused-price",
            Kind::UnknownKey => "unknown-key",
            Kind::Unmeasured => "unmeasured",
        }
    }
}

#[derive(Debug, Default)]
pub struct Warnings(BTreeMap<Kind, Listing>);

/// Sorted, so that the order in which threads and sources gave them doesn't show.
#[derive(Debug, Default)]
struct Listing {
    /// By their line in a file or their date, and then their words.
    first: BTreeSet<(u64, String)>,
    more: u64,
}

impl Warnings {
    pub fn add(&mut self, kind: Kind, order: u64, message: String) {
        let listing = self.0.entry(kind).or_default();
        listing.first.insert((order, message));
        if listing.first.len() > MAX_LISTED {
            listing.first.pop_last();
            listing.more += 1;
        }
    }

    pub fn list(&self) -> Vec<(Kind, String)> {
        let mut list = Vec::new();
        for (&kind, Listing { first, more }) in &self.0 {
            list.extend(first.iter().map(|(_, message)| (kind, message.clone())));
            list.extend((*more > 0).then(|| (kind, format!("and {more} more of this kind"))));
        }
        list
    }
}
