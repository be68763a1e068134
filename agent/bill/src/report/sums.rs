//! What owners' records add up to.

use std::ops::AddAssign;

/// Nanoseconds and millijoules. A fleet's month overflows 64 bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sums {
    pub held: u128,
    pub unmeasured: u128,
    pub idle: u128,
    /// Byte-seconds of GPU memory that owners who hold nothing had while they did no work.
    pub idle_memory: u128,
    /// The time of a physical GPU that is billed.
    pub billed: u128,
    /// The same in the unit of its price, which for a MIG device's rate is that device's time.
    pub priced: u128,
    pub busy: Known,
    pub energy: Known,
}

/// A sum that is unknown until an amount has been added. It takes half the room of an `Option`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Known(u128);

impl Known {
    pub fn get(self) -> Option<u128> {
        self.0.checked_sub(1)
    }

    pub fn add(&mut self, amount: Option<impl Into<u128>>) {
        if let Some(amount) = amount {
            self.0 = self.0.max(1).saturating_add(amount.into());
        }
    }
}

impl AddAssign<&Sums> for Sums {
    fn add_assign(&mut self, other: &Sums) {
        self.held += other.held;
        self.unmeasured += other.unmeasured;
        self.idle += other.idle;
        self.idle_memory += other.idle_memory;
        self.billed += other.billed;
        self.priced += other.priced;
        self.busy.add(other.busy.get());
        self.energy.add(other.energy.get());
    }
}

impl<'a> std::iter::Sum<&'a Sums> for Sums {
    fn sum<I: Iterator<Item = &'a Sums>>(parts: I) -> Sums {
        let mut all = Sums::default();
        parts.for_each(|part| all += part);
        all
    }
}

impl Sums {
    /// The part of the measured time, used or idle, that was used. `None` if there is no such time.
    ///
    /// In a total, one owner's idle time can be the time that another used, so `sold` limits the two together.
    pub fn used_fraction(&self, sold: Option<u128>) -> Option<f64> {
        let limit = sold.map_or(u128::MAX, |it| it.saturating_sub(self.unmeasured));
        let measured = self.held.saturating_sub(self.unmeasured);
        let used = measured.saturating_sub(self.idle).max(self.busy.get()?);
        let whole = used.saturating_add(self.idle).min(limit).max(used);
        // An owner that holds nothing has no idle time, however long it only occupies memory.
        let is_telling = self.held > 0 || self.idle_memory == 0;
        Some(used as f64 / whole as f64).filter(|it| it.is_finite() && is_telling)
    }
}
