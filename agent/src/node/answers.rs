//! The last good answer of the kubelet, and who holds what by it and by Slurm's prolog.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::allocation::{self, Answer, Fault, Listing, PodView, Resolution, Resources, Use};
use super::devices::Devices;
use super::directory::{Api, Directory, LONGEST_WAIT};
use crate::model::{Device, DeviceId, Moment, NameQuery, PodName, PodUid};

/// How long a kubelet that has just started may take to learn of its pods.
const RESYNC: Duration = Duration::from_secs(30);
/// Devices that one pod is remembered to have used.
const MAX_USES: usize = 64;

/// When the last good answer was asked for, and when it arrived.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub asked: Moment,
    pub arrived: Moment,
}

pub struct Answers {
    pub listing: Listing,
    pub resolution: Resolution,
    pub exchange: Option<Exchange>,
    /// Whether the kubelet answered when last asked. `None` until then.
    pub up: Option<bool>,
    pub malformed: u64,
    pub advertised: Resources,
    /// Pods of an earlier answer that still run though the kubelet leaves them out, with when that answer was asked for.
    carried: BTreeMap<PodName, Moment>,
    /// Whether a listed name has passed to a new pod since the kubelet was asked.
    pub outdated: bool,
    /// Whether that has been logged.
    is_carrying: bool,
    connected: Moment,
    started: Moment,
    uses: HashMap<PodUid, Vec<Use>>,
    /// The directory's revision that `resolution` stands on. `None` when anything else has changed.
    resolved: Option<u64>,
    faults: BTreeSet<(PodName, String)>,
    pub new_faults: Vec<Fault>,
    /// The GPUs whose missing size has been logged.
    sizeless: BTreeSet<DeviceId>,
}

impl Answers {
    pub fn new(now: Moment) -> Answers {
        Answers {
            listing: Listing::new(),
            resolution: Resolution::default(),
            exchange: None,
            up: None,
            malformed: 0,
            advertised: Resources::new(),
            carried: BTreeMap::new(),
            outdated: false,
            is_carrying: false,
            connected: now,
            started: now,
            uses: HashMap::new(),
            resolved: None,
            faults: BTreeSet::new(),
            new_faults: Vec::new(),
            sizeless: BTreeSet::new(),
        }
    }

    pub fn observe(
        &mut self,
        answer: Option<Answer>,
        now: Moment,
        directory: &Directory,
        node: &str,
        works: impl Fn(&PodUid) -> bool,
    ) -> Option<String> {
        if self.up.replace(answer.is_some()) != Some(answer.is_some()) {
            self.invalidate();
        }
        let Answer {
            asked,
            reconnected,
            mut pods,
            advertised,
        } = answer?;
        if reconnected {
            self.connected = now;
        }
        // A kubelet serves its socket before it has heard from the API server, and until then lists no pods,
        // or only static ones. A pod whose cgroup is still there has not ended.
        let is_static = |pod: &PodName| {
            pod.name
                .strip_suffix(node)
                .is_some_and(|name| name.ends_with('-'))
        };
        let resyncing = pods.keys().all(is_static)
            || directory.api == Api::Down
            || now.since(self.connected) < RESYNC;
        // Whatever the kubelet's reason, a pod that is at work on a GPU has not ended either.
        let runs = |name: &PodName| {
            let newest = directory.newest(name);
            newest.is_some_and(|(uid, pod)| pod.cgroup == Some(true) && (resyncing || works(uid)))
        };
        let missing = self
            .listing
            .keys()
            .filter(|name| !pods.contains_key(name) && runs(name));
        let carried: BTreeMap<PodName, Moment> = missing
            .map(|name| (name.clone(), self.listed_at(name)))
            .collect();
        // By the second answer the cgroups have been looked at again, so this is no pod that has just ended.
        let lasting = carried
            .keys()
            .filter(|name| self.carried.contains_key(name))
            .count();
        let is_news = !std::mem::replace(&mut self.is_carrying, lasting > 0) && lasting > 0;
        self.carried = carried;
        pods.extend(
            self.carried
                .keys()
                .filter_map(|name| Some((name.clone(), self.listing.get(name)?.clone()))),
        );
        if pods != self.listing || self.outdated {
            self.listing = pods;
            self.invalidate();
        }
        if let Some(advertised) = advertised {
            allocation::readvertise(&mut self.advertised, advertised, &self.listing);
            self.invalidate();
        }
        self.exchange = Some(Exchange {
            asked,
            arrived: now,
        });
        is_news.then(|| format!(
            "the kubelet's list lacks {lasting} of the pods whose cgroups are still there. They are billed \
             on as they were last listed, until their cgroups go. Check the kubelet"
        ))
    }

