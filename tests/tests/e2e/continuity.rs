//! A pod keeps one series through the kubelet's troubles and its own restarts.

use std::time::{Duration, Instant};

use gpuledger_tests::{Agent, Context, Node, Pod, Signal, gpus, replicas, wait_until};
use rustix::process::{Pid, kill_process};

use crate::checks::*;

/// A busy pod and an idle one, on two of four replicas.
fn two_pods() -> (Node, Agent, [Pod; 2], Vec<String>) {
    let node = Node::new(&gpus(1));
    let ids = replicas(&node.uuid(0), 4);
    node.kubelet.advertise(GPU, &ids);
    let busy = node.pod("ml", "busy").holds(GPU, &ids[..1]).start();
    let idle = node.pod("ml", "idle").holds(GPU, &ids[1..2]).start();
    let agent = node.run(&[]);
    busy.run(Context::on(0).duty(0.5));
    until_pod(&agent, "busy", |row| row.busy() > 0.0);
    (node, agent, [busy, idle], ids)
}

#[track_caller]
fn assert_steady(agent: &Agent, pod: &str) {
    let snapshots = agent.snapshots();
    assert_unbroken(&snapshots, pod);
    let rows: Vec<_> = snapshots.iter().filter_map(|it| it.pod(pod)).collect();
    for pair in rows.windows(2) {
        let labels = [
            ("gpu.allocation.state", "allocated"),
            ("gpu.sharing", "replica"),
            ("gpu.resource.name", GPU),
        ];
        assert_labels(pair[1], &labels);
        assert_share(pair[1], 0.25);
        assert!(pair[1].number(HELD) > pair[0].number(HELD), "{pair:?}");
    }
}

#[test]
fn socket_goes_away_and_comes_back() {
    let (node, agent, [busy, _], ids) = two_pods();
    node.kubelet.stop();
    // The last good answer doesn't list it, which is no evidence.
    let newcomer = node.pod("ml", "newcomer").holds(GPU, &ids[2..3]).start();
    let process = newcomer.run(Context::on(0).duty(0.3));
    agent.until("the kubelet is down", |books| !books.is_up("kubelet"));
    let row = until_pod(&agent, "newcomer", |row| row.busy() > 0.6);
    assert_eq!(row.state(), "unknown");

    node.kubelet.start();
    until_pod(&agent, "newcomer", |row| row.state() == "allocated");
    process.exit();
    busy.restart_container("main");
    let books = settle(&agent);
    assert!(books.is_up("kubelet"));
    for pod in ["busy", "newcomer"] {
        assert_billed(&node, books.pod(pod).unwrap(), pod, 0);
    }
    assert_steady(&agent, "busy");
    assert_steady(&agent, "idle");
    assert_unbroken(&agent.snapshots(), "newcomer");
    assert_never_accused(&agent, &[]);
}

#[test]
fn reply_of_twenty_megabytes_is_read() {
    let (node, agent, _, ids) = two_pods();
    node.kubelet.pad(20_000_000);
    let pod = node.pod("ml", "newcomer").holds(GPU, &ids[2..3]).start();
    pod.run(Context::on(0));
    until_pod(&agent, "newcomer", |row| row.state() == "allocated");

    assert!(agent.snapshots().iter().all(|it| it.is_up("kubelet")));
    assert_steady(&agent, "busy");
    assert_steady(&agent, "idle");
    assert_never_accused(&agent, &[]);
}

#[test]
fn restarted_container_keeps_its_account() {
    let (node, agent, [busy, _], _) = two_pods();
    for _ in 0..2 {
        busy.restart_container("main");
        busy.spawn("main").compute_ticks(0, 10);
    }
    assert_billed(&node, settle(&agent).pod("busy").unwrap(), "busy", 0);
    assert_steady(&agent, "busy");
    assert_counters_never_fall(&agent.snapshots());
}

#[test]
fn pod_recreated_under_its_name_is_a_new_account() {
    let (node, agent, [old, _], ids) = two_pods();
    until_pod(&agent, "busy", |row| row.busy() > 0.5);
    old.delete();
    let new = node.pod("ml", "busy").holds(GPU, &ids[2..]).start();
    let process = new.run(Context::on(0).duty(0.5).tag("new"));
    let [old, new] = [&old, &new].map(|pod| [("k8s.pod.uid", pod.uid())]);
    agent.until("the share has moved", |books| {
        let shares = [old, new].map(|uid| books.sum(SHARE, &uid));
        shares == [0.0, 0.5] && books.sum(BUSY, &new) > 0.5
    });
    process.exit();

    let books = settle(&agent);
    assert_billed(&node, books.account(&old).unwrap(), "busy", 0);
    assert_billed(&node, books.account(&new).unwrap(), "new", 0);
    assert_never_accused(&agent, &[]);
}

#[test]
fn names_that_come_just_after_the_process_split_no_series() {
    let node = Node::new(&gpus(1));
    let agent = node.run(&[]);
    let pod = node.pod("ml", "late").holds(GPU, [node.uuid(0)]).admit();
    // The container's link appears only after its process has started.
    let (links, hidden) = (node.path("var/log/containers"), node.path("hidden"));
    let cgroup = pod.container_cgroup("main");
    std::fs::rename(&links, &hidden).unwrap();
    let process = node.spawn("late", &cgroup);
    process.compute_ticks(0, 10);
    std::fs::rename(&hidden, &links).unwrap();

    until_pod(&agent, "late", |row| row.busy() > 0.4);
    let books = settle(&agent);
    assert_billed(&node, books.pod("late").unwrap(), "late", 0);
    assert_eq!(books.select(&[("gpu.owner.kind", "pod")]).len(), 1);
    assert_unbroken(&agent.snapshots(), "late");
}

