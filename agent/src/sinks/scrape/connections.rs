//! Accepts connections, and decides which one ends when there are too many.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::debug;

use crate::text::printable;

pub const SERVER_NAME: &str = "gpuledger";
/// The readers of records and all other callers have room of their own, so that neither can crowd the other out.
/// One more ends the one that has been silent for longest.
const MAX_READERS: usize = 32;
const MAX_OTHERS: usize = 64;
/// A connection carries one request, and has this long for all of it, or for each page of records.
const CONNECTION_TIME: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 16 * 1024;

pub type Body = UnsyncBoxBody<Bytes, String>;

/// The two ends of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub caller: SocketAddr,
    pub server: SocketAddr,
}

/// What a handler knows of its connection, and tells it.
pub struct Connection {
    pub ends: Ends,
    /// Whether it has been admitted to the records.
    pub is_reader: Cell<bool>,
    /// This runs if all of the reply has been written.
    pub when_written: Cell<Option<Box<dyn FnOnce()>>>,
    progressed: Arc<Mutex<Instant>>,
}

impl Connection {
    fn progressed(&self) -> Instant {
        *self
            .progressed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Must be called inside a `LocalSet`.
pub async fn accept(
    listener: TcpListener,
    answer: impl AsyncFn(Request<Incoming>, &Connection) -> Response<Body> + 'static,
) {
    let (answer, mut open) = (
        Rc::new(answer),
        Vec::<(Rc<Connection>, JoinHandle<()>)>::new(),
    );
    loop {
        let accepted = listener.accept().await.and_then(|(stream, caller)| {
            Ok((
                Ends {
                    caller,
                    server: stream.local_addr()?,
                },
                stream,
            ))
        });
        let Ok((ends, stream)) =
            accepted.inspect_err(|error| debug!("can't accept a connection: {error}"))
        else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|it| !it.1.is_finished());
        for (is_reader, most) in [(true, MAX_READERS + 1), (false, MAX_OTHERS)] {
            let alike = Vec::from_iter(
                (0..open.len()).filter(|it| open[*it].0.is_reader.get() == is_reader),
            );
            if let Some(&stalest) = alike
                .iter()
                .min_by_key(|it| open[**it].0.progressed())
                .filter(|_| alike.len() >= most)
            {
                open.remove(stalest).1.abort();
            }
        }
        let progressed = Arc::new(Mutex::new(Instant::now()));
        let connection = Rc::new(Connection {
            ends,
            is_reader: false.into(),
            when_written: None.into(),
            progressed,
        });
        open.push((
            connection.clone(),
            spawn_local(serve(stream, connection, answer.clone())),
        ));
        // A request that has arrived is answered before a flood behind it can end its connection.
        tokio::task::yield_now().await;
    }
}

async fn serve(
    stream: TcpStream,
    connection: Rc<Connection>,
    answer: Rc<impl AsyncFn(Request<Incoming>, &Connection) -> Response<Body>>,
) {
    let service = service_fn(|request| async {
        let (reply, progressed) = (
            answer(request, &connection).await,
            connection.progressed.clone(),
        );
        let is_reader = connection.is_reader.get();
        let note = move |frame| {
            if is_reader {
                *progressed.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
            }
            frame
        };
        Ok::<_, Infallible>(reply.map(|body| body.map_frame(note)))
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES);
    let stalled = async {
        while let due = connection.progressed() + CONNECTION_TIME
            && due > Instant::now()
        {
            sleep_until(due).await;
        }
    };
    tokio::select! {
        outcome = http.serve_connection(TokioIo::new(stream), service) => connection.when_written.take().filter(|_| outcome.is_ok()).into_iter().for_each(|it| it()),
        () = stalled => {}
    }
}

pub fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Body> {
    let length = body.len();
    let mut response = Response::new(
        Full::new(body)
            .map_err(|never| match never {})
            .boxed_unsync(),
    );
    *response.status_mut() = status;
    // A stream takes the place of an empty body.
    if length > 0 {
        response
            .headers_mut()
            .insert(header::CONTENT_LENGTH, length.into());
    }
    for (name, value) in [
        (header::SERVER, SERVER_NAME),
        (header::CONTENT_TYPE, content_type),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A reply of one line.
pub fn plain(status: StatusCode, text: &str) -> Response<Body> {
    response(
        status,
        "text/plain",
        format!("{}\n", printable(text)).into(),
    )
}
