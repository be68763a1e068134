//! What each record asks of its GPU, kept until all sources have been read.
//!
//! Records come in any order, and the sale of a GPU's hour needs all of them. Packed, one takes
//! about 55 bytes.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Part};
use crate::model::{Date, Figure, Spans, Text};

/// Times are nanoseconds of a physical GPU.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Claim {
    /// The record's dates, in milliseconds.
    pub start: u64,
    pub length: u64,
    /// The number of the tally's cell, or `None` if a filter leaves the record out of the bill.
    pub cell: Option<u32>,
    #[serde(with = "postcard::fixint::le")]
    pub account: u32,
    pub kind: Kind,
    pub held: u64,
    pub unmeasured: u64,
    pub bridged: u64,
    /// The time on the SMs, if it was measured.
    pub busy: Option<u64>,
    pub encoder: u64,
    pub decoder: u64,
    pub energy: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum Kind {
    Owner(Usage),
    /// A GPU's own record, with the file's rate that fits the GPU alone.
    Gpu {
        observed: Option<u64>,
        unallocated: Option<u64>,
        unresolved: u64,
        rate: Option<u16>,
    },
    Unattributed,
    #[default]
    Idle,
}

/// What only an owner's record has.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub part: Option<Part>,
    #[serde(with = "postcard::fixint::le")]
    pub group: u64,
    pub is_reservation: bool,
    /// The time for which its memory would have filled the whole GPU.
    pub memory: u64,
    /// Byte-seconds of memory that it had while it neither held the device nor worked.
    pub idle_memory: u64,
    /// Its peak and its device's memory, in bytes. Only advice needs these.
    pub peak: Option<(u64, Option<u64>)>,
}

impl Claim {
    pub fn of(entry: &Entry, cell: Option<u32>, rate: Option<u16>, wants_peak: bool) -> Claim {
        let (figures, subject) = (&entry.figures, &entry.subject);
        let amount = |figure| figures.get(figure).unwrap_or(0);
        // A GPU's own busy time and energy repeat its accounts'.
        let of_account = |figure| figures.get(figure).filter(|_| subject.is_of_account);
        let mut claim = Claim {
            start: entry.start.0,
            length: entry.end.0.saturating_sub(entry.start.0),
            cell,
            account: subject.account as u32,
            kind: Kind::Idle,
            held: amount(Figure::Held),
            unmeasured: entry.unmeasured(),
            bridged: amount(Figure::Bridged),
            busy: of_account(Figure::Busy),
            encoder: amount(Figure::Encoder),
            decoder: amount(Figure::Decoder),
            energy: of_account(Figure::Energy),
        };
        if let Some(group) = subject.group {
            let (memory_time, limit) = (
                amount(Figure::MemoryTime),
                figures.get(Figure::DeviceMemory),
            );
            let (length, peak) = (claim.nanoseconds(), figures.get(Figure::MemoryPeak));
            claim.kind = Kind::Owner(Usage {
                part: subject.part,
                group,
                is_reservation: subject.is_reservation,
                // A MIG device's or a vGPU's memory is set apart, so filling it keeps nobody off the GPU.
                memory: scaled(
                    memory_time,
                    1_000_000_000,
                    limit.filter(|_| subject.part.is_none()).unwrap_or(0),
                ),
                idle_memory: match (claim.held, claim.busy) {
                    (0, Some(_)) => {
                        scaled(memory_time, length.saturating_sub(claim.used()), length)
                    }
                    _ => 0,
                },
                peak: peak
                    .filter(|_| wants_peak)
                    .map(|it| (it, limit.or(subject.named_memory))),
            });
        } else if subject.is_unattributed {
            claim.kind = Kind::Unattributed;
        } else if !subject.is_of_account {
            claim.kind = Kind::Gpu {
                observed: figures.get(Figure::Observed),
                unallocated: figures.get(Figure::Unallocated),
                unresolved: amount(Figure::Unresolved),
                rate,
            };
        }
        claim
    }

    pub fn usage(&self) -> Option<&Usage> {
        match &self.kind {
            Kind::Owner(usage) => Some(usage),
            _ => None,
        }
    }

    pub fn observed(&self) -> u64 {
        match self.kind {
            Kind::Gpu { observed, .. } => observed.unwrap_or(0),
            _ => 0,
        }
    }

    pub fn nanoseconds(&self) -> u64 {
        self.length.saturating_mul(1_000_000)
    }

