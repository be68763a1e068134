//! Reads the records in one object: an event of `--stdout json`, or a request in OTLP's JSON.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashMap;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::fields::{Field, Fields, Scalar, Values};
use crate::report::entry::Entry;

const OTLP: &str = "resourceLogs";

/// `text` must be one object. Unless it is, nothing is added.
///
/// Says whether it is an event or a request with events in it. Any other object may be a log shipper's wrapper.
pub fn read_object(
    text: &str,
    fields: &mut Fields,
    entries: &mut Vec<Entry>,
    fault: &mut Option<String>,
) -> serde_json::Result<bool> {
    let mut values: Values = vec![None; fields.slots.len()];
    let mut parser = serde_json::Deserializer::from_str(text);
    let (slots, own) = (&fields.slots, &mut values);
    let resources = parser.deserialize_map(Object { slots, values: own })?;
    parser.end()?;
    let mut has_event = false;
    let mut add = |fields: &mut Fields, values: &Values| {
        has_event |=
            values[Field::Event as usize].is_some() || values[Field::Start as usize].is_some();
        match fields.entry(values) {
            Ok(entry) => entries.extend(entry),
            Err(error) => drop(fault.get_or_insert(error)),
        }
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
    Ok(has_event)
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
