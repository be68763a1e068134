//! Tables and figures for people.

use std::time::Duration;

use unicode_width::UnicodeWidthStr;

use crate::model::{Device, DeviceKind, Idle};
use crate::text::printable;

/// Stands for a value that is not known.
pub const UNKNOWN: &str = "-";

#[derive(Clone, Copy, Debug)]
pub enum Column<'a> {
    Left(&'a str),
    Right(&'a str),
}

/// A header and rows, each column as wide as its widest cell. Cells may hold any character.
pub fn layout(columns: &[Column], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows = Vec::from_iter(rows);
    lines(columns, rows.iter().cloned())
        .map(|line| line + "\n")
        .collect()
}

/// The same line by line. It goes through the rows twice, and keeps none of them.
pub fn lines<'a>(
    columns: &'a [Column],
    rows: impl Iterator<Item = Vec<String>> + Clone + 'a,
) -> impl Iterator<Item = String> + 'a {
    let header = columns
        .iter()
        .map(|(Column::Left(title) | Column::Right(title))| (*title).to_owned());
    let lines = [header.collect()].into_iter().chain(rows);
    let mut widths = vec![0; columns.len()];
    for line in lines.clone() {
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = printable(&cell).width().max(*width);
        }
    }
    lines.map(move |line| {
        let mut text = String::new();
        for ((column, width), cell) in columns.iter().zip(&widths).zip(line) {
            let cell = printable(&cell);
            let padding = " ".repeat(width - cell.width());
            text.extend(match column {
                Column::Left(_) => [&cell, &*padding, "  "],
                Column::Right(_) => [&padding, &*cell, "  "],
            });
        }
        text.truncate(text.trim_end_matches(' ').len());
        text
    })
}

pub fn shown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), show)
}

pub fn percent(fraction: Option<f64>) -> String {
    shown(fraction, |fraction| format!("{:.0}%", fraction * 100.0))
}

pub fn share(share: Option<f64>) -> String {
    shown(share, |share| format!("{share:.2}"))
}

pub fn seconds(time: Option<Duration>) -> String {
    shown(time, |time| format!("{:.1}s", time.as_secs_f64()))
}

/// Such as `45s` or `3h12m`, after `>` where it may be longer.
pub fn idle_time(idle: Idle) -> String {
    let (sign, seconds) = match idle {
        Idle::For(time) => ("", time.as_secs()),
        Idle::AtLeast(time) => (">", time.as_secs()),
        Idle::Untimed => (">", 0),
    };
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match (minutes, hours, days) {
        (0, ..) => format!("{sign}{seconds}s"),
        (_, 0, _) => format!("{sign}{minutes}m{:02}s", seconds % 60),
        (.., 0) => format!("{sign}{hours}h{:02}m", minutes % 60),
        _ => format!("{sign}{days}d{:02}h", hours % 24),
    }
}

pub fn bytes(bytes: Option<u64>) -> String {
    shown(bytes, |bytes| match bytes as f64 / f64::from(1 << 20) {
        mebibytes if mebibytes < 1023.5 => format!("{mebibytes:.0}MiB"),
        mebibytes => format!("{:.1}GiB", mebibytes / 1024.0),
    })
}

/// A device's short name: `0` by NVML's index, `0/3` for its GPU instance 3, `0/3.1` for a compute
/// instance of that, `0/1f0c2ab4` for a vGPU, and the PCI address of a GPU that NVML can't see.
pub fn device_name(device: &Device) -> String {
    let Some(index) = device.index else {
        return device.id.to_string();
    };
    match &device.kind {
        DeviceKind::Mig(mig) if mig.split => {
            format!("{index}/{}.{}", mig.gpu_instance, mig.compute_instance)
        }
        DeviceKind::Mig(mig) => format!("{index}/{}", mig.gpu_instance),
        DeviceKind::Vgpu => format!("{index}/{:.8}", device.id),
        DeviceKind::Gpu | DeviceKind::Divided | DeviceKind::Passthrough => index.to_string(),
    }
}

/// A GPU's model, or what kind of part a part is.
pub fn device_model(device: &Device) -> String {
    match &device.kind {
        DeviceKind::Mig(mig) => format!("MIG {}", mig.profile),
        DeviceKind::Vgpu => "vGPU".to_owned(),
        _ => shown(device.model.as_deref(), str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_time_has_its_two_largest_units() {
        let shown =
            [59, 61, 11_520, 183_600].map(|it| idle_time(Idle::For(Duration::from_secs(it))));
        assert_eq!(shown, ["59s", "1m01s", "3h12m", "2d03h"]);
    }

    #[test]
    fn wide_and_hostile_cells_keep_the_columns_straight() {
        let rows = [["学習", "1"], ["a\nb\x1b", "22"]].map(|row| row.map(str::to_owned).to_vec());
        assert_eq!(
            layout(&[Column::Left("POD"), Column::Right("N")], rows),
            "POD          N\n学習         1\na\\nb\\u{1b}  22\n"
        );
    }
}