    /// The time on each engine.
    pub fn work(&self) -> [u64; 3] {
        [self.busy.unwrap_or(0), self.encoder, self.decoder]
    }

    pub fn used(&self) -> u64 {
        self.work().into_iter().max().unwrap_or(0)
    }

    /// Keeps only `part` of `whole` of every amount.
    fn scale(&mut self, part: u64, whole: u64) {
        let mut amounts = vec![
            &mut self.held,
            &mut self.unmeasured,
            &mut self.bridged,
            &mut self.encoder,
            &mut self.decoder,
        ];
        amounts.extend([&mut self.busy, &mut self.energy].into_iter().flatten());
        match &mut self.kind {
            Kind::Owner(usage) => amounts.extend([&mut usage.memory, &mut usage.idle_memory]),
            Kind::Gpu {
                observed,
                unallocated,
                ..
            } => amounts.extend([observed, unallocated].into_iter().flatten()),
            Kind::Unattributed | Kind::Idle => {}
        }
        amounts
            .into_iter()
            .for_each(|it| *it = scaled(*it, part, whole));
    }
}

/// Where one account's records overlap, as after a ledger was restored, only one of them counts.
/// That is a measured one before a bridged one, and then the longer.
pub fn count_time_once(claims: &mut [Claim]) {
    let is_bridged = |it: &Claim| it.busy.is_none() && it.observed() == 0;
    claims.sort_by_key(|it| {
        (
            it.account,
            is_bridged(it),
            std::cmp::Reverse(it.length),
            it.start,
            it.held,
            it.busy,
            it.energy,
        )
    });
    for own in claims.chunk_by_mut(|one, next| one.account == next.account) {
        // A record without held time leaves room for a bridged one.
        let has_held_time = own.iter().any(|it| it.held > 0);
        let mut counted = Spans::default();
        for claim in own
            .iter_mut()
            .filter(|it| it.length > 0 && (it.held > 0 || !has_held_time))
        {
            let (start, end) = (claim.start, claim.start + claim.length);
            claim.scale(claim.length - counted.cover(start..end), claim.length);
            counted.add(Date(start)..Date(end));
        }
    }
}

/// The result is 0 if `divisor` is.
fn scaled(amount: u64, factor: u64, divisor: u64) -> u64 {
    let exact = (u128::from(amount) * u128::from(factor)).checked_div(divisor.into());
    exact.unwrap_or(0).try_into().unwrap_or(u64::MAX)
}

/// A physical GPU that has records in the period.
#[derive(Clone, Debug, Default)]
pub struct Gpu {
    /// `None` for the records that name no GPU. They may be of several, so nothing limits their time.
    pub id: Option<Text>,
    pub hash: u64,
    pub node: Option<Text>,
    /// The number of its model in the tally.
    pub model: u16,
    model_name: Option<Text>,
    packed: Vec<u8>,
}

/// By the hash that identifies each GPU.
#[derive(Default)]
pub struct Claims(HashMap<u64, Gpu>);

impl Claims {
    pub fn add(&mut self, entry: &Entry, model: u16, claim: &Claim) {
        let subject = &entry.subject;
        let gpu = self.0.entry(subject.gpu_hash).or_insert_with(|| Gpu {
            id: subject.gpu.clone(),
            hash: subject.gpu_hash,
            node: subject.node.clone(),
            model,
            model_name: None,
            packed: Vec::new(),
        });
        // A GPU that NVML could not see at first has another name for a while. The order of the records must not choose.
        if subject.model > gpu.model_name {
            gpu.model_name.clone_from(&subject.model);
            gpu.model = model;
        }
        // A vector that doubles would leave a third of the memory unused.
        if gpu.packed.capacity() - gpu.packed.len() < size_of::<Claim>() {
            gpu.packed
                .reserve_exact(gpu.packed.len() / 8 + size_of::<Claim>());
        }
        postcard::to_io(claim, &mut gpu.packed).expect("a vector takes any claim");
    }

    pub fn gpus(&self) -> Vec<u64> {
        self.0.keys().copied().collect()
    }

    pub fn take(&mut self, hash: u64) -> Option<(Gpu, Vec<Claim>)> {
        let mut gpu = self.0.remove(&hash)?;
        let packed = std::mem::take(&mut gpu.packed);
        let (mut claims, mut rest) = (Vec::new(), &packed[..]);
        while let Ok((claim, after)) = postcard::take_from_bytes(rest) {
            claims.push(claim);
            rest = after;
        }
        Some((gpu, claims))
    }
}
