//! Pushes metrics over OTLP from a task of its own, and gives the outbox a way to send its batches.

mod collector;
mod connection;
mod failure;
mod logs;
mod metrics;
mod outage;
mod provider;
mod resource;
mod round;
mod settings;
mod tls;
mod transport;
mod turns;

pub use logs::Logs;
pub use settings::{Destination, Protocol, Settings, environment, parse_endpoint};

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use self::collector::Collector;
use self::connection::Connection;
use self::metrics::{MetricPusher, Progress};
use self::outage::Outages;
use self::resource::Resources;
use crate::model::{FailureKind, Receipt, Snapshot, Text};

/// Prometheus keeps milliseconds, and refuses a second value for one timestamp.
const BETWEEN_PUSHES: Duration = Duration::from_millis(2);
/// At a stop, the last metrics wait this long for each next acknowledgement.
pub const LAST_PUSH: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Otlp {
    pub logs: Option<Rc<Logs>>,
    metrics: Option<Metrics>,
    outages: Rc<Outages>,
}

/// The handle of the task that pushes metrics.
#[derive(Debug)]
struct Metrics {
    task: JoinHandle<()>,
    /// Holds only the latest, so a slow collector skips snapshots. Dropping it tells the task to finish.
    snapshots: watch::Sender<Option<Rc<Snapshot>>>,
    progress: Rc<Progress>,
    collector: Rc<Collector>,
}

impl Otlp {
    /// Must be called inside a `LocalSet`. It fails only on wrong settings, as nothing is sent yet.
    pub fn start(settings: Settings, node: Text) -> Result<Otlp> {
        let (resources, outages) = (
            Resources::new(node, &settings.attributes),
            Rc::<Outages>::default(),
        );
        let authority = |it: &Option<Destination>| it.as_ref()?.url.authority().cloned();
        let collector = Rc::<Collector>::default();
        let has_one_collector = authority(&settings.metrics) == authority(&settings.events);
        let logs = settings.events.map(|destination| {
            let collector = if has_one_collector {
                collector.clone()
            } else {
                Rc::default()
            };
            Logs::new(destination, collector, resources.clone(), outages.clone()).map(Rc::new)
        });
        let metrics = settings.metrics.map(|destination| {
            info!("pushing metrics to {}", destination.url);
            let connection = Connection::new(destination, metrics::METHOD, collector.clone())?;
            let pusher = MetricPusher::new(connection, resources, outages.clone())?;
            let (snapshots, receiver) = watch::channel(None);
            anyhow::Ok(Metrics {
                progress: pusher.progress.clone(),
                task: spawn_local(push_metrics(pusher, receiver)),
                snapshots,
                collector,
            })
        });
        Ok(Otlp {
            logs: logs.transpose()?,
            metrics: metrics.transpose()?,
            outages,
        })
    }

    pub fn publish(&self, snapshot: Rc<Snapshot>) {
        let Some(metrics) = &self.metrics else { return };
        // A collector that takes only logs would otherwise keep every ended account in the books.
        let takes_logs = self.logs.as_ref().is_some_and(|it| it.is_working());
        if takes_logs && self.outages.of("metrics") == Some(FailureKind::NoPipeline) {
            let ended = snapshot.accounts.iter().filter_map(|it| it.ended);
            metrics.progress.receipts.borrow_mut().extend(ended);
        }
        metrics.snapshots.send_replace(Some(snapshot));
    }

    pub fn exports_failed(&self) -> u64 {
        self.outages.failed.get()
    }

    /// The ended accounts whose true final values the collector has acknowledged.
    pub fn take_receipts(&self) -> Vec<Receipt> {
        self.metrics
            .iter()
            .flat_map(|it| it.progress.receipts.take())
            .collect()
    }

    /// Pushes the last snapshot, for as long as the collector keeps answering.
    pub async fn close(self, snapshot: Rc<Snapshot>, deadline: Instant) {
        let Some(Metrics {
            mut task,
            snapshots,
            progress,
            collector,
        }) = self.metrics
        else {
            return;
        };
        snapshots.send_replace(Some(snapshot));
        drop(snapshots);
        while !collector.is_paused_at(deadline) {
            let before = progress.acknowledged.get();
            if timeout_at(deadline.min(Instant::now() + LAST_PUSH), &mut task)
                .await
                .is_ok()
            {
                return;
            }
            if before == progress.acknowledged.get() || Instant::now() >= deadline {
                break;
            }
        }
        task.abort();
        warn!(
            "stopping without the collector's answer: its counters may lack the usage since the last acknowledged push"
        );
    }
}

async fn push_metrics(
    mut pusher: MetricPusher,
    mut snapshots: watch::Receiver<Option<Rc<Snapshot>>>,
) {
    let mut has_more = false;
    while snapshots.changed().await.is_ok() {
        pusher.connection.collector.wait_out_pause().await;
        let snapshot = snapshots.borrow_and_update().clone();
        if let Some(snapshot) = snapshot {
            has_more = pusher.push(&snapshot).await;
            sleep(BETWEEN_PUSHES).await;
        }
    }
    // The last snapshot has no successor to carry the rest. What has been delivered makes room for it.
    let mut last = snapshots.borrow().clone();
    while let Some(last) = last.as_mut().filter(|_| has_more) {
        pusher.connection.collector.wait_out_pause().await;
        let receipts = pusher.progress.receipts.take();
        let accounts = &mut Rc::make_mut(last).accounts;
        accounts.retain(|account| account.ended.is_none_or(|it| !receipts.contains(&it)));
        has_more = pusher.push(last).await;
        sleep(BETWEEN_PUSHES).await;
    }
}

/// Sends a request without points, to see whether the collector takes metrics.
pub async fn check_metrics(destination: Destination) -> Result<()> {
    let connection = Connection::new(destination, metrics::METHOD, Rc::default())?;
    let exporter = metrics::exporter(&connection)?;
    Ok(metrics::send(&connection, &exporter, &ResourceMetrics::default()).await?)
}

/// Sends a request without records, to see whether the collector takes logs.
pub async fn check_events(destination: Destination) -> Result<()> {
    let logs = Logs::new(
        destination,
        Rc::default(),
        Resources::new(Text::default(), &[]),
        Rc::default(),
    )?;
    Ok(logs.request(&[]).await.map(drop)?)
}
