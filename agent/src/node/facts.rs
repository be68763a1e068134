//! The node's tables, and the only code that changes them.

use std::sync::Arc;
use std::time::Duration;

use super::allocation::{Answer, Fault, Use};
use super::answers::Answers;
use super::devices::Devices;
use super::directory::Directory;
use super::holders::Holders;
use super::identity::Origin;
use super::occupancy::{Change, Occupancies, Occupancy};
use super::owners::Owners;
use super::processes::Processes;
use super::rebinds::Rebinds;
use super::sharers::Sharers;
use crate::model::{
    AccountKey, Activity, AllocationState, ApiQuery, ApiReport, Attribution, Coverage, Device,
    DeviceId, DeviceKey, DeviceKind, DeviceNode, Exemption, HostNames, Moment, Names, Owner,
    OwnerKey, PodUid, Posting, ProcessId, ProcessReport, Sample, SlurmReport, Text,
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

/// What the node would like its sources to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requests {
    pub ask_kubelet: bool,
    pub look_up_names: bool,
    pub ask_api: Option<ApiQuery>,
}

pub struct Node {
    pub(super) settings: Settings,
    pub(super) devices: Devices,
    pub(super) processes: Processes,
    pub(super) directory: Directory,
    pub(super) owners: Owners,
    pub(super) answers: Answers,
    pub(super) holders: Holders,
    pub(super) occupancies: Occupancies,
    pub(super) rebinds: Rebinds,
    pub(super) refused_processes: u64,
    has_new_holders: bool,
    swept: Moment,
    requests: Requests,
    warnings: Vec<String>,
}