    /// When the latest answer that listed this pod was asked for.
    fn listed_at(&self, name: &PodName) -> Moment {
        let latest = self.exchange.map(|exchange| exchange.asked);
        self.carried
            .get(name)
            .copied()
            .or(latest)
            .unwrap_or_default()
    }

    pub fn invalidate(&mut self) {
        self.resolved = None;
    }

    /// Works out the resolution again if they may have changed, and says whether it did.
    pub fn resolve(&mut self, devices: &Devices, directory: &Directory, now: Moment) -> bool {
        // Before the other sources have been tried, a GPU would lack its model and a token its annotation.
        let early = devices.up.is_none()
            || (directory.api == Api::Untried && now.since(self.started) < LONGEST_WAIT);
        if early || self.resolved.replace(directory.revision) == Some(directory.revision) {
            return false;
        }
        self.uses.retain(|uid, _| directory.pod(uid).is_some());
        // What the kubelet said before a name changed hands may be about the earlier pod.
        let is_outdated = |name: &PodName| {
            directory
                .newest(name)
                .is_some_and(|(_, pod)| pod.succeeded.is_some_and(|at| at > self.listed_at(name)))
        };
        let outdated = self.listing.keys().any(is_outdated);
        let pods = self
            .listing
            .iter()
            .filter(|(name, _)| !is_outdated(name))
            .filter_map(|(name, listed)| {
                let (uid, known) = directory.newest(name).unzip();
                // Some kubelets go on listing a finished pod with its devices.
                let ended = known.is_some_and(|pod| pod.finished || pod.cgroup == Some(false));
                let uses = uid
                    .and_then(|uid| self.uses.get(uid))
                    .map_or(&[][..], Vec::as_slice);
                (!ended).then(|| PodView {
                    name,
                    listed,
                    spec: known.and_then(|pod| pod.spec.as_ref()),
                    uses,
                })
            });
        let node = allocation::Node {
            devices: &devices.inventory,
            advertised: &self.advertised,
            slices: &directory.slices,
            claims: &directory.details.claims,
        };
        self.resolution = allocation::resolve(&node, pods, directory.jobs.running());
        self.outdated = outdated;
        self.note_faults();
        true
    }

    /// A fault is news once for as long as its pod is listed.
    fn note_faults(&mut self) {
        self.faults
            .retain(|(pod, _)| self.listing.contains_key(pod));
        for fault in self.resolution.pods.values().flat_map(|pod| &pod.faults) {
            if self
                .faults
                .insert((fault.pod.clone(), fault.subject.clone()))
            {
                self.malformed += 1;
                self.new_faults.push(fault.clone());
            }
        }
    }

    /// One for each GPU on which an amount of memory can't be turned into a share.
    pub fn size_warnings(&mut self) -> Vec<String> {
        let gpus = self.resolution.pods.values().flat_map(|pod| &pod.sizeless);
        let new = gpus.filter(|gpu| self.sizeless.insert(DeviceId::clone(gpu)));
        new.map(|gpu| format!(
            "NVML doesn't tell the memory size of {gpu}, so the sizes in pods' annotations can't be used. Each pod is billed \
             for its tokens, or where it has none, the pod that reserves the GPU is billed for all of it"
        )).collect()
    }

    /// Remembers which device a pod uses, for tokens that don't say.
    pub fn note_use(&mut self, uid: &PodUid, seen: Use) {
        let uses = self.uses.entry(uid.clone()).or_default();
        if !uses.contains(&seen) && uses.len() < MAX_USES {
            uses.push(seen);
            self.invalidate();
        }
    }

    pub fn allocated_devices(&self) -> impl Iterator<Item = &Arc<Device>> {
        self.resolution
            .pods
            .values()
            .flat_map(|pod| &pod.allocations)
            .map(|allocation| &allocation.device)
    }

    pub fn add_to_query(&self, query: &mut NameQuery, directory: &Directory) {
        // A pod that has ended by the directory's word may have a successor which only its log directory shows.
        let holds = |name: &&PodName| {
            self.resolution
                .pods
                .get(name)
                .is_none_or(|pod| !pod.allocations.is_empty())
        };
        for name in self.listing.keys().filter(holds) {
            query.names.insert(name.clone());
            query.holders.insert(name.clone());
            query
                .cgroups
                .extend(directory.newest(name).map(|(uid, _)| uid.clone()));
        }
    }
}
