//! Servers that can be stopped, with all their connections, and started again.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread::JoinHandle;

use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpSocket;
use tokio::runtime::Builder;
use tokio::sync::oneshot;

/// A runtime on a thread of its own. Dropping it ends every task, as a crash would.
pub(crate) struct Server {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// `listen` runs at once, inside the runtime, and returns the future that serves.
    pub fn start<F: Future + Send + 'static>(listen: impl FnOnce() -> F) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("can't start a runtime");
        let serve = {
            let _inside = runtime.enter();
            listen()
        };
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = serve => {}
                    _ = stopped => {}
                }
            });
        });
        Self {
            stop: Some(stop),
            thread: Some(thread),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.take();
        self.thread.take().map(JoinHandle::join);
    }
}

/// A port that stays reserved while nothing listens on it, so that connections are refused and no
/// other test is given it. A listener must set `SO_REUSEADDR`, as Rust's and Go's do.
pub struct Port(TcpSocket);

impl Port {
    /// A free one on the loopback interface.
    pub fn reserve() -> Self {
        Self::at((Ipv4Addr::LOCALHOST, 0).into())
    }

    /// An IPv4 address of this machine.
    pub fn at(address: SocketAddr) -> Self {
        let socket = TcpSocket::new_v4().expect("can't make a socket");
        let bound = socket.set_reuseaddr(true).and(socket.bind(address));
        bound.unwrap_or_else(|error| panic!("can't bind {address}: {error}"));
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().expect("a bound socket has an address")
    }

    pub(crate) fn listen(&self) -> tokio::net::TcpListener {
        let listener = Self::at(self.address()).0.listen(128);
        listener.expect("can't listen on a reserved port")
    }
}

/// Serves one HTTP/1 connection.
pub(crate) async fn serve_http<B, F>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    answer: impl Fn(Request<Incoming>) -> F,
) where
    F: Future<Output = Response<B>>,
    B: Body<Error = Infallible> + 'static,
{
    let service = service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let http = hyper::server::conn::http1::Builder::new();
    let connection = http.serve_connection(TokioIo::new(stream), service);
    let served = connection.with_upgrades().await;
    // A client may go away at any time.
    served.ok();
}
