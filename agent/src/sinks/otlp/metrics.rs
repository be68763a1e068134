//! Pushes snapshots. Counters are cumulative, so nothing is queued: the next push makes up for a
//! failed one, and the books keep an ended account until its receipt comes back.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use anyhow::Result;
use opentelemetry_otlp::{
    Compression, MetricExporter, RetryPolicy, WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;

use super::connection::Connection;
use super::outage::{self, Outages};
use super::provider::{self, Attributes, Provider};
use super::resource::Resources;
use super::round;
use super::transport::reply_to;
use crate::model::{Failure, Receipt, Snapshot, Subject, subject};
use crate::sinks::leading_zero::Delivered;
use crate::sinks::metrics::{MAX_SERIES_PER_ROW, METRICS, Row, RowId};

/// A quarter of what a stock Collector takes.
const MAX_REQUEST_BYTES: usize = 1 << 20;
/// A provider takes some 20 KB, many times what the books need for an account. With this many,
/// accounts that ended before their first push wait in the books until others have been forgotten.
const MAX_PROVIDERS: usize = 2048;
/// So many of them get a provider in each round, however many live accounts there are.
const LEAST_ROOM: usize = 32;

/// Past this many rows, memory matters more than the time that the SDK takes to copy their labels for each push.
const MANY_ROWS: usize = 4096;

pub const METHOD: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";

/// What the pushing task has achieved, for its handle to read.
#[derive(Debug, Default)]
pub struct Progress {
    /// How many requests have been acknowledged.
    pub acknowledged: Cell<u64>,
    pub receipts: RefCell<HashSet<Receipt>>,
}

/// The exporter's own retries are off: it would keep a collector's wish for a pause to itself.
pub fn exporter(connection: &Connection) -> Result<MetricExporter> {
    let destination = &connection.destination;
    let mut builder = MetricExporter::builder()
        .with_temporality(Temporality::Cumulative)
        .with_http();
    if destination.gzip {
        builder = builder.with_compression(Compression::Gzip);
    }
    let builder = builder
        .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
        .with_shared_http_client(connection.transport())
        .with_retry_policy(RetryPolicy::disabled())
        .with_endpoint(destination.url.to_string())
        .with_timeout(destination.timeout);
    Ok(builder.build()?)
}

pub async fn send(
    connection: &Connection,
    exporter: &MetricExporter,
    metrics: &ResourceMetrics,
) -> Result<(), Failure> {
    let attempt = async || reply_to(exporter.export(metrics)).await;
    connection.send(metrics.resource(), attempt).await.map(drop)
}

#[derive(Debug)]
pub struct MetricPusher {
    pub connection: Connection,
    exporter: MetricExporter,
    resources: Resources,
    outages: Rc<Outages>,
    pub progress: Rc<Progress>,
    /// The rows that the collector has acknowledged.
    batches: Vec<Batch>,
    /// Where the next round starts among the owners, so that some that are refused starve no others.
    resume: usize,
}

/// The rows that one owner gained in one round: one request.
#[derive(Debug)]
struct Batch {
    provider: Provider,
    members: Vec<Member>,
    is_node: bool,
}

#[derive(Debug)]
struct Member {
    id: RowId,
    attributes: Attributes,
    delivered: Delivered,
}

type Rows<'a> = HashMap<RowId, Row<'a>>;

enum Request<'a> {
    Known(&'a mut Batch),
    /// Gets its provider when it is sent, and keeps it only if it is acknowledged. So memory does
    /// not grow while the collector is down.
    New(Subject, Vec<Row<'a>>),
}

impl MetricPusher {
    pub fn new(
        connection: Connection,
        resources: Resources,
        outages: Rc<Outages>,
    ) -> Result<MetricPusher> {
        Ok(MetricPusher {
            exporter: exporter(&connection)?,
            connection,
            resources,
            outages,
            progress: Rc::default(),
            batches: Vec::new(),
            resume: 0,
        })
    }

    /// Returns whether there is more to tell of this snapshot: a leading 0 was acknowledged in place of a
    /// greater value, or the collector took everything and some ended accounts had no room.
    pub async fn push(&mut self, snapshot: &Snapshot) -> bool {
        let rows: Rows = Row::all(snapshot).map(|row| (row.id(), row)).collect();
        let mut unknown = rows.clone();
        self.batches.retain_mut(|batch| {
            batch
                .members
                .retain(|member| unknown.remove(&member.id).is_some());
            !batch.members.is_empty()
        });
        if self.batches.capacity() > 4 * self.batches.len() {
            self.batches.shrink_to_fit();
        }
        let new = Row::all(snapshot).filter(|row| unknown.contains_key(&row.id()));
        let room = MAX_PROVIDERS.saturating_sub(self.batches.len());
        let new: Vec<_> = admit(new, room.max(LEAST_ROOM)).collect();
        let some_wait = new.len() < unknown.len();

        let known = self.batches.iter_mut().map(Request::Known);
        let mut requests: Vec<_> = known
            .chain(new_requests(new.into_iter(), &self.resources))
            .collect();
        // The node's go first, as they tell whether the collector is there.
        requests.sort_by_key(|request| !request.is_node());
        let nodes = requests
            .iter()
            .take_while(|request| request.is_node())
            .count();
        let owners = requests.len() - nodes;
        requests[nodes..].rotate_left(self.resume.min(owners));

        let round = Round {
            connection: &self.connection,
            resources: &self.resources,
            exporter: &self.exporter,
            progress: &self.progress,
            rows: &rows,
            gained: RefCell::default(),
            withheld: Cell::new(false),
        };
        let mut requests = requests.into_iter();
        let turns = requests.by_ref().map(|request| round.send(request));
        let outcome = round::send(turns, &self.progress.acknowledged).await;
        self.resume = (self.resume + owners.saturating_sub(requests.len())) % owners.max(1);
        drop(requests);

        let withheld = round.withheld.get();
        self.batches.append(&mut round.gained.into_inner());
        self.outages.note(
            &self.connection,
            outcome.as_ref().err(),
            "metrics",
            outage::KEPT,
        );
        if outcome.is_err() {
            self.outages.failed.update(|count| count + 1);
            // The connection has a new transport now.
            if let Ok(exporter) = exporter(&self.connection) {
                self.exporter = exporter;
            }
        }
        withheld || (some_wait && outcome.is_ok())
    }
}

impl Request<'_> {
    fn is_node(&self) -> bool {
        match self {
            Request::Known(batch) => batch.is_node,
            Request::New(subject, _) => subject.is_empty(),
        }
    }
}

/// Every live row, and the oldest ended ones that there is room for.
fn admit<'a>(rows: impl Iterator<Item = Row<'a>>, room: usize) -> impl Iterator<Item = Row<'a>> {
    let mut places = 0..room;
    rows.filter(move |&row| receipt(row).is_none() || places.next().is_some())
}

