//! Who may ask the API server for what.

use serde_json::json;

use super::{Helm, is_of_archive, items, of_kind};

#[test]
fn without_the_api_there_is_no_role_and_no_token() {
    let Some(helm) = Helm::find() else { return };
    let text = helm.text(&["--set=kubeApi.enabled=false"]).unwrap();
    assert!(
        text.contains("automountServiceAccountToken: false"),
        "{text}"
    );
    for absent in ["ClusterRole", "GPULEDGER_KUBE_API", "GPULEDGER_POD_LABELS"] {
        assert!(!text.contains(absent), "{text}");
    }
}

#[test]
fn the_role_for_bills_is_bound_only_to_those_named() {
    let Some(helm) = Helm::find() else { return };
    assert!(
        helm.objects(&[])
            .iter()
            .all(|it| it["kind"] != "RoleBinding" || is_of_archive(it))
    );
    let objects = helm.objects(&[
        "--set",
        "rbac.billReaders[0].kind=Group,rbac.billReaders[0].name=finance",
    ]);
    let (role, binding) = (of_kind(&objects, "Role"), of_kind(&objects, "RoleBinding"));
    assert_eq!(binding["roleRef"]["name"], role["metadata"]["name"]);
    assert_eq!(
        binding["subjects"],
        json!([{"kind": "Group", "name": "finance"}])
    );
    let resources: Vec<_> = items(&role["rules"])
        .flat_map(|it| items(&it["resources"]))
        .collect();
    assert_eq!(resources, ["pods", "pods/portforward"]);
}

#[test]
fn the_agents_role_grows_only_with_what_is_turned_on() {
    let Some(helm) = Helm::find() else { return };
    let rights = |settings| {
        let objects = helm.objects(&[
            "--set=archive.enabled=false,kubeApi.nodeLabels=null",
            "--set",
            settings,
        ]);
        let rules = items(&of_kind(&objects, "ClusterRole")["rules"]);
        let rights = rules.flat_map(|rule| {
            items(&rule["resources"])
                .map(|it| format!("{}/{it} {}", rule["apiGroups"][0], rule["verbs"]))
        });
        let mut rights: Vec<_> = rights.map(|it| it.replace('"', "")).collect();
        rights.sort();
        rights
    };
    let least = rights("gpuOperator.yield=false,kubeApi.namespaceLabels=null");
    let always = [
        "/pods [list,watch]",
        "apps/deployments [get]",
        "apps/replicasets [get]",
        "apps/statefulsets [get]",
        "batch/jobs [get]",
        "resource.k8s.io/resourceclaims [get]",
        "resource.k8s.io/resourceslices [list,watch]",
    ];
    assert_eq!(least, always);
    let (nodes, namespaces) = ("/nodes [list,watch]", "/namespaces [list,watch]");
    for (settings, added) in [
        ("kubeApi.namespaceLabels=null", &[nodes][..]),
        ("gpuOperator.yield=false", &[namespaces]),
        (
            "gpuOperator.yield=false,kubeApi.nodeLabels={zone}",
            &[nodes, namespaces],
        ),
        (
            "archive.enabled=true",
            &[
                nodes,
                namespaces,
                "authentication.k8s.io/tokenreviews [create]",
            ],
        ),
        (
            "rbac.controllers={rayclusters.ray.io, JobSets.jobset.x-k8s.io}",
            &[
                nodes,
                namespaces,
                "jobset.x-k8s.io/jobsets [get]",
                "ray.io/rayclusters [get]",
            ],
        ),
    ] {
        let mut expected = [&always, added].concat();
        expected.sort();
        assert_eq!(rights(settings), expected, "{settings}");
    }
}
