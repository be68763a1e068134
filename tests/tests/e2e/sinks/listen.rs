//! `/metrics`, `/healthz` and `/readyz`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use gpuledger_tests::otlp::{Kind, Point, Protocol, Receiver};
use gpuledger_tests::scrape::{Series, metrics, request};
use gpuledger_tests::{Agent, Context, Node, Port, gpus, replicas, skip, wait_for, wait_until};
use rustix::process::Signal;

use super::{BUSY, busy_pod, pushing, wait_until_billed};

const BUSY_TOTAL: &str = "gpu_workload_busy_time_seconds_total";

fn value(page: &[Series], name: &str, label: &str, wanted: Option<&str>) -> f64 {
    let has_label = |series: &&Series| series.labels.get(label).map(String::as_str) == wanted;
    let found: Vec<_> = page
        .iter()
        .filter(|series| series.name == name)
        .filter(has_label)
        .collect();
    assert_eq!(found.len(), 1, "{name} with {label}={wanted:?}: {found:?}");
    found[0].value
}

/// Sends SIGTERM, and goes on scraping, so that the agent need not wait.
fn stop_under_scrapes(agent: &Agent, port: &Port) {
    agent.signal(Signal::TERM);
    wait_until("the agent exits", || {
        request(port.address(), "GET", "/metrics");
        agent.exit_status().is_some()
    });
    assert!(agent.wait().success());
}

#[test]
fn probes_pass_without_a_driver_and_other_requests_are_turned_down() {
    let node = Node::new(&[]);
    node.remove_library();
    let port = Port::reserve();
    let agent = Agent::spawn(node.command(&["run", "--listen", &port.address().to_string()]));
    let status = |method, path| request(port.address(), method, path).map(|(status, _)| status);
    wait_until("it is ready", || status("GET", "/readyz") == Some(200));
    assert_eq!(status("GET", "/healthz"), Some(200));
    assert_eq!(status("GET", "/"), Some(404));
    assert_eq!(status("POST", "/metrics"), Some(405));
    assert_eq!(
        value(
            &metrics(port.address()),
            "gpuledger_source_up",
            "source",
            Some("nvml")
        ),
        0.0
    );

    let second = Agent::spawn(node.command(&["run", "--listen", &port.address().to_string()]));
    assert_eq!(second.wait().code(), Some(1));
    assert!(second.stderr().contains("--listen"), "{}", second.stderr());
    stop_under_scrapes(&agent, &port);
    assert_eq!(agent.stdout(), "");
}

