//! What device plugins and their schedulers hand out in ways that the kubelet's list doesn't show.

use std::time::Instant;

use gpuledger_tests::{Change, Context, Fault, Gpu, Node, Pod, PodSpec, code, gpus, replicas};
use serde_json::json;

use super::{assert_holds, expected};
use crate::checks::*;
use crate::fractions::{HAMI, advertise_tokens, reserve};

fn of_80_gib(count: u32) -> Node {
    let sized = |gpu| Gpu {
        memory_mib: 81_920,
        ..gpu
    };
    Node::new(&gpus(count).into_iter().map(sized).collect::<Vec<_>>())
}

fn member(node: &Node, name: &str, group: &str) -> PodSpec {
    node.pod("ml", name).label("runai-gpu-group", group)
}

#[test]
fn kai_annotations_for_single_containers_are_kubernetes_quantities() {
    let expect = expected("KAI's annotation for one container");
    let node = of_80_gib(3);
    reserve(&node, "kai-resource-reservation", 0, "g0");
    reserve(&node, "kai-resource-reservation", 1, "g1");
    let key =
        |container: &str, kind: &str| format!("nvidia.com/container.{container}.gpu-memory.{kind}");
    member(&node, "a", "g0")
        .annotation(&key("main", "request"), "20Gi")
        .start();
    member(&node, "two", "g1")
        .container("side")
        .annotation(&key("main", "request"), "10240Mi")
        .annotation(&key("main", "limit"), "40Gi")
        .annotation(&key("side", "limit"), "5368709120")
        .start();
    member(&node, "older", "g1")
        .annotation("gpu-memory", "8Gi")
        .start();
    member(&node, "typo", "g1")
        .annotation(&key("main", "request"), "20GB")
        .start();

    reserve(&node, "kai-resource-reservation", 2, "g2");
    member(&node, "cheat", "g2")
        .annotation("gpu-fraction", "0.9")
        .annotation(&key("main", "request"), "1")
        .annotation(&key("none", "request"), "1")
        .start();

    let books = settle(&node.run(&["--kube-api"]));
    assert_share(books.pod("cheat").unwrap(), 0.9);
    assert_holds(&books, "a", expect["a"].as_f64().unwrap());
    assert_holds(
        &books,
        "reservation-g0",
        expect["reservation"].as_f64().unwrap(),
    );
    for (container, share, limit) in [("main", 0.125, 40 << 10), ("side", 0.0625, 5 << 10)] {
        let row = books
            .account(&[("k8s.pod.name", "two"), ("k8s.container.name", container)])
            .unwrap();
        assert_share(row, share);
        assert_eq!(row.number(LIMIT), mebibytes(limit));
    }
    assert_holds(&books, "older", 0.1);
    assert_holds(&books, "reservation-g1", 0.7125);
    assert_eq!(
        (books.agent.number(MALFORMED), books.unresolved.len()),
        (1.0, 1)
    );
}

#[test]
fn reservation_in_any_namespace_counts_and_a_tenants_copy_of_it_does_not() {
    let expect = expected("reservation pods in another namespace");
    let node = of_80_gib(4);
    let poser = |name: &str, gpu: usize, group: &str| {
        let pod = node
            .pod("aaa", name)
            .holds(GPU, [node.uuid(gpu)])
            .label("runai-gpu-group", group);
        pod.annotation("run.ai/reserve_for_gpu_index", &node.uuid(gpu))
            .start()
    };
    reserve(&node, "gpu-holds", 0, "g0");
    let a = member(&node, "a", "g0")
        .annotation("gpu-fraction", "0.5")
        .start();
    // One joins another's group. The other has a group of its own, with a pod that is to pay for it.
    let busy = poser("busy", 2, "own");
    member(&node, "stooge", "own")
        .annotation("gpu-fraction", "1")
        .start();
    let agent = node.run(&["--kube-api"]);
    let books = settle(&agent);
    assert_holds(&books, "a", expect["a"].as_f64().unwrap());
    assert_holds(
        &books,
        "reservation-g0",
        expect["reservation"].as_f64().unwrap(),
    );

    a.run(Context::on(0).duty(0.2));
    busy.run(Context::on(2));
    poser("joiner", 1, "g0");
    until_pod(&agent, "joiner", |row| row.get(HELD) > Some(0.5));
    let books = settle(&agent);
    for (pod, share) in [
        ("joiner", 1.0),
        ("busy", 1.0),
        ("a", 0.5),
        ("reservation-g0", 0.5),
    ] {
        assert_holds(&books, pod, share);
    }
    assert!(books.pod_on("a", &node.uuid(1)).is_none());
}

