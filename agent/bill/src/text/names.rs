//! Words and figures for people, with names from outside made safe to show.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value, json};

use crate::model::{
    BATCH_JOB, CONTAINER_ID, CONTAINER_NAME, Label, NAMESPACE, OWNER_KIND, POD_NAME, POD_UID,
    RUNTIME_NAME, SLURM_JOB, UNIT, USER_ID, USER_NAME, label,
};

/// Whether a terminal would obey `c`, or reorder a line for it.
pub fn obeyed(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with each character that a terminal would obey, or that reorders a line, spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(obeyed) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if obeyed(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown.into()
}

/// Compact JSON that is safe on a terminal too: JSON itself escapes only the first 32 controls.
pub fn json_text(value: &Value) -> String {
    let text = value.to_string();
    if !text.contains(obeyed) {
        return text;
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if obeyed(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

pub fn labelled(labels: Vec<Label>) -> Map<String, Value> {
    labels
        .into_iter()
        .map(|(key, value)| (key.into_owned(), json!(value)))
        .collect()
}

/// An owner in a few words: `ml/train-0/worker`, `slurm:4711(ada)`, `systemd:pbs.service#640`. It is not yet [`printable`].
pub fn owner_name_in(labels: &[Label]) -> String {
    let get = |key: &str| label(labels, key);
    let kind = get(OWNER_KIND).map_or("", |kind| kind);
    let id = [POD_UID, RUNTIME_NAME, CONTAINER_ID, UNIT]
        .into_iter()
        .find_map(get);
    let name = match (get(NAMESPACE).zip(get(POD_NAME)), id.or(get(SLURM_JOB))) {
        (Some((namespace, pod)), _) => format!("{namespace}/{pod}"),
        // A runtime's ID is shortened as Docker does. An LXC container's name is not.
        (None, Some(id)) if Some(id) == get(CONTAINER_ID) && id.len() == 64 => {
            format!("{kind}:{id:.12}")
        }
        (None, Some(id)) => format!("{kind}:{id}"),
        (None, None) => kind.to_owned(),
    };
    let container = get(CONTAINER_NAME).map(|it| format!("/{it}"));
    let job = get(BATCH_JOB)
        .or(get(SLURM_JOB).filter(|_| id.or(get(POD_NAME)).is_some()))
        .map(|it| format!("#{it}"));
    let user = get(USER_NAME).or(get(USER_ID)).map(|it| format!("({it})"));
    [Some(name), container, job, user]
        .into_iter()
        .flatten()
        .collect()
}

/// RFC 3339 in UTC, to the millisecond.
pub fn timestamp(time: SystemTime) -> String {
    // The formatter takes only the years 1970 to 9999, and a wall clock can be set to anything.
    let last = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.clamp(SystemTime::UNIX_EPOCH, last)).to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(
            super::printable("é\x1b[2J\n\u{9b}\u{202e}"),
            "é\\u{1b}[2J\\n\\u{9b}\\u{202e}"
        );
    }
}
