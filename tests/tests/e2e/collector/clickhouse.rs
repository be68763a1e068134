//! `deploy/collector-clickhouse.yaml`: the real exporter and ClickHouse's real engine, with a small
//! HTTP front in the server's place.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use gpuledger_tests::otlp::Protocol;
use gpuledger_tests::{Agent, Node, binaries, gpus, skip, wait_for};

use super::{STATE, Site, deploy, start};
use crate::checks::*;
use crate::report::command::Outcome;

const USER: &str = "gpuledger";
const PASSWORD: &str = "se:cr&et";

#[track_caller]
fn execute(address: &str, query: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let login = format!("X-ClickHouse-User: {USER}\r\nX-ClickHouse-Key: {PASSWORD}");
    let head = format!("{login}\r\nContent-Length: {}", query.len());
    write!(stream, "POST / HTTP/1.0\r\n{head}\r\n\r\n{query}").unwrap();
    let reply = std::io::read_to_string(stream).unwrap();
    assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
    reply
}

#[test]
fn the_exporters_own_table_keeps_every_record_and_gives_the_ledgers_bill() {
    let Some(site) = Site::new() else { return };
    let Some(python) = binaries::tool("python-report") else {
        return skip("needs python-report");
    };
    let mut command = Command::new(python);
    command.args(["-c", include_str!("clickhouse.py")]);
    command.arg(site.desk.path("")).args([USER, PASSWORD]);
    let server = Agent::spawn(command);
    let port: u16 = wait_for("ClickHouse listens", || server.stdout().parse().ok());
    let address = format!("127.0.0.1:{port}");

    let (config, mut command) = (deploy("collector-clickhouse.yaml"), site.collector());
    let endpoint = format!("http://{address}?compress=none");
    command.arg("--config").arg(&config);
    command
        .env("CLICKHOUSE_ENDPOINT", endpoint)
        .env("CLICKHOUSE_USER", USER)
        .env("CLICKHOUSE_PASSWORD", PASSWORD);
    let _collector = start(command);
    let config = std::fs::read_to_string(config).unwrap();
    let advice = config[config.find("ALTER TABLE").unwrap()..].lines().next();
    execute(&address, advice.unwrap());
    let table = execute(&address, "SHOW CREATE TABLE otel.gpuledger_records");
    assert!(
        table.contains("fsync_after_insert = 1") && !table.contains("TTL"),
        "{table}"
    );

    let node = Node::new(&gpus(2));
    let train = node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
    node.pod("dev", "idle").holds(GPU, [node.uuid(1)]).start();
    let agent = site.agent(&node, Protocol::Grpc, &[]);
    site.wait_for_delivery();
    // The records that ClickHouse refuses meanwhile must come again.
    execute(&address, "DETACH TABLE otel.gpuledger_records");
    train.spawn("main").compute_ticks(0, 20);
    agent.wait_for_log("UNKNOWN_TABLE");
    execute(&address, "ATTACH TABLE otel.gpuledger_records");
    settle(&agent);
    site.stop(&agent);

    let flags = "--by pod --price 3600";
    let source = format!("--clickhouse http://{USER}@{address}/otel --clickhouse-table gpuledger_records");
    let line = format!("{source} {flags} -o json --strict");
    let mut report = site.desk.command(&line);
    report.env("GPULEDGER_CLICKHOUSE_PASSWORD", PASSWORD);
    let bill = Outcome::of(report).json();
    assert_eq!(bill, site.desk.bill(&format!("{STATE} {flags}")));
    let busy = bill["total"]["busy_seconds"].as_f64().unwrap();
    assert_near(busy, node.sim.truth().busy("train"), 0.05, "busy time");
}
