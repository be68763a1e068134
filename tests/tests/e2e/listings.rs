//! Answers from the kubelet that can't be right.

use gpuledger_tests::{Context, Node, gpus};

use crate::checks::*;

const OVERLAPPING: &str = "gpuledger.allocations.overlapping";

#[test]
fn pods_that_an_empty_list_omits_are_billed_while_their_cgroups_live() {
    let node = Node::new(&gpus(2));
    let pods = [("busy", 0), ("idle", 1)]
        .map(|(name, gpu)| node.pod("ml", name).holds(GPU, [node.uuid(gpu)]).start());
    pods[0].run(Context::on(0).duty(0.5));
    let agent = node.run(&[]);
    until_pod(&agent, "busy", |row| row.busy() > 0.5);
    ["busy", "idle"]
        .iter()
        .for_each(|name| node.kubelet.remove("ml", name));
    agent.wait_for_log("the kubelet's list lacks");
    let books = after_kubelet_answer(&node, &agent);
    for name in ["busy", "idle"] {
        let row = books.pod(name).unwrap();
        assert_share(row, 1.0);
        until_pod(&agent, name, |later| {
            later.get(HELD) > Some(row.number(HELD) + 0.5)
        });
        assert_unbroken(&agent.snapshots(), name);
    }
    assert_never_accused(&agent, &[]);
    assert_eq!(agent.logged("the kubelet's list lacks").len(), 1);

    pods.iter().for_each(|pod| pod.delete());
    agent.until("they hold nothing", |books| books.sum(SHARE, &[]) == 0.0);
}

#[test]
fn a_gpu_that_two_pods_hold_whole_is_logged_and_counted_once() {
    let node = Node::new(&gpus(1));
    node.pod("ml", "first").holds(GPU, [node.uuid(0)]).start();
    let agent = node.run(&[]);
    assert_eq!(settle(&agent).agent.number(OVERLAPPING), 0.0);
    node.pod("ml", "second")
        .holds(GPU, [node.uuid(0)])
        .start()
        .run(Context::on(0));
    agent.wait_for_log("hold more than all of it");
    node.pod("ml", "bystander").start().run(Context::on(0));
    let books = after_kubelet_answer(&node, &agent);
    assert_eq!(books.agent.number(OVERLAPPING), 1.0);
    let lines = agent.logged("hold more than all of it");
    assert!(
        lines.len() == 1 && lines[0].contains(&node.uuid(0)),
        "{lines:?}"
    );
    assert_eq!(books.sum(SHARE, &[]), 2.0);
}
