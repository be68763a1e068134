//! One run of the agent: the real core, outbox and ledger, wired as `gpuledger run` wires them.

use std::path::Path;
use std::time::Duration;

use gpuledger::engine::core::{self, Core, Observation};
use gpuledger::model::{Effects, GpuReport, Requests, SlurmReport};
use gpuledger::outbox::{self, Action, Batch, Input, Outbox, Reply, Request};
use gpuledger::store::{self, Writer};
use gpuledger::{books, node};
use gpuledger_bill::ledger::Error;

use crate::collector::Collector;
use crate::plan::{Fault, Plan, SECOND};
use crate::sources;
use crate::truth::Truth;
use crate::world::{GPUS, Kind, MAX_ACCOUNTS, World};

pub const EXPORT_INTERVAL: u64 = 15 * SECOND;
const POLL_INTERVAL: u64 = 5 * SECOND;
/// How far back the driver's ring reaches.
const RING: u64 = 20 * SECOND;
/// After a start, a stall or a fault of the disk, the agent has this long to be whole again.
const RECOVERY: u64 = 4 * SECOND;

pub struct Agent {
    core: Core,
    pub outbox: Outbox,
    writer: Writer,
    /// What the disk and the collector have yet to answer.
    request: Option<Request>,
    batches: Vec<Batch>,
    asks: Requests,
    /// When the agent last ran, and last had a sample, a kubelet's answer and an export.
    ran: Option<u64>,
    sampled: Option<u64>,
    polled: Option<u64>,
    exported: u64,
    troubled: u64,
    is_driver_up: Option<bool>,
    jobs: Option<SlurmReport>,
}

impl Agent {
    pub fn start(world: &mut World, plan: &Plan, folder: &Path) -> Agent {
        let second = Duration::from_secs(1);
        let settings = core::Settings {
            node: node::Settings {
                name: world.name().into(),
                sample_interval: second,
                look_back: 2 * second,
                expects_kubelet: true,
                kube_api: false,
                exports_namespace_labels: false,
                exemptions: Vec::new(),
            },
            books: books::Settings {
                node: world.name().into(),
                interval: Duration::from_millis(EXPORT_INTERVAL),
                linger: 300 * second,
                awaits_receipts: false,
                max_accounts: MAX_ACCOUNTS,
            },
            run: world.random.u128(..),
            cluster: None,
            hold_back: node::LONGEST_WAIT,
            record_interval: Duration::from_millis(plan.record_interval),
            longest_step: Duration::MAX,
        };
        let store = store::Settings {
            folder: Some(folder.into()),
            node: world.name().into(),
            retention: 400 * 86_400 * second,
            limit: u64::MAX,
            boot: Some(format!("{} {}", world.name(), world.boots)),
            delivers: true,
        };
        let mut agent = Agent {
            core: Core::new(settings, world.time()),
            outbox: Outbox::new(outbox::Settings {
                file: Some("ledger".into()),
                delivers: true,
            }),
            writer: Writer::new(store, world.random.fork(), world.time()),
            request: None,
            batches: Vec::new(),
            asks: Requests::default(),
            ran: None,
            sampled: None,
            polled: None,
            exported: world.now,
            troubled: world.now,
            is_driver_up: None,
            jobs: None,
        };
        agent.feed(world, Input::Time);
        agent.use_disk(world);
        agent.observe(
            world,
            Observation::Gpu(GpuReport::Inventory(sources::inventory(world))),
        );
        agent
    }

    /// Hears every source that is due. `last` and `next` are the lengths of the steps before and after this moment.
    pub fn step(&mut self, world: &mut World, truth: &mut Truth, last: u64, next: u64) {
        let has_stalled = self.ran.is_some_and(|ran| world.now - ran > last);
        if has_stalled || world.has(Fault::DiskFails) || world.has(Fault::DiskHangs) {
            self.troubled = world.now;
        }
        let is_whole = world.now - self.troubled >= RECOVERY;
        self.core.longest_step = Duration::from_millis(last + 4 * SECOND);
        for report in sources::processes(world, self.ran.replace(world.now)) {
            self.observe(world, Observation::Process(report));
        }
        self.sample(world, truth, last, next);
        self.poll(world);
        if is_whole {
            truth.show(world, Kind::Job);
            if self.polled == Some(world.now) {
                truth.show(world, Kind::Pod);
            }
        }
        if world.now - self.exported >= EXPORT_INTERVAL {
            self.exported = world.now;
            let (snapshot, effects) = self.core.snapshot(world.time(), &[]);
            assert_eq!(
                snapshot.agent.samples_rejected, 0,
                "a division was rejected"
            );
            self.note(world, effects);
            self.feed(world, Input::Export);
            if is_whole {
                self.use_disk(world);
                truth.save(world);
            }
        }
    }

