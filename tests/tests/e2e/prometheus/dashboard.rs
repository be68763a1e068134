//! Every query of the Grafana dashboard. Grafana itself does not run.

use serde_json::Value;

use super::scene::{DECODING, ENCODING, GIB, HELD_BY_SPEECH, HELD_BY_VISION, Scene, WATTS};
use super::server::{Rows, about, by, exactly, none, one};
use super::{WINDOW, shorten};

const DASHBOARD: &str = include_str!("../../../../deploy/chart/files/dashboard.json");
const POD: &[&str] = &["k8s_pod_name"];
const KWH_PER_WATT: f64 = WINDOW / 3.6e6;

/// The rows of each of a panel's queries.
fn expected(panel: &str) -> Vec<Rows> {
    let teams = |label, vision, speech| {
        by(
            label,
            [("vision", about(vision)), ("speech", about(speech))],
        )
    };
    let bill = |vision: f64, speech: f64, scale: f64| {
        teams(&["k8s_pod_label_team"], vision * scale, speech * scale)
    };
    // The passed-through GPU is unmeasured, and the transcoder does the video work.
    let apart_from_busy = |label: &'static [&'static str], scale: f64| {
        [("vision", 1.0), ("media", ENCODING), ("media", DECODING)]
            .map(|(team, gpus)| by(label, [(team, about(gpus * scale))]))
    };
    let zero = || one(exactly(0.0));
    match panel {
        "GPUs held" => vec![one(exactly(HELD_BY_VISION + HELD_BY_SPEECH))],
        "GPUs busy" => vec![one(about(1.4))],
        "Devices free" => vec![one(exactly(3.0))],
        "Energy" => vec![one(about(WATTS * KWH_PER_WATT))],
        "Use against allocation, by team" => {
            let mut rows = vec![
                teams(&["team"], HELD_BY_VISION, HELD_BY_SPEECH),
                teams(&["team"], 0.6, 0.6),
            ];
            rows.extend(apart_from_busy(&["team"], 1.0));
            rows
        }
        "Use by team" => {
            let mut rows = vec![
                bill(HELD_BY_VISION, HELD_BY_SPEECH, WINDOW / 3600.0),
                bill(0.6, 0.6, WINDOW / 3600.0),
                bill(360.0, 360.0, KWH_PER_WATT),
            ];
            rows.extend(apart_from_busy(&["k8s_pod_label_team"], WINDOW / 3600.0));
            rows
        }
        "Idle allocations" => vec![by(POD, [("notebook", exactly(0.25))])],
        "Waste" => {
            let idle = [
                ("notebook", 0.25),
                ("serve", 0.25 - 0.1),
                ("slice", 3.0 / 7.0 - 0.3),
                ("transcode", 1.0 - ENCODING),
            ];
            vec![by(
                POD,
                idle.map(|(pod, gpus)| (pod, about(gpus * WINDOW / 3600.0))),
            )]
        }
        // Five GPUs, the passed-through one among them, which is named by its PCI IDs.
        "Unallocated capacity" => {
            let free = 5.0 - HELD_BY_VISION - HELD_BY_SPEECH;
            vec![by(
                &["hw_model"],
                [
                    ("NVIDIA H100 80GB HBM3", about(free)),
                    ("NVIDIA 10de:1bb3", exactly(0.0)),
                ],
            )]
        }
        "Unrequested use" => vec![by(POD, [("sneak", about(WINDOW))])],
        "Memory by pod" => {
            let gibs = [
                ("train", 48.0),
                ("slice", 4.0),
                ("serve", 2.0),
                ("sneak", 1.0),
            ];
            vec![by(POD, gibs.map(|(pod, gib)| (pod, exactly(gib * GIB))))]
        }
        "Power by kind of owner" => {
            let watts = [("pod", 720.0), ("idle", 280.0), ("unattributed", 120.0)];
            vec![by(
                &["gpu_owner_kind"],
                watts.map(|(kind, watts)| (kind, about(watts))),
            )]
        }
        "Agents with each source working" => {
            let sources = ["nvml", "tracker", "kubelet", "kube_api"];
            vec![
                one(exactly(1.0)),
                by(&["source"], sources.map(|it| (it, exactly(1.0)))),
            ]
        }
        // This scene has no archive. `archive::hosts` checks that one serves these series.
        "Archive: the longest silence of an agent" => vec![none()],
        "Archive: its disk" => vec![none(), none()],
        "Losses" => vec![zero(), zero(), zero()],
        "Failed GPUs and unattributed use" => vec![zero(), one(about(0.2))],
        _ => panic!("the panel {panel:?} has no expected rows"),
    }
}

#[test]
fn dashboard_queries_return_the_expected_rows() {
    let dashboard = DASHBOARD
        .replace("$__range", "1d")
        .replace("$__rate_interval", "5m")
        .replace("$node", "test-node")
        .replace("$team", "k8s_pod_label_team");
    let dashboard: Value = serde_json::from_str(&shorten(&dashboard)).unwrap();
    let mut cases = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        let (title, targets) = (
            panel["title"].as_str().unwrap(),
            panel["targets"].as_array().unwrap(),
        );
        let rows = expected(title);
        assert_eq!(targets.len(), rows.len(), "the queries of {title}");
        cases.extend(
            targets
                .iter()
                .map(|target| target["expr"].as_str().unwrap())
                .zip(rows),
        );
    }
    if let Some(scene) = Scene::start(&[], "") {
        // Those that read the video series, the idle allocations among them, need the transcoder.
        let (video, others): (Vec<_>, Vec<_>) = cases
            .into_iter()
            .partition(|(query, _)| query.contains("coder_time"));
        scene.prometheus.expect(&others);
        scene.start_transcoder();
        scene.prometheus.expect(&video);
    }
}
