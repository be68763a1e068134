//! Pulls each agent in every round, and answers requests.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use gpuledger_bill::client::http::{send, whole};
use gpuledger_bill::ledger::{Error, Page};
use http::{Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::health::{Agent, Health};
use super::roll::Roll;
use super::shelf::Shelf;
use crate::model::Text;
use crate::sinks::scrape::connections::{Body, Connection, plain, response};
use crate::sinks::scrape::{Access, CONTENT_TYPE, PROOF, PULL, Records, Token};
use crate::text::printable;

const NOT_IN_CURSORS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
const AT_ONCE: usize = 32;
/// For one page of records, and for the lists of nodes and pods.
const PULL_TIMEOUT: Duration = Duration::from_secs(10);
const ROLL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("it doesn't answer")]
struct Silence;

pub struct Settings {
    pub token: Option<Token>,
    /// The file that has the service account's token for the agents. The kubelet renews it.
    pub account_token: Option<PathBuf>,
    /// Whether each agent may give only its own node's records.
    pub only_own: bool,
    pub access: Access,
}

pub struct Puller {
    settings: Settings,
    file: PathBuf,
    shelf: Arc<Mutex<Shelf>>,
    records: Records,
    turns: Semaphore,
    health: RefCell<Health>,
}

/// Logs a fault when it begins or changes, and when it ends.
fn note(known: &mut Option<String>, fault: Option<String>, subject: &str) {
    match (std::mem::replace(known, fault.clone()), fault) {
        (old, Some(new)) if old.as_ref() != Some(&new) => {
            warn!("{}", printable(&format!("{subject}: {new}")))
        }
        (Some(_), None) => info!("{} works again", printable(subject)),
        _ => {}
    }
}

impl Puller {
    pub fn new(shelf: Shelf, settings: Settings) -> Rc<Puller> {
        Rc::new(Puller {
            file: shelf.file(),
            records: Records::new(Some(shelf.file()), settings.access),
            shelf: Arc::new(Mutex::new(shelf)),
            turns: Semaphore::new(AT_ONCE),
            health: RefCell::default(),
            settings,
        })
    }

