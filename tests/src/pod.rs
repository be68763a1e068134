//! A pod, as the kubelet, the log folders, the cgroups and the API server each show it.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use gpuledger_proto::{ClaimResource, ContainerResources, DynamicResource, PodResources};
use serde_json::{Value, json};

use crate::{Context, NODE_NAME, Node, Process, kubelet, lock, make_folder, write};

/// A pod that has not started. It begins with one container, `main`.
#[derive(Clone)]
#[must_use = "a pod exists only once it is started"]
pub struct PodSpec {
    node: Node,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    containers: Vec<ContainerResources>,
    init_containers: Vec<String>,
    metadata: Value,
}

/// A handle. The pod lasts until [`Pod::delete`], or until its node ends.
#[derive(Clone)]
pub struct Pod {
    pub spec: PodSpec,
    /// The ID of each container that has started, by name.
    ids: Arc<Mutex<BTreeMap<String, String>>>,
}

impl Node {
    pub fn pod(&self, namespace: &str, name: &str) -> PodSpec {
        let id = self.unique_hex();
        let parts = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..32]];
        let spec = PodSpec {
            node: self.clone(),
            namespace: namespace.into(),
            name: name.into(),
            uid: parts.join("-"),
            containers: Vec::new(),
            init_containers: Vec::new(),
            metadata: json!({}),
        };
        spec.container("main")
    }

    /// 64 digits that no other node or pod has.
    pub fn unique_hex(&self) -> String {
        let mut hasher = DefaultHasher::new();
        (self.path(""), self.next_serial()).hash(&mut hasher);
        let words = (0..4).map(|n| {
            hasher.write_u8(n);
            format!("{:016x}", hasher.finish())
        });
        words.collect()
    }
}

impl PodSpec {
    /// Adds a container, to which later `holds` and `claims` apply.
    pub fn container(mut self, name: &str) -> Self {
        self.containers.push(ContainerResources {
            name: name.into(),
            ..ContainerResources::default()
        });
        self
    }

    /// Adds an init container, which the kubelet does not list.
    pub fn init_container(mut self, name: &str) -> Self {
        self.init_containers.push(name.into());
        self
    }

    /// Gives the latest container devices from a device plugin.
    pub fn holds(
        mut self,
        resource: &str,
        ids: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Self {
        self.latest().devices.push(kubelet::devices(resource, ids));
        self
    }

    /// Gives the latest container a device from this node's pool of a DRA driver.
    pub fn claims(mut self, claim: &str, driver: &str, device: &str) -> Self {
        let resource = DynamicResource {
            claim_name: claim.into(),
            claim_namespace: self.namespace.clone(),
            claim_resources: vec![ClaimResource {
                driver_name: driver.into(),
                pool_name: NODE_NAME.into(),
                device_name: device.into(),
                ..ClaimResource::default()
            }],
        };
        self.latest().dynamic_resources.push(resource);
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.metadata["labels"][key] = value.into();
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.metadata["annotations"][key] = value.into();
        self
    }

    /// Names its controller, such as a `ReplicaSet`.
    pub fn owner(mut self, kind: &str, name: &str) -> Self {
        let version = match kind {
            "Job" => "batch/v1",
            "VirtualMachineInstance" => "kubevirt.io/v1",
            _ => "apps/v1",
        };
        let uid = format!("uid-of-{name}");
        self.metadata["ownerReferences"] = json!([
            {"apiVersion": version, "kind": kind, "name": name, "uid": uid, "controller": true},
        ]);
        self
    }

    /// Admits it and starts its containers, as yet without processes.
    pub fn start(self) -> Pod {
        let pod = self.admit();
        for container in &pod.spec.containers {
            pod.start_container(&container.name);
        }
        pod
    }

    /// Shows it to the API server and the kubelet, and starts no container.
    pub fn admit(self) -> Pod {
        let (node, ids) = (self.node.clone(), Arc::default());
        let pod = Pod { spec: self, ids };
        node.api.put(pod.spec.object());
        make_folder(&node.path(&format!("sys/fs/cgroup{}", pod.cgroup())));
        make_folder(&pod.log_folder());
        node.kubelet.put(PodResources {
            name: pod.spec.name.clone(),
            namespace: pod.spec.namespace.clone(),
            containers: pod.spec.containers.clone(),
        });
        pod
    }

    fn latest(&mut self) -> &mut ContainerResources {
        self.containers.last_mut().expect("a pod has a container")
    }

    fn object(&self) -> Value {
        let containers = self.containers.iter().map(|container| {
            let devices = container.devices.iter();
            let counts = devices.map(|it| (&it.resource_name, it.device_ids.len().to_string()));
            let counts: BTreeMap<_, _> = counts.collect();
            let claims = container
                .dynamic_resources
                .iter()
                .map(|it| json!({"name": it.claim_name}));
            let resources =
                json!({"limits": counts, "requests": counts, "claims": claims.collect::<Vec<_>>()});
            json!({"name": container.name, "resources": resources})
        });
        let claims = self.containers.iter().flat_map(|it| &it.dynamic_resources);
        let claims =
            claims.map(|it| json!({"name": it.claim_name, "resourceClaimName": it.claim_name}));
        let init_containers = self.init_containers.iter().map(|it| json!({"name": it}));
        let mut metadata = self.metadata.clone();
        metadata["namespace"] = self.namespace.as_str().into();
        metadata["name"] = self.name.as_str().into();
        metadata["uid"] = self.uid.as_str().into();
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {
                "nodeName": NODE_NAME,
                "containers": containers.collect::<Vec<_>>(),
                "initContainers": init_containers.collect::<Vec<_>>(),
                "resourceClaims": claims.collect::<Vec<_>>(),
            },
            "status": {"phase": "Pending"},
        })
    }
}

