//! Exact costs, and their rounding to coins.

use std::cmp::Reverse;

use anyhow::{Context, Result};

/// A price in billionths, times nanoseconds, has this many to one of the currency.
const FINE: u128 = 3_600_000_000_000 * 1_000_000_000;

/// An exact cost, before it is rounded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost(u128);

impl Cost {
    pub fn of_time(nanoseconds: u128, billionths_an_hour: u64) -> Cost {
        Cost(nanoseconds.saturating_mul(billionths_an_hour.into()))
    }

    pub fn plus(self, other: Cost) -> Cost {
        Cost(self.0.saturating_add(other.0))
    }

    /// Half up, in units of the last of so many decimals.
    pub fn rounded(self, decimals: usize) -> Result<u128> {
        let raised = self.0.checked_add(coin(decimals) / 2);
        Ok(raised.context("a cost is too large to work out")? / coin(decimals))
    }
}

fn coin(decimals: usize) -> u128 {
    FINE / 10u128.pow(decimals as u32)
}

/// Rounds the costs so that they add up to `total` coins, which is their sum rounded up or down.
///
/// The largest remainders are rounded up, and of equal ones the first.
pub fn apportion(total: u128, costs: &[Cost], decimals: usize) -> Vec<u128> {
    let coin = coin(decimals);
    let mut coins: Vec<_> = costs.iter().map(|cost| cost.0 / coin).collect();
    let mut order: Vec<_> = (0..costs.len()).collect();
    order.sort_by_cached_key(|&place| Reverse(costs[place].0 % coin));
    let left = total.saturating_sub(coins.iter().sum());
    for place in order.into_iter().take(left as usize) {
        coins[place] += 1;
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
