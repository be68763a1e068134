//! A line for each device, with its time and its memory divided by owner.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Table, TableState};

use super::board::{Board, Entry, Highlight};
use crate::model::{Condition, DeviceKind, ListedDevice, OWNER_KIND, Owner, label};
use crate::text::columns::{bytes, device_model, device_name, percent, shown};
use crate::text::printable;

#[derive(Clone, Copy, Debug)]
pub struct Palette {
    /// False under `NO_COLOR`, where letters and weight carry the same meaning.
    pub colored: bool,
}

impl Palette {
    pub fn color(self, color: Color) -> Style {
        if self.colored {
            Style::new().fg(color)
        } else {
            Style::new()
        }
    }

    /// An owner's letter and color, the same in the bars and the table. Red and yellow are kept
    /// for unrequested and idle.
    pub fn mark(self, entry: &Entry) -> (char, Style) {
        const COLORS: [Color; 6] = [
            Color::Cyan,
            Color::Green,
            Color::Magenta,
            Color::LightBlue,
            Color::LightGreen,
            Color::LightMagenta,
        ];
        let letter = char::from(b'a' + (entry.mark % 26) as u8);
        let kind = label(&entry.owner.labels, OWNER_KIND);
        match entry.highlight() {
            _ if kind.is_some_and(|kind| **kind == *Owner::Unattributed.kind()) => {
                ('?', self.color(Color::Gray))
            }
            Highlight::Unrequested => (letter.to_ascii_uppercase(), self.color(Color::LightRed)),
            Highlight::Idle => (letter, self.color(Color::Yellow)),
            _ => (letter, self.color(COLORS[entry.mark % COLORS.len()])),
        }
    }
}

pub fn draw(frame: &mut Frame, area: Rect, board: &Board, palette: Palette) {
    let devices = &board.devices;
    let name_width = name_width(board);
    let model_width = (area.width * 3 / 16).min(24);
    let spare = area
        .width
        .saturating_sub(name_width + model_width + 4 + 8 + 5 + 6);
    let (time_width, memory_width) = (spare - spare * 2 / 5, spare * 2 / 5);
    let rows = devices.iter().map(|row| {
        let mut owners: Vec<_> = board
            .entries
            .iter()
            .filter(|entry| entry.device_id() == Some(&row.device.id))
            .collect();
        owners.sort_by_key(|entry| entry.mark);
        let of_memory = |used: Option<u64>| {
            Some(used? as f64 / row.device.memory_total.filter(|&limit| limit > 0)? as f64)
        };
        let time = owners
            .iter()
            .map(|&entry| (palette.mark(entry), entry.utilization()));
        let memory = owners
            .iter()
            .map(|&entry| (palette.mark(entry), of_memory(entry.owner.memory_used)));
        Row::new([
            Line::from(printable(&device_name(&row.device)).into_owned()),
            Line::from(
                printable(device_model(&row.device).trim_start_matches("NVIDIA ")).into_owned(),
            ),
            row.utilization.map_or_else(
                || excuse(row, palette),
                |total| bar(time, total, time_width, palette),
            ),
            Line::from(percent(row.utilization)).right_aligned(),
            of_memory(row.memory_used)
                .map(|total| bar(memory, total, memory_width, palette))
                .unwrap_or_default(),
            Line::from(bytes(row.memory_used)).right_aligned(),
            Line::from(shown(row.power_watts, |watts| format!("{watts:.0}W"))).right_aligned(),
        ])
    });
    let widths =
        [name_width, model_width, time_width, 4, memory_width, 8, 5].map(Constraint::Length);
    let header = Row::new(["GPU", "MODEL", "UTILIZATION", "", "MEMORY", "", "POWER"])
        .style(Style::new().bold());
    // Selecting the owner's device keeps it in view where not all devices fit.
    let selected = board.entries.get(board.selected).and_then(Entry::device_id);
    let mut state = TableState::new().with_selected(
        devices
            .iter()
            .position(|row| Some(&row.device.id) == selected),
    );
    frame.render_stateful_widget(Table::new(rows, widths).header(header), area, &mut state);
}

/// The width of the column of devices' names.
pub fn name_width(board: &Board) -> u16 {
    let devices = board.devices.iter();
    devices
        .map(|row| device_name(&row.device).len())
        .max()
        .unwrap_or(0)
        .clamp(4, 12) as u16
}

/// Why a device has no bar.
fn excuse(row: &ListedDevice, palette: Palette) -> Line<'static> {
    match row.device.kind {
        _ if row.condition == Condition::Silent => {
            Line::styled("NO ANSWER", palette.color(Color::LightRed).bold())
        }
        DeviceKind::Divided => Line::styled("divided", Style::new().dim()),
        DeviceKind::Passthrough => Line::styled("passed through", Style::new().dim()),
        _ => Line::styled("not measured", Style::new().dim()),
    }
}

/// Fractions of `width`: each owner's part, then what is left of `total`, then what is free.
fn bar(
    parts: impl Iterator<Item = ((char, Style), Option<f64>)>,
    total: f64,
    width: u16,
    palette: Palette,
) -> Line<'static> {
    // Rounding the running sum keeps many small parts from adding up to too much or too little.
    let edge = |fraction: f64| (fraction.clamp(0.0, 1.0) * f64::from(width)).round() as usize;
    let (mut spans, mut sum) = (Vec::new(), 0.0);
    for ((letter, style), part) in parts {
        let start = edge(sum);
        sum += part.unwrap_or(0.0);
        match edge(sum).saturating_sub(start) {
            0 => {}
            cells if palette.colored => {
                spans.push(Span::styled(format!("{letter:cells$}"), style.reversed()))
            }
            cells => spans.push(Span::raw(letter.to_string().repeat(cells))),
        }
    }
    let used = edge(total.max(sum));
    spans.push(Span::raw("░".repeat(used - edge(sum))));
    spans.push(Span::styled(
        "·".repeat(usize::from(width) - used),
        Style::new().dim(),
    ));
    Line::from(spans)
}
