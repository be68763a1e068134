//! Kubernetes' way of writing amounts.

/// Reads `20Gi`, `1.5G`, `500m` and `2e9`. `None` unless it is finite and not negative.
pub fn parse(text: &str) -> Option<f64> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = |base: f64, suffixes: &[&str]| {
        let place = suffixes
            .iter()
            .position(|it| *it == &text[number.len()..])?;
        Some(base.powi(place as i32))
    };
    let scale = power(1e3, &["", "k", "M", "G", "T", "P", "E"])
        .or_else(|| power(1024.0, &["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]))
        .or_else(|| power(1e-3, &["", "m", "u", "n"]))?;
    let amount = number.parse::<f64>().ok()? * scale;
    (amount.is_finite() && amount >= 0.0).then_some(amount)
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        for (text, amount) in [
            ("20Gi", 21_474_836_480.0),
            (" 1.5G\n", 1.5e9),
            ("512Mi", 536_870_912.0),
            ("4k", 4000.0),
            ("500m", 0.5),
            ("2e9", 2e9),
            ("+7", 7.0),
        ] {
            assert_eq!(super::parse(text), Some(amount), "{text}");
        }
        for text in [
            "", "Gi", "20GB", "20gi", "20 Gi", "-1Gi", "NaN", "inf", "1e999", "é",
        ] {
            assert_eq!(super::parse(text), None, "{text}");
        }
    }
}
