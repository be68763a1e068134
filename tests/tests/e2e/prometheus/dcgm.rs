//! `--dcgm-compat`, under the queries of those who read dcgm-exporter. The readers do not run.

use std::time::Duration;

use gpuledger_tests::{Agent, Context, Gpu, MigDevice, Node, Port, gpus};

use super::scene::{GIB, Scene, WATTS};
use super::server::{Prometheus, about, by, exactly, none, one};

const POD: &[&str] = &["pod"];
const GPU_AND_POD: &[&str] = &["gpu", "pod"];

#[test]
fn opencost_dashboard_12239_and_keda_get_their_rows() {
    // A second's worth of ticks, so that a gauge can show a tenth.
    let flags = ["--dcgm-compat", "legacy", "--interval", "2s"];
    let Some(scene) = Scene::start(&flags, "") else {
        return;
    };
    let gpus = |range: fn() -> _| by(&["gpu"], ["0", "1", "2", "3"].map(|gpu| (gpu, range())));
    let device = |pod| format!("{pod} nvidia0 NVIDIA H100 80GB HBM3 {}", scene.node.uuid(0));

    let opencost = [
        (
            r#"avg(avg_over_time(DCGM_FI_PROF_GR_ENGINE_ACTIVE{container!=""}[8s])) by (container, pod, namespace, cluster_id)"#,
            by(
                POD,
                [
                    ("train", about(0.6)),
                    ("serve", about(0.1)),
                    ("sneak", about(0.2)),
                    ("notebook", exactly(0.0)),
                    ("slice", about(0.7)),
                ],
            ),
        ),
        (
            r#"max(max_over_time(DCGM_FI_PROF_GR_ENGINE_ACTIVE{container!=""}[8s])) by (container, pod, namespace, cluster_id)"#,
            by(
                POD,
                [
                    ("train", 0.55..=0.7),
                    ("serve", 0.08..=0.2),
                    ("sneak", 0.15..=0.3),
                    ("notebook", exactly(0.0)),
                    ("slice", about(0.7)),
                ],
            ),
        ),
        (
            r#"avg(avg_over_time(DCGM_FI_DEV_DEC_UTIL{container!=""}[8s])) by (container, pod, namespace, device, modelName, UUID)"#,
            by(
                &["pod", "device", "modelName", "UUID"],
                ["train", "serve", "sneak", "notebook"]
                    .map(device)
                    .each_ref()
                    .map(|row| (&**row, 0.0..=20.0)),
            ),
        ),
    ];
    scene.prometheus.expect(&opencost);

    let select = |field| {
        format!(
            r#"DCGM_FI_{field}{{instance=~"{}", gpu=~"0|1|2|3"}}"#,
            scene.port.address()
        )
    };
    let mib = |gib: f64| exactly(gib * 1024.0);
    let activity = |scale: f64| {
        let part = |busy: f64| (busy - 0.03) * scale..=(busy + 0.03) * scale;
        let rows = [
            ("0 train", 0.6),
            ("0 serve", 0.1),
            ("0 sneak", 0.2),
            ("0 notebook", 0.0),
            ("1", 0.2),
            ("2", 0.0),
        ];
        by(GPU_AND_POD, rows.map(|(row, busy)| (row, part(busy))))
    };
    let dashboard = [
        // Its variables list the labels of this one.
        (select("DEV_GPU_TEMP"), gpus(|| 35.0..=65.0)),
        (format!("avg({})", select("DEV_GPU_TEMP")), one(35.0..=65.0)),
        (select("DEV_POWER_USAGE"), gpus(|| 70.0..=670.0)),
        (
            format!("sum({})", select("DEV_POWER_USAGE")),
            one(about(WATTS)),
        ),
        (
            format!("{} * 1000000", select("DEV_SM_CLOCK")),
            gpus(|| exactly(1.98e9)),
        ),
        (select("DEV_GPU_UTIL"), activity(100.0)),
        (
            select("PROF_PIPE_TENSOR_ACTIVE")
                + r#" unless {gpu="3", __name__="DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"}"#,
            activity(0.5),
        ),
        (
            select("DEV_FB_USED") + " > 0",
            by(
                POD,
                [
                    ("train", mib(48.0)),
                    ("serve", mib(2.0)),
                    ("sneak", mib(1.0)),
                    ("slice", mib(4.0)),
                ],
            ),
        ),
    ];
    scene.prometheus.expect(&dashboard);

    // KEDA's Prometheus trigger needs a single row.
    let keda = r#"avg(avg_over_time(DCGM_FI_DEV_GPU_UTIL{namespace="ml", pod=~"train.*"}[8s]))"#;
    let sum = r#"sum(DCGM_FI_DEV_GPU_UTIL{gpu="0"})"#;
    // The shared GPU is busy, and all of that is its pods', so it has no series at 0 without one.
    let idle = by(
        GPU_AND_POD,
        [("0 notebook", exactly(0.0)), ("2", exactly(0.0))],
    );
    scene.prometheus.expect(&[
        (keda, one(about(60.0))),
        (sum, one(about(90.0))),
        ("DCGM_FI_DEV_GPU_UTIL == 0", idle),
    ]);
}

