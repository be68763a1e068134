//! The source that watches this node's pods and ResourceSlices, and reads what they lead to.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context as _;
use kube::{Client, Config};
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, error::SendError};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::claims::{DRA_VERSIONS, Slice};
use super::details::Details;
use super::objects::Pod;
use super::operator;
use super::settings::Settings;
use super::watch::{Change, Watch};
use crate::model::{ApiQuery, ApiReport, Pause, SliceDevice, Text};
use crate::text::printable;

const PODS: &str = "/api/v1/pods";
/// How long to leave a configuration or an API group that isn't there.
const RECHECK: Duration = Duration::from_secs(60);
/// How long the first list of pods waits for that of the slices. It is less than the core waits for it.
const SLICES_FIRST: Duration = Duration::from_secs(2);
const LOST: &str =
    "New pods lack their controllers, labels, annotations and claims; billing goes on";

type Reports = mpsc::Sender<ApiReport>;
/// Ends only when the engine has gone.
type Stopped = Result<(), SendError<ApiReport>>;

pub struct ApiSource {
    queries: mpsc::UnboundedSender<ApiQuery>,
    task: JoinHandle<Stopped>,
}

impl ApiSource {
    pub fn start(settings: Settings, reports: Reports) -> ApiSource {
        let (queries, asked) = mpsc::unbounded_channel();
        let task = tokio::spawn(run(settings, asked, reports));
        ApiSource { queries, task }
    }

    /// Replaces the previous query.
    pub fn ask(&self, query: ApiQuery) {
        self.queries.send(query).ok();
    }
}

impl Drop for ApiSource {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn client() -> anyhow::Result<Client> {
    let mut config = Config::infer().await?;
    // A watch has its own deadline.
    config.read_timeout = None;
    Ok(Client::try_from(config)?)
}

async fn run(
    settings: Settings,
    queries: mpsc::UnboundedReceiver<ApiQuery>,
    reports: Reports,
) -> Stopped {
    let mut warned = false;
    let client = loop {
        match client().await {
            Ok(client) => break client,
            Err(error) if !warned => warn!(
                "--kube-api has no configuration: {}. {LOST}. Mount a service account token or set KUBECONFIG; retrying",
                printable(&error.to_string())
            ),
            Err(_) => {}
        }
        warned = true;
        reports.send(ApiReport::Up(false)).await?;
        sleep(RECHECK).await;
    };
    let slices_tried = Notify::new();
    let details = Details::new(client.clone(), &settings.namespace_labels, reports.clone());
    let node = &settings.node;
    tokio::select! {
        stopped = pods(client.clone(), node, &settings.labels, &slices_tried, &reports) => stopped,
        stopped = slices(client.clone(), node, &slices_tried, &reports) => stopped,
        () = details.answer(queries) => Ok(()),
        () = super::node::follow(client, &settings, &reports), if settings.heeds_operator || !settings.node_labels.is_empty() => Ok(()),
    }
}

async fn pods(
    client: Client,
    node: &str,
    labels: &[String],
    slices_tried: &Notify,
    reports: &Reports,
) -> Stopped {
    let mut watch: Watch<Pod> = Watch::new(client, PODS, node);
    let mut up = None;
    loop {
        let works = match watch.next().await {
            Ok(Change::Listed(pods)) => {
                if pods.is_empty() && up.is_none() {
                    warn!(
                        "the API server has no pod on node {}. If it should, set --node-name to the node's name in Kubernetes",
                        printable(node)
                    );
                }
                // The core resolves claims once it has the pods, and a name alone can mean another GPU.
                if up.is_none() {
                    timeout(SLICES_FIRST, slices_tried.notified()).await.ok();
                }
                reports
                    .send(ApiReport::Pods(
                        pods.into_iter().map(|pod| pod.read(labels)).collect(),
                    ))
                    .await?;
                // A role that may list but not watch would otherwise be up and down in turn.
                up.unwrap_or(true)
            }
            Ok(Change::Applied(pod)) => reports
                .send(ApiReport::Changed(Box::new(pod.read(labels))))
                .await
                .map(|()| true)?,
            Ok(Change::Deleted(pod)) => reports
                .send(ApiReport::Deleted(pod.read(&[]).uid))
                .await
                .map(|()| true)?,
            Ok(Change::Resumed) => true,
            Err(error) => {
                if up != Some(false) {
                    warn!(
                        "can't watch this node's pods: {}. {LOST}. Check the API server, and that the role may list and watch pods; retrying",
                        printable(&error.to_string())
                    );
                }
                false
            }
        };
        if up != Some(works) {
            if up.is_some() && works {
                info!("the API server answers");
            }
            up = Some(works);
            reports.send(ApiReport::Up(works)).await?;
        }
    }
}

/// Slices are a help and not a need, so their failures don't mark the source down.
async fn slices(client: Client, node: &str, tried: &Notify, reports: &Reports) -> Stopped {
    let mut warned = false;
    loop {
        for version in DRA_VERSIONS {
            let path = format!("/apis/resource.k8s.io/{version}/resourceslices");
            let mut watch: Watch<Slice> = Watch::new(client.clone(), &path, node);
            let mut slices: BTreeMap<Text, Vec<SliceDevice>> = BTreeMap::new();
            let entry = |slice: Slice| (slice.metadata.name.clone(), slice.read());
            loop {
                match watch.next().await {
                    Ok(Change::Listed(all)) => slices = all.into_iter().map(entry).collect(),
                    Ok(Change::Applied(slice)) => slices.extend([entry(slice)]),
                    Ok(Change::Deleted(slice)) => drop(slices.remove(&slice.metadata.name)),
                    Ok(Change::Resumed) => continue,
                    Err(error) if error.http_status() == Some(404) => break,
                    Err(error) => {
                        if error.http_status() == Some(403) && !std::mem::replace(&mut warned, true)
                        {
                            warn!(
                                "may not watch ResourceSlices, so DRA devices are known by name only. Let the role list and watch them"
                            );
                        }
                        tried.notify_one();
                        continue;
                    }
                }
                reports
                    .send(ApiReport::Slices(
                        slices.values().flatten().cloned().collect(),
                    ))
                    .await?;
                tried.notify_one();
            }
        }
        // This cluster has no DRA.
        tried.notify_one();
        sleep(RECHECK * 10).await;
    }
}

/// GPU Operator's pause on this node, if there is one.
pub async fn read_pause(settings: impl Into<Settings>) -> anyhow::Result<Option<Pause>> {
    operator::read(client().await?, &settings.into().node).await
}

/// Lists and begins to watch this node's pods, and says what came back.
pub async fn check_api(settings: impl Into<Settings>) -> anyhow::Result<String> {
    let node = settings.into().node;
    let mut watch: Watch<Pod> = Watch::new(client().await?, PODS, &node);
    let listed = watch.next().await.context("can't list pods")?;
    watch.next().await.context("can't watch pods")?;
    match listed {
        Change::Listed(pods) if !pods.is_empty() => {
            Ok(format!("has {} pods on node {node}", pods.len()))
        }
        _ => anyhow::bail!("it has no pod on node {node}; is --node-name right?"),
    }
}
