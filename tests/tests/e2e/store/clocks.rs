//! A wall clock that steps changes dates, and no amount.

use std::process::Command;

use gpuledger_tests::{Record, write};

use super::audit::*;
use super::scene::*;
use crate::checks::*;

const HOUR: i64 = 3_600_000;

/// An agent's wall clock, in the test's hands.
struct Clock<'a>(&'a Scene);

impl<'a> Clock<'a> {
    fn new(scene: &'a Scene) -> Self {
        let source = scene.node.path("step_clock.c");
        write(&source, include_str!("../driver/step_clock.c"));
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o"])
            .args([scene.node.path("step_clock.so"), source]);
        assert!(cc.status().unwrap().success());
        Self(scene)
    }

    /// Puts it so many seconds from the real one. A reader must never find the file empty.
    fn set(&self, seconds: i64) {
        let node = &self.0.node;
        write(&node.path("step.new"), seconds.to_string());
        std::fs::rename(node.path("step.new"), node.path("step")).unwrap();
    }

    /// Puts it so many seconds after a full hour. Returns that hour, and the offset.
    fn set_after_the_hour(&self, seconds: i64) -> (i64, i64) {
        let hour = now() / HOUR * HOUR;
        let offset = (hour - now()) / SECOND + seconds;
        self.set(offset);
        (hour, offset)
    }

    fn command(&self, interval: &str) -> Command {
        let mut command = self.0.command(&["--record-interval", interval]);
        command.env("LD_PRELOAD", self.0.node.path("step_clock.so"));
        command.env("CLOCK_STEP", self.0.node.path("step"));
        command
    }
}

/// Checks the ledger, and returns the records of `train`.
#[track_caller]
fn check(scene: &Scene, interval_ms: i64, began: Between, ended: Between) -> Vec<Record> {
    let train = select(&audit(&scene.folder, interval_ms), &[(POD, "train")]);
    assert!(
        train.is_sorted_by_key(|it| it.start),
        "dates run backwards: {train:#?}"
    );
    assert_within(sum(&train, HELD), began.until(ended), "held time");
    train
}

#[test]
fn a_step_forward_across_the_hour_cuts_the_records_and_bills_nothing_for_the_gap() {
    let scene = Scene::new(1);
    let clock = Clock::new(&scene);
    let (hour, offset) = clock.set_after_the_hour(1800);
    let (agent, began) = start(clock.command("1h"));
    bill_for(&agent, 1.0);
    clock.set(offset + 3 * 3600);
    bill_for(&agent, 2.0);
    let train = check(&scene, HOUR, began, stop(&agent));
    let hours: Vec<_> = train.iter().map(|it| (it.start - hour) / HOUR).collect();
    assert_eq!(hours, [0, 3], "{train:#?}");
    for record in &train {
        assert_near(record.number(HELD), record.seconds(), 0.3, "held time");
    }
}

#[test]
fn a_step_back_across_a_boundary_never_dates_two_records_alike() {
    let scene = Scene::new(1);
    let clock = Clock::new(&scene);
    let (agent, began) = start(clock.command("1s"));
    wait_for_record(&agent, "train");
    clock.set(-7200);
    let stepped = now();
    bill_for(&agent, 4.0);
    let train = check(&scene, SECOND, began, stop(&agent));
    // Dates go on at nine tenths of the real speed.
    let is_later = |it: &&Record| it.start > stepped + SECOND && it.seconds() == 1.0;
    let slowed: Vec<_> = train.iter().filter(is_later).collect();
    assert!(!slowed.is_empty(), "{train:#?}");
    for record in slowed {
        assert_near(record.number(HELD), 1.0 / 0.9, SKEW, "held time");
    }
}
