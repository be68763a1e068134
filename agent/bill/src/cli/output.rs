//! How a command runs, prints and fails.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use tokio::task::LocalSet;

use super::variables::Variables;
use crate::text::printable;

/// A flag or variable that is wrong. It exits with 2, as the parser's own errors do.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct WrongUsage(pub anyhow::Error);

/// Runs a command on a runtime of one thread.
pub fn block_on(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = LocalSet::new().block_on(&runtime, command);
    // A blocking task may be stuck on a sick node's files or in a name lookup.
    runtime.shutdown_background();
    outcome
}

/// The line for stderr and the exit status with which a failed command ends.
pub fn failure(error: &anyhow::Error, variables: &Variables) -> (String, ExitCode) {
    let message = variables.explain(&format!("{error:#}"));
    let status = if error.is::<WrongUsage>() { 2 } else { 1 };
    (format!("error: {}\n", printable(&message)), status.into())
}

/// Writes a note or a warning on stderr.
pub fn say(line: &str) {
    writeln!(io::stderr(), "{}", printable(line)).ok();
}

/// Prints a tool's answer. A reader that has had enough, like `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    print_with(|out| Ok(out.write_all(text.as_bytes())?))
}

pub fn print_with(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let outcome = write(&mut stdout).and_then(|()| Ok(stdout.flush()?));
    match outcome
        .as_ref()
        .err()
        .and_then(|it| it.downcast_ref::<io::Error>())
        .map(io::Error::kind)
    {
        Some(io::ErrorKind::BrokenPipe) => Ok(()),
        Some(_) => outcome.context("can't write to stdout"),
        None => outcome,
    }
}
