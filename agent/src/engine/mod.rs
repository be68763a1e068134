//! The wiring: runs the sources, and feeds what they observe to the core.

pub mod core;
mod listing;
mod lookups;
mod pauses;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

use self::core::{Core, Observation};
use crate::listing::RecentWork;
use crate::model::{
    ApiReport, Checkpoint, Effects, GpuReport, HostNames, HostQuery, NameQuery, Names, Receipt,
    Record, SlurmReport, Snapshot, Source,
};
use crate::sources::gpu::GpuSource;
use crate::sources::kubelet::{KubeletReport, KubeletSource};
use crate::sources::pods::{ApiSource, Folders};
use crate::sources::tracker::{Drained, TrackerError, TrackerSource};
use crate::sources::{gpu, host, kubelet, pods, slurm, tracker};
use crate::system::clock::{self, time};
use crate::text::printable;
use crate::{books, node};
use lookups::Lookups;
use pauses::Pauses;

/// Accounts, open and lingering. With all sinks on, this many fit in the chart's 256 MiB.
const MAX_ACCOUNTS: usize = 12_288;
/// Reports that a source can send before it has to wait.
const BACKLOG: usize = 32;
/// When the core hears the time later than this, the agent has stalled.
const LONGEST_DELAY: Duration = Duration::from_secs(3);
const LAST_DRAINS: Duration = Duration::from_secs(2);
const LAST_LOOK_UP: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Settings {
    pub tracker: tracker::Settings,
    pub gpu: gpu::Settings,
    pub kubelet: kubelet::Settings,
    pub pods: pods::Settings,
    pub host: host::Settings,
    pub slurm: slurm::Settings,
    pub node: node::Settings,
    /// How often the books are published.
    pub interval: Duration,
    pub linger: Duration,
    pub record_interval: Duration,
    pub cluster: Option<crate::model::Text>,
    /// Whether a push sink will acknowledge ended accounts.
    pub awaits_receipts: bool,
    /// Whether a person is watching: no account waits for its names, and a listing covers `interval`.
    pub interactive: bool,
}

pub struct Engine {
    core: Core,
    /// The records and events that the caller has yet to take, and the requests that the sources have yet to get.
    effects: Effects,
    work: RecentWork,
    tracker: TrackerSource,
    gpu: GpuSource,
    gpu_reports: mpsc::Receiver<GpuReport>,
    kubelet: KubeletSource,
    kubelet_reports: mpsc::Receiver<KubeletReport>,
    api: Option<ApiSource>,
    api_reports: mpsc::Receiver<ApiReport>,
    slurm_reports: mpsc::Receiver<SlurmReport>,
    lookups: Lookups<Folders, NameQuery, Names>,
    /// Apart from the others, so that a home folder which hangs keeps no pod from its name.
    host_lookups: Lookups<host::Settings, HostQuery, HostNames>,
    pauses: Pauses,
    /// Whether the GPU source has been told to let go of the driver.
    is_released: bool,
    /// What waits for the drain that is under way.
    behind_tracker: Option<Observation>,
    /// Whether the devices that each process holds open are shown, so that a close matters.
    shows_holders: bool,
    /// When the core must hear that time has passed, if no source has spoken by then.
    tick: Instant,
    longest_wait: Duration,
}

impl Engine {
    pub fn start(mut settings: Settings) -> Result<Engine, TrackerError> {
        let tracker = TrackerSource::start(&settings.tracker)?;
        let interactive = settings.interactive;
        settings.gpu.sampling.interactive = interactive;
        if interactive {
            settings.node.look_back = settings.interval;
        }
        let (kube_api, sample_interval) = (settings.node.kube_api, settings.node.sample_interval);
        let core = core::Settings {
            books: books::Settings {
                node: settings.node.name.clone(),
                interval: settings.interval,
                linger: settings.linger,
                awaits_receipts: settings.awaits_receipts,
                max_accounts: MAX_ACCOUNTS,
            },
            node: settings.node,
            record_interval: settings.record_interval,
            cluster: settings.cluster,
            run: fastrand::u128(..),
            longest_step: sample_interval * 2 + LONGEST_DELAY,
            hold_back: if interactive {
                Duration::ZERO
            } else {
                node::LONGEST_WAIT
            },
        };
        let (gpu_sender, gpu_reports) = mpsc::channel(BACKLOG);
        let (kubelet_sender, kubelet_reports) = mpsc::channel(1);
        let (api_sender, api_reports) = mpsc::channel(BACKLOG);
        let (slurm_sender, slurm_reports) = mpsc::channel(1);
        slurm::start(settings.slurm, slurm_sender);
        Ok(Engine {
            core: Core::new(core, time()),
            effects: Effects::default(),
            work: RecentWork::default(),
            tracker,
            gpu: GpuSource::start(settings.gpu, gpu_sender),
            gpu_reports,
            kubelet: KubeletSource::start(&settings.kubelet, kubelet_sender),
            kubelet_reports,
            api: kube_api.then(|| ApiSource::start(settings.pods.clone(), api_sender)),
            api_reports,
            slurm_reports,
            lookups: Lookups::new(Folders::new(&settings.pods), Folders::look_up),
            host_lookups: Lookups::new(settings.host, host::look_up),
            pauses: Pauses::default(),
            is_released: false,
            behind_tracker: None,
            shows_holders: interactive,
            tick: Instant::now(),
            longest_wait: sample_interval * 2,
        })
    }