/// Groups rows by their Resource, and splits a group that would make too large a request.
fn new_requests<'a>(
    rows: impl Iterator<Item = Row<'a>>,
    resources: &Resources,
) -> Vec<Request<'a>> {
    let mut subjects = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        subjects
            .entry(subject(row.labels(&resources.node)))
            .or_default()
            .push(row);
    }
    let mut requests = Vec::new();
    for (subject, rows) in subjects {
        let largest = rows
            .iter()
            .map(|&row| most_bytes(row, resources))
            .max()
            .unwrap_or(1);
        let chunks = rows.chunks((MAX_REQUEST_BYTES / largest).max(1));
        requests.extend(chunks.map(|rows| Request::New(subject.clone(), rows.to_vec())));
    }
    requests
}

/// More than a row can add to a request.
fn most_bytes(row: Row, resources: &Resources) -> usize {
    const LABEL_FRAMING: usize = 16;
    const POINT_WITH_OWN_LABELS: usize = 512;
    let labels = row.labels(&resources.node);
    let labels: usize = labels
        .iter()
        .map(|(key, value)| key.len() + value.len() + LABEL_FRAMING)
        .sum();
    let points = METRICS
        .iter()
        .filter(|metric| metric.applies_to(row))
        .count()
        + MAX_SERIES_PER_ROW;
    points * (labels + POINT_WITH_OWN_LABELS)
}