#[test]
fn a_bare_port_is_served_on_each_address_family_that_the_machine_has() {
    let isolated = Command::new("unshare").args(["--net", "true"]).output();
    if !isolated.is_ok_and(|it| it.status.success()) || !Path::new("/proc/net/if_inet6").exists() {
        return skip("needs root and IPv6, for network namespaces");
    }
    let node = Node::new(&[]);
    let (library, source) = (node.path("no_ipv6.so"), "tests/e2e/sinks/no_ipv6.c");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", source, "-o"]).arg(&library);
    assert!(cc.status().unwrap().success());
    let without_ipv6 = format!("export LD_PRELOAD={}", library.display());
    for (setup, expected) in [
        ("true", [true, true]),
        ("echo 1 > /proc/sys/net/ipv6/bindv6only", [true, true]),
        ("ip address del 127.0.0.1/8 dev lo", [false, true]),
        (
            "echo 1 > /proc/sys/net/ipv6/conf/lo/disable_ipv6",
            [true, false],
        ),
        (&without_ipv6, [true, false]),
    ] {
        let script = format!(r#"ip link set lo up && {setup} && exec "$@""#);
        let launcher = ["unshare", "--net", "sh", "-c", &script, "sh"];
        let agent = Agent::spawn(node.command_under(&launcher, &["run", "--listen", ":9400"]));
        agent.wait_for_log("serving http");
        let answers = |host| {
            let ask = r#"exec 3<>/dev/tcp/$0/9400 && printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3 && cat <&3"#;
            let mut client = Command::new("nsenter");
            client.args(["--net", "--target", &agent.pid().to_string()]);
            let reply = client.args(["bash", "-c", ask, host]).output().unwrap();
            reply.stdout.ends_with(b"ok\n")
        };
        assert_eq!(["127.0.0.1", "::1"].map(answers), expected, "{setup}");
    }
}

#[test]
fn a_counter_is_zero_until_it_has_been_scraped() {
    let node = Node::new(&gpus(1));
    busy_pod(&node, "train", 0);
    let port = Port::reserve();
    let agent = node.run(&["--listen", &port.address().to_string()]);
    wait_until_billed(&agent, "train");
    assert_eq!(
        request(port.address(), "HEAD", "/metrics"),
        Some((200, String::new()))
    );
    let busy = || {
        value(
            &metrics(port.address()),
            BUSY_TOTAL,
            "k8s_pod_name",
            Some("train"),
        )
    };
    assert_eq!(busy(), 0.0);
    assert!(busy() > 0.1);
}

#[test]
fn the_last_snapshot_is_served_until_it_has_been_scraped_with_its_leading_zeros() {
    let (node, port) = (Node::new(&gpus(1)), Port::reserve());
    let listen = port.address().to_string();
    let agent = Agent::spawn(node.run_command(&["--listen", &listen, "--interval", "15s"]));
    metrics(port.address());
    // No snapshot but the last has this pod.
    let pod = node.pod("ml", "late").start();
    pod.spawn("main").compute_ticks(0, 20);
    agent.signal(Signal::TERM);
    agent.wait_for_log("for a last scrape");

    let busy = || {
        value(
            &metrics(port.address()),
            BUSY_TOTAL,
            "k8s_pod_name",
            Some("late"),
        )
    };
    let scraped = [busy(), busy()];
    assert!(agent.wait().success());
    let last = agent.snapshots().pop().unwrap();
    let billed = last.pod("late").unwrap().number(BUSY);
    assert!(billed > 0.1);
    assert_eq!(scraped, [0.0, billed]);
    assert_eq!(agent.logged("unscraped"), [""; 0]);
}

#[test]
fn the_agent_waits_for_no_scraper_that_never_came_and_not_long_for_one_that_has_gone() {
    for scraped in [false, true] {
        let (node, port) = (Node::new(&gpus(1)), Port::reserve());
        let agent = node.run(&["--listen", &port.address().to_string()]);
        let path = if scraped { "/metrics" } else { "/readyz" };
        assert_eq!(request(port.address(), "GET", path).unwrap().0, 200);
        let began = std::time::Instant::now();
        agent.terminate();
        assert!(began.elapsed().as_secs() < 10);
        assert!(scraped || agent.logged("scrape").is_empty());
    }
}

/// The standard translation, written apart from the agent's.
fn translate(point: &Point) -> (String, BTreeMap<String, String>) {
    let plain = |name: &str| name.replace(['.', '/', '-'], "_");
    let units = [
        ("s", "seconds"),
        ("By", "bytes"),
        ("J", "joules"),
        ("W", "watts"),
        ("Cel", "celsius"),
    ];
    let mut words = vec![plain(&point.name)];
    match units.iter().find(|(unit, _)| *unit == point.unit) {
        Some((_, word)) => words.push((*word).to_owned()),
        None if point.unit == "1" && point.kind == Kind::Gauge => words.push("ratio".to_owned()),
        None => assert!(
            matches!(point.unit.chars().next(), None | Some('1' | '{')),
            "{point:?}"
        ),
    }
    words.extend((point.kind == Kind::Counter).then(|| "total".to_owned()));
    let labels = point
        .labels
        .iter()
        .map(|(key, value)| (plain(key), value.clone()));
    (words.join("_"), labels.collect())
}

#[test]
fn otlp_points_equal_the_page_under_the_standard_translation() {
    let node = Node::new(&gpus(2));
    let pod = node
        .pod("ml", "train")
        .holds("nvidia.com/gpu", [node.uuid(0)]);
    let pod = pod
        .owner("StatefulSet", "train")
        .label("app.kubernetes.io/part-of", "a\"b\\c\nd é")
        .start();
    pod.run(Context::on(0).duty(0.5));
    node.spawn(
        "job",
        "/system.slice/slurmstepd.scope/job_42/step_0/user/task_0",
    )
    .compute(Context::on(1).duty(0.2));
    node.pod("ml", "claimant")
        .claims("gpu", "gpu.nvidia.com", "mystery")
        .start();
    let (port, receiver) = (Port::reserve(), Receiver::new(Protocol::Grpc));
    let listen = port.address().to_string();
    let agent = pushing(
        &node,
        &receiver,
        &[
            "--listen",
            &listen,
            "--kube-api",
            "--pod-labels",
            "app.kubernetes.io/part-of",
        ],
        &[],
    );
    agent.until("all is known", |books| {
        books
            .account(&[("slurm.job.id", "42")])
            .is_some_and(|row| row.state() == "unrequested")
    });
    receiver.until(BUSY, &[("k8s.statefulset.name", "train")], |busy| {
        busy > 0.0
    });

    let page = metrics(port.address());
    stop_under_scrapes(&agent, &port);
    let scraped: BTreeSet<_> = page
        .iter()
        .map(|series| (series.name.clone(), series.labels.clone()))
        .collect();
    assert_eq!(scraped.len(), page.len(), "a series is there twice");
    let pushed: BTreeSet<_> = receiver.points().iter().map(translate).collect();
    let differing: Vec<_> = scraped.symmetric_difference(&pushed).collect();
    assert!(differing.is_empty(), "{differing:#?}");
    assert_eq!(
        value(
            &page,
            "gpu_workload_allocation_ratio",
            "k8s_pod_label_app_kubernetes_io_part_of",
            Some("a\"b\\c\nd é")
        ),
        1.0
    );
    assert_eq!(
        value(
            &page,
            "gpu_workload_unresolved",
            "k8s_pod_name",
            Some("claimant")
        ),
        1.0
    );
}

#[test]
fn stuck_clients_hold_up_neither_the_agent_nor_its_probes() {
    let node = Node::new(&gpus(1));
    // Long labels make a page of some 6 MB, which no socket's buffer holds.
    let ids = replicas(&node.uuid(0), 20);
    node.kubelet.advertise("nvidia.com/gpu", &ids);
    for (number, id) in ids.iter().enumerate() {
        node.pod("ml", &format!("pod-{number}"))
            .holds("nvidia.com/gpu", [id])
            .start()
            .run(Context::on(0).duty(0.02));
    }
    let (port, name) = (Port::reserve(), "n".repeat(24_000));
    let listen = port.address().to_string();
    let agent = Agent::spawn(node.command(&[
        "run",
        "--listen",
        &listen,
        "--node-name",
        &name,
        "--interval",
        "1s",
    ]));
    let scrape = || request(port.address(), "GET", "/metrics").filter(|(status, _)| *status == 200);
    wait_until("the page is large", || {
        scrape().is_some_and(|(_, page)| page.len() > 5_000_000)
    });

    let requests = [
        "",
        "GET /metr",
        "GET /metrics HTTP/1.1\r\n\r\n",
        "\x16\x03\x01\0\r\n\r\n",
    ];
    let stuck = (0..200).map(|number| {
        let mut stream = TcpStream::connect(port.address()).unwrap();
        stream
            .write_all(requests[number % requests.len()].as_bytes())
            .unwrap();
        stream
    });
    let _stuck: Vec<_> = stuck.collect();
    assert_eq!(
        request(port.address(), "GET", "/healthz"),
        Some((200, "ok\n".into()))
    );
    assert!(
        std::fs::read_dir(format!("/proc/{}/fd", agent.pid()))
            .unwrap()
            .count()
            < 100
    );
    let held = || {
        let (_, page) = scrape().unwrap();
        page.lines()
            .find(|line| line.starts_with("gpu_workload_allocated_time"))
            .map(str::to_owned)
    };
    let before = held();
    wait_until("the books move on", || held() != before);
    stop_under_scrapes(&agent, &port);
}

#[test]
fn dcgm_series_add_up_to_the_device() {
    for (names, busy, percent, memory, mebibyte) in [
        (
            "legacy",
            "DCGM_FI_DEV_GPU_UTIL",
            100.0,
            "DCGM_FI_DEV_FB_USED",
            1048576.0,
        ),
        (
            "4.9",
            "DCGM_FI_DEV_GPU_UTIL_RATIO",
            1.0,
            "DCGM_FI_DEV_FB_USED_BYTES",
            1.0,
        ),
    ] {
        let node = Node::new(&gpus(1));
        let halves = gpuledger_tests::replicas(&node.uuid(0), 2);
        node.kubelet.advertise("nvidia.com/gpu", &halves);
        let train = node
            .pod("ml", "train")
            .holds("nvidia.com/gpu", &halves[..1]);
        train.start().run(Context::on(0).duty(0.5));
        node.spawn("render", "/system.slice/render.service")
            .compute(Context::on(0).duty(0.25));
        let port = Port::reserve();
        let agent = node.run(&[
            "--listen",
            &port.address().to_string(),
            "--dcgm-compat",
            names,
        ]);
        wait_until_billed(&agent, "train");
        let page = wait_for("both are at work", || {
            let page = metrics(port.address());
            (page
                .iter()
                .filter(|series| series.name == busy && series.value > 0.0)
                .count()
                == 2)
                .then_some(page)
        });
        for (field, unit, of_pod, of_device) in [
            (
                busy,
                1.0 / percent,
                "gpu_workload_utilization_ratio",
                "hw_gpu_utilization_ratio",
            ),
            (
                memory,
                mebibyte,
                "gpu_workload_memory_usage_bytes",
                "hw_gpu_memory_usage_bytes",
            ),
        ] {
            let [pod, rest] =
                [Some("train"), None].map(|pod| value(&page, field, "pod", pod) * unit);
            assert!(
                (pod - value(&page, of_pod, "k8s_pod_name", Some("train"))).abs() < 1e-4,
                "{field}"
            );
            assert!(
                (pod + rest - value(&page, of_device, "k8s_pod_name", None)).abs() < 1e-4,
                "{field}"
            );
        }
    }
}
