//! `gpuledger archive --agents`.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};

use gpuledger_tests::{Agent, Disk, Port, Signal, StateFolder, link, scrape, wait_until};

use super::{Host, archive, until_billed};
use crate::report::command::Desk;
use crate::store::route::get_from;

const TOKEN: &str = "0123456789abcdef-of-the-fleet";

fn desk() -> (Desk, String) {
    let desk = Desk::new();
    desk.write("token", format!("{TOKEN}\r\n"));
    let flag = format!("--token-file={}", desk.path("token").display());
    (desk, flag)
}

fn metrics(port: &Port) -> String {
    scrape::request(port.address(), "GET", "/metrics")
        .unwrap()
        .1
}

#[test]
fn the_bill_outlives_a_drained_node_a_killed_node_and_a_crash_of_the_archive() {
    let ((desk, token), port, hosts) = (desk(), Port::reserve(), [0, 1, 2].map(Host::new));
    let agents = hosts
        .each_ref()
        .map(|it| it.run(&[&token, "--records-access", "none"]));
    let list = format!(
        "127.0.0.1:[{}]",
        hosts
            .each_ref()
            .map(|it| it.port.address().port().to_string())
            .join(",")
    );
    let start = || archive(&desk, &port, &[&token, "--agents", &list]);
    let first = start();
    hosts
        .iter()
        .zip(&agents)
        .for_each(|(host, agent)| host.work(agent));
    first.signal(Signal::KILL);
    first.wait();
    hosts[1].work(&agents[1]);
    let second = start();
    until_billed(&desk, "archive", &hosts);

    let doctor = Agent::spawn(hosts[2].node.command(&[
        "doctor",
        "--listen",
        &hosts[2].address(),
        "--state-dir",
        "/dev/shm/absent",
    ]));
    doctor.wait();
    let has_line = |words: [&str; 2]| {
        doctor
            .stdout()
            .lines()
            .any(|it| it.starts_with(words[0]) && it.contains(words[1]))
    };
    assert!(
        has_line(["ok    archive", "pulled"]) && has_line(["warn  store's disk", "in RAM"]),
        "{}",
        doctor.stdout()
    );

    // The stopping agent waits for the pull that has this work.
    hosts[0].work(&agents[0]);
    agents[0].terminate();
    agents[1].signal(Signal::KILL);
    agents[2].terminate();
    let own = desk.bill(hosts[0].folder.flag())["rows"].clone();
    hosts
        .iter()
        .for_each(|it| fs::remove_dir_all(it.folder.path()).unwrap());
    let bill = desk.bill(&format!("http://{}", port.address()));
    assert!(hosts.iter().all(|it| it.is_billed(&bill)), "{bill}");
    assert_eq!(desk.bill("archive --where node=gpu0")["rows"], own);
    desk.write("lines", get_from(Ipv4Addr::LOCALHOST, &port, "/records").1);

    let (page, chart) = (
        metrics(&port),
        concat!(
            include_str!("../../../../deploy/chart/files/rules.yaml"),
            include_str!("../../../../deploy/chart/files/dashboard.json")
        ),
    );
    let words = chart.split(|c: char| !c.is_alphanumeric() && c != '_');
    let used = Vec::from_iter(words.filter(|it| it.starts_with("gpuledger_archive_")));
    assert!(
        used.len() > 8 && used.iter().all(|it| page.contains(&format!("\n{it}"))),
        "{page}"
    );
    second.terminate();
    for source in ["archive", "lines", "archive/archive.db lines"] {
        assert_eq!(desk.bill(source), bill, "{source}");
    }
}

