//! The sinks that `run`'s flags choose, as one.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use tokio::time::Instant;
use tracing::info;

use super::usage::WrongUsage;
use crate::commands::cli::RunArgs;
use crate::model::{Delivery, Event, Listing, Snapshot};
use crate::sinks::Losses;
use crate::sinks::otlp::{MAX_QUEUED, Otlp, Settings};
use crate::sinks::scrape::{Records, Server};
use crate::sinks::stdout::{Format, Stdout};
use crate::store::Keeper;

/// Stored records are offered to the collector so many at a time.
const PAGE: usize = 1024;

pub struct Sinks {
    otlp: Option<Otlp>,
    server: Option<Server>,
    stdout: Option<Stdout>,
    losses: Rc<Losses>,
    interval: Duration,
    /// For the records that the collector has taken.
    receipts: Vec<Delivery>,
}

impl Sinks {
    /// All but the server, which waits for [`Sinks::listen`].
    pub fn start(args: &RunArgs, settings: Settings, interval: Duration) -> Result<Sinks> {
        let (exports, node, losses) = (&args.exports, args.sources.node(), Rc::<Losses>::default());
        let otlp = settings
            .pushes()
            .then(|| Otlp::start(settings, node.clone(), losses.clone()))
            .transpose()
            .map_err(WrongUsage)?;
        let format = exports
            .stdout
            .or((otlp.is_none() && exports.listen.is_none()).then_some(Format::Table));
        let stdout = format
            .map(|format| Stdout::start(format, node, losses.clone()))
            .transpose()?;
        Ok(Sinks {
            otlp,
            server: None,
            stdout,
            losses,
            interval,
            receipts: Vec::new(),
        })
    }

    /// Starts the server, if one is wanted and it isn't running.
    pub async fn listen(&mut self, args: &RunArgs) -> Result<()> {
        if let Some(address) = args.exports.listen.filter(|_| self.server.is_none()) {
            let records = Records::new(args.records.state_dir.clone(), args.records.records_access);
            let server =
                Server::start(address, self.interval, args.exports.dcgm_compat, records).await;
            let server = server.with_context(|| {
                format!("can't listen on {address}, so choose another --listen")
            })?;
            info!("serving http://{}/metrics", server.address());
            self.server = Some(server);
        }
        Ok(())
    }

    /// Says that the agent is healthy, though it has no snapshot to publish.
    pub fn keep_alive(&self) {
        self.server.iter().for_each(Server::keep_alive);
    }

    /// Waits until `ps` or `top` asks. It is safe to cancel.
    pub async fn listing_wanted(&self) {
        match &self.server {
            Some(server) => server.listings().wanted().await,
            None => std::future::pending().await,
        }
    }

    pub fn answer(&self, listing: &Listing) {
        (self.server.iter()).for_each(|server| server.listings().answer(listing));
    }

    /// False after `gpuledger run | head`.
    pub fn have_readers(&self) -> bool {
        self.otlp.is_some()
            || self.server.is_some()
            || !self.stdout.as_ref().is_some_and(Stdout::is_closed)
    }

    pub fn take_receipts(&mut self) -> Vec<Delivery> {
        let counters = self.otlp.iter().flat_map(Otlp::take_receipts);
        counters.chain(std::mem::take(&mut self.receipts)).collect()
    }

    pub fn publish(&mut self, snapshot: Snapshot, keeper: &Keeper) {
        let snapshot = self.with_health(snapshot, keeper);
        if let Some(stdout) = &mut self.stdout {
            stdout.publish(&snapshot);
        }
        if let Some(server) = &self.server {
            server.publish(snapshot.clone());
        }
        if let Some(otlp) = &self.otlp {
            otlp.publish(snapshot);
        }
    }

    /// Sends these events, and the records that the keeper has ready.
    pub fn announce(&mut self, events: Vec<Event>, keeper: &mut Keeper) {
        let [fresh, deliverable] = keeper
            .take_ready()
            .map(|records| records.into_iter().map(Event::from));
        if let Some(stdout) = &mut self.stdout {
            events
                .iter()
                .cloned()
                .chain(fresh)
                .for_each(|event| stdout.announce(&event));
        }
        if let Some(otlp) = &self.otlp {
            events
                .into_iter()
                .chain(deliverable)
                .for_each(|event| otlp.announce(event));
            let has_room = otlp.waiting() < PAGE && otlp.queued() + 3 * PAGE < MAX_QUEUED;
            keeper.set_room(if has_room { PAGE } else { 0 });
        }
    }

    /// Asks for as many stored records as fit. A node that is being removed has no next run to send them.
    pub fn make_room(&self, keeper: &mut Keeper) {
        keeper.set_room(self.otlp.as_ref().map_or(0, |otlp| {
            MAX_QUEUED.saturating_sub(otlp.queued() + 2 * PAGE)
        }));
    }

    /// Waits for events that the collector has acknowledged or refused for good. It is safe to cancel.
    pub async fn settled(&self) -> Vec<Rc<Event>> {
        match &self.otlp {
            Some(otlp) => otlp.settled().await,
            None => std::future::pending().await,
        }
    }

    pub fn settle(&mut self, events: Vec<Rc<Event>>, keeper: &mut Keeper) {
        let receipts = events
            .iter()
            .filter_map(|event| keeper.settle(event.record()?));
        self.receipts.extend(receipts.map(Delivery::Record));
    }

    /// Returns how many records missed the sink that fared worst.
    pub async fn close(
        mut self,
        snapshot: Snapshot,
        keeper: &mut Keeper,
        deadline: Instant,
    ) -> usize {
        let snapshot = self.with_health(snapshot, keeper);
        if let Some(stdout) = &mut self.stdout {
            stdout.publish_last(&snapshot);
        }
        let scraped = self
            .server
            .take()
            .map(|server| server.close(snapshot.clone(), deadline));
        let pushed = self
            .otlp
            .as_mut()
            .map(|otlp| otlp.close(snapshot, deadline, keeper.stores()));
        let (_, unsent) = tokio::join!(OptionFuture::from(scraped), OptionFuture::from(pushed));
        self.settle(
            self.otlp.iter().flat_map(Otlp::take_settled).collect(),
            keeper,
        );
        let unprinted = self.stdout.map(|stdout| stdout.flush(deadline.into_std()));
        unsent.max(unprinted).unwrap_or(0)
    }

    fn with_health(&self, mut snapshot: Snapshot, keeper: &Keeper) -> Rc<Snapshot> {
        let agent = &mut snapshot.agent;
        agent.exports_failed = self.losses.exports_failed.get();
        agent.caps_exceeded += self.losses.events_dropped.get();
        let takes_records = self.otlp.as_ref().is_some_and(Otlp::takes_events);
        agent.records_refused = takes_records.then(|| self.losses.records_refused.get());
        keeper.describe(agent);
        Rc::new(snapshot)
    }
}
