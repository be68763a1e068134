//! The names and fields of events, which are the same in every sink.

use std::borrow::Cow;
use std::time::Duration;

use super::xid;
use crate::model::{
    ACCOUNT_EVENT, DEVICE_ID, DEVICE_SHARE, Event, EventKind, Field, Figure, GPU_EVENT, NODE_NAME,
    Record, Text, label, owner_name,
};
use crate::text::owner_name_in;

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

impl EventRecord {
    pub fn new(event: &Event, node: &Text) -> EventRecord {
        let mut labels = event.labels();
        if event.record().is_none() {
            labels.insert(0, (NODE_NAME.into(), node.clone()));
        }
        let device = label(&labels, DEVICE_ID).map_or("", |id| id);
        let (name, severity, summary, details) = match &event.kind {
            EventKind::Usage(record) if record.is_of_account() => (
                ACCOUNT_EVENT,
                Severity::Info,
                format!(
                    "{} on {device}: {}",
                    owner_name_in(&labels),
                    record_summary(record)
                ),
                record.fields(),
            ),
            EventKind::Usage(record) => (
                GPU_EVENT,
                Severity::Info,
                format!("{device}: {}", record_summary(record)),
                record.fields(),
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
}

fn record_summary(Record { gained, .. }: &Record) -> String {
    let seconds = |time: Option<Duration>, what: &str| {
        time.map(|time| format!("{:.1} GPU-seconds {what}", time.as_secs_f64()))
    };
    let figures = [
        seconds(gained.time(Figure::Observed), "observed"),
        seconds(gained.time(Figure::Unallocated), "unallocated"),
        seconds(gained.time(Figure::Held), "held"),
        seconds(
            gained
                .time(Figure::Unmeasured)
                .filter(|time| !time.is_zero()),
            "unmeasured",
        ),
        seconds(gained.time(Figure::Busy), "used"),
        seconds(gained.time(Figure::Encoder), "encoding"),
        seconds(gained.time(Figure::Decoder), "decoding"),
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
