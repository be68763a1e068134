//! Logs: one line each, on stderr, without ever waiting for its reader.

use std::io;
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::system::pipe::Pipe;
use crate::text::printable;

/// With more bytes than this unread, lines are dropped.
const MAX_BACKLOG: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogLevel {
    Off,
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

/// Writes out the last lines when it is dropped.
#[derive(Debug)]
pub struct Log(Pipe);

impl Drop for Log {
    fn drop(&mut self) {
        self.0.flush(Duration::from_secs(1));
    }
}

pub fn start(level: LogLevel) -> anyhow::Result<Log> {
    let pipe = Pipe::start("stderr", io::stderr())?;
    let log = Log(pipe.clone());
    let level = match level {
        LogLevel::Off => LevelFilter::OFF,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    let filter = filter_fn(move |event| level >= *event.level() && is_news(event, level));
    let lines = tracing_subscriber::fmt::layer()
        .with_target(level == Level::DEBUG)
        .with_writer(move || Line(pipe.clone()));
    tracing_subscriber::registry()
        .with(filter.with_max_level_hint(level))
        .with(lines)
        .try_init()?;
    Ok(log)
}

/// Libraries repeat what the agent says once, or warn of lost data that the agent will send again.
/// Their debug lines can hold credentials.
fn is_news(event: &Metadata, level: LevelFilter) -> bool {
    event.target().starts_with("gpuledger")
        || (level == Level::DEBUG && *event.level() <= Level::WARN)
}

/// Takes a whole event in each write.
struct Line(Pipe);

impl io::Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = format!("{}\n", printable(String::from_utf8_lossy(bytes).trim_end()));
        // There is nowhere to report a dropped line.
        let _ = self.0.offer(line.into_bytes(), MAX_BACKLOG);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
