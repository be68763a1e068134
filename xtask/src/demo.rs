//! `cargo xtask demo`: builds the agent and the simulated node, and hands over to the demo program.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cargo, shell};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// A gpuledger command such as `top`, to run instead of the tour
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let built = cargo::build(&[])?;
    let mut demo = Command::new(built.file("demo")?);
    demo.args(args.args)
        .env(
            "GPULEDGER_DEMO_STATEMENTS",
            shell::target().join("statements"),
        )
        .env("GPULEDGER_TEST_AGENT", built.file("gpuledger")?)
        .env("GPULEDGER_TEST_NVML", built.file("libnvml_sim.so")?);
    Err(demo.exec()).context("can't start the demo")
}
