//! Records made by hand, and the files that an agent and a Collector would make of them.

use gpuledger_tests::{Record, Row};
use serde_json::{Value, json};

pub use crate::checks::{BUSY, ENERGY, HELD, UNMEASURED};

pub const H100: &str = "NVIDIA H100 80GB HBM3";
pub const NAMESPACE: &str = "k8s.namespace.name";
pub const POD: &str = "k8s.pod.name";
pub const ENCODER: &str = "gpu.workload.encoder.time";
pub const PEAK: &str = "gpu.workload.memory.peak";
pub const MEMORY_TIME: &str = "gpu.workload.memory.time";
pub const MEMORY_LIMIT: &str = "gpu.device.memory.limit";
pub const START: &str = "gpu.usage.start";
pub const END: &str = "gpu.usage.end";
pub const GIB: u64 = 1 << 30;
pub const HOUR_MS: i64 = 3_600_000;

pub trait Change {
    /// Sets fields. A null removes one.
    fn with(self, fields: Value) -> Row;
    /// Moves it to the hour from this time on.
    fn at(self, start: &str) -> Row;
}

impl Change for Row {
    fn with(mut self, fields: Value) -> Row {
        self.0.extend(fields.as_object().unwrap().clone());
        self.0.retain(|_, value| !value.is_null());
        self
    }

    fn at(self, start: &str) -> Row {
        let start = Record::millis(start);
        self.with(json!({START: Record::rfc3339(start), END: Record::rfc3339(start + HOUR_MS)}))
    }
}

fn first_hour(event: &str) -> Row {
    let fields = json!({"event.name": event, "hw.model": H100});
    Row(Default::default())
        .with(fields)
        .at("2026-11-01T00:00:00Z")
}

/// A pod's record, on an H100 in the first hour of November 2026.
pub fn pod(namespace: &str, name: &str, held: f64, busy: f64) -> Row {
    first_hour("gpu.workload.usage").with(json!({
        "gpu.owner.kind": "pod", NAMESPACE: namespace, POD: name, HELD: held, BUSY: busy, UNMEASURED: 0,
    }))
}

/// That of `idle`, `unattributed` or another owner that is no pod.
pub fn owner(kind: &str) -> Row {
    first_hour("gpu.workload.usage").with(json!({"gpu.owner.kind": kind}))
}

pub fn device(unallocated: f64) -> Row {
    first_hour("gpu.device.usage").with(json!({
        "gpu.device.observed.time": 3600, "gpu.device.unallocated.time": unallocated,
        "gpu.device.busy.time": 77, "hw.energy": 77,
    }))
}

/// Gives each record a GPU of its own, so that none takes time from another.
pub fn apart(records: impl IntoIterator<Item = Row>) -> impl Iterator<Item = Row> {
    let on_own_gpu =
        |(n, record): (u32, Row)| record.with(json!({"hw.id": format!("GPU-own-{n}")}));
    (0..).zip(records).map(on_own_gpu)
}

/// Numbers them in the ledger of `node<n>`. Those that name no GPU are on `GPU-<n>`.
pub fn ledger(n: u32, records: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let number = |(sequence, record): (u64, Row)| {
        let gpu = record["hw.id"]
            .as_str()
            .map_or(format!("GPU-{n}"), Into::into);
        record.with(json!({
            "gpu.ledger.id": format!("00000000-0000-4000-8000-{n:012}"),
            "gpu.record.sequence": sequence,
            "log.record.uid": format!("{n:08}-0000-5000-8000-{sequence:012}"),
            "k8s.node.name": format!("node{n}"),
            "hw.id": gpu,
        }))
    };
    (1..).zip(records).map(number).collect()
}

/// As `--stdout json` prints them.
pub fn lines(records: &[Row]) -> String {
    let line = |it: &Row| {
        format!(
            "{}\n",
            json!(it.clone().with(json!({"type": "event", "time": it[END]})).0)
        )
    };
    records.iter().map(line).collect()
}

/// As the Collector's file exporter writes them, with up to seven in a request.
pub fn otlp_lines(records: &[Row]) -> String {
    let attribute = |(key, value): (&String, &Value)| match value {
        Value::String(text) => json!({"key": key, "value": {"stringValue": text}}),
        Value::Number(whole) if whole.is_u64() => {
            json!({"key": key, "value": {"intValue": whole.to_string()}})
        }
        number => json!({"key": key, "value": {"doubleValue": number}}),
    };
    let log = |record: &Row| {
        json!({
            "timeUnixNano": format!("{}000000", Record::millis(record.text(END))),
            "severityNumber": 9,
            "body": {"stringValue": "words for people"},
            "eventName": record["event.name"],
            "attributes": record.0.iter().map(attribute).collect::<Vec<_>>(),
        })
    };
    let request = |records: &[Row]| {
        let service = json!({"key": "service.name", "value": {"stringValue": "gpuledger"}});
        let scope = json!({"scope": {"name": "gpuledger"}, "logRecords": records.iter().map(log).collect::<Vec<_>>()});
        format!(
            "{}\n",
            json!({"resourceLogs": [{"resource": {"attributes": [service]}, "scopeLogs": [scope]}]})
        )
    };
    records.chunks(7).map(request).collect()
}
