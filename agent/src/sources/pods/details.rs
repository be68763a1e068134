//! Asks the API server about single objects that this node's pods lead to: claims, controllers and namespaces.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::Client;
use kube::api::{GetParams, ListParams};
use kube::core::Request;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{Sender, UnboundedReceiver};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::claims::{Claim, DRA_VERSIONS};
use super::controllers;
use super::metadata::Bare;
use super::watch::{Change, List, Watch, WatchError, backoff};
use crate::model::{ApiQuery, ApiReport, ClaimName, Controller, Text, Wanted, Workload};
use crate::text::printable;

/// An account waits no longer than this for its names.
const DEADLINE: Duration = Duration::from_secs(3);
/// Owners can form a circle.
const MAX_OWNERS: usize = 8;

#[derive(Clone)]
pub struct Details {
    client: Client,
    namespace_labels: Arc<[String]>,
    reports: Sender<ApiReport>,
    warned: Arc<Mutex<HashSet<&'static str>>>,
}

impl Details {
    pub fn new(client: Client, namespace_labels: &[String], reports: Sender<ApiReport>) -> Details {
        Details {
            client,
            namespace_labels: namespace_labels.into(),
            reports,
            warned: Arc::default(),
        }
    }

    /// Answers each thing once for as long as it is wanted, and a namespace at each change.
    pub async fn answer(self, mut queries: UnboundedReceiver<ApiQuery>) {
        let (mut tasks, mut begun) = (JoinSet::new(), BTreeMap::<Wanted, AbortHandle>::new());
        while let Some(query) = queries.recv().await {
            let unwanted = begun.extract_if(.., |wanted, _| !query.contains(wanted));
            unwanted.for_each(|(_, task)| task.abort());
            while tasks.try_join_next().is_some() {}
            for wanted in query {
                let task = self.clone().find(wanted.clone());
                begun.entry(wanted).or_insert_with(|| tasks.spawn(task));
            }
        }
    }

    async fn find(self, wanted: Wanted) {
        for retries in 0.. {
            let (report, is_final) = match &wanted {
                Wanted::Namespace(name) => return self.follow_namespace(name).await,
                Wanted::Claim(name) => self.claim(name).await,
                Wanted::Workload(controller) => {
                    let top = self.top(controller).await;
                    let is_final = top.is_ok();
                    (
                        ApiReport::Workload(controller.clone(), top.ok().flatten()),
                        is_final,
                    )
                }
            };
            if self.reports.send(report).await.is_err() || is_final {
                return;
            }
            sleep(backoff(retries)).await;
        }
    }

    async fn get<T: DeserializeOwned>(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<T, WatchError> {
        Ok(timeout(DEADLINE, self.client.request(request)).await??)
    }

    /// The report, and whether asking again would be of no use.
    async fn claim(&self, name: &ClaimName) -> (ApiReport, bool) {
        let report = |devices| ApiReport::Claim(name.clone(), devices);
        for version in DRA_VERSIONS {
            let path = format!(
                "/apis/resource.k8s.io/{version}/namespaces/{}/resourceclaims",
                name.namespace
            );
            let Ok(request) = Request::new(path).get(&name.name, &GetParams::default()) else {
                break;
            };
            match self.get::<Claim>(request).await {
                Ok(claim) => {
                    let devices = claim.read();
                    let is_allocated = devices.is_some();
                    return (report(devices), is_allocated);
                }
                Err(error) if error.http_status() == Some(404) => {}
                Err(error) => {
                    let lost = "can't read ResourceClaims, so monitors' access and shares of a device are billed as equal parts. Let the role get them";
                    self.warn_once(lost, &error);
                    return (report(None), false);
                }
            }
        }
        (report(None), true)
    }

    /// Climbs as far as the role allows. `None` if not even the first controller can be read.
    async fn top(&self, first: &Controller) -> Result<Option<Workload>, WatchError> {
        let (mut controller, mut top) = (first.clone(), None);
        for _ in 0..MAX_OWNERS {
            let Some(object) = self.read(&controller).await? else {
                break;
            };
            // A Service runs nothing, so it is no workload of a controller that it owns.
            let is_service = |it: &Controller| (&*it.api_version, &*it.kind) == ("v1", "Service");
            let owner = object.metadata.controller(&first.namespace);
            let owner = owner.filter(|it| !is_service(it));
            let is_top = owner.is_none();
            controller = owner.unwrap_or(controller);
            top = Some(controller.workload());
            if is_top {
                break;
            }
        }
        Ok(top)
    }

    /// `None` if it is gone, or the role may not read it. Version 0 is served from the API server's cache.
    async fn read(&self, controller: &Controller) -> Result<Option<Bare>, WatchError> {
        let Some(collection) = controllers::path(controller).map(Request::new) else {
            return Ok(None);
        };
        let object = if (&*controller.api_version, &*controller.kind) == ("v1", "Pod") {
            // The role may list pods, and need not be allowed to get them.
            let by_name = format!("metadata.name={}", controller.name);
            let parameters = ListParams::default().fields(&by_name).match_any();
            let list = self.get::<List<Bare>>(collection.list_metadata(&parameters)?);
            list.await.map(|it| it.items.into_iter().flatten().next())
        } else {
            let request = collection.get_metadata(&controller.name, &GetParams::any())?;
            self.get(request).await.map(Some)
        };
        match object {
            Err(error) if matches!(error.http_status(), Some(400 | 403..=406)) => Ok(None),
            object => object,
        }
    }

    async fn follow_namespace(&self, name: &Text) {
        let mut watch = Watch::of_one(self.client.clone(), "/api/v1/namespaces", name);
        loop {
            let namespace: Option<Bare> = match watch.next().await {
                Ok(Change::Listed(mut all)) => all.pop(),
                Ok(Change::Applied(namespace)) => Some(namespace),
                Ok(Change::Deleted(_) | Change::Resumed) => continue,
                Err(error) => {
                    let lost = "can't watch a namespace, so new accounts lack --namespace-labels. Let the role list and watch namespaces";
                    self.warn_once(lost, &error);
                    None
                }
            };
            let labels = namespace.map(|it| it.metadata.chosen_labels(&self.namespace_labels));
            self.reports
                .send(ApiReport::Namespace(name.clone(), labels))
                .await
                .ok();
        }
    }

    fn warn_once(&self, lost: &'static str, error: &WatchError) {
        if self
            .warned
            .lock()
            .is_ok_and(|mut warned| warned.insert(lost))
        {
            warn!("{lost}: {}", printable(&error.to_string()));
        }
    }
}
