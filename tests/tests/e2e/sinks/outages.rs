//! A collector that is down, hangs, throttles or rejects.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use gpuledger_tests::otlp::{Behaviour, Protocol, Receiver};
use gpuledger_tests::{Agent, Books, Node, gpus, replicas, wait_for, wait_until};

use super::{BUSY, PROTOCOLS, USAGE, busy_pod, pushing, wait_until_billed};

/// A job begins and ends during an outage that outlasts `--linger`. `None` is no collector at all.
fn check_outage(protocol: Protocol, behaviour: Option<Behaviour>) {
    let node = Node::new(&gpus(2));
    busy_pod(&node, "steady", 1);
    let receiver = Receiver::new(protocol);
    let agent = pushing(
        &node,
        &receiver,
        &["--linger", "100ms"],
        &[("OTEL_EXPORTER_OTLP_TIMEOUT", "2000")],
    );
    let (job, steady) = ([("k8s.pod.name", "job")], [("k8s.pod.name", "steady")]);
    receiver.until(BUSY, &steady, |busy| busy > 0.0);
    match behaviour {
        Some(behaviour) => receiver.behave(behaviour),
        None => receiver.stop(),
    }

    let pod = busy_pod(&node, "job", 0);
    wait_until_billed(&agent, "job");
    pod.delete();
    let record = wait_for("the job ends", || {
        agent
            .events(USAGE)
            .into_iter()
            .find(|record| record.has(&job))
    });
    let truth = node.sim.truth().busy("job");
    assert!(
        (record.number(BUSY) - truth).abs() <= truth * 0.02 + 0.05,
        "{record:?}, {truth}"
    );
    agent.wait_for_log("can't push");
    let before = agent.after(1);
    let books = agent.after(3);
    assert!(
        books.pod("job").is_some(),
        "it was forgotten without a receipt"
    );
    assert!(
        books.sum(BUSY, &steady) > before.sum(BUSY, &steady),
        "sampling has stopped"
    );
    assert!(books.agent.number("gpuledger.exports.failed") > 0.0);
    assert_eq!(agent.logged("can't push").len(), 1);

    match behaviour {
        Some(_) => receiver.behave(Behaviour::Accept),
        None => receiver.start(),
    }
    agent.until("the job is forgotten", |books| books.pod("job").is_none());
    agent.terminate();
    let values = receiver.values(BUSY, &job);
    assert_eq!(values[0], 0.0);
    assert!(
        (values[values.len() - 1] - record.number(BUSY)).abs() < 1e-9,
        "{values:?}"
    );
    assert!(receiver.values(BUSY, &steady).is_sorted());

    let tries = receiver
        .exports()
        .into_iter()
        .flat_map(|export| export.logs());
    let tries = tries.filter(|log| log.event_name == USAGE && log.attributes.has(&job));
    let ids: BTreeSet<_> = tries
        .map(|log| log.attributes.text("log.record.uid").to_owned())
        .collect();
    assert_eq!(ids, [record.text("log.record.uid").to_owned()].into());
    let accepted = receiver
        .logs()
        .into_iter()
        .filter(|log| log.event_name == USAGE && log.attributes.has(&job));
    assert_eq!(accepted.count(), 1);
}

macro_rules! outages {
    ($($name:ident: $protocol:ident, $behaviour:expr;)*) => {$(
        #[test]
        fn $name() {
            check_outage(Protocol::$protocol, $behaviour);
        }
    )*};
}

outages! {
    a_job_is_billed_after_grpc_was_down: Grpc, None;
    a_job_is_billed_after_http_was_down: Http, None;
    a_job_is_billed_after_grpc_hung: Grpc, Some(Behaviour::Hang);
    a_job_is_billed_after_http_hung: Http, Some(Behaviour::Hang);
    a_job_is_billed_after_grpc_throttled: Grpc, Some(Behaviour::Throttle);
    a_job_is_billed_after_http_throttled: Http, Some(Behaviour::Throttle);
    a_job_is_billed_after_grpc_rejected: Grpc, Some(Behaviour::Reject);
    a_job_is_billed_after_http_rejected: Http, Some(Behaviour::Reject);
    a_job_is_billed_after_grpc_denied: Grpc, Some(Behaviour::Deny);
    a_job_is_billed_after_http_failed: Http, Some(Behaviour::Fail);
}

