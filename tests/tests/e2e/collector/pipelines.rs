//! `deploy/collector.yaml`, as it is.

use std::process::Command;

use gpuledger_tests::otlp::Protocol;
use gpuledger_tests::{Agent, Node, gpus, skip};

use super::{FILES, STATE, Site, deploy, port, start};
use crate::checks::*;

#[test]
fn metrics_reach_prometheus_and_records_the_file_over_both_protocols() {
    for protocol in [Protocol::Grpc, Protocol::Http] {
        let Some(site) = Site::new() else { return };
        let _collector = start(site.collector());
        let node = Node::new(&gpus(1));
        let pod = node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
        let agent = site.agent(&node, protocol, &[]);
        pod.spawn("main").compute_ticks(0, 10);
        settle(&agent);
        site.stop(&agent);

        let last = agent.snapshots().pop().unwrap();
        assert_eq!(last.agent.number("gpuledger.exports.failed"), 0.0);
        assert_eq!(agent.logged("WARN"), [""; 0]);
        let truth = node.sim.truth().busy("train");
        let pushed = site.prometheus.values(BUSY, &[("k8s.pod.name", "train")]);
        assert_near(*pushed.last().unwrap(), truth, 0.05, "the metric");
        let paths = site.prometheus.exports().into_iter().map(|it| it.path);
        paths.for_each(|path| assert_eq!(path, "/api/v1/otlp/v1/metrics"));
        let billed = site.bill("--where pod=train")["total"]["busy_seconds"].as_f64();
        assert_near(billed.unwrap(), truth, 0.05, "the bill");
    }
}

/// The Collector gets a network and a `/var/lib` of its own, in which no Prometheus answers.
#[test]
fn without_variables_it_listens_on_loopback_only_and_it_takes_an_ipv6_address() {
    if !rustix::process::geteuid().is_root() {
        return skip("needs root");
    }
    for (pod_ip, host) in [(None, "127.0.0.1"), (Some("::1"), "[::1]")] {
        let Some(site) = Site::new() else { return };
        std::fs::create_dir(site.desk.path(FILES)).unwrap();
        let script = r#"ip link set lo up && mount --bind "$0" /var/lib && exec "$@""#;
        let mut command = Command::new("unshare");
        command
            .args(["--net", "--mount", "sh", "-c", script])
            .args([site.desk.path(FILES), site.otelcol.clone()])
            .arg("--config")
            .arg(deploy("collector.yaml"))
            .env_clear()
            .envs(pod_ip.map(|address| ("POD_IP", address)));
        let collector = start(command);

        let network = format!("--net=/proc/{}/ns/net", collector.pid());
        let sockets = Command::new("nsenter")
            .args([&network, "ss", "--no-header", "-ltn"])
            .output();
        let sockets = String::from_utf8(sockets.unwrap().stdout).unwrap();
        let lines = sockets.lines();
        let mut addresses = Vec::from_iter(lines.filter_map(|it| it.split_whitespace().nth(3)));
        addresses.sort();
        let wanted = [Protocol::Grpc, Protocol::Http].map(|it| format!("{host}:{}", port(it)));
        assert_eq!(addresses, wanted);

        let node = Node::new(&gpus(1));
        node.pod("ml", "idle").holds(GPU, [node.uuid(0)]).start();
        let mut command = node.command_under(&["nsenter", &network], &["run"]);
        command
            .envs(Agent::QUICK)
            .env("GPULEDGER_STATE_DIR", site.desk.path(STATE))
            .env("GPULEDGER_OTLP_ENDPOINT", format!("http://{}", wanted[0]));
        let agent = Agent::spawn(command);
        until_pod(&agent, "idle", |row| row.get(HELD) > Some(0.3));
        agent.terminate();
        assert!(site.bill("")["total"]["held_seconds"].as_f64() > Some(0.3));
        let file = format!("{FILES}/otelcol/gpuledger-events.jsonl");
        assert!(site.desk.path(&file).exists());
    }
}
