//! A busy node under Prometheus. All of its loads are steady, so any window shows the same rates.
//!
//! | Device | Pod | Team | Holds | Uses | Memory |
//! |---|---|---|---|---|---|
//! | GPU 0 | train | vision | 1/4 | 0.6 | 48 GiB |
//! | | notebook | vision | 1/4 | | |
//! | | serve | speech | 1/4 | 0.1 | 2 GiB |
//! | | sneak | speech | | 0.2 | 1 GiB |
//! | GPU 1 | no known owner | | | 0.2 | |
//! | GPU 2 | | | | | |
//! | GPU 3, 3g.40gb | slice | speech | 3/7 | 0.3 | 4 GiB |
//! | GPU 3, 1g.10gb | | | | | |
//! | Passed through | vm | vision | 1 | unknown | |
//! | An unknown claim | lost | none | | | |
//!
//! An idle GPU draws 70 W, and a busy one 600 W more. A test can add a transcoder on GPU 2.

use std::time::Duration;

use gpuledger_tests::{Agent, Change, Context, Function, MigDevice, Node, Port, gpus, replicas};

use super::server::{Prometheus, exactly, one};
use super::shorten;

pub const GIB: f64 = (1 << 30) as f64;
pub const HELD_BY_VISION: f64 = 1.5;
pub const HELD_BY_SPEECH: f64 = 0.25 + 3.0 / 7.0;
pub const ENCODING: f64 = 0.7;
pub const DECODING: f64 = 0.3;
pub const WATTS: f64 = 4.0 * 70.0 + 600.0 * 1.4;

pub struct Scene {
    pub prometheus: Prometheus,
    pub agent: Agent,
    pub port: Port,
    pub node: Node,
}

impl Scene {
    pub fn start(flags: &[&str], rules: &str) -> Option<Self> {
        let mut gpus = gpus(4);
        let slices = [
            MigDevice::new(0, 2, "3g.40gb", 40_448),
            MigDevice::new(1, 9, "1g.10gb", 9984).start(4),
        ];
        gpus[3] = gpus[3].clone().mig(slices);
        let (node, port) = (Node::new(&gpus), Port::reserve());
        let (quarters, slice) = (replicas(&node.uuid(0), 4), &gpus[3].mig_devices()[0]);
        node.kubelet.advertise("nvidia.com/gpu", &quarters);
        node.sysfs.add(&Function::passthrough("0000:5e:00.0", 40));

        let pod = |name, team| node.pod("ml", name).label("team", team);
        let train = pod("train", "vision")
            .holds("nvidia.com/gpu", &quarters[..1])
            .start();
        let serve = pod("serve", "speech")
            .holds("nvidia.com/gpu", &quarters[1..2])
            .start();
        pod("notebook", "vision")
            .holds("nvidia.com/gpu", &quarters[2..3])
            .start();
        let sneak = pod("sneak", "speech").start();
        let sliced = pod("slice", "speech")
            .holds("nvidia.com/mig-3g.40gb", [&slice.uuid])
            .start();
        pod("vm", "vision")
            .holds("nvidia.com/GP104GL_TESLA_P4", ["0000:5e:00.0"])
            .start();
        node.pod("ml", "lost")
            .claims("gpu", "gpu.nvidia.com", "gpu-99")
            .start();

        let address = port.address().to_string();
        let agent = node.run(
            &[
                &["--listen", &address, "--kube-api", "--pod-labels", "team"],
                flags,
            ]
            .concat(),
        );
        // Meanwhile the GPUs idle, and the agent learns what they draw when they do.
        // Scrapes in step with a load would see the same phase of each gauge every time.
        let prometheus = Prometheus::start(&port, Duration::from_millis(430), rules)?;

        train.run(Context::on(0).duty(0.6).memory_mib(48 << 10));
        serve.run(Context::on(0).duty(0.1).memory_mib(2 << 10));
        sneak.run(Context::on(0).duty(0.2).memory_mib(1 << 10));
        sliced.run(Context::on(3).mig(slice).duty(0.7).memory_mib(4 << 10));
        node.sim.apply(Change::Start(Context {
            lists: Vec::new(),
            charged_to: Some(0),
            memory: Some(0),
            ..Context::on(1).duty(0.2)
        }));
        Some(Self {
            prometheus,
            agent,
            port,
            node,
        })
    }

    /// Starts a pod of the team `media` that holds GPU 2 and uses only its video engines. Returns
    /// once the pod is old enough to be called idle.
    pub fn start_transcoder(&self) {
        let pod = self.node.pod("ml", "transcode").label("team", "media");
        let pod = pod.holds("nvidia.com/gpu", [self.node.uuid(2)]).start();
        pod.run(Context::on(2).video(ENCODING, DECODING));
        let earlier = r#"gpu_workload_allocation_ratio{k8s_pod_name="transcode"} offset 2h
            and gpu_workload_utilization_ratio offset 2h == 0"#;
        self.prometheus
            .expect(&[(shorten(earlier), one(exactly(1.0)))]);
    }

    /// The UUIDs of the MIG devices: the one that is held, and the free one.
    pub fn slices(&self) -> [String; 2] {
        [0, 1].map(|slot| self.node.sim.gpus()[3].mig_devices()[slot].uuid.clone())
    }
}
