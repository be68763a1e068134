//! A file that the agent can't use is never destroyed.

use std::collections::BTreeMap;
use std::fs;

use gpuledger_tests::{Dice, StateFolder, wait_until};

use super::audit::*;
use super::scene::*;
use crate::checks::*;

/// The contents of the files whose names start so.
fn files(folder: &StateFolder, start: &str) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(folder.path()).unwrap().map(Result::unwrap);
    let named = entries.map(|it| (it.file_name().into_string().unwrap(), it.path()));
    let wanted = named.filter(|(name, _)| name.starts_with(start));
    wanted
        .map(|(name, path)| (name, fs::read(path).unwrap()))
        .collect()
}

fn scramble(bytes: &mut [u8]) {
    let mut dice = Dice::new(1);
    bytes.fill_with(|| dice.roll(0..256) as u8);
}

/// Damages the file between two runs.
fn check_damage(damage: impl FnOnce(&mut Vec<u8>, &StateFolder)) {
    let scene = Scene::new(1);
    let old = scene.run_once();
    // All of the ledger is then in the one file.
    scene.folder.change("PRAGMA wal_checkpoint(TRUNCATE)");
    let mut bytes = fs::read(scene.folder.file()).unwrap();
    damage(&mut bytes, &scene.folder);
    fs::write(scene.folder.file(), &bytes).unwrap();

    let agent = scene.run(&[]);
    let complaint = agent.wait_for_log("is damaged");
    assert!(complaint.contains("ledger.db.damaged-"), "{complaint}");
    until_store_is(&agent, 1);
    bill_for(&agent, 1.0);
    let last = agent.stop();
    let kept = files(&scene.folder, "ledger.db.damaged-");
    assert!(
        kept.values().any(|it| *it == bytes),
        "kept: {:?}",
        kept.keys()
    );

    let new = audit(&scene.folder, SECOND);
    assert_ne!(new[0].ledger(), old[0].ledger());
    assert_copies_agree(&new, &agent.records());
    assert_adds_up_to_counters(&new, &last, "train");
}

#[test]
fn a_truncated_file_is_moved_aside_and_a_new_ledger_begins() {
    check_damage(|bytes, _| bytes.truncate(bytes.len() / 2 + 100));
}

#[test]
fn an_overwritten_file_is_moved_aside_and_a_new_ledger_begins() {
    check_damage(|bytes, _| scramble(bytes));
}

/// The header and the schema are sound, so the file opens.
#[test]
fn a_file_with_one_bad_page_is_moved_aside_and_a_new_ledger_begins() {
    check_damage(|bytes, folder| {
        let size = folder.value::<u32>("PRAGMA page_size") as usize;
        let page: u32 = folder.value("SELECT rootpage FROM sqlite_schema WHERE name = 'records'");
        scramble(&mut bytes[(page as usize - 1) * size..][..size]);
    });
}

/// Some other program does this to the ledger of a running agent.
fn check_damage_in_use(damage: impl FnOnce(&StateFolder)) {
    let scene = Scene::new(1);
    let agent = scene.run(&[]);
    let old = wait_for_record(&agent, "train");
    damage(&scene.folder);
    wait_until("a new ledger begins", || {
        agent.records().last().unwrap().ledger() != old.ledger()
    });
    until_store_is(&agent, 1);
    settle(&agent);
    let last = agent.stop();

    let (printed, stored) = (agent.records(), scene.folder.records());
    assert_adds_up_to_counters(&printed, &last, "train");
    assert_in_order_within_intervals(&printed, SECOND);
    let (lost, kept) = printed.split_at(printed.len() - stored.len());
    assert_numbered_from_one(lost);
    assert_numbered_from_one(kept);
    assert_copies_agree(&stored, kept);
}

#[test]
fn a_file_that_is_truncated_in_use_gives_way_to_a_new_ledger() {
    check_damage_in_use(|folder| fs::write(folder.file(), "").unwrap());
}

#[test]
fn a_folder_that_is_moved_away_in_use_is_made_again() {
    check_damage_in_use(|folder| {
        fs::rename(folder.path(), folder.path().with_extension("old")).unwrap();
    });
}

/// A power cut can leave the write-ahead log so.
#[test]
fn a_torn_log_costs_only_the_last_checkpoints_and_those_are_bridged() {
    let scene = Scene::new(1);
    // No record is closed, as one that a sink has seen must have reached the disk.
    let command = || scene.command(&["--record-interval", "1h"]);
    let (first, began) = start(command());
    bill_for(&first, 2.0);
    kill(&first);
    let log = scene.folder.path().join("ledger.db-wal");
    let bytes = fs::read(&log).unwrap();
    fs::write(&log, &bytes[..bytes.len() - 5000]).unwrap();

    let (second, _) = start(command());
    bill_for(&second, 0.5);
    let ended = stop(&second);
    assert_eq!(second.logged("is damaged"), [""; 0]);
    let train = select(&audit(&scene.folder, 3600 * SECOND), &[(POD, "train")]);
    assert_within(sum(&train, HELD), began.until(ended), "held time");
}

#[test]
fn a_file_of_a_newer_version_is_left_untouched_and_the_stop_counts_what_waited() {
    let scene = Scene::new(1);
    let old = scene.run_once();
    scene
        .folder
        .change("PRAGMA user_version = 99; ALTER TABLE records ADD COLUMN carbon INTEGER");
    let before = fs::read(scene.folder.file()).unwrap();

    let agent = scene.run(&[]);
    until_store_is(&agent, 0);
    bill_for(&agent, 2.0);
    assert!(agent.terminate_with_loss() >= 4);
    let complaints = agent.logged("newer version");
    assert!(
        complaints.len() == 1 && complaints[0].contains("ledger.db"),
        "{complaints:?}"
    );
    assert!(
        fs::read(scene.folder.file()).unwrap() == before,
        "the file was changed"
    );
    assert!(files(&scene.folder, "ledger.db.damaged").is_empty());
    assert_eq!(scene.folder.count("records"), old.len() as i64);
    assert!(agent.records().is_empty());
}
