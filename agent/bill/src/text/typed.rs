//! Values as people type them, and as env files pass them on.

/// `text` without the spaces and the pair of quotes around it.
pub fn bare(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(text).trim()
}

/// What stands between two commas of `a, b`, `{a, b}` or `["a", "b"]`, without those marks.
pub fn entry(text: &str) -> &str {
    let text = text.trim_start_matches([' ', '"', '\'', '{', '[']);
    // A glob can end with a bracket of its own.
    let has_odd_bracket = text.matches('[').count() < text.matches(']').count();
    let text = text
        .strip_suffix(']')
        .filter(|_| has_odd_bracket)
        .unwrap_or(text);
    text.trim_end_matches([' ', '"', '\'', '}'])
}
