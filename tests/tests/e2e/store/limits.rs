//! `--retention` and `--state-limit`, and the backlog of a collector that is down.

use std::collections::BTreeSet;
use std::ops::Range;

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Agent, Record, StateFolder, wait_until};

use super::audit::*;
use super::scene::*;
use crate::report::command::Outcome;

const DAY: i64 = 86_400_000;
const DROPPED: &str = "gpuledger.records.dropped";
const UNDELIVERED: &str = "gpuledger.records.undelivered";

/// Gives a ledger a past: after its own records, which become the oldest, come copies of one.
/// Each lasts a second, and the last ends so many days ago. Returns the copies' numbers.
fn add_records(folder: &StateFolder, count: i64, days_ago: i64) -> Range<i64> {
    let first: i64 = folder.value("SELECT next_sequence FROM ledger");
    let start = (now() - days_ago * DAY) / SECOND * SECOND - count * SECOND;
    folder.change(&format!(
        "WITH RECURSIVE copies(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM copies WHERE n + 1 < {count})
         INSERT INTO records (sequence, labels, start_time, end_time, held, unmeasured, busy, energy)
         SELECT {first} + n, labels, {start} + n * 1000, {start} + n * 1000 + 1000, 1e9, 0, 1e9 - n, 670000
         FROM copies, (SELECT labels FROM records WHERE held > 0 LIMIT 1);
         UPDATE ledger SET next_sequence = {first} + {count}"
    ));
    first..first + count
}

/// A ledger whose only records are that old, and delivered.
fn aged_ledger(days: i64) -> Scene {
    let scene = Scene::new(1);
    scene.run_once();
    let age = days * DAY;
    let change =
        format!("UPDATE records SET start_time = start_time - {age}, end_time = end_time - {age}");
    scene.folder.change(&change);
    scene.folder.change("DELETE FROM undelivered");
    scene
}

fn between(numbers: &Range<i64>) -> String {
    format!(
        "records WHERE sequence >= {} AND sequence < {}",
        numbers.start, numbers.end
    )
}

fn leave_undelivered(folder: &StateFolder, numbers: &Range<i64>) {
    folder.change(&format!(
        "INSERT INTO undelivered SELECT sequence FROM {}",
        between(numbers)
    ));
}

fn with_collector_down(scene: &Scene, args: &[&str]) -> (Agent, Receiver) {
    let receiver = Receiver::new(Protocol::Grpc);
    receiver.stop();
    let mut command = scene.command(args);
    command.envs(receiver.variables());
    (start(command).0, receiver)
}

#[test]
fn records_go_after_400_days_or_as_retention_says() {
    let scene = aged_ledger(500);
    let folder = &scene.folder;
    let [expired, old, recent] = [401, 399, 6].map(|days| add_records(folder, 50, days));
    for (args, first_kept) in [(&[][..], old.start), (&["--retention", "7d"], recent.start)] {
        let agent = scene.run(args);
        wait_until("the old records go", || {
            folder.count(&between(&(1..first_kept))) == 0
        });
        agent.wait_for_log("past --retention");
        let last = agent.stop();
        assert_eq!(last.agent.number(DROPPED), 0.0, "age is no loss");
        // The numbers go on, so the only gap is at the start.
        let next: i64 = folder.value("SELECT next_sequence FROM ledger");
        assert!(first_kept >= expired.end && next > recent.end);
        assert_eq!(folder.count("records"), next - first_kept);
    }
}

#[test]
fn a_retention_in_months_or_minutes_must_say_which() {
    let scene = Scene::new(1);
    for text in ["12m", "12M", "1y 6 m"] {
        Outcome::of(scene.command(&["--retention", text])).assert_refused(2, "months or minutes");
    }
    scene.run(&["--retention", "12months"]).terminate();
}

/// Runs an agent on a ledger of over 2 MiB until it fits into one. Returns what is left of it.
fn shrink(scene: &Scene) -> (Agent, Receiver, BTreeSet<i64>) {
    let folder = &scene.folder;
    assert!(folder.bytes() > 2 << 20, "{}", folder.bytes());
    let (agent, receiver) = with_collector_down(scene, &["--state-limit", "1MiB"]);
    let used = "SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    wait_until("the ledger fits", || folder.value::<i64>(used) <= 1 << 20);
    agent.wait_for_log("past --state-limit");
    let missing = "SELECT next_sequence - 1 - (SELECT count(*) FROM records) FROM ledger";
    agent.until("the counter says how many went", |books| {
        books.agent.get(DROPPED) == Some(folder.value::<i64>(missing) as f64)
    });
    assert!(folder.value::<i64>(used) > 1 << 19, "too many went");
    let left = folder.records();
    (
        agent,
        receiver,
        left.iter().map(|it| it.sequence() as i64).collect(),
    )
}

#[test]
fn past_the_limit_the_oldest_delivered_records_go_first() {
    let scene = aged_ledger(30);
    let waiting = add_records(&scene.folder, 500, 20);
    leave_undelivered(&scene.folder, &waiting);
    let delivered = add_records(&scene.folder, 45_000, 10);
    let (agent, receiver, left) = shrink(&scene);

    assert_eq!(left.first(), Some(&waiting.start));
    assert_eq!(left.range(waiting.clone()).count(), 500);
    let kept: Vec<_> = left.range(delivered.clone()).collect();
    assert!(*kept[0] > delivered.start);
    assert_eq!(
        kept.len() as i64,
        delivered.end - kept[0],
        "the newest stay"
    );

    let books = agent.after(1);
    assert!(books.agent.number(UNDELIVERED) >= 500.0);
    let days = books.agent.number("gpuledger.records.undelivered.age") / 86_400.0;
    assert_within(days, 20.0..=20.01, "the age of the oldest, in days");
    receiver.start();
    wait_for_delivery(&scene.folder);
    let received: BTreeSet<_> = receiver.records().iter().map(Record::sequence).collect();
    assert!(
        waiting
            .into_iter()
            .all(|it| received.contains(&(it as u64)))
    );
    assert!(
        !delivered
            .into_iter()
            .any(|it| received.contains(&(it as u64)))
    );
    agent.until("the backlog is gone", |books| {
        books.agent.get(UNDELIVERED) == Some(0.0)
            && books.agent.get("gpuledger.records.undelivered.age") == Some(0.0)
    });
}

#[test]
fn past_the_limit_undelivered_records_go_too_when_there_are_no_others() {
    let scene = aged_ledger(30);
    let waiting = add_records(&scene.folder, 45_000, 10);
    leave_undelivered(&scene.folder, &waiting);
    let (agent, _receiver, left) = shrink(&scene);
    let (first, last) = (*left.first().unwrap(), *left.last().unwrap());
    assert!(waiting.start < first && first < waiting.end);
    assert_eq!(left.len() as i64, last - first + 1, "the newest stay");
    assert_eq!(
        scene
            .folder
            .count("undelivered WHERE sequence NOT IN (SELECT sequence FROM records)"),
        0
    );
    agent.until("the gauge counts what is left", |books| {
        books.agent.get(UNDELIVERED) == Some(scene.folder.count("records") as f64)
    });
}
