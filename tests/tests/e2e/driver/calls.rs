//! Single NVML calls that are absent, refused, or answered from a capture.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;

use gpuledger_tests::{Driver, MIB, Row, code};

use super::parts::{MDEV, Mixed};
use super::*;
use crate::checks::{HELD, UNMEASURED};

/// Every call, or set of calls, that the agent can do without, and parts of the names of the facts
/// that go with it.
const CALLS: &[(&str, &[&str])] = &[
    // These two reasons have had other numbers in other versions.
    ("nvmlSystemGetDriverVersion", &["hw_thermal", "power_brake"]),
    ("nvmlErrorString", &[]),
    ("nvmlShutdown", &[]),
    // The kernel tells these three too.
    ("nvmlDeviceGetName", &[]),
    ("nvmlDeviceGetMinorNumber", &[]),
    ("nvmlDeviceGetPciInfo_v3", &[]),
    // Power stands in for the counter.
    ("nvmlDeviceGetTotalEnergyConsumption", &[]),
    (
        "nvmlDeviceGetTotalEnergyConsumption nvmlDeviceGetPowerUsage",
        &[".energy", "hw.power"],
    ),
    ("nvmlDeviceGetPowerUsage", &["hw.power"]),
    ("nvmlDeviceGetTemperature", &["hw.temperature"]),
    ("nvmlDeviceGetTotalEccErrors", &["corrected"]),
    ("nvmlDeviceGetFieldValues", &["throttled"]),
    ("nvmlDeviceGetMemoryInfo_v2", &[]),
    (
        "nvmlDeviceGetMemoryInfo nvmlDeviceGetMemoryInfo_v2",
        &[
            "whole hw.gpu.memory",
            "mig hw.gpu.memory.usage",
            "vgpu gpu.device.allocation",
            "vm gpu.workload.alloc",
        ],
    ),
    (
        "nvmlDeviceGetComputeRunningProcesses_v2 nvmlDeviceGetComputeRunningProcesses_v3",
        &[
            "job0 gpu.workload.memory",
            "job0 gpu.workload.processes",
            "sliced gpu.workload.memory.usage",
            "sliced gpu.workload.memory.peak",
            "sliced gpu.workload.processes",
        ],
    ),
    ("nvmlDeviceGetSamples", &[]),
    ("nvmlDeviceGetProcessUtilization", &[]),
    ("nvmlDeviceGetProcessesUtilizationInfo", &[]),
    ("nvmlDeviceGetUtilizationRates", &[]),
    ("nvmlDeviceGetComputeRunningProcesses_v2", &[]),
    ("nvmlDeviceGetGraphicsRunningProcesses_v2", &[]),
    ("nvmlDeviceGetMPSComputeRunningProcesses_v2", &[]),
    ("nvmlDeviceGetMigMode", &[]),
    ("nvmlDeviceGetMaxMigDeviceCount", &[]),
    ("nvmlDeviceGetGpuInstanceId", MIG_ACTIVITY),
    ("nvmlDeviceGetComputeInstanceId", &[]),
    ("nvmlDeviceGetAttributes_v2", &[]),
    ("nvmlDeviceGetGpuInstanceById", &[]),
    ("nvmlGpuInstanceGetInfo", &[]),
    ("nvmlGpmQueryDeviceSupport", GPM_ACTIVITY),
    ("nvmlGpmSampleAlloc", GPM_ACTIVITY),
    ("nvmlGpmMigSampleGet", MIG_ACTIVITY),
    ("nvmlGpmMetricsGet", GPM_ACTIVITY),
    ("nvmlDeviceGetVirtualizationMode", &[]),
    ("nvmlDeviceGetSupportedVgpus", &[]),
    ("nvmlDeviceGetActiveVgpus", VGPU_USE),
    ("nvmlGpmSampleGet", &["whole gpu.device.sm.activity"]),
    ("nvmlDeviceGetVgpuUtilization", VGPU_ACTIVITY),
    (
        "nvmlVgpuInstanceGetFbUsage",
        &[
            "vgpu hw.gpu.memory.usage",
            "vm gpu.workload.memory.usage",
            "vm gpu.workload.memory.peak",
        ],
    ),
    ("nvmlVgpuInstanceGetPlacementId", &[]),
    ("nvmlVgpuInstanceGetUUID", &[]),
    ("nvmlVgpuInstanceGetGpuInstanceId", &[]),
    ("nvmlVgpuInstanceGetType", VGPU_SIZE),
    ("nvmlVgpuTypeGetFramebufferSize", VGPU_SIZE),
    ("nvmlEventSetCreate", &["xid"]),
    ("nvmlDeviceRegisterEvents", &["xid"]),
    ("nvmlEventSetWait_v2", &["xid"]),
];
const GPM_ACTIVITY: &[&str] = &[
    "whole gpu.device.sm.activity",
    "mig gpu.device.sm.activity",
    "mig gpu.device.busy.time",
    "mig hw.gpu.utilization",
    "mig hw.gpu.task",
    "sliced gpu.workload.busy.time",
    "sliced gpu.workload.utilization",
    "sliced gpu.workload.energy",
];
const MIG_ACTIVITY: &[&str] = GPM_ACTIVITY.split_at(1).1;
const VGPU_ACTIVITY: &[&str] = &[
    "vgpu gpu.device.busy.time",
    "vgpu hw.gpu.utilization",
    "vgpu hw.gpu.task",
    "vm gpu.workload.busy.time",
    "vm gpu.workload.utilization",
    "vm gpu.workload.energy",
];
const VGPU_USE: &[&str] = &[
    "vgpu gpu.device.busy.time",
    "vgpu hw.gpu.",
    "vgpu gpu.device.allocation",
    "vm gpu.workload.alloc",
    "vm gpu.workload.busy.time",
    "vm gpu.workload.energy",
    "vm gpu.workload.memory",
    "vm gpu.workload.utilization",
];
const VGPU_SIZE: &[&str] = &[
    "vgpu hw.gpu.memory.limit",
    "vgpu gpu.device.allocation",
    "vm gpu.workload.alloc",
    "vm gpu.workload.memory.limit",
];

