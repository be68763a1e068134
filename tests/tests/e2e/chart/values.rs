//! Values as people type them: the chart passes on what the agent takes, or says in words what is wrong.

use std::net::TcpListener;

use gpuledger_tests::{Agent, Node, gpus};
use serde_json::json;

use super::{Helm, host_folders, variable};

#[test]
fn the_agent_takes_what_the_chart_accepts() {
    let Some(helm) = Helm::find() else { return };
    let node = Node::new(&gpus(1));
    // A wrong value ends the agent with 2. Once it has read them all, an address in use ends it with 1.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("--listen={}", taken.local_addr().unwrap());
    let start = || node.command(&["run", "--kube-api", &listen]);
    let mut wrong = start();
    wrong.env("GPULEDGER_INTERVAL", "1h30m");
    assert_eq!(Agent::spawn(wrong).wait().code(), Some(2));
    // Each row is one rendering. The first two are at the ends of the ranges.
    for row in [
        &[
            ("interval=1h", "INTERVAL", "1h"),
            ("sampleInterval=10s", "SAMPLE_INTERVAL", "10s"),
            ("linger=1d", "LINGER", "1d"),
            ("recordInterval=60m", "RECORD_INTERVAL", "60m"),
            ("ledger.retention=100y", "RETENTION", "100y"),
            (
                "kubeApi.podLabels={team, cost-center}",
                "POD_LABELS",
                "team,cost-center",
            ),
            ("tracker=kprobe", "TRACKER", "kprobe"),
            ("gpuOperator.yield=false", "IGNORE_GPU_OPERATOR", "true"),
            (
                "kubeApi.namespaceLabels=a.io/b",
                "NAMESPACE_LABELS",
                "a.io/b",
            ),
        ][..],
        &[
            ("interval=50ms", "INTERVAL", "50ms"),
            ("sampleInterval=50ms", "SAMPLE_INTERVAL", "50ms"),
            ("linger=0", "LINGER", "0s"),
            ("recordInterval=1s", "RECORD_INTERVAL", "1s"),
            ("ledger.sizeLimit=1024Ki", "STATE_LIMIT", "1024KiB"),
            (
                r"kubeApi.podLabels=team\, a.io/b\,",
                "POD_LABELS",
                "team,a.io/b",
            ),
        ],
        &[
            ("interval= 1 Min 30 secs\r\n", "INTERVAL", "1m30s"),
            ("linger=2 hours", "LINGER", "2h"),
            ("recordInterval=15M", "RECORD_INTERVAL", "15m"),
            ("ledger.retention=1 year", "RETENTION", "1y"),
            ("ledger.sizeLimit=1.5 gib", "STATE_LIMIT", "1.5GiB"),
            (
                "exempt={Namespace=kube-*, unit = a[0-9]@b.service}",
                "EXEMPT",
                "namespace=kube-*,unit=a[0-9]@b.service",
            ),
        ],
    ] {
        let options: Vec<_> = row.iter().flat_map(|it| ["--set", it.0]).collect();
        let pod = helm.pod(&options);
        let mut command = start();
        for (setting, name, value) in row {
            let name = format!("GPULEDGER_{name}");
            assert_eq!(variable(&pod, &name), Some(*value), "{setting}");
            command.env(name, value);
        }
        let agent = Agent::spawn(command);
        assert_eq!(agent.wait().code(), Some(1), "{}", agent.stderr());
    }
}

#[test]
fn addresses_and_names_are_tidied() {
    let Some(helm) = Helm::find() else { return };
    for (setting, name, value) in [
        ("metrics.port=9500", "GPULEDGER_LISTEN", ":9500"),
        (
            "metrics.address=0.0.0.0",
            "GPULEDGER_LISTEN",
            "0.0.0.0:9400",
        ),
        ("metrics.address=::", "GPULEDGER_LISTEN", "[::]:9400"),
        (
            "metrics.address=[::1],hostNetwork=true",
            "GPULEDGER_LISTEN",
            "[::1]:9400",
        ),
        (
            "otlp.endpoint= HTTP://otel.test:4317/ ",
            "GPULEDGER_OTLP_ENDPOINT",
            "http://otel.test:4317/",
        ),
        (
            "otlp.endpoint=http://[$(HOST_IP)]:4317",
            "GPULEDGER_OTLP_ENDPOINT",
            "http://[$(HOST_IP)]:4317",
        ),
        (
            r"otlp.clusterName=eu\,west",
            "OTEL_RESOURCE_ATTRIBUTES",
            "k8s.cluster.name=eu%2Cwest",
        ),
        (
            "kubeApi.host=[2001:db8::1]",
            "KUBERNETES_SERVICE_HOST",
            "2001:db8::1",
        ),
        (
            "kubeApi.namespaceLabels={a, b}",
            "GPULEDGER_NAMESPACE_LABELS",
            "a,b",
        ),
    ] {
        assert_eq!(
            variable(&helm.pod(&["--set", setting]), name),
            Some(value),
            "{setting}"
        );
    }
    let pod = helm.pod(&[
        "--set=host.kubeletRoot=/var/lib/k0s/kubelet/,host.driverFolders={/usr/, /usr, /opt//nvidia}",
        "--set=security.privileged=false,security.capabilities={cap_bpf, PERFMON}",
    ]);
    let mut folders = host_folders(&pod);
    folders.retain(|it| {
        ["usr", "nvidia", "kubelet"]
            .iter()
            .any(|word| it.contains(word))
    });
    assert_eq!(
        folders,
        ["/usr", "/opt/nvidia", "/var/lib/k0s/kubelet/pod-resources"]
    );
    let added = &pod["containers"][0]["securityContext"]["capabilities"]["add"];
    assert_eq!(*added, json!(["BPF", "PERFMON"]));
}

