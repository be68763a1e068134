//! Who holds what and under which name: on Kubernetes, under Slurm and on plain hosts.

mod claims;
mod hosts;
mod jobs;
mod plugins;
pub mod slurm;
mod slurmd;
mod workloads;

use gpuledger_tests::{Agent, Books};
use serde_json::Value;

use crate::checks::*;
use crate::report::command::Desk;

fn cases() -> impl Iterator<Item = Value> {
    let lines = include_str!("../../../fixtures/allocations.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap())
}

/// What `fixtures/allocations.jsonl` expects of the case with this name.
#[track_caller]
fn expected(name: &str) -> Value {
    cases().find(|case| case["name"] == name).expect(name)["expect"].take()
}

#[test]
fn each_case_of_allocations_has_a_test() {
    let tests = [include_str!("claims.rs"), include_str!("plugins.rs")].concat();
    for case in cases() {
        assert!(
            tests.contains(&format!("expected({})", case["name"])),
            "{case}"
        );
    }
}

#[track_caller]
fn assert_holds(books: &Books, pod: &str, share: f64) {
    assert_near(books.sum(SHARE, &[("k8s.pod.name", pod)]), share, 1e-6, pod);
}

/// The bill for all that an agent has printed.
#[track_caller]
fn bill(agent: &Agent, flags: &str) -> Value {
    let desk = Desk::new();
    desk.write("log", agent.stdout());
    desk.bill(&format!("log {flags}"))
}
