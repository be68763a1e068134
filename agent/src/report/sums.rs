//! What records add up to.

use std::cmp::{Ordering, max_by};

use super::entry::Entry;
use super::query::Basis;

/// Nanoseconds and millijoules. A fleet's month overflows 64 bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sums {
    pub held: u128,
    pub unmeasured: u128,
    pub idle: u128,
    /// The use by jobs inside pods, which [`Sums::settled`] takes off those pods' idle time.
    pub prepaid: u128,
    /// Byte-seconds of GPU memory that owners who hold nothing had while they did no work.
    pub idle_memory: u128,
    /// The time that the price applies to.
    pub billed: u128,
    pub busy: Option<u128>,
    pub energy: Option<u128>,
    pub observed: Option<u128>,
    pub unallocated: Option<u128>,
    /// The one that came nearest to filling its device.
    pub peak: Option<Peak>,
}

/// Bytes of GPU memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peak {
    pub used: u64,
    pub device: Option<u64>,
}

impl Peak {
    /// Any use of a device of unknown size is infinite: it might have filled it.
    pub fn fraction(self) -> f64 {
        match self.used {
            0 => 0.0,
            used => used as f64 / self.device.unwrap_or(0) as f64,
        }
    }

    fn compare(&self, other: &Peak) -> Ordering {
        (self.fraction().total_cmp(&other.fraction())).then(self.cmp(other))
    }
}

impl Sums {
    /// Those of one record. `read/clickhouse/sums.sql` has the same rules.
    pub fn of(entry: &Entry, basis: Basis) -> Sums {
        let Entry {
            figures,
            subject,
            start,
            end,
            ..
        } = entry;
        let held = figures.held.unwrap_or(0);
        // A record of the first format says that use was not measured by having no busy time.
        let unmeasured = (figures.unmeasured).unwrap_or(figures.busy.map_or(held, |_| 0));
        let used = figures.busy.max(figures.video).unwrap_or(0);
        let billed = match basis {
            Basis::Held => held,
            Basis::Busy => figures.busy.unwrap_or(0),
            Basis::Max if subject.is_prepaid => held,
            Basis::Max => held.max(used),
        };
        let length = u128::from(end.0.saturating_sub(start.0)) * 1_000_000;
        let occupied = figures
            .busy
            .and(figures.memory_time)
            .filter(|_| held == 0 && !subject.is_prepaid);
        let idle_memory =
            u128::from(occupied.unwrap_or(0)).saturating_mul(length.saturating_sub(used.into()));
        Sums {
            held: held.into(),
            unmeasured: unmeasured.into(),
            idle: held.saturating_sub(unmeasured).saturating_sub(used).into(),
            prepaid: if subject.is_prepaid { used.into() } else { 0 },
            idle_memory: idle_memory.checked_div(length).unwrap_or(0),
            billed: billed.into(),
            busy: figures.busy.map(Into::into),
            energy: figures.energy.map(Into::into),
            observed: figures.observed.map(Into::into),
            unallocated: figures.unallocated.map(Into::into),
            peak: figures.memory_peak.map(|used| Peak {
                used,
                device: figures.device_memory.or(subject.named_memory),
            }),
        }
    }

    pub fn add(&mut self, other: &Sums) {
        let add = u128::saturating_add;
        self.held = add(self.held, other.held);
        self.unmeasured = add(self.unmeasured, other.unmeasured);
        self.idle = add(self.idle, other.idle);
        self.prepaid = add(self.prepaid, other.prepaid);
        self.idle_memory = add(self.idle_memory, other.idle_memory);
        self.billed = add(self.billed, other.billed);
        self.busy = join(self.busy, other.busy, add);
        self.energy = join(self.energy, other.energy, add);
        self.observed = join(self.observed, other.observed, add);
        self.unallocated = join(self.unallocated, other.unallocated, add);
        self.peak = join(self.peak, other.peak, |a, b| max_by(a, b, Peak::compare));
    }

    /// Call once it has all of its records.
    pub fn settled(&self) -> Sums {
        Sums {
            idle: self.idle.saturating_sub(self.prepaid),
            ..*self
        }
    }

    /// The part of the measured time, used or idle, that was used. `None` if there is no such time.
    pub fn used_fraction(&self) -> Option<f64> {
        let measured = self.held.saturating_sub(self.unmeasured);
        let used = measured.saturating_sub(self.idle).max(self.busy?) as f64;
        // An owner that holds nothing has no idle time, however long it only occupies memory.
        let is_telling = self.held > 0 || self.idle_memory == 0;
        Some(used / (used + self.idle as f64)).filter(|it| it.is_finite() && is_telling)
    }

    /// The smallest of 0, 1/8, 1/4, 1/2 and 1 of its device that covers its memory and its average use.
    pub fn fitting_share(&self) -> Option<f64> {
        let memory = self.peak?.fraction();
        let need = memory.max(self.used_fraction()?).min(1.0);
        let mut shares = [0.0, 0.125, 0.25, 0.5, 1.0].into_iter();
        shares.find(|share| need <= *share && memory.is_finite())
    }
}

/// Unknown only if both are.
fn join<T: Copy>(one: Option<T>, other: Option<T>, both: impl Fn(T, T) -> T) -> Option<T> {
    one.zip(other).map(|(a, b)| both(a, b)).or(one).or(other)
}
