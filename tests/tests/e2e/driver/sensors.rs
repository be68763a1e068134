//! The figures beside the bill: how fully a GPU works, what holds it back, and dcgm-exporter's fields.

use std::ops::RangeInclusive;

use gpuledger_tests::nvml_sim::{NVLINK_KIB, PCIE_MIB, Throttle, Wear};
use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::scrape::{Series, metrics};
use gpuledger_tests::{Driver, MIB, MigDevice, NODE_NAME, Oddity, Port, code};
use serde_json::json;

use super::*;

const THROTTLED: &str = "gpu.device.throttled.time";
const SM_ACTIVITY: &str = "gpu.device.sm.activity";

#[test]
fn sm_activity_is_there_where_gpm_is() {
    let slice = MigDevice::new(0, 2, "3g.40gb", 40_448);
    let gpus = [
        Gpu::h100(0),
        Gpu::h100(1).mig([slice.clone()]),
        Gpu::a100(2),
    ];
    let node = Node::new(&gpus);
    for load in [
        Context::on(0).duty(0.5),
        Context::on(1).mig(&slice).duty(0.25),
        Context::on(2).duty(1.0),
    ] {
        node.spawn("job", "/job.service").compute(load);
    }
    let ids = [&gpus[0].uuid, &gpus[1].mig_devices()[0].uuid];
    // The simulated SMs are 80% full while the engine works.
    let books = node
        .run(&["--interval", "1s"])
        .until("both show it", |books| {
            ids.iter().zip([0.4, 0.2]).all(|(id, truth)| {
                let found = books.device(id).and_then(|row| row.get(SM_ACTIVITY));
                found.is_some_and(|found| (found - truth).abs() < 0.001)
            })
        });
    for gpu in &gpus[1..] {
        assert_eq!(books.device(&gpu.uuid).unwrap().get(SM_ACTIVITY), None);
    }
}

#[test]
fn time_throttled_counts_by_reason_from_the_start_and_through_an_upgrade() {
    let node = Node::new(&gpus(1));
    let load = |version: &str| {
        let version = version.into();
        node.sim.apply(Change::Load(Driver {
            version,
            ..node.sim.driver()
        }))
    };
    let throttle = |reason, seconds| {
        node.sim.apply(Change::Throttled {
            gpu: 0,
            reason,
            seconds,
        })
    };
    load("575.57.08");
    throttle(Throttle::PowerCap, 1000.0);
    let agent = node.run(&[]);
    let shows = |seconds: serde_json::Value| {
        agent.until(&format!("it shows {seconds}"), |books| {
            books.devices[0][THROTTLED] == seconds
        })
    };
    // This driver has something else under the numbers of the other two reasons.
    shows(json!({"power_cap": 0, "thermal": 0, "sync_boost": 0}));
    throttle(Throttle::PowerCap, 2.5);
    throttle(Throttle::Thermal, 7.0);
    shows(json!({"power_cap": 2.5, "thermal": 7, "sync_boost": 0}));

    load("580.82.07");
    shows(
        json!({"power_cap": 2.5, "thermal": 7, "sync_boost": 0, "hw_thermal": 0, "power_brake": 0}),
    );
    throttle(Throttle::Thermal, 1.0);
    throttle(Throttle::SyncBoost, 3.0);
    throttle(Throttle::HardwareThermal, 4.0);
    throttle(Throttle::PowerBrake, 5.0);
    shows(
        json!({"power_cap": 2.5, "thermal": 8, "sync_boost": 3, "hw_thermal": 4, "power_brake": 5}),
    );
}

#[test]
fn device_series_gain_the_index_once_nvml_has_told_it() {
    let slice = MigDevice::new(0, 2, "3g.40gb", 40_448);
    let gpus = [Gpu::h100(0).minor(5), Gpu::h100(1).minor(4).mig([slice])];
    let (node, receiver) = (Node::new(&gpus), Receiver::new(Protocol::Grpc));
    let _job = Job::start(&node, 0);
    refuse(&node, &["nvmlInit_v2"], code::DRIVER_NOT_LOADED);
    let mut command = node.run_command(&[]);
    command.envs(receiver.variables());
    let _agent = Agent::spawn(command);
    let (held, first) = ("gpu.device.allocation", ("hw.id", &*gpus[0].uuid));
    receiver.until(held, &[first], |share| share == 1.0);
    assert!(
        receiver
            .points()
            .iter()
            .all(|point| !point.labels.contains_key("gpu.index"))
    );

    node.sim.apply(Change::Heal);
    receiver.until(held, &[first, ("gpu.index", "0")], |share| share == 1.0);
    let part = ("hw.id", &*gpus[1].mig_devices()[0].uuid);
    receiver.until(held, &[part, ("gpu.index", "1")], |share| share == 0.0);
    // The series without it has ended, and an account's never has it.
    receiver.take_exports();
    receiver.until(held, &[first], |share| share == 1.0);
    receiver.until("gpu.workload.allocation", &[first], |share| share == 1.0);
    for point in receiver.points().iter().filter(|point| point.has(&[first])) {
        let is_account = point.labels.contains_key("gpu.owner.kind");
        assert_eq!(
            point.labels.contains_key("gpu.index"),
            !is_account,
            "{point:?}"
        );
    }
}

