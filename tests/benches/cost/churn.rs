//! Memory across 10,000 pods that each hold a GPU for one tick.

use std::collections::{BTreeMap, VecDeque};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Agent, Context, Node, Pod, Signal, replicas};

use crate::{Row, meter};

const PODS: usize = 10_000;
/// Each GPU has its own queue of pods.
const GPUS: usize = 4;
const TICK: Duration = Duration::from_millis(20);
/// How long the kubelet keeps an ended pod's log folders here.
const LOGS_KEPT: Duration = Duration::from_secs(10);
/// The default of 5 minutes would outlast the run.
const LINGER: &str = "15s";
/// Three pushes without a short pod in them show that all are forgotten.
const QUIET: Duration = Duration::from_secs(50);

/// The agent on a node with one resident pod on each GPU.
struct Churn {
    agent: Agent,
    receiver: Receiver,
    node: Node,
    /// The last value that was pushed for each pod.
    billed: BTreeMap<String, f64>,
    /// The most PSS so far, in MiB.
    highest: f64,
    /// When a short pod was last pushed.
    heard: Instant,
}

impl Churn {
    fn start() -> Self {
        let node = crate::node(GPUS as u32, TICK.as_millis() as u64);
        for gpu in 0..GPUS {
            let ids = replicas(&node.uuid(gpu), 2);
            node.kubelet.advertise("nvidia.com/gpu", &ids);
            let spec = node.pod("ml", &format!("resident-{gpu}"));
            let pod = spec.holds("nvidia.com/gpu", [&ids[0]]).start();
            pod.run(Context::on(gpu).duty(0.1));
        }
        let receiver = Receiver::new(Protocol::Grpc);
        let agent = crate::start_agent(&node, &receiver, &["--linger", LINGER]);
        sleep(Duration::from_secs(20));
        Self {
            agent,
            receiver,
            node,
            billed: BTreeMap::new(),
            highest: 0.0,
            heard: Instant::now(),
        }
    }

    fn pss(&self) -> f64 {
        meter::pss(&meter::processes(&self.agent))
    }

    fn collect(&mut self) {
        for export in self.receiver.take_exports() {
            for mut point in export.points_named(Some("gpu.workload.busy.time")) {
                let pod = point.labels.remove("k8s.pod.name");
                if pod.as_ref().is_some_and(|pod| pod.starts_with("job-")) {
                    self.heard = export.at;
                }
                self.billed.extend(pod.zip(Some(point.value)));
            }
        }
    }

    fn watch_a_second(&mut self) {
        sleep(Duration::from_secs(1));
        self.highest = self.highest.max(self.pss());
        self.collect();
    }

    fn run_pods(&mut self) {
        let node = &self.node.clone();
        thread::scope(|scope| {
            let queue = |gpu| scope.spawn(move || run_queue(node, gpu));
            let queues: Vec<_> = (0..GPUS).map(queue).collect();
            while !queues.iter().all(|queue| queue.is_finished()) {
                self.watch_a_second();
            }
        });
    }

    /// How many of the short pods were billed their one tick.
    fn exact(&self) -> usize {
        let is_one_tick = |seconds: &&f64| (*seconds / TICK.as_secs_f64() - 1.0).abs() < 0.5;
        let jobs = (0..PODS).filter_map(|n| self.billed.get(&format!("job-{n}")));
        jobs.filter(is_one_tick).count()
    }
}

pub fn measure() -> Row {
    eprintln!("Running {PODS} short pods");
    let mut churn = Churn::start();
    let (before, start) = (churn.pss(), Instant::now());
    churn.run_pods();
    let (took, end) = (start.elapsed().as_secs(), Instant::now());
    while churn.heard.elapsed() < QUIET && end.elapsed() < Duration::from_secs(600) {
        churn.watch_a_second();
    }
    let later = end.elapsed().as_secs();
    let (after, highest, exact) = (churn.pss(), churn.highest, churn.exact());
    Row {
        measure: "10,000 short pods in turn",
        result: format!(
            "{before:.1} MiB before, {highest:.1} MiB at most, and {after:.1} MiB {later} s after \
             the last; {exact} billed their tick, having run in {took} s"
        ),
        target: "108 MiB; all billed",
        is_met: highest.max(after) <= 108.0 && exact == PODS,
    }
}

/// The hardest end to an outage: the collector comes back just as the agent is told to stop.
pub fn through_outage() -> Row {
    eprintln!("Running {PODS} short pods without a collector");
    let mut churn = Churn::start();
    churn.receiver.stop();
    churn.run_pods();
    churn.receiver.start();
    let (pid, start) = (churn.agent.pid(), Instant::now());
    churn.agent.signal(Signal::TERM);
    let mut peak = 0.0;
    while churn.agent.exit_status().is_none() {
        peak = meter::peak_while_alive(pid).unwrap_or(peak);
        sleep(Duration::from_millis(20));
    }
    let took = start.elapsed().as_secs_f64();
    churn.collect();
    let (highest, exact) = (churn.highest, churn.exact());
    Row {
        measure: "The same pods while the collector is down",
        result: format!(
            "{highest:.1} MiB at most; once it is back, SIGTERM bills {exact} in {took:.0} s, with a \
             peak of {peak:.1} MiB"
        ),
        target: "123 MiB; all billed",
        is_met: highest.max(peak) <= 123.0 && exact == PODS,
    }
}

fn run_queue(node: &Node, gpu: usize) {
    let replica = &replicas(&node.uuid(gpu), 2)[1];
    let mut ended = VecDeque::<(Instant, Pod)>::new();
    for n in (gpu..PODS).step_by(GPUS) {
        let spec = node.pod("batch", &format!("job-{n}"));
        let pod = spec.holds("nvidia.com/gpu", [replica]).start();
        pod.spawn("main").compute_ticks(gpu, 1);
        pod.delete();
        ended.push_back((Instant::now(), pod));
        while let Some((_, pod)) = ended.pop_front_if(|(at, _)| at.elapsed() > LOGS_KEPT) {
            pod.remove_logs();
        }
    }
    sleep(LOGS_KEPT);
    ended.iter().for_each(|(_, pod)| pod.remove_logs());
}