#[test]
fn restarted_kubelet_that_knows_nothing_yet_changes_nothing() {
    let (node, agent, ..) = two_pods();
    node.kubelet.stop();
    node.kubelet.withdraw(GPU);
    node.kubelet.remove("ml", "busy");
    node.kubelet.remove("ml", "idle");
    node.kubelet.start();
    after_kubelet_answer(&node, &agent);
    agent.after(8);
    assert_steady(&agent, "busy");
    assert_steady(&agent, "idle");
    assert_never_accused(&agent, &[]);
}

#[test]
fn shares_outlast_a_device_plugins_restart() {
    let (node, agent, ..) = two_pods();
    node.kubelet.withdraw(GPU);
    node.pod("web", "another").start();
    node.kubelet.start();
    after_kubelet_answer(&node, &agent);
    assert_steady(&agent, "busy");
    assert_steady(&agent, "idle");
}

#[test]
fn socket_is_found_under_other_kubelet_roots() {
    for root in ["var/lib/k0s", "var/snap/microk8s/common/var/lib"] {
        let node = Node::new(&gpus(1));
        node.pod("ml", "idle").holds(GPU, [node.uuid(0)]).start();
        std::fs::create_dir_all(node.path(root)).unwrap();
        std::fs::rename(
            node.path("var/lib/kubelet"),
            node.path(root).join("kubelet"),
        )
        .unwrap();
        assert_share(settle(&node.run(&[])).pod("idle").unwrap(), 1.0);
    }
}

#[test]
fn a_reply_past_the_limit_is_an_outage_that_names_its_cause() {
    let node = Node::new(&gpus(1));
    node.pod("ml", "idle").holds(GPU, [node.uuid(0)]).start();
    let agent = node.run(&[]);
    until_pod(&agent, "idle", |row| row.state() == "allocated");
    node.kubelet.pad(65 << 20);
    let line = agent.wait_for_log("no answer from the kubelet");
    assert!(line.contains("too large"), "{line}");
    assert_share(agent.after(2).pod("idle").unwrap(), 1.0);
}

#[test]
fn a_stream_of_new_owners_asks_the_kubelet_at_once_but_only_once_a_second() {
    let node = Node::new(&gpus(1));
    let agent = node.run(&[]);
    let (start, before) = (Instant::now(), node.kubelet.lists());
    for n in 0..20 {
        node.pod("ml", &format!("p{n}")).start().run(Context::on(0));
        agent.after(1);
    }
    let (lists, seconds) = (node.kubelet.lists() - before, start.elapsed().as_secs());
    assert!(
        lists > seconds / 5 + 1 && lists <= seconds + 2,
        "{lists} in {seconds} s"
    );
}

#[test]
fn a_finished_pod_that_the_kubelet_still_lists_stays_ended_after_a_restart() {
    let node = Node::new(&gpus(2));
    let done = node.pod("ml", "done").holds(GPU, [node.uuid(0)]).start();
    node.pod("ml", "alive").holds(GPU, [node.uuid(1)]).start();
    done.finish();
    let agent = node.run(&[]);
    until_pod(&agent, "alive", |row| row.number(HELD) > 1.0);
    assert!(agent.stop().pod("done").is_none());
}

#[test]
fn a_stall_is_billed_once_and_not_to_a_pod_that_ended_in_it() {
    // With these ticks the driver's ring outlasts the stall.
    let node = Node::new(&Vec::from_iter(
        gpus(2)
            .into_iter()
            .map(|it| it.tick(Duration::from_millis(200))),
    ));
    let train = node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
    let brief = node.pod("ml", "brief").holds(GPU, [node.uuid(1)]).start();
    let began = Instant::now();
    let agent = node.run(&[]);
    let load = train.run(Context::on(0).duty(0.4));
    settle(&agent);
    // A frozen cgroup or a paused VM stops the worker too.
    let pids = [agent.workers(), vec![agent.pid()]].concat();
    let signal = |signal| {
        pids.iter()
            .for_each(|it| kill_process(Pid::from_raw(*it as i32).unwrap(), signal).unwrap())
    };
    signal(Signal::STOP);
    let before = began.elapsed().as_secs_f64();
    brief.delete();
    wait_until("the stall is long", || {
        node.sim.truth().busy("train") > 0.4 * (before + 5.0)
    });
    signal(Signal::CONT);
    load.submit(Context::on(0));
    settle(&agent);
    let books = agent.stop();
    let row = books.pod("train").unwrap();
    assert_billed(&node, row, "train", 0);
    assert_near(
        row.number(HELD),
        began.elapsed().as_secs_f64(),
        1.0,
        "the held time",
    );
    assert!(row.number(UNMEASURED) < 0.3, "{row:?}");
    assert!(
        books.pod("brief").unwrap().number(HELD) <= before,
        "{books:?}"
    );
}
