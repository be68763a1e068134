//! Ledgers that earlier releases wrote.

use std::fs;
use std::net::Ipv4Addr;

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Agent, Port};
use serde_json::Value;

use super::route::get_from;
use super::scene::*;

/// Its agent was killed twice, so it has bridged records and a checkpoint.
const LEDGER_1: &[u8] = include_bytes!("../../../fixtures/ledger_1.db");
const PRINTED_1: &str = include_str!("../../../fixtures/ledger_1.jsonl");

#[test]
fn a_ledger_of_the_first_format_gives_the_records_that_its_agent_printed() {
    let (scene, port) = (Scene::new(1), Port::reserve());
    fs::create_dir_all(scene.folder.path()).unwrap();
    fs::write(scene.folder.file(), LEDGER_1).unwrap();
    let agent = scene.run(&[
        "--retention",
        "36500d",
        "--listen",
        &port.address().to_string(),
    ]);
    let new = wait_for_record(&agent, "train");

    let parse = |text: &str| -> Vec<Value> {
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    let (printed, served) = (
        parse(PRINTED_1),
        parse(&get_from(Ipv4Addr::LOCALHOST, &port, "/records").1),
    );
    assert!(printed.len() > 10 && served.len() > printed.len());
    for (old, served) in printed.iter().zip(&served) {
        for (key, value) in old
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| *key != "message")
        {
            assert_eq!(&served[key], value, "{key} in {old}");
        }
    }
    assert_eq!(printed[0]["gpu.ledger.id"], new.ledger());
    agent.wait_for_log("its 4 open records are closed");
}

#[test]
fn a_ledger_of_the_first_format_is_delivered_whole() {
    let (scene, receiver) = (Scene::new(1), Receiver::new(Protocol::Grpc));
    fs::create_dir_all(scene.folder.path()).unwrap();
    fs::write(scene.folder.file(), LEDGER_1).unwrap();
    let mut command = scene.command(&["--retention", "36500d"]);
    command.envs(receiver.variables());
    let agent = Agent::spawn(command);
    wait_for_record(&agent, "train");
    agent.terminate();
    let delivered = receiver.records();
    for line in PRINTED_1.lines() {
        let old: Value = serde_json::from_str(line).unwrap();
        let copy = delivered
            .iter()
            .find(|it| it["log.record.uid"] == old["log.record.uid"]);
        let copy = copy.expect(line);
        for (key, value) in old
            .as_object()
            .unwrap()
            .iter()
            .filter(|it| it.0.contains('.'))
        {
            assert!(
                copy[key.as_str()] == *value
                    || value.is_number() && copy.get(key) == value.as_f64(),
                "{key} in {old}"
            );
        }
    }
}
