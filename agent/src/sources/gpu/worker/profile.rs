//! Names a MIG device's profile.

use crate::model::mig_slices;

const GIB: u64 = 1 << 30;

/// The profile at the end of a name such as `NVIDIA H100 80GB HBM3 MIG 1g.10gb+me`.
pub fn from_name(name: &str) -> Option<&str> {
    let profile = name.rsplit_once("MIG ")?.1.trim();
    let plain = profile.bytes().all(|byte| byte.is_ascii_graphic());
    (plain && mig_slices(profile).is_some()).then_some(profile)
}

/// NVIDIA names an instance by its eighths of the GPU's memory, and not by its own size, which is
/// less by what the driver reserves.
pub fn compute(compute_slices: u32, gpu_slices: u32, memory: Option<(u64, u64)>) -> String {
    let mut profile = format!("{gpu_slices}g");
    if compute_slices < gpu_slices {
        profile.insert_str(0, &format!("{compute_slices}c."));
    }
    if let Some((instance, total @ 1..)) = memory {
        let eighths = (instance.min(total) * 8).div_ceil(total);
        profile.push_str(&format!(".{}gb", (eighths * total.div_ceil(GIB) + 4) / 8));
    }
    profile
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_known_profile_follows_from_the_rule() {
        let cases = include_str!("../../../../../tests/fixtures/mig_profiles.csv");
        assert!(cases.lines().count() > 10);
        for case in cases.lines().skip(1) {
            let fields: Vec<_> = case.split(',').collect();
            let number = |column: usize| fields[column].parse::<u32>().unwrap();
            let bytes = |column| u64::from(number(column)) << 20;
            assert_eq!(
                compute(number(4), number(3), Some((bytes(2), bytes(1)))),
                fields[5]
            );
            assert_eq!(mig_slices(fields[5]), Some((number(4), number(3))));
        }
    }

    #[test]
    fn a_name_gives_its_profile_with_any_suffix() {
        assert_eq!(
            from_name("NVIDIA H100 80GB HBM3 MIG 1g.10gb+me"),
            Some("1g.10gb+me")
        );
        assert_eq!(from_name("NVIDIA H200 MIG 2c.3g.71gb"), Some("2c.3g.71gb"));
        assert_eq!(from_name("NVIDIA A100-SXM4-80GB"), None);
        assert_eq!(from_name("NVIDIA A100 MIG Device"), None);
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn a_computed_profile_reads_back(
            compute_slices in 1..=8_u32, spare in 0..8_u32, instance in 0..1_u64 << 50, total in 1..1_u64 << 50,
        ) {
            let profile = compute(compute_slices, compute_slices + spare, Some((instance, total)));
            assert_eq!(from_name(&format!("NVIDIA MIG {profile}")), Some(&*profile));
            assert_eq!(mig_slices(&profile), Some((compute_slices, compute_slices + spare)));
        }
    }
}
