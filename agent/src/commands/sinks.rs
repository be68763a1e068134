//! The sinks that `run`'s flags choose, as one.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use gpuledger_bill::cli::WrongUsage;
use gpuledger_bill::ledger::FILE_NAME;
use tracing::info;

use crate::commands::cli::RunArgs;
use crate::model::{Event, Listing, Snapshot};
use crate::outbox::Outbox;
use crate::sinks::otlp::{Otlp, Settings};
use crate::sinks::scrape::{Pulls, Records, Server, Token};
use crate::sinks::stdout::{Format, Stdout};
use crate::system::clock;

pub struct Sinks {
    pub otlp: Option<Otlp>,
    pub server: Option<Server>,
    pub stdout: Option<Stdout>,
    interval: Duration,
}

impl Sinks {
    /// Starts all but the server, which waits for [`Sinks::listen`].
    pub fn start(args: &RunArgs, settings: Settings, interval: Duration) -> Result<Sinks> {
        let (exports, node) = (&args.exports, args.sources.node());
        let otlp = settings
            .pushes()
            .then(|| Otlp::start(settings, node.clone()));
        let otlp = otlp.transpose().map_err(WrongUsage)?;
        let has_other_sink = otlp.is_some() || exports.listen.is_some();
        let format = exports
            .stdout
            .or((!has_other_sink).then_some(Format::Table));
        let stdout = format
            .map(|format| Stdout::start(format, node))
            .transpose()?;
        Ok(Sinks {
            otlp,
            server: None,
            stdout,
            interval,
        })
    }

    /// Starts the server, if one is wanted and it isn't running.
    pub async fn listen(&mut self, args: &RunArgs) -> Result<()> {
        if let Some(address) = args.exports.listen.filter(|_| self.server.is_none()) {
            let records = Records::new(
                args.records.state_dir.as_ref().map(|it| it.join(FILE_NAME)),
                args.records.records_access,
            );
            let token = args
                .records
                .token_file
                .as_deref()
                .map(Token::read)
                .transpose()?;
            let pulls = Pulls::new(
                args.sources.node(),
                token,
                args.records.archive_account.clone(),
            );
            let server = Server::start(
                address,
                self.interval,
                args.exports.dcgm_compat,
                records,
                pulls,
            )
            .await;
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

    pub fn publish(&mut self, snapshot: Snapshot, outbox: &Outbox) {
        let snapshot = self.with_health(snapshot, outbox);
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

    pub fn print(&mut self, events: impl IntoIterator<Item = impl Into<Event>>) {
        if let Some(stdout) = &mut self.stdout {
            events
                .into_iter()
                .for_each(|it| stdout.announce(&it.into()));
        }
    }

    pub fn with_health(&self, mut snapshot: Snapshot, outbox: &Outbox) -> Rc<Snapshot> {
        let agent = &mut snapshot.agent;
        agent.exports_failed = self.otlp.as_ref().map_or(0, Otlp::exports_failed);
        if let Some(stdout) = &self.stdout {
            agent.exports_failed += stdout.failed;
            agent.caps_exceeded += stdout.dropped;
        }
        outbox.describe(agent, clock::time());
        Rc::new(snapshot)
    }
}
