//! `cargo xtask simulate`: runs as many seeds of the simulation as are asked for.

use anyhow::{Result, ensure};

use crate::shell;

#[derive(clap::Args)]
pub struct Args {
    /// How many seeds to run; each is two days of a node's life
    #[arg(long, default_value_t = 1826)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    first: u64,
}

pub fn run(Args { seeds, first }: Args) -> Result<()> {
    let mut cargo = shell::cargo();
    cargo.env(
        "GPULEDGER_SEEDS",
        format!("{first}..{}", first.saturating_add(seeds)),
    );
    cargo.args(["test", "--workspace", "--test", "simulation", "--"]);
    let status = cargo.args(["--nocapture", "the_bill_of_a_node"]).status()?;
    ensure!(status.success(), "the simulation failed");
    println!(
        "{seeds} seeds passed, which is {:.1} simulated years.",
        seeds as f64 * 2.0 / 365.0
    );
    Ok(())
}
