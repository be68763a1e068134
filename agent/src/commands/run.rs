//! `gpuledger run`: the agent.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use tracing::{error, info, warn};

use super::sinks::Sinks;
use super::usage::check_run;
use crate::commands::cli::RunArgs;
use crate::engine::Engine;
use crate::model::Checkpoint;
use crate::store::{self, Keeper, Notice};
use crate::system::heap::Ebb;
use crate::system::stop::Stop;
use crate::system::{clock, code};

/// The first export waits this long at most for the sources, and the sources for the store.
const WARM_UP: Duration = Duration::from_secs(3);
/// How long a stop takes at most. Kubernetes kills the agent after 30 s.
const STOP_TIME: Duration = Duration::from_secs(24);
/// The parts of it by which the last records must be stored, and in which their acknowledgements are.
const STORING_TIME: Duration = Duration::from_secs(10);
const LAST_WRITE: Duration = Duration::from_secs(1);

/// `ignored` has a sentence for each variable that means nothing.
pub async fn run(args: RunArgs, mut ignored: Vec<String>) -> Result<ExitCode> {
    // These come first, as each would end the process until it is caught.
    let mut stop = Stop::listen()?;
    let mut release = signal(SignalKind::user_defined1())?;
    let mut resume = signal(SignalKind::user_defined2())?;

    let (interval, mut settings) = check_run(&args, &mut ignored)?;
    ignored.iter().for_each(|sentence| warn!("{sentence}"));
    let mut engine = args.sources.engine(interval);
    engine.linger = args.exports.linger;
    engine.record_interval = args.records.record_interval;
    engine.awaits_receipts = settings.metrics.is_some();
    engine.gpu.sampling.extras = args.exports.dcgm_compat.is_some();
    let store = args
        .records
        .state_dir
        .clone()
        .map(|folder| store::Settings {
            folder,
            retention: args.records.retention,
            limit: args.records.state_limit,
            proc_root: args.sources.proc_root.clone(),
            delivers: settings.events.is_some(),
        });
    settings.are_stored = store.is_some();
    let mut sinks = Sinks::start(&args, settings, interval)?;
    let mut keeper = Keeper::start(store)?;
    let previous = tokio::select! {
        () = stop.requested() => return Ok(ExitCode::SUCCESS),
        previous = open_store(&args, &mut keeper, &mut sinks) => previous,
    };
    sinks.listen(&args).await?;
    info!(
        "gpuledger {} on node {}",
        env!("CARGO_PKG_VERSION"),
        args.sources.node()
    );
    let mut engine = Engine::start(engine)?;
    previous
        .into_iter()
        .for_each(|checkpoint| engine.resume(checkpoint));

    let mut exports = schedule(WARM_UP, interval);
    let (mut exported, mut ticks) = (false, 0_u8);
    let mut ebb = Ebb::default();
    while sinks.have_readers() {
        keeper.add(engine.take_records());
        sinks.announce(engine.take_events(), &mut keeper);
        tokio::select! {
            () = stop.requested() => break,
            _ = release.recv() => engine.release_driver(),
            _ = resume.recv() => engine.resume_driver(),
            _ = exports.tick() => {
                exported = true;
                ticks = ticks.saturating_add(1);
                // By now every source and sink has started.
                if ticks == 2 {
                    code::unmap_unused();
                }
                engine.acknowledge(&sinks.take_receipts());
                let snapshot = engine.snapshot();
                keeper.want_checkpoint();
                ebb.note(snapshot.accounts.len(), clock::now());
                sinks.publish(snapshot, &keeper);
            }
            notice = keeper.next() => match notice {
                Notice::WantsCheckpoint => {
                    let (records, checkpoint) = engine.checkpoint();
                    keeper.add(records);
                    keeper.commit(checkpoint);
                }
                Notice::Resumed(checkpoint) => engine.resume(checkpoint),
                Notice::Locked => bail!("another agent has taken --state-dir. This one ends, so that nothing is billed twice"),
                Notice::Progress => {}
            },
            events = sinks.settled() => sinks.settle(events, &mut keeper),
            () = sinks.listing_wanted() => {
                engine.recheck_holders().await;
                sinks.answer(&engine.listing());
            }
            () = engine.step() => {
                if engine.has_outgrown_checkpoint() {
                    keeper.want_checkpoint_soon();
                }
                if !exported && engine.is_warm() {
                    exported = true;
                    exports = schedule(Duration::ZERO, interval);
                }
            }
        }
    }
    close(engine, keeper, sinks).await;
    Ok(ExitCode::SUCCESS)
}

/// Waits for any other agent to leave the folder, and returns the previous run's last checkpoint.
/// A disk that fails or hangs holds nothing up.
async fn open_store(args: &RunArgs, keeper: &mut Keeper, sinks: &mut Sinks) -> Option<Checkpoint> {
    let (folder, mut has_waited) = (args.records.state_dir.as_ref()?, false);
    loop {
        match timeout(WARM_UP, keeper.next()).await {
            Ok(Notice::Resumed(checkpoint)) => return Some(checkpoint),
            Ok(Notice::Locked) => {
                if !std::mem::replace(&mut has_waited, true) {
                    warn!(
                        "waiting for the other agent that has {} to exit. This one bills nothing meanwhile",
                        folder.display()
                    );
                    // Liveness probes need an answer. The other agent may have the port too.
                    sinks.listen(args).await.ok();
                }
                sinks.keep_alive();
            }
            _ => return None,
        }
    }
}

async fn close(mut engine: Engine, mut keeper: Keeper, mut sinks: Sinks) {
    info!("stopping");
    let began = Instant::now();
    let (snapshot, checkpoint) = engine.close().await;
    keeper.add(engine.take_records());
    keeper.want_checkpoint();
    sinks.make_room(&mut keeper);
    keeper.flush(&checkpoint, began + STORING_TIME).await;
    sinks.announce(engine.take_events(), &mut keeper);
    let is_stored = keeper.stores();
    let unsent = sinks
        .close(snapshot, &mut keeper, began + STOP_TIME - LAST_WRITE)
        .await;
    let deadline = Instant::now() + LAST_WRITE;
    keeper.set_room(0);
    keeper.flush(&checkpoint, deadline).await;
    match keeper.close(deadline).await + if is_stored { 0 } else { unsent } {
        0 if unsent > 0 => info!("stopped. The ledger keeps the records that could not be sent"),
        0 => {}
        lost => error!("stopped, and {lost} records were lost"),
    }
}

fn schedule(first: Duration, interval: Duration) -> Interval {
    let mut exports = interval_at(Instant::now() + first, interval);
    exports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    exports
}