impl Node {
    pub fn new(settings: Settings, now: Moment) -> Node {
        Node {
            devices: Devices::new(settings.sample_interval),
            processes: Processes::default(),
            directory: Directory::new(
                settings.kube_api,
                settings.expects_kubelet,
                settings.exports_namespace_labels,
            ),
            owners: Owners::new(),
            answers: Answers::new(now),
            holders: Holders::default(),
            occupancies: Occupancies::default(),
            rebinds: Rebinds::default(),
            refused_processes: 0,
            has_new_holders: false,
            swept: now,
            requests: Requests::default(),
            warnings: Vec::new(),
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
                self.requests.ask_kubelet |= is_new;
                self.requests.look_up_names |= is_new;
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
        self.warnings.extend(self.answers.observe(
            answer,
            now,
            &self.directory,
            &self.settings.name,
            works,
        ));
        self.requests.look_up_names = true;
    }

    pub fn observe_names(&mut self, names: Names, now: Moment) {
        self.directory.observe_names(names, now);
    }

    pub fn observe_host(&mut self, names: HostNames) {
        self.directory.revision += u64::from(self.directory.host.observe(names));
    }

    pub fn observe_slurm(&mut self, report: SlurmReport) {
        self.directory.jobs.observe(report);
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
        self.requests.ask_kubelet = true;
        self.requests.look_up_names = true;
    }

    pub fn observe_failure(&mut self, gpu: &DeviceId) {
        self.devices.fail(gpu);
    }

    /// Takes what a sample says of the physical GPU. Its activities follow one by one.
    pub fn observe_gpu(&mut self, sample: &Sample, now: Moment) -> Option<DeviceKey> {
        let (gpu, state) = self.devices.get_mut(&sample.gpu)?;
        state.note_sample(sample.at, sample.period, now);
        (state.is_metered, state.sensors, state.activity) =
            (sample.energy.is_some(), sample.sensors, None);
        for owner in [OwnerKey::IDLE, OwnerKey::UNATTRIBUTED]
            .into_iter()
            .filter(|_| sample.energy.is_some())
        {
            self.enter(gpu.account(owner), now);
        }
        Some(gpu)
    }

    /// Takes a device's contexts. Returns its key, and who shared it at any time in the window.
    pub fn observe_activity(
        &mut self,
        activity: Activity,
        sample: &Sample,
        now: Moment,
    ) -> Option<(DeviceKey, Sharers)> {
        let device = self.devices.key(&activity.device)?;
        let state = self.devices.states.get(&device)?;
        // A divided GPU's own activity only says that its parts are unknown.
        if state.device.kind == DeviceKind::Divided {
            return None;
        }
        let is_vgpu = state.device.kind == DeviceKind::Vgpu;
        let has_ticked = activity
            .window
            .as_ref()
            .is_none_or(|window| !window.length.is_zero());
        let mut sharers = Sharers::find(
            &state.sharers,
            &activity,
            sample.at,
            &self.processes,
            &self.owners,
            self.holders.on(device),
        );
        for (_, occupancy) in self.occupancies.all.range_mut(device.accounts()) {
            let was_using = occupancy.is_using;
            occupancy.clear_sample();
            occupancy.is_using = was_using && !has_ticked;
        }
        self.enter(device.account(OwnerKey::UNATTRIBUTED), now);
        for (context, (_, origin)) in activity.contexts.iter().flatten().zip(&sharers.contexts) {
            let process = self.processes.at(context.pid, sample.at).map(|(id, _)| id);
            let is_using = context.memory > Some(0) && !sharers.mps_servers.contains(&context.pid);
            let occupancy = self.enter(device.account(self.owners.key(*origin)), now);
            occupancy.contexts += 1;
            occupancy.memory = occupancy
                .memory
                .zip(context.memory)
                .map(|(sum, bytes)| sum.saturating_add(bytes));
            occupancy.is_using |= is_using;
            (occupancy.used, occupancy.active) =
                (Some(now).filter(|_| is_using).or(occupancy.used), now);
            process
                .into_iter()
                .for_each(|process| occupancy.add_process(process, is_using));
        }
        if is_vgpu {
            self.enter(device.account(self.vm_on(device)), now).memory = activity.memory_used;
        }

        let has_holder = self.holders.sole(device).is_some();
        let state = self.devices.states.get_mut(&device)?;
        state.note_sample(sample.at, sample.period, now);
        let has_evidence = is_vgpu || has_holder || activity.contexts.is_some();
        state.is_conclusive = activity
            .window
            .as_ref()
            .is_some_and(|it| has_evidence || it.processes.is_some());
        if let Some(window) = activity.window.as_ref().filter(|_| has_ticked) {
            state.ticked = Some(sample.at);
            state.note_window(window.clone(), self.settings.look_back);
        }
        // Whoever left during the window had a part in it too.
        let present = sharers.clone();
        sharers.join(&state.sharers);
        (state.sharers, state.activity) = (
            if has_ticked { present } else { sharers.clone() },
            Some(activity),
        );
        Some((device, sharers))
    }

    /// Notes who was found to have worked.
    pub fn note_work(&mut self, postings: &[Posting], now: Moment) {
        // Once process samples explain the work again, an owner who has none is known to be idle.
        if postings.iter().any(|it| it.witness.is_some()) {
            for posting in postings {
                let occupancy = self.occupancies.all.get_mut(&posting.account);
                occupancy
                    .into_iter()
                    .for_each(|it| it.is_apportioned = false);
            }
        }
        let is_news = |it: &&Posting| it.amount > 0 || it.attribution == Attribution::Apportioned;
        for posting in postings.iter().filter(is_news) {
            let occupancy = self.enter(posting.account, now);
            occupancy.is_apportioned = posting.attribution == Attribution::Apportioned;
            if posting.amount > 0 {
                occupancy.active = now;
            }
            if let Some(process) = posting.witness {
                occupancy.add_process(process, true);
                (occupancy.is_using, occupancy.used) = (true, Some(now));
            }
            let state = self.devices.states.get(&posting.account.device);
            if let Some(state) = state.filter(|_| posting.amount > 0) {
                self.occupancies.note_work(posting, state);
            }
        }
    }

    /// Gives the account that takes the postings of one for which there is no room, and keeps it open.
    /// That is its user's or namespace's, or else `unattributed`.
    pub fn stand_in(&mut self, key: AccountKey, may_fold: bool, now: Moment) -> AccountKey {
        let owner = self.owners.labels(key.owner).filter(|_| may_fold);
        let owner = match owner.map(|owner| owner.folded()) {
            Some(folded) => self.owners.key_of(folded),
            None => OwnerKey::UNATTRIBUTED,
        };
        self.keep_open(key.device.account(owner), now);
        key.device.account(owner)
    }

    pub fn keep_open(&mut self, key: AccountKey, now: Moment) {
        self.enter(key, now).active = now;
    }

    fn enter(&mut self, key: AccountKey, now: Moment) -> &mut Occupancy {
        self.occupancies
            .enter(key, || self.owners.labels(key.owner).cloned(), now)
    }

    /// Brings allocations, names and presence up to date. With no `hold_back`, every owner gets the
    /// names that are known now.
    pub fn review(&mut self, now: Moment, hold_back: Option<Duration>) {
        self.follow_use();
        let resolved = self.answers.resolve(&self.devices, &self.directory, now);
        if resolved {
            self.devices.sync(self.answers.allocated_devices(), now);
            self.requests.look_up_names |= self.holders.list(
                &self.answers.resolution,
                |id| self.devices.key(id),
                &mut self.owners,
                now,
            );
            self.warnings.extend(self.holders.find_overlaps());
            self.warnings.extend(self.answers.size_warnings());
            self.requests.ask_kubelet |= self.answers.outdated && self.answers.up == Some(true);
        }
        let settled = self.owners.settle(&mut self.directory, now, hold_back);
        if !settled.named.is_empty() {
            self.has_new_holders = true;
            let labelled = |key: &OwnerKey| Some((*key, self.owners.labels(*key)?.clone()));
            self.occupancies
                .rename(|waiting| settled.named.get(&waiting).and_then(labelled));
        }
        if resolved || settled.changed {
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
            && (resolved || settled.changed || is_due || self.owners.any_waiting())
            && let Some(query) = self.directory.api_query()
        {
            self.requests.ask_api = Some(query);
        }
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
            let occupancy =
                self.occupancies
                    .enter(key, || self.owners.labels(key.owner).cloned(), now);
            self.has_new_holders |= occupancy.held_since.is_none();
            occupancy.held_since.get_or_insert(now);
            occupancy.had_limit |= held.allocation.memory_limit.is_some();
            occupancy.allocation = Some(held.allocation.clone());
        }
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

    pub fn set_state(&mut self, key: AccountKey, state: AllocationState, is_using: bool) {
        if let Some(occupancy) = self.occupancies.all.get_mut(&key) {
            occupancy.state = state;
            if state == AllocationState::Allocated || !is_using {
                occupancy
                    .processes
                    .values_mut()
                    .for_each(|is_marked| *is_marked = false);
            }
        }
    }

    /// Ends the presence of owners who have been gone for so long that no more of their ticks can come.
    pub fn end_absent(&mut self, now: Moment) {
        self.occupancies.end(|key, occupancy| {
            let state = self
                .devices
                .states
                .get(&key.device)
                .filter(|state| state.retired.is_none());
            let is_over = state.is_none_or(|state| {
                key.owner.is_real()
                    && now.since(occupancy.active) > state.grace()
                    && state.coverage(now) != Coverage::Awaited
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
        self.owners
            .forget(&in_use, self.answers.listing.keys(), &mut self.directory);
        self.holders.all.shrink_to_fit();
        self.holders.listed.shrink_to_fit();
    }

    pub fn forget_device(&mut self, device: DeviceKey) {
        self.devices.states.remove(&device);
    }

    /// Each account's key, its facts, and its device's coverage. Only held time may be changed through this.
    pub fn occupancies_mut(
        &mut self,
        now: Moment,
    ) -> impl Iterator<Item = (AccountKey, &mut Occupancy, Coverage)> {
        let states = &self.devices.states;
        let coverage = move |key: &AccountKey| {
            states
                .get(&key.device)
                .map_or(Coverage::Unmeasured, |it| it.coverage(now))
        };
        self.occupancies
            .all
            .iter_mut()
            .map(move |(key, occupancy)| (*key, occupancy, coverage(key)))
    }

    pub fn occupancies(&self) -> impl Iterator<Item = (AccountKey, &Occupancy)> {
        self.occupancies
            .all
            .iter()
            .map(|(key, occupancy)| (*key, occupancy))
    }

    pub fn occupancies_on(
        &mut self,
        device: DeviceKey,
    ) -> impl Iterator<Item = (&AccountKey, &mut Occupancy)> {
        self.occupancies.all.range_mut(device.accounts())
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.occupancies.changes)
    }

    pub fn take_requests(&mut self) -> Requests {
        std::mem::take(&mut self.requests)
    }

    /// Whether an owner may have come to hold a device, or got its names, since this was last asked.
    pub fn take_new_holders(&mut self) -> bool {
        std::mem::take(&mut self.has_new_holders)
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Each malformed ID or annotation, once.
    pub fn take_faults(&mut self) -> Vec<Fault> {
        self.answers.take_faults()
    }

    pub fn device(&self, key: DeviceKey) -> Option<&Arc<Device>> {
        self.devices.states.get(&key).map(|state| &state.device)
    }

    /// Who has a vGPU or a passed-through GPU: the pod that holds it, or else whoever has it open.
    pub(super) fn vm_on(&self, device: DeviceKey) -> OwnerKey {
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
    pub(super) fn vfio_openers(&self, device: DeviceKey) -> impl Iterator<Item = ProcessId> {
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
