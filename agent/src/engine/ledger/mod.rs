//! The core's wiring: observations go to the node, its facts through the rules, and their postings
//! to the books. It does no I/O and never reads a clock.

mod admission;
mod checkpoint;
mod downtime;
mod stall;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use self::downtime::Downtime;
use crate::attribute::{self, Jumped, Meter};
use crate::books::{self, Books, Calendar, Cut, Events, GpuRecords};
use crate::model::{
    AccountKey, AllocationState, ApiReport, BUSY, Checkpoint, Coverage, Date, Delivery, Device,
    DeviceId, DeviceKey, DeviceKind, Division, Event, EventKind, GpuReport, HostNames, Moment,
    Names, ProcessReport, Quantity, Record, Sample, SlurmReport, Snapshot, Tenure, Text, Time,
    nanos,
};
use crate::node::allocation::Answer;
use crate::node::{self, Change, Node};

#[derive(Clone, Debug)]
pub struct Settings {
    pub node: node::Settings,
    pub books: books::Settings,
    /// Differs for every start of the agent.
    pub run: u128,
    /// How long a new account waits for its names.
    pub hold_back: Duration,
    pub record_interval: Duration,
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

pub struct Ledger {
    pub node: Node,
    books: Books,
    gpus: GpuRecords,
    /// The GPUs' closed records.
    records: Vec<Record>,
    calendar: Calendar,
    downtime: Downtime,
    pub name: Text,
    events: Events,
    /// When each GPU was last sampled.
    sampled: BTreeMap<DeviceKey, Moment>,
    meters: BTreeMap<DeviceKey, Meter>,
    /// Up to when held time has been posted.
    time: Time,
    hold_back: Duration,
    longest_step: Duration,
    stall: Option<Stall>,
}

struct Stall {
    woke: Time,
    /// What has been observed since the agent woke.
    backlog: Vec<Observation>,
}

impl Ledger {
    pub fn new(settings: Settings, time: Time) -> Ledger {
        Ledger {
            gpus: GpuRecords::default(),
            records: Vec::new(),
            calendar: Calendar::new(time, settings.record_interval),
            downtime: Downtime::new(time),
            name: settings.node.name.clone(),
            sampled: BTreeMap::new(),
            node: Node::new(settings.node, time.now),
            books: Books::new(settings.books),
            events: Events::new(settings.run),
            meters: BTreeMap::new(),
            time,
            hold_back: settings.hold_back,
            longest_step: settings.longest_step,
            stall: None,
        }
    }

