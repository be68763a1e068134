//! The node's tables, and the only code that changes them.

use std::sync::Arc;
use std::time::Duration;

use super::allocation::{Answer, Use};
use super::answers::Answers;
use super::devices::Devices;
use super::directory::Directory;
use super::holders::Holders;
use super::identity::Origin;
use super::occupancy::{Change, Occupancies, Occupancy};
use super::owners::Owners;
use super::processes::Processes;
use super::rebinds::Rebinds;
use crate::model::{
    AccountKey, ApiReport, Coverage, Device, DeviceId, DeviceKey, DeviceNode, Exemption, HostNames,
    Moment, Names, Owner, OwnerKey, PodUid, ProcessId, ProcessReport, RING, Requests, SlurmReport,
    Text,
};

/// How often the tables of processes, owners and names are cleared of what has gone.
const SWEEP: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: Text,
    pub sample_interval: Duration,
    /// How much time the figures of `ps` and `top` cover.
    pub look_back: Duration,
    /// Whether this is known to be a Kubernetes node before a kubelet has answered.
    pub expects_kubelet: bool,
    pub kube_api: bool,
    pub exports_namespace_labels: bool,
    pub exemptions: Vec<Exemption>,
}

/// What the node has to tell after a review.
#[derive(Default)]
pub struct News {
    pub changes: Vec<Change>,
    /// The owners who have just been found to use a device without asking, each with a process that shows it.
    pub accused: Vec<(AccountKey, ProcessId)>,
    /// The jobs that have just been found to hold a device, each with the time since which it has held it.
    pub late: Vec<(AccountKey, Moment)>,
    /// Whether an owner may have come to hold a device, or got its names.
    pub has_new_holder: bool,
    pub requests: Requests,
    pub warnings: Vec<String>,
}

pub struct Node {
    pub(super) settings: Settings,
    pub(crate) devices: Devices,
    pub(crate) processes: Processes,
    pub(crate) directory: Directory,
    pub(crate) owners: Owners,
    pub(crate) answers: Answers,
    pub(crate) holders: Holders,
    pub(crate) occupancies: Occupancies,
    pub(super) rebinds: Rebinds,
    pub(super) refused_processes: u64,
    swept: Moment,
    pub(super) news: News,
}

impl Node {
    pub fn new(settings: Settings, salt: u128, now: Moment) -> Node {
        Node {
            devices: Devices::new(settings.sample_interval),
            processes: Processes::default(),
            directory: Directory::new(
                settings.kube_api,
                settings.expects_kubelet,
                settings.exports_namespace_labels,
            ),
            owners: Owners::new(salt),
            answers: Answers::new(now),
            holders: Holders::default(),
            occupancies: Occupancies::default(),
            rebinds: Rebinds::default(),
            refused_processes: 0,
            swept: now,
            news: News::default(),
            settings,
        }
    }

    pub fn observe_process(&mut self, report: ProcessReport, now: Moment) {
        match report {
            ProcessReport::Seen { process, .. } if !self.processes.has_room(process) => {
                self.refused_processes += 1
            }
            ProcessReport::Seen {
                process,
                name,
                cgroup,
            } => {
                let (origin, is_new) = self.owners.admit(Origin::Cgroup(cgroup), now);
                self.processes.see(process, name, origin, now);
                self.news.requests.ask_kubelet |= is_new;
                self.news.requests.look_up_names |= is_new;
            }
            ProcessReport::Opened { process, node } => self.processes.open(process, node, now),
            ProcessReport::Holds { process, nodes } => self.processes.hold(process, nodes),
            ProcessReport::Exited { process, at } => self.processes.exit(process, at, now),
        }
    }

    /// `None` is a failure. Exits up to the answer's arrival must have been observed first.
    pub fn observe_kubelet(&mut self, answer: Option<Answer>, now: Moment) {
        self.directory.expects_pods |= answer.is_some();
        let works = |uid: &PodUid| {
            let mut working = self
                .occupancies
                .all
                .values()
                .filter(|it| it.processes.keys().any(|id| self.processes.is_alive(*id)));
            working.any(|it| {
                it.owner
                    .as_ref()
                    .and_then(|owner| owner.pod()?.uid.as_ref())
                    == Some(uid)
            })
        };
        self.news.warnings.extend(self.answers.observe(
            answer,
            now,
            &self.directory,
            &self.settings.name,
            works,
        ));
        self.news.requests.look_up_names = true;
    }

    pub fn observe_names(&mut self, names: Names, now: Moment) {
        self.directory.observe_names(names, now);
    }

    pub fn observe_host(&mut self, names: HostNames) {
        self.directory.revision += u64::from(self.directory.host.observe(names));
    }

    pub fn observe_slurm(&mut self, report: SlurmReport, now: Moment) {
        self.directory.jobs.observe(report, now);
        self.directory.revision += 1;
    }

    pub fn observe_api(&mut self, report: ApiReport, now: Moment) {
        self.directory.observe_api(report, now);
    }

