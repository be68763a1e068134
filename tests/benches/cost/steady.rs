//! CPU and memory on a node of 8 GPUs whose pods are all busy.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use gpuledger_tests::otlp::{Export, MAX_REQUEST_BYTES, Protocol, Receiver};
use gpuledger_tests::{Agent, Context, Node, Port, replicas, wait_until};

use crate::Row;
use crate::meter::{self, CpuMeter};

const GPUS: usize = 8;
/// The agent's default `--interval`.
const INTERVAL: Duration = Duration::from_secs(15);
/// A measurement lasts this many intervals, so it holds as many pushes.
const INTERVALS: u32 = 4;
/// Two measurements of the same load differ by up to this factor.
pub const NOISE: f64 = 1.15;

/// One measurement of the agent.
#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu_percent: f64,
    /// The highest that was read, in MiB.
    pub pss: f64,
    largest_request: usize,
}

/// Ends a process that the benchmark started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

pub fn busy_node(pods: usize) -> Node {
    let node = crate::node(GPUS as u32, 200);
    let each = pods.div_ceil(GPUS);
    let ids: Vec<_> = (0..GPUS).map(|n| replicas(&node.uuid(n), each)).collect();
    node.kubelet.advertise("nvidia.com/gpu", ids.concat());
    for n in 0..pods {
        let (gpu, spec) = (n % GPUS, node.pod("ml", &format!("train-{n}")));
        let pod = spec.holds("nvidia.com/gpu", [&ids[gpu][n / GPUS]]).start();
        pod.run(Context::on(gpu).duty(1.0 / each as f64).memory_mib(256));
    }
    node
}

/// Waits out the start, and stops half-way between two pushes.
pub fn warm_up(receiver: &Receiver) {
    sleep(INTERVAL + INTERVAL / 2);
    receiver.take_exports();
}

/// `each_interval` runs beside the agent. An agent that did less than its job would look cheap, so
/// this also checks that every pod was billed.
pub fn measure(agent: &Agent, receiver: &Receiver, pods: usize, each_interval: impl Fn()) -> Cost {
    let pids = meter::processes(agent);
    let (cpu, mut pss) = (CpuMeter::start(pids.clone()), 0.0_f64);
    let start = std::time::Instant::now();
    for second in 1..=INTERVAL.as_secs() as u32 * INTERVALS {
        sleep(Duration::from_secs(second.into()).saturating_sub(start.elapsed()));
        pss = pss.max(meter::pss(&pids));
        if second.is_multiple_of(INTERVAL.as_secs() as u32) {
            each_interval();
        }
    }
    let cpu_percent = cpu.percent();
    assert_eq!(meter::processes(agent), pids, "a worker came or went");

    let exports = receiver.take_exports();
    let busy = |export: &Export| export.points_named(Some("gpu.workload.busy.time"));
    let billed = exports.iter().flat_map(busy).filter(|it| it.value > 0.0);
    let billed = billed.filter_map(|mut point| point.labels.remove("k8s.pod.name"));
    assert_eq!(billed.collect::<BTreeSet<_>>().len(), pods, "pods billed");
    Cost {
        cpu_percent,
        pss,
        largest_request: exports.iter().map(Export::bytes).max().unwrap_or(0),
    }
}

pub fn hundred_pods(peer: Option<&Path>, with_unrelated: bool) -> (Vec<Row>, Cost) {
    eprintln!("Measuring 100 pods");
    let (node, receiver) = (busy_node(100), Receiver::new(Protocol::Grpc));
    let peer = peer.map(|program| Peer::start(program, &node));
    let agent = crate::start_agent(&node, &receiver, &[]);
    let peak = meter::peak(&meter::processes(&agent));
    warm_up(&receiver);

    let peer_cpu = peer.as_ref().map(|peer| CpuMeter::start(vec![peer.pid()]));
    let scrape = || peer.iter().for_each(Peer::scrape);
    let cost = measure(&agent, &receiver, 100, scrape);
    let mut rows = Vec::new();
    if let Some((peer, cpu)) = peer.as_ref().zip(peer_cpu) {
        rows.extend(against_peer(cost, cpu.percent(), meter::pss(&[peer.pid()])));
        rows.push(Row {
            measure: "Peak memory at start",
            result: format!("{peak:.1} MiB"),
            target: "48 MiB",
            is_met: peak <= 48.0,
        });
    }
    if with_unrelated {
        eprintln!("Measuring with 5,000 unrelated processes");
        let _unrelated = unrelated_processes(5000);
        let crowded = measure(&agent, &receiver, 100, scrape).cpu_percent;
        let before = cost.cpu_percent;
        rows.push(Row {
            measure: "CPU with 5,000 unrelated processes",
            result: format!("{crowded:.3}%, against {before:.3}% without"),
            target: "No rise beyond noise (15%)",
            is_met: crowded <= before * NOISE,
        });
    }
    (rows, cost)
}

