//! The names and fields of events, which are the same in every sink.

use std::borrow::Cow;
use std::time::Duration;

use super::xid;
use crate::model::{
    BUSY, DEVICE_ID, DEVICE_SHARE, Event, EventKind, GpuEngine, LEDGER_ID, Label, Millijoules,
    NODE_NAME, Quantity, Record, Text, device_labels, label, owner_labels,
};
use crate::text::{owner_name, owner_name_in, timestamp};

/// An event as it is published.
#[derive(Debug)]
pub struct EventRecord {
    pub name: &'static str,
    pub severity: Severity,
    /// One line for people.
    pub summary: String,
    pub fields: Vec<(Cow<'static, str>, Field)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Info,
    Warn,
    Error,
}

#[derive(Debug, PartialEq)]
pub enum Field {
    Text(Text),
    Whole(u64),
    Number(f64),
    List(Vec<String>),
}

impl EventRecord {
    pub fn new(event: &Event, node: &Text) -> EventRecord {
        let labels = Self::labels(event, node);
        let device = label(&labels, DEVICE_ID).map_or("", |id| id);
        let (name, severity, summary, details) = match &event.kind {
            EventKind::Usage(record) if record.is_of_account() => (
                "gpu.workload.usage",
                Severity::Info,
                format!(
                    "{} on {device}: {}",
                    owner_name_in(&labels),
                    record_summary(record)
                ),
                record_fields(record, account_figures(record)),
            ),
            EventKind::Usage(record) => (
                "gpu.device.usage",
                Severity::Info,
                format!("{device}: {}", record_summary(record)),
                record_fields(record, gpu_figures(record)),
            ),
            EventKind::Unrequested {
                owner, pid, name, ..
            } => (
                "gpu.workload.unrequested",
                Severity::Warn,
                format!(
                    "{} uses {device} without asking: {name}, PID {pid}",
                    owner_name(owner)
                ),
                vec![
                    ("process.pid", Field::Whole(pid.0.into())),
                    ("process.executable.name", Field::Text(name.clone())),
                ],
            ),
            EventKind::Xid { code, owners, .. } => {
                let meaning = xid::meaning(*code);
                let owners: Vec<_> = owners.iter().map(|owner| owner_name(owner)).collect();
                let present = if owners.is_empty() {
                    "nobody".to_owned()
                } else {
                    owners.join(", ")
                };
                (
                    "gpu.device.xid",
                    Severity::Error,
                    format!("XID {code} on {device}: {meaning}. On the device then: {present}"),
                    vec![
                        ("gpu.xid.code", Field::Whole(*code)),
                        ("gpu.xid.meaning", Field::Text(meaning.into())),
                        ("gpu.xid.owners", Field::List(owners)),
                    ],
                )
            }
        };
        let fields = [("event.name".into(), name.into())]
            .into_iter()
            .chain(event.id.clone().map(|id| ("log.record.uid".into(), id)))
            .chain(labels)
            .map(|(key, value)| {
                let number = (key == DEVICE_SHARE).then(|| value.parse().ok()).flatten();
                (key, number.map_or(Field::Text(value), Field::Number))
            })
            .chain(details.into_iter().map(|(key, field)| (key.into(), field)))
            .collect();
        EventRecord {
            name,
            severity,
            summary,
            fields,
        }
    }

