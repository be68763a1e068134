//! What a workload could give back, and what that would save. Any advice fits every hour of its records.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::claims::{Claim, Gpu, Kind};
use super::keys::Key;
use super::models::mig_profiles;
use super::money::Cost;
use super::places::Values;
use super::prices::{Amount, Prices};
use super::query::{Query, View};
use super::sale::{Sale, device, span, sum};
use super::sales::{Cell, Sales, billed};
use crate::model::{Date, HOUR_MS};

/// A smaller device must have a tenth of its memory and its time to spare.
const FULLEST: f64 = 0.9;
const TIME_SLICES: [u32; 3] = [8, 4, 2];
/// A process that only opens a GPU takes less of its memory than this. With more, the GPU holds data.
const IDLE_CONTEXT: u64 = 1 << 30;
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
    has_video: bool,
    cost: Cost,
    /// For how long it had a device, by the model and by the number of the rates that could fit.
    device_times: BTreeMap<(u16, u32), f64>,
    /// Whether any of its owners may have worked in each hour, and what that hour cost.
    hours: BTreeMap<Date, (bool, Cost)>,
    groups: HashMap<u64, Group>,
    /// The cells of those who worked on a GPU that it held, beyond what they held. `None` is no known owner.
    pub intruders: BTreeSet<Option<u32>>,
}

/// One pod, job or other owner.
#[derive(Default)]
struct Group {
    /// Whether it may have needed each device, and what that cost.
    devices: BTreeMap<u64, (bool, Cost)>,
    /// How many devices it held in each hour.
    hours: BTreeMap<Date, usize>,
    /// For each device, the time held and the time for which it was held.
    held: BTreeMap<u64, (f64, f64)>,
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
                let time = (billed(sale, place, query.basis) as f64 / unit).round() as u128;
                let own_cost = price(cell).map(|it| it.of_time(time)).unwrap_or_default();
                habit.cost = habit.cost.plus(own_cost);
                *habit
                    .device_times
                    .entry((cell.model, cell.choice))
                    .or_default() += length * claim.held as f64 / totals.held.max(1) as f64;
                habit.models.insert(cell.model);
                habit.has_video |= claim.encoder > 0 || claim.decoder > 0;
                let (group, start) = (
                    habit.groups.entry(usage.group).or_default(),
                    Date(claim.start).hour(),
                );
                let may_have_worked = totals.used > 0 || totals.unmeasured > totals.held / 20;
                let of_hour = habit.hours.entry(start).or_default();
                *of_hour = (of_hour.0 || may_have_worked, of_hour.1.plus(own_cost));
                if totals.held > 0 {
                    let of_device = group
                        .devices
                        .entry(own_device.unwrap_or(gpu.hash))
                        .or_default();
                    *of_device = (
                        of_device.0
                            || may_have_worked
                            || peak.is_some_and(|it| it.0 > IDLE_CONTEXT),
                        of_device.1.plus(own_cost),
                    );
                }
                if noted.contains(&key) {
                    continue;
                }
                noted.push(key);
                *group.hours.entry(start).or_default() += usize::from(totals.held > 0);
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
    /// The hours and the cost of each long time without work.
    fn idle_stretches(&self) -> Vec<(usize, Cost)> {
        let idle = Vec::from_iter(self.hours.iter().filter(|it| !it.1.0));
        let stretches = idle.chunk_by(|one, next| one.0.0 + HOUR_MS == next.0.0);
        stretches
            .filter(|it| it.len() >= LONG_STRETCH)
            .map(|it| (it.len(), it.iter().map(|it| it.1.1).sum()))
            .collect()
    }

    fn is_measured(&self) -> bool {
        self.unmeasured <= self.held / 20
    }

    /// The smallest share of a GPU that it held on any device.
    fn least_held(&self) -> Option<f64> {
        let times = self.groups.values().flat_map(|it| it.held.values());
        times.map(|(held, length)| held / length).reduce(f64::min)
    }

    /// The smallest MIG profile, or else time slice, that fits every hour: its share of a GPU, and the profile's name.
    fn fitting(&self, sales: &Sales) -> Option<(f64, Option<&'static str>)> {
        let (peak, _) = self
            .peak
            .filter(|_| !self.has_unknown_peak && self.is_measured())?;
        let fits = |share: f64, bytes: f64| {
            self.busiest <= share * FULLEST && peak as f64 <= bytes * FULLEST
        };
        let model = self
            .models
            .first()
            // Some profiles have no decoder.
            .filter(|_| self.models.len() == 1 && !self.has_video)
            .and_then(|it| sales.model(*it));
        let mut profiles = mig_profiles(model.unwrap_or_default()).into_iter();
        if let Some(profile) = profiles.find(|it| fits(it.share, it.bytes)) {
            return Some((profile.share, Some(profile.name)));
        }
        let memory = self.gpu_memory? as f64;
        let slice = TIME_SLICES
            .into_iter()
            .map(f64::from)
            .find(|count| fits(1.0 / count, memory / count));
        Some((1.0 / slice.unwrap_or(1.0), None))
    }

    /// What its time would have cost on a profile or a time slice. `None` if no rate would have fitted.
    fn cost_on(
        &self,
        share: f64,
        profile: Option<&str>,
        sales: &Sales,
        prices: &Prices,
    ) -> Option<Cost> {
        let cost = |(&(model, choice), &time): (&(u16, u32), &f64)| {
            let rate = |number: u16| &prices.rates[usize::from(number)];
            let mut choices = sales.choices[choice as usize].iter().copied();
            let fitting = choices.find(|it| {
                rate(*it)
                    .conditions
                    .admit(|key| *key == Key::Profile, |_| profile)
            });
            let part = if fitting.is_some_and(|it| rate(it).is_per_device()) {
                1.0
            } else {
                share
            };
            let price = prices.of(sales.model(model), fitting).ok()?;
            Some(
                price
                    .map(|it| it.of_time(time.round() as u128).times(part))
                    .unwrap_or_default(),
            )
        };
        self.device_times.iter().map(cost).sum()
    }

    /// The share of a GPU that would have been enough for each device, unless that is more than it held.
    pub fn fitting_share(&self, sales: &Sales) -> Option<f64> {
        if !self.has_worked && self.held > 0 {
            return self.is_measured().then_some(0.0);
        }
        let (share, _) = self.fitting(sales)?;
        self.least_held()
            .is_none_or(|held| share <= held * 1.01)
            .then_some(share)
    }

    pub fn advice(&self, sales: &Sales, prices: &Prices) -> Option<Advice> {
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
        if let Some((share, profile)) = self.fitting(sales)
            && self.least_held().is_some_and(|held| share < held * 0.95)
            && let Some(cost) = self.cost_on(share, profile, sales, prices)
            && (cost < self.cost || !prices.is_time_priced())
        {
            let slice = || format!("Use a time slice of 1/{} GPU", 1.0 / share);
            return advice(
                profile.map_or_else(slice, |it| format!("Use the MIG profile {it}")),
                self.cost.minus(cost),
            );
        }
        let stretches = self.idle_stretches();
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
        let together = self.hours.values().copied().filter(|it| *it > 0).min();
        together.unwrap_or(0).saturating_sub(used.max(1))
    }
}
