//! Serves `/metrics`, `/records`, `/processes`, `/healthz` and `/readyz`.

mod access;
mod dcgm;
mod exposition;
mod listen;
mod page;
mod processes;
mod records;
mod samples;
mod scrapes;

pub use access::Access;
pub use dcgm::DcgmNames;
pub use listen::Listen;
pub use processes::Listings;
pub use records::Records;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use gpuledger_bill::ps::PROCESSES;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout, timeout_at};
use tracing::{debug, info, warn};

use self::access::{Ends, View};
use self::page::{Page, Pages};
use self::scrapes::Scrapes;
use crate::model::{ONLY_USER_HEADER, Snapshot};

pub const SERVER_NAME: &str = "gpuledger";
/// One more ends the oldest, so stuck clients can't lock out a probe.
const MAX_CONNECTIONS: usize = 64;
/// A connection carries one request, and has this long for all of it, or for each page of records.
const CONNECTION_TIME: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 16 * 1024;

type Body = UnsyncBoxBody<Bytes, String>;

#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    state: Rc<State>,
}

#[derive(Debug)]
struct State {
    pages: RefCell<Pages>,
    records: Records,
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
    ) -> io::Result<Server> {
        let listener = address.bind().await?;
        let state = Rc::new(State {
            pages: RefCell::new(Pages::new(dcgm)),
            published: Cell::new(Instant::now()),
            interval,
            records,
            listings: Listings::default(),
            scrapes: watch::Sender::default(),
        });
        let address = listener.local_addr()?;
        spawn_local(accept(listener, state.clone()));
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

    /// Serves the last snapshot until its true values have been scraped, for as long as a scraper keeps coming.
    pub async fn close(self, snapshot: Rc<Snapshot>, deadline: tokio::time::Instant) {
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

async fn accept(listener: TcpListener, state: Rc<State>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let (stream, caller) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                debug!("can't accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(spawn_local(serve(stream, caller, state.clone())));
        // A request that has arrived is answered before a flood behind it can end its connection.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, caller: SocketAddr, state: Rc<State>) {
    let Ok(server) = stream.local_addr() else {
        return;
    };
    let (sent, progress) = (Cell::new(None), Arc::new(Notify::new()));
    let service = service_fn(|request: Request<Incoming>| {
        let (state, sent, progress) = (&state, &sent, progress.clone());
        async move {
            let private = ["/records", records::NUMBERS, PROCESSES];
            if request.method() == Method::GET && private.contains(&request.uri().path()) {
                let ends = Ends { caller, server };
                return Ok(state.answer_privately(request.uri(), ends, progress).await);
            }
            let (response, page) = state.answer(&request);
            sent.set(page);
            Ok::<_, Infallible>(response)
        }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let stalled = async { while timeout(CONNECTION_TIME, progress.notified()).await.is_ok() {} };
    let is_written = tokio::select! {
        outcome = connection => outcome.is_ok(),
        () = stalled => false,
    };
    // A page counts as scraped only once all of it has been written.
    if is_written && let Some(page) = sent.take() {
        state.pages.borrow_mut().confirm(&page);
        state
            .scrapes
            .send_modify(|scrapes| scrapes.note(page.is_final));
    }
}

impl State {
    fn is_stuck(&self) -> bool {
        self.published.get().elapsed() > self.interval * 2 + Duration::from_secs(60)
    }

    async fn answer_privately(
        &self,
        uri: &Uri,
        ends: Ends,
        progress: Arc<Notify>,
    ) -> Response<Body> {
        let view = match self.records.access.admit(ends).await {
            Ok(view) => view,
            Err(why) => {
                return response(
                    StatusCode::FORBIDDEN,
                    "text/plain",
                    format!("{why}\n").into(),
                );
            }
        };
        let mut reply = match (uri.path(), uri.query().unwrap_or_default()) {
            (PROCESSES, _) => self.list(view).await,
            (path, query) => match self.records.read(view, path, query).await {
                Ok(pages) => stream_records(pages, progress),
                Err((status, why)) => response(status, "text/plain", why.into()),
            },
        };
        if let View::OfUser(user) = view {
            reply.headers_mut().insert(ONLY_USER_HEADER, user.0.into());
        }
        reply
    }

    async fn list(&self, view: View) -> Response<Body> {
        match self.listings.ask(view).await {
            Some(json) => response(StatusCode::OK, "application/json", json),
            None => response(
                StatusCode::SERVICE_UNAVAILABLE,
                "text/plain",
                "the agent is starting, stopping or stuck\n".into(),
            ),
        }
    }

    fn answer<Sent>(&self, request: &Request<Sent>) -> (Response<Body>, Option<Rc<Page>>) {
        let plain =
            |status, text: &'static str| (response(status, "text/plain", text.into()), None);
        let unavailable = |text| plain(StatusCode::SERVICE_UNAVAILABLE, text);
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let (mut response, _) = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
            response
                .headers_mut()
                .insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return (response, None);
        }
        let mut pages = self.pages.borrow_mut();
        match request.uri().path() {
            "/metrics" => match pages.current() {
                Some(page) => (
                    stream_page(&page),
                    (request.method() == Method::GET).then_some(page),
                ),
                None => unavailable("no snapshot yet\n"),
            },
            "/healthz" if self.is_stuck() => unavailable("snapshots have stopped\n"),
            "/readyz" if !pages.has_snapshot() => unavailable("no snapshot yet\n"),
            "/healthz" | "/readyz" => plain(StatusCode::OK, "ok\n"),
            _ => plain(
                StatusCode::NOT_FOUND,
                "gpuledger serves /metrics, /records, /processes, /healthz and /readyz\n",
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

/// `progress` hears of each page that the client has made room for.
fn stream_records((first, mut rest): records::Pages, progress: Arc<Notify>) -> Response<Body> {
    let pages =
        stream::iter([Ok(first)]).chain(stream::poll_fn(move |context| rest.poll_recv(context)));
    let frames = pages
        .inspect(move |_| progress.notify_one())
        .map(|page| page.map(Frame::data));
    response(StatusCode::OK, "application/x-ndjson", Bytes::new())
        .map(|_| StreamBody::new(frames).boxed_unsync())
}

fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Body> {
    let mut response = Response::new(
        Full::new(body)
            .map_err(|never| match never {})
            .boxed_unsync(),
    );
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::SERVER, HeaderValue::from_static(SERVER_NAME));
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
