//! How often the agent calls the driver, as the simulated library counts it.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Change, Context, Driver, Gpu, MigDevice, Node, Port, gpus};

use crate::{Row, steady};

pub fn measure() -> Row {
    eprintln!("Counting calls into the driver");
    let tick = |gpu: Gpu| gpu.tick(Duration::from_millis(200));
    let whole: Vec<_> = gpus(8).into_iter().map(tick).collect();
    let parts = (0..7).map(|n| MigDevice::new(n, n + 7, "1g.10gb", 9984).start(n));
    let divided = [whole[0].clone().mig(parts)];
    let nodes = [&whole[..], &whole[..1], &divided];
    let counts = thread::scope(|scope| {
        let counts =
            [false, true].map(|dcgm| nodes.map(|gpus| scope.spawn(move || count(gpus, dcgm))));
        counts.map(|counts| counts.map(|count| count.join().expect("the count failed")))
    });
    let [[eight, one, mig], [dcgm_eight, dcgm_one, dcgm_mig]] = counts;
    Row {
        measure: "Calls into the driver for each GPU and second",
        result: format!(
            "{eight:.1} with 8 GPUs, {one:.1} with one, {mig:.1} with 7 MIG devices; \
             {dcgm_eight:.1}, {dcgm_one:.1} and {dcgm_mig:.1} with `--dcgm-compat`"
        ),
        target: "6",
        is_met: counts.as_flattened().iter().all(|&count| count <= 6.0),
    }
}

/// Each device has a busy pod.
fn count(gpus: &[Gpu], dcgm: bool) -> f64 {
    let (node, receiver) = (Node::new(gpus), Receiver::new(Protocol::Grpc));
    let log = node.path("calls");
    node.sim.apply(Change::Load(Driver {
        call_log: Some(log.clone()),
        ..node.sim.driver()
    }));
    let mut loads = Vec::new();
    for (index, gpu) in gpus.iter().enumerate() {
        let (load, parts) = (|| Context::on(index).duty(0.5), gpu.mig_devices());
        loads.extend(parts.iter().map(|mig| (&mig.uuid, load().mig(mig))));
        loads.extend(parts.is_empty().then(|| (&gpu.uuid, load())));
    }
    for (n, (id, load)) in loads.iter().enumerate() {
        let pod = node
            .pod("ml", &format!("train-{n}"))
            .holds("nvidia.com/gpu", [id]);
        pod.start().run(load.clone());
    }
    let port = Port::reserve();
    let flags = [
        "--listen",
        &port.address().to_string(),
        "--dcgm-compat",
        "legacy",
    ];
    let agent = crate::start_agent(&node, &receiver, if dcgm { &flags } else { &[] });
    steady::warm_up(&receiver);
    let calls = || {
        let log = fs::read_to_string(&log).expect("no call was logged");
        log.lines().count()
    };
    let (before, start) = (calls(), Instant::now());
    steady::measure(&agent, &receiver, loads.len(), || ());
    (calls() - before) as f64 / start.elapsed().as_secs_f64() / gpus.len() as f64
}