    pub fn observe(&mut self, time: Time, observation: Observation) {
        // These come in bursts, and change no account until the next review.
        if let Observation::Process(report) = observation {
            return self.node.observe_process(report, time.now);
        }
        if self.is_stalled(time) {
            return self.observe_in_stall(time, observation);
        }
        self.advance_within(time, None);
        self.apply(observation);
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
            }) => self.note_xid(&gpu, code, gpu_instance),
            Observation::Gpu(GpuReport::Rejected(readings)) => self.books.reject(readings),
            Observation::Kubelet(answer) => self.node.observe_kubelet(answer, now),
            Observation::Names(names) => self.node.observe_names(names, now),
            Observation::Api(report) => self.node.observe_api(report, now),
            Observation::Host(names) => self.node.observe_host(names),
            Observation::Slurm(report) => self.node.observe_slurm(report),
            Observation::Process(_) | Observation::Tick => {}
        }
        self.review(Some(self.hold_back));
    }

    /// Posts the time that has passed, and cuts the records at each boundary on the way.
    /// With `limits`, no account holds more than its share there, and one that is not there holds nothing.
    fn advance_within(&mut self, time: Time, limits: Option<&BTreeMap<AccountKey, f64>>) {
        for Cut { end, next } in self.calendar.advance(time, self.books.accounts()) {
            self.accrue(end.now, limits);
            for (key, _) in self.node.occupancies() {
                let info = node::info_of(&self.node, key, end.now);
                self.books.cut(key, info.as_ref(), end.wall.into(), next);
            }
            self.records.extend(self.gpus.records(end.wall.into()));
            self.gpus.restart(next);
        }
        self.accrue(time.now, limits);
        self.time.wall = time.wall;
    }

    /// Posts the time up to `now`, by the facts as they stood during it.
    fn accrue(&mut self, now: Moment, limits: Option<&BTreeMap<AccountKey, f64>>) {
        let elapsed = now.since(self.time.now);
        self.time.now = self.time.now + elapsed;
        let mut held: BTreeMap<DeviceKey, u64> = BTreeMap::new();
        for (key, occupancy, coverage) in self.node.occupancies_mut(self.time.now) {
            let mut tenure = node::tenure(occupancy, coverage);
            if let Some(limits) = limits {
                tenure.share = tenure.share.min(limits.get(&key).copied().unwrap_or(0.0));
            }
            *held.entry(key.device).or_default() += attribute::share_of(elapsed, tenure.share);
            let (postings, unsettled) =
                attribute::accrue(key, tenure, elapsed, occupancy.unsettled);
            occupancy.unsettled = unsettled;
            self.books.post(postings);
        }
        // Until then, nothing can be called unallocated.
        if self.node.has_asked_allocators() {
            let mut by_gpu: BTreeMap<DeviceKey, u64> = BTreeMap::new();
            for (device, held) in held {
                *by_gpu.entry(self.node.gpu_of(device)).or_default() += held;
            }
            self.gpus.pass(nanos(elapsed), &by_gpu);
        }
    }

    fn book(&mut self, mut sample: Sample) {
        let now = self.time.now;
        let Some(gpu) = self.node.observe_gpu(&sample, now) else {
            return;
        };
        let previous = self.sampled.insert(gpu, sample.at);
        let since = sample.at.since(previous.unwrap_or(sample.at));
        self.books.count_sensors(gpu, &sample.sensors);
        let lengths = sample
            .activities
            .iter()
            .map(|activity| Some(activity.window.as_ref()?.length));
        // A divided GPU that has no parts does no work.
        let covered = lengths
            .collect::<Option<Vec<_>>>()
            .map(|lengths| lengths.into_iter().max().unwrap_or(sample.period));
        let mut times: Vec<Division> = Vec::new();
        for activity in std::mem::take(&mut sample.activities) {
            let has_memory = activity.contexts.is_some();
            let Some((device, sharers)) = self.node.observe_activity(activity, &sample, now) else {
                continue;
            };
            let has_memory = has_memory
                || self
                    .node
                    .device(device)
                    .is_some_and(|it| it.kind == DeviceKind::Vgpu);
            let evidence = node::evidence(&self.node, device, &sharers);
            let divisions = evidence
                .as_ref()
                .map(attribute::divide_work)
                .unwrap_or_default();
            divisions
                .iter()
                .for_each(|division| self.node.note_work(&division.postings, now));
            self.follow_node();
            divisions
                .iter()
                .for_each(|division| self.post_division(gpu, division));
            times.extend(divisions);

            self.books.note_window(
                device,
                evidence.as_ref().map_or(Duration::ZERO, |it| it.length),
            );
            let length = evidence
                .filter(|it| it.is_conclusive && !it.length.is_zero())
                .map(|it| it.length);
            for (&key, occupancy) in self.node.occupancies_on(device) {
                if let Some(length) = length {
                    let allocation = occupancy
                        .allocation
                        .as_ref()
                        .or(occupancy.last_allocation.as_ref());
                    let share = allocation.map_or(0.0, |allocation| allocation.share);
                    // A sample that waited in a queue says nothing of the time since it was taken.
                    let later = attribute::share_of(occupancy.active.since(sample.at), share);
                    let due = occupancy.unsettled.saturating_sub(later);
                    occupancy.unsettled -= due;
                    self.books.post(attribute::settle(key, share, length, due));
                    occupancy.was_measured = true;
                }
                if let Some(bytes) = occupancy.memory.filter(|_| has_memory) {
                    self.books.note_memory(key, sample.at, bytes);
                    self.books
                        .post([attribute::memory_time(key, bytes, since, sample.period)]);
                }
            }
        }
        self.follow_node();
        if let Some(reading) = sample.energy {
            let meter = self.meters.entry(gpu).or_default();
            let division;
            (*meter, division) = attribute::divide_energy(*meter, gpu, reading, covered, &times);
            if meter.read_at() == Some(reading.0) {
                self.downtime.note_counter(gpu, sample.counter);
            }
            match division {
                Ok(division) => self.post_division(gpu, &division),
                Err(Jumped) => self.books.reject(1),
            }
        }
    }

    fn post_division(&mut self, gpu: DeviceKey, division: &Division) {
        self.books.post_division(division);
        if [BUSY, Quantity::Energy].contains(&division.quantity) {
            self.gpus.post(gpu, division.quantity, division.total);
        }
    }

    /// NVML doesn't say whose an XID is, so the event names all who were there.
    fn note_xid(&mut self, gpu: &DeviceId, code: u64, gpu_instance: Option<u32>) {
        if let Some(key) = self.node.device_key(gpu) {
            self.books.count_xid(key, code);
            let owners = node::owners_on(&self.node, gpu, gpu_instance);
            self.announce(key, |device| EventKind::Xid {
                device,
                code,
                owners,
            });
        }
    }

    fn review(&mut self, hold_back: Option<Duration>) {
        let now = self.time.now;
        self.node.review(now, hold_back);
        for (key, conduct) in node::conduct(&self.node, now) {
            let state = attribute::judge(&conduct);
            self.node.set_state(key, state, conduct.is_using);
            if state == AllocationState::Unrequested
                && conduct.state != state
                && let Some((process, owner)) =
                    conduct.witness.zip(self.node.labels(key.owner).cloned())
                && let Some(name) = self.node.process_name(process).cloned()
            {
                self.announce(key.device, |device| EventKind::Unrequested {
                    device,
                    owner,
                    pid: process.pid,
                    name,
                });
            }
        }
        for stand_in in self.books.stand_ins() {
            self.node.keep_open(stand_in, now);
        }
        self.node.end_absent(now);
        self.follow_node();
        let date = self.calendar.time().wall.into();
        self.records
            .extend(self.gpus.follow(&self.name, &self.node.gpus(), date));
        self.records.extend(
            self.downtime
                .bridge(&self.node, &mut self.books, &self.calendar),
        );
    }

    /// Opens, renames and ends accounts as owners come to devices and leave them.
    fn follow_node(&mut self) {
        let now = self.time.now;
        for change in self.node.take_changes() {
            match change {
                Change::Opened(key) => self.open(key),
                Change::Named { from, to } => self.rename(from, to),
                Change::Ended(key, occupancy) => {
                    self.write_off(key, occupancy.unsettled);
                    let gauges = node::final_gauges(&self.node, key, &occupancy, now);
                    self.books
                        .end(key, self.last_date(key, occupancy.active), gauges, now);
                }
            }
        }
    }

    /// Where an account's last record ends, if its owner was last there at `active`.
    fn last_date(&self, key: AccountKey, active: Moment) -> Date {
        let Time { now, wall } = self.calendar.time();
        let ago = if key.owner.is_real() {
            now.since(active)
        } else {
            Duration::ZERO
        };
        wall.checked_sub(ago).unwrap_or(wall).into()
    }

    /// No window can cover this held time any more.
    fn write_off(&mut self, key: AccountKey, unsettled: u64) {
        let tenure = Tenure {
            share: 0.0,
            is_unrequested: false,
            coverage: Coverage::Unmeasured,
        };
        self.books
            .post(attribute::accrue(key, tenure, Duration::ZERO, unsettled).0);
    }

    fn announce(&mut self, device: DeviceKey, kind: impl FnOnce(Arc<Device>) -> EventKind) {
        if let Some(device) = self.node.device(device) {
            self.events.add(self.time.wall, kind(device.clone()));
        }
    }

    /// The books now. It begins a new period for the utilization gauges.
    pub fn snapshot(&mut self, time: Time) -> Snapshot {
        self.observe(time, Observation::Tick);
        self.publish(false)
    }

    /// Closes every record. Returns the last snapshot, with every counter in it, and the last checkpoint.
    pub fn close(&mut self, time: Time) -> (Snapshot, Checkpoint) {
        self.is_stalled(time);
        self.end_stall(time);
        self.advance_within(time, None);
        self.review(None);
        let mut checkpoint = self.checkpoint(self.time);
        checkpoint.open.clear();
        let now = self.time.now;
        let open = self
            .node
            .occupancies_mut(now)
            .map(|(key, occupancy, coverage)| {
                // The last sample was taken just now, where the GPU answers.
                let is_covered = coverage == Coverage::Measured && occupancy.was_measured;
                (
                    key,
                    occupancy.active,
                    if is_covered { 0 } else { occupancy.unsettled },
                )
            });
        for (key, active, unsettled) in open.collect::<Vec<_>>() {
            self.write_off(key, unsettled);
            let (info, end) = (
                node::info_of(&self.node, key, now),
                self.last_date(key, active),
            );
            self.books.cut(key, info.as_ref(), end, end);
        }
        self.records.extend(self.gpus.records(checkpoint.date));
        (self.publish(true), checkpoint)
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
        let (agent, [refused, malformed, overlapping]) = (&mut snapshot.agent, node.counts());
        agent.sources = node::sources(node);
        agent.caps_exceeded += refused;
        (agent.allocations_malformed, agent.allocations_overlapping) = (malformed, overlapping);
        for device in forgotten {
            self.node.forget_device(device);
            self.meters.remove(&device);
            self.sampled.remove(&device);
            self.downtime.forget(device);
        }
        self.books
            .admissible()
            .into_iter()
            .for_each(|key| self.open(key));
        self.books.begin_period();
        snapshot
    }

    /// Lets ended accounts go once they have lingered.
    pub fn acknowledge(&mut self, deliveries: &[Delivery]) {
        self.books.acknowledge(deliveries);
    }

    /// How many owners have found no room for an account of their own.
    pub fn refusals(&self) -> u64 {
        self.books.refusals()
    }

    /// The records that have been closed since this was last called. They have no numbers yet.
    pub fn take_records(&mut self) -> Vec<Record> {
        let mut records = self.books.take_records();
        records.append(&mut self.records);
        records
    }

    /// It must be stored together with all records that have been closed by now.
    pub fn checkpoint(&mut self, time: Time) -> Checkpoint {
        if !self.is_stalled(time) {
            self.advance_within(time, None);
        }
        checkpoint::take(
            &self.node,
            &self.books,
            &self.gpus,
            &self.downtime,
            self.calendar.time(),
        )
    }

    /// Takes the previous run's last checkpoint. It has marks only if the machine has not rebooted.
    pub fn resume(&mut self, checkpoint: Checkpoint) {
        self.calendar.resume(checkpoint.date);
        self.downtime.resume(checkpoint.marks);
        self.review(Some(self.hold_back));
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.events.take()
    }
}
