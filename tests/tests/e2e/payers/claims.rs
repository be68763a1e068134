//! What ResourceClaims tell that the kubelet doesn't.

use gpuledger_tests::{Context, NODE_NAME, Node, Pod, gpus, wait_until};
use serde_json::{Value, json};

use super::{assert_holds, expected};
use crate::checks::*;
use crate::dra::DRIVER;

const HAMI: &str = "hami-core-gpu.project-hami.io";

/// Each result is a device of `driver`, with what else the claim says of it.
fn put_claim(node: &Node, version: &str, name: &str, driver: &str, results: &[(&str, Value)]) {
    let results = results.iter().map(|(device, more)| {
        let mut result = more.clone();
        for (key, value) in [
            ("request", "gpu"),
            ("driver", driver),
            ("pool", NODE_NAME),
            ("device", device),
        ] {
            result[key] = value.into();
        }
        result
    });
    node.api.put(json!({
        "apiVersion": format!("resource.k8s.io/{version}"),
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": "ml", "uid": format!("claim-{name}")},
        "status": {"allocation": {"devices": {"results": results.collect::<Vec<_>>()}}},
    }));
}

/// A pod whose claim the kubelet doesn't list. It was made from a template, so only the status has its name.
fn with_unlisted_claim(node: &Node, name: &str, containers: &str) -> Pod {
    let pod = node.pod("ml", name).init_container("setup").start();
    pod.edit(|pod| {
        pod["spec"]["resourceClaims"] = json!([{"name": "c", "resourceClaimTemplateName": "t"}]);
        pod["status"]["resourceClaimStatuses"] = json!([{"name": "c", "resourceClaimName": name}]);
        pod["spec"][containers][0]["resources"]["claims"] = json!([{"name": "c"}]);
    });
    pod
}

#[test]
fn monitor_with_an_admin_claim_holds_nothing_in_any_api_version() {
    let expect = expected("an admin claim holds nothing");
    for version in ["v1", "v1beta1"] {
        let node = Node::new(&gpus(4));
        let devices = node
            .sim
            .gpus()
            .into_iter()
            .map(|gpu| format!("gpu-{}", gpu.minor));
        let devices: Vec<String> = devices.collect();
        let all: Vec<_> = devices
            .iter()
            .map(|it| (&**it, json!({"adminAccess": true})))
            .collect();
        put_claim(&node, version, "watch", DRIVER, &all);
        put_claim(&node, version, "own", DRIVER, &[(&devices[0], json!({}))]);
        let monitor = devices.iter().fold(node.pod("ml", "monitor"), |pod, it| {
            pod.claims("watch", DRIVER, it)
        });
        let monitor = monitor.start();
        node.pod("ml", "a")
            .claims("own", DRIVER, &devices[0])
            .start();
        let agent = node.run(&["--kube-api"]);
        monitor.run(Context::on(1).duty(0.2));
        until_pod(&agent, "monitor", |row| row.busy() > 0.3);

        let books = agent.stop();
        assert_holds(&books, "a", expect["a"].as_f64().unwrap());
        assert_eq!(
            books.pod("monitor").unwrap().get(HELD),
            expect["monitor"].as_f64()
        );
        let free = books
            .devices
            .iter()
            .filter(|row| row.number("gpu.device.allocation") == 0.0);
        assert_eq!(free.count(), expect["free"]);
        assert_never_accused(&agent, &[]);
        let asked = node
            .api
            .requests()
            .into_iter()
            .filter(|it| it.contains(&format!("/{version}/")) && it.contains("resourceclaims"));
        let mut asked: Vec<_> = asked
            .map(|it| {
                it.rsplit('/')
                    .next()
                    .unwrap()
                    .trim_end_matches('?')
                    .to_owned()
            })
            .collect();
        asked.sort();
        assert_eq!(
            asked,
            ["own", "watch"],
            "each claim is read once, by its name"
        );
    }
}

#[test]
fn claims_that_the_kubelet_does_not_list_are_read() {
    let node = Node::new(&gpus(3));
    put_claim(
        &node,
        "v1",
        "validator",
        DRIVER,
        &[("gpu-7", json!({"adminAccess": true}))],
    );
    put_claim(&node, "v1", "warm-up", DRIVER, &[("gpu-8", json!({}))]);
    put_claim(&node, "v1", "old-kubelet", DRIVER, &[("gpu-5", json!({}))]);
    put_claim(
        &node,
        "v1",
        "imex",
        "compute-domain.nvidia.com",
        &[("channel-0", json!({}))],
    );
    with_unlisted_claim(&node, "validator", "initContainers");
    with_unlisted_claim(&node, "warm-up", "initContainers");
    with_unlisted_claim(&node, "old-kubelet", "containers");
    let imex = with_unlisted_claim(&node, "imex", "containers");
    let agent = node.run(&["--kube-api"]);
    imex.run(Context::on(0));
    until_pod(&agent, "imex", |row| row.state() == "unrequested");

    let books = settle(&agent);
    assert_eq!(
        books.unresolved.len(),
        expected("a claim in an init container only")["unresolved"]
    );
    assert!(books.pod("validator").is_none());
    for (pod, gpu, container) in [("warm-up", 1, "setup"), ("old-kubelet", 2, "main")] {
        let row = books.pod_on(pod, &node.uuid(gpu)).unwrap();
        assert_labels(row, &[("k8s.container.name", container)]);
        assert_share(row, 1.0);
    }
}

