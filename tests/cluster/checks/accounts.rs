//! The main job: four pods on one time-sliced GPU.

use anyhow::{Context, Result, ensure};
use gpuledger_tests::scrape;
use serde_json::Value;

use crate::books::{BUSY, HELD, SHARE};
use crate::cluster::{AGENT, AGENT_LIMIT, Cluster, text};
use crate::hardware::{self, QUARTERS, TENTHS};
use crate::kubernetes::NODE;
use crate::process::{sh, within};
use crate::workload::{self, CONTAINER, MEMORY, Workload};

const STATE: &str = "gpu.allocation.state";

pub fn pods_start(cluster: &mut Cluster) -> Result<()> {
    cluster.launch(&[
        (
            "Deployment",
            Workload::new("train", "vision", QUARTERS).settling(0.6),
        ),
        (
            "StatefulSet",
            Workload::new("serve", "speech", QUARTERS).settling(0.2),
        ),
        ("Pod", Workload::new("notebook", "vision", QUARTERS)),
        (
            "Pod",
            Workload::new("sneak", "speech", QUARTERS)
                .settling(0.15)
                .unrequested(),
        ),
    ])
}

/// Waits for a pod's only account, checks all of its labels, and returns the pod's UID.
fn expect_account(
    cluster: &mut Cluster,
    (workload, team): (&str, &str),
    gpu: usize,
    kind: &str,
) -> Result<String> {
    let (name, uid) = cluster.identity(workload)?;
    let (namespace, gpu) = (workload::namespace(team), &hardware::gpus()[gpu]);
    let mut identity = vec![
        ("k8s.node.name", NODE),
        ("k8s.namespace.name", &namespace),
        ("k8s.pod.name", &name),
        ("k8s.pod.uid", &uid),
        ("k8s.pod.label.team", team),
    ];
    let controller = format!("k8s.{}.name", kind.to_lowercase());
    identity.extend([("gpu.workload.kind", kind), ("gpu.workload.name", workload)]);
    identity.extend((kind != "Pod").then_some((&*controller, workload)));
    let rest = [
        ("gpu.owner.kind", "pod"),
        ("k8s.container.name", CONTAINER),
        ("hw.id", &gpu.uuid),
        ("hw.model", &gpu.model),
    ];
    let account = [("k8s.pod.uid", uid.as_str())];
    cluster.until(|books| {
        books
            .select(BUSY, &account)
            .first()
            .map(drop)
            .context("no account")
    })?;
    let series = cluster.books.one(BUSY, &account)?;
    let labels = [&identity[..], &rest].concat();
    series.expect_labels(&labels)?;
    ensure!(
        series.labels.len() == labels.len(),
        "too many labels: {:?}",
        series.labels
    );
    for (key, value) in identity {
        let resource = &series.resource;
        ensure!(
            resource.get(key).is_some_and(|it| it == value),
            "{key} is not {value} in the Resource {resource:?}"
        );
    }
    Ok(uid)
}

pub fn a_pod_older_than_the_agent_is_found(cluster: &mut Cluster) -> Result<()> {
    let uid = cluster.identity("elder")?.1;
    // Until the driver came, its allocation was on a GPU of no known model.
    let model = &hardware::gpus()[TENTHS.gpu].model;
    let account = [("k8s.pod.uid", uid.as_str()), ("hw.model", model)];
    cluster.until(|books| {
        let busy = books.one(BUSY, &account)?;
        busy.expect_labels(&[
            ("k8s.daemonset.name", "elder"),
            ("k8s.container.name", CONTAINER),
        ])?;
        ensure!(busy.last() > 1.0, "elder has been billed {}", busy.last());
        books.expect(SHARE, &account, 0.1)?;
        books.info(&account)?.expect_labels(&[(STATE, "allocated")])
    })?;
    cluster.books.expect_never_accused(&account)
}

pub fn time_sliced_pods_have_their_own_use(cluster: &mut Cluster) -> Result<()> {
    for (workload, kind) in [
        (("train", "vision"), "Deployment"),
        (("serve", "speech"), "StatefulSet"),
    ] {
        let uid = expect_account(cluster, workload, QUARTERS.gpu, kind)?;
        let account = [("k8s.pod.uid", uid.as_str())];
        cluster.expect_true_busy_time(workload.0, &account)?;
        let books = &cluster.books;
        books.expect(SHARE, &account, 0.25)?;
        books.expect("gpu.workload.memory.usage", &account, MEMORY as f64)?;
        books.info(&account)?.expect_labels(&[
            (STATE, "allocated"),
            ("gpu.sharing", "replica"),
            ("gpu.attribution", "measured"),
            ("gpu.resource.name", QUARTERS.resource),
        ])?;
        books.expect_never_accused(&account)?;
        books.expect_unbroken(BUSY, &account)?;
    }
    Ok(())
}

