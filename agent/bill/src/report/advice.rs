//! What a workload could give back, and what that would save. Any advice fits every hour of its records.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::claims::{Claim, Gpu, Kind};
use super::models::mig_profiles;
use super::money::Cost;
use super::places::Values;
use super::prices::Amount;
use super::query::{Query, View};
use super::sale::{Sale, device, span, sum};
use super::sales::{Cell, billed};
use crate::model::{Date, HOUR_MS};

/// A smaller device must have a tenth of its memory and its time to spare.
const FULLEST: f64 = 0.9;
const TIME_SLICES: [u32; 3] = [8, 4, 2];
/// So many hours in a row without work are worth releasing a GPU for.
const LONG_STRETCH: usize = 4;

/// By the values of a cell, and in a view of waste also by its time.
#[derive(Default)]
pub struct Habits(pub HashMap<(Values, Date), Habit>);

/// How the pods, jobs or other owners of one row used what they held.
#[derive(Default)]
pub struct Habit {
    held: u128,
    unmeasured: u128,
    has_worked: bool,
    is_reservation: bool,
    models: BTreeSet<u16>,
    /// A fraction of a physical GPU, on any one device in any one hour.
    busiest: f64,
    /// Bytes: the largest peak with its device's memory, and the least memory of any whole GPU.
    pub peak: Option<(u64, Option<u64>)>,
    gpu_memory: Option<u64>,
    has_unknown_peak: bool,
    /// What it cost, and what whole GPUs would have cost for the same time.
    cost: Cost,
    whole_cost: Cost,
    groups: HashMap<u64, Group>,
    /// The cells of those who worked on a GPU that it held, beyond what they held. `None` is no known owner.
    pub intruders: BTreeSet<Option<u32>>,
}

/// One pod, job or other owner: whether it worked, and what it cost, on each device and in each hour.
#[derive(Default)]
struct Group {
    devices: BTreeMap<u64, (bool, Cost)>,
    hours: BTreeMap<Date, Hour>,
    /// For each device, the time held and the time for which it was held.
    held: BTreeMap<u64, (f64, f64)>,
}

#[derive(Default)]
struct Hour {
    may_have_worked: bool,
    cost: Cost,
    /// How many devices it held in that hour.
    devices: usize,
}

pub struct Advice {
    pub text: String,
    pub saving: Cost,
}

impl Habits {
    /// Takes the sales of one GPU's hour.
    pub fn note<'a>(
        &mut self,
        gpu: &Gpu,
        hour: &[Claim],
        sales: &[Sale],
        cells: &IndexSet<Cell, RandomState>,
        query: &Query,
        price: impl Fn(&Cell) -> Option<&'a Amount>,
    ) {
        let slack = span(hour.iter()) / 100;
        let unowned = sum(hour
            .iter()
            .filter(|it| matches!(it.kind, Kind::Unattributed))
            .map(Claim::used));
        let intruders = Vec::from_iter(
            sales
                .iter()
                .filter(|it| it.totals.used > it.totals.held.saturating_add(slack)),
        );
        for sale in sales {
            let Sale {
                records, totals, ..
            } = sale;
            let mut dated = Vec::from_iter(records.iter().map(|it| it.0));
            dated.sort_by_key(|it| it.start);
            let length = span(dated.into_iter()) as f64;
            let measured = length * (1.0 - totals.unmeasured as f64 / totals.held.max(1) as f64);
            let accounts = records.chunk_by(|one, next| one.0.account == next.0.account);
            let peaks = Vec::from_iter(
                accounts.filter_map(|it| it.iter().filter_map(|it| it.1.peak).max()),
            );
            let peak = peaks
                .first()
                .map(|first| (sum(peaks.iter().map(|it| it.0)), first.1));
            let (usage, own_device) = (records[0].1, device(&records[0]));
            let mut noted = Vec::new();
            for (place, (claim, _)) in records.iter().enumerate() {
                let Some(cell) = claim
                    .cell
                    .map(|it| &cells[it as usize])
                    .filter(|it| it.is_shown)
                else {
                    continue;
                };
                let key = (
                    cell.values.clone(),
                    if query.view == View::Waste {
                        cell.time
                    } else {
                        Date(0)
                    },
                );
                let habit = self.0.entry(key.clone()).or_default();
                let is_per_device = cell
                    .rate
                    .is_some_and(|it| query.prices.rates[usize::from(it)].is_per_device());
                let unit = usage
                    .part
                    .filter(|_| is_per_device)
                    .map_or(1.0, |it| it.share);
                let cost = |time: f64| {
                    price(cell)
                        .map(|it| it.of_time((time / unit).round() as u128))
                        .unwrap_or_default()
                };
                let own_cost = cost(billed(sale, place, query.basis) as f64);
                habit.cost = habit.cost.plus(own_cost);
                habit.whole_cost = habit
                    .whole_cost
                    .plus(cost(length * claim.held as f64 / totals.held.max(1) as f64));
                habit.models.insert(cell.model);
                let group = habit.groups.entry(usage.group).or_default();
                let of_hour = group.hours.entry(Date(claim.start).hour()).or_default();
                of_hour.may_have_worked |= totals.used > 0 || totals.unmeasured > totals.held / 20;
                of_hour.cost = of_hour.cost.plus(own_cost);
                if totals.held > 0 {
                    let of_device = group
                        .devices
                        .entry(own_device.unwrap_or(gpu.hash))
                        .or_default();
                    *of_device = (of_device.0 || totals.used > 0, of_device.1.plus(own_cost));
                }
                if noted.contains(&key) {
                    continue;
                }
                noted.push(key);
                of_hour.devices += usize::from(totals.held > 0);
                habit.held += u128::from(totals.held);
                habit.unmeasured += u128::from(totals.unmeasured);
                habit.has_worked |= totals.used > 0;
                habit.is_reservation |= usage.is_reservation;
                if totals.used > 0 {
                    habit.busiest = habit.busiest.max((totals.used as f64 / measured).min(1.0));
                }
                habit.has_unknown_peak |= totals.used > 0 && peak.is_none();
                habit.peak = habit.peak.max(peak);
                let whole = peak.and_then(|it| it.1).filter(|_| usage.part.is_none());
                habit.gpu_memory = habit.gpu_memory.into_iter().chain(whole).min();
                if totals.held > 0 && length > 0.0 {
                    let time = group
                        .held
                        .entry(own_device.unwrap_or(gpu.hash))
                        .or_default();
                    *time = (time.0 + totals.held as f64, time.1 + length);
                    let others = intruders.iter().filter(|it| {
                        it.records[0].1.group != usage.group && device(&it.records[0]) == own_device
                    });
                    habit
                        .intruders
                        .extend(others.map(|it| it.records[0].0.cell));
                    habit
                        .intruders
                        .extend((unowned > 5 * slack).then_some(None));
                }
            }
        }
    }
}