#[test]
fn volcanos_older_tokens_are_billed_on_the_gpu_that_the_annotation_numbers() {
    let (node, resource) = (of_80_gib(2), "volcano.sh/gpu-memory");
    let tokens: Vec<_> = [7, 8]
        .iter()
        .flat_map(|minor| (0..80).map(move |n| format!("{minor}-{n}")))
        .collect();
    node.kubelet.advertise(resource, &tokens);
    node.kubelet.advertise("example.com/usb", &tokens[..1]);
    let a = node.pod("ml", "a").holds(resource, &tokens[..20]).start();
    node.pod("ml", "idle")
        .holds(resource, &tokens[20..30])
        .annotation("volcano.sh/gpu-index", "1")
        .start();
    node.pod("ml", "camera")
        .holds("example.com/usb", &tokens[..1])
        .start();
    let agent = node.run(&["--kube-api"]);
    a.spawn("main").compute_ticks(1, 10);

    let books = settle(&agent);
    let row = books.pod_on("a", &node.uuid(1)).unwrap();
    assert!(
        expected("Volcano's older memory tokens")["state"]
            .as_str()
            .unwrap()
            .starts_with(row.state())
    );
    assert_share(row, 0.25);
    assert_share(books.pod_on("idle", &node.uuid(1)).unwrap(), 0.125);
    assert!(books.pod("camera").is_none() && books.unresolved.is_empty());
    assert_never_accused(&agent, &[]);
}

#[test]
fn gpu_without_a_size_bills_the_tokens_with_one_warning() {
    assert!(expected("fractions of a GPU with no memory size")["or"].is_string());
    let node = Node::new(&gpus(1));
    node.sim.apply(Change::fail_call(
        "nvmlDeviceGetMemoryInfo",
        Fault::Code(code::NOT_SUPPORTED),
    ));
    let tokens = advertise_tokens(&node, GPU, "-", 10);
    for (pod, token, mib) in [("a", 0, 96_000), ("b", 1, 12_000)] {
        let entry = format!("{},NVIDIA,{mib},0:;", node.uuid(0));
        node.pod("ml", pod)
            .holds(GPU, [&tokens[token]])
            .annotation(HAMI, &entry)
            .start();
    }
    let agent = node.run(&["--kube-api"]);
    let books = settle(&agent);
    assert_holds(&books, "a", 0.1);
    assert_holds(&books, "b", 0.1);
    assert_eq!(
        agent
            .logged("sizes in pods' annotations can't be used")
            .len(),
        1
    );
}

#[test]
fn finished_pod_that_is_still_listed_ends_with_its_cgroup() {
    let node = Node::new(&gpus(1));
    let old = node.pod("ml", "old").holds(GPU, [node.uuid(0)]).start();
    let began = Instant::now();
    let agent = node.run(&[]);
    let before = until_pod(&agent, "old", |row| row.get(HELD) > Some(1.0)).number(HELD);
    old.finish();
    let lived = began.elapsed().as_secs_f64();
    node.pod("ml", "new")
        .holds(GPU, [node.uuid(0)])
        .start()
        .run(Context::on(0));
    until_pod(&agent, "new", |row| row.get(HELD) > Some(3.0));

    let books = agent.after(1);
    let held = books.pod("old").unwrap().number(HELD);
    assert!((before..lived + 1.0).contains(&held), "{held} of {lived}");
    let expect = expected("a finished pod that the kubelet still lists");
    assert_eq!(
        books.devices[0].get("gpu.device.allocation"),
        expect["device"].as_f64()
    );
}

fn with_init_request(pod: PodSpec, resource: &str, count: u32) -> Pod {
    let pod = pod.init_container("fetch").start();
    pod.edit(|pod| {
        pod["spec"]["initContainers"][0]["resources"] =
            json!({"limits": {resource: count.to_string()}})
    });
    pod
}

#[test]
fn gpu_that_only_an_init_container_asked_for_is_held_by_the_pod() {
    let node = Node::new(&gpus(5));
    let shared = "nvidia.com/gpu.shared";
    node.kubelet
        .advertise(GPU, (0..4).map(|gpu| node.uuid(gpu)));
    node.kubelet.advertise(shared, replicas(&node.uuid(4), 4));
    let only = with_init_request(node.pod("ml", "only"), GPU, 1);
    with_init_request(node.pod("ml", "reused").holds(GPU, [node.uuid(0)]), GPU, 1);
    with_init_request(node.pod("ml", "more").holds(GPU, [node.uuid(1)]), GPU, 2);
    with_init_request(node.pod("ml", "sliced"), shared, 1);
    let agent = node.run(&["--kube-api"]);
    let shares = [
        ("only", 1.0),
        ("reused", 1.0),
        ("more", 2.0),
        ("sliced", 0.25),
    ];
    let books = settle(&agent);
    shares
        .iter()
        .for_each(|(pod, share)| assert_holds(&books, pod, *share));

    // Use shows which one it has, and that holds once the init container has gone.
    let guess = books.pod("only").unwrap().text("hw.id");
    let real = if guess == node.uuid(2) { 3 } else { 2 };
    only.spawn("fetch").compute_ticks(real, 10).exit();
    let books = settle(&agent);
    shares
        .iter()
        .for_each(|(pod, share)| assert_holds(&books, pod, *share));
    assert_share(books.pod_on("only", &node.uuid(real)).unwrap(), 1.0);
    assert!(
        books
            .devices
            .iter()
            .all(|row| row.number("gpu.device.allocation") <= 1.0)
    );
    assert!(books.unresolved.is_empty());
    assert_never_accused(&agent, &[]);
}
