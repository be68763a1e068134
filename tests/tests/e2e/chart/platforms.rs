//! What GKE, OpenShift, EKS and GPU Operator each need. None of them runs here.

use serde_json::{Value, json};

use super::{Helm, host_folders, items, of_kind, variable};

#[test]
fn gkes_folder_is_mounted_only_on_gke() {
    let Some(helm) = Helm::find() else { return };
    let is_mounted =
        |options| host_folders(&helm.pod(options)).contains(&"/home/kubernetes/bin/nvidia");
    assert!(is_mounted(&["--kube-version=v1.33.5-gke.1080000"]));
    assert!(!is_mounted(&["--kube-version=v1.33.5-eks-113cf36"]));
    assert!(!is_mounted(&[
        "--kube-version=v1.33.5-gke.1080000",
        "--set=host.gke=false"
    ]));
}

#[test]
fn eviction_by_gpu_operator_is_opt_in() {
    let Some(helm) = Helm::find() else { return };
    let label = |options| helm.pod(options)["nodeSelector"]["nvidia.com/gpu.deploy.client"].clone();
    assert_eq!(label(&[]), Value::Null);
    assert_eq!(label(&["--set=gpuOperator.evict=true"]), "true");
}

#[test]
fn the_agent_yields_to_gpu_operator_unless_told_not_to() {
    let Some(helm) = Helm::find() else { return };
    for (setting, is_ignored) in [
        ("gpuOperator.evict=false", None),
        ("gpuOperator.yield=false", Some("true")),
    ] {
        let pod = helm.pod(&["--set", setting]);
        assert_eq!(
            variable(&pod, "GPULEDGER_IGNORE_GPU_OPERATOR"),
            is_ignored,
            "{setting}"
        );
    }
}

#[test]
fn a_system_priority_class_comes_with_its_quota() {
    let Some(helm) = Helm::find() else { return };
    let critical = Some("system-node-critical");
    for (option, class, has_quota) in [
        ("--namespace=gpuledger", critical, true),
        ("--namespace=kube-system", critical, false),
        ("--set=priorityQuota=false", critical, false),
        (
            "--set=priorityClassName=system-cluster-critical",
            Some("system-cluster-critical"),
            true,
        ),
        ("--set=priorityClassName=high", Some("high"), false),
        ("--set=priorityClassName=", None, false),
    ] {
        let objects = helm.objects(&[option]);
        let pod = &of_kind(&objects, "DaemonSet")["spec"]["template"]["spec"];
        assert_eq!(pod["priorityClassName"].as_str(), class, "{option}");
        let quota = objects.iter().find(|it| it["kind"] == "ResourceQuota");
        let scope = quota.map(|it| it["spec"]["scopeSelector"]["matchExpressions"].clone());
        let expected = json!([{"scopeName": "PriorityClass", "operator": "In", "values": [class]}]);
        assert_eq!(scope, has_quota.then_some(expected), "{option}");
    }
}

#[test]
fn on_openshift_the_service_account_may_use_the_privileged_scc() {
    let Some(helm) = Helm::find() else { return };
    let openshift = "--api-versions=security.openshift.io/v1";
    let is_granted = |options: &[&str]| {
        let objects = helm.objects(&[options, &["--set=serviceAccount.name=meter"]].concat());
        let rules = json!([{
            "apiGroups": ["security.openshift.io"],
            "resources": ["securitycontextconstraints"],
            "resourceNames": ["privileged"],
            "verbs": ["use"],
        }]);
        let role = objects.iter().find(|it| it["rules"] == rules);
        role.is_some_and(|role| {
            let binding = of_kind(&objects, "RoleBinding");
            let account =
                json!({"kind": "ServiceAccount", "name": "meter", "namespace": "gpuledger"});
            binding["roleRef"]["name"] == role["metadata"]["name"]
                && binding["subjects"] == json!([account])
        })
    };
    assert!(is_granted(&[openshift]));
    assert!(is_granted(&["--set=security.openShift=true"]));
    assert!(!is_granted(&[]));
    assert!(!is_granted(&[openshift, "--set=security.openShift=false"]));
}

/// The scheduler's rule, for the two operators in use here.
fn fits(pod: &Value, labels: &Value) -> bool {
    let required =
        &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    items(&required["nodeSelectorTerms"]).any(|term| {
        items(&term["matchExpressions"]).all(|rule| {
            let value = &labels[rule["key"].as_str().unwrap()];
            items(&rule["values"]).any(|it| it == value) == (rule["operator"] == "In")
        })
    })
}

#[test]
fn no_affinity_puts_the_agent_on_fargate_or_a_virtual_node() {
    let Some(helm) = Helm::find() else { return };
    let pool =
        |name| json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": [name]}]});
    let preferred = json!([{"weight": 1, "preference": pool("a")}]);
    let affinity = json!({"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pool("a"), pool("b")]},
        "preferredDuringSchedulingIgnoredDuringExecution": preferred,
    }});
    let everywhere = helm.pod(&[]);
    let in_pools = helm.pod(&["--set-json", &format!("affinity={affinity}")]);
    for (labels, expected) in [
        (json!({}), [true, false]),
        (json!({"pool": "a"}), [true, true]),
        (
            json!({"pool": "b", "eks.amazonaws.com/compute-type": "auto"}),
            [true, true],
        ),
        (
            json!({"pool": "a", "eks.amazonaws.com/compute-type": "fargate"}),
            [false, false],
        ),
        (
            json!({"pool": "b", "type": "virtual-kubelet"}),
            [false, false],
        ),
    ] {
        assert_eq!(
            [&everywhere, &in_pools].map(|pod| fits(pod, &labels)),
            expected,
            "{labels}"
        );
    }
    let kept =
        &in_pools["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(*kept, preferred);
}
