//! The agent's pod: its image, names, mounts and variables.

use std::process::Command;

use gpuledger_tests::binaries;
use serde_json::json;

use super::{Helm, host_folders, items, of_kind, run};

#[test]
fn the_pod_mounts_only_what_it_needs_and_requests_no_gpu() {
    let Some(helm) = Helm::find() else { return };
    let pod = helm.pod(&[]);
    let folders = [
        "/sys/fs/cgroup",
        "/var/log/containers",
        "/usr",
        "/run/nvidia",
        "/var/log/pods",
        "/var/lib/kubelet/pod-resources",
        "/var/lib/gpuledger",
    ];
    assert_eq!(host_folders(&pod), folders);
    let agent = &pod["containers"][0];
    for mount in items(&agent["volumeMounts"]) {
        let is_written = mount["name"] == "ledger";
        assert_eq!(mount["readOnly"] != true, is_written, "{mount}");
        assert_eq!(mount["mountPropagation"], "HostToContainer", "{mount}");
    }
    assert_eq!(agent["securityContext"]["readOnlyRootFilesystem"], true);
    let limits: Vec<_> = agent["resources"]["limits"]
        .as_object()
        .unwrap()
        .keys()
        .collect();
    assert_eq!(limits, ["cpu", "memory"]);
}

#[test]
fn unusual_values_give_a_pod_that_can_start() {
    let Some(helm) = Helm::find() else { return };
    let objects = helm.objects(&[
        "--set=hostNetwork=true,metrics.address=127.0.0.1,podAnnotations=null",
        r"--set=podLabels.app\.kubernetes\.io/name=other,podLabels.tier=infra",
    ]);
    let pod = &of_kind(&objects, "DaemonSet")["spec"]["template"];
    let labels = &pod["metadata"]["labels"];
    assert_eq!(
        [&labels["app.kubernetes.io/name"], &labels["tier"]],
        ["gpuledger", "infra"]
    );
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        assert_eq!(
            pod["spec"]["containers"][0][probe]["httpGet"]["host"],
            "127.0.0.1"
        );
    }
}

#[test]
fn every_variable_that_the_chart_sets_is_one_of_the_agents() {
    let Some(helm) = Helm::find() else { return };
    let pod = helm.pod(&[
        "--set=metrics.dcgmCompat=4.9,exempt={namespace=a*,unit=b},host.nvmlLibrary=/usr/x.so",
        "--set=kubeApi.namespaceLabels={a},gpuOperator.yield=false",
        "--set=otlp.endpoint=https://c:4317,otlp.caSecret=ca,otlp.clientSecret=id,otlp.headersSecret=h",
    ]);
    let help = run(Command::new(binaries::agent()).args(["run", "--help"])).unwrap();
    let variables = &pod["containers"][0]["env"];
    let names = items(variables).map(|variable| variable["name"].as_str().unwrap());
    for name in names.filter(|name| name.starts_with("GPULEDGER_")) {
        assert!(help.contains(name), "the agent does not read {name}");
    }
    for (name, value) in [
        ("GPULEDGER_DCGM_COMPAT", "4.9"),
        ("GPULEDGER_EXEMPT", "namespace=a*,unit=b"),
        ("GPULEDGER_NVML_LIB", "/host/usr/x.so"),
        (
            "OTEL_EXPORTER_OTLP_CLIENT_KEY",
            "/etc/gpuledger/client/tls.key",
        ),
    ] {
        let variable = json!({ "name": name, "value": value });
        assert!(
            items(variables).any(|it| *it == variable),
            "no {variable} in {variables}"
        );
    }
}

#[test]
fn the_image_and_its_secrets_are_named_as_in_other_charts() {
    let Some(helm) = Helm::find() else { return };
    let hash = "0123456789abcdef".repeat(4);
    for (settings, image) in [
        ("image.tag=v2".to_owned(), "r:v2".to_owned()),
        (
            format!("image.digest=sha256:{hash}"),
            format!("r@sha256:{hash}"),
        ),
        (
            format!("image.digest={hash},image.tag=v2"),
            format!("r:v2@sha256:{hash}"),
        ),
    ] {
        let pod = helm.pod(&["--set=image.repository=r", "--set", &settings]);
        assert_eq!(pod["containers"][0]["image"], image);
    }
    let pod = helm
        .pod(&["--set=image.pullSecrets={a,b},imagePullSecrets[0]=b,imagePullSecrets[1].name=c"]);
    assert_eq!(
        pod["imagePullSecrets"],
        json!([{"name": "a"}, {"name": "b"}, {"name": "c"}])
    );
}

#[test]
fn every_object_takes_the_chosen_name() {
    let Some(helm) = Helm::find() else { return };
    let objects = helm.objects(&[
        "--set=fullnameOverride=meter,security.openShift=true,dashboard.enabled=true",
        "--set=podMonitor.enabled=true,prometheusRule.enabled=true",
    ]);
    for object in objects.iter().filter(|it| it["kind"] != "Namespace") {
        let name = object["metadata"]["name"].as_str().unwrap();
        assert!(name.starts_with("meter"), "{object}");
    }
    let pod = &of_kind(&objects, "DaemonSet")["spec"]["template"];
    assert_eq!(pod["spec"]["serviceAccountName"], "meter");
    // `kubectl gpuledger` finds the agents by this.
    assert_eq!(
        pod["metadata"]["labels"]["app.kubernetes.io/name"],
        "gpuledger"
    );
}
