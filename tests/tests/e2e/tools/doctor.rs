//! `gpuledger doctor`.

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Change, Clock, Context, Fault, Gpu, Node, Port, code, gpus};

use super::finish;

/// Each check with its verdict. One that isn't ok must say what is lost and how to mend it.
#[track_caller]
fn check(command: std::process::Command, code: i32, expected: &[(&str, &str)]) -> String {
    let outcome = finish(command);
    let report = outcome.stdout + &outcome.stderr;
    let lines: Vec<_> = report.lines().collect();
    for (name, verdict) in expected {
        let start = format!("{verdict:<5} {name:<19} ");
        let place = lines.iter().position(|line| line.starts_with(&start));
        let place = place.unwrap_or_else(|| panic!("{name} is not {verdict}:\n{report}"));
        if ["warn", "FAIL"].contains(verdict) {
            assert!(
                lines[place + 1].contains("Lost: ") && lines[place + 2].contains("Mend: "),
                "{report}"
            );
        }
    }
    assert_eq!(outcome.code, Some(code), "{report}");
    report
}

fn doctor(node: &Node, receiver: &Receiver) -> std::process::Command {
    let mut command = node.command(&[
        "doctor",
        "--kube-api",
        "--kubelet-socket",
        node.kubelet.socket().to_str().unwrap(),
    ]);
    command.envs(receiver.variables());
    command
}

fn node() -> Node {
    let node = Node::new(&gpus(2));
    node.pod("ml", "train")
        .holds("nvidia.com/gpu", [node.uuid(0)])
        .label("team", "vision")
        .start()
        .spawn("main");
    node
}

#[test]
fn a_sound_node_passes_and_the_collector_gets_no_data() {
    for protocol in [Protocol::Grpc, Protocol::Http] {
        let receiver = Receiver::new(protocol);
        let names = [
            "driver",
            "tracker procfs",
            "hostPID",
            "cgroups",
            "cgroup tree",
            "kubelet",
            "pod names",
            "API server",
            "collector",
            "collector events",
        ];
        check(
            doctor(&node(), &receiver),
            0,
            &names.map(|name| (name, "ok")),
        );
        assert_eq!(
            (
                receiver.exports().len(),
                receiver.points().len(),
                receiver.logs().len()
            ),
            (2, 0, 0)
        );
    }
}

#[test]
fn it_tests_the_model_of_the_driver_and_says_what_an_idle_gpu_hides() {
    let node = Node::new(&[
        Gpu::h100(0).clock(Clock::Ahead(47.0)),
        Gpu::h100(1).clock(Clock::Ahead(-9.4)),
        Gpu::h100(2).ticks_while_idle(3),
        Gpu::h100(3).clock(Clock::Ahead(-31.0)),
        Gpu::h100(4),
    ]);
    let pod = node.pod("ml", "train").start();
    for gpu in [0, 0, 3, 4] {
        pod.run(Context::on(gpu).duty(0.5));
    }
    // Half of this GPU's ticks name no process, as on a desktop.
    pod.run(Context {
        charged_to: Some(0),
        ..Context::on(4).duty(0.5)
    });
    for (call, gpu, fault) in [
        ("nvmlDeviceGetSamples", 3, Fault::Code(code::NOT_SUPPORTED)),
        ("nvmlDeviceGetName", 1, Fault::Delay(900)),
    ] {
        let (call, gpu) = (Some(call.into()), Some(gpu));
        node.sim.apply(Change::Fail { call, gpu, fault });
    }
    let outcome = finish(node.command(&["doctor"]));
    let report = outcome.stdout;
    assert_eq!(outcome.code, Some(0), "{report}");
    let finding = |verdict: &str, subject: &str| {
        let start = format!("{verdict:<5} {subject:<19} ");
        let found = report.lines().find_map(|line| line.strip_prefix(&start));
        found.unwrap_or_else(|| panic!("{subject} is not {verdict}:\n{report}"))
    };
    for (verdict, subject, text) in [
        (
            "ok",
            "GPU 0 ticks",
            "200 ms each (200 ms to 200 ms apart), 72 in the ring",
        ),
        ("ok", "GPU 0 processes", "their samples add up to"),
        ("ok", "GPU 1 ticks", "200 ms each"),
        ("skip", "GPU 1 processes", "the GPU was idle"),
        ("ok", "GPU 2 ticks", "they pause"),
        ("skip", "GPU 2 clock", "again while the GPU works"),
        ("warn", "GPU 3 ticks", "the driver lists none"),
        ("skip", "GPU 3 processes", "without ticks"),
        ("warn", "GPU 4 processes", "the rest is unattributed"),
        ("warn", "driver calls", "the slowest is nvmlDeviceGetName"),
    ] {
        assert!(
            finding(verdict, subject).contains(text),
            "{subject}:\n{report}"
        );
    }
    for (gpu, offset, way) in [(0, 47.0, "ahead"), (1, 9.4, "behind"), (3, 31.0, "behind")] {
        let (seconds, rest) = finding("ok", &format!("GPU {gpu} clock"))
            .split_once(" s ")
            .unwrap();
        let error = seconds.parse::<f64>().unwrap() - offset;
        assert!(error.abs() < 1.0 && rest.starts_with(way), "{report}");
    }
    let latencies = super::lines_with(&report, "nvmlDeviceGetProcessUtilization").concat();
    assert_eq!(
        latencies.iter().filter(|word| **word == "ms").count(),
        2,
        "{report}"
    );
}

