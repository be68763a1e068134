//! The names of pods and containers, from the log directories and the API server, and those of the
//! host's users, containers and jobs. A source that fails takes no name away.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use super::details::Details;
use super::host::Host;
use super::jobs::Jobs;
use crate::model::{
    ApiPod, ApiQuery, ApiReport, ContainerId, Controller, Moment, Names, PodIdentity, PodName,
    PodSpec, PodUid, SliceDevice, Text, Wanted,
};

/// The longest that anything is held back for a source to answer.
pub const LONGEST_WAIT: Duration = Duration::from_secs(3);
const MAX_PODS: usize = 65_536;
/// Past this, withdrawn devices are forgotten, oldest first.
const MAX_SLICE_DEVICES: usize = 4096;

pub struct KnownPod {
    identity: PodIdentity,
    controller: Option<Controller>,
    /// From the API server.
    pub spec: Option<PodSpec>,
    /// Whether the API server says that it has finished or been deleted.
    pub finished: bool,
    /// Whether the API server says that a container of it has been made.
    pub has_started: bool,
    /// Whether its cgroup is there, once that is known.
    pub cgroup: Option<bool>,
    /// When it was found to have taken another pod's name.
    pub succeeded: Option<Moment>,
    /// By this node's clock where there is a log directory, else by the API server's.
    created: SystemTime,
    /// Whether the API server has it now.
    in_api: bool,
    mirror: bool,
    /// Whether it has held or opened a GPU. Only then are its workload and its namespace asked about.
    is_owner: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Off,
    Untried,
    Up,
    Down,
}

pub struct Directory {
    pods: HashMap<PodUid, KnownPod>,
    newest: HashMap<PodName, PodUid>,
    containers: HashMap<ContainerId, (PodName, Text)>,
    pub slices: Vec<SliceDevice>,
    pub api: Api,
    pub details: Details,
    pub host: Host,
    pub jobs: Jobs,
    /// Whether this is a Kubernetes node, and whether its namespaces' labels are exported.
    pub expects_pods: bool,
    wants_namespaces: bool,
    /// When the latest answered look-up began.
    pub looked: Option<Moment>,
    /// Rises with each change that can alter an identity or an allocation.
    pub revision: u64,
    /// How often a pod found no room.
    pub refused: u64,
}

impl Directory {
    pub fn new(kube_api: bool, expects_pods: bool, wants_namespaces: bool) -> Directory {
        Directory {
            pods: HashMap::new(),
            newest: HashMap::new(),
            containers: HashMap::new(),
            slices: Vec::new(),
            api: if kube_api { Api::Untried } else { Api::Off },
            details: Details::default(),
            host: Host::default(),
            jobs: Jobs::default(),
            expects_pods,
            wants_namespaces,
            looked: None,
            revision: 0,
            refused: 0,
        }
    }

    pub fn pod(&self, uid: &PodUid) -> Option<&KnownPod> {
        self.pods.get(uid)
    }

    /// The pod that the kubelet means by this name.
    pub fn newest(&self, name: &PodName) -> Option<(&PodUid, &KnownPod)> {
        self.pods.get_key_value(self.newest.get(name)?)
    }

    pub fn container(&self, id: &ContainerId) -> Option<&(PodName, Text)> {
        self.containers.get(id)
    }

    pub fn note_owner(&mut self, uid: &PodUid) {
        if let Some(pod) = self.pods.get_mut(uid) {
            pod.is_owner = true;
        }
    }

    /// All that is known of a pod, and whether nothing more is to be expected.
    pub fn identity(&self, pod: &KnownPod) -> (PodIdentity, bool) {
        let mut identity = pod.identity.clone();
        let workload = pod
            .controller
            .as_ref()
            .map(|it| self.details.workloads.get(it));
        let namespace = self
            .namespace_of(pod)
            .map(|it| self.details.namespaces.get(it));
        identity.workload = workload.flatten().cloned().flatten().or(identity.workload);
        identity.namespace_labels = namespace.flatten().cloned().flatten().unwrap_or_default();
        let is_answered = pod.spec.is_some() && workload != Some(None) && namespace != Some(None);
        (
            identity,
            is_answered || matches!(self.api, Api::Off | Api::Down),
        )
    }

