//! The rows of `ps` as a table.

use super::rows::{Row, node_names, presence_name};
use crate::model::{
    CONTAINER_ID, Condition, Device, GpuEngine, IMAGE, ListedLine, ListedOwner, POD_UID,
    SLURM_ACCOUNT, Text, WORKLOAD_KIND, WORKLOAD_NAME, label,
};
use crate::text::columns::Column::{self, Left, Right};
use crate::text::columns::{UNKNOWN, bytes, device_name, idle_time, layout, percent, share};
use crate::text::owner_name_in;

/// What a row has for a column.
type Cell = fn(Row) -> Option<String>;

const USUAL: [(Column, Cell); 8] = [
    (Left("GPU"), |row| device(row).map(device_name)),
    (Right("PID"), |row| Some(line(row)?.pid?.to_string())),
    (Left("PROCESS"), |row| {
        Some(line(row)?.name.as_ref()?.to_string())
    }),
    (Left("OWNER"), |row| {
        Some(owner_name_in(&owner(row)?.labels))
    }),
    (Right("MEMORY"), |row| {
        Some(bytes(match row {
            Row::Line(_, line) => line.memory_used,
            Row::Device(listed) => listed.memory_used,
        }))
    }),
    (Right("UTIL"), |row| {
        Some(percent(match row {
            Row::Line(_, line) => line.utilization[GpuEngine::Sm],
            Row::Device(listed) => listed.utilization,
        }))
    }),
    (Left("USE"), |row| {
        let name = match row {
            Row::Line(_, line) => presence_name(line.presence),
            Row::Device(listed) if listed.condition == Condition::Free => "free",
            Row::Device(_) => "unknown",
        };
        Some(name.to_owned())
    }),
    (Left("STATE"), |row| {
        Some(line(row)?.state.name().to_owned())
    }),
];
const WIDE: [(Column, Cell); 4] = [
    (Right("SHARE"), |row| Some(share(owner(row)?.share))),
    (Left("OPEN"), |row| {
        Some(node_names(line(row)?).join(",")).filter(|it| !it.is_empty())
    }),
    (Left("DEVICE ID"), |row| Some(device(row)?.id.to_string())),
    (Left("OWNER ID"), |row| {
        labelled(row, POD_UID).or_else(|| labelled(row, CONTAINER_ID))
    }),
];
/// These come later, and only where some row has a value, so that the others keep their places.
const OPTIONAL: [(Column, Cell); 2] = [
    (Left("ACCOUNT"), |row| labelled(row, SLURM_ACCOUNT)),
    (Right("IDLE"), |row| owner(row)?.idle.map(idle_time)),
];
const OPTIONAL_WIDE: [(Column, Cell); 2] = [
    (Left("WORKLOAD"), |row| {
        let [kind, name] = [WORKLOAD_KIND, WORKLOAD_NAME].map(|key| labelled(row, key));
        Some(format!("{}/{}", kind?, name?))
    }),
    (Left("IMAGE"), |row| labelled(row, IMAGE)),
];
const VIDEO: [(Column, Cell); 2] = [
    (Right("ENC"), |row| {
        Some(percent(line(row)?.utilization[GpuEngine::Encoder]))
    }),
    (Right("DEC"), |row| {
        Some(percent(line(row)?.utilization[GpuEngine::Decoder]))
    }),
];

pub fn table(rows: &[(&Text, Row)], is_wide: bool, has_nodes: bool) -> String {
    let has_value = |(_, cell): &(Column, Cell)| rows.iter().any(|(_, row)| cell(*row).is_some());
    let has_video = (rows.iter().filter_map(|(_, row)| line(*row))).any(|line| {
        GpuEngine::VIDEO
            .iter()
            .any(|it| line.utilization[*it] > Some(0.0))
    });
    let (mut columns, cells): (Vec<_>, Vec<_>) = (USUAL.into_iter())
        .chain(WIDE.into_iter().filter(|_| is_wide))
        .chain(OPTIONAL.into_iter().filter(has_value))
        .chain(
            OPTIONAL_WIDE
                .into_iter()
                .filter(|it| is_wide && has_value(it)),
        )
        .chain(VIDEO.into_iter().filter(|_| has_video))
        .unzip();
    columns.splice(..0, has_nodes.then_some(Left("NODE")));
    let texts = |&(node, row): &(&Text, Row)| {
        let cells = cells
            .iter()
            .map(|cell| cell(row).unwrap_or_else(|| UNKNOWN.to_owned()));
        has_nodes
            .then(|| node.to_string())
            .into_iter()
            .chain(cells)
            .collect()
    };
    layout(&columns, rows.iter().map(texts))
}

fn owner(row: Row<'_>) -> Option<&ListedOwner> {
    match row {
        Row::Line(owner, _) => Some(owner),
        Row::Device(_) => None,
    }
}

fn line(row: Row<'_>) -> Option<&ListedLine> {
    match row {
        Row::Line(_, line) => Some(line),
        Row::Device(_) => None,
    }
}

fn device(row: Row<'_>) -> Option<&Device> {
    match row {
        Row::Line(owner, _) => owner.device.as_deref(),
        Row::Device(listed) => Some(&listed.device),
    }
}

fn labelled(row: Row, key: &str) -> Option<String> {
    label(&owner(row)?.labels, key).map(ToString::to_string)
}
