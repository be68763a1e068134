//! The core: observations go to the node, its facts through the rules, and their postings to the
//! books. Each call returns its effects. The core does no I/O and never reads a clock.

mod accounts;
mod checkpoint;
mod downtime;
mod held;
mod samples;
mod site;
mod stall;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use self::downtime::Downtime;
use self::site::Site;
use crate::attribute::Meter;
use crate::books::{self, Books, Calendar, GpuRecords};
use crate::model::{
    AccountKey, ApiReport, Checkpoint, Device, DeviceKey, Effects, Event, EventKind, Figure,
    GpuReport, HostNames, Moment, Names, ProcessReport, Receipt, SlurmReport, Snapshot, Text, Time,
};
use crate::node::allocation::Answer;
use crate::node::{self, Node};

#[derive(Clone, Debug)]
pub struct Settings {
    pub node: node::Settings,
    pub books: books::Settings,
    /// Differs for every start of the agent, and so makes the IDs of events unique.
    pub run: u128,
    /// How long a new account waits for its names.
    pub hold_back: Duration,
    pub record_interval: Duration,
    pub cluster: Option<Text>,
    /// A longer time without any observation means that the agent itself did not run.
    pub longest_step: Duration,
}

#[derive(Clone, Debug)]
pub enum Observation {
    Gpu(GpuReport),
    Process(ProcessReport),
    /// An answer, or `None` for a failure. Exits up to its arrival must have been observed first.
    Kubelet(Option<Answer>),
    Names(Names),
    Api(ApiReport),
    Host(HostNames),
    Slurm(SlurmReport),
    /// Only time has passed.
    Tick,
}

pub struct Core {
    node: Node,
    books: Books,
    gpus: GpuRecords,
    calendar: Calendar,
    downtime: Downtime,
    site: Site,
    pub name: Text,
    pub longest_step: Duration,
    hold_back: Duration,
    /// Up to when held time has been posted.
    time: Time,
    pending: BTreeMap<AccountKey, Pending>,
    /// The accounts that were opened to take the postings of owners who found no room.
    stand_ins: BTreeSet<AccountKey>,
    /// When each GPU was last sampled.
    sampled: BTreeMap<DeviceKey, Moment>,
    meters: BTreeMap<DeviceKey, Meter>,
    /// When each MIG device that can't be measured was last found without a process, if it still has none.
    empty: BTreeMap<DeviceKey, Moment>,
    stall: Option<Stall>,
    run: Uuid,
    events: u64,
    /// What the present call will return.
    effects: Effects,
}

/// An account's held time that is not yet known to be measured or unmeasured.
#[derive(Clone, Copy, Default)]
struct Pending {
    nanoseconds: u64,
    /// When the last of that time passed.
    until: Moment,
    /// Whether any window has come for the account.
    was_measured: bool,
}

struct Stall {
    woke: Time,
    /// When the core was last called.
    heard: Moment,
    /// What has been observed since the agent woke.
    backlog: Vec<Observation>,
}

