//! Memory when the table of accounts is full, with the sinks that the chart can turn on.

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Port, replicas, scrape};

use crate::{Row, meter};

/// With a replica of each of 8 GPUs, these are more owners than there is room for.
const PODS: usize = 2500;

pub fn measure() -> Row {
    eprintln!("Filling the table of accounts");
    let (node, receiver) = (crate::node(8, 200), Receiver::new(Protocol::Grpc));
    let ids: Vec<_> = (0..8).map(|gpu| replicas(&node.uuid(gpu), PODS)).collect();
    node.kubelet.advertise("nvidia.com/gpu", ids.concat());
    for n in 0..PODS {
        let pod = node.pod("ml", &format!("pod-{n}"));
        pod.holds("nvidia.com/gpu", ids.iter().map(|ids| &ids[n]))
            .start();
    }
    let address = Port::reserve().address();
    let folder = node
        .path("var/lib/gpuledger")
        .to_string_lossy()
        .into_owned();
    let args = [
        "--listen",
        &address.to_string(),
        "--dcgm-compat",
        "4.9",
        "--state-dir",
        &folder,
    ];
    let agent = crate::start_agent(&node, &receiver, &args);
    for _ in 0..3 {
        receiver.take_exports();
        receiver.until("gpuledger.caps.exceeded", &[], |count| count > 0.0);
        let page = scrape::request(address, "GET", "/metrics");
        assert!(
            page.is_some_and(|(status, _)| status == 200),
            "the scrape failed"
        );
    }
    let peak = meter::peak(&meter::processes(&agent));
    Row {
        measure: "A full table of 12,288 accounts, stored, pushed and scraped",
        result: format!("{peak:.0} MiB at its peak"),
        target: "226 MiB, which leaves 30 of the chart's limit to a real driver",
        is_met: peak <= 226.0,
    }
}