#[test]
fn it_fails_only_when_the_main_job_cannot_be_done() {
    type Harm = fn(&Node, &Receiver);
    let cases: [(Harm, i32, (&str, &str)); 7] = [
        (|node, _| node.remove_library(), 1, ("driver", "FAIL")),
        (|node, _| node.kubelet.stop(), 1, ("kubelet", "FAIL")),
        (|_, receiver| receiver.stop(), 1, ("collector", "FAIL")),
        (
            |node, _| std::fs::remove_dir_all(node.path("proc")).unwrap(),
            1,
            ("cgroups", "FAIL"),
        ),
        (|node, _| node.api.stop(), 0, ("API server", "warn")),
        (
            |node, _| std::fs::remove_dir_all(node.path("var/log")).unwrap(),
            0,
            ("pod names", "warn"),
        ),
        (
            |node, _| {
                node.api.stop();
                std::fs::remove_dir_all(node.path("var/log/pods")).unwrap();
                std::fs::create_dir(node.path("var/log/pods")).unwrap();
            },
            1,
            ("pod names", "FAIL"),
        ),
    ];
    for (harm, code, verdict) in cases {
        let (node, receiver) = (node(), Receiver::new(Protocol::Grpc));
        harm(&node, &receiver);
        check(doctor(&node, &receiver), code, &[verdict]);
    }
}

#[test]
fn it_takes_the_agents_flags_and_fails_unless_an_agent_answers_at_its_address() {
    let (node, port) = (node(), Port::reserve());
    let listen = port.address().to_string();
    let flags = ["--interval", "1s", "--linger", "1m", "--retention", "30d"];
    let doctor = |at| node.command(&[&["doctor", "--listen", at], &flags[..]].concat());
    let report = check(doctor(&listen), 1, &[("agent", "FAIL")]);
    assert!(report.contains("nothing answers at"), "{report}");

    let other = Receiver::new(Protocol::Http);
    let endpoint = other.endpoint();
    let taken = endpoint.trim_start_matches("http://");
    let report = check(doctor(taken), 1, &[("agent", "FAIL")]);
    assert!(report.contains("another program"), "{report}");

    let _agent = node.run(&["--listen", &listen]);
    // This node's tracker is procfs, so no probe is tried.
    let probes = ["tracker fexit", "tracker kprobe", "tracker tracepoint"];
    let verdicts = [("agent", "ok"), ("tracker", "ok")];
    let verdicts = [&verdicts[..], &probes.map(|name| (name, "off"))].concat();
    check(doctor(&listen), 0, &verdicts);
}

