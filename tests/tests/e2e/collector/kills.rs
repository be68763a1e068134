//! SIGKILL to the Collector loses no record that it has acknowledged.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::thread::sleep;

use gpuledger_tests::otlp::Protocol;
use gpuledger_tests::{Dice, Node, Signal, gpus, replicas, wait_until};
use serde_json::Value;

use super::{FILES, STATE, Site, start};
use crate::checks::*;

/// Each request in the Collector's files begins with this.
const HEAD: &str = r#"{"resourceLogs""#;

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

/// The numbers of the records in the whole requests of a folder, read without the report's code.
fn numbers_in(folder: &Path) -> BTreeSet<u64> {
    let items = |value: &Value, key: &str| value[key].as_array().cloned().unwrap();
    let mut numbers = BTreeSet::new();
    for file in fs::read_dir(folder).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        let requests = text.split(HEAD).map(|rest| format!("{HEAD}{rest}"));
        let attributes = requests
            .filter_map(|request| serde_json::from_str(&request).ok())
            .flat_map(|request| items(&request, "resourceLogs"))
            .flat_map(|resource| items(&resource, "scopeLogs"))
            .flat_map(|scope| items(&scope, "logRecords"))
            .flat_map(|log| items(&log, "attributes"));
        for attribute in attributes.filter(|it| it["key"] == "gpu.record.sequence") {
            let number = attribute["value"]["intValue"].as_str().unwrap();
            numbers.insert(number.parse().unwrap());
        }
    }
    numbers
}

/// A kill seldom falls inside a write, so this leaves what one would: the start of a request, or
/// all of it without the newline, which the exporter writes apart.
fn tear(file: &Path, is_whole: bool, dice: &mut Dice) -> Option<()> {
    let text = fs::read_to_string(file).ok()?;
    let request = &text.strip_suffix('\n')?[text.rfind(HEAD)?..];
    let length = match is_whole {
        true => request.len(),
        false => dice.roll(HEAD.len() as u64..request.len() as u64) as usize,
    };
    let mut file = fs::File::options().append(true).open(file).unwrap();
    file.write_all(&request.as_bytes()[..length]).unwrap();
    Some(())
}

#[test]
fn kills_at_random_moments_lose_no_acknowledged_record() {
    let Some(site) = Site::new() else { return };
    let mut dice = Dice::new(setting("GPULEDGER_TEST_SEED", 1));
    let node = Node::new(&gpus(1));
    let slots = replicas(&node.uuid(0), 40);
    node.kubelet.advertise(GPU, &slots);
    for (number, slot) in slots.iter().enumerate() {
        let name = format!("pod-{number}");
        node.pod("ml", &name).holds(GPU, [slot]).start();
    }
    let folder = site.desk.path(FILES);
    let file = folder.join("gpuledger-events.jsonl");
    let size = || fs::metadata(&file).map(|it| it.len()).ok();
    let collector = || {
        let mut command = site.collector();
        // The shipped 100 MB would take too long to fill.
        command.arg("--set=exporters::file/events::rotation::max_megabytes=1");
        start(command)
    };
    let agent = site.agent(&node, Protocol::Grpc, &[]);

    let (mut kills, mut cuts) = (0, 0);
    let has_rotated = || fs::read_dir(&folder).unwrap().count() > 1;
    while kills < setting("GPULEDGER_TEST_KILLS", 12) || cuts == 0 || !has_rotated() {
        let (before, collector) = (size(), collector());
        wait_until("the Collector writes", || size() != before);
        // Every other kill comes soon after a write, while the acknowledgement may be on its way.
        sleep(dice.millis(0..if kills % 2 == 0 { 5 } else { 600 }));
        collector.signal(Signal::KILL);
        collector.wait();
        kills += 1;
        if kills % 3 == 0 {
            let is_whole = kills % 2 == 0;
            cuts += u32::from(tear(&file, is_whole, &mut dice).is_some() && !is_whole);
        }
    }
    let _collector = collector();
    site.stop(&agent);

    // The agent sends no acknowledged record again, so one that any kill lost would still be missing.
    let stored = BTreeSet::from_iter(site.ledger().records().iter().map(|it| it.sequence()));
    let found = numbers_in(&folder);
    let differing = Vec::from_iter(stored.symmetric_difference(&found));
    assert!(differing.is_empty(), "{differing:?} of {}", stored.len());

    // A torn line is `damaged`, though its records came again: the report can't tell what it held.
    let flags = "--by pod --price 3600";
    let (mut bill, warnings) = site.desk.warned(&format!("{FILES} {flags}"));
    let is_damaged = |warning: &String| warning.starts_with("damaged");
    assert!(warnings.iter().all(is_damaged), "{warnings:?}");
    bill["warnings"] = Value::Array(Vec::new());
    assert_eq!(bill, site.desk.bill(&format!("{STATE} {flags}")));
    assert!(bill["rows"].as_array().unwrap().len() >= slots.len());
}
