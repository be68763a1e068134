//! The rows of `ps` as a table, or as JSON.

use serde_json::{Value, json};

use crate::model::{
    DeviceNode, Owner, Presence, ProcessRow, Snapshot, device_labels, owner_labels,
};
use crate::sinks::json;
use crate::text::columns::Column::{Left, Right};
use crate::text::columns::{bytes, device_name, layout, percent, share, shown};
use crate::text::json_text;
use crate::text::{owner_name, timestamp};

pub fn table(rows: &[ProcessRow], wide: bool) -> String {
    let columns = [
        Left("GPU"),
        Right("PID"),
        Left("PROCESS"),
        Left("OWNER"),
        Right("MEMORY"),
        Right("UTIL"),
        Left("USE"),
        Left("STATE"),
        Right("SHARE"),
        Left("OPEN"),
        Left("DEVICE ID"),
        Left("OWNER ID"),
    ];
    let mut columns = columns[..if wide { columns.len() } else { 8 }].to_vec();
    // They come last, and only where there is video work, so that the others keep their places.
    let has_video = rows
        .iter()
        .any(|row| row.encoder > Some(0.0) || row.decoder > Some(0.0));
    let usual = columns.len();
    columns.extend(
        [Right("ENC"), Right("DEC")]
            .into_iter()
            .filter(|_| has_video),
    );
    let cells = |row: &ProcessRow| {
        let owner_id = match &*row.owner {
            Owner::Pod { pod, .. } => pod.uid.as_ref().map(ToString::to_string),
            Owner::Container(id, ..) => Some(id.to_string()),
            _ => None,
        };
        let mut cells = vec![
            shown(row.device.as_deref(), device_name),
            shown(row.pid, |pid| pid.to_string()),
            shown(row.name.as_deref(), str::to_owned),
            owner_name(&row.owner),
            bytes(row.memory_used),
            percent(row.utilization),
            presence_name(row.presence).to_owned(),
            row.state.name().to_owned(),
            share(row.allocation),
            shown(
                Some(node_names(row)).filter(|names| !names.is_empty()),
                |names| names.join(","),
            ),
            shown(row.device.as_deref(), |device| device.id.to_string()),
            shown(owner_id, |id| id),
        ];
        cells.truncate(usual);
        cells.extend([percent(row.encoder), percent(row.decoder)]);
        cells
    };
    layout(&columns, rows.iter().map(cells))
}

pub fn document(rows: &[ProcessRow], snapshot: &Snapshot, missing: &[String]) -> String {
    let object = |row: &ProcessRow| {
        let mut labels = owner_labels(&row.owner);
        labels.extend(row.device.iter().flat_map(|device| device_labels(device)));
        let mut object = json::labelled(labels);
        let fields = [
            (
                "gpu.index",
                json!(row.device.as_ref().and_then(|device| device.index)),
            ),
            ("process.pid", json!(row.pid)),
            ("process.executable.name", json!(row.name)),
            ("gpu.use", json!(presence_name(row.presence))),
            ("gpu.open.nodes", json!(node_names(row))),
            ("gpu.allocation.state", json!(row.state.name())),
            ("gpu.workload.allocation", json!(row.allocation)),
            ("gpu.workload.memory.usage", json!(row.memory_used)),
            ("gpu.workload.utilization", json!(row.utilization)),
            ("gpu.workload.encoder.utilization", json!(row.encoder)),
            ("gpu.workload.decoder.utilization", json!(row.decoder)),
        ];
        let known = fields.into_iter().filter(|(_, value)| !value.is_null());
        object.extend(known.map(|(key, value)| (key.to_owned(), value)));
        Value::Object(object)
    };
    let document = json!({
        "time": timestamp(snapshot.time),
        "k8s.node.name": snapshot.node,
        "processes": rows.iter().map(object).collect::<Vec<_>>(),
        "missing": missing,
    });
    json_text(&document) + "\n"
}

fn presence_name(presence: Presence) -> &'static str {
    match presence {
        Presence::Context => "context",
        Presence::Open => "open",
        Presence::Idle => "idle",
    }
}

fn node_names(row: &ProcessRow) -> Vec<String> {
    let name = |node: &DeviceNode| match node {
        DeviceNode::Gpu(minor) => format!("nvidia{minor}"),
        DeviceNode::Driver => "driver".to_owned(),
        DeviceNode::Vfio(number) => format!("vfio:{}:{}", number.major, number.minor),
    };
    row.nodes.iter().map(name).collect()
}