impl Habit {
    fn is_measured(&self) -> bool {
        self.unmeasured <= self.held / 20
    }

    /// The smallest share of a GPU that it held on any device.
    fn least_held(&self) -> Option<f64> {
        let times = self.groups.values().flat_map(|it| it.held.values());
        times.map(|(held, length)| held / length).reduce(f64::min)
    }

    /// The smallest MIG profile, or else time slice, that fits every hour: its share of a GPU, and its name.
    fn fitting<'a>(&self, model: impl Fn(u16) -> Option<&'a str>) -> Option<(f64, String)> {
        let (peak, _) = self
            .peak
            .filter(|_| !self.has_unknown_peak && self.is_measured())?;
        let fits = |share: f64, bytes: f64| {
            self.busiest <= share * FULLEST && peak as f64 <= bytes * FULLEST
        };
        let model = self
            .models
            .first()
            .filter(|_| self.models.len() == 1)
            .and_then(|it| model(*it));
        let mut profiles = mig_profiles(model.unwrap_or_default()).into_iter();
        if let Some(profile) = profiles.find(|it| fits(it.share, it.bytes)) {
            return Some((profile.share, format!("the MIG profile {}", profile.name)));
        }
        let memory = self.gpu_memory? as f64;
        let slice = TIME_SLICES
            .into_iter()
            .map(f64::from)
            .find(|count| fits(1.0 / count, memory / count));
        Some(slice.map_or((1.0, String::new()), |count| {
            (1.0 / count, format!("a time slice of 1/{count} GPU"))
        }))
    }

    /// The share of a GPU that would have been enough for each device, unless that is more than it held.
    pub fn fitting_share<'a>(&self, model: impl Fn(u16) -> Option<&'a str>) -> Option<f64> {
        if !self.has_worked && self.held > 0 {
            return self.is_measured().then_some(0.0);
        }
        let (share, _) = self.fitting(model)?;
        self.least_held()
            .is_none_or(|held| share <= held * 1.01)
            .then_some(share)
    }

    pub fn advice<'a>(&self, model: impl Fn(u16) -> Option<&'a str>) -> Option<Advice> {
        let advice = |text: String, saving: Cost| Some(Advice { text, saving });
        if !self.intruders.is_empty() || self.is_reservation || !self.is_measured() {
            return None;
        }
        if !self.has_worked {
            return (self.held > 0 || self.cost > Cost::default()).then(|| Advice {
                text: "Release it".into(),
                saving: self.cost,
            });
        }
        if let Some(count @ 1..) = self.groups.values().map(Group::spare_devices).min() {
            let cheapest = |group: &Group| {
                let mut unused =
                    Vec::from_iter(group.devices.values().filter(|it| !it.0).map(|it| it.1));
                unused.sort();
                unused.into_iter().take(count).sum::<Cost>()
            };
            let plural = if count == 1 { "" } else { "s" };
            return advice(
                format!("Ask for {count} fewer GPU{plural}"),
                self.groups.values().map(cheapest).sum(),
            );
        }
        if let Some((share, name)) = self
            .fitting(model)
            .filter(|it| self.least_held().is_some_and(|held| it.0 < held * 0.95))
        {
            return advice(
                format!("Use {name}"),
                self.cost.minus(self.whole_cost.times(share)),
            );
        }
        let stretches = Vec::from_iter(self.groups.values().flat_map(Group::idle_stretches));
        let hours = stretches
            .iter()
            .map(|it| it.0)
            .max()
            .filter(|_| self.held > 0)?;
        advice(
            format!("Release it between runs: it was idle for up to {hours} hours in a row"),
            stretches.iter().map(|it| it.1).sum(),
        )
    }
}

impl Group {
    /// How many of the devices that it held together it never used. In every hour it could have done without so many.
    fn spare_devices(&self) -> usize {
        let used = self.devices.values().filter(|it| it.0).count();
        let together = self
            .hours
            .values()
            .map(|it| it.devices)
            .filter(|it| *it > 0)
            .min();
        together.unwrap_or(0).saturating_sub(used.max(1))
    }

    /// The hours and the cost of each long time without work.
    fn idle_stretches(&self) -> Vec<(usize, Cost)> {
        let idle = Vec::from_iter(self.hours.iter().filter(|it| !it.1.may_have_worked));
        let stretches = idle.chunk_by(|one, next| one.0.0 + HOUR_MS == next.0.0);
        stretches
            .filter(|it| it.len() >= LONG_STRETCH)
            .map(|it| (it.len(), it.iter().map(|it| it.1.cost).sum()))
            .collect()
    }
}
