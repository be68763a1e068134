//! What records add up to.

use std::cmp::{Ordering, max_by};

use super::claims::Usage;
use super::entry::Entry;
use super::query::Basis;
use super::sale::Sale;
use crate::model::Figure;

/// Nanoseconds and millijoules. A fleet's month overflows 64 bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sums {
    pub held: u128,
    pub unmeasured: u128,
    pub idle: u128,
    /// Byte-seconds of GPU memory that owners who hold nothing had while they did no work.
    pub idle_memory: u128,
    /// The time that the price applies to.
    pub billed: u128,
    /// The part of the billed time whose energy is unknown.
    pub unmetered: u128,
    /// The time that `--bill max` prices, whichever basis the bill has.
    pub sold: u128,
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
    /// The figures that a record has by itself. [`Sums::add_sale`] adds those that depend on others.
    pub fn of(entry: &Entry) -> Sums {
        let (figures, subject) = (&entry.figures, &entry.subject);
        // A GPU's own busy time and energy repeat its accounts'.
        let of_account = |figure| {
            figures
                .get(figure)
                .filter(|_| subject.is_of_account)
                .map(Into::into)
        };
        Sums {
            held: figures.get(Figure::Held).unwrap_or(0).into(),
            unmeasured: entry.unmeasured().into(),
            busy: of_account(Figure::Busy),
            energy: of_account(Figure::Energy),
            observed: figures.get(Figure::Observed).map(Into::into),
            unallocated: figures.get(Figure::Unallocated).map(Into::into),
            peak: figures.get(Figure::MemoryPeak).map(|used| Peak {
                used,
                device: figures.get(Figure::DeviceMemory).or(subject.named_memory),
            }),
            ..Sums::default()
        }
    }

    pub fn add_sale(&mut self, usage: &Usage, sale: Sale, basis: Basis) {
        let billed = u128::from(match basis {
            Basis::Held => usage.held,
            Basis::Busy => usage.work[0],
            Basis::Max => sale.sold,
        });
        self.billed += billed;
        self.unmetered += if usage.has_energy { 0 } else { billed };
        self.sold += u128::from(sale.sold);
        self.idle += u128::from(sale.idle);
        self.idle_memory += u128::from(sale.idle_memory);
    }

    pub fn add(&mut self, other: &Sums) {
        let add = u128::saturating_add;
        self.held = add(self.held, other.held);
        self.unmeasured = add(self.unmeasured, other.unmeasured);
        self.idle = add(self.idle, other.idle);
        self.idle_memory = add(self.idle_memory, other.idle_memory);
        self.billed = add(self.billed, other.billed);
        self.unmetered = add(self.unmetered, other.unmetered);
        self.sold = add(self.sold, other.sold);
        self.busy = join(self.busy, other.busy, add);
        self.energy = join(self.energy, other.energy, add);
        self.observed = join(self.observed, other.observed, add);
        self.unallocated = join(self.unallocated, other.unallocated, add);
        self.peak = join(self.peak, other.peak, |a, b| max_by(a, b, Peak::compare));
    }

    /// The part of the measured time, used or idle, that was used. `None` if there is no such time.
    pub fn used_fraction(&self) -> Option<f64> {
        self.used_within(u128::MAX)
    }

    /// The same for a total, in which one owner's idle time can be the time that another used.
    pub fn used_fraction_of_total(&self) -> Option<f64> {
        self.used_within(self.sold.saturating_sub(self.unmeasured))
    }

    fn used_within(&self, limit: u128) -> Option<f64> {
        let measured = self.held.saturating_sub(self.unmeasured);
        let used = measured.saturating_sub(self.idle).max(self.busy?);
        let whole = used.saturating_add(self.idle).min(limit).max(used);
        // An owner that holds nothing has no idle time, however long it only occupies memory.
        let is_telling = self.held > 0 || self.idle_memory == 0;
        Some(used as f64 / whole as f64).filter(|it| it.is_finite() && is_telling)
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
