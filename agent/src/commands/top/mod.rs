//! `gpuledger top`: the GPUs and their owners, live.

mod bars;
mod board;
mod feed;
mod screen;
mod table;

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::bars::Palette;
use self::board::Board;
use self::feed::Feed;
use crate::commands::cli::TopArgs;

/// Gives the terminal back when it is dropped. ratatui's own hook does so on a panic.
struct Screen(DefaultTerminal);

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        let _ = self.0.show_cursor();
        let _ = ratatui::try_restore();
    }
}

pub async fn top(mut args: TopArgs) -> Result<ExitCode> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; for a script, use `gpuledger ps -o json`"
    );
    let mut signals = [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
        SignalKind::quit(),
    ]
    .map(signal)
    .into_iter()
    .collect::<io::Result<Vec<_>>>()?;
    let feed = Feed::open(&mut args).await?;
    let palette = Palette {
        colored: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
    };

    let terminal = ratatui::try_init().inspect_err(|_| drop(ratatui::try_restore()));
    let mut screen = Screen(terminal.context("can't take over the terminal")?);
    let mut input = read_input()?;
    let mut board = Board::default();
    let (sender, mut listings) = mpsc::channel(1);
    let mut feeding = pin!(feed.run(args.refresh, sender));
    loop {
        let signals = futures_util::future::select_all(
            signals.iter_mut().map(|signal| Box::pin(signal.recv())),
        );
        tokio::select! {
            _ = signals => break,
            () = &mut feeding => break,
            Some(listing) = listings.recv() => board.update(listing),
            event = input.recv() => match event {
                Some(Event::Key(key)) if !obey(&mut board, key) => break,
                Some(_) => {}
                None => break,
            },
        }
        screen
            .0
            .draw(|frame| screen::draw(frame, &mut board, palette))
            .context("can't draw on the terminal")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Keys and resizes. The channel closes when the terminal is gone.
fn read_input() -> io::Result<mpsc::Receiver<Event>> {
    let (sender, receiver) = mpsc::channel(64);
    std::thread::Builder::new()
        .name("input".to_owned())
        .spawn(
            move || {
                while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
            },
        )?;
    Ok(receiver)
}

/// Returns false for the keys that quit.
fn obey(board: &mut Board, key: KeyEvent) -> bool {
    match key.code {
        KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
        KeyCode::Char('q') | KeyCode::Esc => return false,
        KeyCode::Up | KeyCode::Char('k') => board.select(-1),
        KeyCode::Down | KeyCode::Char('j') => board.select(1),
        KeyCode::PageUp => board.select(-10),
        KeyCode::PageDown => board.select(10),
        KeyCode::Home => board.select(isize::MIN),
        KeyCode::End => board.select(isize::MAX),
        KeyCode::Enter | KeyCode::Char(' ') => board.toggle(),
        KeyCode::Char('s') | KeyCode::Right => board.sort_by_next(1),
        KeyCode::Char('S') | KeyCode::Left => board.sort_by_next(-1),
        KeyCode::Char('r') => board.reverse(),
        _ => {}
    }
    true
}
