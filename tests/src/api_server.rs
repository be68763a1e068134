//! A mock Kubernetes API server: list and watch of the kinds that the agent follows, get of any, and port-forwards.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode, Uri};
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::server::{Port, Server, serve_http};
use crate::{NODE_NAME, lock, port_forward};

type Chunk = Result<Frame<Bytes>, Infallible>;

pub struct ApiServer {
    port: Port,
    state: Arc<Mutex<State>>,
    server: Mutex<Option<Server>>,
}

#[derive(Default)]
struct State {
    /// By UID.
    objects: BTreeMap<String, Value>,
    /// Event N made resource version N + 1.
    events: Vec<Value>,
    /// Watches from before this version are told that it is gone.
    compacted: usize,
    watches: Vec<(Selection, UnboundedSender<Chunk>)>,
    slice_version: Option<&'static str>,
    slice_delay: Duration,
    refusal: Option<StatusCode>,
    forbidden: Vec<String>,
    requests: Vec<String>,
}

struct Selection {
    kind: &'static str,
    node: Option<String>,
    name: Option<String>,
}

impl Selection {
    fn covers(&self, object: &Value) -> bool {
        let is_here = |node: &String| object["spec"]["nodeName"] == **node;
        let is_named = |name: &String| object["metadata"]["name"] == **name;
        object["kind"] == self.kind
            && self.node.as_ref().is_none_or(is_here)
            && self.name.as_ref().is_none_or(is_named)
    }
}

impl ApiServer {
    pub(crate) fn new() -> Self {
        let api = Self {
            port: Port::reserve(),
            state: Arc::default(),
            server: Mutex::default(),
        };
        api.serve_slices_as(Some("v1"));
        api.start();
        api
    }

    pub(crate) fn kubeconfig(&self) -> String {
        let server = format!("http://{}", self.port.address());
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server}}],
            "users": [{"name": "test", "user": {}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        config.to_string()
    }

    pub fn start(&self) {
        self.stop();
        let state = self.state.clone();
        *lock(&self.server) = Some(Server::start(|| {
            let listener = self.port.listen();
            async move {
                while let Ok((stream, _)) = listener.accept().await {
                    let state = state.clone();
                    tokio::spawn(serve_http(stream, move |request| {
                        let (state, uri) = (state.clone(), request.uri().clone());
                        async move {
                            if uri.path().ends_with("/portforward") {
                                let body = |()| StreamBody::new(unbounded_channel().1.into());
                                return port_forward::accept(request).map(body);
                            }
                            let delay = lock(&state).slice_delay;
                            if uri.path().ends_with("resourceslices") {
                                tokio::time::sleep(delay).await;
                            }
                            lock(&state).answer(&uri)
                        }
                    }));
                }
            }
        }));
    }

    /// Breaks the connections, and refuses new ones.
    pub fn stop(&self) {
        lock(&self.server).take();
    }

    /// Answers every new request with this status, or with `None` as usual.
    pub fn refuse(&self, status: Option<StatusCode>) {
        lock(&self.state).refusal = status;
    }

    /// Refuses each new request for a resource such as `nodes`, as a role that lacks it does.
    pub fn forbid(&self, resource: &str) {
        lock(&self.state).forbidden.push(resource.into());
    }

    /// The only version of `resource.k8s.io` that is served, if any is.
    pub fn serve_slices_as(&self, version: Option<&'static str>) {
        lock(&self.state).slice_version = version;
    }

    /// Answers each request for ResourceSlices this much later.
    pub fn delay_slices(&self, delay: Duration) {
        lock(&self.state).slice_delay = delay;
    }

    /// Forgets the history and ends the watches, so that a client must list again.
    pub fn compact(&self) {
        let mut state = lock(&self.state);
        state.events.push(Value::Null);
        state.compacted = state.events.len();
        state.watches.clear();
    }

    /// The path and query of each request so far.
    pub fn requests(&self) -> Vec<String> {
        lock(&self.state).requests.clone()
    }

    /// Creates or replaces an object, which needs a `kind` and a `metadata.uid`.
    pub fn put(&self, object: Value) {
        let mut state = lock(&self.state);
        let uid = object["metadata"]["uid"].as_str().expect("it needs a UID");
        let uid = uid.to_owned();
        let is_known = state.objects.contains_key(&uid);
        let object = state.announce(if is_known { "MODIFIED" } else { "ADDED" }, object);
        state.objects.insert(uid, object);
    }

    /// Creates or replaces a Node or a Namespace. Its UID is its name.
    pub fn put_labelled(&self, kind: &str, name: &str, labels: &[(&str, &str)]) {
        let labels = BTreeMap::from_iter(labels.iter().copied());
        let metadata = json!({"name": name, "uid": name, "labels": labels});
        self.put(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}));
    }

    /// Changes an object, if it exists.
    pub fn edit(&self, uid: &str, change: impl FnOnce(&mut Value)) {
        let object = lock(&self.state).objects.get(uid).cloned();
        if let Some(mut object) = object {
            change(&mut object);
            self.put(object);
        }
    }

    pub fn delete(&self, uid: &str) {
        let mut state = lock(&self.state);
        if let Some(object) = state.objects.remove(uid) {
            state.announce("DELETED", object);
        }
    }

    /// Publishes this node's pool of a DRA driver: each device's name, with its string attributes.
    pub fn put_slice(&self, driver: &str, devices: &[(&str, &[(&str, &str)])]) {
        let version = lock(&self.state).slice_version.unwrap_or("v1");
        let devices = devices.iter().map(|(name, attributes)| {
            let pairs = attributes.iter().map(|(k, v)| (*k, json!({"string": v})));
            let attributes: BTreeMap<_, _> = pairs.collect();
            match version {
                "v1beta1" => json!({"name": name, "basic": {"attributes": attributes}}),
                _ => json!({"name": name, "attributes": attributes}),
            }
        });
        let name = format!("{NODE_NAME}-{driver}");
        self.put(json!({
            "apiVersion": format!("resource.k8s.io/{version}"),
            "kind": "ResourceSlice",
            "metadata": {"name": name, "uid": name},
            "spec": {
                "driver": driver,
                "nodeName": NODE_NAME,
                "pool": {"name": NODE_NAME, "generation": 1, "resourceSliceCount": 1},
                "devices": devices.collect::<Vec<_>>(),
            },
        }));
    }
}

