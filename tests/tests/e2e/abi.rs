//! The simulated library, read through NVIDIA's own Python binding.

use std::process::Command;
use std::time::Duration;

use gpuledger_tests::nvml_sim::{Throttle, Wear};
use gpuledger_tests::{
    Change, Context, Gpu, List, MigDevice, Node, Vgpu, binaries, skip, wait_until,
};

#[test]
fn nvidias_binding_reads_what_was_simulated() {
    let python = ["python-nvml", "python3"].into_iter().find_map(|name| {
        let python = binaries::tool(name)?;
        let import = Command::new(&python).args(["-c", "import pynvml"]).output();
        import.ok()?.status.success().then_some(python)
    });
    let Some(python) = python else {
        return skip("needs Python with nvidia-ml-py");
    };
    let mig = MigDevice::new(2, 9, "2c.3g.40gb", 40_448);
    let mig = mig.compute_instance(1).start(4);
    let vgpu = Vgpu {
        id: 3_251_634,
        mdev: Some("d2871d5b-5b34-4335-952d-6905798683dc".into()),
        kind: "GRID P4-1Q".into(),
        type_id: 63,
        memory_mib: 1024,
        ..Vgpu::default()
    };
    let tick = Duration::from_millis(10);
    let node = Node::new(&[
        Gpu {
            reserved_mib: 500,
            licensed: Some(true),
            ..Gpu::h100(0).minor(3).tick(tick)
        },
        Gpu::h100(1).mig([mig.clone()]),
        Gpu::a100(2).tick(tick).vgpus([vgpu.clone()]),
    ]);
    let graphics = Context {
        lists: vec![List::Graphics, List::Mps],
        memory: None,
        ..Context::on(0).pid(102).duty(0.25)
    };
    for context in [
        Context::on(0).pid(101).duty(0.75).memory_mib(300).tag("a"),
        graphics.video(0.5, 0.25),
        Context::on(1).pid(103).mig(&mig).duty(0.75).memory_mib(200),
        Context::on(2)
            .pid(104)
            .vgpu(vgpu.id)
            .duty(1.0)
            .memory_mib(100),
    ] {
        node.sim.apply(Change::Start(context));
    }
    node.sim.apply(Change::Ecc {
        gpu: 0,
        corrected: 5,
        uncorrected: 2,
    });
    let reasons = [
        Throttle::PowerCap,
        Throttle::Thermal,
        Throttle::SyncBoost,
        Throttle::HardwareThermal,
        Throttle::PowerBrake,
    ];
    for (reason, seconds) in reasons.into_iter().zip([11.0, 12.0, 13.0, 14.0, 15.0]) {
        node.sim.apply(Change::Throttled {
            gpu: 0,
            reason,
            seconds,
        });
    }
    let wear = Wear {
        pcie_replays: 7,
        correctable_remaps: 3,
        uncorrectable_remaps: 2,
        failed_remap: true,
    };
    node.sim.apply(Change::Worn { gpu: 0, wear });
    wait_until("the last second was all work", || node.sim.ticks("a") > 80);

    let mut check = Command::new(python);
    check.args(["-c", include_str!("abi.py")]);
    check.env("LD_LIBRARY_PATH", node.path("usr/lib64"));
    let mut check = check.stderr(std::process::Stdio::piped()).spawn().unwrap();
    // An event set gets only the XIDs that come after its creation.
    wait_until("the check ends", || {
        node.sim.apply(Change::Xid {
            gpu: 1,
            code: 79,
            gpu_instance: Some(9),
        });
        check.try_wait().unwrap().is_some()
    });
    let output = check.wait_with_output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
}
