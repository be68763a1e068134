//! `kubectl gpuledger report`, which needs neither a Collector nor Prometheus.

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::cluster::{AGENT_LIMIT, Cluster, text};
use crate::hardware::TICK;
use crate::kubernetes::NODE_IP;
use crate::process::{sh, within};

const REPORT: &str = "gpuledger report --by namespace,workload --from 1d --price 2.50 --strict";

/// These workloads have stopped working by now.
const SETTLED: &[(&str, &str)] = &[
    ("vision-prod", "train"),
    ("speech-prod", "serve"),
    ("speech-prod", "sneak"),
];

pub fn expect_true_bill(cluster: &Cluster, bill: &str, workloads: &[(&str, &str)]) -> Result<()> {
    let bill: Value = serde_json::from_str(bill)?;
    for (namespace, workload) in workloads {
        let keys = json!({"namespace": namespace, "workload": workload});
        let mut rows = bill["rows"].as_array().into_iter().flatten();
        let busy = rows
            .find(|row| row["keys"] == keys)
            .and_then(|row| row["busy_seconds"].as_f64());
        let busy = busy.with_context(|| format!("{workload} has no busy time in {bill}"))?;
        let truth = cluster.sim.truth().busy(workload);
        ensure!(
            truth > 0.0 && (busy - truth).abs() <= 0.02 * truth + TICK.as_secs_f64(),
            "{workload} is billed {busy} s for {truth} s"
        );
    }
    Ok(())
}

pub fn the_plugin_bills_the_true_busy_time(cluster: &mut Cluster) -> Result<()> {
    within(AGENT_LIMIT, || {
        expect_true_bill(cluster, &sh(&format!("kubectl {REPORT} -o json"))?, SETTLED)
    })
}

/// Runs the report with the token that a pod of this service account gets.
fn report_as(cluster: &Cluster, account: &str) -> Result<String> {
    let path = format!("/api/v1/namespaces/speech-prod/serviceaccounts/{account}/token");
    let reply = cluster
        .kube
        .call(Method::POST, &path, br#"{"spec":{}}"#.to_vec())?;
    let token = text(&serde_json::from_str::<Value>(&reply)?["status"]["token"])?;
    let server =
        json!({"server": format!("https://{NODE_IP}"), "certificate-authority": "/pki/ca.crt"});
    let kubeconfig = json!({
        "clusters": [{"name": "guest", "cluster": server}],
        "users": [{"name": account, "user": {"token": token}}],
        "contexts": [{"name": "own", "context": {"cluster": "guest", "user": account}}],
    });
    std::fs::write("/pki/own", kubeconfig.to_string())?;
    sh(&format!(
        "KUBECONFIG=/pki/own kubectl {REPORT} --context own -o json"
    ))
}

pub fn only_the_role_for_bills_gets_records(cluster: &mut Cluster) -> Result<()> {
    for name in ["accountant", "onlooker"] {
        let metadata = json!({"name": name, "namespace": "speech-prod"});
        cluster
            .kube
            .create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))?;
    }
    sh(
        "kubectl -n gpuledger create role onlooker --verb list --resource pods && \
        kubectl -n gpuledger create rolebinding onlooker --role onlooker --serviceaccount speech-prod:onlooker",
    )?;
    expect_true_bill(cluster, &report_as(cluster, "accountant")?, SETTLED)?;
    for (account, cause) in [
        ("default", "role for bills"),
        ("onlooker", "no port-forward"),
    ] {
        let error = report_as(cluster, account)
            .err()
            .with_context(|| format!("{account} got a bill"))?
            .to_string();
        ensure!(
            error.contains(cause) && !error.contains("held_seconds"),
            "{account}: {error}"
        );
    }
    // A tenant's pod on the node's own network, which asks the agent directly.
    let address = text(&cluster.kube.pod(crate::cluster::AGENT, "Running")?["status"]["podIP"])?;
    let asked = sh(&format!(
        "kubectl -n vision-prod exec notebook -- wget -q -O - http://{address}:9400/records"
    ));
    let error = asked.err().context("a pod got the records")?.to_string();
    ensure!(error.contains("403"), "{error}");
    Ok(())
}
