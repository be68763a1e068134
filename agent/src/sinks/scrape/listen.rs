//! The address of `--listen`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::{fmt, io};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listen {
    /// This port on every address, of IPv6 and IPv4.
    Everywhere(u16),
    At(SocketAddr),
}

impl Listen {
    pub async fn bind(self) -> io::Result<TcpListener> {
        match self {
            Listen::At(address) => TcpListener::bind(address).await,
            Listen::Everywhere(port) => match bind_both_families(port) {
                // A kernel or a policy without IPv6 can refuse any of the steps.
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await
                }
                outcome => outcome,
            },
        }
    }

    /// Where a program on the same machine, or in the same pod, reaches it: one address, or else the other.
    pub fn nearby(self) -> (SocketAddr, Option<SocketAddr>) {
        let v4 = |port| (Ipv4Addr::LOCALHOST, port).into();
        let v6 = |port| (Ipv6Addr::LOCALHOST, port).into();
        match self {
            Listen::Everywhere(port) => (v4(port), Some(v6(port))),
            Listen::At(address) if !address.ip().is_unspecified() => (address, None),
            Listen::At(SocketAddr::V4(address)) => (v4(address.port()), None),
            Listen::At(SocketAddr::V6(address)) => (v6(address.port()), Some(v4(address.port()))),
        }
    }
}

fn bind_both_families(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    // The default comes from the sysctl `bindv6only`.
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(1024)
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Listen, Self::Err> {
        let on_loopback = |port| Listen::At((Ipv4Addr::LOCALHOST, port).into());
        let address = match text.to_lowercase().split_once(':') {
            Some(("", port)) => port.parse().ok().map(Listen::Everywhere),
            Some(("localhost", port)) => port.parse().ok().map(on_loopback),
            _ => text.parse().ok().map(Listen::At),
        };
        address.ok_or("write it like :9400, 127.0.0.1:9400 or [::1]:9400")
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Listen::Everywhere(port) => write!(out, ":{port}"),
            Listen::At(address) => address.fmt(out),
        }
    }
}