fn against_peer(cost: Cost, peer_cpu: f64, peer_pss: f64) -> [Row; 2] {
    let (cpu, pss) = (cost.cpu_percent, cost.pss);
    let ratio = peer_cpu / cpu;
    [
        Row {
            measure: "CPU with 8 GPUs and 100 busy pods",
            result: format!(
                "{cpu:.3}% of a core; the peer {peer_cpu:.2}%, {ratio:.1} times as much"
            ),
            target: "1/20 of the peer's",
            is_met: ratio >= 20.0,
        },
        Row {
            measure: "Memory there (PSS)",
            result: format!("{pss:.1} MiB; the peer {peer_pss:.1} MiB"),
            target: "The peer's, and 25 MiB",
            is_met: pss < peer_pss && pss <= 25.0,
        },
    ]
}

pub fn thousand_pods(hundred: Cost) -> Vec<Row> {
    eprintln!("Measuring 1,000 pods");
    let (node, receiver) = (busy_node(1000), Receiver::new(Protocol::Grpc));
    let agent = crate::start_agent(&node, &receiver, &[]);
    warm_up(&receiver);
    let cost = measure(&agent, &receiver, 1000, || ());
    let (cpu, pss) = (cost.cpu_percent, cost.pss);
    let (ratio, request) = (cpu / hundred.cpu_percent, cost.largest_request / 1024);
    vec![Row {
        measure: "1,000 busy pods",
        result: format!(
            "{cpu:.3}% of a core ({ratio:.1} times), {pss:.1} MiB, largest request {request} KiB"
        ),
        target: "8 times the CPU, 63 MiB, 4 MiB",
        is_met: ratio <= 8.0 && pss <= 63.0 && cost.largest_request <= MAX_REQUEST_BYTES,
    }]
}

/// They hold only a pipe, as `/dev/null` stands for a GPU on this node. They end when it closes.
fn unrelated_processes(count: usize) -> (std::io::PipeWriter, Vec<Running>) {
    let (reader, writer) = std::io::pipe().expect("can't make a pipe");
    let end = || reader.try_clone().expect("can't share the pipe");
    let start = |_| {
        let mut cat = Command::new("cat");
        let cat = cat.stdin(end()).stdout(end()).stderr(end()).spawn();
        Running(cat.expect("can't start cat"))
    };
    (writer, (0..count).map(start).collect())
}

/// nvitop-exporter, reading the same simulated driver each second.
struct Peer {
    process: Running,
    address: String,
}

impl Peer {
    fn start(program: &Path, node: &Node) -> Self {
        let address = Port::reserve().address().to_string();
        let (host, port) = address.rsplit_once(':').expect("it has a port");
        let mut command = Command::new(program);
        command.args(["--interval", "1", "--bind-address", host, "--port", port]);
        command.env("LD_LIBRARY_PATH", node.path("usr/lib64"));
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let process = Running(child.expect("can't start nvitop-exporter"));
        let peer = Self { process, address };
        wait_until("the peer exports the processes", || peer.has_processes());
        peer
    }

    fn pid(&self) -> u32 {
        self.process.0.id()
    }

    fn scrape(&self) {
        assert!(self.has_processes(), "the peer lost the processes");
    }

    fn has_processes(&self) -> bool {
        let mut page = String::new();
        let fetched = TcpStream::connect(&self.address).and_then(|mut stream| {
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut page)
        });
        fetched.is_ok() && page.matches("\nprocess_gpu_memory_MiB{").count() == 100
    }
}
