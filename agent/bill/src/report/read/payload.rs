//! Finds the records in a line, behind a log's prefix or inside a log shipper's wrapper.
//!
//! A record counts only if it is all of the line's payload. The agent's table and its log quote names
//! that tenants have chosen, and such a name can look like a record.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memchr;
use memchr::memmem::Finder;
use regex_lite::Regex;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::fields::Fields;
use super::json::read_object;
use crate::report::entry::Entry;

/// How the lines with records begin. Neither can be inside a string, whose quotes are escaped.
const HEADS: [&str; 2] = [r#"{"event.name""#, r#"{"resourceLogs""#];
/// How often reading starts again in one line. Each try can take as long as the line is.
const MAX_TEARS: usize = 16;
/// Docker's wrapper can be inside a shipper's, and that inside a store's export.
const MAX_WRAPPERS: usize = 4;
/// Where Docker, Fluent Bit, Vector, Filebeat, journald, Loki, Splunk, the Collector and the clouds' logs put a line.
const PAYLOADS: [&str; 13] = [
    "log",
    "message",
    "MESSAGE",
    "line",
    "body",
    "stringValue",
    "event",
    "_raw",
    "_source",
    "textPayload",
    "jsonPayload",
    "log_processed",
    "data",
];

/// A line with one of these has a record, or a piece of one. In a wrapper the last quote has a backslash before it.
static MARKS: LazyLock<[Finder; 4]> = LazyLock::new(|| {
    [
        "\"gpu.workload.usage",
        "\"gpu.device.usage",
        "\"gpu.usage.",
        "\"log.record.uid",
    ]
    .map(Finder::new)
});
/// What `kubectl logs`, a container runtime, Docker Compose, syslog, `journalctl`, Fluentd and Fluent Bit put before a line.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"\d{4}-\d\d-\d\d[T ][\d:.,]+(Z|[+-][\d:]+)?";
    let daemon = r"[\w.-]+ [\w./-]+(\[\d+\])?: ";
    let pattern = format!(
        r"^\s*(\[pod/[\w./-]+\] |[\w.-]+ +\| |[\w./-]+: \[[\d.]+, |{time}\s({daemon}|std(out|err) F |[\w./-]+\t)?|\w{{3}} [ \d]\d [\d:.]+ {daemon})*\s*"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});
/// How the agent's own log and table go on after their time.
static OWN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(TRACE|DEBUG|INFO|WARN|ERROR|error:|warning:|note:|gpu\.)")
        .expect("the pattern is valid")
});

/// Adds the line's records to `entries`. The error is the first thing that is wrong with it.
pub fn read_line(line: &[u8], fields: &mut Fields, entries: &mut Vec<Entry>) -> Result<(), String> {
    let mut reading = Reading {
        fields,
        entries,
        fault: None,
    };
    reading.line(line, 0);
    reading.fault.map_or(Ok(()), Err)
}

struct Reading<'a, 'q> {
    fields: &'a mut Fields<'q>,
    entries: &'a mut Vec<Entry>,
    fault: Option<String>,
}

impl Reading<'_, '_> {
    fn fail(&mut self, fault: &str) {
        self.fault.get_or_insert_with(|| fault.to_owned());
    }

    fn line(&mut self, line: &[u8], depth: usize) {
        let object = memchr(b'{', line).map_or(&[][..], |start| line[start..].trim_ascii_end());
        let is_head = |head: &&str| {
            object.starts_with(head.as_bytes())
                || object.len() > 2 && head.as_bytes().starts_with(object)
        };
        if !HEADS.iter().any(is_head) && !has_mark(line) {
            if memchr(0, line).is_some() {
                self.fail("it is not text");
            }
            return;
        }
        let text = str::from_utf8(line).map(Cow::from).unwrap_or_else(|_| {
            self.fail("it is not UTF-8, so a name may be wrong");
            String::from_utf8_lossy(line)
        });
        let prefix = if text.starts_with('{') {
            0
        } else {
            PREFIX.find(&text).map_or(0, |it| it.end())
        };
        let (before, payload) = (&text[..prefix], text[prefix..].trim_end());
        // Fluent Bit's files have the time and the payload in one pair of brackets.
        match payload
            .strip_suffix(']')
            .filter(|_| before.ends_with(", "))
            .unwrap_or(payload)
        {
            payload if payload.starts_with('{') => self.payload(payload, depth),
            payload if payload.starts_with('"') => self.fail(
                "it is part of pretty-printed JSON: give each record one line, as `jq -c .` does",
            ),
            payload if payload.starts_with('[') && payload.ends_with(']') => {
                self.fail("it is a JSON array: give each record one line, as `jq -c .[]` does")
            }
            payload
                if payload.trim_end_matches(']').ends_with('}') && !OWN_TEXT.is_match(payload) =>
            {
                self.fail("it has unknown text before a record, which is not billed")
            }
            _ => {}
        }
    }

