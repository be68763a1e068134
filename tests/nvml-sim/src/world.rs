//! The driver's state, which follows from the journal and the time.

use crate::card::Card;
use crate::journal::{Micros, Origin};
use crate::ring::Ring;
use crate::{Change, Clock, Driver, Fault, Gpu, Oddity, Truth};

/// A new GPU's energy counter does not start at 0, so that a reader must take differences.
const JOULES_BEFORE: f64 = 6e6;

pub struct Failure {
    call: Option<String>,
    gpu: Option<usize>,
    fault: Fault,
}

#[derive(Clone, Copy)]
pub struct Xid {
    pub gpu: usize,
    pub code: u64,
    pub gpu_instance: Option<u32>,
}

#[derive(Default)]
pub struct World {
    pub now: Micros,
    pub driver: Driver,
    pub release: (u32, u32),
    pub loaded: bool,
    pub loads: u32,
    pub crashes: u32,
    pub cards: Vec<Card>,
    pub xids: Vec<Xid>,
    failures: Vec<Failure>,
    oddities: Vec<Oddity>,
    wall_offset: Micros,
    stepped: Micros,
    /// The library keeps none, as it would grow inside the process under test.
    truth: Option<Truth>,
}

impl World {
    pub fn new(origin: Origin, truth: Option<Truth>) -> Self {
        Self {
            wall_offset: origin.wall_offset,
            truth,
            ..Self::default()
        }
    }

    pub fn ring_capacity(&self) -> usize {
        if self.release.0 < 525 { 100 } else { 72 }
    }

    pub fn has(&self, oddity: Oddity) -> bool {
        self.oddities.contains(&oddity)
    }

    /// The latest fault that covers this call.
    pub fn fault(&self, call: &str, gpu: Option<usize>) -> Option<Fault> {
        let covers = |failure: &&Failure| {
            let named = |name: &String| name == call || call.split('_').next() == Some(name);
            failure.call.as_ref().is_none_or(named) && failure.gpu.is_none_or(|n| gpu == Some(n))
        };
        self.failures.iter().rfind(covers).map(|found| found.fault)
    }

    pub fn advance(&mut self, now: Micros) {
        self.now = now;
        if self.cards.iter().all(|card| card.next_tick > now) {
            return;
        }
        let capacity = self.ring_capacity();
        for card in &mut self.cards {
            let offset = match card.gpu.clock {
                Clock::Ahead(seconds) => self.wall_offset + (seconds * 1e6) as Micros,
                Clock::SinceBoot => 0,
            };
            while card.next_tick <= now {
                card.tick(offset + self.stepped, capacity, self.truth.as_mut());
            }
        }
    }

    /// The card with this index, its continuous counters brought up to date.
    pub fn settled(&mut self, gpu: usize) -> Option<&mut Card> {
        let card = self.cards.get_mut(gpu)?;
        card.settle(self.now, self.truth.as_mut());
        Some(card)
    }

    pub fn apply(&mut self, change: Change) {
        let now = self.now;
        match change {
            Change::Load(driver) => {
                (self.release, self.driver) = (driver.release(), driver);
                (self.loaded, self.loads) = (true, self.loads + 1);
                for card in &mut self.cards {
                    (card.ring, card.ecc, card.throttled) = (Ring::default(), [0; 2], [0; 5]);
                    card.set_energy_counter(now, 0.0);
                }
            }
            Change::Unload => self.loaded = false,
            Change::Plug(gpu) => self.plug(gpu),
            Change::Start(context) => {
                if let Some(card) = self.settled(context.gpu) {
                    card.start(context);
                }
            }
            Change::End { pid } => {
                for card in &mut self.cards {
                    if card.contexts().any(|context| context.pid == pid) {
                        card.settle(now, self.truth.as_mut());
                        card.end(pid);
                    }
                }
            }
            Change::Fail { call, gpu, fault } => self.failures.push(Failure { call, gpu, fault }),
            Change::Heal => self.failures.clear(),
            Change::Crash => self.crashes += 1,
            Change::Enable(oddity) => self.oddities.push(oddity),
            Change::Disable(oddity) => self.oddities.retain(|other| *other != oddity),
            Change::ResetEnergy { gpu } => {
                if let Some(card) = self.cards.get_mut(gpu) {
                    card.set_energy_counter(now, 0.0);
                }
            }
            Change::Ecc {
                gpu,
                corrected,
                uncorrected,
            } => {
                if let Some(card) = self.cards.get_mut(gpu) {
                    card.ecc = [corrected, uncorrected];
                }
            }
            Change::Throttled {
                gpu,
                reason,
                seconds,
            } => {
                if let Some(card) = self.cards.get_mut(gpu) {
                    card.throttled[reason as usize] += (seconds * 1e9) as u64;
                }
            }
            Change::Worn { gpu, wear } => {
                if let Some(card) = self.cards.get_mut(gpu) {
                    card.wear = wear;
                }
            }
            Change::Xid {
                gpu,
                code,
                gpu_instance,
            } => self.xids.push(Xid {
                gpu,
                code,
                gpu_instance,
            }),
            Change::StepClock { seconds } => self.stepped += seconds * 1_000_000,
        }
    }

    fn plug(&mut self, mut gpu: Gpu) {
        gpu.tick_us = gpu.tick_us.max(1000);
        let known = self.cards.iter().position(|card| card.gpu.uuid == gpu.uuid);
        if let Some(card) = known.and_then(|index| self.settled(index)) {
            card.gpu = gpu;
            return;
        }
        let mut card = Card::new(self.cards.len(), gpu, self.now, self.ring_capacity());
        card.set_energy_counter(self.now, JOULES_BEFORE);
        self.cards.push(card);
        self.advance(self.now);
    }

    pub fn truth(&mut self) -> &Truth {
        let truth = self.truth.get_or_insert_default();
        truth.joules.clear();
        for card in &mut self.cards {
            card.settle(self.now, Some(truth));
            truth.joules.push(card.joules(self.now));
        }
        truth
    }
}
