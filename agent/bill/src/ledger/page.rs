//! Records on their way from an agent to an archive, and from an archive to a report.
//!
//! A page goes column by column, which is what lets a fleet's month compress to tens of megabytes.
//! Its figures go by name, so the two ends need not be of one version.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{Date, Figure, Label, Number, Overview, Record, Text, name::cut};

/// The media type of pages that follow each other, compressed with zstd.
pub const PAGES: &str = "application/vnd.gpuledger.pages.v1+zstd";
const MAX_BYTES: u32 = 256 << 20;

#[derive(Clone, Debug)]
pub struct Stored {
    pub ledger: Uuid,
    pub record: Record,
}

impl Stored {
    /// Tells two records apart that have one number.
    pub fn digest(&self) -> u64 {
        let Record {
            labels,
            start,
            end,
            gained,
            ..
        } = &self.record;
        // A figure that a later version adds is unknown here, so it changes no digest.
        let figures = Figure::ALL
            .iter()
            .filter_map(|it| Some((it.description().column, gained.get(*it)?)));
        let content = (&**labels, start, end, Vec::from_iter(figures));
        xxh3_64(&postcard::to_stdvec(&content).unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub records: Vec<Stored>,
    /// Without this a reply has been cut short, or an agent has more to pull.
    pub is_last: bool,
    /// In a pull, the agent's node, and what to ask for next.
    pub node: Text,
    pub cursor: String,
    /// In an archive's last page.
    pub overview: Overview,
}

#[derive(Serialize, Deserialize)]
struct Packed {
    is_last: bool,
    node: Text,
    cursor: String,
    /// JSON, so that it can gain fields.
    overview: String,
    /// The records of one ledger that have the same labels are one series.
    series: Vec<(u128, Vec<Label>)>,
    /// For each record: its series, its number or 0, and its start, each less the previous record's, and its length.
    heads: Vec<[i64; 4]>,
    /// Each figure's name, and for each record 0 or the amount plus 1.
    figures: Vec<(String, Vec<u64>)>,
}

impl Page {
    /// The page, after its length.
    pub fn encode(self) -> Vec<u8> {
        let mut series = IndexSet::<(Uuid, *const [Label]), RandomState>::default();
        let (mut records, mut named) = (Vec::new(), Vec::new());
        for Stored { ledger, record } in &self.records {
            let (place, is_new) = series.insert_full((*ledger, Arc::as_ptr(&record.labels)));
            named.extend(is_new.then(|| (ledger.as_u128(), record.labels.to_vec())));
            records.push((place, record));
        }
        records.sort_by_key(|it| it.0);
        let mut previous = [0; 3];
        let mut head = |(place, record): &(usize, &Record)| {
            let own = [
                *place as u64,
                record.number.map_or(0, |it| it.sequence),
                record.start.0,
            ];
            let before = std::mem::replace(&mut previous, own);
            let step = |n: usize| own[n].wrapping_sub(before[n]) as i64;
            [
                step(0),
                step(1),
                step(2),
                record.end.0.wrapping_sub(record.start.0) as i64,
            ]
        };
        let column = |figure: &Figure| {
            let amounts = records.iter().map(|it| {
                it.1.gained
                    .get(*figure)
                    .map_or(0, |it| it.saturating_add(1))
            });
            (figure.description().column.to_owned(), amounts.collect())
        };
        let packed = Packed {
            is_last: self.is_last,
            node: self.node.clone(),
            cursor: self.cursor.clone(),
            overview: serde_json::to_string(&self.overview).unwrap_or_default(),
            series: named,
            heads: records.iter().map(&mut head).collect(),
            figures: Figure::ALL.iter().map(column).collect(),
        };
        let bytes = postcard::to_stdvec(&packed).unwrap_or_default();
        [&(bytes.len() as u32).to_le_bytes(), &bytes[..]].concat()
    }

    pub fn read(input: &mut impl Read) -> Result<Page> {
        let (mut length, mut bytes) = ([0; 4], Vec::new());
        input.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length);
        ensure!(length <= MAX_BYTES, "what it sends is no page of records");
        input.take(length.into()).read_to_end(&mut bytes)?;
        let packed: Packed =
            postcard::from_bytes(&bytes).context("a page of records is cut short or damaged")?;
        let series = Vec::from_iter(packed.series.into_iter().map(|(ledger, labels)| {
            let labels = labels.into_iter().map(|(key, value)| (key, cut(&value)));
            (Uuid::from_u128(ledger), labels.collect::<Arc<[Label]>>())
        }));
        let (mut records, mut head) = (Vec::with_capacity(packed.heads.len()), [0u64; 3]);
        for steps in packed.heads {
            head = [0, 1, 2].map(|n| head[n].wrapping_add_signed(steps[n]));
            let [place, sequence, start] = head;
            let (ledger, labels) = series
                .get(place as usize)
                .cloned()
                .context("a record has no labels")?;
            let record = Record {
                number: (sequence > 0).then_some(Number { ledger, sequence }),
                labels,
                start: Date(start),
                end: Date(start.wrapping_add_signed(steps[3])),
                gained: Default::default(),
            };
            records.push(Stored { ledger, record });
        }
        for (name, amounts) in packed.figures {
            let figure = Figure::ALL
                .iter()
                .find(|it| it.description().column == name);
            for (stored, amount) in records.iter_mut().zip(amounts).filter(|it| it.1 > 0) {
                stored
                    .record
                    .gained
                    .extend(figure.map(|it| (*it, Some(amount - 1))));
            }
        }
        Ok(Page {
            records,
            is_last: packed.is_last,
            node: packed.node,
            cursor: packed.cursor,
            overview: serde_json::from_str(&packed.overview)?,
        })
    }
}
