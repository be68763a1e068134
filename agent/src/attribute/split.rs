//! Divides an amount equally, or by what the driver says of each process.

pub use crate::model::divide;

pub fn equally(total: u64, parts: usize) -> Vec<u64> {
    divide(total, &vec![1; parts])
}

/// Each claim's part of `busy`. What is left has no owner. The driver rounds each claim down by up
/// to `rounding`, so only a shortfall of that size is made up for.
pub fn by_claims(busy: u64, claims: &[u64], rounding: u64) -> Vec<u64> {
    let claimed = claims
        .iter()
        .fold(0, |sum: u64, claim| sum.saturating_add(*claim));
    match busy.checked_sub(claimed) {
        None => divide(busy, claims),
        Some(shortfall) if shortfall > rounding.saturating_mul(claims.len() as u64) => {
            claims.to_vec()
        }
        Some(shortfall) => {
            let rests = equally(shortfall, claims.len());
            claims
                .iter()
                .zip(rests)
                .map(|(claim, rest)| claim + rest)
                .collect()
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn claims_are_scaled_topped_up_or_left_short() {
        for (busy, claims, expected) in [
            (800, vec![600, 200], vec![600, 200]),
            (400, vec![600, 200], vec![300, 100]),
            (1000, vec![330, 660], vec![335, 665]),
            (1000, vec![330, 650], vec![340, 660]),
            (1000, vec![330, 640], vec![330, 640]),
            (5, vec![0], vec![5]),
            (500, vec![], vec![]),
        ] {
            assert_eq!(
                super::by_claims(busy, &claims, 10),
                expected,
                "{busy} by {claims:?}"
            );
        }
    }
}
