//! `kubectl gpuledger ps`, through the mock API server's port-forwards.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use gpuledger_tests::{Change, Context, Fault, Node, Port, binaries, gpus, link, wait_for};
use serde_json::json;

use super::{Document, finish, lines_with};
use crate::checks::GPU;

static TUNNELS: AtomicUsize = AtomicUsize::new(0);

/// Serves one `CONNECT`, as an HTTP proxy does.
fn tunnel(mut client: TcpStream) {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let mut server = TcpStream::connect(head[0].split(' ').nth(1).unwrap()).unwrap();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    TUNNELS.fetch_add(1, Ordering::Relaxed);
    let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
    std::thread::spawn(move || copy(&mut from, &mut to));
    std::thread::spawn(move || copy(&mut server, &mut client));
}

#[test]
fn the_plugin_lists_every_node_and_names_those_that_it_lacks() {
    // A machine with only a kubeconfig.
    let laptop = Node::new(&[]);
    let register = |namespace: &str, node: &str, port: &Port, phase: &str| {
        let labels = json!({"app.kubernetes.io/name": "gpuledger"});
        let ports = json!([{"name": "metrics", "containerPort": port.address().port()}]);
        laptop.api.put(json!({
            "kind": "Pod",
            "metadata": {"name": format!("agent-{node}"), "uid": node, "namespace": namespace, "labels": labels},
            "spec": {"nodeName": node, "containers": [{"ports": ports}]},
            "status": {"phase": phase},
        }));
    };
    let nodes = [("gpu-b", "serve"), ("gpu-a", "train")].map(|(name, pod)| {
        let (node, port) = (Node::new(&gpus(2)), Port::reserve());
        let pod = node.pod(pod, pod).holds(GPU, [node.uuid(0)]).start();
        let pid = pod.run(Context::on(0).duty(1.0)).pid().to_string();
        let agent = node.run(&["--listen", &port.address().to_string()]);
        register("gpuledger", name, &port, "Running");
        (pid, agent, port, node)
    });
    register("tenant", "not-an-agent", &nodes[0].2, "Running");
    link(binaries::agent(), &laptop.path("kubectl-gpuledger"));
    let plugin = |args: &[&str]| {
        let mut command = Command::new(laptop.path("kubectl-gpuledger"));
        command
            .env_clear()
            .env("KUBECONFIG", laptop.path("kubeconfig"));
        command.args(["ps", "--wait", "40s"]).args(args);
        command
    };

    let outcome = finish(plugin(&[]));
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    let rows = lines_with(&outcome.stdout, "");
    let rows: Vec<_> = rows
        .iter()
        .map(|it| [it[0], it[1], it[2], it[4], it[7]])
        .collect();
    assert_eq!(
        rows,
        [
            ["NODE", "GPU", "PID", "OWNER", "USE"],
            ["gpu-a", "0", &nodes[1].0, "train/train/main", "context"],
            ["gpu-a", "1", "-", "-", "free"],
            ["gpu-b", "0", &nodes[0].0, "serve/serve/main", "context"],
            ["gpu-b", "1", "-", "-", "free"],
        ]
    );
    let listed = Document::of(plugin(&["-o", "json", "-n", "serve"]));
    assert_eq!(listed.pods(), ["serve"]);
    assert_eq!(listed.pod("serve")["k8s.node.name"], "gpu-b");

    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let mut proxied = plugin(&["-o", "json"]);
    proxied.env("HTTPS_PROXY", &url);
    std::thread::spawn(move || proxy.incoming().flatten().for_each(tunnel));
    assert_eq!(Document::of(proxied).pods(), ["train", "serve"]);
    assert!(TUNNELS.load(Ordering::Relaxed) > 0);

    let closed = Port::reserve();
    register("gpuledger", "crashed", &closed, "Running");
    register("gpuledger", "new", &closed, "Pending");
    let listed = Document::of(plugin(&["-o", "json"]));
    assert_eq!((listed.code, listed.pods()), (1, vec!["train", "serve"]));
    for text in [
        "crashed is left out: nothing answers",
        "new is left out: its pod is Pending",
    ] {
        assert!(listed.missing.contains(text), "{}", listed.missing);
    }

    laptop.api.delete("crashed");
    laptop.api.delete("new");
    nodes[0].3.sim.apply(Change::fail_gpu(1, Fault::Hang));
    let listed = wait_for("the hang shows", || {
        Some(Document::of(plugin(&["-o", "json"]))).filter(|it| it.code == 1)
    });
    assert!(
        listed.missing.contains("gpu-b: GPU 1 doesn't answer"),
        "{}",
        listed.missing
    );
    assert_eq!(listed.conditions(), ["taken", "free", "taken", "silent"]);
}
