//! The whole picture: a heading, the bars, two graphs, the table and the keys.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph, RenderDirection, Sparkline};

use super::bars::{self, Palette};
use super::board::{Board, Highlight, History};
use super::table;
use crate::model::Condition;
use crate::text::columns::device_name;
use crate::text::printable;

const KEYS: &str = "↑↓ select   Enter processes   s sort   r reverse   q quit";

pub fn draw(frame: &mut Frame, board: &mut Board, palette: Palette) {
    let height = frame.area().height;
    let devices = board.devices.len();
    let device_lines = devices.min(usize::from(height / 3).max(1)) as u16;
    let graph_lines = if height < 20 {
        0
    } else {
        (height / 5 + 1).min(10)
    };
    let note_lines = board.missing.len().min(2) as u16;
    let [top, gpus, graphs, owners, notes, keys] = frame.area().layout(&Layout::vertical([
        Constraint::Length(1),
        Constraint::Length(1 + device_lines),
        Constraint::Length(graph_lines),
        Constraint::Fill(1),
        Constraint::Length(note_lines),
        Constraint::Length(1),
    ]));
    frame.render_widget(
        heading(board, devices - usize::from(device_lines), palette),
        top,
    );
    bars::draw(frame, gpus, board, palette);
    draw_graphs(frame, graphs, board, palette);
    table::draw(frame, owners, board, palette);
    let missing: Vec<_> = board
        .missing
        .iter()
        .map(|line| Line::from(printable(line)))
        .collect();
    frame.render_widget(
        Paragraph::new(missing).style(palette.color(Color::Yellow)),
        notes,
    );
    frame.render_widget(Line::styled(KEYS, Style::new().dim()), keys);
}

fn heading(board: &Board, out_of_view: usize, palette: Palette) -> Line<'static> {
    let mut spans = vec![
        Span::styled("gpuledger", Style::new().bold()),
        Span::raw(format!("  {}", printable(&board.node))),
    ];
    for (highlight, word, color) in [
        (Highlight::Unrequested, "unrequested", Color::LightRed),
        (Highlight::Idle, "idle", Color::Yellow),
    ] {
        let count = board
            .entries
            .iter()
            .filter(|entry| entry.highlight() == highlight)
            .count();
        if count > 0 {
            spans.push(Span::styled(
                format!("  {count} {word}"),
                palette.color(color).bold(),
            ));
        }
    }
    let free = (board.devices.iter()).filter(|it| it.condition == Condition::Free);
    if let count @ 1.. = free.count() {
        spans.push(Span::raw(format!("  {count} free")));
    }
    if out_of_view > 0 {
        spans.push(Span::styled(
            format!("  {out_of_view} more devices"),
            Style::new().dim(),
        ));
    }
    Line::from(spans)
}

/// The selected owner's utilization, beside its device's.
fn draw_graphs(frame: &mut Frame, area: Rect, board: &Board, palette: Palette) {
    let [left, right] = area.layout(&Layout::horizontal([Constraint::Fill(1); 2]));
    let entry = board.entries.get(board.selected);
    let first = board.devices.first();
    if let Some(device) = entry
        .and_then(|entry| entry.owner.device.as_ref())
        .or(first.map(|row| &row.device))
        && let Some(history) = board.histories.get(&device.id)
    {
        let title = format!("GPU {} utilization", device_name(device));
        frame.render_widget(graph(&title, history, Style::new()), left);
    }
    if let Some(entry) = entry {
        frame.render_widget(
            graph(&entry.name, &entry.history, palette.mark(entry).1),
            right,
        );
    }
}

fn graph(title: &str, history: &History, style: Style) -> Sparkline<'static> {
    let percents = history
        .iter()
        .map(|busy| busy.map(|busy| (busy * 100.0).round() as u64));
    Sparkline::default()
        .block(
            Block::bordered()
                .border_style(Style::new().dim())
                .title_style(Style::new().not_dim())
                .title(format!(" {} ", printable(title))),
        )
        .data(percents)
        .max(100)
        .direction(RenderDirection::RightToLeft)
        .style(style)
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::model::{ByEngine, ListedDevice, ListedOwner, Listing, owner_labels};
    use crate::sinks::examples;

    fn picture(board: &mut Board, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal
            .draw(|frame| draw(frame, board, Palette { colored: false }))
            .unwrap();
        let cells = terminal
            .backend()
            .buffer()
            .content
            .chunks(usize::from(width).max(1));
        let lines =
            cells.map(|line| line.iter().map(|cell| cell.symbol()).collect::<String>() + "\n");
        lines.collect()
    }

    /// One GPU, 87.5% busy, with this pod at 25% and `train` at 50%.
    fn listing(other: &str) -> Listing {
        let device = examples::snapshot().devices[0].device.clone();
        let owner = |(name, busy)| ListedOwner {
            device: Some(device.clone()),
            labels: owner_labels(&examples::pod(name)),
            utilization: ByEngine::sm(Some(busy)),
            ..ListedOwner::default()
        };
        Listing {
            owners: [(other, 0.25), ("train", 0.5)].map(owner).into(),
            devices: vec![ListedDevice {
                device,
                condition: Condition::Taken,
                utilization: Some(0.875),
                memory_used: None,
                power_watts: None,
            }],
            ..Listing::default()
        }
    }

    fn board() -> Board {
        let mut board = Board::default();
        board.update(listing("serve"));
        board
    }

    #[test]
    fn a_bar_is_divided_by_owner_and_shows_the_rest() {
        // 25% and 50% of 23 cells, on a device that is 87.5% busy.
        let picture = picture(&mut board(), 80, 24);
        assert!(
            picture.contains(" aaaaaabbbbbbbbbbb░░░···  88% "),
            "{picture}"
        );
    }

    #[test]
    fn an_owner_keeps_its_letter_and_its_selection_when_others_come_and_go() {
        let mut board = board();
        board.select(1);
        board.update(listing("zebra"));
        let picture = picture(&mut board, 80, 24);
        assert!(
            picture.contains("a   ml/zebra") && picture.contains("b   ml/train"),
            "{picture}"
        );
        assert_eq!(board.entries[board.selected].name, "ml/train/main");
    }

    #[test]
    fn no_size_is_too_small() {
        let mut board = board();
        for (width, height) in
            (0..50).flat_map(|width| [0, 1, 2, 3, 5, 20].map(|height| (width, height)))
        {
            picture(&mut board, width, height);
        }
        assert!(picture(&mut board, 60, 8).contains("ml/train/main"));
    }
}