#[test]
fn it_fails_on_a_label_that_no_pod_or_namespace_has() {
    let node = node();
    let doctor = |keys| node.command(&["doctor", "--kube-api", "--pod-labels", keys]);
    let report = check(doctor("team"), 0, &[("pod labels", "ok")]);
    assert!(report.contains("1 have team"), "{report}");
    let report = check(doctor("team,Team"), 1, &[("pod labels", "FAIL")]);
    assert!(report.contains("has the label Team\n"), "{report}");

    node.api
        .put_labelled("Namespace", "ml", &[("cost-center", "42")]);
    let doctor = |keys| node.command(&["doctor", "--kube-api", "--namespace-labels", keys]);
    check(doctor("cost-center"), 0, &[("namespace labels", "ok")]);
    check(doctor("team"), 1, &[("namespace labels", "FAIL")]);
    let mut as_in_the_chart = doctor("team");
    as_in_the_chart.arg("--pod-labels=team");
    check(as_in_the_chart, 0, &[("namespace labels", "ok")]);
}

#[test]
fn it_refuses_each_variable_that_run_refuses_and_warns_of_one_that_is_ignored() {
    let node = node();
    for (variable, value) in [
        ("GPULEDGER_INTERVAL", "2h"),
        ("GPULEDGER_LINGER", "48h"),
        ("GPULEDGER_LISTEN", "9400"),
        ("GPULEDGER_STDOUT", "yaml"),
        ("GPULEDGER_DCGM_COMPAT", "legacy"),
        ("GPULEDGER_RECORD_INTERVAL", "7m"),
        ("GPULEDGER_STATE_LIMIT", "1"),
        ("GPULEDGER_RECORDS_ACCESS", "all"),
    ] {
        for name in ["run", "doctor"] {
            let mut command = node.command(&[name]);
            command.env(variable, value);
            let report = check(command, 2, &[]);
            assert!(report.contains(variable), "{report}");
        }
    }
    let mut command = node.command(&["doctor"]);
    command.env("GPULEDGER_LINGR", "1m");
    check(command, 0, &[("variables", "warn")]);
}

#[test]
fn a_machine_without_kubernetes_has_no_warning_and_one_whose_kubelet_is_away_has() {
    let node = node();
    node.kubelet.stop();
    check(
        node.command(&["doctor"]),
        0,
        &[
            ("kubelet", "warn"),
            ("API server", "off"),
            ("collector", "off"),
        ],
    );
    node.remove_kubernetes();
    let report = check(node.command(&["doctor"]), 0, &[("kubelet", "off")]);
    // The driver's timings can draw a warning on a starved machine.
    let mut warnings = report.lines().filter(|line| line.starts_with("warn"));
    assert!(
        warnings.all(|line| line.contains(" driver calls ") || line.contains(" GPU ")),
        "{report}"
    );
}

#[test]
fn it_tries_the_probes_and_sees_a_missing_host_pid() {
    let Some(node) = Node::real(&gpus(1)) else {
        return;
    };
    check(
        node.command(&["doctor"]),
        0,
        &[("tracker tracepoint", "ok"), ("hostPID", "ok")],
    );
    let report = check(
        node.command(&["doctor", "--tracker", "tracepoint"]),
        0,
        &[("tracker kprobe", "off"), ("tracker", "warn")],
    );
    assert!(report.contains("slows every system call"), "{report}");
    let port = Port::reserve();
    let listen = ["--listen", &port.address().to_string(), "--tracker"];
    let _agent = node.run(&[&listen[..], &["tracepoint"]].concat());
    check(
        node.command(&[&["doctor"], &listen[..], &["procfs"]].concat()),
        0,
        &[("agent's tracker", "warn")],
    );
    let powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
    let report = check(
        node.command_under(&powerless, &["doctor", "--tracker", "auto"]),
        0,
        &[("tracker fexit", "skip"), ("tracker", "warn")],
    );
    assert!(report.contains("the mode is procfs"), "{report}");
    check(
        node.command_under(&powerless, &["doctor", "--tracker", "tracepoint"]),
        1,
        &[("tracker fexit", "off"), ("tracker tracepoint", "FAIL")],
    );
    let confined = ["unshare", "--pid", "--fork", "--mount-proc"];
    check(
        node.command_under(&confined, &["doctor"]),
        1,
        &[("hostPID", "FAIL")],
    );
}
