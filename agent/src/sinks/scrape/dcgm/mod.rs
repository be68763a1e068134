//! dcgm-exporter's series, for the dashboards and autoscalers that read them.
//!
//! A device that one pod holds whole has one series for each field, with that pod's labels. On a
//! shared device, a field that pods can share has a series for each pod's part, and one without a
//! pod for any rest. Its other fields have no pod. Either way, `sum()` is the device's figure.

mod entity;
mod fields;
mod labels;
mod names;

use self::fields::{FIELDS, Form};
pub use self::names::DcgmNames;
use super::exposition;
use crate::model::Snapshot;

pub fn render(snapshot: &Snapshot, names: DcgmNames) -> String {
    let entities = entity::entities(snapshot, names);
    let mut text = String::new();
    for field in FIELDS {
        let Some((name, scale)) = field.spelled(names) else {
            continue;
        };
        let start = text.len();
        for (device, entity) in &entities {
            for (pod, value) in entity.series(field) {
                if text.len() == start {
                    exposition::family(&mut text, &name, field.form == Form::Counter, field.help);
                }
                let labels = match field.form {
                    Form::Xid => &format!("{device},{}", labels::of_xid(value as u64)),
                    _ => device,
                };
                // Rounding hides the dust that the division and the change of unit leave.
                let value = (value * scale * 1e6).round() / 1e6;
                exposition::sample(&mut text, &name, labels, pod, value);
            }
        }
    }
    text
}

#[cfg(test)]
mod tests;
