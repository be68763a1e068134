//! Ledgers that have been cloned, restored or copied.

use std::fs;

use gpuledger_tests::{Port, Signal, write};

use super::{Host, archive, until_billed};
use crate::report::command::Desk;

#[test]
fn nodes_from_an_image_with_a_ledger_each_have_their_own_bill() {
    let (desk, hosts) = (Desk::new(), [0, 1, 2, 3].map(Host::new));
    let mut logs = String::new();
    for (number, host) in hosts.iter().enumerate() {
        if number > 0 {
            write(
                &host.folder.file(),
                fs::read(hosts[0].folder.file()).unwrap(),
            );
        }
        // The last one has kept the image's name too, so only its GPU tells.
        let agent = match number {
            3 => host
                .node
                .run(&["--node-name", "gpu0", "--state-dir", host.folder.flag()]),
            _ => host.run(&[]),
        };
        host.work(&agent);
        agent.terminate();
        assert_eq!(
            agent.logged("as in a node image").len(),
            usize::from(number > 0)
        );
        logs += &(agent.stdout() + "\n");
    }
    desk.write("logs", logs);
    let bill = desk.bill(&Vec::from_iter(hosts[1..].iter().map(|it| it.folder.flag())).join(" "));
    assert!(
        hosts.iter().all(|it| it.is_billed(&bill)) && bill["coverage"]["ledgers"] == 4,
        "{bill}"
    );
    assert_eq!(desk.bill("logs"), bill);
}

#[test]
fn a_restored_backup_loses_no_record_that_the_archive_had_and_doubles_none() {
    let (desk, port, host) = (Desk::new(), Port::reserve(), Host::new(0));
    crate::store::scene::boot(&host.node);
    let _archive = archive(&desk, &port, &["--agents", &host.address()]);
    let (began, first) = (
        std::time::Instant::now(),
        host.run(&["--record-interval", "1s"]),
    );
    host.work(&first);
    let backup = desk.path("backup");
    host.folder
        .reader()
        .execute("VACUUM INTO ?", [backup.to_str()])
        .unwrap();
    host.work(&first);
    host.work(&first);
    first.terminate();
    fs::remove_dir_all(host.folder.path()).unwrap();
    write(&host.folder.file(), fs::read(backup).unwrap());
    let second = host.run(&["--record-interval", "1s"]);
    host.work(&second);
    second.terminate();
    let lifetime = began.elapsed().as_secs_f64();
    let bill = until_billed(&desk, "archive --strict --accept conflict", [&host]);
    let held = bill["total"]["held_seconds"].as_f64().unwrap();
    assert!(
        bill["warnings"][0]["kind"] == "conflict" && (4.0..lifetime).contains(&held),
        "in {lifetime} s: {bill}"
    );
}

#[test]
fn a_copy_is_left_as_it_was_and_one_without_its_log_is_a_warning() {
    let (desk, host) = (Desk::new(), Host::new(0));
    let first = host.run(&[]);
    first.terminate();
    let agent = host.run(&[]);
    host.work(&agent);
    agent.after(2);
    agent.signal(Signal::KILL);
    agent.wait();
    let read = |name: &str| fs::read(host.folder.path().join(name)).unwrap();
    for file in ["bare/ledger.db", "whole/ledger.db", "whole/ledger.db-wal"] {
        desk.write(file, read(file.split_once('/').unwrap().1));
    }
    for _ in 0..2 {
        assert!(host.is_billed(&desk.bill("whole")));
        let warnings = desk.warned("bare").1;
        assert!(
            warnings[0].starts_with("unclosed") && warnings[0].contains("without its -wal"),
            "{warnings:?}"
        );
    }
    assert_eq!(
        ["bare", "whole"].map(|it| fs::read_dir(desk.path(it)).unwrap().count()),
        [1, 2]
    );
}

#[test]
fn neither_a_clone_nor_a_restore_takes_a_dead_nodes_open_records_from_the_archive() {
    let (desk, port, hosts) = (Desk::new(), Port::reserve(), [0, 1].map(Host::new));
    let _archive = archive(
        &desk,
        &port,
        &[
            "--agents",
            &hosts[0].address(),
            "--agents",
            &hosts[1].address(),
        ],
    );
    let (agent, image) = (hosts[0].run(&[]), desk.path("image"));
    hosts[0].work(&agent);
    hosts[0]
        .folder
        .reader()
        .execute("VACUUM INTO ?", [image.to_str()])
        .unwrap();
    hosts[0].work(&agent);
    until_billed(&desk, "archive", &hosts[..1]);
    agent.signal(Signal::KILL);
    agent.wait();
    fs::remove_dir_all(hosts[0].folder.path()).unwrap();
    for host in hosts.iter().rev() {
        write(&host.folder.file(), fs::read(&image).unwrap());
        let agent = host.run(&[]);
        host.work(&agent);
        agent.terminate();
        until_billed(&desk, "archive --strict --accept conflict", &hosts);
    }
    desk.write(
        "bare/archive.db",
        fs::read(desk.path("archive/archive.db")).unwrap(),
    );
    assert!(desk.run("bare").stderr.contains("without its -wal"));
}