    fn sample(&mut self, world: &mut World, truth: &mut Truth, last: u64, next: u64) {
        let is_up = !world.has(Fault::DriverDown);
        if self.is_driver_up.replace(is_up) != Some(is_up) {
            self.observe(world, Observation::Gpu(GpuReport::Up(is_up)));
        }
        if !is_up {
            return self.observe(world, Observation::Tick);
        }
        let previous = self.sampled.replace(world.now).unwrap_or(world.now);
        let is_regular = world.now - previous <= last;
        let reach = if is_regular { last } else { RING };
        let span = previous.max(world.now.saturating_sub(reach))..world.now;
        let period = Duration::from_millis(last.max(next).max(SECOND));
        let samples = (0..GPUS).map(|gpu| sources::sample(world, gpu, &span, period));
        self.observe(
            world,
            Observation::Gpu(GpuReport::Samples(samples.collect())),
        );
        truth.measure(world, &span, is_regular);
    }

    fn poll(&mut self, world: &World) {
        let jobs = sources::slurm(world);
        if self.jobs.replace(jobs.clone()).as_ref() != Some(&jobs) {
            self.observe(world, Observation::Slurm(jobs));
        }
        if std::mem::take(&mut self.asks.ask_kubelet)
            || self.polled.is_none_or(|at| world.now - at >= POLL_INTERVAL)
        {
            let answer = (!world.has(Fault::KubeletDown))
                .then(|| sources::kubelet(world, self.polled.is_none()));
            self.polled = answer.is_some().then_some(world.now);
            self.observe(world, Observation::Kubelet(answer));
        }
        let now = world.time().now;
        if std::mem::take(&mut self.asks.look_up_names) || self.core.node().awaits_names() {
            let names = sources::names(world, &self.core.node().name_query(now));
            self.observe(world, Observation::Names(names));
        }
        if let Some(query) = self.core.node().host_query(now) {
            self.observe(world, Observation::Host(sources::host_names(&query)));
        }
    }

    fn observe(&mut self, world: &World, observation: Observation) {
        let effects = self.core.observe(world.time(), observation);
        self.note(world, effects);
    }

    fn note(&mut self, world: &World, mut effects: Effects) {
        self.asks.absorb(std::mem::take(&mut effects.requests));
        Input::of(effects).for_each(|input| self.feed(world, input));
    }

    pub fn feed(&mut self, world: &World, input: Input) {
        // Effects wait, because no other input may come between the request for a checkpoint and its answer.
        let mut later = Vec::<Effects>::new();
        for action in self.outbox.step(world.time().now, input) {
            match action {
                Action::TakeCheckpoint => {
                    let (checkpoint, effects) = self.core.checkpoint(world.time());
                    later.push(effects);
                    let records = later.iter_mut().flat_map(|it| it.records.drain(..));
                    self.feed(world, Input::Checkpoint(records.collect(), checkpoint));
                }
                Action::Resume(checkpoint) => later.push(self.core.resume(checkpoint)),
                Action::Disk(request) => assert!(self.request.replace(request).is_none()),
                Action::Send(batch) => self.batches.push(batch),
                Action::Locked => panic!("the folder is locked"),
                Action::Print(_) | Action::Log(..) => {}
            }
        }
        later.into_iter().for_each(|it| self.note(world, it));
    }

    /// Has the disk answer until the outbox asks no more.
    fn use_disk(&mut self, world: &mut World) {
        while let Some(request) = self.request.take_if(|_| !world.has(Fault::DiskHangs)) {
            let is_open = matches!(request, Request::Work(_)) && world.random.bool();
            let fails = world.has(Fault::DiskFails);
            // An opening that seems to fail has changed nothing, as its commit is its last act.
            let lands = !fails || (matches!(request, Request::Work(_)) && world.random.bool());
            let reply = lands.then(|| self.writer.answer(request, world.time()));
            let failure = Reply::Failed {
                error: Error::Full,
                is_open,
            };
            self.feed(
                world,
                Input::Disk(reply.filter(|_| !fails).unwrap_or(failure)),
            );
        }
    }

    /// Has the disk and the collector answer until nothing more is due now.
    pub fn deliver(&mut self, world: &mut World, collector: &mut Collector) {
        self.feed(world, Input::Time);
        self.use_disk(world);
        while !self.batches.is_empty() {
            let batch = self
                .batches
                .swap_remove(world.random.usize(..self.batches.len()));
            self.feed(
                world,
                Input::Answer(batch.id, collector.take(world, &batch)),
            );
            if self.batches.is_empty() {
                self.use_disk(world);
            }
        }
    }

    /// What was on its way to the disk or to the collector may still arrive.
    pub fn crash(mut self, world: &mut World, collector: &mut Collector) {
        if let Some(request) = self.request.take_if(|_| world.random.bool()) {
            self.writer.answer(request, world.time());
        }
        for batch in &self.batches[..world.random.usize(..=self.batches.len())] {
            collector.take(world, batch).ok();
        }
    }

    /// Returns whether the agent would exit with 0. The world stands still meanwhile.
    pub fn stop(mut self, world: &mut World, collector: &mut Collector) -> bool {
        let (_, checkpoint, effects) = self.core.close(world.time());
        self.feed(world, Input::Stop(effects.records, checkpoint));
        let began = world.now;
        while !self.outbox.is_finished(world.time().now) {
            self.deliver(world, collector);
            world.now += SECOND;
        }
        assert!(world.now - began < 30 * SECOND, "the stop takes too long");
        world.now = began;
        self.outbox.lost() == 0
    }
}
