//! The table of owners, each of which opens into its processes.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Table, TableState};

use super::bars::{Palette, name_width};
use super::board::{Board, Entry, Highlight, Sort};
use crate::model::{ListedLine, Presence};
use crate::text::columns::{bytes, device_name, idle_time, percent, share, shown};
use crate::text::printable;

pub fn draw(frame: &mut Frame, area: Rect, board: &mut Board, palette: Palette) {
    let (mut rows, mut first, mut last) = (Vec::new(), 0, 0);
    for (place, entry) in board.entries.iter().enumerate() {
        let start = rows.len();
        rows.push(owner_row(entry, palette));
        if entry.opened {
            rows.extend(entry.processes().map(process_row));
        }
        if place == board.selected {
            (first, last) = (start, rows.len() - 1);
        }
    }
    // Scrolls no further than it must to show the selected owner with its processes.
    let height = usize::from(area.height.saturating_sub(1));
    board.scroll = (board.scroll.min(rows.len().saturating_sub(height)))
        .max((last + 1).saturating_sub(height))
        .min(first);

    let title = |sort: Sort| {
        let descending = matches!(sort, Sort::Share | Sort::Util | Sort::Memory);
        let arrow = match (sort == board.sort, descending != board.reversed) {
            (false, _) => "",
            (true, true) => "▼",
            (true, false) => "▲",
        };
        let title = Line::from(format!("{}{arrow}", format!("{sort:?}").to_uppercase()));
        if descending {
            title.right_aligned()
        } else {
            title
        }
    };
    let video = ["ENC", "DEC"].map(|title| Line::from(title).right_aligned());
    let header = Row::new(Sort::ALL.map(title).into_iter().chain(video))
        .style(Style::new().bold().underlined());
    let widths = [
        Constraint::Length(name_width(board)),
        Constraint::Fill(1),
        Constraint::Length(12),
        Constraint::Length(6),
        Constraint::Length(5),
        Constraint::Length(8),
    ];
    // Cells past the last width aren't drawn, so the video columns show only where there is such work.
    let has_video = board.entries.iter().any(Entry::has_video);
    let video = [Constraint::Length(4); 2].into_iter().filter(|_| has_video);
    let table = Table::new(rows, widths.into_iter().chain(video))
        .header(header)
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(
        table,
        area,
        &mut TableState::new()
            .with_offset(board.scroll)
            .with_selected(first),
    );
}

fn owner_row(entry: &Entry, palette: Palette) -> Row<'static> {
    let (letter, color) = palette.mark(entry);
    let (state, style) = match entry.highlight() {
        Highlight::Unrequested => (
            "UNREQUESTED".to_owned(),
            palette.color(Color::LightRed).bold(),
        ),
        Highlight::Idle => (
            format!("IDLE {}", shown(entry.owner.idle, idle_time)),
            palette.color(Color::Yellow).bold(),
        ),
        Highlight::OnlyOpen => ("only open".to_owned(), Style::new()),
        Highlight::Plain(state) => (shown(state, |state| state.name().to_owned()), Style::new()),
    };
    let [busy, encoder, decoder] = entry.owner.utilization.0;
    let handle = match (entry.processes().next().is_none(), entry.opened) {
        (true, _) => ' ',
        (false, true) => '▾',
        (false, false) => '▸',
    };
    Row::new([
        Line::from(printable(&shown(entry.owner.device.as_deref(), device_name)).into_owned()),
        Line::from(vec![
            Span::styled(letter.to_string(), color.bold()),
            Span::raw(format!(" {handle} {}", printable(&entry.name))),
        ]),
        Line::from(state),
        Line::from(share(entry.owner.share)).right_aligned(),
        Line::from(percent(busy)).right_aligned(),
        Line::from(bytes(entry.owner.memory_used)).right_aligned(),
        Line::from(percent(encoder)).right_aligned(),
        Line::from(percent(decoder)).right_aligned(),
    ])
    .style(style)
}

fn process_row(process: &ListedLine) -> Row<'static> {
    let [busy, encoder, decoder] = process.utilization.0;
    let pid = shown(process.pid, |pid| pid.to_string());
    let name = printable(process.name.as_deref().unwrap_or_default());
    Row::new([
        Line::default(),
        Line::from(format!("    {pid:>7} {name}")),
        Line::from(if process.presence == Presence::Open {
            "only open"
        } else {
            ""
        }),
        Line::default(),
        Line::from(percent(busy)).right_aligned(),
        Line::from(bytes(process.memory_used)).right_aligned(),
        Line::from(percent(encoder)).right_aligned(),
        Line::from(percent(decoder)).right_aligned(),
    ])
}