/// What the requests of one round share.
struct Round<'a> {
    connection: &'a Connection,
    resources: &'a Resources,
    exporter: &'a MetricExporter,
    progress: &'a Progress,
    rows: &'a Rows<'a>,
    gained: RefCell<Vec<Batch>>,
    withheld: Cell<bool>,
}

impl Round<'_> {
    async fn send(&self, request: Request<'_>) -> Result<(), Failure> {
        match request {
            Request::Known(batch) => self.send_batch(batch).await,
            Request::New(subject, rows) => {
                let member = |row: &Row| Member {
                    id: row.id(),
                    attributes: provider::attributes(row.labels(&self.resources.node)),
                    delivered: Delivered::default(),
                };
                let mut batch = Batch {
                    provider: Provider::new(self.resources.of(&subject), &rows),
                    members: rows.iter().map(member).collect(),
                    is_node: subject.is_empty(),
                };
                self.send_batch(&mut batch).await?;
                self.gained.borrow_mut().push(batch);
                Ok(())
            }
        }
    }

    async fn send_batch(&self, batch: &mut Batch) -> Result<(), Failure> {
        let (mut readings, mut firsts) = (Vec::new(), Vec::new());
        for member in &mut batch.members {
            let row = self.rows[&member.id];
            if let Row::Device(_) = row {
                // Its index can have come, or changed with a reload of the driver.
                member.attributes = provider::attributes(row.labels(&self.resources.node));
            }
            let mut points = row.points();
            firsts.push(member.delivered.lead_with_zero(&mut points));
            readings.push((member.attributes.clone(), points));
        }
        let metrics = batch.provider.collect(readings).map_err(Failure::faulted)?;
        if self.rows.len() > MANY_ROWS {
            batch.provider.forget_series();
        }
        if metrics.scope_metrics().next().is_some() {
            send(self.connection, self.exporter, &metrics).await?;
        }
        for (member, firsts) in batch.members.iter_mut().zip(firsts) {
            member.delivered.confirm(&firsts);
            if firsts.withheld {
                self.withheld.set(true);
            } else {
                self.progress
                    .receipts
                    .borrow_mut()
                    .extend(receipt(self.rows[&member.id]));
            }
        }
        Ok(())
    }
}

fn receipt(row: Row) -> Option<Receipt> {
    match row {
        Row::Account(account) => account.ended,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{AccountRow, Serial};
    use crate::sinks::examples;

    #[test]
    fn without_room_ended_accounts_wait_and_live_ones_do_not() {
        let mut snapshot = examples::snapshot();
        let account = snapshot.accounts[0].clone();
        snapshot.accounts = [(2, true), (3, true), (4, false)]
            .map(|(serial, ended)| AccountRow {
                serial: Serial(serial),
                ended: ended.then_some(Receipt {
                    account: Serial(serial),
                    ending: 0,
                }),
                ..account.clone()
            })
            .into();
        let admitted: Vec<_> = admit(Row::all(&snapshot), 1).filter_map(Row::id).collect();
        assert_eq!(admitted, [1, 2, 4].map(Serial));
    }

    #[test]
    fn an_owner_with_many_large_rows_gets_several_requests() {
        let mut snapshot = examples::snapshot();
        let (gpu, owner) = (
            snapshot.devices[0].clone(),
            examples::pod(&"x".repeat(2000)),
        );
        snapshot.accounts = (2..202)
            .map(|serial| examples::account(serial, &gpu, owner.clone(), 0.0))
            .collect();
        let requests = new_requests(Row::all(&snapshot), &Resources::new("n".into(), &[]));
        let sizes = requests.iter().map(|request| match request {
            Request::New(_, rows) => rows.len(),
            Request::Known(_) => 0,
        });
        // The name and the UID are on each of up to 18 points.
        assert!(
            sizes
                .clone()
                .all(|rows| rows * 18 * 4000 < MAX_REQUEST_BYTES)
        );
        assert_eq!(sizes.sum::<usize>(), 202);
    }
}
