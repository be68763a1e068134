//! TLS, headers and gzip, and which flag or variable wins.

use std::fs;
use std::path::Path;

use gpuledger_tests::otlp::{Protocol, Receiver, Tls};
use gpuledger_tests::{Agent, Node, Port, gpus, wait_until};

use super::{BUSY, PROTOCOLS, busy_pod, pushing};

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn a_push_has_tls_a_client_certificate_headers_and_gzip() {
    for protocol in PROTOCOLS {
        let node = Node::new(&gpus(1));
        busy_pod(&node, "train", 0);
        let tls = Tls::new(&node.path("tls")).demanding_client_certificate();
        let receiver = Receiver::on(Port::reserve(), protocol, Some(tls.clone()));
        let variables = [
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", text(&tls.authority)),
            (
                "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
                text(&tls.client_certificate),
            ),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", text(&tls.client_key)),
            (
                "OTEL_EXPORTER_OTLP_HEADERS",
                "authorization=Bearer%20s3cret, x-tenant=ml",
            ),
            ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "x-tenant=billing"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
            ("OTEL_EXPORTER_OTLP_LOGS_COMPRESSION", "none"),
        ];
        let agent = pushing(&node, &receiver, &["--log-level", "debug"], &variables);
        receiver.until(BUSY, &[("k8s.pod.name", "train")], |busy| busy > 0.0);
        agent.terminate();

        assert!(!receiver.logs().is_empty());
        for export in receiver.exports() {
            let header = |name| export.headers.get(name).map_or("", String::as_str);
            let expected = match export.logs().is_empty() {
                true => ("Bearer s3cret", "ml", true),
                false => ("", "billing", false),
            };
            assert_eq!(
                (
                    header("authorization"),
                    header("x-tenant"),
                    export.was_gzipped()
                ),
                expected
            );
        }
        assert!(!agent.stderr().contains("s3cret"));
    }
}

#[test]
fn an_untrusted_collector_gets_nothing_until_the_certificate_file_is_renewed() {
    for protocol in PROTOCOLS {
        let node = Node::new(&gpus(1));
        let (tls, stranger) = (
            Tls::new(&node.path("tls")),
            Tls::new(&node.path("stranger")),
        );
        let receiver = Receiver::on(Port::reserve(), protocol, Some(tls.clone()));
        let agent = pushing(
            &node,
            &receiver,
            &[],
            &[("OTEL_EXPORTER_OTLP_CERTIFICATE", text(&stranger.authority))],
        );
        let line = agent.wait_for_log("can't push");
        assert!(line.contains("certificate"), "{line}");
        assert!(receiver.exports().is_empty());

        fs::copy(&tls.authority, &stranger.authority).unwrap();
        agent.wait_for_log("takes metrics again");
        assert!(!receiver.points().is_empty());
    }
}

#[test]
fn the_systems_roots_are_trusted_by_default() {
    for protocol in PROTOCOLS {
        let node = Node::new(&gpus(1));
        let tls = Tls::new(&node.path("tls"));
        let receiver = Receiver::on(Port::reserve(), protocol, Some(tls.clone()));
        let _agent = pushing(
            &node,
            &receiver,
            &[],
            &[("SSL_CERT_FILE", text(&tls.authority))],
        );
        wait_until("a push arrives", || !receiver.points().is_empty());
    }
}

#[test]
fn a_flag_outranks_its_variable_which_outranks_the_standard_one() {
    let node = Node::new(&gpus(1));
    let receivers = [Protocol::Http, Protocol::Grpc, Protocol::Http].map(Receiver::new);
    let [flag, own, standard] = &receivers;
    for winner in 0..receivers.len() {
        let mut command = node.run_command(&[]);
        command.env(
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT",
            standard.endpoint() + "/own/v1/metrics",
        );
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", standard.endpoint());
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
        // An empty variable is an unset one.
        command.envs(
            own.variables()
                .map(|(name, value)| (name, if winner <= 1 { value } else { String::new() })),
        );
        if winner == 0 {
            command.args([
                "--otlp-endpoint",
                &flag.endpoint(),
                "--otlp-protocol",
                "http/protobuf",
            ]);
        }
        let agent = Agent::spawn(command);
        agent.wait_until_sampling();
        agent.terminate();
        for (place, receiver) in receivers.iter().enumerate() {
            let exports = receiver.take_exports();
            assert_eq!(
                exports.is_empty(),
                place != winner,
                "{place} when {winner} should win"
            );
            let path = ["/v1/metrics", "", "/own/v1/metrics"][place];
            assert!(
                exports
                    .iter()
                    .all(|export| export.points().is_empty() || export.path == path)
            );
        }
    }
}

#[test]
fn standard_variables_alone_select_the_push_and_its_interval() {
    let node = Node::new(&gpus(1));
    let receiver = Receiver::new(Protocol::Grpc);
    busy_pod(&node, "train", 0);
    let mut command = node.command(&["run"]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.endpoint());
    command
        .env("OTEL_METRIC_EXPORT_INTERVAL", "100")
        .env("OTEL_LOGS_EXPORTER", "none");
    let agent = Agent::spawn(command);
    // At the default interval these would take minutes.
    wait_until("ten pushes", || {
        receiver.values("gpuledger.info", &[]).len() >= 10
    });
    agent.terminate();
    assert_eq!(agent.stdout(), "");
    assert!(receiver.logs().is_empty());
}

