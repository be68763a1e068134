//! Runs the real core, outbox, SQLite and report on injected time, under seeded faults, beside a
//! model that knows the true bill. `docs/testing.md` describes it.

mod agent;
mod collector;
mod fleet;
mod life;
mod plan;
mod sources;
mod truth;
mod verdict;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, thread};

use life::Life;
use plan::{DAY, Plan};

/// How long the node of each seed lives.
const LIFETIME: u64 = 2 * DAY;

/// `GPULEDGER_SEEDS=FIRST..END` picks other seeds than these.
fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("GPULEDGER_SEEDS") else {
        return default;
    };
    let (first, end) = text.split_once("..").expect("a range like 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Runs the seeds on every core, and stops at the first that fails.
fn try_seeds(seeds: Range<u64>, run: fn(u64)) {
    let (next, failed) = (AtomicU64::new(seeds.start), AtomicU64::new(u64::MAX));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let seed = next.fetch_add(1, Relaxed)
                    && seed < seeds.end.min(failed.load(Relaxed))
                {
                    if catch_unwind(|| run(seed)).is_err() {
                        failed.fetch_min(seed, Relaxed);
                    }
                }
            });
        }
    });
    let seed = failed.into_inner();
    assert!(
        seed == u64::MAX,
        "seed {seed} fails; `cargo xtask simulate --first {seed} --seeds 1` repeats it and prints its story"
    );
}

fn live(seed: u64) -> Life {
    let mut life = Life::new(Plan::new(seed, 0..LIFETIME));
    life.run();
    life.finish();
    life
}

#[test]
fn the_bill_of_a_node_is_true_through_every_fault() {
    let seeds = seeds(0..200);
    if seeds.end - seeds.start == 1 {
        let life = live(seeds.start);
        life.plan.print();
        std::fs::write(
            concat!(env!("CARGO_TARGET_TMPDIR"), "/simulation.jsonl"),
            life.collector.lines(),
        )
        .unwrap();
    }
    try_seeds(seeds, |seed| verdict::judge_node(&live(seed)));
}

#[test]
fn a_seed_repeats_exactly() {
    let [first, again, other] = [1, 1, 2].map(|seed| live(seed).collector.lines());
    assert!(first == again && first != other);
}
