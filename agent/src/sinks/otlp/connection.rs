//! The way to a collector, over either protocol.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use opentelemetry::Key;
use opentelemetry_otlp::{
    LogExporter, MetricExporter, RetryPolicy, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::logs::{LogBatch, LogExporter as _, SdkLogRecord};
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::{Channel, Endpoint};

use super::collector::Collector;
use super::failure::{Failure, FailureKind};
use super::http_client::{self, Http};
use super::resource::{INSTANCE, scope};
use super::settings::{Destination, Protocol};
use super::turns::Turns;
use super::{retry_info, tls};

/// Before each retry of a request that found the collector unavailable.
const BACKOFF: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_millis(200),
    Duration::from_millis(400),
];

/// Connects at the first request.
#[derive(Debug)]
pub struct Connection {
    pub destination: Destination,
    pub collector: Rc<Collector>,
    transport: Transport,
    metrics: MetricExporter,
    /// Only one of this signal's requests for a Resource lines up at the collector, so that the other
    /// signal never waits behind a backlog.
    turns: Turns,
    /// Once a request has met an outage, those that wait behind it fail alike, until [`Connection::renew`].
    outage: RefCell<Option<Failure>>,
}

#[derive(Debug)]
enum Transport {
    Grpc(Channel),
    Http(Arc<Http>),
}

macro_rules! compressed {
    ($builder:expr, $destination:expr) => {
        match $destination.gzip {
            true => $builder.with_compression(opentelemetry_otlp::Compression::Gzip),
            false => $builder,
        }
    };
}

/// Builds an exporter. The two signals' builders share their methods but no trait.
/// Its own retries are off: it would keep a collector's wish for a pause to itself, and cut it to 30 s.
macro_rules! exporter {
    ($builder:expr, $transport:expr, $destination:expr) => {
        match $transport {
            Transport::Grpc(channel) => compressed!($builder.with_tonic(), $destination)
                .with_channel(channel.clone())
                .with_retry_policy(RetryPolicy::disabled())
                .with_timeout($destination.timeout)
                .build(),
            Transport::Http(client) => compressed!($builder.with_http(), $destination)
                .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
                .with_shared_http_client(client.clone())
                .with_retry_policy(RetryPolicy::disabled())
                .with_endpoint($destination.url.to_string())
                .with_timeout($destination.timeout)
                .build(),
        }
    };
}

impl Connection {
    pub fn new(destination: Destination, collector: Rc<Collector>) -> Result<Connection> {
        let transport = match destination.protocol {
            Protocol::Grpc => {
                // Each reply header that was remembered from a burst would hold a page of the heap.
                let mut endpoint = Endpoint::from(destination.url.clone())
                    .connect_timeout(destination.timeout)
                    .http2_header_table_size(256);
                if tls::is_wanted(&destination) {
                    endpoint = endpoint.tls_config(tls::for_grpc(&destination)?)?;
                }
                Transport::Grpc(endpoint.connect_lazy())
            }
            Protocol::Http => Transport::Http(Arc::new(Http::new(&destination)?)),
        };
        let builder = MetricExporter::builder().with_temporality(Temporality::Cumulative);
        let metrics = exporter!(builder, &transport, destination)?;
        Ok(Connection {
            destination,
            collector,
            transport,
            metrics,
            turns: Turns::default(),
            outage: RefCell::default(),
        })
    }

    /// Starts over after a failure: a dead peer may leave the socket open, and certificates may
    /// have been renewed. While their files can't be read, the old ones serve.
    pub fn renew(&mut self) {
        self.outage.take();
        match Connection::new(self.destination.clone(), self.collector.clone()) {
            Ok(connection) => *self = connection,
            Err(error) => tracing::debug!("keeping the earlier certificates: {error:#}"),
        }
    }

    pub async fn send_metrics(&self, metrics: &ResourceMetrics) -> Result<(), Failure> {
        self.send(metrics.resource(), || self.metrics.export(metrics))
            .await
    }

    pub async fn send_logs(
        &self,
        resource: &Resource,
        logs: &[SdkLogRecord],
    ) -> Result<(), Failure> {
        // A log exporter has one Resource. It is only a few fields over the shared transport.
        let mut exporter = exporter!(LogExporter::builder(), &self.transport, self.destination)
            .map_err(Failure::unavailable)?;
        exporter.set_resource(resource);
        let scope = scope();
        let batch: Vec<_> = logs.iter().map(|log| (log, &scope)).collect();
        self.send(resource, || exporter.export(LogBatch::new(&batch)))
            .await
    }

    async fn send<F>(&self, resource: &Resource, export: impl Fn() -> F) -> Result<(), Failure>
    where
        F: Future<Output = OTelSdkResult>,
    {
        let request = async {
            let limit = self.destination.timeout;
            let outcome = timeout(limit, self.retry(export))
                .await
                .unwrap_or_else(|_| {
                    let limit = humantime::format_duration(limit);
                    Err(Failure::unavailable(format!("no answer in {limit}")))
                });
            outcome.inspect_err(|failure| {
                if let Some(pause) = failure.pause {
                    self.collector.pause(pause);
                }
                if !failure.kind.concerns_the_request() {
                    self.outage.replace(Some(failure.clone()));
                }
            })
        };
        let instance = resource.get(&Key::from_static_str(INSTANCE));
        let request = self.collector.turns.run(instance.clone(), request);
        self.turns.run(instance, request).await
    }

    async fn retry<F>(&self, export: impl Fn() -> F) -> Result<(), Failure>
    where
        F: Future<Output = OTelSdkResult>,
    {
        let mut backoff = BACKOFF.into_iter();
        loop {
            if let Some(outage) = self.outage.borrow().clone() {
                return Err(outage);
            }
            let Err(failure) = self.attempt(export()).await else {
                return Ok(());
            };
            let may_pass = failure.kind == FailureKind::Unavailable && failure.pause.is_none();
            let Some(delay) = backoff.next().filter(|_| may_pass) else {
                return Err(failure);
            };
            // The jitter keeps the nodes of a cluster from coming back all at once.
            sleep(delay.mul_f64(1.0 + fastrand::f64() / 2.0)).await;
            if self.collector.is_paused_at(Instant::now()) {
                return Err(failure);
            }
        }
    }

    async fn attempt(&self, export: impl Future<Output = OTelSdkResult>) -> Result<(), Failure> {
        match self.transport {
            Transport::Grpc(_) => {
                let (outcome, pause) = retry_info::watch(export).await;
                outcome.map_err(|error| Failure::of_grpc(&words(error), pause))
            }
            Transport::Http(_) => {
                let (outcome, failure) = http_client::watch(export).await;
                outcome
                    .map_err(|error| failure.unwrap_or_else(|| Failure::unavailable(words(error))))
            }
        }
    }
}

fn words(error: OTelSdkError) -> String {
    match error {
        OTelSdkError::InternalFailure(message) => message,
        other => other.to_string(),
    }
}
