//! The one table of a record's figures. The ledger's columns, the attributes of events and every
//! reader of records come from it, so a new figure takes a row here and a migration in `ledger`.

use std::time::Duration;

use super::{GpuEngine, Millijoules};

#[derive(Debug)]
pub struct Description {
    /// The column in the ledger.
    pub column: &'static str,
    /// The attribute in an account's record and in a GPU's. It is empty where such a record lacks the figure.
    pub of_account: &'static str,
    pub of_gpu: &'static str,
    /// How many of the stored units make one of the attribute's unit.
    pub scale: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Sum,
    /// A sum that is 0, and not unknown, wherever this other figure is known.
    PartOf(Figure),
    /// A sum that is left out while it is 0, as most accounts never have any.
    Rare,
    /// The largest of the amounts that are added.
    Largest,
}

/// Time is stored in nanoseconds and energy in millijoules. Bytes and byte-seconds are whole.
const SECONDS: u64 = 1_000_000_000;
const JOULES: u64 = 1000;
const WHOLE: u64 = 1;

macro_rules! figures {
    ($($(#[cfg($condition:meta)])? $name:ident: $column:literal, $of_account:literal, $of_gpu:literal, $scale:expr, $kind:expr;)+) => {
        /// `docs/reference/records.md` says what each means.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Figure {
            $($(#[cfg($condition)])? $name),+
        }

        impl Figure {
            pub const ALL: &[Figure] = &[$($(#[cfg($condition)])? Figure::$name),+];

            pub const fn description(self) -> &'static Description {
                use {Figure::*, Kind::*};
                match self {
                    $($(#[cfg($condition)])? $name => &Description {
                        column: $column, of_account: $of_account, of_gpu: $of_gpu, scale: $scale, kind: $kind,
                    }),+
                }
            }
        }
    };
}

figures! {
    Held: "held", "gpu.workload.allocated.time", "", SECONDS, Sum;
    Unmeasured: "unmeasured", "gpu.workload.unmeasured.time", "", SECONDS, PartOf(Held);
    Bridged: "bridged", "gpu.workload.bridged.time", "", SECONDS, PartOf(Held);
    Observed: "observed", "", "gpu.device.observed.time", SECONDS, Sum;
    Unallocated: "unallocated", "", "gpu.device.unallocated.time", SECONDS, Sum;
    Busy: "busy", "gpu.workload.busy.time", "gpu.device.busy.time", SECONDS, Sum;
    Apportioned: "apportioned", "gpu.workload.apportioned.time", "", SECONDS, PartOf(Busy);
    Encoder: "encoder", "gpu.workload.encoder.time", "", SECONDS, Rare;
    Decoder: "decoder", "gpu.workload.decoder.time", "", SECONDS, Rare;
    Unrequested: "unrequested", "gpu.workload.unrequested.time", "", SECONDS, Sum;
    Energy: "energy", "gpu.workload.energy", "hw.energy", JOULES, Sum;
    MemoryPeak: "memory_peak", "gpu.workload.memory.peak", "", WHOLE, Largest;
    DeviceMemory: "device_memory", "gpu.device.memory.limit", "", WHOLE, Largest;
    MemoryTime: "memory_time", "gpu.workload.memory.time", "", WHOLE, Sum;
    Unresolved: "unresolved", "", "gpu.device.unresolved.time", SECONDS, Rare;
    RecordInterval: "record_interval", "", "gpu.record.interval", SECONDS, Largest;
    Uptime: "uptime", "", "gpu.run.start.uptime", WHOLE, Largest;
    OwnersAtStop: "owners_at_stop", "", "gpu.run.stop.owners", WHOLE, Largest;
    Skipped: "skipped", "", "gpu.clock.skipped.time", WHOLE, Largest;
    // With its migration, this row shows in `ledger/tests.rs` that a new figure takes nothing more.
    #[cfg(test)]
    Carbon: "carbon", "gpu.workload.carbon", "", 1000, Sum;
}

impl Figure {
    /// The time on an engine.
    pub fn work(engine: GpuEngine) -> Figure {
        [Figure::Busy, Figure::Encoder, Figure::Decoder][engine as usize]
    }

    pub fn engine(self) -> Option<GpuEngine> {
        let mut engines = GpuEngine::ALL.into_iter();
        engines.find(|engine| Figure::work(*engine) == self)
    }

    /// The attribute that a bill reads. A GPU's own busy time and energy only repeat its accounts'.
    pub fn billed_attribute(self) -> &'static str {
        match self.description().of_account {
            "" => self.description().of_gpu,
            name => name,
        }
    }
}

/// An amount of each figure. A figure is unknown until an amount has been added, be that 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    amounts: [u64; Figure::ALL.len()],
    is_known: [bool; Figure::ALL.len()],
}

impl Totals {
    pub fn add(&mut self, figure: Figure, amount: u64) {
        let total = &mut self.amounts[figure as usize];
        *total = match figure.description().kind {
            Kind::Largest => amount.max(*total),
            _ => amount.saturating_add(*total),
        };
        self.is_known[figure as usize] = true;
    }

    pub fn absorb(&mut self, other: Totals) {
        self.extend(Figure::ALL.iter().map(|it| (*it, other.get(*it))));
    }

    /// An unknown figure stays unknown.
    pub fn take_off(&mut self, figure: Figure, amount: Option<u64>) {
        let total = &mut self.amounts[figure as usize];
        *total = total.saturating_sub(amount.unwrap_or(0));
    }

    pub fn get(&self, figure: Figure) -> Option<u64> {
        self.is_known[figure as usize].then_some(self.amounts[figure as usize])
    }

    /// The amount as records and metrics show it, by the figure's [`Kind`].
    pub fn shown(&self, figure: Figure) -> Option<u64> {
        let amount = self.get(figure);
        match figure.description().kind {
            Kind::PartOf(whole) => amount.or(self.get(whole).map(|_| 0)),
            Kind::Rare => amount.filter(|it| *it > 0),
            Kind::Sum | Kind::Largest => amount,
        }
    }

    pub fn time(&self, figure: Figure) -> Option<Duration> {
        self.shown(figure).map(Duration::from_nanos)
    }

    pub fn energy(&self) -> Option<Millijoules> {
        self.get(Figure::Energy).map(Millijoules)
    }
}

impl Extend<(Figure, Option<u64>)> for Totals {
    fn extend<I: IntoIterator<Item = (Figure, Option<u64>)>>(&mut self, amounts: I) {
        for (figure, amount) in amounts {
            amount.into_iter().for_each(|it| self.add(figure, it));
        }
    }
}
