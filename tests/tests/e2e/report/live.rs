//! From a real agent to the bill.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Agent, Node, Port, Row, StateFolder, Terminal, binaries, gpus, link, skip};
use serde_json::{Value, json};

use super::clickhouse::ClickHouse;
use super::command::{Desk, Outcome};
use super::usage::*;
use crate::checks::{GPU, settle};

#[track_caller]
fn row<'a>(bill: &'a Value, pod: &str) -> &'a Value {
    let mut rows = bill["rows"].as_array().unwrap().iter();
    rows.find(|row| row["keys"]["pod"] == pod)
        .unwrap_or_else(|| panic!("no {pod} in {bill}"))
}

#[test]
fn every_sink_of_an_agent_gives_the_true_bill() {
    let (node, desk, port) = (Node::new(&gpus(2)), Desk::new(), Port::reserve());
    let train = node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
    node.pod("dev", "notebook")
        .holds(GPU, [node.uuid(1)])
        .start();
    let (receiver, address) = (Receiver::new(Protocol::Grpc), port.address().to_string());
    let mut command = node.run_command(&["--listen", &address]);
    command
        .env("GPULEDGER_STATE_DIR", desk.path("state"))
        .envs(receiver.variables());
    let agent = Agent::spawn(command);
    agent.wait_until_sampling();
    train.spawn("main").compute_ticks(0, 20);
    settle(&agent);
    agent.after(2);
    let truth = node.sim.truth().busy("train");
    let assert_true = |bill: &Value| {
        let busy = row(bill, "train")["busy_seconds"].as_f64().unwrap();
        assert!(
            (busy - truth).abs() <= 0.02 * truth + 0.05,
            "{busy} for {truth}"
        );
        let idle = row(bill, "notebook");
        assert!(
            idle["busy_seconds"] == 0.0 && idle["idle_seconds"].as_f64() > Some(truth),
            "{idle}"
        );
    };

    // Its records are still open.
    for source in ["--state-dir state", &format!("http://{address}")] {
        assert_true(&desk.bill(&format!("{source} --by pod --from 1h")));
    }
    desk.write(
        "early",
        gpuledger_tests::scrape::request(port.address(), "GET", "/records")
            .unwrap()
            .1,
    );
    agent.terminate();

    let flags = "--by pod --waste --price 3600";
    let bill = desk.bill(&format!("state {flags}"));
    assert_true(&bill);
    assert_eq!(
        row(&bill, "train")["device_memory_bytes"],
        node.sim.gpus()[0].memory_mib << 20
    );
    let pushed: Vec<Row> = receiver.records().iter().map(|it| Row::clone(it)).collect();
    desk.write("stdout", agent.stdout());
    desk.write("otlp", otlp_lines(&pushed));
    for sources in ["stdout", "otlp", "early state", "stdout early"] {
        assert_eq!(desk.bill(&format!("{sources} {flags}")), bill, "{sources}");
    }
    if let Some(clickhouse) = ClickHouse::start() {
        clickhouse.fill(&pushed);
        assert_eq!(
            clickhouse.run(&desk, &format!("{flags} -o json")).json(),
            bill
        );
    }
}

#[test]
fn without_root_a_copy_can_be_read_and_the_agents_folder_cant() {
    if !rustix::process::geteuid().is_root() {
        return skip("needs root");
    }
    let desk = Desk::new();
    StateFolder(desk.path("copy")).create(&ledger(1, [pod("ml", "a", 60.0, 0.0)]));
    desk.write("private/ledger.db", "");
    for (name, mode) in [("", 0o755), ("private", 0o700)] {
        fs::set_permissions(desk.path(name), PermissionsExt::from_mode(mode)).unwrap();
    }
    let copied = Command::new("cp")
        .arg(binaries::agent())
        .arg(desk.path("gpuledger"))
        .status();
    assert!(copied.unwrap().success());
    let as_nobody = |folder: &str| {
        let mut command = Command::new(desk.path("gpuledger"));
        command
            .args(["report", "-o", "json"])
            .env("GPULEDGER_STATE_DIR", desk.path(folder))
            .uid(65534)
            .gid(65534);
        Outcome::of(command)
    };
    assert_eq!(
        as_nobody("copy").json()["total"]["held_seconds"],
        json!(60.0)
    );
    as_nobody("private").assert_refused(1, "try it with sudo");
}

#[test]
fn as_a_plugin_of_kubectl_it_reads_the_cluster() {
    let desk = Desk::new();
    link(binaries::agent(), &desk.path("kubectl-gpuledger"));
    for program in [desk.path("kubectl-gpuledger"), binaries::plugin()] {
        let mut command = Command::new(program);
        command
            .arg("report")
            .env_clear()
            .env("KUBECONFIG", desk.path("absent"));
        Outcome::of(command).assert_refused(1, "--cluster needs a kubeconfig");
    }
}

#[test]
fn a_long_read_shows_its_progress_on_a_terminal() {
    let desk = Desk::new();
    let mode = rustix::fs::Mode::RWXU;
    rustix::fs::mkfifoat(rustix::fs::CWD, desk.path("pipe"), mode).unwrap();
    let mut command = desk.command("");
    command.arg(desk.path("pipe"));
    let Some(terminal) = Terminal::run(&command, 100, 20) else {
        return;
    };
    let pipe = fs::File::create(desk.path("pipe")).unwrap();
    let records = ledger(1, apart(vec![pod("ml", "a", 3600.0, 0.0); 2000]));
    std::io::Write::write_all(&mut &pipe, lines(&records).as_bytes()).unwrap();
    terminal.until("it counts", |screen| screen.contains(" records in "));
    drop(pipe);
    let screen = terminal.until("it prints the bill", |screen| screen.contains("2,000.00"));
    assert!(!screen.contains(" records in "), "{screen}");
}
