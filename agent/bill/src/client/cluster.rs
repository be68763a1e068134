//! The agents and the archive of a Kubernetes cluster, through port-forwards.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT, HOST};
use http::{Request, Response};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use kube::api::Api;
use kube::config::KubeConfigOptions;
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::http::SILENCE_TIMEOUT;
use crate::ledger::PAGES;

const AGENTS: &str = "app.kubernetes.io/name=gpuledger";
const ARCHIVES: &str = "app.kubernetes.io/name=gpuledger-archive";
const USUAL_NAMESPACE: &str = "gpuledger";
const USUAL_PORT: u16 = 9400;
const NAME: &str = "/metadata/name";
const NAMESPACE: &str = "/metadata/namespace";
const AT_ONCE: usize = 8;

#[derive(clap::Args, Debug)]
#[group(id = "cluster flags")]
pub struct Flags {
    /// Ask every agent of the kubeconfig's cluster, as `kubectl gpuledger` does
    #[arg(long)]
    pub cluster: bool,

    /// The kubeconfig's context; repeat it for more clusters [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Vec<String>,

    /// Where the chart is installed [default: gpuledger, or else the one namespace with agents]
    #[arg(long, value_name = "NAME")]
    pub agent_namespace: Option<String>,
}

impl Flags {
    pub fn check(&self) -> Result<()> {
        let has_detail = !self.context.is_empty() || self.agent_namespace.is_some();
        ensure!(
            self.cluster || !has_detail,
            "--context and --agent-namespace need --cluster"
        );
        Ok(())
    }
}

#[derive(Deserialize)]
struct Pods {
    items: Vec<Pod>,
}

/// A pod as plain JSON, because its full type is a megabyte of code.
#[derive(Deserialize)]
struct Pod(Value);

impl Pod {
    /// The text at a JSON pointer. It is empty if there is none.
    fn text(&self, pointer: &str) -> &str {
        self.0
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    fn port(&self) -> u16 {
        let containers = self.0["spec"]["containers"]
            .as_array()
            .into_iter()
            .flatten();
        let mut ports = containers.filter_map(|it| it["ports"].as_array()).flatten();
        let port = ports.find(|it| it["name"] == "metrics");
        port.and_then(|it| it["containerPort"].as_u64()?.try_into().ok())
            .unwrap_or(USUAL_PORT)
    }
}

/// The pod of an agent or of an archive, and the way to it.
pub struct Server<'a> {
    client: &'a Client,
    pod: &'a Pod,
}

impl Server<'_> {
    pub fn node(&self) -> &str {
        let node = Some(self.pod.text("/spec/nodeName")).filter(|it| !it.is_empty());
        node.unwrap_or(self.pod.text(NAME))
    }

    /// The node and the pod, for messages.
    pub fn name(&self) -> String {
        let (name, namespace) = (self.pod.text(NAME), self.pod.text(NAMESPACE));
        format!("{} ({namespace}/{name})", self.node())
    }

    pub async fn get(&self, path: &str) -> Result<Response<Incoming>> {
        let phase = self.pod.text("/status/phase");
        ensure!(phase == "Running", "its pod is {phase}");
        get(self.client, self.pod, path).await
    }
}

pub struct Cluster {
    /// For messages.
    pub name: String,
    client: Client,
    agents: Vec<Pod>,
    archive: Option<Pod>,
}