    async fn on_shelf<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Shelf) -> Result<T, Error> + Send + 'static,
    ) -> Result<T> {
        let mut shelf = self.shelf.clone().lock_owned().await;
        let outcome = spawn_blocking(move || work(&mut shelf)).await?;
        if let Err(fault) = &outcome
            && self
                .health
                .borrow_mut()
                .disk_fault
                .replace(fault.to_string())
                .is_none()
        {
            error!(
                "can't write {}: {fault}. The agents keep their records until it can be",
                self.file.display()
            );
        }
        Ok(outcome?)
    }

    /// Starts a pull of each agent whose last one has ended.
    pub async fn round(self: &Rc<Self>, roll: &mut Roll) {
        let called = timeout(ROLL_TIMEOUT, roll.call())
            .await
            .context("the API server doesn't answer")
            .flatten();
        note(
            &mut self.health.borrow_mut().roll_fault,
            called.as_ref().err().map(|it| format!("{it:#}")),
            "the list of agents",
        );
        let Ok((listed, addresses)) = called else {
            return;
        };
        let expected = listed
            .iter()
            .filter(|it| it.has_gpus || addresses.contains_key(&it.id));
        let expected = Vec::from_iter(expected.map(|it| it.id.clone()));
        self.on_shelf(move |shelf| shelf.call_roll(&listed, SystemTime::now().into()))
            .await
            .ok();

        let health = &mut *self.health.borrow_mut();
        let mut before = std::mem::take(&mut health.agents);
        health.agents = expected
            .into_iter()
            .map(|id| (id.clone(), before.remove(&id).unwrap_or_else(Agent::new)))
            .collect();
        health.lost += before.values().filter(|it| it.has_open_records).count() as u64;
        let due = health
            .agents
            .iter_mut()
            .filter(|(id, agent)| !agent.is_being_pulled && addresses.contains_key(*id));
        // While the disk fails, one agent that answers is enough to find out when it works again.
        let is_down = health.disk_fault.is_some();
        let mut due = Vec::from_iter(due);
        due.sort_by_key(|it| (it.1.fault.is_some(), it.1.heard));
        for (id, agent) in due.into_iter().take(if is_down { 1 } else { usize::MAX }) {
            agent.is_being_pulled = true;
            spawn_local(self.clone().pull(id.clone(), addresses[id].clone()));
        }
    }

    async fn pull(self: Rc<Self>, id: Text, address: String) {
        let outcome = self.pull_all(&id, &address).await;
        // A plain host that is silent may be switched off, and on Kubernetes only running pods are pulled.
        if outcome
            .as_ref()
            .is_err_and(|it| !it.is::<Error>() && (self.settings.only_own || !it.is::<Silence>()))
        {
            let id = id.clone();
            self.on_shelf(move |shelf| shelf.note_refusal(&id, SystemTime::now().into()))
                .await
                .ok();
        }
        let health = &mut *self.health.borrow_mut();
        let Some(agent) = health.agents.get_mut(&id) else {
            return;
        };
        agent.is_being_pulled = false;
        match outcome {
            Err(error) if error.is::<Error>() => return,
            Err(error) => {
                return note(
                    &mut agent.fault,
                    Some(format!("{error:#}")),
                    &format!("the agent of {id}"),
                );
            }
            Ok(has_open_records) => agent.has_open_records = has_open_records,
        }
        agent.heard = Instant::now();
        note(&mut agent.fault, None, &format!("the agent of {id}"));
    }

    /// Says whether the agent has open records.
    async fn pull_all(&self, id: &Text, address: &str) -> Result<bool> {
        let member = id.clone();
        let mut cursor = self.on_shelf(move |shelf| shelf.cursor(&member)).await?;
        loop {
            let _turn = self.turns.acquire().await?;
            let page = timeout(PULL_TIMEOUT, self.fetch(address, &cursor))
                .await
                .ok()
                .context(Silence)??;
            let (is_last, has_open_records) = (
                page.is_last,
                page.records.iter().any(|it| it.record.number.is_none()),
            );
            anyhow::ensure!(
                is_last || page.cursor != cursor,
                "it gives the same records again"
            );
            cursor.clone_from(&page.cursor);
            let (member, only_own) = (id.clone(), self.settings.only_own);
            let added = self
                .on_shelf(move |shelf| {
                    shelf.store(&member, page, only_own, SystemTime::now().into())
                })
                .await?;
            let mut health = self.health.borrow_mut();
            health.records += added as u64;
            if health.disk_fault.take().is_some() {
                info!("{} is written again", self.file.display());
            }
            if is_last {
                return Ok(has_open_records);
            }
        }
    }

    async fn fetch(&self, address: &str, cursor: &str) -> Result<Page> {
        let target = format!(
            "{PULL}?after={}",
            utf8_percent_encode(cursor, NOT_IN_CURSORS)
        );
        let mut request = Request::get(format!("http://{address}{target}"));
        let signed = self
            .settings
            .token
            .as_ref()
            .map(|token| anyhow::Ok((token, token.sign(&target)?)))
            .transpose()?;
        if let Some((_, proof)) = &signed {
            request = request.header(PROOF, proof);
        }
        if let Some(path) = &self.settings.account_token {
            let token = std::fs::read_to_string(path)
                .with_context(|| format!("can't read {}", path.display()))?;
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let mut reply = whole(
            async {
                send(request.body(Default::default())?)
                    .await
                    .context(Silence)
            },
            2 * PULL_TIMEOUT,
        )
        .await?;
        match &signed {
            Some((token, proof)) => Page::read(&mut token.open(proof, &mut reply)?),
            None => Page::read(&mut &reply[..]),
        }
    }

    /// Moves SQLite's log into the file, so that a copy of the file alone is whole.
    pub async fn close(&self) {
        timeout(PULL_TIMEOUT, self.on_shelf(Shelf::close))
            .await
            .ok();
    }

    pub async fn answer(
        &self,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Response<Body> {
        match request.uri().path() {
            _ if request.method() != Method::GET => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "use GET")
            }
            path if Records::serves(path) => self.records.answer(&request, connection).await,
            "/metrics" => {
                let file = self.file.clone();
                let room = move || {
                    Some((
                        std::fs::metadata(&file).ok()?.len(),
                        rustix::fs::statvfs(&file)
                            .map(|it| it.f_bavail * it.f_frsize)
                            .ok()?,
                    ))
                };
                let room = timeout(Duration::from_secs(1), spawn_blocking(room)).await;
                response(
                    StatusCode::OK,
                    CONTENT_TYPE,
                    self.health
                        .borrow()
                        .page(room.ok().and_then(Result::ok).flatten())
                        .into(),
                )
            }
            "/healthz" | "/readyz" => plain(StatusCode::OK, "ok"),
            _ => plain(
                StatusCode::NOT_FOUND,
                "gpuledger's archive serves /metrics, /records, /healthz and /readyz",
            ),
        }
    }
}