    /// The node's, the device's and the owner's. An XID has no owner: the driver doesn't say who caused it.
    pub fn labels(event: &Event, node: &Text) -> Vec<Label> {
        let (device, owner) = match &event.kind {
            EventKind::Usage(record) => return record.labels.to_vec(),
            EventKind::Unrequested { device, owner, .. } => (device, owner_labels(owner)),
            EventKind::Xid { device, .. } => (device, Vec::new()),
        };
        [
            vec![(NODE_NAME.into(), node.clone())],
            device_labels(device),
            owner,
        ]
        .concat()
    }
}

type Figure = (&'static str, Option<Field>);

fn record_fields(record: &Record, figures: Vec<Figure>) -> Vec<(&'static str, Field)> {
    let text = |text: String| Field::Text(text.into());
    [
        (
            LEDGER_ID,
            record.number.map(|it| text(it.ledger.to_string())),
        ),
        (
            "gpu.record.sequence",
            record.number.map(|it| Field::Whole(it.sequence)),
        ),
        (
            "gpu.usage.start",
            Some(text(timestamp(record.start.into()))),
        ),
        ("gpu.usage.end", Some(text(timestamp(record.end.into())))),
    ]
    .into_iter()
    .chain(figures)
    .filter_map(|(key, field)| Some((key, field?)))
    .collect()
}

fn seconds(time: Option<Duration>) -> Option<Field> {
    time.map(|time| Field::Number(time.as_secs_f64()))
}

fn joules(energy: Option<Millijoules>) -> Option<Field> {
    energy.map(|energy| Field::Number(energy.joules()))
}

fn account_figures(
    Record {
        gained,
        memory_peak,
        device_memory,
        ..
    }: &Record,
) -> Vec<Figure> {
    vec![
        (
            "gpu.workload.allocated.time",
            seconds(gained.time(Quantity::Held)),
        ),
        ("gpu.workload.unmeasured.time", seconds(gained.unmeasured())),
        (
            "gpu.workload.bridged.time",
            seconds(gained.part(Quantity::Bridged, Quantity::Held)),
        ),
        ("gpu.workload.busy.time", seconds(gained.time(BUSY))),
        (
            "gpu.workload.apportioned.time",
            seconds(gained.part(Quantity::Apportioned, BUSY)),
        ),
        (
            "gpu.workload.encoder.time",
            seconds(gained.video(GpuEngine::Encoder)),
        ),
        (
            "gpu.workload.decoder.time",
            seconds(gained.video(GpuEngine::Decoder)),
        ),
        (
            "gpu.workload.unrequested.time",
            seconds(gained.time(Quantity::Unrequested)),
        ),
        ("gpu.workload.energy", joules(gained.energy())),
        ("gpu.workload.memory.peak", memory_peak.map(Field::Whole)),
        ("gpu.device.memory.limit", device_memory.map(Field::Whole)),
        (
            "gpu.workload.memory.time",
            gained.get(Quantity::MemoryTime).map(Field::Whole),
        ),
    ]
}

fn gpu_figures(Record { gained, .. }: &Record) -> Vec<Figure> {
    vec![
        (
            "gpu.device.observed.time",
            seconds(gained.time(Quantity::Observed)),
        ),
        (
            "gpu.device.unallocated.time",
            seconds(gained.time(Quantity::Unallocated)),
        ),
        ("gpu.device.busy.time", seconds(gained.time(BUSY))),
        ("hw.energy", joules(gained.energy())),
    ]
}

fn record_summary(Record { gained, .. }: &Record) -> String {
    let seconds = |time: Option<Duration>, what: &str| {
        time.map(|time| format!("{:.1} GPU-seconds {what}", time.as_secs_f64()))
    };
    let figures = [
        seconds(gained.time(Quantity::Observed), "observed"),
        seconds(gained.time(Quantity::Unallocated), "unallocated"),
        seconds(gained.time(Quantity::Held), "held"),
        seconds(
            gained.unmeasured().filter(|time| !time.is_zero()),
            "unmeasured",
        ),
        seconds(gained.time(BUSY), "used"),
        seconds(gained.video(GpuEngine::Encoder), "encoding"),
        seconds(gained.video(GpuEngine::Decoder), "decoding"),
        gained
            .energy()
            .map(|energy| format!("{:.0} J", energy.joules())),
    ];
    let figures: Vec<_> = figures.into_iter().flatten().collect();
    if figures.is_empty() {
        "nothing measured".to_owned()
    } else {
        figures.join(", ")
    }
}
