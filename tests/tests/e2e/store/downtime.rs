//! What is billed for the time in which no agent ran, and what is not.

use std::thread::sleep;
use std::time::Duration;

use gpuledger_tests::scrape::request;
use gpuledger_tests::{Agent, Port, Record, Signal, wait_until};

use super::audit::*;
use super::scene::*;
use crate::checks::*;

/// It crosses two boundaries, and is longer than any doubt about when an agent started.
const DOWNTIME: Duration = Duration::from_millis(2500);

/// Ends an agent that has billed for a while, lets `meanwhile` happen, and runs another.
/// Returns the ledger, and the date from which the first was gone.
fn across_downtime(scene: &Scene, meanwhile: impl FnOnce()) -> (Vec<Record>, i64) {
    let first = scene.run(&[]);
    bill_for(&first, 0.5);
    kill(&first);
    let gone = now();
    meanwhile();
    sleep(DOWNTIME);
    let second = scene.run(&[]);
    bill_for(&second, 0.5);
    second.terminate();
    (audit(&scene.folder, SECOND), gone)
}

#[track_caller]
fn assert_downtime_is_not_billed(records: &[Record], gone: i64) {
    assert_nothing_bridged(records);
    let back = gone + DOWNTIME.as_millis() as i64;
    let inside = records.iter().find(|it| it.end > gone && it.start < back);
    assert!(inside.is_none(), "down from {gone} to {back}: {inside:?}");
}

fn check_downtime_is_bridged(signal: Signal) {
    let scene = Scene::new(1);
    let joules = || scene.node.sim.truth().joules[0];
    let before_start = joules();
    let (first, began) = start(Agent::with_nohup(scene.command(&[]), false));
    let after_start = joules();
    bill_for(&first, 0.5);
    first.signal(signal);
    assert_eq!(first.wait().success(), signal != Signal::KILL);
    let gone = now();
    sleep(DOWNTIME);
    let (back, stored_before) = (
        now(),
        scene.folder.count("records") + scene.folder.count("open_records"),
    );
    let second = scene.run(&[]);
    let before_stop = joules();
    settle(&second);
    let ended = stop(&second);
    let after_stop = joules();

    let stored = audit(&scene.folder, SECOND);
    let train = select(&stored, &[(POD, "train")]);
    assert_within(sum(&train, HELD), began.until(ended), "held time");
    let last = second.snapshots().pop().unwrap();
    assert_adds_up_to_counters(&stored[stored_before as usize..], &last, "train");

    // Each whole second of the downtime has a record, which claims no more than that it was held.
    for second in gone / SECOND + 1..back / SECOND {
        let record = train.iter().find(|it| it.start == second * SECOND);
        let record = record.unwrap_or_else(|| panic!("nothing at {second}: {train:#?}"));
        for name in [HELD, UNMEASURED, BRIDGED] {
            assert_near(record.number(name), 1.0, SKEW, name);
        }
        assert_eq!(
            [BUSY, ENERGY].map(|name| record.get(name)),
            [None, None],
            "{record:?}"
        );
    }

    let truth = before_stop - after_start..=after_stop - before_start;
    assert_within(sum(&stored, DEVICE_ENERGY), truth, "energy");
    let drawn = scene.node.sim.gpus()[0].busy_watts * DOWNTIME.as_secs_f64();
    let nobodys = sum(&select(&stored, &[(KIND, "unattributed")]), ENERGY);
    assert!(nobodys >= drawn, "{nobodys} J of {drawn} J");
    let is_inside = |it: &&Record| it.is_device() && it.end > gone && it.start < back - SECOND;
    let unobserved: Vec<_> = stored.iter().filter(is_inside).collect();
    assert!(!unobserved.is_empty());
    for record in unobserved {
        assert_eq!(
            record.figures().into_keys().collect::<Vec<_>>(),
            [DEVICE_ENERGY]
        );
    }
}

#[test]
fn downtime_after_a_kill_is_billed_as_held_and_its_energy_to_no_one() {
    check_downtime_is_bridged(Signal::KILL);
}

#[test]
fn downtime_after_a_hangup_is_billed_in_the_same_way() {
    check_downtime_is_bridged(Signal::HUP);
}

#[test]
fn a_reboot_is_not_bridged() {
    let scene = Scene::new(1);
    let (stored, gone) = across_downtime(&scene, || scene.boot());
    assert_downtime_is_not_billed(&stored, gone);
    let train = select(&stored, &[(POD, "train")]);
    assert!(train[0].start < gone && train.last().unwrap().start > gone);
}

#[test]
fn a_second_agent_waits_for_the_first_and_bills_nothing_twice() {
    let (scene, port) = (Scene::new(1), Port::reserve());
    let (first, began) = start(scene.command(&[]));
    let second = Agent::spawn(scene.command(&["--listen", &port.address().to_string()]));
    let third = Agent::spawn(scene.command(&[]));
    second.wait_for_log("waiting for the other agent");
    third.wait_for_log("waiting for the other agent");
    let status = |path| request(port.address(), "GET", path).map(|(status, _)| status);
    wait_until("it is alive", || status("/healthz") == Some(200));
    bill_for(&first, 2.0);
    assert_eq!(status("/readyz"), Some(503));
    assert_eq!((second.stdout(), second.workers()), (String::new(), vec![]));
    // One that is stopped while it waits goes at once, and leaves the ledger alone.
    third.terminate();
    assert_eq!(third.stdout(), "");

    first.terminate();
    wait_for_record(&second, "train");
    settle(&second);
    assert_eq!(status("/readyz"), Some(200));
    let ended = stop(&second);
    let stored = audit(&scene.folder, SECOND);
    assert_copies_agree(&stored, &[first.records(), second.records()].concat());
    let held = sum(&select(&stored, &[(POD, "train")]), HELD);
    assert_within(held, began.until(ended), "held time");
}
