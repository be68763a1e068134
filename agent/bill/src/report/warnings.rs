//! What a bill lacks, or may have twice.

use std::collections::{BTreeMap, BTreeSet};

use clap::ValueEnum;

/// Of one kind. The rest are only counted.
const MAX_LISTED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    Gap,
    Overlap,
    Unreachable,
    Damaged,
    Straddles,
    UnusedPrice,
    UnknownKey,
    Unmeasured,
    Unclosed,
    Unwatched,
    Conflict,
    Unattributed,
}

impl Kind {
    pub fn name(self) -> String {
        self.to_possible_value()
            .map(|it| it.get_name().to_owned())
            .unwrap_or_default()
    }
}

/// So many milliseconds, for a message.
pub fn length(milliseconds: u64) -> String {
    match milliseconds.div_ceil(1000) {
        seconds @ ..7200 => format!("{seconds} s"),
        seconds => format!("{:.1} hours", seconds as f64 / 3600.0),
    }
}

pub fn gpu_time(milliseconds: u64) -> String {
    length(milliseconds)
        .replace(" s", " GPU-seconds")
        .replace(" hours", " GPU-hours")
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
