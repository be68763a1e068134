//! The names that the API server gives a pod: its workload, its labels and its namespace's.

use std::time::Instant;

use gpuledger_tests::{Context, Node, Pod, gpus, replicas};
use serde_json::{Value, json};

use super::bill;
use crate::checks::*;
use crate::report::command::column;

/// An API version, a kind and a name.
type Link<'a> = (&'a str, &'a str, &'a str);

fn reference((version, kind, name): Link) -> Value {
    json!([{"apiVersion": version, "kind": kind, "name": name, "uid": format!("{kind}-{name}"), "controller": true}])
}

/// Each link of `chain` is the controller of the one before it.
fn start_under(node: &Node, name: &str, id: &str, chain: &[Link]) -> Pod {
    for (place, (version, kind, name)) in chain.iter().enumerate() {
        let owners = chain.get(place + 1).map(|link| reference(*link));
        let metadata = json!({"name": name, "namespace": "ml", "uid": format!("{kind}-{name}"), "ownerReferences": owners});
        node.api
            .put(json!({"apiVersion": version, "kind": kind, "metadata": metadata}));
    }
    let pod = node.pod("ml", name).holds(GPU, [id]).start();
    pod.edit(|pod| {
        pod["metadata"]["ownerReferences"] = json!(chain.first().map(|link| reference(*link)))
    });
    pod
}

#[test]
fn workload_is_looked_for_beside_and_above_a_pod_or_a_service() {
    let node = Node::new(&gpus(1));
    let ids = replicas(&node.uuid(0), 6);
    node.kubelet.advertise(GPU, &ids);
    let spark = |name| ("sparkoperator.k8s.io/v1beta2", "SparkApplication", name);
    let (driver, service) = (("v1", "Pod", "etl-driver"), ("v1", "Service", "front"));
    for (pod, id, controller) in [("executor", 0, driver), ("served", 1, service)] {
        start_under(&node, pod, &ids[id], &[controller]).edit(|pod| {
            let mut other = reference(spark("etl"))[0].take();
            other["controller"] = Value::Null;
            let owners = pod["metadata"]["ownerReferences"].as_array_mut();
            owners.unwrap().push(other);
        });
    }
    let chain = [("v1", "Pod", "old-driver"), spark("old")];
    start_under(&node, "below", &ids[2], &chain);
    start_under(&node, "submitted", &ids[3], &[driver]);
    let chain = [("apps/v1", "Deployment", "flink"), service];
    start_under(&node, "flink", &ids[4], &chain);
    let chain = [
        ("apps/v1", "Deployment", "d"),
        ("serving.knative.dev/v1", "Service", "chat"),
    ];
    start_under(&node, "knative", &ids[5], &chain);

    let books = settle(&node.run(&["--kube-api"]));
    for (pod, kind, name) in [
        ("executor", "SparkApplication", "etl"),
        ("served", "SparkApplication", "etl"),
        ("below", "SparkApplication", "old"),
        ("submitted", "Pod", "etl-driver"),
        ("flink", "Deployment", "flink"),
        ("knative", "Service", "chat"),
    ] {
        assert_labels(
            books.pod(pod).unwrap(),
            &[("gpu.workload.kind", kind), ("gpu.workload.name", name)],
        );
    }
}

#[test]
fn workload_is_the_top_controller_of_any_kind() {
    let cases: [(&[Link], [&str; 2]); 9] = [
        (&[], ["Pod", "pod-0"]),
        (
            &[("kubeflow.org/v1", "PyTorchJob", "bert")],
            ["PyTorchJob", "bert"],
        ),
        (&[("ray.io/v1", "RayCluster", "ray")], ["RayCluster", "ray"]),
        (
            &[("argoproj.io/v1alpha1", "Workflow", "etl")],
            ["Workflow", "etl"],
        ),
        (
            &[
                ("batch/v1", "Job", "set-0"),
                ("jobset.x-k8s.io/v1alpha2", "JobSet", "set"),
            ],
            ["JobSet", "set"],
        ),
        (
            &[
                ("apps/v1", "StatefulSet", "nb"),
                ("kubeflow.org/v1", "Notebook", "nb"),
            ],
            ["Notebook", "nb"],
        ),
        (
            &[
                ("apps/v1", "ReplicaSet", "llm-5d9c"),
                ("apps/v1", "Deployment", "llm"),
                ("serving.kserve.io/v1beta1", "InferenceService", "chat"),
            ],
            ["InferenceService", "chat"],
        ),
        // The role may not read this kind, so what may be above it is not seen.
        (
            &[
                ("example.com/v1", "Trial", "t1"),
                ("example.com/v1", "Experiment", "e"),
            ],
            ["Trial", "t1"],
        ),
        (
            &[("example.com/v1", "Odd", "../../../secrets/x?")],
            ["Odd", "../../../secrets/x?"],
        ),
    ];
    let node = Node::new(&gpus(1));
    node.api.forbid("trials");
    let ids = replicas(&node.uuid(0), cases.len());
    node.kubelet.advertise(GPU, &ids);
    for (n, (chain, _)) in cases.iter().enumerate() {
        start_under(&node, &format!("pod-{n}"), &ids[n], chain);
    }
    node.pod("web", "no-gpu")
        .owner("StatefulSet", "bystander")
        .start();
    let agent = node.run(&["--kube-api"]);
    let books = settle(&agent);
    for (n, (_, [kind, name])) in cases.iter().enumerate() {
        let pod = format!("pod-{n}");
        assert_labels(
            books.pod(&pod).unwrap(),
            &[("gpu.workload.kind", kind), ("gpu.workload.name", name)],
        );
        assert_unbroken(&agent.snapshots(), &pod);
    }
    assert_labels(
        books.pod("pod-5").unwrap(),
        &[("k8s.statefulset.name", "nb")],
    );
    let requests = node.api.requests().join("\n");
    assert!(
        !requests.contains("bystander") && !requests.contains("secrets"),
        "{requests}"
    );
    assert_eq!(
        requests.matches("/pytorchjobs/bert").count(),
        1,
        "{requests}"
    );

    node.api.stop();
    agent.until("the API is down", |books| !books.is_up("kube_api"));
    agent.terminate();
    assert_unbroken(&agent.snapshots(), "pod-6");
    assert_eq!(
        column(
            &bill(&agent, "--by workload,kind --where kind=JobSet"),
            "workload",
            "cost"
        ),
        json!([["set", null]])
    );
}

