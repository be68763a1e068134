//! Volcano's memory tokens, of which the kubelet lists one for each MiB.

use gpuledger_tests::Context;
use gpuledger_tests::otlp::{Protocol, Receiver};

use crate::{Row, steady};

const GPUS: usize = 8;
const TOKENS: usize = 80_000;
/// On each GPU. Together they hold half of its tokens.
const PODS: usize = 4;
const RESOURCE: &str = "volcano.sh/vgpu-memory";

pub fn measure() -> Row {
    eprintln!("Measuring memory tokens");
    let node = crate::node(GPUS as u32, 200);
    for gpu in 0..GPUS {
        let uuid = node.uuid(gpu);
        let ids: Vec<_> = (0..TOKENS).map(|n| format!("{uuid}-memory-{n}")).collect();
        node.kubelet.advertise(RESOURCE, &ids);
        for (n, held) in ids.chunks(TOKENS / PODS / 2).take(PODS).enumerate() {
            let spec = node.pod("ml", &format!("serve-{gpu}-{n}"));
            spec.holds(RESOURCE, held)
                .start()
                .run(Context::on(gpu).duty(0.2));
        }
    }
    let receiver = Receiver::new(Protocol::Grpc);
    let agent = crate::start_agent(&node, &receiver, &[]);
    steady::warm_up(&receiver);
    let cost = steady::measure(&agent, &receiver, GPUS * PODS, || ());
    let peak = crate::meter::peak(&crate::meter::processes(&agent));
    Row {
        measure: "640,000 Volcano tokens, half of them held",
        result: format!(
            "{:.2}% of a core, {:.1} MiB; {peak:.1} MiB at the peak",
            cost.cpu_percent, cost.pss
        ),
        target: "2.2% of a core; 109 MiB at the peak",
        is_met: cost.cpu_percent <= 2.2 && peak <= 109.0,
    }
}