    /// Waits for one observation and books it. It is safe to cancel.
    pub async fn step(&mut self) {
        let lookups = self
            .lookups
            .due()
            .into_iter()
            .chain(self.host_lookups.due());
        let wake = lookups.fold(self.tick, Instant::min);
        let is_free = !self.tracker.is_draining();
        tokio::select! {
            Some(report) = self.gpu_reports.recv(), if is_free => self.observe_after_tracker(Observation::Gpu(report)),
            Some(answer) = self.kubelet_reports.recv(), if is_free => self.observe_after_tracker(Observation::Kubelet(answer)),
            Some(report) = self.api_reports.recv() => match report {
                ApiReport::OperatorPause(pause) => self.pauses.heed_operator(pause, clock::now()),
                report => self.observe(Observation::Api(report)),
            },
            Some(report) = self.slurm_reports.recv() => self.observe(Observation::Slurm(report)),
            names = self.host_lookups.answer() => self.observe(Observation::Host(names)),
            names = self.lookups.answer() => self.observe(Observation::Names(names)),
            drained = self.tracker.drained() => match drained {
                Some(drained) => self.observe_drained(drained),
                None => self.tracker.begin_drain(Vec::new()),
            },
            () = sleep_until(wake) => match (Instant::now() >= self.tick, is_free) {
                (true, true) => self.observe_after_tracker(Observation::Tick),
                (true, false) => self.observe(Observation::Tick),
                (false, _) => {}
            }
        }
        self.pauses.heed_claims(self.core.node().awaits_rebind());
        self.follow_pauses();
        let requests = std::mem::take(&mut self.effects.requests);
        if requests.ask_kubelet {
            self.kubelet.ask_soon();
        }
        if requests.look_up_names || self.core.node().awaits_names() {
            self.lookups.want();
        }
        if self.core.node().awaits_names() {
            self.host_lookups.want();
        }
        let node = self.core.node();
        self.lookups
            .begin_if_due(|| Some(node.name_query(clock::now())));
        self.host_lookups
            .begin_if_due(|| node.host_query(clock::now()));
        if let Some((api, query)) = self.api.as_ref().zip(requests.ask_api) {
            api.ask(query);
        }
    }

    fn observe(&mut self, observation: Observation) {
        let effects = self.core.observe(time(), observation);
        self.note(effects);
        self.tick = Instant::now() + self.longest_wait;
    }

    fn note(&mut self, mut effects: Effects) {
        self.work.follow(self.core.node(), &mut effects);
        effects
            .warnings
            .iter()
            .for_each(|it| warn!("{}", printable(it)));
        self.effects.records.append(&mut effects.records);
        self.effects.events.append(&mut effects.events);
        self.effects.has_new_holder |= effects.has_new_holder;
        self.effects.requests.absorb(effects.requests);
    }

    /// Holds an observation back until the tracker has been drained. The core then knows every
    /// process that it can concern, and whether that is alive.
    fn observe_after_tracker(&mut self, mut observation: Observation) {
        let samples = match &mut observation {
            Observation::Gpu(GpuReport::Samples(samples)) => std::mem::take(samples),
            Observation::Gpu(_) => return self.observe(observation),
            _ => Vec::new(),
        };
        if self.shows_holders {
            self.tracker.recheck_holders();
        }
        self.tracker.begin_drain(samples);
        self.behind_tracker = Some(observation);
    }

    fn observe_drained(&mut self, drained: Drained) {
        let time = time();
        for report in drained.reports {
            let effects = self.core.observe(time, Observation::Process(report));
            self.note(effects);
        }
        if let Some(mut observation) = self.behind_tracker.take() {
            if let Observation::Gpu(GpuReport::Samples(samples)) = &mut observation {
                *samples = drained.samples;
            }
            self.observe(observation);
        }
    }