#[test]
fn without_the_token_nobody_reads_or_forges_and_it_is_never_sent() {
    let ((desk, token), port, host) = (desk(), Port::reserve(), Host::new(0));
    desk.write("other", "another token that is long enough");
    let other = format!("--token-file={}", desk.path("other").display());
    let _agent = host.run(&[&other, "--records-access", "none"]);
    assert_eq!(
        get_from(Ipv4Addr::LOCALHOST, &host.port, "/records/pull").0,
        403
    );

    // The impostor has an agent's port, and gives a sound reply that it got from an agent of its own.
    let (own, impostor) = (Host::new(1), TcpListener::bind("127.0.0.1:0").unwrap());
    let (_own_agent, mut reply) = (own.run(&[]), Vec::new());
    let mut stream = std::net::TcpStream::connect(own.address()).unwrap();
    stream
        .write_all(b"GET /records/pull HTTP/1.1\r\n\r\n")
        .unwrap();
    stream.read_to_end(&mut reply).unwrap();
    assert!(reply.starts_with(b"HTTP/1.1 200"));
    let list = format!("{},{}", host.address(), impostor.local_addr().unwrap());
    let archive = archive(&desk, &port, &[&token, "--agents", &list]);
    let (mut stream, mut request) = (impostor.accept().unwrap().0, [0; 4096]);
    let length = stream.read(&mut request).unwrap();
    stream.write_all(&reply).unwrap();
    assert!(!String::from_utf8_lossy(&request[..length]).contains(TOKEN));
    archive.wait_for_log("the two --token-file differ");
    archive.wait_for_log("doesn't prove");
    desk.run("archive").assert_refused(1, "has no usage record");
}

#[test]
fn on_a_full_disk_the_archive_drops_nothing_and_catches_up() {
    let Some(disk) = Disk::in_memory() else {
        return;
    };
    let (desk, port, host) = (Desk::new(), Port::reserve(), Host::new(0));
    link(disk.root(), &desk.path("archive"));
    let agent = host.run(&["--record-interval", "1s"]);
    let archive = archive(&desk, &port, &["--agents", &host.address()]);
    archive.wait_for_log("is in RAM");
    host.work(&agent);
    until_billed(&desk, "archive", [&host]);
    disk.fill();
    wait_until("the store is down", || {
        metrics(&port).contains("\ngpuledger_archive_store_up 0")
    });
    host.work(&agent);
    disk.free();
    until_billed(&desk, "archive --strict", [&host]);
    agent.terminate();
    assert_eq!(desk.bill("archive"), desk.bill(host.folder.flag()));
}

#[test]
fn the_first_archive_and_the_second_ledger_still_open() {
    let (desk, port, closed) = (Desk::new(), Port::reserve(), Port::reserve());
    desk.write(
        "archive/archive.db",
        include_bytes!("../../../fixtures/archive_1.db"),
    );
    desk.write(
        "state/ledger.db",
        include_bytes!("../../../fixtures/ledger_2.db"),
    );
    let held =
        StateFolder(desk.path("state")).value::<i64>("SELECT sum(held) FROM records") as f64 / 1e9;
    let _archive = archive(&desk, &port, &["--agents", &closed.address().to_string()]);
    for source in [
        "state",
        "archive",
        &format!("state http://{}", port.address()),
    ] {
        assert_eq!(
            desk.run(&format!("{source} -o json")).json()["total"]["held_seconds"],
            held,
            "{source}"
        );
    }
}

#[test]
fn a_drained_node_whose_agent_then_refuses_the_archive_is_a_warning_and_a_silent_one_is_not() {
    let ((desk, token), port, host) = (desk(), Port::reserve(), Host::new(0));
    let (archive, agent) = (
        archive(&desk, &port, &[&token, "--agents", &host.address()]),
        host.run(&[&token]),
    );
    host.work(&agent);
    until_billed(&desk, "archive", [&host]);
    host.pod.delete();
    agent.terminate();
    let file = rusqlite::Connection::open(desk.path("archive/archive.db")).unwrap();
    let has_refused = || {
        file.query_one(
            "SELECT coalesce(refused > heard, 0) FROM members",
            [],
            |row| row.get::<_, bool>(0),
        )
        .unwrap()
    };
    wait_until("a pull fails", || metrics(&port).contains("\"} 2\n"));
    assert!(!has_refused());
    let _refusing = host
        .node
        .run(&["--listen", &host.address(), "--records-access", "none"]);
    wait_until("it is refused", has_refused);
    archive.terminate();
    file.execute("UPDATE members SET refused = heard + 600000", [])
        .unwrap();
    assert!(
        desk.warned("archive").1[0]
            .starts_with("unwatched: the agent of gpu0 gave the archive no records")
    );
}
