//! The alerting and recording rules, and `promtool`.

use std::fs::{self, File};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use gpuledger_tests::otlp::{Behaviour, Protocol, Receiver};
use gpuledger_tests::{
    Change, Fault, Node, Oddity, Port, binaries, code, gpus, scrape, skip, write,
};

use super::scene::{DECODING, ENCODING, HELD_BY_SPEECH, HELD_BY_VISION, Scene};
use super::server::{Prometheus, about, by, exactly, none};
use super::shorten;

pub const RULES: &str = include_str!("../../../../deploy/chart/files/rules.yaml");
/// These have unit tests, and `archive::hosts` checks that an archive serves their series.
const ARCHIVE_ALERTS: usize = 4;
const LEDGER_ALERTS: [&str; 3] = [
    "GpuledgerStoreDown",
    "GpuledgerRecordsUndelivered",
    "GpuledgerRecordsDiscarded",
];

#[track_caller]
pub fn assert_passes(promtool: &mut Command) {
    let output = promtool.output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&text)
    );
}

#[test]
fn rules_pass_their_unit_tests() {
    let Some(promtool) = binaries::tool("promtool") else {
        return skip("needs promtool");
    };
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/rules.test.yaml");
    assert_passes(Command::new(promtool).args(["test", "rules", tests]));
}

