//! `gpuledger archive --kube-api` and the plugin, with the mock API server. `cargo xtask cluster` tests the tokens.

use std::fs;

use gpuledger_tests::{Node, Port, Signal, scrape, wait_until};
use serde_json::json;

use super::{Host, archive, until_billed};
use crate::report::command::{Desk, Outcome, column};

#[test]
fn the_plugin_bills_a_deleted_node_and_names_one_that_was_never_heard() {
    let (desk, port, control, hosts) = (
        Desk::new(),
        Port::reserve(),
        Node::new(&[]),
        [0, 1, 2].map(Host::new),
    );
    desk.write("kubeconfig", fs::read(control.path("kubeconfig")).unwrap());
    let register = |uid: &str, label: &str, owner: &str, node: &str, port: &Port| {
        let metadata = json!({
            "name": uid, "uid": uid, "namespace": "default", "labels": {"app.kubernetes.io/name": label},
            "ownerReferences": [{"kind": "DaemonSet", "name": owner}],
        });
        let containers =
            json!([{"ports": [{"name": "metrics", "containerPort": port.address().port()}]}]);
        control.api.put(json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": node, "containers": containers}, "status": {"phase": "Running", "podIP": "127.0.0.1"}}));
    };
    let report = |flags: &str| {
        let mut command = desk.command(&format!(
            "--cluster --agent-namespace default -o json {flags}"
        ));
        command.env("KUBECONFIG", "kubeconfig");
        Outcome::of(command).json()
    };
    let agents = hosts.each_ref().map(|host| {
        host.node.api.put_labelled(
            "Node",
            &host.name,
            &[(
                "karpenter.sh/capacity-type",
                if host.name == "gpu0" {
                    "spot"
                } else {
                    "on-demand"
                },
            )],
        );
        let agent = host.run(&[
            "--kube-api",
            "--cluster-name",
            "prod",
            "--node-labels",
            "karpenter.sh/capacity-type",
        ]);
        host.work(&agent);
        agent
    });
    for host in &hosts[..2] {
        control
            .api
            .put_labelled("Node", &host.name, &[("nvidia.com/gpu.present", "true")]);
        register(
            &format!("agent-{}", host.name),
            "gpuledger",
            "gpuledger",
            &host.name,
            &host.port,
        );
    }
    assert!(
        report("")["notes"][0]
            .as_str()
            .unwrap()
            .contains("has no archive")
    );
    // This agent gives another node's records.
    register(
        "agent-liar",
        "gpuledger",
        "gpuledger",
        "liar",
        &hosts[2].port,
    );
    control
        .api
        .put_labelled("Node", "silent", &[("nvidia.com/gpu.present", "true")]);
    register("archive", "gpuledger-archive", "none", "control", &port);
    let _archive = archive(&desk, &port, &["--kube-api"]);
    until_billed(&desk, "archive", &hosts[..2]);

    agents[0].signal(Signal::KILL);
    for uid in ["agent-gpu0", "gpu0"] {
        control.api.delete(uid);
    }
    wait_until("the archive misses the node", || {
        scrape::request(port.address(), "GET", "/metrics")
            .unwrap()
            .1
            .contains("nodes_lost_total 1")
    });
    let bill = report("");
    assert_eq!(
        hosts.each_ref().map(|it| it.is_billed(&bill)),
        [true, true, false]
    );
    let warnings = bill["warnings"].as_array().unwrap();
    assert!(
        bill["notes"] == json!([])
            && warnings.len() == 1
            && warnings[0]["message"]
                .as_str()
                .unwrap()
                .contains("the archive lists silent"),
        "{bill}"
    );
    let spot = report("--by node,cluster --where spot=true --where cluster=prod");
    assert_eq!(
        column(&spot, "node", "keys"),
        json!([["gpu0", {"node": "gpu0", "cluster": "prod"}]])
    );
}
