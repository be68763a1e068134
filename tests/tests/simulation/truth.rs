//! The least and the most that each payer can rightly be billed, by the rules that the docs state.
//!
//! The two differ only where an agent can't know: what it had not stored when it crashed, and the
//! allocations that began or ended while it could not see them.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};

use crate::plan::{HOUR, SECOND};
use crate::world::{GPUS, Kind, Tenant, World, overlap};

/// Held time is accurate to one poll of the kubelet, and the sample after it.
const POLL: f64 = 6.0;

/// Seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amounts {
    pub held: f64,
    /// The part of the held time that a window of the driver covered.
    pub measured: f64,
    pub busy: f64,
    pub memory: f64,
    /// The time for which the GPU has records on this account.
    pub span: f64,
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Amounts) {
        self.held += other.held;
        self.measured += other.measured;
        self.busy += other.busy;
        self.memory += other.memory;
        self.span += other.span;
    }
}

impl Amounts {
    fn claim(&self) -> f64 {
        self.held.max(self.busy).max(self.memory)
    }
}

/// What a tenant has run up that is not yet sure to be billed, by the hour.
#[derive(Debug, Default)]
pub struct Tab {
    /// The agent knows of these amounts, and has not had to store them yet.
    unsaved: Vec<(u64, Amounts)>,
    /// This time was held while the agent could not know. It is owed if the agent finds the same allocation again.
    unseen: Vec<(u64, Amounts)>,
    is_seen: bool,
    /// Whether a stored checkpoint has the allocation.
    is_marked: bool,
}

/// One tenant's amounts on one GPU in one hour.
#[derive(Clone, Copy, Debug, Default)]
struct Bounds {
    payer: u32,
    least: Amounts,
    most: Amounts,
}

#[derive(Debug, Default)]
pub struct Due {
    pub least: Amounts,
    pub most: Amounts,
    pub billed: Range<f64>,
    pub hours: u32,
}

#[derive(Default)]
pub struct Truth {
    /// By GPU and hour, and then by tenant.
    sheets: BTreeMap<(usize, u64), BTreeMap<u32, Bounds>>,
    /// The seconds of each hour in which an agent ran, and the latest of them, which may not be stored yet.
    watched: BTreeMap<u64, f64>,
    unsaved: Vec<(u64, f64)>,
}

impl Truth {
    fn of(&mut self, tenant: &Tenant, hour: u64) -> &mut Bounds {
        let sheet = self.sheets.entry((tenant.gpu, hour)).or_default();
        let bounds = sheet.entry(tenant.id).or_default();
        bounds.payer = tenant.payer;
        bounds
    }

    /// `span` lies within one hour.
    pub fn pass(&mut self, world: &mut World, span: &Range<u64>, agent_runs: bool) {
        let hour = span.start / HOUR;
        self.unsaved
            .extend(agent_runs.then(|| (hour, overlap(span, span))));
        for tenant in world
            .tenants
            .iter_mut()
            .filter(|it| it.life.end >= span.start)
        {
            let seconds = overlap(&tenant.life, span);
            let late = if tenant.life.end == span.start {
                POLL
            } else {
                0.0
            };
            self.of(tenant, hour).most += Amounts {
                held: (seconds + late) * tenant.share(),
                measured: late * tenant.share(),
                memory: (seconds + late) * tenant.memory,
                ..Amounts::default()
            };
            let held = Amounts {
                held: seconds * tenant.share(),
                span: seconds * tenant.share().ceil(),
                ..Amounts::default()
            };
            let tab = &mut tenant.tab;
            tab.is_seen &= agent_runs;
            if tab.is_seen {
                &mut tab.unsaved
            } else {
                &mut tab.unseen
            }
            .push((hour, held));
        }
    }

    /// The driver has given the agent a window of each GPU. `is_regular` says that it follows the previous one.
    pub fn measure(&mut self, world: &mut World, span: &Range<u64>, is_regular: bool) {
        let hour = span.end / HOUR;
        for tenant in world
            .tenants
            .iter_mut()
            .filter(|it| it.life.end > span.start)
        {
            let processes = || {
                tenant
                    .processes
                    .iter()
                    .map(|it| (it.load, overlap(&it.life, span)))
            };
            let mut amounts = Amounts {
                busy: processes().map(|(load, seconds)| load * seconds).sum(),
                measured: tenant.share() * overlap(&tenant.life, span),
                ..Amounts::default()
            };
            self.of(tenant, hour).most += amounts;
            if is_regular && tenant.lives() {
                amounts.memory = tenant.memory * processes().map(|it| it.1).sum::<f64>();
            }
            if !tenant.tab.is_seen {
                amounts.measured = 0.0;
            }
            tenant.tab.unsaved.push((hour, amounts));
        }
    }

    /// The agent has been told who of this kind holds what.
    pub fn show(&mut self, world: &mut World, kind: Kind) {
        for tenant in world
            .tenants
            .iter_mut()
            .filter(|it| it.lives() && it.kind == kind)
        {
            let (tab, unseen) = (&mut tenant.tab, &mut Vec::new());
            std::mem::swap(&mut tab.unseen, unseen);
            if tab.is_marked {
                tab.unsaved.append(unseen);
            }
            tab.is_seen = true;
        }
    }

    /// The agent has had a sound disk at an export or a stop.
    pub fn save(&mut self, world: &mut World) {
        for (hour, seconds) in self.unsaved.drain(..) {
            *self.watched.entry(hour).or_default() += seconds;
        }
        for tenant in &mut world.tenants {
            for (hour, amounts) in std::mem::take(&mut tenant.tab.unsaved) {
                self.of(tenant, hour).least += amounts;
            }
            tenant.tab.is_marked |= tenant.tab.is_seen;
        }
    }

    /// The agent has ended. Of what it had not stored, only held time can be made up for.
    pub fn forget(&mut self, world: &mut World) {
        self.unsaved.clear();
        for Tenant { tab, .. } in &mut world.tenants {
            tab.unseen.extend(tab.unsaved.drain(..).map(|(hour, it)| {
                (
                    hour,
                    Amounts {
                        held: it.held,
                        span: it.span,
                        ..Amounts::default()
                    },
                )
            }));
            tab.is_seen = false;
        }
    }

    /// Each payer's bounds. Claims that exceed a GPU's time are scaled down alike.
    pub fn dues(&self) -> BTreeMap<u32, Due> {
        let mut dues = BTreeMap::<u32, Due>::new();
        for (&(gpu, hour), sheet) in &self.sheets {
            assert!(gpu < GPUS);
            let watched = self.watched.get(&hour).copied().unwrap_or(0.0);
            let least_time = sheet
                .values()
                .map(|it| it.least.span)
                .fold(watched, f64::max);
            let all_least: f64 = sheet.values().map(|it| it.least.claim()).sum();
            let all_most: f64 = sheet.values().map(|it| it.most.claim()).sum();
            for bounds in sheet.values() {
                let (least, most) = (bounds.least.claim(), bounds.most.claim());
                let sold =
                    |claim: f64, others: f64, time: f64| claim * (time / (claim + others)).min(1.0);
                let due = dues.entry(bounds.payer).or_default();
                due.least += bounds.least;
                due.most += bounds.most;
                due.billed.start += sold(least, all_most - most, least_time);
                due.billed.end += sold(most, all_least - least, (HOUR / SECOND) as f64);
                due.hours += 1;
            }
        }
        dues
    }
}
