//! The objects for Prometheus and Grafana.

use serde_json::Value;

use super::{Helm, deploy, items, of_kind};

#[test]
fn monitoring_objects_carry_the_tested_files() {
    let Some(helm) = Helm::find() else { return };
    let objects = helm.objects(&[
        "--set=podMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true",
    ]);
    let file = |name| std::fs::read_to_string(deploy("chart/files").join(name)).unwrap();
    let rules: Value = serde_saphyr::from_str(&file("rules.yaml")).unwrap();
    assert_eq!(of_kind(&objects, "PrometheusRule")["spec"], rules);
    assert_eq!(
        of_kind(&objects, "ConfigMap")["data"]["gpuledger.json"],
        file("dashboard.json")
    );
    let (monitor, agent) = (
        &of_kind(&objects, "PodMonitor")["spec"],
        &of_kind(&objects, "DaemonSet")["spec"],
    );
    assert_eq!(monitor["selector"], agent["selector"]);
    let port = &agent["template"]["spec"]["containers"][0]["ports"][0]["name"];
    assert_eq!(&monitor["podMetricsEndpoints"][0]["port"], port);
}

#[test]
fn the_rules_and_the_dashboard_follow_the_chosen_labels() {
    let Some(helm) = Helm::find() else { return };
    for (settings, labels) in [
        (
            "kubeApi.podLabels={example.com/cost-center}",
            &[
                "k8s_pod_label_example_com_cost_center",
                "k8s_namespace_label_team",
            ][..],
        ),
        (
            "kubeApi.podLabels={project,team},kubeApi.namespaceLabels=null",
            &["k8s_pod_label_project", "k8s_pod_label_team"],
        ),
        (
            "kubeApi.namespaceLabels={payer}",
            &["k8s_namespace_label_payer", "k8s_pod_label_team"],
        ),
        ("kubeApi.podLabels=null", &["k8s_namespace_label_team"]),
        ("kubeApi.enabled=false", &[]),
    ] {
        let labels = [labels, &["k8s_namespace_name"]].concat();
        let objects = helm.objects(&[
            "--set=prometheusRule.enabled=true,dashboard.enabled=true",
            "--set",
            settings,
        ]);
        let records = &of_kind(&objects, "PrometheusRule")["spec"]["groups"][0]["rules"];
        assert_eq!(items(records).count(), 6);
        for record in items(records) {
            let start = format!("sum by ({}) ", labels.join(", "));
            assert!(
                record["expr"].as_str().unwrap().starts_with(&start),
                "{settings}: {record}"
            );
        }

        let dashboard = of_kind(&objects, "ConfigMap")["data"]["gpuledger.json"].as_str();
        let dashboard: Value = serde_json::from_str(dashboard.unwrap()).unwrap();
        let team = items(&dashboard["templating"]["list"]).find(|it| it["name"] == "team");
        let team = team.unwrap();
        assert_eq!(team["current"]["value"], labels[0], "{settings}");
        assert_eq!(team["query"], labels.join(",") + ",slurm_account,user_name");
        for query in items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])) {
            assert!(!query.to_string().contains("label_team"), "{query}");
        }
    }
}
