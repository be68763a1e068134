//! What `--kube-api` adds, against a mock API server.

use gpuledger_tests::{Agent, Context, NODE_NAME, Node, Pod, gpus, replicas};
use http::StatusCode;

use crate::checks::*;

const ARGS: [&str; 3] = ["--kube-api", "--pod-labels", "team,app.kubernetes.io/name"];

#[test]
fn controllers_and_listed_labels_name_the_account() {
    let cases = [
        (
            "ReplicaSet",
            "web-api-6d4cf56db6",
            "k8s.deployment.name",
            "web-api",
        ),
        ("StatefulSet", "db", "k8s.statefulset.name", "db"),
        ("DaemonSet", "probe", "k8s.daemonset.name", "probe"),
        ("Job", "fit-2", "k8s.job.name", "fit-2"),
        ("Job", "nightly-29474820", "k8s.cronjob.name", "nightly"),
    ];
    let node = Node::new(&gpus(1));
    let ids = replicas(&node.uuid(0), 8);
    node.kubelet.advertise(GPU, &ids);
    for ((kind, owner, ..), id) in cases.iter().zip(&ids) {
        let pod = node.pod("ml", &format!("{owner}-x")).owner(kind, owner);
        let pod = match *kind {
            "ReplicaSet" => pod.label("pod-template-hash", "6d4cf56db6"),
            _ => pod,
        };
        let pod = pod.label("team", "vision").label("secret", "hidden");
        let pod = pod.label("app.kubernetes.io/name", "demo");
        pod.holds(GPU, [id]).start();
    }
    let bare = node.pod("ml", "bare").owner("ReplicaSet", "by-hand");
    bare.holds(GPU, &ids[7..]).start();
    let agent = node.run(&ARGS);
    let books = settle(&agent);

    for (_, owner, key, name) in cases {
        let labels = [
            (key, name),
            ("k8s.pod.label.team", "vision"),
            ("k8s.pod.label.app.kubernetes.io/name", "demo"),
        ];
        assert_labels(books.pod(&format!("{owner}-x")).unwrap(), &labels);
        assert_unbroken(&agent.snapshots(), &format!("{owner}-x"));
    }
    assert!(books.pod("fit-2-x").unwrap()["k8s.cronjob.name"].is_null());
    let bare = books.pod("bare").unwrap();
    assert!(bare["k8s.deployment.name"].is_null() && bare["k8s.pod.label.team"].is_null());
    assert!(!agent.stdout().contains("hidden"));
}

#[test]
fn only_this_nodes_pods_are_asked_for_and_only_from_the_cache() {
    let node = Node::new(&gpus(1));
    settle(&node.run(&[]));
    assert!(node.api.requests().is_empty(), "it is off by default");

    let agent = node.run(&ARGS);
    agent.after(8);
    let requests = node.api.requests();
    let pods: Vec<_> = requests.iter().filter(|it| it.contains("/pods")).collect();
    assert_eq!(pods.len(), 2, "one list and one watch: {requests:#?}");
    assert!(pods[0].contains("resourceVersion=0") && pods[1].contains("watch=true"));
    let selector = format!("fieldSelector=spec.nodeName%3D{NODE_NAME}");
    let own_node = format!("fieldSelector=metadata.name%3D{NODE_NAME}");
    assert!(
        requests
            .iter()
            .all(|it| it.contains(&selector) || (it.contains("/nodes") && it.contains(&own_node))),
        "{requests:#?}"
    );
}

/// A busy pod of a StatefulSet, with a team and the first of four replicas.
fn labelled_pod() -> (Node, Agent, Pod) {
    let node = Node::new(&gpus(1));
    let ids = replicas(&node.uuid(0), 4);
    node.kubelet.advertise(GPU, &ids);
    let pod = node.pod("ml", "db-0").owner("StatefulSet", "db");
    let pod = pod.label("team", "vision").holds(GPU, &ids[..1]).start();
    let agent = node.run(&ARGS);
    pod.run(Context::on(0).duty(0.5));
    until_pod(&agent, "db-0", |row| row.busy() > 0.3);
    (node, agent, pod)
}

#[test]
fn finished_pod_that_the_kubelet_still_lists_stops_being_billed() {
    let (node, agent, pod) = labelled_pod();
    pod.finish();
    let ended = until_pod(&agent, "db-0", |row| row.get(INFO) == Some(0.0));
    let books = after_kubelet_answer(&node, &agent);
    let row = books.pod("db-0").unwrap();
    assert_eq!(
        (row.get(HELD), row.get(SHARE)),
        (ended.get(HELD), Some(0.0))
    );
    assert_billed(&node, row, "db-0", 0);
}

#[test]
fn outage_changes_no_series_and_the_watch_catches_up() {
    let (node, agent, pod) = labelled_pod();
    node.api.stop();
    agent.until("the API is down", |books| !books.is_up("kube_api"));
    let late = node.pod("ml", "late").label("team", "audio");
    let late = late.holds(GPU, [format!("{}::1", node.uuid(0))]).start();
    let process = late.run(Context::on(0).duty(0.4));
    let row = until_pod(&agent, "late", |row| row.busy() > 0.5);
    assert!(row["k8s.pod.label.team"].is_null());

    node.api.compact();
    node.api.start();
    let audio = [("k8s.pod.label.team", "audio")];
    agent.until("the label arrives", |books| {
        books.is_up("kube_api") && books.sum(BUSY, &audio) > 0.3
    });
    process.exit();
    pod.restart_container("main");

    // The old series keeps its total, and the labelled one starts at 0.
    let books = settle(&agent);
    let both = [("k8s.pod.name", "late")];
    assert_eq!(books.select(&both).len(), 2);
    assert_eq!(books.sum(SHARE, &both), 0.25);
    let truth = node.sim.truth().busy("late");
    assert_near(books.sum(BUSY, &both), truth, 0.02 * truth + 0.05, "late");
    assert_billed(&node, books.pod("db-0").unwrap(), "db-0", 0);
    let snapshots = agent.snapshots();
    assert_unbroken(&snapshots, "db-0");
    assert_counters_never_fall(&snapshots);
    assert_never_accused(&agent, &[]);
}

#[test]
fn forbidden_watch_is_said_once_and_the_rest_works() {
    let node = Node::new(&gpus(1));
    node.api.refuse(Some(StatusCode::FORBIDDEN));
    let pod = node.pod("ml", "train").holds(GPU, [node.uuid(0)]).start();
    let agent = node.run(&ARGS);
    pod.spawn("main").compute_ticks(0, 10);
    let row = until_pod(&agent, "train", |row| row.get(HELD) > Some(4.0));
    assert_billed(&node, &row, "train", 0);
    assert!(!agent.after(1).is_up("kube_api"));
    let complaints = agent.logged("WARN");
    let about_pods = complaints.iter().filter(|line| line.contains("pods"));
    assert_eq!(about_pods.count(), 1, "{complaints:#?}");
    assert!(node.api.requests().len() < 20, "it must back off");
}

#[test]
fn api_names_a_pod_that_has_no_log_folders() {
    let node = Node::new(&gpus(1));
    let agent = node.run(&ARGS);
    let pod = node.pod("ml", "quiet").holds(GPU, [node.uuid(0)]).start();
    pod.remove_logs();
    pod.spawn("main").compute_ticks(0, 10);
    let row = until_pod(&agent, "quiet", |row| {
        row.busy() > 0.4 && row.state() == "allocated"
    });
    assert_labels(
        &row,
        &[("k8s.pod.uid", pod.uid()), ("k8s.container.name", "main")],
    );
}
