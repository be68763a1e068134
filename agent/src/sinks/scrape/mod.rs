//! Serves `/metrics`, `/records`, `/processes`, `/healthz` and `/readyz`.

mod access;
pub mod connections;
mod dcgm;
mod exposition;
mod listen;
mod page;
mod processes;
mod pulls;
mod records;
mod samples;
mod scrapes;
mod token;

pub use access::Access;
pub use connections::SERVER_NAME;
pub use dcgm::DcgmNames;
pub use exposition::CONTENT_TYPE;
pub use listen::Listen;
pub use processes::Listings;
pub use pulls::{AUDIENCE, PULL, PULLED, Pulls, page_after};
pub use records::Records;
pub use token::{PROOF, Token};

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use gpuledger_bill::ps::PROCESSES;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::timeout_at;
use tracing::{info, warn};

use self::connections::{Body, Connection, accept, plain, response};
use self::page::{Page, Pages};
use self::scrapes::Scrapes;
use crate::model::Snapshot;

pub struct Server {
    address: SocketAddr,
    state: Rc<State>,
}

struct State {
    pages: RefCell<Pages>,
    records: Records,
    pulls: Pulls,
    listings: Listings,
    /// When the latest snapshot came, or the server started.
    published: Cell<Instant>,
    /// The time between two snapshots.
    interval: Duration,
    scrapes: watch::Sender<Scrapes>,
}

impl Server {
    /// Must be called inside a `LocalSet`.
    pub async fn start(
        address: Listen,
        interval: Duration,
        dcgm: Option<DcgmNames>,
        records: Records,
        pulls: Pulls,
    ) -> io::Result<Server> {
        let listener = address.bind().await?;
        let state = Rc::new(State {
            pages: RefCell::new(Pages::new(dcgm)),
            published: Cell::new(Instant::now()),
            interval,
            records,
            pulls,
            listings: Listings::default(),
            scrapes: watch::Sender::default(),
        });
        let address = listener.local_addr()?;
        let shared = state.clone();
        spawn_local(accept(listener, async move |request, connection| {
            shared.answer(request, connection).await
        }));
        Ok(Server { address, state })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn listings(&self) -> &Listings {
        &self.state.listings
    }

    pub fn publish(&self, snapshot: Rc<Snapshot>) {
        self.state.pages.borrow_mut().publish(snapshot);
        self.keep_alive();
    }

    pub fn keep_alive(&self) {
        self.state.published.set(Instant::now());
    }

    /// Serves on for the scraper and the archive that have been coming.
    pub async fn close(self, snapshot: Rc<Snapshot>, deadline: tokio::time::Instant) {
        tokio::join!(
            self.await_last_scrape(snapshot, deadline),
            self.state.pulls.await_last()
        );
    }

    /// Serves the last snapshot until its true values have been scraped, for as long as a scraper keeps coming.
    async fn await_last_scrape(&self, snapshot: Rc<Snapshot>, deadline: tokio::time::Instant) {
        let State {
            pages,
            interval,
            scrapes,
            ..
        } = &*self.state;
        pages.borrow_mut().publish_last(snapshot);
        let (mut scrapes, now) = (scrapes.subscribe(), tokio::time::Instant::now());
        if scrapes.borrow().overdue(*interval) <= Some(now) {
            return;
        }
        info!(
            "waiting up to {} s for a last scrape",
            (deadline - now).as_secs_f64().ceil()
        );
        while !scrapes.borrow().has_final {
            let overdue = scrapes.borrow().overdue(*interval).unwrap_or(now);
            if timeout_at(overdue.min(deadline), scrapes.changed())
                .await
                .is_err()
            {
                return warn!(
                    "stopping unscraped: usage since the last scrape is missing from Prometheus"
                );
            }
        }
    }
}

impl State {
    fn is_stuck(&self) -> bool {
        self.published.get().elapsed() > self.interval * 2 + Duration::from_secs(60)
    }

    async fn answer(
        self: &Rc<Self>,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Response<Body> {
        let unavailable = |text| plain(StatusCode::SERVICE_UNAVAILABLE, text);
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET");
            response
                .headers_mut()
                .insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let is_get = request.method() == Method::GET;
        match request.uri().path() {
            path if is_get && Records::serves(path) => {
                self.records.answer(&request, connection).await
            }
            PULL if is_get => self.pulls.answer(&request, connection, &self.records).await,
            PROCESSES if is_get => {
                let list = async |view| match self.listings.ask(view).await {
                    Some(json) => response(StatusCode::OK, "application/json", json),
                    None => unavailable("the agent is starting, stopping or stuck"),
                };
                self.records.access.guard(connection.ends, list).await
            }
            "/metrics" => {
                let Some(page) = self.pages.borrow_mut().current() else {
                    return unavailable("no snapshot yet");
                };
                let (state, reply) = (self.clone(), stream_page(&page));
                // A page counts as scraped only once all of it has been written.
                let confirm = move || {
                    state.pages.borrow_mut().confirm(&page);
                    state
                        .scrapes
                        .send_modify(|scrapes| scrapes.note(page.is_final));
                };
                connection
                    .when_written
                    .set(is_get.then(|| Box::new(confirm) as _));
                reply
            }
            "/healthz" if self.is_stuck() => unavailable("snapshots have stopped"),
            "/readyz" if !self.pages.borrow().has_snapshot() => unavailable("no snapshot yet"),
            "/healthz" | "/readyz" => {
                let mut reply = plain(StatusCode::OK, "ok");
                if let Some(age) = self.pulls.since_last() {
                    reply.headers_mut().insert(PULLED, age.as_secs().into());
                }
                reply
            }
            _ => plain(
                StatusCode::NOT_FOUND,
                "gpuledger serves /metrics, /records, /processes, /healthz and /readyz",
            ),
        }
    }
}

fn stream_page(page: &Page) -> Response<Body> {
    let mut response = response(StatusCode::OK, exposition::CONTENT_TYPE, Bytes::new());
    let length: usize = page.text().map(|part| part.len()).sum();
    response
        .headers_mut()
        .insert(header::CONTENT_LENGTH, length.into());
    let frames = stream::iter(page.text()).map(|part| Ok(Frame::data(part)));
    response.map(|_| StreamBody::new(frames).boxed_unsync())
}
