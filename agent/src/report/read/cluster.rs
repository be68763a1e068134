//! Every agent of a Kubernetes cluster, through port-forwards.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::HOST;
use http::{Request, Response};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use kube::api::Api;
use kube::config::KubeConfigOptions;
use kube::{Client, Config};
use serde::Deserialize;
use tokio::time::timeout;

use super::agent;
use super::http::{PATIENCE, whole};
use super::intake::Intake;
use crate::report::warnings::Kind;

const SELECTOR: &str = "app.kubernetes.io/name=gpuledger";
const USUAL_NAMESPACE: &str = "gpuledger";
const USUAL_PORT: u16 = 9400;
const AT_ONCE: usize = 8;

#[derive(Debug, Default)]
pub struct Settings {
    pub context: Option<String>,
    /// That of the agents.
    pub namespace: Option<String>,
}

#[derive(Deserialize)]
struct Pods {
    items: Vec<Pod>,
}

/// Only what is needed of it: the full type is a megabyte of code.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    #[serde(rename = "hostPID")]
    host_pid: bool,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

/// Says whether any agent has a record. `None` if none could be asked.
pub async fn read(settings: &Settings, intake: &Arc<Intake>) -> Result<Option<bool>> {
    let client = connect(settings).await?;
    let pods = find_agents(&client, settings.namespace.as_deref()).await?;
    let reads = stream::iter(&pods).map(async |pod| {
        let Metadata { name, namespace } = &pod.metadata;
        let node = pod.spec.node_name.as_deref().unwrap_or("no node");
        let name = format!("{node} ({namespace}/{name})");
        if pod.status.phase != "Running" {
            let message = format!("{name}: its agent is {}", pod.status.phase);
            intake.warn(Kind::Unreachable, 0, message);
            return Ok(None);
        }
        agent::read(async |path| get(&client, pod, path).await, &name, intake).await
    });
    let answers = reads.buffer_unordered(AT_ONCE);
    answers
        .try_fold(None, async |all, one| Ok(one.max(all)))
        .await
}

/// Each agent's node, and its whole reply at this path.
pub async fn ask_all(
    settings: &Settings,
    path: &str,
    limit: Duration,
) -> Result<Vec<(String, Result<Vec<u8>>)>> {
    let client = connect(settings).await?;
    let pods = find_agents(&client, settings.namespace.as_deref()).await?;
    let replies = stream::iter(&pods).map(async |pod| {
        let node = pod.spec.node_name.as_ref().unwrap_or(&pod.metadata.name);
        let reply = match &*pod.status.phase {
            "Running" => whole(get(&client, pod, path), limit).await,
            phase => Err(anyhow!("its agent is {phase}")),
        };
        (node.clone(), reply)
    });
    Ok(replies.buffer_unordered(AT_ONCE).collect().await)
}

async fn connect(settings: &Settings) -> Result<Client> {
    let config = match settings.context.clone() {
        context @ Some(_) => {
            let options = KubeConfigOptions {
                context,
                ..Default::default()
            };
            Config::from_kubeconfig(&options)
                .await
                .map_err(|it| anyhow!("{it}"))
        }
        None => Config::infer().await.map_err(|it| anyhow!("{it}")),
    };
    Ok(Client::try_from(
        config.context("--cluster needs a kubeconfig")?,
    )?)
}

async fn find_agents(client: &Client, namespace: Option<&str>) -> Result<Vec<Pod>> {
    let first = namespace.unwrap_or(USUAL_NAMESPACE);
    let found = list(client, &format!("/namespaces/{first}")).await;
    if namespace.is_none()
        && !found.as_ref().is_ok_and(|pods| !pods.is_empty())
        && !found.as_ref().is_err_and(|error| !error.is::<Forbidden>())
        && let Ok(mut pods) = list(client, "").await
    {
        // Any tenant can give a pod the label, and serve records of its own. Few may have hostPID.
        pods.retain(|pod| pod.spec.host_pid);
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| &*pod.metadata.namespace).collect();
        ensure!(
            namespaces.len() < 2,
            "there are agents in {namespaces:?}: choose with --agent-namespace"
        );
        ensure!(
            !pods.is_empty(),
            "no agent has the label {SELECTOR}, in any namespace"
        );
        return Ok(pods);
    }
    let pods = found.with_context(|| format!("can't list the agents in the namespace {first}"))?;
    if pods.is_empty() {
        bail!("no pod in the namespace {first} has the label {SELECTOR}: give --agent-namespace");
    }
    Ok(pods)
}

#[derive(Debug, thiserror::Error)]
#[error("{0}. Bind the chart's role for bills to this user, or give --agent-namespace")]
struct Forbidden(String);

async fn list(client: &Client, scope: &str) -> Result<Vec<Pod>> {
    let request = Request::get(format!("/api/v1{scope}/pods?labelSelector={SELECTOR}"));
    let reply = timeout(PATIENCE, client.request::<Pods>(request.body(Vec::new())?)).await;
    match reply.ok().context("the API server doesn't answer")? {
        Ok(pods) => Ok(pods.items),
        Err(kube::Error::Api(status)) if status.code == 403 => {
            Err(Forbidden(status.message).into())
        }
        Err(kube::Error::Api(status)) => bail!("{}", status.message),
        Err(error) => bail!("{}", anyhow!(error).root_cause()),
    }
}

async fn get(client: &Client, pod: &Pod, path: &str) -> Result<Response<Incoming>> {
    let mut ports = pod.spec.containers.iter().flat_map(|it| &it.ports);
    let port = ports.find(|it| it.name == "metrics");
    let port = port.map_or(USUAL_PORT, |it| it.container_port);
    let api =
        Api::<k8s_openapi::api::core::v1::Pod>::namespaced(client.clone(), &pod.metadata.namespace);
    let forward = api.portforward(&pod.metadata.name, &[port]).await;
    let mut forward = forward.map_err(|error| anyhow!("no port-forward: {error}"))?;
    let stream = forward.take_stream(port).context("no port-forward")?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(async move {
        connection.await.ok();
        forward.abort();
    });
    let request = Request::get(path).header(HOST, "localhost");
    let reply = sender
        .send_request(request.body(Empty::<Bytes>::new())?)
        .await;
    reply.with_context(|| format!("nothing answers on the pod's port {port}"))
}
