//! The last records of an agent without a store, which no later run can make up for.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use gpuledger_tests::otlp::{Behaviour, Export, Protocol, Receiver};
use gpuledger_tests::{Agent, Node, Row, Signal, gpus, replicas, wait_until};
use rustix::process::{Pid, kill_process_group};

use super::{BUSY, PROTOCOLS, USAGE, pushing, wait_until_billed};

/// Pods that hold a GPU, and an agent that has pushed their counters.
struct Scene {
    agent: Agent,
    receiver: Receiver,
    pods: BTreeSet<String>,
    _node: Node,
}

impl Scene {
    fn new(protocol: Protocol, pods: usize, variables: &[(&str, &str)]) -> Scene {
        let (node, receiver) = (Node::new(&gpus(1)), Receiver::new(protocol));
        let pods: BTreeSet<_> = (0..pods).map(|n| format!("p{n}")).collect();
        for (name, id) in pods.iter().zip(replicas(&node.uuid(0), pods.len())) {
            node.pod("ml", name).holds("nvidia.com/gpu", [id]).start();
        }
        let agent = pushing(&node, &receiver, &[], variables);
        for name in &pods {
            let pod = [("k8s.pod.name", name.as_str())];
            receiver.until("gpu.workload.allocated.time", &pod, |held| held > 0.0);
        }
        Scene {
            agent,
            receiver,
            pods,
            _node: node,
        }
    }

    /// Waits for the agent's end. Each record must have arrived, and each pod's counters after them all.
    #[track_caller]
    fn assert_nothing_is_lost(&self) {
        assert!(self.agent.wait().success());
        let logs = self.receiver.logs().into_iter();
        let pushed: Vec<_> = (logs.filter(|log| log.event_name == USAGE))
            .map(|log| log.attributes)
            .collect();
        assert_eq!(values(&pushed, "k8s.pod.name"), self.pods);
        assert_eq!(
            values(&pushed, "log.record.uid"),
            values(&self.agent.events(USAGE), "log.record.uid")
        );
        assert_eq!(self.agent.logged("lost"), [""; 0]);

        let exports = self.receiver.exports();
        let last_record = exports.iter().rposition(Export::is_logs).unwrap();
        let later = exports[last_record..].iter().flat_map(Export::points);
        let counted = later.filter_map(|mut point| point.labels.remove("k8s.pod.name"));
        assert_eq!(counted.collect::<BTreeSet<_>>(), self.pods);
    }
}

fn values(rows: &[Row], key: &str) -> BTreeSet<String> {
    let values = rows.iter().filter_map(|row| row[key].as_str());
    values.map(str::to_owned).collect()
}

fn check_absence(protocol: Protocol, absence: Duration) {
    let scene = Scene::new(protocol, 12, &[]);
    scene.receiver.stop();
    scene.agent.signal(Signal::TERM);
    scene.agent.wait_for_log("stopping");
    sleep(absence);
    scene.receiver.start();
    scene.assert_nothing_is_lost();
}

#[test]
fn records_outlast_a_collector_that_is_away_for_a_second() {
    check_absence(Protocol::Http, Duration::from_secs(1));
}

#[test]
fn records_outlast_a_collector_that_is_away_for_ten_seconds() {
    check_absence(Protocol::Grpc, Duration::from_secs(10));
}

#[test]
fn records_outlast_one_bad_reply() {
    for (protocol, reply) in PROTOCOLS
        .into_iter()
        .zip([Behaviour::Fail, Behaviour::Pause(1)])
    {
        let scene = Scene::new(protocol, 3, &[]);
        let mut replies = Some(reply).into_iter();
        scene.receiver.script(move |export| {
            let reply = export.is_logs().then(|| replies.next());
            reply.flatten().unwrap_or(Behaviour::Accept)
        });
        scene.agent.signal(Signal::TERM);
        scene.assert_nothing_is_lost();
        assert!(scene.receiver.exports().iter().any(|it| !it.accepted));
    }
}