impl State {
    fn announce(&mut self, change: &str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
        let event = json!({"type": change, "object": object});
        let watches = &mut self.watches;
        watches.retain(|(selection, body)| !selection.covers(&object) || send(body, &event));
        self.events.push(event);
        object
    }

    fn answer(&mut self, uri: &Uri) -> Response<StreamBody<UnboundedReceiverStream<Chunk>>> {
        self.requests.push(uri.to_string());
        let (body, chunks) = unbounded_channel();
        let mut response = Response::new(StreamBody::new(chunks.into()));
        let json = http::HeaderValue::from_static("application/json");
        response.headers_mut().insert("content-type", json);
        if let Err(code) = self.serve(uri, &body) {
            *response.status_mut() = code;
            send(&body, &failure(code));
        }
        response
    }

    fn allow(&self, resource: &str) -> Result<(), StatusCode> {
        match self.forbidden.iter().any(|it| it == resource) {
            true => Err(StatusCode::FORBIDDEN),
            false => Ok(()),
        }
    }

    fn serve(&mut self, uri: &Uri, body: &UnboundedSender<Chunk>) -> Result<(), StatusCode> {
        self.refusal.map_or(Ok(()), Err)?;
        let steps: Vec<&str> = uri.path().split('/').collect();
        if let [
            "",
            "apis",
            group,
            version,
            "namespaces",
            namespace,
            resource,
            name,
        ] = steps[..]
        {
            let is_it = |it: &&Value| {
                let kind = it["kind"].as_str().unwrap_or_default().to_lowercase();
                it["apiVersion"] == format!("{group}/{version}")
                    && kind + "s" == resource
                    && (it["metadata"]["namespace"] == namespace && it["metadata"]["name"] == name)
            };
            self.allow(resource)?;
            send(
                body,
                self.objects
                    .values()
                    .find(is_it)
                    .ok_or(StatusCode::NOT_FOUND)?,
            );
            return Ok(());
        }
        self.allow(steps[steps.len() - 1])?;
        let slices = |version| format!("/apis/resource.k8s.io/{version}/resourceslices");
        let kind = match uri.path() {
            "/api/v1/pods" => "Pod",
            "/api/v1/nodes" => "Node",
            "/api/v1/namespaces" => "Namespace",
            path if namespace_of_pods(path).is_some() => "Pod",
            path if self.slice_version.map(slices).as_deref() == Some(path) => "ResourceSlice",
            _ => return Err(StatusCode::NOT_FOUND),
        };
        let query = uri.query().unwrap_or_default().replace("%3D", "=");
        let parameter = |prefix| query.split('&').find_map(|pair| pair.strip_prefix(prefix));
        let node = parameter("fieldSelector=spec.nodeName=").map(String::from);
        let name = parameter("fieldSelector=metadata.name=").map(String::from);
        let selection = Selection { kind, node, name };
        let namespace = namespace_of_pods(uri.path());
        let label = parameter("labelSelector=").and_then(|it| it.split_once('='));
        let present = self.objects.values().filter(|it| {
            selection.covers(it)
                && namespace.is_none_or(|name| it["metadata"]["namespace"] == name)
                && label.is_none_or(|(key, value)| it["metadata"]["labels"][key] == value)
        });
        if !matches!(parameter("watch="), Some("true" | "1")) {
            let list = json!({
                "kind": format!("{kind}List"),
                "metadata": {"resourceVersion": self.events.len().to_string()},
                "items": present.collect::<Vec<_>>(),
            });
            send(body, &list);
            return Ok(());
        }
        let since = parameter("resourceVersion=").and_then(|it| it.parse().ok());
        let missed: Vec<Value> = match since.unwrap_or(0) {
            0 => Vec::from_iter(present.map(|it| json!({"type": "ADDED", "object": it}))),
            since if since < self.compacted => {
                let gone = json!({"type": "ERROR", "object": failure(StatusCode::GONE)});
                send(body, &gone);
                return Ok(());
            }
            since => self.events.iter().skip(since).cloned().collect(),
        };
        for event in missed.iter().filter(|it| selection.covers(&it["object"])) {
            send(body, event);
        }
        self.watches.push((selection, body.clone()));
        Ok(())
    }
}

fn namespace_of_pods(path: &str) -> Option<&str> {
    path.strip_prefix("/api/v1/namespaces/")?
        .strip_suffix("/pods")
}

/// Sends one line, and says whether the client is still there.
fn send(body: &UnboundedSender<Chunk>, value: &Value) -> bool {
    let line = Frame::data(format!("{value}\n").into());
    body.send(Ok(line)).is_ok()
}

fn failure(code: StatusCode) -> Value {
    let reason = code.canonical_reason().unwrap_or_default();
    json!({
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code.as_u16(),
        "reason": reason.replace(' ', ""),
        "message": reason.to_lowercase(),
    })
}