impl Core {
    pub fn new(settings: Settings, time: Time) -> Core {
        Core {
            name: settings.node.name.clone(),
            node: Node::new(settings.node, settings.run, time.now),
            books: Books::new(settings.books),
            gpus: GpuRecords::new(settings.record_interval),
            calendar: Calendar::new(time, settings.record_interval),
            downtime: Downtime::new(time),
            site: Site::new(settings.cluster),
            longest_step: settings.longest_step,
            hold_back: settings.hold_back,
            time,
            pending: BTreeMap::new(),
            stand_ins: BTreeSet::new(),
            sampled: BTreeMap::new(),
            meters: BTreeMap::new(),
            empty: BTreeMap::new(),
            stall: None,
            run: Uuid::from_u128(settings.run),
            events: 0,
            effects: Effects::default(),
        }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn observe(&mut self, time: Time, observation: Observation) -> Effects {
        self.take_in(time, observation);
        self.effects()
    }

    /// The books now, which begin a new period for the utilization gauges. `receipts` let ended accounts go.
    pub fn snapshot(&mut self, time: Time, receipts: &[Receipt]) -> (Snapshot, Effects) {
        self.books.acknowledge(receipts);
        self.take_in(time, Observation::Tick);
        (self.publish(false), self.effects())
    }

    /// The checkpoint must be stored together with all records that have been closed by now.
    pub fn checkpoint(&mut self, time: Time) -> (Checkpoint, Effects) {
        if !self.is_stalled(time) {
            self.advance(time, None);
        }
        (self.take_checkpoint(), self.effects())
    }

    /// Takes the previous run's last checkpoint. It has marks only if the machine has not rebooted.
    pub fn resume(&mut self, checkpoint: Checkpoint) -> Effects {
        self.calendar.resume(checkpoint.date);
        self.gpus.has_seen_this_boot = checkpoint.is_of_this_boot;
        self.site.resume(&checkpoint.marks);
        self.downtime.resume(checkpoint.marks);
        self.review(Some(self.hold_back));
        self.effects()
    }

    /// Closes every record. Returns the last snapshot, with every counter in it, and the last checkpoint.
    pub fn close(&mut self, time: Time) -> (Snapshot, Checkpoint, Effects) {
        self.is_stalled(time);
        self.end_stall(time);
        self.advance(time, None);
        self.review(None);
        let checkpoint = Checkpoint {
            open: Vec::new(),
            ..self.take_checkpoint()
        };
        self.close_accounts();
        for (gpu, owners) in self.node.owners_by_gpu() {
            self.gpus.post(gpu, Figure::OwnersAtStop, owners);
        }
        self.effects.records.extend(self.books.take_records());
        self.effects
            .records
            .extend(self.gpus.records(checkpoint.date));
        (self.publish(true), checkpoint, self.effects())
    }

    fn effects(&mut self) -> Effects {
        self.effects.records.extend(self.books.take_records());
        self.effects
            .records
            .iter_mut()
            .for_each(|it| self.site.stamp(&mut it.labels));
        std::mem::take(&mut self.effects)
    }

    fn take_in(&mut self, time: Time, observation: Observation) {
        match observation {
            // Reports of processes come in bursts, and change no account until the next review.
            Observation::Process(report) => self.node.observe_process(report, time.now),
            _ if self.is_stalled(time) => self.observe_in_stall(time, observation),
            _ => {
                self.advance(time, None);
                self.apply(observation);
            }
        }
    }

    fn apply(&mut self, observation: Observation) {
        let now = self.time.now;
        match observation {
            Observation::Gpu(GpuReport::Inventory(devices)) => {
                self.node.observe_inventory(devices, now)
            }
            Observation::Gpu(GpuReport::Samples(samples)) => {
                samples.into_iter().for_each(|it| self.book(it))
            }
            Observation::Gpu(GpuReport::Failed(gpu)) => self.node.observe_failure(&gpu),
            Observation::Gpu(GpuReport::Up(is_up)) => self.node.observe_driver(is_up),
            Observation::Gpu(GpuReport::Opening(is_opening)) => {
                self.node.observe_opening(is_opening)
            }
            Observation::Gpu(GpuReport::Xid {
                gpu,
                code,
                gpu_instance,
            }) => {
                // NVML doesn't say whose an XID is, so the event names all who were there.
                if let Some(key) = self.node.device_key(&gpu) {
                    self.books.count_xid(key, code);
                    let owners = node::owners_on(&self.node, &gpu, gpu_instance);
                    self.announce(key, |device| EventKind::Xid {
                        device,
                        code,
                        owners,
                    });
                }
            }
            Observation::Gpu(GpuReport::Rejected(readings)) => self.books.reject(readings),
            Observation::Kubelet(answer) => self.node.observe_kubelet(answer, now),
            Observation::Names(names) => self.node.observe_names(names, now),
            Observation::Api(ApiReport::NodeLabels(labels)) => self.site.node_labels = Some(labels),
            Observation::Api(report) => self.node.observe_api(report, now),
            Observation::Host(names) => self.node.observe_host(names),
            Observation::Slurm(report) => self.node.observe_slurm(report, now),
            Observation::Process(_) | Observation::Tick => {}
        }
        self.review(Some(self.hold_back));
    }

    /// Has the node bring itself up to date, and the books follow it.
    fn review(&mut self, hold_back: Option<Duration>) {
        let news = self.node.review(self.time.now, hold_back);
        self.effects.has_new_holder |= news.has_new_holder;
        self.effects.requests.absorb(news.requests);
        self.effects.warnings.extend(news.warnings);
        for (key, process) in news.accused {
            let owner = self.node.labels(key.owner).cloned();
            if let Some((owner, name)) = owner.zip(self.node.process_name(process).cloned()) {
                self.announce(key.device, |device| EventKind::Unrequested {
                    device,
                    owner,
                    pid: process.pid,
                    name,
                });
            }
        }
        self.follow(news.changes);
        for (key, since) in news.late {
            self.catch_up(key, since);
        }
        self.end_unneeded_stand_ins();
        let gone = self
            .gpus
            .follow(&self.name, &self.node.gpus(), self.calendar.time());
        let bridged = self
            .downtime
            .bridge(&self.node, &mut self.books, &self.calendar);
        self.effects.records.extend(gone.into_iter().chain(bridged));
    }

    fn announce(&mut self, device: DeviceKey, kind: impl FnOnce(Arc<Device>) -> EventKind) {
        if let Some(device) = self.node.device(device) {
            self.events += 1;
            let id = Uuid::new_v5(&self.run, &self.events.to_be_bytes());
            self.effects.events.push(Event {
                id: Some(id.to_string().into()),
                time: self.time.wall,
                kind: kind(device.clone()),
            });
        }
    }

    fn publish(&mut self, is_last: bool) -> Snapshot {
        let (node, now) = (&self.node, self.time.now);
        let forgotten = self.books.show(
            node::device_gauges(node, now),
            node::account_gauges(node, now),
            node::unresolved(node),
            now,
        );
        let mut snapshot = self.books.snapshot(self.time, is_last);
        node.describe(&mut snapshot.agent);
        for device in forgotten {
            self.node.forget_device(device);
            self.meters.remove(&device);
            self.sampled.remove(&device);
            self.empty.remove(&device);
            self.downtime.forget(device);
        }
        self.books
            .admissible()
            .into_iter()
            .for_each(|key| self.open(key));
        self.books.begin_period();
        snapshot
    }
}
