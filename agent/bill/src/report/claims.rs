//! What each record asks of its GPU, kept until all sources have been read.
//!
//! Records come in any order, and the sale of a GPU's hour needs all of them. Packed, one takes
//! about 50 bytes.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Part};
use crate::model::Figure;

/// Times are nanoseconds of a physical GPU.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Claim {
    /// The record's dates, in milliseconds.
    pub start: u64,
    pub length: u64,
    /// The time that the record shows the GPU to have had: observed or bridged.
    pub proven: u64,
    /// `None` for a GPU's own record, and for the accounts `idle` and `unattributed`.
    pub usage: Option<Usage>,
}

/// The figures of an owner's record.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// The number of the tally's cell, or `None` if a filter leaves the record out of the bill.
    pub cell: Option<u32>,
    pub part: Option<Part>,
    pub group: u64,
    /// The low half of the account's hash, which is enough within a group.
    pub account: u32,
    pub is_reservation: bool,
    pub has_energy: bool,
    pub held: u64,
    pub unmeasured: u64,
    /// The time on the SMs, the encoder and the decoder.
    pub work: [u64; 3],
    /// The time for which its memory would have filled the whole GPU.
    pub memory: u64,
    /// Byte-seconds of memory that it had while it neither held the device nor worked.
    pub idle_memory: u64,
}

impl Claim {
    pub fn of(entry: &Entry, cell: Option<u32>) -> Claim {
        let (figures, subject) = (&entry.figures, &entry.subject);
        let length = entry.end.0.saturating_sub(entry.start.0);
        // The dates show bridged time that fits in them, and show it once however many held the GPU.
        let undated = figures
            .get(Figure::Bridged)
            .filter(|it| *it / 1_000_000 > length + 1000);
        let proven = figures.get(Figure::Observed).or(undated).unwrap_or(0);
        Claim {
            start: entry.start.0,
            length,
            // A record that names no GPU may be of several, so nothing limits its time.
            proven: subject.gpu.as_ref().map_or(u64::MAX, |_| proven),
            usage: subject.group.map(|group| Usage::of(entry, group, cell)),
        }
    }
}

impl Usage {
    fn of(entry: &Entry, group: u64, cell: Option<u32>) -> Usage {
        let (figures, subject) = (&entry.figures, &entry.subject);
        let held = figures.get(Figure::Held).unwrap_or(0);
        let work = [
            figures.get(Figure::Busy),
            figures.get(Figure::Encoder),
            figures.get(Figure::Decoder),
        ]
        .map(|it| it.unwrap_or(0));
        let memory_time = figures.get(Figure::MemoryTime).unwrap_or(0);
        // A MIG device's or a vGPU's memory is set apart, so filling it keeps nobody off the GPU.
        let limit = figures
            .get(Figure::DeviceMemory)
            .filter(|_| subject.part.is_none());
        let length = entry.end.0.saturating_sub(entry.start.0);
        let length = length.saturating_mul(1_000_000);
        let rest = length.saturating_sub(work.into_iter().max().unwrap_or(0));
        Usage {
            cell,
            part: subject.part,
            group,
            account: subject.account as u32,
            is_reservation: subject.is_reservation,
            has_energy: figures.get(Figure::Energy).is_some(),
            held,
            unmeasured: entry.unmeasured(),
            work,
            memory: scaled(memory_time, 1_000_000_000, limit.unwrap_or(0)),
            idle_memory: match (held, figures.get(Figure::Busy)) {
                (0, Some(_)) => scaled(memory_time, rest, length),
                _ => 0,
            },
        }
    }
}

/// The result is 0 if `divisor` is.
fn scaled(amount: u64, factor: u64, divisor: u64) -> u64 {
    let exact = (u128::from(amount) * u128::from(factor)).checked_div(divisor.into());
    exact.unwrap_or(0).try_into().unwrap_or(u64::MAX)
}

/// The packed claims on each physical GPU, by the hash that identifies it.
#[derive(Default)]
pub struct Claims(HashMap<u64, Vec<u8>>);

impl Claims {
    pub fn add(&mut self, gpu: u64, claim: &Claim) {
        let packed = self.0.entry(gpu).or_default();
        postcard::to_io(claim, packed).expect("a vector takes any claim");
    }

    pub fn gpus(&self) -> Vec<u64> {
        self.0.keys().copied().collect()
    }

    pub fn take(&mut self, gpu: u64) -> Vec<Claim> {
        let packed = self.0.remove(&gpu).unwrap_or_default();
        let (mut claims, mut rest) = (Vec::new(), &packed[..]);
        while let Ok((claim, after)) = postcard::take_from_bytes(rest) {
            claims.push(claim);
            rest = after;
        }
        claims
    }
}
