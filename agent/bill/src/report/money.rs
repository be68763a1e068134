//! Exact costs, and their rounding to coins.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use ethnum::U256;

/// A price in billionths, times nanoseconds, has this many to one of the currency.
const FINE: u128 = 3_600_000_000_000 * 1_000_000_000;

/// An exact cost, before it is rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(u128);

impl Cost {
    pub fn of_time(nanoseconds: u128, billionths_an_hour: u64) -> Cost {
        Cost(nanoseconds.saturating_mul(billionths_an_hour.into()))
    }

    pub fn plus(self, other: Cost) -> Cost {
        Cost(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Cost) -> Cost {
        Cost(self.0.saturating_sub(other.0))
    }

    /// The part `of` so much. It is 0 if that is.
    pub fn part(self, part: u128, of: u128) -> Cost {
        let exact = (U256::from(self.0) * U256::from(part)).checked_div(of.into());
        Cost(exact.unwrap_or_default().try_into().unwrap_or(u128::MAX))
    }

    pub fn times(self, factor: f64) -> Cost {
        self.part((factor * 1e12).round() as u128, 1_000_000_000_000)
    }

    /// Each part of a shared cost is rounded down. This undoes that, so that how a row is divided never moves a coin.
    fn settled(self) -> u128 {
        self.0
            .checked_next_multiple_of(10_000_000)
            .unwrap_or(u128::MAX)
    }

    /// Half up, in units of the last of so many decimals.
    pub fn rounded(self, decimals: usize) -> Result<u128> {
        let raised = self.settled().checked_add(coin(decimals) / 2);
        Ok(raised.context("a cost is too large to work out")? / coin(decimals))
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Cost>>(costs: I) -> Cost {
        costs.fold(Cost::default(), Cost::plus)
    }
}

fn coin(decimals: usize) -> u128 {
    FINE / 10u128.pow(decimals as u32)
}

/// Rounds the costs so that they add up to `total` coins, which is about their sum.
///
/// The largest remainders are rounded up, and of equal ones the first. A total that is the sum of many
/// rounded rows can be further off, and the largest cost then takes the difference.
pub fn apportion(total: u128, costs: &[Cost], decimals: usize) -> Vec<u128> {
    let (coin, costs) = (
        coin(decimals),
        Vec::from_iter(costs.iter().map(|it| Cost(it.settled()))),
    );
    let mut coins: Vec<_> = costs.iter().map(|cost| cost.0 / coin).collect();
    let mut order: Vec<_> = (0..costs.len())
        .filter(|it| !costs[*it].0.is_multiple_of(coin))
        .collect();
    order.sort_by_key(|&place| Reverse(costs[place].0 % coin));
    let left = total.saturating_sub(coins.iter().sum());
    for place in order.into_iter().take(left as usize) {
        coins[place] += 1;
    }
    let given: u128 = coins.iter().sum();
    if let Some(largest) = (0..costs.len()).max_by_key(|it| costs[*it]) {
        coins[largest] = (coins[largest] + total).saturating_sub(given);
    }
    coins
}

/// `decimal(250, 2)` is `2.50`.
pub fn decimal(amount: u128, decimals: usize) -> String {
    let one = 10u128.pow(decimals as u32);
    match decimals {
        0 => amount.to_string(),
        _ => format!("{}.{:0decimals$}", amount / one, amount % one),
    }
}

/// `1234.50` becomes `1,234.50`.
pub fn grouped(number: &str) -> String {
    let mut text = number.to_owned();
    let point = number.find('.').unwrap_or(number.len());
    for place in (1..=point.saturating_sub(3)).rev().step_by(3) {
        text.insert(place, ',');
    }
    text
}