    /// A writer that was killed leaves half an object, and its successor's first can follow on the same line.
    fn payload(&mut self, mut text: &str, depth: usize) {
        // Nearly every line is one object.
        if self.object(text, depth).is_ok() {
            return;
        }
        let (mut objects, mut tears) = (Vec::new(), 0);
        while text.starts_with('{') {
            let mut parser = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
            if let Some(Err(error)) = parser.next() {
                self.fail(describe(&error));
                tears += 1;
                let mut starts = text.match_indices('{').skip(1).map(|it| &text[it.0..]);
                let next = starts.find(|next| HEADS.iter().any(|head| next.starts_with(head)));
                text = next.filter(|_| tears < MAX_TEARS).unwrap_or_default();
                continue;
            }
            let (object, rest) = text.split_at(parser.byte_offset());
            objects.push(object);
            text = rest.trim_start();
        }
        if !text.is_empty() {
            return self.fail("it has text after a record, which is not billed");
        }
        for object in objects {
            if let Err(error) = self.object(object, depth) {
                self.fail(describe(&error));
            }
        }
    }

    fn object(&mut self, text: &str, depth: usize) -> serde_json::Result<()> {
        let has_event = read_object(text, self.fields, self.entries, &mut self.fault)?;
        if has_event || !has_mark(text.as_bytes()) {
            return Ok(());
        }
        let wrapper: Value = serde_json::from_str(text)?;
        // A snapshot has tenants' names in it, and wraps nothing.
        if wrapper["type"] != "snapshot"
            && !(depth < MAX_WRAPPERS && self.unwrap(&wrapper, depth + 1))
        {
            self.fail("it has a record in a wrapper of an unknown form, which is not billed");
        }
        Ok(())
    }

    /// Says whether the wrapper has a payload where one is known to be.
    fn unwrap(&mut self, wrapper: &Value, depth: usize) -> bool {
        if let Some(requests) = wrapper.get("resourceLogs") {
            let items = |list: &'_ Value| list.as_array().cloned().unwrap_or_default();
            let scopes = items(requests)
                .into_iter()
                .flat_map(|it| items(&it["scopeLogs"]));
            let logs = scopes.flat_map(|it| items(&it["logRecords"]));
            return logs.filter(|log| self.unwrap(&log["body"], depth)).count() > 0;
        }
        let payloads = PAYLOADS.iter().filter_map(|key| wrapper.get(key));
        let mut lines =
            payloads.map(|it| it.as_str().map_or_else(|| it.to_string().into(), Cow::from));
        let line = lines.find(|it| has_mark(it.as_bytes()));
        line.inspect(|line| self.line(line.as_bytes(), depth))
            .is_some()
    }
}

fn has_mark(text: &[u8]) -> bool {
    MARKS.iter().any(|mark| mark.find(text).is_some())
}

fn describe(error: &serde_json::Error) -> &'static str {
    match error.classify() {
        serde_json::error::Category::Eof => "it is cut short",
        serde_json::error::Category::Data => "a field has the wrong type",
        _ => "it is not valid JSON",
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::model::Totals;
    use crate::report::Query;

    /// The figures of the records in a line.
    pub fn entries_in(line: &str) -> Vec<Totals> {
        let (query, mut entries) = (
            crate::report::places::Places::new(Query::all(Vec::new())),
            Vec::new(),
        );
        read_line(line.as_bytes(), &mut Fields::new(&query), &mut entries).unwrap();
        entries.iter().map(|entry| entry.figures).collect()
    }
}