/// Starts so many idle pods, and ends them once they have been billed.
fn come_and_go(node: &Node, agent: &Agent, count: usize) {
    let ids = replicas(&node.uuid(0), count);
    let start = |(n, id)| {
        node.pod("ml", &format!("p{n}"))
            .holds("nvidia.com/gpu", [id])
            .start()
    };
    let pods: Vec<_> = ids.iter().enumerate().map(start).collect();
    let holding = |books: &Books| {
        let holds = |row: &&gpuledger_tests::Row| row.get("gpu.workload.allocation") > Some(0.0);
        books.accounts.iter().filter(holds).count()
    };
    agent.until("all hold the GPU", |books| holding(books) == count);
    pods.iter().for_each(|pod| pod.delete());
    wait_until("all have ended", || {
        agent
            .stdout()
            .matches(r#""event.name":"gpu.workload.usage""#)
            .count()
            >= count
    });
}

#[test]
fn a_proxy_that_answers_404_for_a_collector_loses_no_usage_record() {
    let node = Node::new(&gpus(1));
    let receiver = Receiver::new(Protocol::Http);
    receiver.behave(Behaviour::NotFound);
    let agent = pushing(&node, &receiver, &["--interval", "1s"], &[]);
    come_and_go(&node, &agent, 300);
    agent.after(2);
    receiver.behave(Behaviour::Accept);
    wait_until("every record arrives", || {
        let logs = receiver.logs().into_iter();
        logs.filter(|log| log.attributes.has(&[("gpu.owner.kind", "pod")]))
            .count()
            == 300
    });
}

#[test]
fn no_collector_at_the_start_is_one_line_and_the_rest_goes_on() {
    for protocol in PROTOCOLS {
        let node = Node::new(&gpus(1));
        busy_pod(&node, "train", 0);
        let receiver = Receiver::new(protocol);
        receiver.stop();
        let agent = pushing(&node, &receiver, &[], &[]);
        agent.until("pushes have failed", |books| {
            books.agent.number("gpuledger.exports.failed") >= 2.0
        });
        wait_until_billed(&agent, "train");
        let lines = agent.logged("WARN");
        assert_eq!(lines.len(), 1, "{lines:#?}");
        for part in [
            &receiver.endpoint(),
            "Connection refused",
            "usage is kept",
            "--otlp-endpoint",
        ] {
            assert!(lines[0].contains(part), "{part}: {}", lines[0]);
        }
        receiver.start();
        agent.terminate();
    }
}

#[test]
fn a_receiver_without_a_logs_pipeline_does_metrics_no_harm() {
    let node = Node::new(&gpus(1));
    let receiver = Receiver::new(Protocol::Http);
    let mut command = node.run_command(&["--linger", "0s"]);
    command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.endpoint());
    command.env(
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
        receiver.endpoint() + "/absent",
    );
    let agent = Agent::spawn(command);
    let pod = busy_pod(&node, "job", 0);
    wait_until_billed(&agent, "job");
    pod.delete();
    agent.until("the job is forgotten", |books| books.pod("job").is_none());
    agent.wait_for_log("logs pipeline");

    assert_eq!(agent.after(3).agent.number("gpuledger.exports.failed"), 0.0);
    assert_eq!(agent.logged("WARN").len(), 1);
    assert!(receiver.values(BUSY, &[("k8s.pod.name", "job")]).pop() > Some(0.1));

    let stopping = Instant::now();
    agent.terminate_with_loss();
    assert!(
        stopping.elapsed() < Duration::from_secs(15),
        "it waited for a logs pipeline"
    );
}

/// Runs an agent that pushes one signal, and answers so many of its requests with this body.
fn answer_partly(silent: &str, args: &[&str], requests: usize, body: &str) -> (Agent, Node) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("--otlp-endpoint=http://{}", listener.local_addr().unwrap());
    let node = Node::new(&gpus(1));
    let mut command = node.run_command(&[&endpoint, "--otlp-protocol=http/protobuf"]);
    command.args(args).env(silent, "none");
    let agent = Agent::spawn(command);
    listener.set_nonblocking(true).unwrap();
    for _ in 0..requests {
        let (stream, _) = wait_for("a push comes", || listener.accept().ok());
        let mut request = BufReader::new(&stream);
        let head = request
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty());
        let length = head
            .filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
            .last();
        request.read_exact(&mut vec![0; length.unwrap()]).unwrap();
        let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length";
        write!(&stream, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
    }
    (agent, node)
}

/// This is `partial_success { rejected: 1, error_message: "too old" }`, for either signal.
const ONE_REJECTED: &str = "\x0a\x0b\x08\x01\x12\x07too old";

#[test]
fn a_partial_rejection_is_logged_once() {
    let (agent, _node) = answer_partly("OTEL_LOGS_EXPORTER", &[], 5, ONE_REJECTED);
    agent.wait_for_log("too old");
    assert_eq!(agent.logged("too old").len(), 1);
}

#[test]
fn records_in_a_partial_rejection_are_counted_as_refused() {
    let (agent, _node) = answer_partly(
        "OTEL_METRICS_EXPORTER",
        &["--record-interval=1s"],
        3,
        ONE_REJECTED,
    );
    agent.until("three are refused", |books| {
        books.agent.number("gpuledger.records.refused") == 3.0
    });
}