#[test]
fn corrected_label_of_a_pod_or_its_namespace_counts_from_then_on() {
    const TEAM: &str = "k8s.pod.label.team";
    const CENTRE: &str = "k8s.namespace.label.cost-center";
    let node = Node::new(&gpus(1));
    node.api.put_labelled(
        "Namespace",
        "ml",
        &[("cost-center", "41"), ("secret", "hidden")],
    );
    let pod = node
        .pod("ml", "train")
        .label("team", "typo")
        .holds(GPU, [node.uuid(0)])
        .start();
    node.pod("bystander", "web").start();
    let began = Instant::now();
    let agent = node.run(&[
        "--kube-api",
        "--pod-labels",
        "team",
        "--namespace-labels",
        "cost-center,absent",
    ]);
    let process = pod.run(Context::on(0).duty(0.5));
    let steps = [
        [(TEAM, "typo"), (CENTRE, "41")],
        [(TEAM, "vision"), (CENTRE, "41")],
        [(TEAM, "vision"), (CENTRE, "42")],
    ];
    let billed = |labels: &[(&str, &str)]| {
        agent.until("a new series grows", |books| books.sum(HELD, labels) > 1.0)
    };
    billed(&steps[0]);
    pod.edit(|pod| pod["metadata"]["labels"]["team"] = "vision".into());
    let first = billed(&steps[1]).sum(HELD, &steps[0]);
    node.api
        .put_labelled("Namespace", "ml", &[("cost-center", "42")]);
    billed(&steps[2]);
    process.exit();
    settle(&agent);
    let books = agent.stop();

    let all = [("k8s.pod.name", "train")];
    assert_eq!(
        (
            books.select(&all).len(),
            books.sum(SHARE, &steps[2]),
            books.sum(SHARE, &all)
        ),
        (3, 1.0, 1.0)
    );
    assert_eq!(
        books.sum(HELD, &steps[0]),
        first,
        "the old series stands still"
    );
    let truth = node.sim.truth().busy("train");
    assert_near(
        books.sum(BUSY, &all),
        truth,
        0.02 * truth + 0.05,
        "busy time",
    );
    assert!(books.sum(HELD, &all) < began.elapsed().as_secs_f64());
    assert_never_accused(&agent, &[]);
    assert!(
        !agent.stdout().contains("hidden") && !node.api.requests().join(" ").contains("bystander")
    );

    // Each record begins where the one before it ends.
    let mut records = agent.records();
    records.retain(|it| it.has(&all));
    records.sort_by_key(|it| it.start);
    records.dedup_by(|next, one| {
        let is_same = [TEAM, CENTRE].iter().all(|key| next[key] == one[key]);
        one.end = if is_same { next.end } else { one.end };
        is_same
    });
    assert!(
        records.len() == 3
            && records
                .iter()
                .zip(&steps)
                .all(|(record, labels)| record.has(labels)),
        "{records:#?}"
    );
    assert!(
        records.windows(2).all(|pair| pair[0].end == pair[1].start),
        "{records:#?}"
    );
    let rows = column(
        &bill(&agent, "--by label:cost-center --where label:team=typo"),
        "label:cost-center",
        "held_seconds",
    );
    assert_eq!(rows[0][0], "41");
    assert_near(rows[0][1].as_f64().unwrap(), first, 1e-6, "the typo's bill");
}

#[test]
fn namespace_that_may_not_be_read_is_named_once_and_its_pods_are_billed() {
    let node = Node::new(&gpus(1));
    node.api.forbid("namespaces");
    node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
    let agent = node.run(&["--kube-api", "--namespace-labels", "team"]);
    until_pod(&agent, "train", |row| row.get(HELD) > Some(2.0));
    assert_eq!(agent.logged("list and watch namespaces").len(), 1);

    let refused = node
        .command(&["run", "--namespace-labels", "team"])
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("--namespace-labels needs --kube-api")
    );
}
