//! Lists one kind of object on this node, or one object by its name, then follows its changes.
//!
//! kube-runtime's watcher can't serve here: it yields nothing when a broken watch runs again, so on
//! a node where no pod changes the source would be reported down long after the server is back.

use std::time::Duration;

use futures_util::AsyncBufReadExt;
use futures_util::stream::{BoxStream, StreamExt};
use kube::Client;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::metadata::{Metadata, Object};

const CALL_DEADLINE: Duration = Duration::from_secs(30);
/// The server ends each watch after this long. One that stays silent for longer has a dead connection.
const WATCH_SECONDS: u32 = 240;
const MAX_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error(transparent)]
    Request(#[from] kube::core::request::Error),
    #[error("the API server was silent")]
    Silent(#[from] tokio::time::error::Elapsed),
}

impl WatchError {
    pub fn http_status(&self) -> Option<u16> {
        match self {
            Self::Kube(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }
}

pub enum Change<T> {
    /// Everything there is.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    /// The watch runs again, and has missed nothing.
    Resumed,
}

enum State<T> {
    Unlisted,
    Paused {
        version: String,
    },
    Watching {
        version: String,
        events: BoxStream<'static, kube::Result<WatchEvent<T>>>,
    },
}

#[derive(Deserialize)]
pub struct List<T> {
    #[serde(default)]
    metadata: Metadata,
    pub items: Option<Vec<T>>,
}

pub struct Watch<T> {
    client: Client,
    request: Request,
    selector: String,
    is_metadata_only: bool,
    state: State<T>,
    /// Attempts since the last sign that a watch works.
    attempts: u32,
}

impl<Spec, Status> Watch<Object<Spec, Status>>
where
    Object<Spec, Status>: Clone + DeserializeOwned + Send + 'static,
{
    pub fn new(client: Client, path: &str, node: &str) -> Self {
        let selector = format!("spec.nodeName={node}");
        Watch {
            client,
            request: Request::new(path),
            selector,
            is_metadata_only: false,
            state: State::Unlisted,
            attempts: 0,
        }
    }

    /// Of one object's metadata.
    pub fn of_one(client: Client, path: &str, name: &str) -> Self {
        Watch {
            selector: format!("metadata.name={name}"),
            is_metadata_only: true,
            ..Watch::new(client, path, name)
        }
    }

    /// The next change. After an error, call it again: it backs off by itself.
    pub async fn next(&mut self) -> Result<Change<Object<Spec, Status>>, WatchError> {
        loop {
            if let Some(change) = self.step().await? {
                return Ok(change);
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Change<Object<Spec, Status>>>, WatchError> {
        match std::mem::replace(&mut self.state, State::Unlisted) {
            State::Unlisted => {
                self.pace().await;
                // Version 0 is served from the API server's cache. Without it, each node's list goes to etcd.
                let parameters = ListParams::default().fields(&self.selector).match_any();
                let request = match self.is_metadata_only {
                    true => self.request.list_metadata(&parameters)?,
                    false => self.request.list(&parameters)?,
                };
                let list: List<_> = timeout(CALL_DEADLINE, self.client.request(request)).await??;
                self.state = State::Paused {
                    version: list.metadata.resource_version,
                };
                Ok(Some(Change::Listed(list.items.unwrap_or_default())))
            }
            State::Paused { version } => {
                self.pace().await;
                let parameters = WatchParams::default()
                    .fields(&self.selector)
                    .timeout(WATCH_SECONDS);
                let request = match self.is_metadata_only {
                    true => self.request.watch_metadata(&parameters, &version)?,
                    false => self.request.watch(&parameters, &version)?,
                };
                // On failure the state stays `Unlisted`: a restarted server may not know this version.
                // Unlike `request_events`, this fails on an HTTP error, so a refused watch isn't taken for a running one.
                let lines = timeout(CALL_DEADLINE, self.client.request_stream(request))
                    .await??
                    .lines();
                let events = lines.map(|line| {
                    serde_json::from_str(&line.map_err(kube::Error::ReadEvents)?)
                        .map_err(kube::Error::SerdeError)
                });
                self.state = State::Watching {
                    version,
                    events: events.boxed(),
                };
                Ok(Some(Change::Resumed))
            }
            State::Watching {
                version,
                mut events,
            } => {
                let patience = Duration::from_secs(WATCH_SECONDS.into()) + CALL_DEADLINE;
                let (version, change) = match timeout(patience, events.next()).await? {
                    Some(Ok(WatchEvent::Added(object) | WatchEvent::Modified(object))) => (
                        object.metadata.resource_version.clone(),
                        Some(Change::Applied(object)),
                    ),
                    Some(Ok(WatchEvent::Deleted(object))) => (
                        object.metadata.resource_version.clone(),
                        Some(Change::Deleted(object)),
                    ),
                    Some(Ok(WatchEvent::Bookmark(bookmark))) => {
                        (bookmark.metadata.resource_version, None)
                    }
                    // The version has expired, which is routine.
                    Some(Ok(WatchEvent::Error(status))) if status.code == 410 => return Ok(None),
                    Some(Ok(WatchEvent::Error(status))) => {
                        return Err(kube::Error::Api(status).into());
                    }
                    Some(Err(error)) => return Err(error.into()),
                    None => {
                        self.state = State::Paused { version };
                        return Ok(None);
                    }
                };
                self.attempts = 0;
                self.state = State::Watching { version, events };
                Ok(change)
            }
        }
    }

    /// Waits before each request but a first list and watch.
    async fn pace(&mut self) {
        self.attempts = self.attempts.saturating_add(1);
        if let Some(retries) = self.attempts.checked_sub(3) {
            sleep(backoff(retries)).await;
        }
    }
}

/// With jitter, so that a cluster's agents don't come back together.
pub fn backoff(retries: u32) -> Duration {
    let longest = MAX_BACKOFF.min(Duration::from_secs(1 << retries.min(5)));
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}
