//! MPS: clients in pods of their own, and a server that the driver may charge for them.

use std::time::Duration;

use gpuledger_tests::{
    Agent, Change, Context, Fault, Node, Pod, Process, gpus, replicas, wait_until,
};

use crate::checks::*;

/// The server, and clients `a` with 7 slots of 48, `b` with one, and `idle` with one.
fn mps_node() -> (Node, Agent, Process, [Pod; 3]) {
    let node = Node::new(&gpus(1));
    let ids = replicas(&node.uuid(0), 48);
    node.kubelet.advertise(GPU, &ids);
    let pods = [("a", 0..7), ("b", 7..8), ("idle", 8..9)];
    let pods = pods.map(|(name, slots)| node.pod("ml", name).holds(GPU, &ids[slots]).start());
    let agent = node.run(&[]);
    let daemon = node.pod("gpu-operator", "mps-daemon").start();
    let server = node.spawn("nvidia-cuda-mps-server", &daemon.container_cgroup("main"));
    server.compute(Context::on(0).memory_mib(30));
    (node, agent, server, pods)
}

/// Runs `a` at 60% and `b` at 20% for a while, with the contexts there before and after.
fn run_clients(node: &Node, agent: &Agent, pods: &[Pod], charged_to: Option<u32>) -> [Process; 2] {
    let load = |n: usize, factor: f64| {
        let context = Context::on(0).mps_client(charged_to);
        context
            .duty([0.6, 0.2][n] * factor)
            .memory_mib([3000, 1000][n])
    };
    let clients = [0, 1].map(|n| pods[n].run(load(n, 0.0)));
    settle(agent);
    for factor in [1.0, 0.0] {
        (0..2).for_each(|n| _ = clients[n].submit(load(n, factor)));
        wait_until("the loads have run", || node.sim.ticks("b") >= 10);
    }
    clients
}

#[test]
fn servers_time_is_divided_among_its_clients() {
    let (node, agent, server, pods) = mps_node();
    let clients = run_clients(&node, &agent, &pods, Some(server.pid()));
    let books = settle(&agent);

    let half = node.sim.truth().device_busy(0) / 2.0;
    for (name, mib, slots) in [("a", 3000, 7.0), ("b", 1000, 1.0)] {
        let row = books.pod(name).unwrap();
        assert_near(row.busy(), half, 0.02 * half, name);
        assert_eq!(row.number(MEMORY), mebibytes(mib));
        assert_share(row, slots / 48.0);
        assert_labels(
            row,
            &[("gpu.sharing", "mps"), ("gpu.attribution", "apportioned")],
        );
    }
    assert_eq!(books.pod("idle").unwrap().number(BUSY), 0.0);
    assert_balanced(&books);

    // The server outlives its clients, with its memory.
    clients.iter().for_each(|client| client.exit());
    let books = after_kubelet_answer(&node, &agent);
    assert_eq!(books.sum(BUSY, &[("k8s.pod.name", "mps-daemon")]), 0.0);
    assert_never_accused(&agent, &[]);
}

#[test]
fn clients_own_samples_are_pooled() {
    let (node, agent, _, pods) = mps_node();
    run_clients(&node, &agent, &pods, None);
    let books = settle(&agent);
    let half = node.sim.truth().device_busy(0) / 2.0;
    for name in ["a", "b"] {
        let row = books.pod(name).unwrap();
        assert_near(row.busy(), half, 0.02 * half, name);
        assert_labels(
            row,
            &[("gpu.sharing", "mps"), ("gpu.attribution", "apportioned")],
        );
    }
    assert_never_accused(&agent, &[]);
}

#[test]
fn a_program_that_takes_the_servers_name_pays_for_itself() {
    for holds in [true, false] {
        let node = Node::new(&gpus(1));
        let ids = replicas(&node.uuid(0), 2);
        node.kubelet.advertise(GPU, &ids);
        node.pod("ml", "idle")
            .holds(GPU, &ids[..1])
            .start()
            .run(Context::on(0));
        let cheat = node
            .pod("ml", "cheat")
            .holds(GPU, &ids[1..1 + usize::from(holds)])
            .start();
        let agent = node.run(&[]);
        let program = node.spawn("nvidia-cuda-mps-server", &cheat.container_cgroup("main"));
        program.compute(Context::on(0).duty(1.0).memory_mib(30).tag("cheat"));
        wait_until("it has run", || node.sim.ticks("cheat") >= 20);
        let state = if holds { "allocated" } else { "unrequested" };
        until_pod(&agent, "cheat", |row| row.state() == state);
        program.exit();
        let books = settle(&agent);
        assert_billed(&node, books.pod("cheat").unwrap(), "cheat", 0);
        assert_eq!(books.pod("idle").unwrap().number(BUSY), 0.0);
    }
}

#[test]
fn no_client_pays_for_a_second_server_whichever_starts_first() {
    for is_first in [true, false] {
        let node = Node::new(&gpus(1));
        let client = node.pod("ml", "client").holds(GPU, [node.uuid(0)]).start();
        let [daemon, cheat] = ["daemon", "cheat"].map(|name| node.pod(name, name).start());
        let agent = node.run(&[]);
        let serve = |pod: &Pod| {
            let server = node.spawn("nvidia-cuda-mps-server", &pod.container_cgroup("main"));
            server.compute(Context::on(0).memory_mib(30));
            settle(&agent);
            server
        };
        let early = is_first.then(|| serve(&cheat));
        let server = serve(&daemon);
        client.run(Context::on(0).mps_client(Some(server.pid())));
        settle(&agent);
        let program = early.unwrap_or_else(|| serve(&cheat));
        program.submit(Context::on(0).memory_mib(30).ticks(20).tag("cheat"));
        wait_until("it has run", || node.sim.ticks("cheat") >= 20);
        let books = settle(&agent);
        assert_billed(&node, books.pod("cheat").unwrap(), "cheat", 0);
        assert_eq!(books.pod("client").unwrap().number(BUSY), 0.0);
    }
}

#[test]
fn a_list_of_clients_that_fails_once_is_asked_for_again() {
    let node = Node::new(&gpus(1));
    // Sensors are read once for each export, and the lists with them. None comes in this test.
    let agent = node.run(&["--interval", "1h"]);
    let call = "nvmlDeviceGetMPSComputeRunningProcesses";
    let daemon = node.pod("gpu-operator", "mps-daemon").start();
    let server = node.spawn("nvidia-cuda-mps-server", &daemon.container_cgroup("main"));
    server.compute(Context::on(0).memory_mib(30));
    let pod = node.pod("ml", "client").start();
    node.sim.apply(Change::fail_call(call, Fault::Code(999)));
    let client = pod.run(
        Context::on(0)
            .mps_client(Some(server.pid()))
            .memory_mib(100),
    );
    std::thread::sleep(Duration::from_secs(1));
    node.sim.apply(Change::Heal);
    std::thread::sleep(Duration::from_secs(1));
    client.submit(Context::on(0).mps_client(Some(server.pid())).duty(1.0));
    wait_until("the load has run", || node.sim.truth().device_busy(0) > 2.0);
    let books = agent.stop();
    assert!(books.pod("client").unwrap().busy() > 1.5);
}
