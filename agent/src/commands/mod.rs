//! The commands: each wires sources to sinks in its own way.

mod asking;
pub mod cli;
mod doctor;
mod glance;
mod output;
mod ps;
#[cfg(test)]
mod reference_pages;
mod report;
mod run;
mod sinks;
mod top;
mod usage;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use tokio::task::LocalSet;

use self::output::print;
use self::usage::WrongUsage;
use crate::commands::cli::{Cli, Command};
use crate::system::logging::{self, LogLevel};
use crate::system::pipe::Pipe;
use crate::text::printable;

pub fn execute(mut cli: Cli) -> ExitCode {
    let variables = std::mem::take(&mut cli.variables);
    try_execute(cli).unwrap_or_else(|error| {
        let message = variables.explain(&format!("{error:#}"));
        let line = format!("error: {}\n", printable(&message));
        // A blocked stderr must not keep a failed agent alive.
        if let Ok(pipe) = Pipe::start("stderr", io::stderr())
            && pipe.offer(line.into_bytes(), 0)
        {
            pipe.flush(std::time::Duration::from_secs(1));
        }
        ExitCode::from(if error.is::<WrongUsage>() { 2 } else { 1 })
    })
}

fn try_execute(cli: Cli) -> Result<ExitCode> {
    let level = |default| cli.log_level.unwrap_or(default);
    // The agent logs these, and `doctor` has a check for them.
    if let Command::Report(_) | Command::Ps(_) | Command::Top(_) = cli.command
        && !matches!(cli.log_level, Some(LogLevel::Off | LogLevel::Error))
    {
        for sentence in &cli.ignored {
            writeln!(io::stderr(), "warning: {}", printable(sentence)).ok();
        }
    }
    match cli.command {
        Command::Run(args) => serve(level(LogLevel::Info), run::run(args, cli.ignored)),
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
    crate::system::heap::keep_trimmable();
    let _log = logging::start(level)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // A thread's cache of freed blocks goes only with it: see `heap`.
        .thread_keep_alive(std::time::Duration::from_secs(1))
        .build()?;
    let outcome = LocalSet::new().block_on(&runtime, command);
    // A blocking task may be stuck on a sick node's files or in a name lookup.
    runtime.shutdown_background();
    outcome
}
