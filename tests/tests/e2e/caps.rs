//! The table of accounts neither fills up for good, nor overflows in silence.

use gpuledger_tests::otlp::{Behaviour, Protocol, Receiver};
use gpuledger_tests::{Agent, Context, Node, Row, gpus, replicas, wait_until};

use crate::checks::*;

#[test]
fn ended_account_is_forgotten_when_a_collector_takes_only_its_record() {
    let (node, receiver) = (Node::new(&gpus(1)), Receiver::new(Protocol::Http));
    receiver.behave(Behaviour::OnlyLogs);
    let pod = node.pod("ml", "job").holds(GPU, [node.uuid(0)]).start();
    let mut command = node.run_command(&["--linger", "100ms"]);
    command.envs(receiver.variables());
    let agent = Agent::spawn(command);
    until_pod(&agent, "job", |row| row.get(HELD) > Some(0.0));
    pod.delete();
    agent.until("it is forgotten", |books| books.pod("job").is_none());
    let of_job = receiver
        .records()
        .iter()
        .filter(|it| !it.is_device())
        .count();
    assert_eq!((of_job, receiver.points().len()), (1, 0));
}

#[test]
fn a_tenant_that_fills_the_table_still_pays_and_so_does_everyone_else() {
    const PODS: usize = 1540;
    let node = Node::new(&gpus(8));
    let ids: Vec<_> = (0..8).map(|gpu| replicas(&node.uuid(gpu), PODS)).collect();
    node.kubelet.advertise(GPU, ids.concat());
    for n in 0..PODS {
        let pod = node.pod("flood", &format!("pod-{n}"));
        pod.holds(GPU, ids.iter().map(|ids| &ids[n])).start();
    }
    // The pods come first, because a debug build on a busy machine falls far behind if it must resolve each longer list.
    let agent = node.run(&["--interval", "4s", "--sample-interval", "1s"]);
    // Each GPU also has an account for `idle` and one for `unattributed`.
    let refused = (8 * (PODS + 2) - 12_288) as f64;
    agent.until("the refusals are counted", |books| {
        books.agent.number("gpuledger.caps.exceeded") >= refused
    });
    let [late, other] = [("flood", "late"), ("ml", "other")]
        .map(|(namespace, name)| node.pod(namespace, name).start());
    let user = node.spawn("user", "/user.slice/user-2001.slice/session-1.scope");
    for (gpu, process) in [late.spawn("main"), other.spawn("main"), user]
        .iter()
        .enumerate()
    {
        process.compute(Context::on(gpu).ticks(40));
    }
    wait_until("they have run", || node.sim.ticks("user") >= 40);
    // With a full table, a debug build on a busy machine can be many seconds behind the driver.
    agent.until("their last ticks are billed", |books| {
        let user = books.account(&[("user.id", "2001")]);
        user.and_then(|it| it.get(BUSY)) > Some(1.9)
    });
    let books = agent.stop();
    let folded = [
        ("k8s.namespace.name", "flood"),
        ("k8s.pod.name", ""),
        ("hw.id", &node.uuid(0)),
    ];
    let is_folded = |row: &&Row| folded.iter().all(|(key, value)| row.text(key) == *value);
    assert_billed(
        &node,
        books.accounts.iter().find(is_folded).unwrap(),
        "late",
        0,
    );
    assert_billed(&node, books.pod("other").unwrap(), "other", 1);
    assert_billed(
        &node,
        books.account(&[("user.id", "2001")]).unwrap(),
        "user",
        2,
    );
    assert!(books.accounts.len() <= 12_288 + 8 + 2);
    assert_eq!(agent.logged("12288 open accounts").len(), 1);
}
