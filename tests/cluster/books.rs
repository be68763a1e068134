//! All that has arrived over OTLP, by series, and the usage records.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuledger_tests::otlp::{Attributes, Protocol, Receiver};
use gpuledger_tests::{Port, Row};

use crate::kubernetes::NODE_IP;
use crate::ledger;

pub const BUSY: &str = "gpu.workload.busy.time";
pub const HELD: &str = "gpu.workload.allocated.time";
pub const SHARE: &str = "gpu.workload.allocation";
pub const INFO: &str = "gpu.workload.info";

pub struct Series {
    pub labels: Attributes,
    pub resource: Attributes,
    /// Times since 1970, and values.
    pub points: Vec<(Duration, f64)>,
}

impl Series {
    pub fn last(&self) -> f64 {
        self.points.last().map_or(f64::NAN, |point| point.1)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn expect_labels(&self, labels: &[(&str, &str)]) -> Result<()> {
        for (key, value) in labels {
            ensure!(
                self.label(key) == Some(value),
                "{key} is not {value} in {:?}",
                self.labels
            );
        }
        Ok(())
    }
}

pub struct Received {
    receiver: Receiver,
    metrics: BTreeMap<String, BTreeMap<Attributes, Series>>,
    records: Vec<Row>,
}

impl Received {
    pub fn listen() -> Result<Self> {
        let port = Port::at(format!("{NODE_IP}:4317").parse()?);
        Ok(Self {
            receiver: Receiver::on(port, Protocol::Grpc, None),
            metrics: BTreeMap::new(),
            records: Vec::new(),
        })
    }

    /// Takes in what has arrived since the last call.
    pub fn read(&mut self) -> &Self {
        let exports = self.receiver.take_exports();
        let logs = exports.iter().flat_map(|export| export.logs());
        self.records.extend(logs.filter_map(ledger::usage_record));
        for point in exports.iter().flat_map(|export| export.points()) {
            let metric = self.metrics.entry(point.name).or_default();
            let series = metric.entry(point.labels.clone()).or_insert(Series {
                labels: point.labels,
                resource: point.resource,
                points: Vec::new(),
            });
            series
                .points
                .push((Duration::from_nanos(point.time), point.value));
        }
        self
    }

    /// Forgets the series, and keeps the records.
    pub fn forget(&mut self) {
        self.read();
        self.metrics.clear();
    }

    /// In order of arrival, with any repeats.
    pub fn records(&self) -> &[Row] {
        &self.records
    }

    pub fn all(&self) -> impl Iterator<Item = &Series> {
        self.metrics.values().flat_map(BTreeMap::values)
    }

    pub fn select(&self, metric: &str, labels: &[(&str, &str)]) -> Vec<&Series> {
        let series = self
            .metrics
            .get(metric)
            .into_iter()
            .flat_map(BTreeMap::values);
        series
            .filter(|series| series.expect_labels(labels).is_ok())
            .collect()
    }

    /// The only series that has ever had these labels.
    pub fn one(&self, metric: &str, labels: &[(&str, &str)]) -> Result<&Series> {
        let found = self.select(metric, labels);
        let all: Vec<_> = found.iter().map(|series| &series.labels).collect();
        ensure!(
            found.len() == 1,
            "{metric} for {labels:?} has these series: {all:?}"
        );
        Ok(found[0])
    }

    pub fn expect(&self, metric: &str, labels: &[(&str, &str)], value: f64) -> Result<()> {
        let last = self.one(metric, labels)?.last();
        ensure!(
            (last - value).abs() < 1e-6,
            "{metric} for {labels:?} is {last}, not {value}"
        );
        Ok(())
    }

    pub fn expect_source(&self, source: &str, is_up: bool) -> Result<()> {
        self.expect(
            "gpuledger.source.up",
            &[("source", source)],
            f64::from(is_up),
        )
    }

    /// The labels that describe an account now.
    pub fn info(&self, account: &[(&str, &str)]) -> Result<&Series> {
        let current = self
            .select(INFO, account)
            .into_iter()
            .find(|info| info.last() == 1.0);
        current.with_context(|| format!("no {INFO} is 1 for {account:?}"))
    }

    pub fn expect_never_accused(&self, account: &[(&str, &str)]) -> Result<()> {
        let accused = [account, &[("gpu.allocation.state", "unrequested")]].concat();
        ensure!(
            self.select(INFO, &accused).is_empty(),
            "{account:?} was accused"
        );
        self.expect("gpu.workload.unrequested.time", account, 0.0)
    }

    /// The account has one series of this counter, which starts at 0, never falls, and is in every
    /// export from its first to the latest.
    pub fn expect_unbroken(&self, counter: &str, account: &[(&str, &str)]) -> Result<()> {
        let points = &self.one(counter, account)?.points;
        ensure!(
            points[0].1 == 0.0,
            "{counter} for {account:?} starts at {}",
            points[0].1
        );
        ensure!(
            points.is_sorted_by(|a, b| a.1 <= b.1),
            "{counter} for {account:?} falls"
        );
        // An export begins with the node's point, and ends before the next one. The latest may still be arriving.
        let starts = self.exports()?.iter().map(|it| it.0);
        let spans = starts.clone().zip(starts.skip(1));
        for (export, next) in spans.filter(|span| span.0 > points[0].0) {
            let is_present = points.iter().any(|it| (export..next).contains(&it.0));
            ensure!(
                is_present,
                "{counter} for {account:?} is not in the export at {export:?}"
            );
        }
        Ok(())
    }

    /// One point for each export.
    pub fn exports(&self) -> Result<&[(Duration, f64)]> {
        Ok(&self.one("gpuledger.info", &[])?.points)
    }

    /// One line for each record and each series, for whoever looks into a failure.
    pub fn describe(&self) -> String {
        let records = self.records.iter();
        let mut text: String = records.map(|record| format!("{record:?}\n")).collect();
        for (name, metric) in &self.metrics {
            for Series { labels, points, .. } in metric.values() {
                let points = points
                    .iter()
                    .map(|(time, value)| format!("{}={value:.2}", time.as_secs() % 10_000));
                writeln!(
                    text,
                    "{name} {labels:?} {}",
                    points.collect::<Vec<_>>().join(" ")
                )
                .ok();
            }
        }
        text
    }
}
