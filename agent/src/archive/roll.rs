//! Which nodes there are, and where their agents answer.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use http::Request;
use kube::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::shelf::Listed;
use crate::model::Text;

const USUAL_PORT: u16 = 9400;
/// Nodes are large objects, so they are listed only in one round of so many.
const ROUNDS_PER_NODE_LIST: u64 = 4;

pub enum Roll {
    Fixed(Vec<String>),
    Cluster {
        client: Client,
        /// The name of the agents' DaemonSet, in the archive's own namespace.
        daemon_set: String,
        nodes: Vec<Listed>,
        rounds: u64,
    },
}

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

/// Only the fields of a pod or a node that matter here. The rest is skipped unparsed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    labels: HashMap<String, String>,
    owner_references: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    capacity: HashMap<String, serde_json::Value>,
}

/// An owner, a container or a port.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Named {
    kind: String,
    name: String,
    ports: Vec<Named>,
    container_port: Option<u16>,
}

impl Roll {
    pub async fn of_cluster(daemon_set: String) -> Result<Roll> {
        let client = Client::try_default().await.context(
            "--kube-api has no configuration: mount a service account token or set KUBECONFIG",
        )?;
        Ok(Roll::Cluster {
            client,
            daemon_set,
            nodes: Vec::new(),
            rounds: 0,
        })
    }

    /// The nodes, and by each one's ID the address of its agent, if that runs.
    pub async fn call(&mut self) -> Result<(Vec<Listed>, BTreeMap<Text, String>)> {
        let (client, daemon_set, nodes, rounds) = match self {
            Roll::Fixed(addresses) => {
                let listed = addresses.iter().map(|it| Listed {
                    id: it.as_str().into(),
                    has_gpus: true,
                });
                return Ok((
                    listed.collect(),
                    addresses
                        .iter()
                        .map(|it| (it.as_str().into(), it.clone()))
                        .collect(),
                ));
            }
            Roll::Cluster {
                client,
                daemon_set,
                nodes,
                rounds,
            } => (client, daemon_set, nodes, rounds),
        };
        if rounds.is_multiple_of(ROUNDS_PER_NODE_LIST) {
            // Version 0 is served from the API server's cache.
            let all: Vec<Object> = list(client, "/api/v1/nodes?resourceVersion=0")
                .await
                .context("can't list the nodes")?;
            *nodes = all
                .iter()
                .map(|it| Listed {
                    id: it.metadata.name.as_str().into(),
                    has_gpus: has_gpus(it),
                })
                .collect();
        }
        *rounds += 1;
        // This list must be fresh, because a pod's address soon passes to a tenant's pod.
        let path = format!(
            "/api/v1/namespaces/{}/pods?labelSelector=app.kubernetes.io/name=gpuledger",
            client.default_namespace()
        );
        let pods: Vec<Object> = list(client, &path).await.context("can't list the agents")?;
        let is_agent = |pod: &&Object| {
            let mut owners = pod.metadata.owner_references.iter();
            pod.status.phase == "Running"
                && owners.any(|it| it.kind == "DaemonSet" && it.name == *daemon_set)
        };
        let address = |pod: &Object| {
            let mut ports = pod.spec.containers.iter().flat_map(|it| &it.ports);
            let port = ports
                .find(|it| it.name == "metrics")
                .and_then(|it| it.container_port);
            let address = SocketAddr::new(
                pod.status.pod_ip.parse::<IpAddr>().ok()?,
                port.unwrap_or(USUAL_PORT),
            );
            Some((Text::from(&*pod.spec.node_name), address.to_string()))
        };
        let agents = BTreeMap::from_iter(pods.iter().filter(is_agent).filter_map(address));
        let new = agents
            .keys()
            .filter(|it| nodes.iter().all(|node| node.id != **it));
        let new = Vec::from_iter(new.map(|it| Listed {
            id: it.clone(),
            has_gpus: false,
        }));
        Ok(([&nodes[..], &new].concat(), agents))
    }
}

async fn list<T: DeserializeOwned>(client: &Client, path: &str) -> Result<Vec<T>> {
    Ok(client
        .request::<List<T>>(Request::get(path).body(Vec::new())?)
        .await?
        .items)
}

/// By what device plugins advertise, and by the labels of GPU Operator and of GKE, which DRA nodes have too.
fn has_gpus(node: &Object) -> bool {
    let (labels, mut capacity) = (&node.metadata.labels, node.status.capacity.iter());
    capacity.any(|(name, count)| {
        (name.starts_with("nvidia.com/")
            || name.starts_with("volcano.sh/vgpu")
            || name.starts_with("aliyun.com/gpu"))
            && count != "0"
    }) || labels
        .get("nvidia.com/gpu.present")
        .is_some_and(|it| it == "true")
        || labels.contains_key("cloud.google.com/gke-accelerator")
}
