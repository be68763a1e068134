//! A snapshot as rows, each with its labels and points.

use super::metric::{Emit, Metric, Read};
use super::table::METRICS;
use crate::model::{
    AccountRow, AgentRow, DeviceRow, Label, MAX_FORMER_INFOS, NODE_NAME, Serial, Snapshot, Text,
    UnresolvedRow, device_labels, known, owner_labels,
};

/// No metric has more series than this in one row.
pub const MAX_SERIES_PER_ROW: usize = MAX_FORMER_INFOS + 1;

/// One value of one series of a row.
#[derive(Clone, Debug)]
pub struct Point {
    /// The metric's place in [`METRICS`].
    pub index: usize,
    pub own_labels: Vec<Label>,
    /// Always finite.
    pub value: f64,
}

impl Point {
    pub fn metric(&self) -> &'static Metric {
        &METRICS[self.index]
    }
}

/// A part of a snapshot whose points share their labels.
#[derive(Clone, Copy, Debug)]
pub enum Row<'a> {
    Agent(&'a AgentRow),
    Device(&'a DeviceRow),
    Account(&'a AccountRow),
    Unresolved(&'a UnresolvedRow),
}

/// Tells a row from the others, in every snapshot. The agent's own row has no serial.
pub type RowId = Option<Serial>;

impl<'a> Row<'a> {
    /// Every row, the agent's own first.
    pub fn all(snapshot: &'a Snapshot) -> impl Iterator<Item = Row<'a>> {
        std::iter::once(Row::Agent(&snapshot.agent))
            .chain(snapshot.devices.iter().map(Row::Device))
            .chain(snapshot.accounts.iter().map(Row::Account))
            .chain(snapshot.unresolved.iter().map(Row::Unresolved))
    }

    pub fn id(self) -> RowId {
        match self {
            Row::Agent(_) => None,
            Row::Device(row) => Some(row.serial),
            Row::Account(row) => Some(row.serial),
            Row::Unresolved(row) => Some(row.serial),
        }
    }

    /// The labels that all of the row's points carry. None has an empty value. Only a device's
    /// index can change, as it is unknown until NVML has read the GPU.
    pub fn labels(self, node: &Text) -> Vec<Label> {
        let mut labels = vec![(NODE_NAME.into(), node.clone())];
        match self {
            Row::Agent(_) => {}
            Row::Device(row) => {
                labels.extend(device_labels(&row.device));
                labels.push(("hw.type".into(), "gpu".into()));
                let index = row.device.index.map(|index| index.to_string().into());
                labels.extend(known([("gpu.index", index.as_ref())]));
            }
            Row::Account(row) => {
                labels.extend(device_labels(&row.device));
                labels.extend(owner_labels(&row.owner));
            }
            Row::Unresolved(row) => {
                labels.extend(owner_labels(&row.owner));
                labels.extend(known([("gpu.resource.name", Some(&row.resource))]));
            }
        }
        labels
    }

    /// The row's known values, in the table's order.
    pub fn points(self) -> Vec<Point> {
        let mut points = Vec::with_capacity(12);
        for (index, metric) in METRICS.iter().enumerate() {
            let emit: Emit = &mut |values, value| {
                let Some(value) = value.filter(|value| value.is_finite()) else {
                    return;
                };
                let own_labels = (metric.own_labels.keys().iter().zip(values))
                    .filter(|(_, value)| !value.is_empty())
                    .map(|(&key, &value)| (key.into(), value.into()))
                    .collect();
                points.push(Point {
                    index,
                    own_labels,
                    value,
                });
            };
            match (metric.read, self) {
                (Read::Account(read), Row::Account(row)) => read(row, emit),
                (Read::Unresolved(read), Row::Unresolved(row)) => read(row, emit),
                (Read::Device(read), Row::Device(row)) => read(row, emit),
                (Read::Agent(read), Row::Agent(row)) => read(row, emit),
                _ => {}
            }
        }
        points
    }
}

impl Metric {
    /// Whether rows of this sort can have the metric.
    pub fn applies_to(&self, row: Row) -> bool {
        matches!(
            (self.read, row),
            (Read::Account(_), Row::Account(_))
                | (Read::Unresolved(_), Row::Unresolved(_))
                | (Read::Device(_), Row::Device(_))
                | (Read::Agent(_), Row::Agent(_))
        )
    }
}
