//! Every query in the docs.

use gpuledger_tests::nvml_sim::Throttle;
use gpuledger_tests::{Change, NODE_NAME, Oddity};

use super::scene::{ENCODING, GIB, HELD_BY_SPEECH, HELD_BY_VISION, Scene};
use super::server::{about, by, exactly, none, one};
use super::{WINDOW, shorten};

const TEAM: &[&str] = &["k8s_pod_label_team"];
const POD: &[&str] = &["k8s_pod_name"];
const DEVICE: &[&str] = &["hw_id"];
const NODE: &[&str] = &["k8s_node_name"];

/// A page's queries. A new one fails the test until it has its rows here.
fn queries<const N: usize>(page: &str) -> [String; N] {
    let blocks = page.split("```promql\n").skip(1);
    let queries: Vec<_> = blocks
        .map(|block| shorten(block.split("```").next().unwrap()))
        .collect();
    queries
        .try_into()
        .expect("the page has another number of queries")
}

#[test]
fn documented_queries_return_the_expected_rows() {
    let [
        held,
        used,
        unmeasured,
        encoding,
        idle,
        unrequested,
        filled,
        present,
        busy_balance,
        energy_balance,
        smaller,
        free,
        fullness,
        throttled,
        reported,
        down,
        losses,
        unattributed,
        by_sharing,
    ] = queries(include_str!("../../../../docs/reference/queries.md"));
    let Some(scene) = Scene::start(&[], "") else {
        return;
    };
    let gpu = [0, 1, 2, 3].map(|index| scene.node.uuid(index));
    let [slice, spare] = scene.slices();
    let hours = |gpus: f64| about(gpus * WINDOW / 3600.0);
    let hours = by(
        TEAM,
        [
            ("vision", hours(HELD_BY_VISION)),
            ("speech", hours(HELD_BY_SPEECH)),
        ],
    );
    let (no_seconds, no_joules) = (|| -0.01..=0.01, || -1.0..=1.0);
    let only_notebook = || by(POD, [("notebook", exactly(0.25))]);
    let small_pods = || {
        let serve = exactly(2048.0 / 81_559.0);
        by(POD, [("notebook", exactly(0.0)), ("serve", serve)])
    };

    // A full window of load must have passed, or an empty answer or a 0 would prove nothing.
    scene
        .prometheus
        .expect(&[(&unrequested, by(POD, [("sneak", about(WINDOW))]))]);
    scene.prometheus.expect(&[
        (&held, hours),
        (
            &used,
            by(
                TEAM,
                [
                    ("vision", about(0.6 / 0.5)),
                    ("speech", about(0.4 / HELD_BY_SPEECH)),
                ],
            ),
        ),
        (&unmeasured, by(TEAM, [("vision", about(WINDOW / 3600.0))])),
        (&idle, only_notebook()),
        (
            &filled,
            by(
                POD,
                [
                    ("train", exactly(48.0 * GIB)),
                    ("serve", exactly(2.0 * GIB)),
                    ("sneak", exactly(GIB)),
                    ("slice", exactly(4.0 * GIB)),
                ],
            ),
        ),
        (
            &present,
            by(
                POD,
                ["train", "serve", "sneak", "slice"].map(|pod| (pod, exactly(1.0))),
            ),
        ),
        (
            &busy_balance,
            by(
                DEVICE,
                [&gpu[0], &gpu[1], &gpu[2], &slice, &spare].map(|id| (&**id, no_seconds())),
            ),
        ),
        (
            &energy_balance,
            by(DEVICE, gpu.each_ref().map(|id| (&**id, no_joules()))),
        ),
        (&smaller, small_pods()),
        (
            &free,
            by(
                DEVICE,
                [&gpu[1], &gpu[2], &spare].map(|id| (&**id, exactly(0.0))),
            ),
        ),
        (
            &reported,
            by(NODE, [(NODE_NAME, exactly(WINDOW / 2.0 / 60.0))]),
        ),
        // The simulated SMs are 80% full while the engine works.
        (
            &fullness,
            by(&["gpu_index"], ["0", "1", "3"].map(|gpu| (gpu, about(0.8)))),
        ),
        (&throttled, none()),
        (&down, none()),
        (&losses, none()),
        (&unattributed, one(about(0.2 / 1.4))),
        (
            &by_sharing,
            by(
                &["gpu_sharing"],
                [
                    ("replica", exactly(0.75)),
                    ("mig", exactly(3.0 / 7.0)),
                    ("passthrough", exactly(1.0)),
                ],
            ),
        ),
    ]);

    scene.node.sim.apply(Change::Throttled {
        gpu: 1,
        reason: Throttle::PowerCap,
        seconds: 3.0,
    });
    scene.start_transcoder();
    let encoder_hours = about(ENCODING * WINDOW / 3600.0);
    scene.prometheus.expect(&[
        (
            &throttled,
            by(
                &["gpu_index", "gpu_throttle_reason"],
                [("1 power_cap", about(3.0))],
            ),
        ),
        (&encoding, by(TEAM, [("media", encoder_hours)])),
        (&idle, only_notebook()),
        (&smaller, small_pods()),
    ]);

    scene.node.kubelet.stop();
    scene.node.sim.apply(Change::Enable(Oddity::GarbageRows));
    scene.prometheus.expect(&[
        (&down, by(&["source"], [("kubelet", 0.0..=0.99)])),
        (&losses, by(NODE, [(NODE_NAME, 1.0..=f64::MAX)])),
    ]);
}
