//! A set of numbers or times, kept as stretches. It grows with its holes, and not with its size.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Date;

pub trait Span: Clone {
    fn range(&self) -> Range<u64>;
    /// The two touch or overlap.
    fn join(&mut self, other: &Self);
}

impl Span for Range<Date> {
    fn range(&self) -> Range<u64> {
        self.start.0..self.end.0
    }

    fn join(&mut self, other: &Self) {
        *self = self.start.min(other.start)..self.end.max(other.end);
    }
}

/// By their starts. No two touch.
#[derive(Clone, Debug)]
pub struct Spans<T>(BTreeMap<u64, T>);

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Spans(BTreeMap::new())
    }
}

impl<T: Span> Spans<T> {
    /// Says whether any of it was new.
    pub fn add(&mut self, mut new: T) -> bool {
        let Range { start, end } = new.range();
        while let Some((&key, span)) = self.0.range_mut(..=end).next_back()
            && span.range().end >= start
        {
            if key <= start {
                let is_new = span.range().end < end;
                span.join(&new);
                return is_new;
            }
            new.join(span);
            self.0.remove(&key);
        }
        self.0.insert(start, new);
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }

    /// The spans that have anything in common with a range.
    pub fn meeting(&self, range: Range<u64>) -> impl Iterator<Item = &T> {
        let earlier = self.0.range(..range.end).rev().map(|it| it.1);
        earlier.take_while(move |it| it.range().end > range.start)
    }

    /// How much of a range the spans cover.
    pub fn cover(&self, range: Range<u64>) -> u64 {
        let common = |it: Range<u64>| {
            it.end
                .min(range.end)
                .saturating_sub(it.start.max(range.start))
        };
        self.meeting(range.clone())
            .map(|it| common(it.range()))
            .sum()
    }
}

impl<T: Span> Extend<T> for Spans<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, spans: I) {
        for span in spans {
            self.add(span);
        }
    }
}

impl<T: Serialize> Serialize for Spans<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0.values())
    }
}

impl<'de, T: Span + Deserialize<'de>> Deserialize<'de> for Spans<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut spans = Spans::default();
        spans.extend(Vec::deserialize(input)?);
        Ok(spans)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn it_holds_what_a_plain_set_does(ranges in proptest::collection::vec((0..60u64, 1..6u64), 1..30)) {
            let (mut spans, mut plain) = (Spans::default(), BTreeSet::new());
            for (start, length) in ranges {
                let before = plain.len();
                plain.extend(start..start + length);
                assert_eq!(spans.add(Date(start)..Date(start + length)), plain.len() > before);
                assert!(spans.iter().flat_map(Span::range).eq(plain.iter().copied()));
                assert!(spans.iter().zip(spans.iter().skip(1)).all(|(a, b)| a.end < b.start));
            }
        }
    }
}