impl Mixed {
    /// Such as `whole hw.power`: each label, and each metric that isn't 0.
    fn facts(&self, books: &Books) -> BTreeSet<String> {
        let uuid = |gpu| self.node.uuid(gpu);
        let devices = [
            ("whole", uuid(0)),
            ("divided", uuid(1)),
            ("host", uuid(2)),
            ("mig", self.mig.clone()),
            ("vgpu", MDEV.into()),
        ];
        let devices = devices.iter().map(|(name, id)| (*name, books.device(id)));
        let pods = ["job0", "sliced", "vm"].map(|name| (name, books.pod(name)));
        let mut facts = BTreeSet::new();
        // These can be missing, and must not be wrong.
        let steady = [
            "gpu.workload.allocation",
            "gpu.workload.memory.usage",
            "gpu.workload.processes",
            "gpu.workload.utilization",
        ];
        for (name, row) in devices.chain(pods) {
            let half_held = row.and_then(|row| row.get(HELD)).map(|held| held / 2.0);
            for (key, value) in row.iter().flat_map(|Row(fields)| fields) {
                match value.as_object() {
                    Some(parts) => {
                        facts.extend(parts.keys().map(|part| format!("{name} {key} {part}")))
                    }
                    // Any pod can have a moment of it, before its device's first window.
                    None if key == UNMEASURED && value.as_f64() < half_held => {}
                    None if value.as_f64() != Some(0.0) => {
                        let figure = value.as_f64().filter(|_| steady.contains(&&**key));
                        facts.extend(figure.map(|figure| format!("{name} {key} is {figure:.2}")));
                        facts.insert(format!("{name} {key}"));
                    }
                    None => {}
                }
            }
        }
        facts
    }
}

/// The facts of a node on which nothing is wrong.
fn all_facts(healthy: &Mixed) -> BTreeSet<String> {
    let agent = healthy.node.run(&[]);
    let busy = ["job0", "sliced", "vm"].map(|pod| {
        ["energy", "utilization is 1.00", "allocated.time"]
            .map(|it| format!("{pod} gpu.workload.{it}"))
    });
    let books = agent.until("all three work", |books| {
        let facts = healthy.facts(books);
        facts.contains("whole gpu.device.sm.activity")
            && busy.as_flattened().iter().all(|fact| facts.contains(fact))
    });
    healthy.facts(&books)
}

