//! Finds the records in a line: an object of `--stdout json`, or a request in OTLP's JSON.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use foldhash::HashMap;
use memchr::memchr;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::fields::{EVENTS, Field, Fields, Scalar, Values};
use crate::report::entry::Entry;

/// How the lines with records begin. Neither can be inside a string, whose quotes are escaped.
const HEADS: [&str; 2] = [r#"{"event.name""#, r#"{"resourceLogs""#];
const OTLP: &str = "resourceLogs";
/// How often reading starts again in one line. Each try can take as long as the line is.
const MAX_TEARS: usize = 16;

/// A line with one of these has a record, or a piece of one.
static MARKS: LazyLock<[Finder; 4]> = LazyLock::new(|| {
    let [account, gpu] = EVENTS.map(|name| format!("\"{name}\""));
    [&account, &gpu, "\"gpu.usage.", "\"log.record.uid\""].map(|it| Finder::new(it).into_owned())
});

/// Adds the line's records to `entries`. The error is the first thing that is wrong with it.
///
/// What stands before an object is passed over, such as the prefixes of `kubectl logs`. A writer that
/// was killed leaves half an object, and its successor's first can follow on the same line.
pub fn read_line(line: &[u8], fields: &mut Fields, entries: &mut Vec<Entry>) -> Result<(), String> {
    let start = memchr(b'{', line);
    let object = start.map_or(&[][..], |start| line[start..].trim_ascii_end());
    let is_head = |head: &&str| {
        object.starts_with(head.as_bytes())
            || object.len() > 2 && head.as_bytes().starts_with(object)
    };
    if !HEADS.iter().any(is_head) && !MARKS.iter().any(|mark| mark.find(line).is_some()) {
        return match memchr(0, line) {
            Some(_) => Err("it is not text".into()),
            None => Ok(()),
        };
    }
    let mut fault = None;
    let text = str::from_utf8(object).map(Cow::from).unwrap_or_else(|_| {
        fault = Some("it is not UTF-8, so a name may be wrong".to_owned());
        String::from_utf8_lossy(object)
    });
    let mut rest = &*text;
    for _ in 0..MAX_TEARS {
        let Err((error, torn)) = read_objects(rest, fields, entries, &mut fault) else {
            break;
        };
        fault.get_or_insert(describe(&error));
        let mut starts = torn.match_indices('{').skip(1).map(|it| &torn[it.0..]);
        match starts.find(|next| HEADS.iter().any(|head| next.starts_with(head))) {
            Some(next) => rest = next,
            None => break,
        }
    }
    fault.map_or(Ok(()), Err)
}

/// Reads objects that follow each other. The error has the text from the first that is not whole.
fn read_objects<'a>(
    mut text: &'a str,
    fields: &mut Fields,
    entries: &mut Vec<Entry>,
    fault: &mut Option<String>,
) -> Result<(), (serde_json::Error, &'a str)> {
    // Nearly every line is one object.
    if read_object(text, fields, entries, fault).is_ok() {
        return Ok(());
    }
    loop {
        let mut objects = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        objects.next().transpose().map_err(|error| (error, text))?;
        let (object, rest) = text.split_at(objects.byte_offset());
        if let Err(error) = read_object(object, fields, entries, fault) {
            fault.get_or_insert(describe(&error));
        }
        match rest.find('{') {
            Some(next) => text = &rest[next..],
            None => return Ok(()),
        }
    }
}

fn describe(error: &serde_json::Error) -> String {
    match error.classify() {
        serde_json::error::Category::Eof => "it is cut short".into(),
        serde_json::error::Category::Data => "a field has the wrong type".into(),
        _ => "it is not valid JSON".into(),
    }
}

/// `text` must be one object. Unless it is, nothing is added.
fn read_object(
    text: &str,
    fields: &mut Fields,
    entries: &mut Vec<Entry>,
    fault: &mut Option<String>,
) -> serde_json::Result<()> {
    let mut values: Values = vec![None; fields.slots.len()];
    let mut parser = serde_json::Deserializer::from_str(text);
    let (slots, own) = (&fields.slots, &mut values);
    let resources = parser.deserialize_map(Object { slots, values: own })?;
    parser.end()?;
    let mut add = |fields: &mut Fields, values: &Values| match fields.entry(values) {
        Ok(entry) => entries.extend(entry),
        Err(error) => drop(fault.get_or_insert(error)),
    };
    add(fields, &values);
    let scopes = resources.into_iter().flat_map(|it| it.scope_logs);
    // The Resource's attributes are left out: each record has its own, and processors add to those.
    for log in scopes.flat_map(|it| it.log_records) {
        values.fill(None);
        values[Field::Event as usize] = log.event_name;
        for Attribute { key, value } in log.attributes {
            if let Some(&slot) = fields.slots.get(&*key) {
                values[slot] = value
                    .string_value
                    .or(value.int_value)
                    .or(value.double_value);
            }
        }
        add(fields, &values);
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceLogs<'a> {
    #[serde(borrow, default)]
    scope_logs: Vec<ScopeLogs<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScopeLogs<'a> {
    #[serde(borrow, default)]
    log_records: Vec<Log<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Log<'a> {
    #[serde(borrow)]
    event_name: Option<Scalar<'a>>,
    #[serde(borrow, default)]
    attributes: Vec<Attribute<'a>>,
}

#[derive(Deserialize)]
struct Attribute<'a> {
    #[serde(borrow)]
    key: Cow<'a, str>,
    #[serde(borrow, default)]
    value: AnyValue<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct AnyValue<'a> {
    string_value: Option<Scalar<'a>>,
    int_value: Option<Scalar<'a>>,
    double_value: Option<Scalar<'a>>,
}

/// Puts an object's values in their slots, and gives its logs if it is a request.
struct Object<'a, 'de> {
    slots: &'a HashMap<String, usize>,
    values: &'a mut Values<'de>,
}

impl<'de> Visitor<'de> for Object<'_, 'de> {
    type Value = Vec<ResourceLogs<'de>>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut resources = Vec::new();
        while let Some(name) = map.next_key_seed(NameIn(self.slots))? {
            match name {
                Name::Slot(slot) => self.values[slot] = map.next_value()?,
                Name::Otlp => resources = map.next_value()?,
                Name::Other => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(resources)
    }
}

enum Name {
    Slot(usize),
    Otlp,
    Other,
}

/// Looks a name up without copying it.
struct NameIn<'a>(&'a HashMap<String, usize>);

impl<'de> DeserializeSeed<'de> for NameIn<'_> {
    type Value = Name;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Name, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for NameIn<'_> {
    type Value = Name;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a name")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Name, E> {
        Ok(match self.0.get(name) {
            Some(&slot) => Name::Slot(slot),
            None if name == OTLP => Name::Otlp,
            None => Name::Other,
        })
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(AnyScalar)
    }
}

struct AnyScalar;

impl<'de> Visitor<'de> for AnyScalar {
    type Value = Scalar<'de>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string or a number")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Scalar::Text(text.into()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Scalar::Text(text.to_owned().into()))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Scalar::Number(number as f64))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Scalar::Number(number as f64))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Scalar::Number(number))
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Scalar::Flag(flag))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::model::Totals;
    use crate::report::Query;

    /// The figures of the records in a line.
    pub fn entries_in(line: &str) -> Vec<Totals> {
        let (query, mut entries) = (Query::all(Vec::new()), Vec::new());
        read_line(line.as_bytes(), &mut Fields::new(&query), &mut entries).unwrap();
        entries.iter().map(|entry| entry.figures).collect()
    }
}