impl Pod {
    pub fn uid(&self) -> &str {
        &self.spec.uid
    }

    /// Starts a process in `main` that computes. Its usage is kept under the pod's name.
    pub fn run(&self, context: Context) -> Process {
        let process = self.spawn("main");
        process.compute(context);
        process
    }

    /// Starts a process, named after the pod, that holds nothing yet.
    pub fn spawn(&self, container: &str) -> Process {
        let cgroup = self.container_cgroup(container);
        self.spec.node.spawn(&self.spec.name, &cgroup)
    }

    /// The cgroup of a container, which is started if it has not been.
    pub fn container_cgroup(&self, container: &str) -> String {
        let known = lock(&self.ids).get(container).cloned();
        let id = known.unwrap_or_else(|| self.start_container(container));
        format!("{}/cri-containerd-{id}.scope", self.cgroup())
    }

    /// Ends a container's processes, and starts it again under a new ID.
    pub fn restart_container(&self, container: &str) {
        let cgroup = self.container_cgroup(container);
        self.spec.node.remove_cgroup(&cgroup);
        self.start_container(container);
    }

    /// Ends it as a Job's pod ends: its processes and cgroup go, and the kubelet still lists it.
    pub fn finish(&self) {
        self.spec.node.remove_cgroup(&self.cgroup());
        self.edit(|pod| pod["status"]["phase"] = "Succeeded".into());
    }

    /// Removes it from the node and the API server. Its log folders outlive it.
    pub fn delete(&self) {
        let PodSpec { node, .. } = &self.spec;
        node.remove_cgroup(&self.cgroup());
        node.kubelet.remove(&self.spec.namespace, &self.spec.name);
        node.api.delete(self.uid());
    }

    /// Removes its log folders, as the kubelet does some time after the end.
    pub fn remove_logs(&self) {
        fs::remove_dir_all(self.log_folder()).ok();
        for (container, id) in lock(&self.ids).iter() {
            fs::remove_file(self.log_link(container, id)).ok();
        }
    }

    /// Changes its object in the API server.
    pub fn edit(&self, change: impl FnOnce(&mut Value)) {
        self.spec.node.api.edit(self.uid(), change);
    }

    pub fn cgroup(&self) -> String {
        let uid = self.uid().replace('-', "_");
        format!("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice")
    }

    fn start_container(&self, name: &str) -> String {
        let id = self.spec.node.unique_hex();
        let log = self.log_folder().join(name).join("0.log");
        write(&log, "");
        crate::link(log, &self.log_link(name, &id));
        let mut ids = lock(&self.ids);
        ids.insert(name.into(), id.clone());
        let statuses = |init: bool| -> Value {
            let is_init = |name| self.spec.init_containers.contains(name);
            let started = ids.iter().filter(|(name, _)| is_init(*name) == init);
            let status = |(name, id)| {
                json!({
                    "name": name, "containerID": format!("containerd://{id}"), "state": {"running": {}},
                    "image": "test", "imageID": "", "ready": true, "restartCount": 0,
                })
            };
            started.map(status).collect()
        };
        self.edit(|pod| {
            pod["status"] = json!({
                "phase": "Running",
                "containerStatuses": statuses(false),
                "initContainerStatuses": statuses(true),
            });
        });
        id
    }

    fn log_folder(&self) -> PathBuf {
        let spec = &self.spec;
        let folder = format!("var/log/pods/{}_{}_{}", spec.namespace, spec.name, spec.uid);
        spec.node.path(&folder)
    }

    fn log_link(&self, container: &str, id: &str) -> PathBuf {
        let mut stem = format!(
            "{}_{}_{container}-{id}",
            self.spec.name, self.spec.namespace
        );
        stem.truncate(251);
        self.spec
            .node
            .path(&format!("var/log/containers/{stem}.log"))
    }
}