/// A field's legacy name and its name in 4.9, what the first unit is in the second, and its legacy
/// values on a busy H100 and on a busy T4 in a VM.
type Expected = (&'static str, &'static str, f64, [Option<f64>; 2]);

#[rustfmt::skip]
fn expected_fields() -> [Expected; 14] {
    let mib = MIB as f64;
    let nvlink = (NVLINK_KIB[0] + NVLINK_KIB[1]) / 1000.0;
    [
        ("DEV_MEM_CLOCK", "DEV_MEMORY_CLOCK_HERTZ", 1e6, [Some(2619.0); 2]),
        ("DEV_MEMORY_TEMP", "DEV_MEMORY_TEMP_CELSIUS", 1.0, [Some(70.0), None]),
        ("DEV_MEM_COPY_UTIL", "DEV_MEMORY_UTIL_RATIO", 0.01, [Some(50.0); 2]),
        ("DEV_FB_RESERVED", "DEV_FB_RESERVED_BYTES", mib, [Some(559.0), Some(0.0)]),
        ("DEV_FB_FREE", "DEV_FB_FREE_BYTES", mib, [Some(1000.0), Some(360.0)]),
        ("DEV_PCIE_REPLAY_COUNTER", "DEV_PCIE_REPLAY_TOTAL", 1.0, [Some(7.0), Some(0.0)]),
        ("PROF_PCIE_TX_BYTES", "PROF_PCIE_TX_BYTES", 1.0, [Some(PCIE_MIB[0] * mib); 2]),
        ("PROF_PCIE_RX_BYTES", "PROF_PCIE_RX_BYTES", 1.0, [Some(PCIE_MIB[1] * mib); 2]),
        ("DEV_NVLINK_BANDWIDTH_TOTAL", "DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", 1_024_000.0, [Some(nvlink), None]),
        ("PROF_DRAM_ACTIVE", "PROF_DRAM_UTIL_RATIO", 1.0, [Some(0.3), None]),
        ("DEV_CORRECTABLE_REMAPPED_ROWS", "DEV_ROW_REMAP_CORRECTABLE_TOTAL", 1.0, [Some(3.0), None]),
        ("DEV_UNCORRECTABLE_REMAPPED_ROWS", "DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", 1.0, [Some(2.0), None]),
        ("DEV_ROW_REMAP_FAILURE", "DEV_ROW_REMAP_FAILED", 1.0, [Some(1.0), None]),
        ("DEV_VGPU_LICENSE_STATUS", "DEV_VGPU_LICENSE_STATUS", 1.0, [None, Some(1.0)]),
    ]
}

/// The H100 and the T4 of [`expected_fields`], and an agent that serves them under these names.
fn serve_two_gpus(names: &str) -> (Agent, Port, Node) {
    let h100 = Gpu {
        reserved_mib: 559,
        ..Gpu::h100(0).minor(3)
    };
    let t4 = Gpu {
        licensed: Some(true),
        ..Gpu::t4(1)
    };
    let (node, port) = (Node::new(&[h100, t4]), Port::reserve());
    for (gpu, mib) in [(0, 80_000), (1, 15_000)] {
        let pod = node
            .pod("ml", &format!("job{gpu}"))
            .holds("nvidia.com/gpu", [node.uuid(gpu)]);
        pod.start().run(Context::on(gpu).duty(1.0).memory_mib(mib));
    }
    let wear = Wear {
        pcie_replays: 7,
        correctable_remaps: 3,
        uncorrectable_remaps: 2,
        failed_remap: true,
    };
    node.sim.apply(Change::Worn { gpu: 0, wear });
    node.sim
        .apply(Change::Enable(Oddity::MistypedMemoryTemperature));
    let address = port.address().to_string();
    let agent = node.run(&[
        "--listen",
        &address,
        "--dcgm-compat",
        names,
        "--interval",
        "1s",
    ]);
    (agent, port, node)
}