    pub fn observe_inventory(&mut self, inventory: Vec<Device>, now: Moment) {
        self.devices.take_inventory(inventory);
        self.devices.sync(self.answers.allocated_devices(), now);
        self.answers.invalidate();
    }

    pub fn observe_driver(&mut self, is_up: bool) {
        self.devices.set_up(is_up);
        self.answers.invalidate();
    }

    pub fn observe_opening(&mut self, is_opening: bool) {
        self.devices.is_opening = is_opening;
    }

    /// The agent has not run for a while, so its silent sources are not at fault, and their news is old.
    pub fn observe_stall(&mut self, now: Moment) {
        for state in self.devices.states.values_mut() {
            state.silent_since = now;
        }
        self.news.requests.ask_kubelet = true;
        self.news.requests.look_up_names = true;
    }

    pub fn observe_failure(&mut self, gpu: &DeviceId) {
        self.devices.fail(gpu);
    }

    pub(super) fn enter(&mut self, key: AccountKey, now: Moment) -> &mut Occupancy {
        self.occupancies
            .enter(key, || self.owners.labels(key.owner).cloned(), now)
    }

    /// Brings allocations, names and presence up to date. With no `hold_back`, every owner gets the
    /// names that are known now.
    pub fn review(&mut self, now: Moment, hold_back: Option<Duration>) -> News {
        self.follow_use();
        let resolved = self.answers.resolve(&self.devices, &self.directory, now);
        if resolved {
            self.devices.sync(self.answers.allocated_devices(), now);
            self.news.requests.look_up_names |= self.holders.list(
                &self.answers.resolution,
                |id| self.devices.key(id),
                &mut self.owners,
                now,
            );
            self.news.warnings.extend(self.holders.find_overlaps());
            self.news.warnings.extend(self.answers.size_warnings());
            self.news.requests.ask_kubelet |=
                self.answers.outdated && self.answers.up == Some(true);
        }
        let naming = self
            .owners
            .name_origins(&mut self.directory, now, hold_back);
        if !naming.named.is_empty() {
            self.news.has_new_holder = true;
            let labelled = |key: &OwnerKey| Some((*key, self.owners.labels(*key)?.clone()));
            self.occupancies
                .rename(|waiting| naming.named.get(&waiting).and_then(labelled));
        }
        if resolved || naming.changed {
            self.apply_allocations(now);
        }
        self.rebinds
            .review(&self.directory, &self.devices.inventory, now);
        self.label_jobs_in_pods();
        self.count_vms(now);
        self.occupancies.check_presence(
            &self.devices,
            &self.processes,
            &self.owners,
            &self.holders,
            now,
        );
        let is_due = now.since(self.swept) >= SWEEP;
        if is_due {
            self.sweep(now);
        }
        if self.settings.kube_api
            && (resolved || naming.changed || is_due || self.owners.any_waiting())
            && let Some(query) = self.directory.api_query()
        {
            self.news.requests.ask_api = Some(query);
        }
        self.judge_owners(now);
        self.end_absent(now);
        self.news.warnings.extend(self.answers.new_faults.drain(..).map(|fault| {
            format!("{fault}. It is ignored: the pod is billed for the device IDs that can be read, and is never called unrequested")
        }));
        self.news.changes = std::mem::take(&mut self.occupancies.changes);
        std::mem::take(&mut self.news)
    }

    /// Tells the allocators what the pods whose IDs name no GPU are using.
    fn follow_use(&mut self) {
        if !self
            .answers
            .resolution
            .pods
            .values()
            .any(|pod| pod.follows_use)
        {
            return;
        }
        for (key, occupancy) in self
            .occupancies
            .all
            .iter()
            .filter(|(_, it)| it.is_using || it.contexts > 0)
        {
            if let Some(Owner::Pod { pod, container, .. }) = occupancy.owner.as_deref()
                && let Some((name, uid)) = pod.name.as_ref().zip(pod.uid.as_ref())
                && self
                    .answers
                    .resolution
                    .pods
                    .get(name)
                    .is_some_and(|pod| pod.follows_use)
                && let Some(state) = self.devices.states.get(&key.device)
            {
                self.answers.note_use(
                    uid,
                    Use {
                        container: container.clone(),
                        device: state.device.id.clone(),
                    },
                );
            }
        }
    }

    fn apply_allocations(&mut self, now: Moment) {
        for occupancy in self.occupancies.all.values_mut() {
            if let Some(allocation) = occupancy.allocation.take() {
                (occupancy.last_allocation, occupancy.active) = (Some(allocation), now);
            }
        }
        for held in &self.holders.all {
            let key = held.device.account(self.owners.key(held.origin));
            let since = self.waited_since(held);
            let occupancy =
                self.occupancies
                    .enter(key, || self.owners.labels(key.owner).cloned(), now);
            self.news.has_new_holder |= occupancy.held_since.is_none();
            occupancy.job_began = held
                .job
                .as_ref()
                .and_then(|id| self.directory.jobs.began(id));
            self.news.late.extend(since.map(|since| (key, since)));
            occupancy.held_since.get_or_insert(since.unwrap_or(now));
            occupancy.had_limit |= held.allocation.memory_limit.is_some();
            occupancy.allocation = Some(held.allocation.clone());
        }
        let entered = &self.answers.resolution.jobs;
        (self.directory.jobs.waiting).retain(|id, _| !entered.contains_key(id));
    }

