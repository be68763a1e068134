//! Sends the outbox's batches as OTLP logs.

use std::cell::Cell;
use std::io::Read;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::Result;
use bytes::Bytes;
use flate2::read::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue,
};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use prost::Message;

use super::collector::Collector;
use super::connection::Connection;
use super::outage::{self, Outages};
use super::resource::{Resources, SCOPE};
use super::settings::Destination;
use crate::model::{Event, Failure, FailureKind, Field, nanos, subject};
use crate::outbox::Batch;
use crate::sinks::metrics::{EventRecord, Severity};
use crate::text::printable;

const METHOD: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";
const SIGNAL: &str = "events";

#[derive(Debug)]
pub struct Logs {
    connection: Connection,
    resources: Resources,
    outages: Rc<Outages>,
    /// A collector that has taken logs has a pipeline for them, whatever a proxy says while it is away.
    has_taken_any: Cell<bool>,
}

impl Logs {
    pub fn new(
        destination: Destination,
        collector: Rc<Collector>,
        resources: Resources,
        outages: Rc<Outages>,
    ) -> Result<Logs> {
        Ok(Logs {
            connection: Connection::new(destination, METHOD, collector)?,
            resources,
            outages,
            has_taken_any: Cell::default(),
        })
    }

    pub fn is_paused_at(&self, time: tokio::time::Instant) -> bool {
        self.connection.collector.is_paused_at(time)
    }

    /// Whether the collector is known to take logs now.
    pub fn is_working(&self) -> bool {
        self.has_taken_any.get() && self.outages.of(SIGNAL).is_none()
    }

    /// Whether the collector takes metrics, and has never known of logs.
    pub fn lacks_pipeline(&self) -> bool {
        self.lacks_pipeline_by(self.outages.of(SIGNAL))
    }

    fn lacks_pipeline_by(&self, failure: Option<FailureKind>) -> bool {
        failure == Some(FailureKind::NoPipeline)
            && !self.has_taken_any.get()
            && self.outages.of("metrics").is_none()
    }

    /// Returns how many of the events the collector rejected.
    pub async fn send(&self, batch: Batch) -> Result<u64, Failure> {
        self.connection.collector.wait_out_pause().await;
        let answer = self.request(&batch.events).await;
        self.has_taken_any.update(|it| it || answer.is_ok());
        let failure = answer.as_ref().err();
        let (consequence, is_counted) = match failure.map(|it| it.kind) {
            // One refusal says nothing of the collector yet.
            Some(kind) if kind.concerns_the_request() && !batch.is_probe => return answer,
            Some(kind) if kind.concerns_the_request() => (
                "they are kept and tried again; the collector's log may say why",
                true,
            ),
            kind if self.lacks_pipeline_by(kind) => (
                "it takes no logs, so usage records stay in the ledger, and metrics are not affected; give it a logs pipeline, or set OTEL_LOGS_EXPORTER=none",
                false,
            ),
            _ => (outage::KEPT, failure.is_some()),
        };
        self.outages
            .failed
            .update(|count| count + u64::from(is_counted));
        self.outages
            .note(&self.connection, failure, SIGNAL, consequence);
        answer
    }

    /// The events must have one owner. With none, this only tests the collector.
    pub async fn request(&self, events: &[Event]) -> Result<u64, Failure> {
        let owner = events.first().map(|it| subject(it.labels()));
        let resource = self.resources.of(&owner.unwrap_or_default());
        let logs = ResourceLogs {
            resource: Some(Resource {
                attributes: ResourceAttributesWithSchema::from(&resource).attributes.0,
                ..Resource::default()
            }),
            scope_logs: vec![ScopeLogs {
                scope: Some(InstrumentationScope {
                    name: SCOPE.into(),
                    ..Default::default()
                }),
                log_records: events.iter().map(|it| self.log_record(it)).collect(),
                ..ScopeLogs::default()
            }],
            ..ResourceLogs::default()
        };
        let request = self.encode(ExportLogsServiceRequest {
            resource_logs: vec![logs],
        });
        let (request, transport) = (
            request.map_err(Failure::faulted)?,
            self.connection.transport(),
        );
        self.connection
            .send(&resource, async || transport.carry(request.clone()).await)
            .await
    }

    fn encode(&self, message: ExportLogsServiceRequest) -> Result<http::Request<Bytes>> {
        let Destination {
            url, headers, gzip, ..
        } = &self.connection.destination;
        let (mut request, mut body) = (http::Request::post(url), message.encode_to_vec());
        if *gzip {
            let plain = std::mem::take(&mut body);
            GzEncoder::new(&*plain, Default::default()).read_to_end(&mut body)?;
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        let mut request = request
            .header(CONTENT_TYPE, "application/x-protobuf")
            .body(body.into())?;
        request.headers_mut().extend(headers.clone());
        Ok(request)
    }

    fn log_record(&self, event: &Event) -> LogRecord {
        let described = EventRecord::new(event, &self.resources.node);
        let (number, name) = match described.severity {
            Severity::Info => (SeverityNumber::Info, "INFO"),
            Severity::Warn => (SeverityNumber::Warn, "WARN"),
            Severity::Error => (SeverityNumber::Error, "ERROR"),
        };
        let since_1970 = |time: SystemTime| {
            nanos(
                time.duration_since(SystemTime::UNIX_EPOCH)
                    .unwrap_or_default(),
            )
        };
        let attributes = described.fields.into_iter().map(|(key, field)| KeyValue {
            key: key.into(),
            value: Some(value(field)),
            ..KeyValue::default()
        });
        LogRecord {
            event_name: described.name.into(),
            time_unix_nano: since_1970(event.time),
            observed_time_unix_nano: since_1970(SystemTime::now()),
            severity_number: number.into(),
            severity_text: name.into(),
            body: Some(value(Field::Text(printable(&described.summary).into()))),
            attributes: attributes.collect(),
            ..LogRecord::default()
        }
    }
}

fn value(field: Field) -> AnyValue {
    let value = match field {
        Field::Text(text) => Value::StringValue(text.to_string()),
        Field::Whole(whole) => Value::IntValue(whole.try_into().unwrap_or(i64::MAX)),
        Field::Number(number) => Value::DoubleValue(number),
        Field::List(list) => Value::ArrayValue(ArrayValue {
            values: list
                .into_iter()
                .map(|it| value(Field::Text(it.into())))
                .collect(),
        }),
    };
    AnyValue { value: Some(value) }
}
