//! `/records/pull`: gives an archive the records that it lacks, and the open ones.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuledger_bill::ledger::{Error, Page, Reader};
use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::access::View;
use super::connections::{Body, Connection, plain, response};
use super::records::Records;
use super::token::{PROOF, Token};
use crate::model::{Date, Number, Text};

pub const PULL: &str = "/records/pull";
/// The header of `/healthz` that has the seconds since an archive's last pull.
pub const PULLED: &str = "gpuledger-pulled";
/// The API server takes no token with this audience, so one that leaks opens nothing else.
pub const AUDIENCE: &str = "gpuledger";
const RECORDS_PER_PULL: usize = 512;
/// A stopping agent that was pulled within the first time waits for a last pull, for the second at most.
const LATELY: Duration = Duration::from_secs(60);
const LAST_PULL: Duration = Duration::from_secs(20);
/// How long a token that has passed its review is admitted without another.
const REVIEW_LASTS: Duration = Duration::from_secs(300);
/// One caller can make the agent ask the API server only once in this time.
const BETWEEN_REVIEWS: Duration = Duration::from_secs(1);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Pulls {
    node: Text,
    token: Option<Token>,
    /// The user name of the archive's service account.
    account: Option<String>,
    client: OnceCell<kube::Client>,
    /// The hash of the last token that passed, and when.
    reviewed: RefCell<Option<(Vec<u8>, Instant)>>,
    askers: RefCell<HashMap<IpAddr, Instant>>,
    /// When the last pull was, and whether it left nothing to pull later.
    last: watch::Sender<Option<(Instant, bool)>>,
}

impl Pulls {
    pub fn new(node: Text, token: Option<Token>, account: Option<String>) -> Pulls {
        Pulls {
            node,
            token,
            account,
            client: OnceCell::new(),
            reviewed: None.into(),
            askers: RefCell::default(),
            last: watch::Sender::default(),
        }
    }

    pub(super) async fn answer(
        &self,
        request: &Request<Incoming>,
        connection: &Connection,
        records: &Records,
    ) -> Response<Body> {
        let text = |name: &str| request.headers().get(name).and_then(|it| it.to_str().ok());
        let bearer = text(header::AUTHORIZATION.as_str()).and_then(|it| it.strip_prefix("Bearer "));
        let signed = self.token.as_ref().zip(text(PROOF));
        let admitted = match (signed, self.account.as_ref().zip(bearer)) {
            (Some((token, proof)), _) => token
                .accepts(proof, &request.uri().to_string())
                .then_some(())
                .context("the two --token-file differ"),
            (_, Some((account, bearer))) => {
                self.review(bearer, account, connection.ends.caller.ip())
                    .await
            }
            _ => {
                let is_admitted = records.access.admit(connection.ends).await == Ok(View::All);
                is_admitted.then_some(()).context(
                    "an archive needs --token-file on both sides, or the agent's --archive-account",
                )
            }
        };
        if let Err(why) = admitted {
            return plain(StatusCode::FORBIDDEN, &format!("{why:#}"));
        }
        connection.is_reader.set(true);
        let cursor = request
            .uri()
            .query()
            .and_then(|it| it.strip_prefix("after="))
            .unwrap_or_default()
            .to_owned();
        let page = match records.open(|reader| page_after(reader, cursor)).await {
            Ok(page) => Page {
                node: self.node.clone(),
                ..page
            },
            Err(refusal) => return *refusal,
        };
        let (last, is_all) = (
            self.last.clone(),
            page.is_last && page.records.iter().all(|it| it.record.number.is_some()),
        );
        connection.when_written.set(Some(Box::new(move || {
            _ = last.send_replace(Some((Instant::now(), is_all)))
        })));
        let body = match signed {
            Some((token, proof)) => token.seal(proof, page.encode()),
            None => Ok(page.encode()),
        };
        match body {
            Ok(body) => response(StatusCode::OK, "application/octet-stream", body.into()),
            Err(error) => plain(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
        }
    }

    /// Asks the API server whether a token is that of the archive's service account.
    async fn review(&self, token: &str, account: &str, caller: IpAddr) -> Result<()> {
        let hash = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        let age = self
            .reviewed
            .borrow()
            .as_ref()
            .filter(|it| it.0 == hash)
            .map(|it| it.1.elapsed());
        if age.is_some_and(|it| it < REVIEW_LASTS) {
            return Ok(());
        }
        self.askers
            .borrow_mut()
            .retain(|_, asked| asked.elapsed() < BETWEEN_REVIEWS);
        ensure!(
            !self.askers.borrow().contains_key(&caller),
            "a token was reviewed just now: try again"
        );
        self.askers.borrow_mut().insert(caller, Instant::now());
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token, "audiences": [AUDIENCE]}});
        let request = Request::post("/apis/authentication.k8s.io/v1/tokenreviews")
            .header(header::CONTENT_TYPE, "application/json");
        let ask = async {
            let client = self
                .client
                .get_or_try_init(kube::Client::try_default)
                .await?;
            anyhow::Ok(
                client
                    .request::<Value>(request.body(review.to_string().into())?)
                    .await?,
            )
        };
        let reply = timeout(REVIEW_TIMEOUT, ask)
            .await
            .map_err(Into::into)
            .flatten();
        let status = &reply.context("the agent can't have tokens reviewed")?["status"];
        let has_audience = status["audiences"]
            .as_array()
            .is_some_and(|it| it.contains(&json!(AUDIENCE)));
        ensure!(
            status["authenticated"] == true
                && has_audience
                && status["user"]["username"] == account,
            "this is not the archive's token"
        );
        self.reviewed.replace(Some((hash, Instant::now())));
        Ok(())
    }

    pub(super) fn since_last(&self) -> Option<Duration> {
        self.last.borrow().map(|it| it.0.elapsed())
    }

    /// The last records are stored with a checkpoint that has none open, so a pull that finds none has them all.
    pub(super) async fn await_last(&self) {
        let mut pulls = self.last.subscribe();
        if pulls
            .borrow()
            .is_none_or(|(when, is_all)| is_all || when.elapsed() > LATELY)
        {
            return;
        }
        info!(
            "waiting up to {} s for the archive's last pull",
            LAST_PULL.as_secs()
        );
        if timeout(LAST_PULL, pulls.wait_for(|it| it.is_some_and(|it| it.1)))
            .await
            .is_err()
        {
            warn!(
                "stopping unpulled: the archive lacks the last records until an agent serves this ledger again"
            );
        }
    }
}

/// A cursor names the last record that an archive has, with its digest. If the ledger has no such record,
/// as after a restore, the archive gets them all.
pub fn page_after(mut reader: Reader, cursor: String) -> Result<Page, Error> {
    let parse = || {
        let mut parts = cursor.split('.');
        let number = Number {
            ledger: parts.next()?.parse().ok()?,
            sequence: parts.next()?.parse().ok()?,
        };
        Some((number, parts.next()?.parse().ok()?))
    };
    if let Some((number, digest)) = parse() {
        reader.resume_after(number, digest)?;
    }
    let page = reader.next_page(&Date::ALL, RECORDS_PER_PULL)?;
    let name = |it: &gpuledger_bill::ledger::Stored| {
        Some(format!(
            "{}.{}.{}",
            it.ledger,
            it.record.number?.sequence,
            it.digest()
        ))
    };
    Ok(Page {
        cursor: page.records.iter().rev().find_map(name).unwrap_or(cursor),
        ..page
    })
}
