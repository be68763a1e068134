//! The rules of `--exempt`.

use std::str::FromStr;

/// Who may use GPUs without asking.
#[derive(Clone, Debug)]
pub enum Exemption {
    Namespace(glob::Pattern),
    Unit(glob::Pattern),
}

impl FromStr for Exemption {
    type Err = String;

    /// Refuses a rule that could never match, as its owner would be accused without a word.
    fn from_str(rule: &str) -> Result<Self, String> {
        let pattern = |glob: &str, signs: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || signs.contains(c);
            match glob.chars().find(|&c| !allowed(c) && !"-*?[]!".contains(c)) {
                None => glob::Pattern::new(glob).map_err(|error| error.to_string()),
                Some(c) => Err(format!(
                    "no such name has {c:?}: give one rule for each name, or a glob like kube-*"
                )),
            }
        };
        let (kind, glob) = rule.split_once('=').unwrap_or_default();
        let glob = glob.trim();
        match &*kind.trim().to_lowercase() {
            "namespace" if !glob.is_empty() => {
                pattern(&glob.to_lowercase(), "").map(Self::Namespace)
            }
            "unit" if !glob.is_empty() => {
                // Only services are owners, and systemctl lets their suffix be left out too.
                let has_suffix = glob.ends_with(".service") || glob.ends_with('*');
                let suffix = if has_suffix { "" } else { ".service" };
                pattern(&format!("{glob}{suffix}"), ":_.\\@").map(Self::Unit)
            }
            _ => Err("write namespace=GLOB or unit=GLOB".to_owned()),
        }
    }
}
