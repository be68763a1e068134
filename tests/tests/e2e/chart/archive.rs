//! When the chart has an archive, and what that may do.

use serde_json::{Value, json};

use super::{Helm, is_of_archive, items, variable};

#[test]
fn the_archive_is_there_wherever_it_can_run_and_the_agents_admit_only_it() {
    let Some(helm) = Helm::find() else { return };
    for (settings, is_there) in [
        ("archive.enabled=auto", true),
        ("archive.enabled=false", false),
        ("kubeApi.enabled=false", false),
        ("ledger.enabled=false", false),
        ("rbac.create=false", false),
        ("rbac.create=false,archive.enabled=true", true),
        ("hostNetwork=true,metrics.address=127.0.0.1", false),
    ] {
        let options = ["--set", settings];
        assert_eq!(
            helm.objects(&options).iter().any(is_of_archive),
            is_there,
            "{settings}"
        );
        assert_eq!(
            variable(&helm.pod(&options), "GPULEDGER_ARCHIVE_ACCOUNT"),
            is_there.then_some("gpuledger/gpuledger-archive")
        );
    }
    for (settings, cause) in [
        (
            "archive.enabled=true,kubeApi.enabled=false",
            "it needs kubeApi.enabled",
        ),
        ("archive.size=20", "like 20Gi"),
        ("archive=null", "--reset-then-reuse-values"),
    ] {
        assert!(
            helm.text(&["--set", settings]).unwrap_err().contains(cause),
            "{settings}"
        );
    }
}

#[test]
fn it_may_only_list_and_prefers_nodes_that_stay() {
    let Some(helm) = Helm::find() else { return };
    let objects = helm.objects(&["--set=archive.size=1.5 TiB,podMonitor.enabled=true"]);
    let own = |kind: &str| {
        objects
            .iter()
            .find(|it| it["kind"] == kind && is_of_archive(it))
            .unwrap()
    };
    for (kind, resource) in [("Role", "pods"), ("ClusterRole", "nodes")] {
        assert_eq!(
            own(kind)["rules"],
            json!([{"apiGroups": [""], "resources": [resource], "verbs": ["list"]}])
        );
    }
    assert_eq!(
        own("PersistentVolumeClaim")["spec"]["resources"]["requests"]["storage"],
        "1.5Ti"
    );
    assert_eq!(
        own("PodMonitor")["spec"]["selector"],
        own("Deployment")["spec"]["selector"]
    );
    let affinity: &Value =
        &own("Deployment")["spec"]["template"]["spec"]["affinity"]["nodeAffinity"];
    let mut terms = items(
        &affinity["preferredDuringSchedulingIgnoredDuringExecution"][0]["preference"]["matchExpressions"],
    );
    assert!(terms.any(|it| *it
        == json!({"key": "karpenter.sh/capacity-type", "operator": "NotIn", "values": ["spot"]})));
}
