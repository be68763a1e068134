//! Values as people type them, and as files and templates pass them on.

const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
const BRACKETS: [(char, char); 2] = [('{', '}'), ('[', ']')];

/// `text` without the spaces and quotes around it. An env file or a chart leaves those in.
pub fn bare(text: &str) -> &str {
    let mut text = trim(text);
    while let Some(inner) = inside(text, &QUOTES) {
        text = inner;
    }
    text
}

/// The entries of a list such as `a, b`, `["a", "b"]` or `{key="a"}`, each one bare.
pub fn entries(list: &str, separator: char) -> Vec<String> {
    let list = bare(list);
    let list = inside(list, &BRACKETS).unwrap_or(list);
    let entries = list.split(separator).map(bare);
    let tidy = |entry: &str| match entry.split_once('=') {
        Some((key, value)) => format!("{}={}", bare(key), bare(value.trim_start_matches('='))),
        None => entry.to_owned(),
    };
    entries.filter(|it| !it.is_empty()).map(tidy).collect()
}

fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// What one pair of these marks encloses. In `"a","b"` no pair encloses all.
fn inside<'a>(text: &'a str, marks: &[(char, char)]) -> Option<&'a str> {
    marks.iter().find_map(|&(open, close)| {
        let inner = text.strip_prefix(open)?.strip_suffix(close)?;
        (!inner.contains(close)).then(|| trim(inner))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_the_same_however_it_is_written() {
        for list in [
            "a,b",
            " a , b,\r\n",
            "\"a, b\"",
            "'a','b'",
            "{a, b}",
            r#"["a", "b"]"#,
            "\u{feff}“a”,\u{a0}b",
        ] {
            assert_eq!(entries(list, ','), ["a", "b"], "{list:?}");
        }
        assert_eq!(entries(r#"{k = "v", l=='[ab]'}"#, ','), ["k=v", "l=[ab]"]);
        assert_eq!(bare("\""), "\"");
    }
}
