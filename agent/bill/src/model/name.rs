//! The limit on names from outside. Every source applies it alike, so cut names still match.

use super::ids::Text;

/// No real name is this long: Kubernetes' longest, a resource's, has 317 bytes.
pub const MAX_TEXT_BYTES: usize = 512;

/// The first [`MAX_TEXT_BYTES`] of `text`.
pub fn cut(text: &str) -> Text {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

/// A part of an owner's identity, cut. An empty one becomes `_`, which no Kubernetes name can be:
/// Prometheus takes an empty label for an absent one, and would see two owners as one series.
pub fn label(text: &str) -> Text {
    cut(if text.is_empty() { "_" } else { text })
}