    async fn finish_drain(&mut self) {
        if self.tracker.is_draining()
            && let Some(drained) = self.tracker.drained().await
        {
            self.observe_drained(drained);
        }
    }

    /// Whether every source has been tried, the GPUs have a first window, and the owners have their names.
    pub fn is_warm(&self) -> bool {
        self.tracker.health().has_scanned && self.core.node().is_warm()
    }

    /// Goes on without a driver that is still starting, so that allocations can be shown.
    pub async fn stop_waiting_for_driver(&mut self) {
        self.gpu.hurry();
        while !self.core.node().knows_devices()
            || self.core.node().awaits_names()
            || !self.tracker.health().has_scanned
        {
            self.step().await;
        }
    }

    /// The books now. Utilization covers the time since the previous snapshot.
    pub fn snapshot(&mut self, receipts: &[Receipt]) -> Snapshot {
        self.gpu.note_export();
        let time = time();
        let (mut snapshot, effects) = self.core.snapshot(time, receipts);
        self.note(effects);
        self.work.forget_absent(self.core.node());
        self.pauses.warn_if_overdue(time.now);
        let pause = self.pauses.current(time.now);
        snapshot.agent.pause_age = pause.map(|it| it.age).unwrap_or_default();
        with_tracker(snapshot, &self.tracker)
    }

    /// The records and events since this was last called.
    pub fn take_effects(&mut self) -> Effects {
        let mut effects = std::mem::take(&mut self.effects);
        self.effects.requests = std::mem::take(&mut effects.requests);
        effects
    }

    /// The checkpoint, and the records that have been closed before it and not taken.
    pub fn checkpoint(&mut self) -> (Vec<Record>, Checkpoint) {
        let (checkpoint, effects) = self.core.checkpoint(time());
        self.note(effects);
        (std::mem::take(&mut self.effects.records), checkpoint)
    }

    /// Goes on from the previous run's last checkpoint.
    pub fn resume(&mut self, checkpoint: Checkpoint) {
        let effects = self.core.resume(checkpoint);
        self.note(effects);
    }

    pub fn release_driver(&mut self) {
        self.pauses.by_signal = true;
        self.follow_pauses();
    }

    /// This also overrules GPU Operator's pause, until its next one.
    pub fn resume_driver(&mut self) {
        self.pauses = Pauses::default();
        self.follow_pauses();
    }

    fn follow_pauses(&mut self) {
        match (self.is_released, self.pauses.wants_driver()) {
            (false, false) => self.gpu.release(),
            (true, true) => self.gpu.resume(),
            _ => {}
        }
        self.is_released = !self.pauses.wants_driver();
    }

    /// Stops the sources. Returns the last snapshot and checkpoint. The last records and events can then be taken.
    pub async fn close(&mut self) -> (Snapshot, Checkpoint) {
        // The source takes one last round as it stops. That it then has no driver is no news.
        self.gpu.stop().await;
        let last_reports = async {
            self.finish_drain().await;
            while let Ok(report) = self.gpu_reports.try_recv() {
                if report != GpuReport::Up(false) {
                    self.observe_after_tracker(Observation::Gpu(report));
                    self.finish_drain().await;
                }
            }
        };
        if timeout(LAST_DRAINS, last_reports).await.is_err() {
            warn!("procfs doesn't answer, so the last samples are not billed");
        }
        // An owner that came just now still gets its names on its usage record.
        if self.core.node().awaits_names() {
            let (node, now) = (self.core.node(), clock::now());
            let (names, host) = tokio::join!(
                timeout(
                    LAST_LOOK_UP,
                    self.lookups.finish(Some(node.name_query(now)))
                ),
                timeout(LAST_LOOK_UP, self.host_lookups.finish(node.host_query(now))),
            );
            let names = names.into_iter().flatten().map(Observation::Names);
            let host = host.into_iter().flatten().map(Observation::Host);
            names.chain(host).for_each(|answer| self.observe(answer));
        }
        let (snapshot, checkpoint, effects) = self.core.close(time());
        self.note(effects);
        (with_tracker(snapshot, &self.tracker), checkpoint)
    }
}

fn with_tracker(mut snapshot: Snapshot, tracker: &TrackerSource) -> Snapshot {
    let (agent, tracker) = (&mut snapshot.agent, tracker.health());
    agent.tracker = Some(tracker.mode);
    agent.sources.push((Source::Tracker, tracker.is_up));
    agent.sources.sort();
    agent.events_lost = tracker.events_lost;
    agent.caps_exceeded += tracker.caps_exceeded;
    snapshot
}