fn series<'a>(page: &'a [Series], field: &str, gpu: usize) -> Option<&'a Series> {
    let name = format!("DCGM_FI_{field}");
    page.iter()
        .find(|it| it.name == name && it.labels["gpu"] == gpu.to_string())
}

/// Waits until each field has its value on each GPU, or is absent there, and returns that page.
#[track_caller]
fn wait_for_fields(agent: &Agent, port: &Port, fields: &[(&str, [Option<f64>; 2])]) -> Vec<Series> {
    let near = |truth: f64| -> RangeInclusive<f64> { truth * 0.995..=truth * 1.005 };
    let mut wrong = Vec::new();
    for _ in 0..20 {
        agent.after(1);
        let page = metrics(port.address());
        wrong.clear();
        for (gpu, (field, truths)) in [0, 1]
            .into_iter()
            .flat_map(|gpu| fields.iter().map(move |it| (gpu, it)))
        {
            match (series(&page, field, gpu).map(|it| it.value), truths[gpu]) {
                (None, None) => {}
                (Some(found), Some(truth)) if near(truth).contains(&found) => {}
                (found, truth) => {
                    wrong.push(format!("{field} of GPU {gpu}: {found:?} for {truth:?}"))
                }
            }
        }
        if wrong.is_empty() {
            return page;
        }
    }
    panic!("{wrong:#?}");
}

#[test]
fn dcgm_fields_are_there_where_nvml_has_them_and_go_when_it_refuses() {
    let (agent, port, node) = serve_two_gpus("legacy");
    let fields = expected_fields().map(|(legacy, _, _, values)| (legacy, values));
    node.sim.apply(Change::Xid {
        gpu: 0,
        code: 74,
        gpu_instance: None,
    });
    let xids = ("DEV_XID_ERRORS", [Some(74.0), Some(0.0)]);
    let page = wait_for_fields(&agent, &port, &[&fields[..], &[xids]].concat());
    assert_eq!(
        json!(series(&page, xids.0, 0).unwrap().labels),
        json!({
            "gpu": "0", "UUID": node.uuid(0), "pci_bus_id": "00000000:1A:00.0", "device": "nvidia0",
            "modelName": "NVIDIA H100 80GB HBM3", "Hostname": NODE_NAME, "DCGM_FI_DRIVER_VERSION": "580.82.07",
            "namespace": "ml", "pod": "job0", "container": "main", "err_code": "74", "err_msg": "NVLink error",
        })
    );

    let licensed = Some(false);
    node.sim.apply(Change::Plug(Gpu {
        licensed,
        ..node.sim.gpus()[1].clone()
    }));
    wait_for_fields(
        &agent,
        &port,
        &[("DEV_VGPU_LICENSE_STATUS", [None, Some(0.0)])],
    );

    let calls = [
        "nvmlDeviceGetClockInfo",
        "nvmlDeviceGetFieldValues",
        "nvmlDeviceGetGridLicensableFeatures",
        "nvmlDeviceGetPcieThroughput",
        "nvmlDeviceGetUtilizationRates",
        "nvmlGpmSampleGet",
    ];
    refuse(&node, &calls, code::NOT_SUPPORTED);
    let left = fields.map(|(field, values)| {
        (
            field,
            values.map(|it| it.filter(|_| field.contains("_FB_"))),
        )
    });
    wait_for_fields(&agent, &port, &left);
}

#[test]
fn dcgm_fields_have_the_names_and_units_of_4_9() {
    let (agent, port, _node) = serve_two_gpus("4.9");
    let fields =
        expected_fields().map(|(_, name, unit, values)| (name, values.map(|it| Some(it? * unit))));
    let capacity = (
        "DEV_FB_CAPACITY_BYTES",
        [81_559, 15_360].map(|mib| Some((mib * MIB) as f64)),
    );
    let page = wait_for_fields(&agent, &port, &[&fields[..], &[capacity]].concat());
    let labels = &series(&page, capacity.0, 1).unwrap().labels;
    assert_eq!(labels["DCGM_FI_SYSTEM_DRIVER_VERSION"], "580.82.07");
}