#[test]
fn each_rule_fires_on_the_agents_metrics_which_promtool_passes() {
    let Some(promtool) = binaries::tool("promtool") else {
        return skip("needs promtool");
    };
    let Some(scene) = Scene::start(&[], &shorten(RULES)) else {
        return;
    };
    let (prometheus, node) = (&scene.prometheus, &scene.node);
    let teams = |vision, speech| {
        by(
            &["k8s_pod_label_team"],
            [("vision", about(vision)), ("speech", about(speech))],
        )
    };
    let records = [
        (
            "team:gpu_workload_allocated_time_seconds:rate5m",
            teams(HELD_BY_VISION, HELD_BY_SPEECH),
        ),
        (
            "team:gpu_workload_busy_time_seconds:rate5m",
            teams(0.6, 0.6),
        ),
        (
            "team:gpu_workload_unmeasured_time_seconds:rate5m",
            teams(1.0, 0.0),
        ),
        (
            "team:gpu_workload_energy_joules:rate5m",
            teams(360.0, 360.0),
        ),
    ];
    let media = |rate| by(&["k8s_pod_label_team"], [("media", about(rate))]);
    let video_records = [
        (
            "team:gpu_workload_encoder_time_seconds:rate5m",
            media(ENCODING),
        ),
        (
            "team:gpu_workload_decoder_time_seconds:rate5m",
            media(DECODING),
        ),
    ];
    assert_eq!(
        RULES.matches("- record:").count(),
        records.len() + video_records.len()
    );
    prometheus.expect(&records);

    scene.start_transcoder();
    prometheus.expect(&video_records);

    let standing = [
        "GpuAllocationIdle notebook",
        "GpuUseUnrequested sneak",
        "GpuledgerAllocationUnresolved lost",
        "GpuledgerUseUnattributed",
    ];
    let firing = by(
        &["alertname", "k8s_pod_name"],
        standing.map(|it| (it, exactly(1.0))),
    );
    prometheus.expect(&[(r#"ALERTS{alertstate="firing"}"#, firing)]);

    let (_, page) = scrape::request(scene.port.address(), "GET", "/metrics").unwrap();
    assert!(page.contains("gpu_workload_unresolved{"), "{page}");
    fs::write(node.path("metrics"), page).unwrap();
    let page = File::open(node.path("metrics")).unwrap();
    assert_passes(
        Command::new(promtool)
            .args(["check", "metrics"])
            .stdin(page),
    );

    let alert = |name: &str, label, value: &str| {
        let query = format!(r#"ALERTS{{alertstate="firing",alertname="{name}"}}"#);
        (query, by(label, [(value, exactly(1.0))]))
    };
    node.sim.apply(Change::Xid {
        gpu: 1,
        code: 79,
        gpu_instance: None,
    });
    prometheus.expect(&[alert("GpuErrors", &["hw_id"], &node.uuid(1))]);
    let [held_slice, _] = scene.slices();
    node.pod("ml", "twin")
        .holds("nvidia.com/mig-3g.40gb", [&held_slice])
        .start();
    prometheus.expect(&[alert(
        "GpuledgerAllocationsOverlap",
        &["k8s_node_name"],
        "test-node",
    )]);
    node.kubelet.stop();
    node.sim.apply(Change::Enable(Oddity::GarbageRows));
    node.sim
        .apply(Change::fail_gpu(2, Fault::Code(code::GPU_IS_LOST)));
    prometheus.expect(&[
        alert("GpuFailed", &["hw_id"], &node.uuid(2)),
        alert("GpuledgerSourceDown", &["source"], "kubelet"),
        alert("GpuledgerLosingData", &["k8s_node_name"], "test-node"),
    ]);
    scene.agent.terminate();
    prometheus.expect(&[alert("GpuledgerSilent", &["k8s_node_name"], "test-node")]);
    assert_eq!(
        RULES.matches("- alert:").count(),
        standing.len() + 7 + ARCHIVE_ALERTS + LEDGER_ALERTS.len(),
        "an alert is untested"
    );
}

#[test]
fn the_ledgers_alerts_follow_its_disk_and_its_collector() {
    let (node, port) = (Node::new(&gpus(1)), Port::reserve());
    let collector = Receiver::new(Protocol::Http);
    // No folder can be made under a file.
    let (obstacle, state) = (node.path("disk"), node.path("disk/state"));
    write(&obstacle, "");
    let _agent = node.run(&[
        &format!("--listen={}", port.address()),
        &format!("--state-dir={}", state.display()),
        &format!("--otlp-endpoint={}", collector.endpoint()),
        "--otlp-protocol=http/protobuf",
        "--record-interval=1s",
    ]);
    let rules = shorten(RULES).replace("age_seconds > 900", "age_seconds > 3");
    let Some(prometheus) = Prometheus::start(&port, Duration::from_millis(500), &rules) else {
        return;
    };
    let firing = r#"ALERTS{alertstate="firing",alertname=~"Gpuledger(Store|Source|Records).*"}"#;
    let only = |name| {
        let row = format!("{name} test-node");
        let rows = by(&["alertname", "k8s_node_name"], [(&row, exactly(1.0))]);
        prometheus.expect(&[(firing, rows)]);
    };
    let [down, undelivered, discarded] = LEDGER_ALERTS;

    only(down);
    fs::remove_file(obstacle).unwrap();
    collector.stop();
    only(undelivered);
    collector.start();
    prometheus.expect(&[(firing, none())]);
    // The agent gives up only a record that is refused while others are taken.
    let unlucky = OnceLock::new();
    collector.script(move |export| {
        let mut ids = export
            .logs()
            .into_iter()
            .map(|log| log.attributes["log.record.uid"].clone());
        match ids.any(|id| *unlucky.get_or_init(|| id.clone()) == id) {
            true => Behaviour::Reject,
            false => Behaviour::Accept,
        }
    });
    only(discarded);
}

#[test]
fn a_long_pause_fires_its_alert() {
    let (node, port) = (Node::new(&gpus(1)), Port::reserve());
    let _agent = node.run(&["--kube-api", &format!("--listen={}", port.address())]);
    let paused = ("nvidia.com/gpu.deploy.dcgm", "paused-for-mig-change");
    node.api.put_labelled("Node", "test-node", &[paused]);
    let rules = shorten(RULES).replace("pause_age_seconds > 1800", "pause_age_seconds > 1");
    if let Some(prometheus) = Prometheus::start(&port, Duration::from_millis(500), &rules) {
        let firing = r#"ALERTS{alertstate="firing",alertname="GpuledgerPausedTooLong"}"#;
        prometheus.expect(&[(
            firing,
            by(&["k8s_node_name"], [("test-node", exactly(1.0))]),
        )]);
    }
}