/// Four GPUs and a MIG device. Each pod holds its device whole, and GPU 3 is free.
fn whole_devices() -> Option<(Prometheus, Agent, Node)> {
    let reserving = |gpu| Gpu {
        reserved_mib: 559,
        ..gpu
    };
    let mut gpus: Vec<_> = gpus(5).into_iter().map(reserving).collect();
    gpus[4] = gpus[4]
        .clone()
        .mig([MigDevice::new(0, 2, "3g.40gb", 40_448)]);
    let (node, port, slice) = (Node::new(&gpus), Port::reserve(), &gpus[4].mig_devices()[0]);
    for (name, id, load) in [
        (
            "full",
            &gpus[0].uuid,
            Context::on(0).duty(1.0).memory_mib(81_000),
        ),
        (
            "half",
            &gpus[1].uuid,
            Context::on(1).duty(0.4).memory_mib(40_000),
        ),
        ("idle", &gpus[2].uuid, Context::on(2).memory_mib(8100)),
        (
            "slice",
            &slice.uuid,
            Context::on(4).mig(slice).duty(0.7).memory_mib(10_112),
        ),
    ] {
        node.pod("ml", name)
            .holds("nvidia.com/gpu", [id])
            .start()
            .run(load);
    }
    // What the host uses of a held GPU makes no second series either.
    node.spawn("render", "/system.slice/render.service")
        .compute(Context::on(1).duty(0.1).memory_mib(500));
    let address = port.address().to_string();
    let agent = node.run(&[
        "--listen",
        &address,
        "--dcgm-compat",
        "legacy",
        "--interval",
        "2s",
    ]);
    let prometheus = Prometheus::start(&port, Duration::from_millis(500), "")?;
    Some((prometheus, agent, node))
}

#[test]
fn a_device_that_one_pod_holds_has_one_series_for_each_field() {
    let Some((prometheus, _agent, _node)) = whole_devices() else {
        return;
    };
    let fullness = [
        ("0 full", 1.0),
        ("1 half", 0.5),
        ("2 idle", 0.1),
        ("3", 0.0),
        ("4 slice", 0.25),
    ];
    let fullness = by(
        GPU_AND_POD,
        fullness.map(|(row, part)| (row, exactly(part))),
    );
    // Of the default 25, the licence is absent outside a VM.
    let whole = || exactly(24.0);
    let counts = [
        ("0 full", whole()),
        ("1 half", whole()),
        ("2 idle", whole()),
        ("3", whole()),
        // A MIG device has its memory and its three activities. The rest is its GPU's, less the
        // four utilizations.
        ("4 slice", exactly(6.0)),
        ("4", exactly(14.0)),
    ];
    prometheus.expect(&[
        ("avg(DCGM_FI_DEV_GPU_UTIL)", one(36.0..=39.0)),
        (
            "DCGM_FI_DEV_FB_USED / (DCGM_FI_DEV_FB_USED + DCGM_FI_DEV_FB_FREE)",
            fullness,
        ),
        (
            "DCGM_FI_DEV_GPU_UTIL == 0",
            by(GPU_AND_POD, [("2 idle", exactly(0.0)), ("3", exactly(0.0))]),
        ),
        (
            r#"count by (gpu, pod) ({__name__=~"DCGM_.*"})"#,
            by(GPU_AND_POD, counts),
        ),
        (
            r#"DCGM_FI_DEV_POWER_USAGE{pod="full"}"#,
            one(exactly(670.0)),
        ),
    ]);
    // An empty answer tells something only now that every series is there.
    let twice = r#"count by (__name__, gpu, GPU_I_ID) ({__name__=~"DCGM_.*"}) > 1"#;
    prometheus.expect(&[(twice, none())]);
}

#[test]
fn the_names_of_4_9_have_base_units() {
    let Some(scene) = Scene::start(&["--dcgm-compat", "4.9", "--interval", "2s"], "") else {
        return;
    };
    scene.prometheus.expect(&[
        (
            r#"DCGM_FI_DEV_GPU_UTIL_RATIO{pod="train", hostname="test-node"}"#,
            one(about(0.6)),
        ),
        ("sum(DCGM_FI_DEV_FB_USED_BYTES)", one(exactly(55.0 * GIB))),
        ("sum(DCGM_FI_DEV_BOARD_POWER_WATTS)", one(about(WATTS))),
        (
            "sum(rate(DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL[8s]))",
            one(about(WATTS)),
        ),
    ]);
}
