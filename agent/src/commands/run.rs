//! `gpuledger run`: the agent.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use tracing::{info, warn};

use super::courier::Courier;
use super::sinks::Sinks;
use super::stopping;
use super::usage::check_run;
use crate::commands::cli::RunArgs;
use crate::engine::Engine;
use crate::model::Checkpoint;
use crate::model::name::cut;
use crate::outbox::{Action, Input};
use crate::sinks::otlp::Otlp;
use crate::store;
use crate::system::stop::Stop;

/// The first export waits this long at most for the sources, and the sources for the store.
const WARM_UP: Duration = Duration::from_secs(3);

struct Agent {
    engine: Engine,
    courier: Courier,
    sinks: Sinks,
}

/// `ignored` has a sentence for each variable that means nothing.
pub async fn run(mut args: RunArgs, mut ignored: Vec<String>) -> Result<ExitCode> {
    // These come first, as each would end the process until it is caught.
    let mut stop = Stop::listen()?;
    let mut release = signal(SignalKind::user_defined1())?;
    let mut resume = signal(SignalKind::user_defined2())?;

    let (interval, settings) = check_run(&args, &mut ignored)?;
    ignored.iter().for_each(|sentence| warn!("{sentence}"));
    let mut engine = args.sources.engine(interval);
    engine.linger = args.exports.linger;
    engine.record_interval = args.records.record_interval;
    engine.awaits_receipts = settings.metrics.is_some();
    engine.gpu.sampling.extras = args.exports.dcgm_compat.is_some();
    engine.cluster = args
        .records
        .cluster_name
        .as_deref()
        .filter(|it| !it.is_empty())
        .map(cut);
    if let Some(folder) = &mut args.records.state_dir {
        let disk = store::Disk::of(folder);
        *folder = disk.folder_for(folder, &args.sources.node());
        disk.risk().inspect(|risk| {
            warn!(
                "the ledger in {} {risk}. Have an archive pull it",
                folder.display()
            )
        });
    }
    let store = store::Settings {
        node: args.sources.node(),
        folder: args.records.state_dir.clone(),
        retention: args.records.retention,
        limit: args.records.state_limit,
        boot: args.records.state_dir.as_ref().and_then(|_| boot_id(&args)),
        delivers: settings.events.is_some(),
    };
    let mut sinks = Sinks::start(&args, settings, interval)?;
    let mut courier = Courier::start(store, sinks.otlp.as_ref().and_then(|it| it.logs.clone()))?;
    let previous = tokio::select! {
        () = stop.requested() => return Ok(ExitCode::SUCCESS),
        previous = open_ledger(&args, &mut courier, &mut sinks) => previous,
    };
    sinks.listen(&args).await?;
    info!(
        "gpuledger {} on node {}",
        env!("CARGO_PKG_VERSION"),
        args.sources.node()
    );
    let mut agent = Agent {
        engine: Engine::start(engine)?,
        courier,
        sinks,
    };
    previous
        .into_iter()
        .for_each(|checkpoint| agent.engine.resume(checkpoint));

    let (mut exports, mut has_exported) = (schedule(WARM_UP, interval), false);
    while agent.sinks.have_readers() {
        agent.pass_on_effects()?;
        tokio::select! {
            () = stop.requested() => break,
            _ = release.recv() => agent.engine.release_driver(),
            _ = resume.recv() => agent.engine.resume_driver(),
            _ = exports.tick() => {
                has_exported = true;
                agent.export()?;
            }
            input = agent.courier.next() => agent.feed(input)?,
            () = agent.sinks.listing_wanted() => {
                agent.engine.recheck_holders().await;
                agent.sinks.answer(&agent.engine.listing());
            }
            () = agent.engine.step() => {
                if !has_exported && agent.engine.is_warm() {
                    has_exported = true;
                    exports = schedule(Duration::ZERO, interval);
                }
            }
        }
    }
    info!("stopping");
    let began = Instant::now();
    let (snapshot, checkpoint) = agent.engine.close().await;
    let effects = agent.engine.take_effects();
    agent.sinks.print(effects.events.clone());
    let events = effects.events.into_iter().map(Input::Event);
    let inputs = [Input::Stop(effects.records, checkpoint)]
        .into_iter()
        .chain(events);
    inputs.for_each(|input| drop(agent.courier.feed(input)));
    Ok(stopping::stop(agent.courier, agent.sinks, snapshot, began).await)
}

impl Agent {
    fn export(&mut self) -> Result<()> {
        let receipts = self.sinks.otlp.as_ref().map(Otlp::take_receipts);
        let snapshot = self.engine.snapshot(&receipts.unwrap_or_default());
        self.sinks.publish(snapshot, &self.courier.outbox);
        self.feed(Input::Export)
    }

    fn pass_on_effects(&mut self) -> Result<()> {
        let effects = self.engine.take_effects();
        self.sinks.print(effects.events.clone());
        Input::of(effects).try_for_each(|input| self.feed(input))
    }

    fn feed(&mut self, input: Input) -> Result<()> {
        for action in self.courier.feed(input) {
            match action {
                Action::TakeCheckpoint => {
                    let (records, checkpoint) = self.engine.checkpoint();
                    self.feed(Input::Checkpoint(records, checkpoint))?;
                }
                Action::Resume(checkpoint) => self.engine.resume(checkpoint),
                Action::Print(records) => self.sinks.print(records),
                Action::Locked => bail!(
                    "another agent has taken --state-dir. This one ends, so that nothing is billed twice"
                ),
                Action::Disk(_) | Action::Send(_) | Action::Log(..) => {}
            }
        }
        Ok(())
    }
}

fn boot_id(args: &RunArgs) -> Option<String> {
    let id = std::fs::read_to_string(args.sources.proc_root.join("sys/kernel/random/boot_id"));
    let id = id.inspect_err(|error| warn!("can't read the boot ID under --proc-root ({error}), so the agent's downtime is never billed"));
    Some(id.ok()?.trim().to_owned())
}

/// Waits for any other agent to leave the folder, and returns the previous run's last checkpoint.
/// A disk that fails or hangs holds nothing up.
async fn open_ledger(
    args: &RunArgs,
    courier: &mut Courier,
    sinks: &mut Sinks,
) -> Option<Checkpoint> {
    let mut has_waited = false;
    loop {
        let input = timeout(WARM_UP, courier.next()).await.ok()?;
        let mut is_over = matches!(input, Input::Disk(_));
        for action in courier.feed(input) {
            match action {
                Action::Resume(checkpoint) => return Some(checkpoint),
                Action::Print(records) => sinks.print(records),
                Action::Locked => {
                    if !std::mem::replace(&mut has_waited, true) {
                        let folder = args.records.state_dir.as_ref()?.display();
                        warn!(
                            "waiting for the other agent that has {folder} to exit. This one bills nothing meanwhile"
                        );
                        // Liveness probes need an answer. The other agent may have the port too.
                        sinks.listen(args).await.ok();
                    }
                    sinks.keep_alive();
                    is_over = false;
                }
                _ => {}
            }
        }
        if is_over {
            return None;
        }
    }
}

fn schedule(first: Duration, interval: Duration) -> Interval {
    let mut exports = interval_at(Instant::now() + first, interval);
    exports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    exports
}
