//! The child process that loads NVML. It has plain threads and no runtime.

mod contexts;
mod counters;
mod driver;
mod energy;
mod gpm;
mod limits;
mod line;
mod mig;
mod pace;
mod profile;
mod reader;
mod ring;
mod rounds;
mod sensors;
mod vgpu;
mod window;

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use rustix::process::{Signal, set_parent_process_death_signal};

use super::wire::{self, Job};

/// The hidden subcommand `gpuledger nvml-worker`, whose standard input is a socket to the agent.
pub fn worker_main() -> ExitCode {
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gpuledger nvml-worker, which only the agent should start: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> io::Result<()> {
    // An agent that died before this call is noticed by its closed socket.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Started through /proc/self/exe, it would show as "exe". The name is only a courtesy.
    let _ = std::fs::write("/proc/self/comm", "gpuledger-nvml");
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    let mut header = [0; wire::HEADER];
    socket.read_exact(&mut header)?;
    let mut body = vec![0; wire::length(header)?];
    socket.read_exact(&mut body)?;
    let job: Job = postcard::from_bytes(&body).map_err(io::Error::other)?;
    rounds::run(job, socket)
}
