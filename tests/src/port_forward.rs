//! The mock API server's port-forwards. A pod's port is that port of this machine's loopback.

use std::net::Ipv4Addr;

use futures_util::{SinkExt, StreamExt};
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY};
use http::header::{SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

/// Each message starts with its channel.
const DATA: u8 = 0;
const ERRORS: u8 = 1;

/// Takes a request for one port, and returns the head of the reply.
pub(crate) fn accept(request: Request<Incoming>) -> Response<()> {
    let query = request.uri().query().unwrap_or_default();
    let port = query.split_once("ports=").and_then(|it| it.1.parse().ok());
    let key = derive_accept_key(request.headers()[SEC_WEBSOCKET_KEY].as_bytes());
    tokio::spawn(forward(request, port.expect("it must name one port")));
    let head = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_PROTOCOL, "v4.channel.k8s.io")
        .header(SEC_WEBSOCKET_ACCEPT, key);
    head.body(()).expect("the headers are valid")
}

async fn forward(request: Request<Incoming>, port: u16) -> anyhow::Result<()> {
    let upgraded = TokioIo::new(hyper::upgrade::on(request).await?);
    let mut client = WebSocketStream::from_raw_socket(upgraded, Role::Server, None).await;
    let message = |channel, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [DATA, ERRORS] {
        client.send(message(channel, &port.to_le_bytes())).await?;
    }
    if let Ok(mut pod) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        let mut buffer = [0; 4096];
        loop {
            tokio::select! {
                sent = client.next() => match sent {
                    Some(Ok(Message::Binary(bytes))) => pod.write_all(&bytes[1..]).await?,
                    _ => break,
                },
                read = pod.read(&mut buffer) => match read? {
                    0 => break,
                    length => client.send(message(DATA, &buffer[..length])).await?,
                },
            }
        }
    }
    Ok(client.close(None).await?)
}
