//! What the agent reads from a real API server, with the chart's role.

use anyhow::{Result, ensure};
use serde_json::json;

use super::unprivileged::with_release;
use crate::books::{HELD, SHARE};
use crate::cluster::Cluster;
use crate::hardware::{self, TENTHS};
use crate::kubernetes::NODE;
use crate::process::sh;
use crate::workload::Workload;

const CENTRE: &str = "k8s.namespace.label.cost-center";

pub fn claims_and_corrected_labels_are_billed(cluster: &mut Cluster) -> Result<()> {
    sh(
        "kubectl label namespace speech-prod cost-center=41 resource.kubernetes.io/admin-access=true",
    )?;
    with_release(
        cluster,
        "--set 'kubeApi.namespaceLabels={cost-center}'",
        |cluster| {
            corrected_label_starts_a_series(cluster)?;
            admin_claim_holds_nothing(cluster)
        },
    )
}

fn corrected_label_starts_a_series(cluster: &mut Cluster) -> Result<()> {
    let model = &hardware::gpus()[TENTHS.gpu].model;
    let account = |centre| {
        [
            ("gpu.workload.name", "elder"),
            ("hw.model", model),
            (CENTRE, centre),
        ]
    };
    cluster.until(|books| books.expect(SHARE, &account("41"), 0.1))?;
    sh("kubectl label --overwrite namespace speech-prod cost-center=42")?;
    cluster.until(|books| {
        books.expect(SHARE, &account("42"), 0.1)?;
        books.expect(SHARE, &account("41"), 0.0)
    })
}

/// No DRA driver runs, so the claims are allocated by hand, and their pods never start.
fn admin_claim_holds_nothing(cluster: &mut Cluster) -> Result<()> {
    let (version, driver) = ("resource.k8s.io/v1", "gpu.nvidia.com");
    let uuid = &hardware::gpus()[3].uuid;
    let pool = json!({ "name": NODE, "generation": 1, "resourceSliceCount": 1 });
    let devices = json!([{ "name": "any", "attributes": { "uuid": { "string": uuid } } }]);
    let spec = json!({ "driver": driver, "nodeName": NODE, "pool": pool, "devices": devices });
    cluster.kube.create(&json!({ "apiVersion": version, "kind": "ResourceSlice", "metadata": { "name": NODE }, "spec": spec }))?;
    for (name, is_admin) in [("monitor", true), ("tenant", false)] {
        let admin = is_admin.then_some(true);
        let request = json!({ "name": "gpu", "exactly": { "deviceClassName": driver, "adminAccess": admin } });
        cluster.kube.create(&json!({
            "apiVersion": version,
            "kind": "ResourceClaim",
            "metadata": { "name": name, "namespace": "speech-prod" },
            "spec": { "devices": { "requests": [request] } },
        }))?;
        let result = json!({ "request": "gpu", "driver": driver, "pool": NODE, "device": "any", "adminAccess": admin });
        let status = json!({ "status": { "allocation": { "devices": { "results": [result] } } } });
        sh(&format!(
            "kubectl --namespace speech-prod patch resourceclaim {name} --subresource status --type merge --patch '{status}'"
        ))?;
        let mut pod = Workload::new(name, "speech", TENTHS).object("Pod");
        pod["spec"]["nodeName"] = json!(NODE);
        pod["spec"]["resourceClaims"] = json!([{ "name": "gpu", "resourceClaimName": name }]);
        pod["spec"]["containers"][0]["resources"] = json!({ "claims": [{ "name": "gpu" }] });
        cluster.kube.create(&pod)?;
    }
    cluster
        .until(|books| books.expect(SHARE, &[("k8s.pod.name", "tenant"), ("hw.id", uuid)], 1.0))?;
    let monitor = cluster.books.select(HELD, &[("k8s.pod.name", "monitor")]);
    ensure!(monitor.is_empty(), "the monitor has an account");
    Ok(())
}