    /// A job's records carry the sharing mode and the resource of the pod around it.
    fn label_jobs_in_pods(&mut self) {
        for (key, occupancy) in &mut self.occupancies.all {
            if let Some(Owner::Pod {
                pod, job: Some(_), ..
            }) = occupancy.owner.as_deref()
                && occupancy.last_allocation.is_none()
                && let Some(state) = self.devices.states.get(&key.device)
                && let Some(held) = pod
                    .name
                    .as_ref()
                    .and_then(|name| self.answers.resolution.pods.get(name))
            {
                occupancy.last_allocation = held
                    .allocations
                    .iter()
                    .find(|it| it.covers(&state.device))
                    .cloned();
            }
        }
    }

    /// A VM's process counts for the pod that holds the device: under Kata it runs outside the pod's cgroup.
    fn count_vms(&mut self, now: Moment) {
        let states = self
            .devices
            .states
            .iter()
            .filter(|(_, it)| it.device.vfio.is_some() && it.retired.is_none());
        for device in states.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.occupancies
                .all
                .range_mut(device.accounts())
                .for_each(|(_, it)| it.contexts = 0);
            if let processes @ 1.. = self.vfio_openers(device).count() as u64 {
                let occupancy = self.enter(device.account(self.vm_on(device)), now);
                (occupancy.contexts, occupancy.active) = (processes, now);
            }
        }
    }

    /// Ends the presence of owners who have been gone for so long that no more of their ticks can come.
    fn end_absent(&mut self, now: Moment) {
        self.occupancies.end(|key, occupancy| {
            let state = self
                .devices
                .states
                .get(&key.device)
                .filter(|state| state.retired.is_none());
            let is_over = state.is_none_or(|state| {
                let wait = match state.coverage(now) {
                    Coverage::Awaited => Duration::MAX,
                    // If the GPU comes back soon, its ring still has the owner's last seconds.
                    Coverage::Interrupted => RING.max(state.grace()),
                    Coverage::Measured | Coverage::Unmeasured => state.grace(),
                };
                key.owner.is_real() && now.since(occupancy.active) > wait
            });
            is_over && occupancy.owner.is_some()
        });
    }

    fn sweep(&mut self, now: Moment) {
        self.swept = now;
        self.processes.forget(now, self.settings.sample_interval);
        for occupancy in self.occupancies.all.values_mut() {
            occupancy
                .processes
                .retain(|id, _| self.processes.get(*id).is_some());
        }
        let mut in_use = self.holders.listed.clone();
        in_use.extend(self.processes.iter().map(|(_, process)| process.origin));
        let present = self.occupancies.all.keys().map(|key| key.owner);
        self.owners.forget(
            &in_use,
            present,
            self.answers.listing.keys(),
            &mut self.directory,
        );
        self.holders.all.shrink_to_fit();
        self.holders.listed.shrink_to_fit();
    }

    pub fn forget_device(&mut self, device: DeviceKey) {
        self.devices.states.remove(&device);
    }

    pub fn occupancies(&self) -> impl Iterator<Item = (AccountKey, &Occupancy)> {
        self.occupancies
            .all
            .iter()
            .map(|(key, occupancy)| (*key, occupancy))
    }

    pub fn device(&self, key: DeviceKey) -> Option<&Arc<Device>> {
        self.devices.states.get(&key).map(|state| &state.device)
    }

    /// Who has a vGPU or a passed-through GPU: the pod that holds it, or else whoever has it open.
    pub(crate) fn vm_on(&self, device: DeviceKey) -> OwnerKey {
        let opener = || {
            self.vfio_openers(device)
                .find_map(|id| Some(self.processes.get(id)?.origin))
        };
        self.owners.key(
            self.holders
                .on(device)
                .first()
                .map(|held| held.origin)
                .or_else(opener),
        )
    }

    /// The live processes that have a device's vfio nodes open.
    pub(crate) fn vfio_openers(&self, device: DeviceKey) -> impl Iterator<Item = ProcessId> {
        let vfio = self.device(device).and_then(|device| device.vfio.as_ref());
        vfio.into_iter().flat_map(|vfio| {
            let has_open = |nodes: &[DeviceNode]| {
                vfio.nodes
                    .iter()
                    .any(|it| nodes.contains(&DeviceNode::Vfio(*it)))
            };
            self.processes
                .iter()
                .filter(move |(_, it)| it.is_alive() && has_open(&it.nodes))
                .map(|(id, _)| id)
        })
    }
}
