//! Carries an encoded OTLP request to the collector, over either protocol, and shows its whole reply.
//!
//! opentelemetry-otlp turns a refusal into words, and drops a gRPC status's details. So its exporter
//! of metrics gets this as its client, and the reply reaches the caller beside the exporter's result.

use std::cell::Cell;
use std::io::Read;

use anyhow::Result;
use bytes::{Buf, BufMut};
use flate2::read::GzDecoder;
use http::header::CONTENT_ENCODING;
use http::uri::PathAndQuery;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use tonic::Status;
use tonic::client::Grpc;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Channel, Endpoint};

use super::settings::{Destination, Protocol};
use super::{failure, tls};
use crate::model::Failure;

/// The encoded response, or why there is none.
pub type Reply = Result<Bytes, Failure>;

tokio::task_local! {
    /// Each export has its own, as several are in flight on one client.
    static REPLY: Cell<Option<Reply>>;
}

/// Runs an exporter's call, and returns the reply that its request got.
pub async fn reply_to<E: ToString>(export: impl Future<Output = Result<(), E>>) -> Reply {
    let watched = async {
        let outcome = export.await.map(|()| Bytes::new());
        REPLY
            .with(Cell::take)
            .unwrap_or(outcome.map_err(Failure::faulted))
    };
    REPLY.scope(Cell::new(None), watched).await
}

/// Connects at the first request.
#[derive(Debug)]
pub enum Transport {
    Grpc(Grpc<Channel>, PathAndQuery),
    Http(HyperClient<HttpsConnector<HttpConnector>>),
}

impl Transport {
    /// `method` is the signal's gRPC path.
    pub fn new(destination: &Destination, method: &'static str) -> Result<Transport> {
        if destination.protocol == Protocol::Grpc {
            let mut endpoint =
                Endpoint::from(destination.url.clone()).connect_timeout(destination.timeout);
            if tls::is_wanted(destination) {
                endpoint = endpoint.tls_config(tls::for_grpc(destination)?)?;
            }
            return Ok(Transport::Grpc(
                Grpc::new(endpoint.connect_lazy()),
                PathAndQuery::from_static(method),
            ));
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls::for_http(destination)?)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        Ok(Transport::Http(HyperClient::new(
            connector,
            destination.timeout,
            None,
        )))
    }

    /// `request` is as OTLP over HTTP has it. gRPC has the same message and the same headers.
    pub async fn carry(&self, request: Request<Bytes>) -> Reply {
        let (mut client, method) = match self {
            Transport::Grpc(client, method) => (client.clone(), method.clone()),
            Transport::Http(client) => {
                return match client.send_bytes(request).await {
                    Ok(response) if response.status().is_success() => Ok(response.into_body()),
                    Ok(response) => Err(failure::of_http(response.status(), response.headers())),
                    Err(error) => Err(failure::of_transport(&*error)),
                };
            }
        };
        let (mut parts, mut body) = request.into_parts();
        // tonic compresses a message itself, and takes none that is compressed already.
        if parts.headers.remove(CONTENT_ENCODING).is_some() {
            let mut plain = Vec::new();
            GzDecoder::new(&*body)
                .read_to_end(&mut plain)
                .map_err(Failure::faulted)?;
            body = plain.into();
            client = client.send_compressed(CompressionEncoding::Gzip);
        }
        client
            .ready()
            .await
            .map_err(|error| failure::of_transport(&error))?;
        let request = tonic::Request::from_http(Request::from_parts(parts, body));
        let response = client.unary(request, method, Encoded).await;
        response
            .map(tonic::Response::into_inner)
            .map_err(failure::of_grpc)
    }
}

#[async_trait::async_trait]
impl HttpClient for Transport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let reply = self.carry(request).await;
        REPLY.try_with(|slot| slot.set(Some(reply.clone()))).ok();
        Ok(Response::new(reply?))
    }
}

/// The codec for messages that are encoded already.
struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Encoded;
    type Decoder = Encoded;

    fn encoder(&mut self) -> Encoded {
        Encoded
    }

    fn decoder(&mut self) -> Encoded {
        Encoded
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
