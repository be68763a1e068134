//! Exact division: the parts always add up to the whole.

/// `total` in proportion to `weights`. All parts are 0 if all weights are.
pub fn divide(total: u64, weights: &[u64]) -> Vec<u64> {
    let mut weight_left: u128 = weights.iter().map(|weight| u128::from(*weight)).sum();
    let mut left = total;
    let part = |weight: &u64| {
        let part = (u128::from(left) * u128::from(*weight))
            .checked_div(weight_left)
            .unwrap_or(0) as u64;
        weight_left -= u128::from(*weight);
        left -= part;
        part
    };
    weights.iter().map(part).collect()
}
