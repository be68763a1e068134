//! Requests to the agent on this machine, or in this pod.

use std::time::Duration;

use anyhow::Result;
use http::{Request, Response};
use hyper::body::Incoming;

use crate::sinks::scrape::Listen;
use gpuledger_bill::client::http as client;

pub async fn send(address: Listen, path: &str) -> Result<Response<Incoming>> {
    let send = async |address| {
        let request = Request::get(format!("http://{address}{path}"));
        client::send(request.body(Default::default())?).await
    };
    let (first, second) = address.nearby();
    match (send(first).await, second) {
        (Err(error), Some(second)) => send(second).await.map_err(|_| error),
        (reply, _) => reply,
    }
}

/// The body of a reply that must be 200.
pub async fn get(address: Listen, path: &str, limit: Duration) -> Result<Vec<u8>> {
    client::whole(send(address, path), limit).await
}
