//! GPU Operator's pauses, against a mock API server.

use gpuledger_tests::{Agent, NODE_NAME, Node, Record, Signal, gpus, wait_until};
use serde_json::json;

use crate::checks::*;
use crate::report::command::Outcome;
use crate::store::scene::now;

fn label(node: &Node, key: &str, value: &str) {
    let key = format!("nvidia.com/gpu.deploy.{key}");
    node.api.put_labelled(
        "Node",
        NODE_NAME,
        &[(&key, value), ("note", "paused-for-lunch")],
    );
}

#[track_caller]
fn until_released(agent: &Agent) {
    agent.until("the driver is let go", |books| !books.is_up("nvml"));
    wait_until("no worker is left", || agent.workers().is_empty());
}

#[test]
fn driver_is_let_go_during_each_kind_of_pause_and_allocations_are_billed_on() {
    let node = Node::new(&gpus(1));
    label(&node, "device-plugin", "true");
    node.api.put_labelled(
        "Node",
        "another",
        &[("nvidia.com/gpu.deploy.dcgm", "paused-for-mig-change")],
    );
    node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
    let agent = node.run(&["--kube-api"]);
    for (key, value) in [
        ("device-plugin", "paused-for-driver-upgrade"),
        ("dcgm-exporter", "paused-for-mig-change"),
        ("dra-driver", "pre-installed_paused-for-driver-upgrade"),
    ] {
        label(&node, key, value);
        until_released(&agent);
        let held = agent.after(1).sum(HELD, &[]);
        until_pod(&agent, "train", |row| {
            row.number(HELD) > held + 0.5 && row.number(SHARE) == 1.0
        });
        label(&node, key, "true");
        agent.wait_until_sampling();
    }
    assert_unbroken(&agent.snapshots(), "train");
}

#[test]
fn agent_that_starts_during_a_pause_lets_go_and_a_signal_outlasts_the_pause() {
    let node = Node::new(&gpus(1));
    label(&node, "dcgm", "paused-for-driver-upgrade");
    let agent = Agent::spawn(node.run_command(&["--kube-api"]));
    agent.wait_for_log("GPU Operator has paused");
    until_released(&agent);
    agent.signal(Signal::USR1);
    agent.after(1);
    label(&node, "dcgm", "true");
    assert!(!agent.after(6).is_up("nvml"));
    agent.signal(Signal::USR2);
    agent.wait_until_sampling();
}

#[test]
fn pause_can_be_ignored_and_a_role_that_hides_it_is_named() {
    let node = Node::new(&gpus(1));
    label(&node, "dcgm", "paused-for-driver-upgrade");
    assert!(
        node.run(&["--kube-api", "--ignore-gpu-operator"])
            .after(4)
            .is_up("nvml")
    );
    assert!(!node.api.requests().join(" ").contains("/nodes"));
    node.api.forbid("nodes");
    node.run(&["--kube-api"])
        .wait_for_log("list and watch nodes");
}

#[test]
fn the_label_that_the_operator_leaves_behind_is_no_pause() {
    let node = Node::new(&gpus(1));
    label(&node, "nvsm", "paused-for-mig-change");
    let agent = node.run(&["--kube-api"]);
    wait_until("it watches the node", || {
        node.api.requests().join(" ").contains("/nodes")
    });
    let books = agent.after(4);
    assert!(books.is_up("nvml") && books.agent.number("gpuledger.pause.age") == 0.0);
}

#[test]
fn a_pause_of_over_half_an_hour_warns_and_fails_doctor() {
    for (minutes, is_overdue) in [(29, false), (31, true)] {
        let node = Node::new(&gpus(1));
        node.pod("ml", "train").start().spawn("main");
        label(&node, "dcgm", "paused-for-mig-change");
        let fields = json!({"f:metadata": {"f:labels": {"f:nvidia.com/gpu.deploy.dcgm": {}}}});
        let writers =
            json!([{"time": Record::rfc3339(now() - minutes * 60_000), "fieldsV1": fields}]);
        node.api
            .edit(NODE_NAME, |it| it["metadata"]["managedFields"] = writers);
        let agent = Agent::spawn(node.run_command(&["--kube-api"]));
        until_released(&agent);
        let age = agent.after(2).agent.number("gpuledger.pause.age");
        assert_near(age / 60.0, minutes as f64, 0.9, "the pause's age");
        assert_eq!(
            agent.logged("over 30 minutes").len(),
            usize::from(is_overdue)
        );
        let doctor = Outcome::of(node.command(&["doctor", "--kube-api"]));
        let verdict = if is_overdue { "FAIL" } else { "warn" };
        assert!(
            doctor
                .stdout
                .contains(&format!("{verdict}  operator's pause")),
            "{doctor:?}"
        );
        assert_eq!(doctor.code, Some(is_overdue.into()), "{doctor:?}");
    }
}