#[test]
fn a_bad_value_is_named_and_explained_in_words() {
    let Some(helm) = Helm::find() else { return };
    for (setting, words) in [
        ("intervall=5s", "not allowed"),
        ("interval=5", "with a unit"),
        ("interval=1.5s", "whole numbers"),
        ("interval=1h30m", "from 50ms to 1h"),
        ("interval=49ms", "from 50ms to 1h"),
        ("sampleInterval=11s", "from 50ms to 10s"),
        ("linger=48h", "from 0s to 24h"),
        ("linger=1 fortnight", "with a unit"),
        ("recordInterval=60", "with a unit"),
        ("recordInterval=7m", "divide an hour"),
        ("recordInterval=2h", "from 1s to 1h"),
        ("tracker=uprobe", "'kprobe'"),
        ("metrics.address=127.0.0.1", "hostNetwork"),
        (
            "metrics.address=256.0.0.1,hostNetwork=true",
            "an IP address",
        ),
        ("metrics.address=1:2,hostNetwork=true", "an IP address"),
        ("metrics.dcgmCompat=new", "'legacy'"),
        ("serviceAccount.create=false", "serviceAccount.name"),
        ("exempt={kube-system}", "namespace=NAME"),
        ("exempt={namespace=a[}", "one glob"),
        ("exempt={namespace=a**}", "one glob"),
        ("exempt={namespace=a|b}", "one name"),
        ("otlp.endpoint=otel-collector:4317", "start it with http://"),
        (
            "otlp.endpoint=http://otel.test:99999",
            "like http://collector:4317",
        ),
        ("otlp.endpoint=http://2001:db8::1:4317", "in brackets"),
        (
            "otlp.endpoint=https://me:secret@otel.test",
            "otlp.headersSecret",
        ),
        ("kubeApi.podLabels={team cost}", "with commas"),
        ("kubeApi.namespaceLabels={a=b}", "only letters"),
        (
            "kubeApi.namespaceLabels={a},kubeApi.enabled=false",
            "kubeApi.enabled=true",
        ),
        ("kubeApi.host=api.test:6443", "kubeApi.port"),
        ("rbac.controllers={RayCluster}", "plural and its group"),
        ("host.driverFolders={/}", "a deeper folder"),
        ("host.driverFolders={/run/}", "a deeper folder"),
        ("host.driverFolders={/usr/..}", "a deeper folder"),
        ("ledger.enabled=no", "boolean"),
        ("ledger.folder=gpuledger", "the whole path"),
        ("ledger.folder=/", "a deeper folder"),
        (
            "ledger.mountParent=true,ledger.folder=/bills",
            "a deeper ledger.folder",
        ),
        ("ledger.retention=13m", "days, weeks or years"),
        ("ledger.retention=120 months", "days, weeks or years"),
        ("ledger.retention=0d", "from 1h to 100y"),
        ("ledger.retention=101y", "from 1h to 100y"),
        ("ledger.sizeLimit=500", "at least 1MiB"),
        ("ledger.sizeLimit=500m", "at least 1MiB"),
        ("ledger.sizeLimit=1MB", "at least 1MiB"),
        ("ledger.access=all", "'loopback'"),
        ("image.digest=latest", "sha256:"),
        ("fullnameOverride=GPU_ledger", "small letters"),
        ("maxUnavailable=0", "from 1% to 100%"),
    ] {
        let error = helm.text(&["--set", setting]).expect_err(setting);
        // The schema parts a name with slashes.
        let name = setting.split('=').next().unwrap();
        assert!(error.replace('/', ".").contains(name), "{setting}: {error}");
        assert!(
            error.contains(words) && !error.contains("pattern"),
            "{setting}: {error}"
        );
    }
}