#[test]
fn a_format_and_a_protocol_are_taken_in_capitals() {
    let (node, receiver) = (Node::new(&gpus(1)), Receiver::new(Protocol::Grpc));
    let mut command = node.command(&["run", "--stdout", "JSON", "--otlp-protocol", "GRPC"]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.endpoint());
    let agent = Agent::spawn(command);
    agent.until("a snapshot is printed", |books| books.is_up("nvml"));
    wait_until("a push arrives", || !receiver.points().is_empty());
}

#[test]
fn an_unknown_value_or_variable_gets_one_warning_and_the_push_goes_on() {
    for (protocol, name) in [(Protocol::Grpc, "thrift"), (Protocol::Http, "http/json")] {
        let node = Node::new(&gpus(1));
        let receiver = Receiver::new(protocol);
        let unknown = [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", name),
            ("OTEL_METRIC_EXPORT_INTERVAL", "15s"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "-1"),
            ("OTEL_EXPORTER_OTLP_METRICS_COMPRESSION", "zstd"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "s3cret,x-tenant=ml"),
            ("GPULEDGER_INTREVAL", "s3cret"),
            ("gpuledger_linger", "1s"),
            ("GPULEDGER_PORT", "9400"),
        ];
        // A pod gets these for a Service named gpuledger-metrics.
        let of_a_service = [
            ("GPULEDGER_METRICS_SERVICE_HOST", "192.0.2.1"),
            ("GPULEDGER_METRICS_SERVICE_PORT", "9400"),
            ("GPULEDGER_METRICS_SERVICE_PORT_HTTP", "9400"),
            ("GPULEDGER_METRICS_PORT", "tcp://192.0.2.1:9400"),
            ("GPULEDGER_METRICS_PORT_9400_TCP", "tcp://192.0.2.1:9400"),
            ("GPULEDGER_METRICS_PORT_9400_TCP_PORT", "9400"),
        ];
        let mut command = node.command(&["run", "--kube-api=True", "--log-level", "INFO"]);
        command.envs(unknown).envs(of_a_service);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.endpoint());
        command.env("OTEL_EXPORTER_OTLP_COMPRESSION", "\"GZIP\"");
        // Another command's variable is no mistake.
        command.env("GPULEDGER_PRICE", "2.50");
        let agent = Agent::spawn(command);
        wait_until("a push arrives", || !receiver.points().is_empty());
        agent.terminate();

        let export = &receiver.exports()[0];
        assert!(export.was_gzipped() && export.headers["x-tenant"] == "ml");
        let log = agent.stderr();
        for (variable, _) in &unknown[1..] {
            assert_eq!(agent.logged(variable).len(), 1, "{variable}: {log}");
        }
        assert_eq!(agent.logged("PROTOCOL").len(), 1, "{log}");
        assert!(log.contains("did you mean GPULEDGER_INTERVAL?"), "{log}");
        for absent in ["s3cret", "GPULEDGER_METRICS", "GPULEDGER_PRICE"] {
            assert!(!log.contains(absent), "{log}");
        }
    }
}

#[test]
fn a_wrong_value_exits_with_its_name() {
    let node = Node::new(&gpus(1));
    let receiver = Receiver::new(Protocol::Grpc);
    let secure = receiver.endpoint().replace("http:", "https:");
    let not_pem = node.path("kubeconfig");
    let check = |args: &[&str], variables: &[(&str, &str)], name: &str| {
        let mut command = node.command(args);
        command.envs(variables.iter().copied());
        let agent = Agent::spawn(command);
        assert_eq!(agent.wait().code(), Some(2), "{args:?} {variables:?}");
        assert!(agent.stderr().contains(name), "{name}: {}", agent.stderr());
    };
    for [flag, value] in [
        ["--interval", "15"],
        ["--interval", "0s"],
        ["--sample-interval", "1h"],
        ["--linger", "forever"],
        ["--stdout", "yaml"],
        ["--listen", "9400"],
        ["--otlp-endpoint", "127.0.0.1:4317"],
        ["--otlp-protocol", "http/json"],
        ["--tracker", "uprobe"],
        ["--exempt", "pod=x"],
        ["--dcgm-compat", "5"],
        ["--dcgm-compat", "legacy"],
        ["--pod-labels", "team"],
        ["--log-level", "loud"],
    ] {
        check(&["run", flag, value], &[], flag);
    }
    for variable in [
        ("GPULEDGER_INTERVAL", "soon"),
        ("GPULEDGER_KUBE_API", "perhaps"),
        ("GPULEDGER_POD_LABELS", "team"),
        ("GPULEDGER_DCGM_COMPAT", "legacy"),
    ] {
        check(&["run"], &[variable], variable.0);
    }
    for variable in [
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/nowhere.pem"),
        ("OTEL_EXPORTER_OTLP_METRICS_CERTIFICATE", text(&not_pem)),
    ] {
        check(
            &["run", "--otlp-endpoint", &secure],
            &[variable],
            variable.0,
        );
    }
}