#[test]
fn records_outlast_a_collector_that_refuses_everything_for_a_while() {
    let scene = Scene::new(Protocol::Grpc, 12, &[]);
    scene.receiver.behave(Behaviour::Reject);
    scene.agent.signal(Signal::TERM);
    wait_until("each record has been refused several times", || {
        let exports = scene.receiver.exports();
        exports.iter().filter(|export| export.is_logs()).count() > 4 * scene.pods.len()
    });
    scene.receiver.behave(Behaviour::Accept);
    scene.assert_nothing_is_lost();
}

#[test]
fn records_wait_for_a_slow_collector_and_the_metrics_wait_for_them() {
    let scene = Scene::new(Protocol::Grpc, 3, &[]);
    scene.receiver.script(|export| match export.is_logs() {
        true => Behaviour::Slow(Duration::from_millis(3500)),
        false => Behaviour::Accept,
    });
    scene.agent.signal(Signal::TERM);
    scene.assert_nothing_is_lost();
}

#[test]
fn a_collector_that_hangs_gets_the_whole_time_and_no_more() {
    let timeout = ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000");
    let scene = Scene::new(Protocol::Grpc, 3, &[timeout]);
    scene.receiver.behave(Behaviour::Hang);
    let stopping = Instant::now();
    scene.agent.terminate_with_loss();
    let seconds = stopping.elapsed().as_secs();
    assert!((20..30).contains(&seconds), "{seconds} s");
    scene
        .agent
        .wait_for_log("stopping without the collector's answer");
    let (log, lost) = (
        scene.agent.stderr(),
        scene.agent.records().len() - scene.receiver.records().len(),
    );
    assert!(lost > scene.pods.len());
    assert!(
        log.ends_with(&format!("stopped, and {lost} records were lost")),
        "{log}"
    );
}

#[test]
fn under_nohup_a_hangup_stops_nothing() {
    let node = Node::new(&gpus(1));
    let agent = Agent::spawn(Agent::with_nohup(node.run_command(&[]), true));
    agent.wait_until_sampling();
    agent.signal(Signal::HUP);
    agent.after(5);
    assert_eq!(agent.exit_status(), None);
}

/// A terminal that closes sends SIGHUP to the whole group.
#[test]
fn sighup_loses_nothing() {
    for is_for_the_group in [false, true] {
        let (node, receiver) = (Node::new(&gpus(1)), Receiver::new(Protocol::Grpc));
        // With samples so far apart, the last of the work is seen only at the stop.
        let mut command = node.run_command(&["--sample-interval", "2s"]);
        command.envs(receiver.variables()).process_group(0);
        let agent = Agent::spawn(Agent::with_nohup(command, false));
        agent.wait_until_sampling();
        let pod = node
            .pod("ml", "job")
            .holds("nvidia.com/gpu", [node.uuid(0)])
            .start();
        let process = pod.spawn("main");
        process.compute_ticks(0, 10);
        wait_until_billed(&agent, "job");
        process.compute_ticks(0, 10);
        match is_for_the_group {
            true => {
                kill_process_group(Pid::from_raw(agent.pid() as i32).unwrap(), Signal::HUP).unwrap()
            }
            false => agent.signal(Signal::HUP),
        }
        assert!(agent.wait().success());

        let truth = node.sim.truth().busy("job");
        let logs = receiver
            .logs()
            .into_iter()
            .filter(|log| log.event_name == USAGE);
        for records in [
            logs.map(|log| log.attributes).collect(),
            agent.events(USAGE),
        ] {
            let own = records
                .iter()
                .filter(|it| it.has(&[("k8s.pod.name", "job")]));
            let billed: f64 = own.filter_map(|record| record.get(BUSY)).sum();
            assert!(
                truth > 0.9 && (billed - truth).abs() <= truth * 0.02 + 0.05,
                "{billed} of {truth}"
            );
        }
    }
}