    fn namespace_of<'a>(&self, pod: &'a KnownPod) -> Option<&'a Text> {
        let name = pod.identity.name.as_ref().filter(|_| self.wants_namespaces);
        name.map(|name| &name.namespace)
    }

    /// What to ask of the API server, if that has changed.
    pub fn api_query(&mut self) -> Option<ApiQuery> {
        let mut query = ApiQuery::new();
        for pod in self.pods.values() {
            let claims = pod
                .spec
                .iter()
                .filter(|_| !pod.finished)
                .flat_map(|spec| &spec.claims);
            query.extend(
                claims
                    .filter_map(|claim| claim.name.clone())
                    .map(Wanted::Claim),
            );
            if pod.is_owner {
                query.extend(pod.controller.clone().map(Wanted::Workload));
                query.extend(self.namespace_of(pod).cloned().map(Wanted::Namespace));
            }
        }
        self.details.want(query)
    }

    pub fn observe_names(&mut self, mut names: Names, now: Moment) {
        self.looked = Some(names.asked);
        // Newest first, so that pods which are learned of together don't succeed one another.
        names.pods.sort_by_key(|pod| Reverse(pod.created));
        let mut named = Vec::new();
        for logged in names.pods {
            if let Some(pod) = self.enter(&logged.uid, &logged.name, logged.created) {
                pod.created = logged.created;
                named.push((logged.name, logged.uid));
            }
        }
        named
            .into_iter()
            .for_each(|(name, uid)| self.elect(name, uid, now));
        for container in names.containers {
            self.name_container(container.id, container.pod, container.name);
        }
        for (uid, present) in names.cgroups {
            if let Some(pod) = self.pods.get_mut(&uid) {
                self.revision += u64::from(pod.cgroup.replace(present) != Some(present));
            }
        }
    }

    pub fn observe_api(&mut self, report: ApiReport, now: Moment) {
        self.revision += 1;
        match report {
            ApiReport::Pods(pods) => {
                let listed: HashSet<&PodUid> = pods.iter().map(|pod| &pod.uid).collect();
                self.pods
                    .iter_mut()
                    .filter(|(uid, pod)| pod.in_api && !listed.contains(uid))
                    .for_each(|(_, pod)| pod.delete());
                pods.into_iter().for_each(|pod| self.update(pod, now));
            }
            ApiReport::Changed(pod) => self.update(*pod, now),
            ApiReport::Deleted(uid) => self
                .pods
                .get_mut(&uid)
                .into_iter()
                .for_each(KnownPod::delete),
            ApiReport::Slices(mut slices) => {
                // A kubelet that restarts withdraws its node's slices, and the claims on them go on.
                let key = |it: &SliceDevice| [&it.driver, &it.pool, &it.name].map(Text::clone);
                let listed: HashSet<_> = slices.iter().map(key).collect();
                slices.extend(
                    self.slices
                        .drain(..)
                        .filter(|old| !listed.contains(&key(old))),
                );
                slices.truncate(listed.len().max(MAX_SLICE_DEVICES));
                self.slices = slices;
            }
            ApiReport::Up(up) => self.api = if up { Api::Up } else { Api::Down },
            answer => self.details.observe(answer),
        }
    }

    fn update(&mut self, reported: ApiPod, now: Moment) {
        let Some(pod) = self.enter(&reported.uid, &reported.name, reported.created) else {
            return;
        };
        pod.has_started = !reported.container_ids.is_empty();
        pod.identity.controllers = reported.controllers;
        pod.identity.labels = reported.exported_labels;
        (pod.identity.workload, pod.controller) = (Some(reported.workload), reported.controller);
        (pod.spec, pod.finished, pod.in_api, pod.mirror) = (
            Some(reported.spec),
            reported.finished,
            true,
            reported.mirror,
        );
        for (id, container) in reported.container_ids {
            self.name_container(id, reported.name.clone(), container);
        }
        self.elect(reported.name, reported.uid, now);
    }

    /// `None` if there is no room, or if the UID is another pod's.
    fn enter(
        &mut self,
        uid: &PodUid,
        name: &PodName,
        created: SystemTime,
    ) -> Option<&mut KnownPod> {
        if !self.pods.contains_key(uid) {
            if self.pods.len() >= MAX_PODS {
                self.refused += 1;
                return None;
            }
            let identity = PodIdentity {
                name: Some(name.clone()),
                uid: Some(uid.clone()),
                ..PodIdentity::default()
            };
            let pod = KnownPod {
                identity,
                spec: None,
                finished: false,
                has_started: false,
                cgroup: None,
                succeeded: None,
                created,
                in_api: false,
                mirror: false,
                controller: None,
                is_owner: false,
            };
            self.pods.insert(uid.clone(), pod);
            self.revision += 1;
        }
        self.pods
            .get_mut(uid)
            .filter(|pod| pod.identity.name.as_ref() == Some(name))
    }

    /// Makes `uid` the newest of its name, if it is. The API server has one pod of a name at a time, so
    /// while it is watched it decides, and no clocks are compared.
    fn elect(&mut self, name: PodName, uid: PodUid, now: Moment) {
        let rank = |uid: &PodUid| {
            self.pods
                .get(uid)
                .map(|pod| (pod.in_api && self.api != Api::Down, pod.created))
        };
        if self
            .newest
            .get(&name)
            .is_none_or(|old| rank(&uid) > rank(old))
        {
            let replaced = self.newest.insert(name, uid.clone());
            if let Some(pod) = self.pods.get_mut(&uid) {
                pod.succeeded = replaced.map(|_| now);
            }
            self.revision += 1;
        }
    }

    fn name_container(&mut self, id: ContainerId, pod: PodName, name: Text) {
        self.containers.entry(id).or_insert_with(|| {
            self.revision += 1;
            (pod, name)
        });
    }

    /// Forgets all but what the API server has, and what is named here.
    pub fn forget(
        &mut self,
        uids: &HashSet<&PodUid>,
        names: &HashSet<&PodName>,
        containers: &HashSet<&ContainerId>,
    ) {
        let mut wanted = names.clone();
        wanted.extend(
            containers
                .iter()
                .filter_map(|id| Some(&self.containers.get(id)?.0)),
        );
        let newest: HashSet<&PodUid> = wanted
            .iter()
            .filter_map(|name| self.newest.get(name))
            .collect();
        self.pods
            .retain(|uid, pod| pod.in_api || uids.contains(uid) || newest.contains(uid));
        self.newest.retain(|_, uid| self.pods.contains_key(uid));
        let in_api = |name: &PodName| {
            self.newest
                .get(name)
                .and_then(|uid| self.pods.get(uid))
                .is_some_and(|pod| pod.in_api)
        };
        // The API server reports a new ID at each restart of a container, and the log links can name any that is dropped.
        let crowded = self.containers.len() > containers.len() + 8 * self.pods.len();
        self.containers
            .retain(|id, (pod, _)| containers.contains(id) || (in_api(pod) && !crowded));
        self.pods.shrink_to_fit();
        self.newest.shrink_to_fit();
        self.containers.shrink_to_fit();
    }
}

impl KnownPod {
    fn delete(&mut self) {
        self.in_api = false;
        self.finished |= !self.mirror;
    }
}