pub fn an_idle_pod_has_its_share_and_zeros(cluster: &mut Cluster) -> Result<()> {
    let uid = expect_account(cluster, ("notebook", "vision"), QUARTERS.gpu, "Pod")?;
    let (account, books) = ([("k8s.pod.uid", uid.as_str())], &cluster.books);
    books.expect(SHARE, &account, 0.25)?;
    for zero in [
        BUSY,
        "gpu.workload.utilization",
        "gpu.workload.memory.usage",
        "gpu.workload.processes",
    ] {
        books.expect(zero, &account, 0.0)?;
    }
    ensure!(
        books.one(HELD, &account)?.last() > 0.0,
        "its held time is 0"
    );
    books.info(&account)?.expect_labels(&[(STATE, "allocated")])
}

pub fn a_privileged_pod_without_an_allocation_is_unrequested(cluster: &mut Cluster) -> Result<()> {
    let uid = expect_account(cluster, ("sneak", "speech"), QUARTERS.gpu, "Pod")?;
    let account = [("k8s.pod.uid", uid.as_str())];
    cluster.expect_true_busy_time("sneak", &account)?;
    let books = &cluster.books;
    books
        .info(&account)?
        .expect_labels(&[(STATE, "unrequested")])?;
    ensure!(
        books.one("gpu.workload.unrequested.time", &account)?.last() > 0.0,
        "no unrequested time"
    );
    books.expect(HELD, &account, 0.0)
}

pub fn ps_and_doctor_work_through_kubectl_exec(cluster: &mut Cluster) -> Result<()> {
    within(AGENT_LIMIT, || expect_processes(&cluster.processes()?))?;
    within(AGENT_LIMIT, || {
        let listing: Value = serde_json::from_str(&sh("kubectl gpuledger ps -o json --wait 30s")?)?;
        let rows = listing["processes"].as_array().context("no processes")?;
        let is_idle = |row: &Value| {
            row["k8s.pod.name"] == "notebook" && row["gpu.idle.time"].as_f64() > Some(5.0)
        };
        ensure!(
            rows.iter().all(|row| row["k8s.node.name"] == NODE) && rows.iter().any(is_idle),
            "the plugin shows {rows:?}"
        );
        expect_processes(rows)
    })?;
    for command in ["ps", "doctor"] {
        std::fs::write(format!("/out/{command}.log"), cluster.exec(command)?)?;
    }
    Ok(())
}

fn expect_processes(rows: &[Value]) -> Result<()> {
    for (pod, state, has_process) in [
        ("serve-0", "allocated", true),
        ("notebook", "allocated", false),
        ("sneak", "unrequested", true),
    ] {
        let is_it = |row: &&Value| row["k8s.pod.name"] == pod && row[STATE] == state;
        let row = rows
            .iter()
            .find(is_it)
            .with_context(|| format!("no {state} {pod} in {rows:?}"))?;
        ensure!(
            row["process.pid"].is_u64() == has_process,
            "wrong process in {row}"
        );
    }
    Ok(())
}

pub fn metrics_are_served_on_the_pods_address(cluster: &mut Cluster) -> Result<()> {
    let address = text(&cluster.kube.pod(AGENT, "Running")?["status"]["podIP"])?;
    let address = format!("{address}:9400").parse()?;
    let (_, page) = scrape::request(address, "GET", "/metrics").context("no answer")?;
    let is_share = |line: &str| {
        line.starts_with("gpu_workload_allocation_ratio{")
            && line.contains(r#"k8s_pod_name="notebook""#)
            && line.ends_with(" 0.25")
    };
    ensure!(
        page.lines().any(is_share),
        "no share for notebook in {page:.2000}"
    );
    Ok(())
}

pub fn no_series_names_the_agents_pod(cluster: &mut Cluster) -> Result<()> {
    let metadata = &cluster.kube.pod(AGENT, "Running")?["metadata"];
    let names = [text(&metadata["name"])?, text(&metadata["uid"])?];
    for series in cluster.books.read().all() {
        let mut values = series.labels.values().chain(series.resource.values());
        let is_own = values.any(|value| names.iter().any(|name| value.contains(name)));
        ensure!(!is_own, "{:?} under {:?}", series.labels, series.resource);
    }
    Ok(())
}
