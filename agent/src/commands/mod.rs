//! The commands: each wires sources to sinks in its own way.

mod archive;
mod asking;
pub mod cli;
mod courier;
mod doctor;
mod glance;
mod ps;
#[cfg(test)]
mod reference_pages;
mod run;
mod sinks;
mod stopping;
mod top;
mod usage;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use gpuledger_bill::cli::{block_on, failure, print, say};
use gpuledger_bill::report;

use crate::commands::cli::{Cli, Command};
use crate::system::logging::{self, LogLevel};
use crate::system::pipe::Pipe;

pub fn execute(mut cli: Cli) -> ExitCode {
    let variables = std::mem::take(&mut cli.variables);
    try_execute(cli).unwrap_or_else(|error| {
        let (line, status) = failure(&error, &variables);
        // A blocked stderr must not keep a failed agent alive.
        if let Ok(pipe) = Pipe::start("stderr", io::stderr())
            && pipe.offer(line.into_bytes(), 0)
        {
            pipe.flush(std::time::Duration::from_secs(1));
        }
        status
    })
}

fn try_execute(cli: Cli) -> Result<ExitCode> {
    let level = |default| cli.log_level.unwrap_or(default);
    // The agent logs these, and `doctor` has a check for them.
    if let Command::Archive(_) | Command::Report(_) | Command::Ps(_) | Command::Top(_) = cli.command
        && !matches!(cli.log_level, Some(LogLevel::Off | LogLevel::Error))
    {
        for sentence in &cli.ignored {
            say(&format!("warning: {sentence}"));
        }
    }
    match cli.command {
        Command::Run(args) => serve(level(LogLevel::Info), run::run(args, cli.ignored)),
        Command::Archive(args) => serve(level(LogLevel::Info), archive::archive(args)),
        Command::Report(args) => serve(level(LogLevel::Off), report::report(*args)),
        Command::Ps(args) => serve(level(LogLevel::Warn), ps::ps(args)),
        // Lines on the same terminal would tear the screen, which names what is missing itself.
        Command::Top(args) if io::stderr().is_terminal() => serve(LogLevel::Off, top::top(args)),
        Command::Top(args) => serve(level(LogLevel::Warn), top::top(args)),
        Command::Doctor(args) => serve(level(LogLevel::Error), doctor::doctor(args, cli.ignored)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gpuledger", &mut script);
            print(&String::from_utf8_lossy(&script))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn serve(level: LogLevel, command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let _log = logging::start(level)?;
    block_on(command)
}