fn check_each_call(take_away: fn(&Node, &[&str])) {
    let all = all_facts(&Mixed::new());
    let check = |&(call, lost): &(&str, &[&str])| {
        let is_lost = |fact: &str| lost.iter().any(|part| fact.contains(part));
        let mut expected: BTreeSet<_> = all.iter().filter(|fact| !is_lost(fact)).cloned().collect();
        assert!(
            lost.is_empty() || expected != all,
            "{call} would lose nothing"
        );
        // Time that is held while its use can't be told is unmeasured.
        for pod in ["job0", "sliced", "vm"] {
            let fact = |what| format!("{pod} gpu.workload.{what}.time");
            if is_lost(&fact("busy")) && !is_lost(&fact("allocated")) {
                expected.insert(fact("unmeasured"));
            }
        }
        let mixed = Mixed::new();
        take_away(&mixed.node, &call.split(' ').collect::<Vec<_>>());
        let agent = Agent::spawn(mixed.node.run_command(&[]));
        let mut tries = 0..40;
        let books = agent.until(call, |books| {
            mixed.facts(books) == expected || tries.next().is_none()
        });
        let facts = mixed.facts(&books);
        let wrong: Vec<_> = facts.symmetric_difference(&expected).collect();
        (!wrong.is_empty())
            .then(|| format!("without {call}, these are wrongly there or gone: {wrong:?}"))
    };
    let (calls, failures) = (Mutex::new(CALLS.iter()), Mutex::new(Vec::new()));
    let next = || calls.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let found: Vec<_> = std::iter::from_fn(next).filter_map(check).collect();
                failures.lock().unwrap().extend(found);
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_missing_call_costs_only_its_own_fields() {
    check_each_call(Node::install_library);
}

#[test]
fn an_unsupported_call_costs_only_its_own_fields() {
    check_each_call(|node, calls| refuse(node, calls, code::NOT_SUPPORTED));
}

#[test]
fn a_forbidden_call_costs_only_its_own_fields() {
    check_each_call(|node, calls| refuse(node, calls, code::NO_PERMISSION));
}

#[test]
fn a_capture_of_whole_mig_and_virtual_gpus_replays_to_the_same_facts() {
    let mixed = Mixed::new();
    let (node, all) = (&mixed.node, all_facts(&mixed));
    let capture = node.path("capture.jsonl");
    let mut doctor = node.command(&["doctor", "--capture-time", "3s", "--capture"]);
    doctor.arg(&capture).envs(Agent::QUICK);
    assert!(Agent::spawn(doctor).wait().success());

    // From here on, only the capture knows of any work.
    rest(node, mixed.processes());
    let replay = Some(capture);
    node.sim.apply(Change::Load(Driver {
        replay,
        ..node.sim.driver()
    }));
    let mut tries = 0..40;
    let books = Agent::spawn(node.run_command(&[])).until("it has been replayed", |books| {
        mixed.facts(books) == all || tries.next().is_none()
    });
    let facts = mixed.facts(&books);
    let wrong: Vec<_> = facts.symmetric_difference(&all).collect();
    assert!(wrong.is_empty(), "wrongly there or gone: {wrong:?}");
}

#[test]
fn without_a_call_that_names_devices_the_cause_is_logged_and_allocations_go_on() {
    for call in [
        "nvmlInit_v2",
        "nvmlDeviceGetCount_v2",
        "nvmlDeviceGetHandleByIndex_v2",
        "nvmlDeviceGetUUID",
    ] {
        for code in [None, Some(code::NOT_SUPPORTED), Some(code::NO_PERMISSION)] {
            let node = Node::new(&gpus(1));
            match code {
                Some(code) => refuse(&node, &[call], code),
                None => node.install_library(&[call]),
            }
            let job = Job::start(&node, 0);
            let agent = Agent::spawn(node.run_command(&[]));
            agent.wait_for_log("not measured");
            let books = agent.until(call, |books| job.held(books) > 0.0);
            assert_eq!(
                books.pod(&job.name).unwrap().get("gpu.workload.busy.time"),
                None
            );
            assert_eq!(agent.logged("crashed"), [""; 0]);
        }
    }
}

#[test]
fn without_any_utilization_call_busy_time_is_absent_and_memory_stays() {
    let node = Node::new(&gpus(1));
    node.install_library(&[
        "nvmlDeviceGetSamples",
        "nvmlDeviceGetProcessUtilization",
        "nvmlDeviceGetProcessesUtilizationInfo",
    ]);
    let agent = node.run(&[]);
    let job = Job::start(&node, 0);
    let busy = |books: &Books| books.devices[0].get("gpu.device.busy.time");
    agent.until("the current rate stands in", |books| {
        busy(books) > Some(0.3)
    });

    node.sim.apply(Change::fail_call(
        "nvmlDeviceGetUtilizationRates",
        Fault::Code(code::NOT_SUPPORTED),
    ));
    let books = agent.until("utilization goes", |books| {
        books.devices[0].get("hw.gpu.utilization").is_none()
    });
    let row = books.pod(&job.name).unwrap();
    assert_eq!(
        row.get("gpu.workload.memory.usage"),
        Some((512 * MIB) as f64)
    );
    assert!(has_status(&books, &node.uuid(0), "ok"));
}
