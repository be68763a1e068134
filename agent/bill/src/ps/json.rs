//! The rows of `ps` as JSON.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::flags::Flags;
use super::rows::{Row, node_names, presence_name, wants_device};
use crate::model::{
    Condition, Device, Idle, Label, ListedDevice, ListedLine, ListedOwner, Listing, NODE_NAME,
    Text, device_labels,
};
use crate::text::labelled;
use crate::text::{json_text, timestamp};

pub fn document(
    listings: &[Listing],
    rows: &[(&Text, Row)],
    missing: &[String],
    flags: &Flags,
) -> String {
    let processes = rows.iter().filter_map(|(node, row)| match row {
        Row::Line(owner, line) => Some(process(node, owner, line)),
        Row::Device(_) => None,
    });
    let devices = listings.iter().flat_map(|listing| {
        let wanted = listing.devices.iter().filter(|it| wants_device(it, flags));
        wanted.map(|listed| device(&listing.node, listed))
    });
    let mut document = json!({
        "time": timestamp(SystemTime::now()),
        "processes": processes.collect::<Vec<_>>(),
        "devices": devices.collect::<Vec<_>>(),
        "missing": missing,
    });
    if let ([listing], false) = (listings, flags.cluster.cluster) {
        document[NODE_NAME] = json!(listing.node);
    }
    json_text(&document) + "\n"
}

fn process(node: &Text, owner: &ListedOwner, line: &ListedLine) -> Value {
    let [busy, encoder, decoder] = line.utilization.0;
    let idle_time = match owner.idle {
        Some(Idle::For(time) | Idle::AtLeast(time)) => Some(time.as_millis() as f64 / 1e3),
        Some(Idle::Untimed) | None => None,
    };
    let is_least = idle_time.map(|_| matches!(owner.idle, Some(Idle::AtLeast(_))));
    let fields = [
        ("process.pid", json!(line.pid)),
        ("process.executable.name", json!(line.name)),
        ("gpu.use", json!(presence_name(line.presence))),
        ("gpu.open.nodes", json!(node_names(line))),
        ("gpu.allocation.state", json!(line.state.name())),
        ("gpu.workload.allocation", json!(owner.share)),
        ("gpu.workload.memory.usage", json!(line.memory_used)),
        ("gpu.workload.utilization", json!(busy)),
        ("gpu.workload.encoder.utilization", json!(encoder)),
        ("gpu.workload.decoder.utilization", json!(decoder)),
        ("gpu.idle", json!(owner.idle.map(|_| true))),
        ("gpu.idle.time", json!(idle_time)),
        ("gpu.idle.at_least", json!(is_least)),
    ];
    object(node, owner.device.as_deref(), owner.labels.clone(), fields)
}

fn device(node: &Text, listed: &ListedDevice) -> Value {
    let condition = match listed.condition {
        Condition::Free => "free",
        Condition::Taken => "taken",
        Condition::Divided => "divided",
        Condition::Silent => "silent",
        Condition::Unknown => "unknown",
    };
    let fields = [
        ("gpu.condition", json!(condition)),
        ("hw.gpu.utilization", json!(listed.utilization)),
        ("hw.gpu.memory.usage", json!(listed.memory_used)),
    ];
    object(node, Some(&listed.device), Vec::new(), fields)
}

/// Leaves out what is unknown.
fn object(
    node: &Text,
    device: Option<&Device>,
    mut labels: Vec<Label>,
    fields: impl IntoIterator<Item = (&'static str, Value)>,
) -> Value {
    labels.push((NODE_NAME.into(), node.clone()));
    labels.extend(device.into_iter().flat_map(device_labels));
    let index = ("gpu.index", json!(device.and_then(|device| device.index)));
    let known = (fields.into_iter().chain([index])).filter(|(_, value)| !value.is_null());
    let mut object = labelled(labels);
    object.extend(known.map(|(key, value)| (key.to_owned(), value)));
    Value::Object(object)
}
