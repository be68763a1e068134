//! Requests, and replies that are read as they arrive.

use std::io::{self, Read};
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;
use tokio_util::io::{StreamReader, SyncIoBridge};

/// How long a server may be silent in the middle of a reply.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_WHOLE_BYTES: u64 = 64 << 20;

pub async fn send(request: Request<Full<Bytes>>) -> Result<Response<Incoming>> {
    let mut roots = RootCertStore::empty();
    if request.uri().scheme_str() == Some("https") {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    #[expect(deprecated, reason = "the agent's other connections use ring too")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls);
    let client = Client::builder(TokioExecutor::new());
    let client = client.build(connector.https_or_http().enable_http1().build());
    let reply = client.request(request).await.map_err(anyhow::Error::from);
    // The outer errors only say which layer passed it on.
    reply.map_err(|error| anyhow::anyhow!("{}", error.root_cause()))
}

/// Waits so long for a reply, which must be 200. The body is for a blocking thread to read.
pub async fn body(
    reply: impl Future<Output = Result<Response<Incoming>>>,
    limit: Duration,
) -> Result<Box<dyn Read + Send>> {
    Ok(Box::new(SyncIoBridge::new(stream(reply, limit).await?)))
}

async fn stream(
    reply: impl Future<Output = Result<Response<Incoming>>>,
    limit: Duration,
) -> Result<Pin<Box<dyn AsyncRead + Send>>> {
    let silent = || format!("no answer in {} s", limit.as_secs());
    let reply = timeout(limit, reply).await.ok().with_context(silent)??;
    let (status, body) = (reply.status(), reply.into_body());
    if status != StatusCode::OK {
        let body = timeout(SILENCE_TIMEOUT, Limited::new(body, 1 << 16).collect()).await;
        let body = body
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
            .to_bytes();
        bail!(
            "it answers {status}: {:.500}",
            String::from_utf8_lossy(&body).trim()
        );
    }
    let parts = stream::try_unfold(body.into_data_stream(), async |mut body| {
        let part = timeout(SILENCE_TIMEOUT, body.try_next()).await?;
        io::Result::Ok(part.map_err(io::Error::other)?.map(|part| (part, body)))
    });
    Ok(Box::pin(StreamReader::new(parts)))
}

/// The same for a body that is small enough to be kept whole.
pub async fn whole(
    reply: impl Future<Output = Result<Response<Incoming>>>,
    limit: Duration,
) -> Result<Vec<u8>> {
    let (mut input, mut bytes) = (
        stream(reply, limit).await?.take(MAX_WHOLE_BYTES),
        Vec::new(),
    );
    input.read_to_end(&mut bytes).await?;
    Ok(bytes)
}
