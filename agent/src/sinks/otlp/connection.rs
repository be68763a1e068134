//! One signal's way to a collector, with its timeouts and its quick retries.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use opentelemetry::Key;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
use opentelemetry_sdk::Resource;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::collector::Collector;
use super::resource::INSTANCE;
use super::settings::Destination;
use super::transport::{Reply, Transport};
use crate::model::{Failure, FailureKind};

/// The waits before each retry of a request that found the collector unavailable.
const BACKOFF: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_millis(200),
    Duration::from_millis(400),
];
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Connection {
    pub destination: Destination,
    pub collector: Rc<Collector>,
    method: &'static str,
    transport: RefCell<Arc<Transport>>,
    /// When a partial rejection was last logged.
    warned: Cell<Option<Instant>>,
}

impl Connection {
    /// `method` is the signal's gRPC path.
    pub fn new(
        destination: Destination,
        method: &'static str,
        collector: Rc<Collector>,
    ) -> Result<Connection> {
        Ok(Connection {
            transport: RefCell::new(Transport::new(&destination, method)?.into()),
            destination,
            collector,
            method,
            warned: Cell::default(),
        })
    }

    pub fn transport(&self) -> Arc<Transport> {
        self.transport.borrow().clone()
    }

    /// Starts over after a failure: a dead peer may leave the socket open, and certificates may
    /// have been renewed. While their files can't be read, the old ones serve.
    pub fn renew(&self) {
        match Transport::new(&self.destination, self.method) {
            Ok(transport) => drop(self.transport.replace(transport.into())),
            Err(error) => debug!("keeping the earlier certificates: {error:#}"),
        }
    }

    /// Makes a request for one Resource. Returns how many of its points or events the collector rejected.
    pub async fn send(
        &self,
        resource: &Resource,
        attempt: impl AsyncFn() -> Reply,
    ) -> Result<u64, Failure> {
        let limit = self.destination.timeout;
        let request = async {
            let silent = |_| {
                Failure::unavailable(format!(
                    "no answer in {}",
                    humantime::format_duration(limit)
                ))
            };
            timeout(limit, self.retry(attempt)).await.map_err(silent)?
        };
        let instance = resource.get(&Key::from_static_str(INSTANCE));
        let reply = self.collector.turns.run(instance, request).await;
        if let Err(Failure {
            pause: Some(pause), ..
        }) = reply
        {
            self.collector.pause(pause);
        }
        // The response for metrics has the same fields under other names.
        let response = ExportLogsServiceResponse::decode(reply?).unwrap_or_default();
        let partial = response.partial_success.unwrap_or_default();
        if partial != Default::default()
            && self
                .warned
                .get()
                .is_none_or(|it| it.elapsed() > BETWEEN_WARNINGS)
        {
            self.warned.set(Some(Instant::now()));
            let (url, count) = (&self.destination.url, partial.rejected_log_records);
            warn!(
                "the collector at {url} took a request and rejected {count} of its items: {:.300}",
                partial.error_message
            );
        }
        Ok(partial.rejected_log_records.try_into().unwrap_or(0))
    }

    async fn retry(&self, attempt: impl AsyncFn() -> Reply) -> Reply {
        let mut reply = attempt().await;
        for delay in BACKOFF {
            if !matches!(&reply, Err(it) if it.kind == FailureKind::Unavailable && it.pause.is_none())
            {
                break;
            }
            // The jitter keeps the nodes of a cluster from coming back all at once.
            sleep(delay.mul_f64(1.0 + fastrand::f64() / 2.0)).await;
            if self.collector.is_paused_at(Instant::now()) {
                break;
            }
            reply = attempt().await;
        }
        reply
    }
}
