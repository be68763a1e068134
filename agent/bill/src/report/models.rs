//! The names of GPU models, as the driver and as people write them.

use std::collections::BTreeSet;

use crate::model::mig_slices;

/// These words tell no two models apart.
const BRANDS: [&str; 3] = ["NVIDIA", "TESLA", "GEFORCE"];

/// The words of a model's name, or those that a user gave to pick models by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Words(BTreeSet<String>);

impl Words {
    pub fn of(name: &str) -> Words {
        let name = name.to_uppercase();
        let words = name.split(|c: char| !c.is_alphanumeric());
        let words = words.filter(|word| !word.is_empty() && !BRANDS.contains(word));
        let mut words: BTreeSet<_> = words.map(str::to_owned).collect();
        // Price lists say H100 SXM for what the driver calls H100 80GB HBM3.
        if words.contains("H100") && (words.remove("SXM") | words.remove("SXM5")) {
            words.insert("HBM3".into());
            if !words.iter().any(|word| word.ends_with("GB")) {
                words.insert("80GB".into());
            }
        }
        Words(words)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_narrower_than(&self, other: &Words) -> bool {
        self != other && self.0.is_superset(&other.0)
    }

    /// Whether these words pick the model. No words pick every model.
    pub fn name(&self, model: &str) -> bool {
        let names_guest = guest_size(model).is_none_or(|size| self.0.contains(&size));
        self.is_empty() || names_guest && self.0.is_subset(&Words::of(model).0)
    }
}

/// The `4Q` of `NVIDIA A10-4Q`, which is what a VM calls its vGPU, a sixth of an A10.
fn guest_size(model: &str) -> Option<String> {
    let last = model.rsplit_once('-')?.1.trim().to_uppercase();
    let gigabytes = last.strip_suffix(['A', 'B', 'C', 'Q'])?;
    gigabytes.parse::<u16>().is_ok().then_some(last)
}

/// Reads the bytes in `NVIDIA A100-SXM4-80GB` and `1g.10gb`.
pub fn named_memory(name: &str) -> Option<u64> {
    let name = name.to_lowercase();
    let mut words = name.split(|c: char| !c.is_alphanumeric());
    let size: u16 = words.find_map(|word| word.strip_suffix("gb")?.parse().ok())?;
    Some(u64::from(size) << 30)
}

/// The share of its GPU that a MIG profile is, for records that lack `gpu.device.share`.
pub fn profile_share(profile: &str, model: &str) -> Option<f64> {
    let smaller = [("A30", 4), ("RTX PRO 6000", 4), ("RTX PRO", 2)];
    let known = smaller.iter().find(|it| Words::of(it.0).name(model));
    let slots = known.map_or(7, |it| it.1);
    Some(f64::from(mig_slices(profile)?.0) / f64::from(slots))
}

/// The MIG profiles that are smaller than a GPU, for the models whose words these are. The first that fits applies.
/// A profile has at least so many GiB for each GB in its name.
const MIG_PROFILES: [(&str, f64, &str); 9] = [
    ("A30", 0.95, "1g.6gb 2g.12gb"),
    ("A100 40GB", 0.95, "1g.5gb 1g.10gb 2g.10gb 3g.20gb 4g.20gb"),
    ("A100 80GB", 0.95, "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb"),
    ("H100 NVL", 0.88, "1g.12gb 1g.24gb 2g.24gb 3g.47gb 4g.47gb"),
    ("H100 80GB", 0.95, "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb"),
    ("H100 PCIe", 0.95, "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb"),
    ("H200", 0.88, "1g.18gb 1g.35gb 2g.35gb 3g.71gb 4g.71gb"),
    ("B200", 0.88, "1g.23gb 1g.45gb 2g.45gb 3g.90gb 4g.90gb"),
    ("RTX PRO 6000", 0.88, "1g.24gb 2g.48gb"),
];

pub struct Profile {
    pub name: &'static str,
    /// Of the GPU's compute slices, which is what it is billed for.
    pub share: f64,
    /// No more than the device has. A `1g.18gb` has 16 GiB.
    pub bytes: f64,
}

/// From the smallest up.
pub fn mig_profiles(model: &str) -> Vec<Profile> {
    let known = MIG_PROFILES.iter().find(|it| Words::of(it.0).name(model));
    let profile = |name: &'static str| {
        let named = named_memory(name)? as f64;
        Some(Profile {
            name,
            share: profile_share(name, model)?,
            bytes: named * known?.1,
        })
    };
    known
        .into_iter()
        .flat_map(|it| it.2.split(' '))
        .filter_map(profile)
        .collect()
}
