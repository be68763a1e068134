//! Snapshots and events as JSON, in the metrics' own names.

use serde_json::{Value, json};

use uuid::Uuid;

use crate::model::{Event, Field, LEDGER_ID, Record, Snapshot, Text};
use crate::sinks::metrics::{EventRecord, OwnLabels, Row};
use crate::text::{json_text, labelled, timestamp};

pub fn snapshot_line(snapshot: &Snapshot) -> String {
    // Row by row: the tree of a whole large snapshot would take many times the line's memory.
    let node = &snapshot.node;
    let list = |rows: &mut dyn Iterator<Item = Row>| {
        let objects: Vec<_> = rows.map(|row| json_text(&object(row, node))).collect();
        objects.join(",")
    };
    format!(
        "{{\"type\":\"snapshot\",\"time\":\"{}\",\"agent\":{},\"devices\":[{}],\"accounts\":[{}],\"unresolved\":[{}]}}\n",
        timestamp(snapshot.time),
        json_text(&object(Row::Agent(&snapshot.agent), node)),
        list(&mut snapshot.devices.iter().map(Row::Device)),
        list(&mut snapshot.accounts.iter().map(Row::Account)),
        list(&mut snapshot.unresolved.iter().map(Row::Unresolved)),
    )
}

pub fn event_line(event: &Event, node: &Text) -> String {
    json_text(&event_object(event, node)) + "\n"
}

/// The same line for a stored record. An open one says so, as it has no number to name its ledger.
pub fn record_line(record: Record, ledger: Uuid) -> String {
    let is_open = record.number.is_none();
    let mut object = event_object(&record.into(), &Text::default());
    if is_open {
        (object[LEDGER_ID], object["gpu.record.open"]) = (json!(ledger.to_string()), json!(true));
    }
    json_text(&object) + "\n"
}

fn event_object(event: &Event, node: &Text) -> Value {
    let record = EventRecord::new(event, node);
    let mut object =
        json!({"type": "event", "time": timestamp(event.time), "message": record.summary});
    for (key, field) in record.fields {
        object[&*key] = match field {
            Field::Number(value) => number(value),
            field => json!(field),
        };
    }
    object
}

fn object(row: Row, node: &Text) -> Value {
    let mut object = labelled(row.labels(node));
    for point in row.points() {
        let (metric, value) = (point.metric(), number(point.value));
        match (metric.own_labels, point.own_labels.first()) {
            (OwnLabels::By(_), Some((_, part))) => {
                object.entry(metric.name).or_insert_with(|| json!({}))[&**part] = value;
            }
            // The current labels come first. Former ones are for time series, which can't forget.
            (OwnLabels::Info(_), _) if point.value == 0.0 => {
                object.entry(metric.name).or_insert(value);
            }
            _ => {
                object.insert(metric.name.to_owned(), value);
                object.extend(labelled(point.own_labels));
            }
        }
    }
    Value::Object(object)
}

/// Whole values have no fraction, so that bytes and counts read as integers.
fn number(value: f64) -> Value {
    let whole = value as u64;
    if whole as f64 == value {
        json!(whole)
    } else {
        json!(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{AllocationState, Info};
    use crate::sinks::examples;
    use crate::text::obeyed;

    #[test]
    fn a_row_has_its_labels_its_known_values_and_its_current_state() {
        let mut snapshot = examples::snapshot();
        let account = &mut snapshot.accounts[0];
        account.former_infos = vec![Info {
            state: AllocationState::Unknown,
            ..account.info.clone().unwrap()
        }];
        let line: Value = serde_json::from_str(&snapshot_line(&snapshot)).unwrap();
        assert_eq!(line["time"], "1970-01-02T00:00:00.000Z");
        let account = &line["accounts"][0];
        assert_eq!(account["k8s.pod.name"], "train");
        assert_eq!(account["gpu.workload.allocated.time"], 2.5);
        assert_eq!(account["gpu.workload.memory.usage"].as_u64(), Some(2 << 30));
        assert_eq!(account["gpu.allocation.state"], "allocated");
        assert_eq!(account["gpu.workload.info"], 1);
        assert_eq!(account.get("gpu.workload.energy"), None);
        assert_eq!(
            line["devices"][0]["hw.status"],
            json!({"ok": 1, "failed": 0})
        );
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn any_name_survives_as_text(name in "(?s)[\\x00-\\xa0\u{202e}😀]{1,20}") {
            let mut snapshot = examples::snapshot();
            snapshot.accounts[0].owner = examples::pod(&name);
            let line = snapshot_line(&snapshot);
            assert!(!line.trim_end_matches('\n').contains(obeyed));
            let line: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(line["accounts"][0]["k8s.pod.name"], *name);
        }
    }
}
