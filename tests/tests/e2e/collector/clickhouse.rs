//! `deploy/collector-clickhouse.yaml`: the real exporter and ClickHouse's real engine, with a small
//! HTTP front in the server's place.

use gpuledger_tests::otlp::Protocol;
use gpuledger_tests::{Node, gpus};

use super::{STATE, Site, deploy, start};
use crate::checks::*;
use crate::report::clickhouse::{ClickHouse, PASSWORD, USER};

#[test]
fn the_exporters_own_table_keeps_every_record_and_gives_the_ledgers_bill() {
    let Some(site) = Site::new() else { return };
    let Some(server) = ClickHouse::start() else {
        return;
    };

    let (config, mut command) = (deploy("collector-clickhouse.yaml"), site.collector());
    let endpoint = format!("http://{}?compress=none", server.address);
    command.arg("--config").arg(&config);
    command
        .env("CLICKHOUSE_ENDPOINT", endpoint)
        .env("CLICKHOUSE_USER", USER)
        .env("CLICKHOUSE_PASSWORD", PASSWORD);
    let _collector = start(command);
    let config = std::fs::read_to_string(config).unwrap();
    let advice = config[config.find("ALTER TABLE").unwrap()..].lines().next();
    server.execute(advice.unwrap());
    let table = server.execute("SHOW CREATE TABLE otel.gpuledger_records");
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
    server.execute("DETACH TABLE otel.gpuledger_records");
    train.spawn("main").compute_ticks(0, 20);
    agent.wait_for_log("can't push events");
    server.execute("ATTACH TABLE otel.gpuledger_records");
    settle(&agent);
    site.stop(&agent);

    let flags = "--by pod --price 3600";
    let bill = server
        .run(&site.desk, &format!("{flags} -o json --strict"))
        .json();
    assert_eq!(bill, site.desk.bill(&format!("{STATE} {flags}")));
    let busy = bill["total"]["busy_seconds"].as_f64().unwrap();
    assert_near(busy, node.sim.truth().busy("train"), 0.05, "busy time");
}
