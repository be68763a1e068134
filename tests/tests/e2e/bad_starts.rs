//! What is missing gets one clear line, and the agent carries on with the rest.

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Agent, Node, binaries, gpus, skip};

use crate::checks::*;

/// After many more tries, the log still has one complaint, which has all these words.
#[track_caller]
fn assert_one_complaint(agent: &Agent, words: &[&str]) {
    agent.after(12);
    let lines = [agent.logged("WARN"), agent.logged("ERROR")].concat();
    assert_eq!(lines.len(), 1, "{lines:#?}");
    for word in words {
        assert!(lines[0].contains(word), "no {word:?} in: {}", lines[0]);
    }
}

#[test]
fn healthy_node_gives_no_complaint() {
    let node = Node::new(&gpus(1));
    let pod = node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
    let agent = node.run(&["--kube-api"]);
    pod.spawn("main").compute_ticks(0, 10);
    let books = settle(&agent);
    for source in ["nvml", "tracker", "kubelet", "kube_api"] {
        assert!(books.is_up(source), "{source}");
    }
    agent.terminate();
    let complaints = [agent.logged("WARN"), agent.logged("ERROR")].concat();
    assert!(complaints.is_empty(), "{complaints:#?}");
}

#[test]
fn no_driver_is_said_once_and_a_late_one_is_taken() {
    let node = Node::new(&gpus(1));
    node.remove_library();
    let pod = node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
    let agent = Agent::spawn(node.run_command(&[]));
    assert_one_complaint(&agent, &["libnvidia-ml.so.1", "--nvml-lib"]);
    let books = agent.after(1);
    assert!(!books.is_up("nvml") && books.is_up("kubelet"));
    assert!(books.accounts.iter().all(|row| row.get(BUSY).is_none()));

    node.install_library(&[]);
    agent.wait_until_sampling();
    pod.spawn("main").compute_ticks(0, 10);
    assert_billed(&node, settle(&agent).pod("train").unwrap(), "train", 0);
}

#[test]
fn no_kubelet_is_said_once_and_use_is_still_billed() {
    let node = Node::new(&gpus(1));
    node.kubelet.stop();
    let agent = node.run(&[]);
    let pod = node.pod("ml", "train").start();
    pod.spawn("main").compute_ticks(0, 10);
    node.spawn("x", "/x.service").compute_ticks(0, 10);
    assert_one_complaint(&agent, &["kubelet", "--kubelet-socket"]);

    let books = settle(&agent);
    assert!(!books.is_up("kubelet"));
    for (label, tag) in [
        (("k8s.pod.name", "train"), "train"),
        (("systemd.unit", "x.service"), "x"),
    ] {
        let row = books.account(&[label]).unwrap();
        assert_billed(&node, row, tag, 0);
        assert_eq!(row.state(), "unknown");
    }
}

#[test]
fn no_permission_for_ebpf_is_said_once_and_procfs_takes_over() {
    if binaries::tool("setpriv").is_none() {
        return skip("needs setpriv");
    }
    let Some(node) = Node::real(&gpus(1)) else {
        return;
    };
    let launcher = ["setpriv", "--bounding-set", "-bpf,-perfmon,-sys_admin"];
    let mut command = node.command_under(&launcher, &["run"]);
    command.envs(Agent::QUICK);
    let agent = Agent::spawn(command);
    let books = agent.wait_until_sampling();
    assert_eq!(books.agent["tracker"], "procfs");
    let pod = node.pod("ml", "train").start();
    pod.spawn("main").compute_ticks(0, 10);
    assert_one_complaint(&agent, &["eBPF", "unattributed", "CAP_BPF"]);
    assert_billed(&node, settle(&agent).pod("train").unwrap(), "train", 0);
}

#[test]
fn a_named_tracker_mode_that_cannot_attach_is_an_error() {
    let Some(node) = Node::real(&gpus(1)) else {
        return;
    };
    let launcher = ["setpriv", "--bounding-set", "-bpf,-perfmon,-sys_admin"];
    let agent = Agent::spawn(node.command_under(&launcher, &["run", "--tracker", "tracepoint"]));
    assert_eq!(agent.wait().code(), Some(1));
    agent.wait_for_log("--tracker tracepoint can't attach");

    // `auto` takes the best mode that attaches when it is named.
    let attaches = |mode| {
        Agent::spawn(node.command(&["doctor", "--tracker", mode]))
            .wait()
            .success()
    };
    let best = if attaches("fexit") {
        "fexit"
    } else if std::path::Path::new("/sys/bus/event_source/devices/kprobe").exists() {
        "kprobe"
    } else {
        "tracepoint"
    };
    assert_eq!(
        node.run(&["--tracker", "auto"]).after(1).agent["tracker"],
        best
    );
}

#[test]
fn no_collector_is_said_once_and_nothing_is_lost() {
    for protocol in [Protocol::Grpc, Protocol::Http] {
        let node = Node::new(&gpus(1));
        let receiver = Receiver::new(protocol);
        receiver.stop();
        let mut command = node.run_command(&[]);
        command.envs(receiver.variables());
        let agent = Agent::spawn(command);
        agent.wait_until_sampling();
        let pod = node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
        pod.spawn("main").compute_ticks(0, 10);
        agent.until("pushes fail", |books| {
            books.agent.get("gpuledger.exports.failed") > Some(1.0)
        });
        assert_one_complaint(&agent, &[&receiver.endpoint(), "--otlp-endpoint"]);

        receiver.start();
        let pushed = receiver.until(BUSY, &[("k8s.pod.name", "train")], |busy| busy > 0.0);
        assert_near(pushed, 0.5, 0.06, "the first true value");
    }
}
