//! Turns points into the SDK's request.
//!
//! In the SDK a request has one Resource, and an instrument has one start time and a limit on its
//! series, all fixed at creation. So the rows that one owner gains at one time get a provider of
//! their own, which is never rebuilt: a live series keeps its start time, and none can overflow.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, MeterProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::metrics::{
    Instrument, InstrumentKind, ManualReader, Pipeline, SdkMeterProvider, Stream, Temporality,
};

use super::resource::scope;
use crate::model::Label;
use crate::sinks::metrics::{Kind, MAX_SERIES_PER_ROW, METRICS, OwnLabels, Point, Row};

/// A row's labels as the SDK takes them. Copies share their text.
pub type Attributes = Arc<[KeyValue]>;

pub fn attributes(mut labels: Vec<Label>) -> Attributes {
    // The SDK sorts them for every point, which is quickest when they are sorted.
    labels.sort();
    labels.into_iter().map(attribute).collect()
}

fn attribute((key, value): Label) -> KeyValue {
    match key {
        std::borrow::Cow::Borrowed(key) => KeyValue::new(key, value),
        std::borrow::Cow::Owned(key) => KeyValue::new(Arc::<str>::from(key), value),
    }
}

pub type Readings = Vec<(Attributes, Vec<Point>)>;

#[derive(Debug)]
pub struct Provider {
    reader: SharedReader,
    /// What the instruments observe. Empty between collections.
    readings: Arc<Mutex<Readings>>,
    _provider: SdkMeterProvider,
}

impl Provider {
    pub fn new(resource: Resource, rows: &[Row]) -> Provider {
        let reader = SharedReader::default();
        // The SDK takes the room for an instrument's limit at once, so each gets only what it can need.
        let count = rows.len().max(1);
        let view = move |instrument: &Instrument| {
            let metric = METRICS
                .iter()
                .find(|metric| metric.name == instrument.name())?;
            let each = match metric.own_labels {
                OwnLabels::None | OwnLabels::Fixed(_) => 1,
                OwnLabels::By(_) | OwnLabels::Info(_) => MAX_SERIES_PER_ROW,
            };
            Stream::builder()
                .with_cardinality_limit(count * each)
                .build()
                .ok()
        };
        let provider = SdkMeterProvider::builder()
            .with_resource(resource)
            .with_reader(reader.clone())
            .with_view(view)
            .build();
        let meter = provider.meter_with_scope(scope());
        let readings = Arc::<Mutex<Readings>>::default();
        for (index, metric) in METRICS.iter().enumerate() {
            if !rows.iter().any(|&row| metric.applies_to(row)) {
                continue;
            }
            let readings = readings.clone();
            let callback = move |instrument: &dyn AsyncInstrument<f64>| {
                observe(
                    instrument,
                    index,
                    &readings.lock().unwrap_or_else(PoisonError::into_inner),
                );
            };
            // The provider keeps the callback, so the instrument's handle can go.
            macro_rules! register {
                ($instrument:ident) => {{
                    meter
                        .$instrument(metric.name)
                        .with_unit(metric.unit)
                        .with_description(metric.help)
                        .with_callback(callback)
                        .build();
                }};
            }
            match metric.kind {
                Kind::Counter => register!(f64_observable_counter),
                Kind::UpDownCounter => register!(f64_observable_up_down_counter),
                Kind::Gauge => register!(f64_observable_gauge),
            }
        }
        Provider {
            reader,
            readings,
            _provider: provider,
        }
    }

    pub fn collect(&self, readings: Readings) -> Result<ResourceMetrics, OTelSdkError> {
        let show =
            |readings| *self.readings.lock().unwrap_or_else(PoisonError::into_inner) = readings;
        let mut metrics = ResourceMetrics::default();
        show(readings);
        let result = self.reader.collect(&mut metrics);
        show(Readings::new());
        result.map(|()| metrics)
    }

    /// The SDK keeps a copy of each gauge's labels until a collection finds the gauge unobserved.
    pub fn forget_series(&self) {
        self.collect(Readings::new()).ok();
    }
}

fn observe(instrument: &dyn AsyncInstrument<f64>, index: usize, readings: &Readings) {
    for (attributes, points) in readings {
        for point in points.iter().filter(|point| point.index == index) {
            if point.own_labels.is_empty() {
                instrument.observe(point.value, attributes);
            } else {
                let own = point.own_labels.iter().cloned().map(attribute);
                instrument.observe(
                    point.value,
                    &attributes.iter().cloned().chain(own).collect::<Vec<_>>(),
                );
            }
        }
    }
}

/// The provider takes its reader by value, and collecting needs it too.
#[derive(Clone, Debug, Default)]
struct SharedReader(Arc<ManualReader>);

impl MetricReader for SharedReader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, metrics: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(metrics)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, _: InstrumentKind) -> Temporality {
        Temporality::Cumulative
    }
}