#[test]
fn consumed_capacity_is_the_share_under_any_driver_that_publishes_the_gpu() {
    let node = Node::new(&gpus(1));
    node.api
        .put_slice(HAMI, &[("hami-gpu-0", &[("uuid", &node.uuid(0))])]);
    node.api.edit(&format!("{NODE_NAME}-{HAMI}"), |slice| {
        slice["spec"]["devices"][0]["capacity"] =
            json!({"memory": {"value": "80Gi"}, "cores": {"value": "100"}});
    });
    for (claim, consumed) in [
        ("a", json!({"memory": "20Gi", "cores": "90"})),
        ("cores", json!({"cores": "10"})),
        ("pair", json!({"memory": "40960Mi"})),
    ] {
        put_claim(
            &node,
            "v1",
            claim,
            HAMI,
            &[("hami-gpu-0", json!({"consumedCapacity": consumed}))],
        );
    }
    let pods = [
        ("a", "a"),
        ("cores", "cores"),
        ("left", "pair"),
        ("right", "pair"),
    ];
    let [a, ..] = pods.map(|(pod, claim)| {
        node.pod("ml", pod)
            .claims(claim, HAMI, "hami-gpu-0")
            .start()
    });
    let agent = node.run(&["--kube-api"]);
    a.spawn("main").compute_ticks(0, 10);

    let books = settle(&agent);
    for (pod, share) in [("a", 0.25), ("cores", 0.1), ("left", 0.25), ("right", 0.25)] {
        assert_holds(&books, pod, share);
    }
    let row = books.pod("a").unwrap();
    assert_eq!(
        row.state(),
        expected("another DRA driver for NVIDIA GPUs")["state"]
    );
    assert_labels(
        row,
        &[("gpu.resource.name", HAMI), ("gpu.sharing", "fraction")],
    );
    assert_eq!(row.number(LIMIT), mebibytes(20 << 10));
    assert_billed(&node, row, "a", 0);
}

#[test]
fn claim_holds_the_larger_of_its_shares_and_its_memory_and_a_gpu_is_held_once() {
    let node = Node::new(&gpus(1));
    node.api
        .put_slice(DRIVER, &[("gpu-7", &[("uuid", &node.uuid(0))])]);
    node.api.edit(&format!("{NODE_NAME}-{DRIVER}"), |slice| {
        slice["spec"]["devices"][0]["capacity"] =
            json!({"memory": {"value": "80Gi"}, "shares": {"value": "4"}});
    });
    let start = |name, shares: &str, memory: &str| {
        let consumed = json!({"consumedCapacity": {"shares": shares, "memory": memory}});
        put_claim(&node, "v1", name, DRIVER, &[("gpu-7", consumed)]);
        node.pod("ml", name).claims(name, DRIVER, "gpu-7").start();
    };
    start("small", "1", "4Gi");
    start("large", "1", "60Gi");
    let agent = node.run(&["--kube-api"]);
    let books = settle(&agent);
    assert_holds(&books, "small", 0.25);
    assert_holds(&books, "large", 0.75);
    assert_eq!(
        books.pod("small").unwrap().number(LIMIT),
        mebibytes(4 << 10)
    );

    start("third", "1", "4Gi");
    until_pod(&agent, "third", |row| row.get(SHARE) > Some(0.0));
    let books = agent.after(1);
    for (pod, share) in [("small", 0.2), ("large", 0.6), ("third", 0.2)] {
        assert_holds(&books, pod, share);
    }
    assert_eq!(agent.logged("WARN"), [""; 0]);
}

#[test]
fn role_that_may_not_read_claims_is_named_once_and_the_kubelets_list_is_billed() {
    let node = Node::new(&gpus(1));
    node.api.forbid("resourceclaims");
    for pod in ["a", "b"] {
        node.pod("ml", pod).claims(pod, DRIVER, "gpu-7").start();
    }
    let agent = node.run(&["--kube-api"]);
    until_pod(&agent, "a", |row| row.get(HELD) > Some(1.0));
    assert_holds(&agent.after(1), "b", 0.5);
    assert_eq!(agent.logged("can't read ResourceClaims").len(), 1);
}

#[test]
fn the_driver_is_let_go_while_a_claim_needs_its_gpu_rebound_or_divided() {
    for device in ["gpu-vfio-0", "gpu-7-mig-1g.10gb-19-0"] {
        let node = Node::new(&gpus(1));
        let agent = node.run(&["--kube-api"]);
        put_claim(&node, "v1", "vm", DRIVER, &[(device, json!({}))]);
        let uuid = node.uuid(0);
        node.api
            .put_slice(DRIVER, &[("gpu-vfio-0", &[("uuid", &uuid)])]);
        let pod = node.pod("ml", "vm").admit();
        pod.edit(|pod| {
            pod["spec"]["resourceClaims"] = json!([{"name": "c", "resourceClaimName": "vm"}]);
            pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": "c"}]);
        });
        agent.until("the driver is let go", |books| !books.is_up("nvml"));
        wait_until("no worker is left", || agent.workers().is_empty());
        pod.spawn("main");
        agent.wait_until_sampling();
    }
}
