//! Who may read `/records` and `/processes`, and how much of them.

use std::net::SocketAddr;

use http::{Response, StatusCode};
use procfs::net::{tcp, tcp6};
use tokio::task::spawn_blocking;

use super::connections::{Body, Ends, plain};
use crate::model::{Label, ONLY_USER_HEADER, USER_ID, Uid, label};

/// The kernel's table of sockets is no snapshot, so one reading can miss a socket that is there.
const READINGS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Access {
    /// This machine or pod, and port-forwards. Users other than root and the agent's get only their own
    Loopback,
    /// Whoever can reach --listen gets all
    Any,
    /// Nobody
    None,
}

/// What a caller may see.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    All,
    OfUser(Uid),
}

impl View {
    pub fn shows(self, labels: &[Label]) -> bool {
        match self {
            View::All => true,
            View::OfUser(user) => label(labels, USER_ID).is_some_and(|id| id.parse() == Ok(user.0)),
        }
    }
}

impl Access {
    /// Has `answer` reply to a caller that is admitted, and says so if that is only one user's view.
    pub(super) async fn guard(
        self,
        ends: Ends,
        answer: impl AsyncFnOnce(View) -> Response<Body>,
    ) -> Response<Body> {
        let view = match self.admit(ends).await {
            Ok(view) => view,
            Err(why) => return plain(StatusCode::FORBIDDEN, why),
        };
        let mut reply = answer(view).await;
        if let View::OfUser(user) = view {
            reply.headers_mut().insert(ONLY_USER_HEADER, user.0.into());
        }
        reply
    }

    pub(super) async fn admit(self, ends: Ends) -> Result<View, &'static str> {
        match self {
            Access::Any => Ok(View::All),
            Access::None => Err("--records-access is none"),
            Access::Loopback if !ends.caller.ip().to_canonical().is_loopback() => {
                Err("this is served only on loopback: use a port-forward, or --records-access any")
            }
            Access::Loopback => {
                let user = spawn_blocking(move || (0..READINGS).find_map(|_| caller(ends)));
                match user.await.ok().flatten() {
                    Some(Uid(0)) => Ok(View::All),
                    Some(Uid(id)) if id == rustix::process::geteuid().as_raw() => Ok(View::All),
                    Some(user) => Ok(View::OfUser(user)),
                    None => Err("/proc/net/tcp doesn't tell which user is asking"),
                }
            }
        }
    }
}

/// The user who made the socket at the other end of a connection on loopback.
fn caller(ends: Ends) -> Option<Uid> {
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let tables = [tcp, tcp6].into_iter();
    let mut sockets = tables.flat_map(|read| read().unwrap_or_default());
    // A socket that has been closed has no inode, and is listed as root's.
    let found = sockets.find(|socket| {
        socket.inode != 0
            && plain(socket.local_address) == plain(ends.caller)
            && plain(socket.remote_address) == plain(ends.server)
    });
    found.map(|socket| Uid(socket.uid))
}