impl Cluster {
    /// One for each context. With `wants_archive`, a cluster that has no agents at the moment will do if it has an archive.
    pub async fn find_all(flags: &Flags, wants_archive: bool) -> Result<Vec<Cluster>> {
        let (mut clusters, current) = (Vec::new(), flags.context.is_empty().then_some(None));
        for context in flags.context.iter().map(Some).chain(current) {
            let client = connect(context.cloned()).await?;
            let agents = find_agents(&client, flags.agent_namespace.as_deref()).await;
            let found = agents.iter().flatten().next().map(|it| it.text(NAMESPACE));
            let namespace = found
                .or(flags.agent_namespace.as_deref())
                .unwrap_or(USUAL_NAMESPACE);
            let archives = match wants_archive {
                true => list(&client, &format!("/namespaces/{namespace}"), ARCHIVES).await,
                false => Ok(Vec::new()),
            };
            let has_archive = archives.as_ref().is_ok_and(|it| !it.is_empty());
            clusters.push(Cluster {
                name: context.map_or("the cluster".into(), |it| format!("the cluster {it}")),
                agents: agents.or_else(|error| has_archive.then(Vec::new).ok_or(error))?,
                archive: archives?
                    .into_iter()
                    .max_by_key(|it| it.text("/status/phase") == "Running"),
                client,
            });
        }
        Ok(clusters)
    }

    pub fn archive(&self) -> Option<Server<'_>> {
        Some(Server {
            client: &self.client,
            pod: self.archive.as_ref()?,
        })
    }

    /// Runs `ask` for the agent of each node that is wanted, a few at a time.
    pub async fn ask_agents<T>(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        ask: impl AsyncFn(Server) -> T,
    ) -> Vec<T> {
        let agents = self.agents.iter().map(|pod| Server {
            client: &self.client,
            pod,
        });
        let answers =
            stream::iter(agents.filter(|it| is_wanted(it.node()))).map(|agent| ask(agent));
        answers.buffer_unordered(AT_ONCE).collect().await
    }
}

async fn connect(context: Option<String>) -> Result<Client> {
    let config = match context {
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
    let found = list(client, &format!("/namespaces/{first}"), AGENTS).await;
    if namespace.is_none()
        && !found.as_ref().is_ok_and(|pods| !pods.is_empty())
        && !found.as_ref().is_err_and(|error| !error.is::<Forbidden>())
        && let Ok(mut pods) = list(client, "", AGENTS).await
    {
        // Any tenant can give a pod the label, and serve records of its own. Few may have hostPID.
        pods.retain(|pod| pod.0["spec"]["hostPID"] == true);
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| pod.text(NAMESPACE)).collect();
        ensure!(
            namespaces.len() < 2,
            "there are agents in {namespaces:?}: choose with --agent-namespace"
        );
        ensure!(
            !pods.is_empty(),
            "no agent has the label {AGENTS}, in any namespace"
        );
        return Ok(pods);
    }
    let pods = found.with_context(|| format!("can't list the agents in the namespace {first}"))?;
    if pods.is_empty() {
        bail!("no pod in the namespace {first} has the label {AGENTS}: give --agent-namespace");
    }
    Ok(pods)
}

#[derive(Debug, thiserror::Error)]
#[error("{0}. Bind the chart's role for bills to this user, or give --agent-namespace")]
struct Forbidden(String);

async fn list(client: &Client, scope: &str, selector: &str) -> Result<Vec<Pod>> {
    let request = Request::get(format!("/api/v1{scope}/pods?labelSelector={selector}"));
    let reply = timeout(
        SILENCE_TIMEOUT,
        client.request::<Pods>(request.body(Vec::new())?),
    )
    .await;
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
    let port = pod.port();
    let api =
        Api::<k8s_openapi::api::core::v1::Pod>::namespaced(client.clone(), pod.text(NAMESPACE));
    let forward = api.portforward(pod.text(NAME), &[port]).await;
    let mut forward = forward.map_err(|error| anyhow!("no port-forward: {error}"))?;
    let stream = forward.take_stream(port).context("no port-forward")?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(async move {
        connection.await.ok();
        forward.abort();
    });
    let request = Request::get(path)
        .header(HOST, "localhost")
        .header(ACCEPT, PAGES);
    let reply = sender
        .send_request(request.body(Empty::<Bytes>::new())?)
        .await;
    reply.with_context(|| format!("nothing answers on the pod's port {port}"))
}
