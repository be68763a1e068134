//! ClickHouse's HTTP interface.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderValue, Request, StatusCode, Uri};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::client::http::{body, send};

pub const PASSWORD: &str = "GPULEDGER_CLICKHOUSE_PASSWORD";
/// How long a query may run.
const LIMIT: Duration = Duration::from_secs(1800);

pub struct Server {
    /// Without the user and the database.
    pub address: String,
    /// The start of each request's query string.
    parameters: Vec<String>,
    credentials: Vec<(&'static str, HeaderValue)>,
    /// `None` stands for the usual tables.
    pub table: Option<String>,
}

impl Server {
    /// No error repeats the URL, which may have a password in it.
    pub fn new(url: &str, table: Option<&str>, password: Option<String>) -> Result<Server> {
        let example = "write --clickhouse like http://USER@HOST:8123/DATABASE";
        let url: Uri = url.trim().parse().ok().context(example)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (url.scheme_str(), url.authority())
        else {
            bail!("{example}: it needs the HTTP port, and not the native one");
        };
        let (user, host) = authority.as_str().rsplit_once('@').unzip();
        ensure!(
            !user.is_some_and(|it| it.contains(':'))
                && !url.query().is_some_and(|it| it.contains("password=")),
            "other users can see a password in --clickhouse: put it in {PASSWORD}"
        );
        let user = user.map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
        // ClickHouse takes a password in a header only with its user.
        let user = user.or(password.as_ref().map(|_| "default".into()));
        let mut credentials = Vec::new();
        for (name, value) in [("x-clickhouse-user", user), ("x-clickhouse-key", password)] {
            if let Some(value) = value {
                let value = HeaderValue::from_str(value.trim_end_matches(['\r', '\n']));
                credentials.push((
                    name,
                    value.context("the user or the password has a control character")?,
                ));
            }
        }
        // A table's name can't carry its database in a query's parameter.
        let table = table.map(str::trim);
        let (database, table) = match table.and_then(|it| it.split_once('.')) {
            Some((database, table)) => (encode(database), Some(table)),
            None => (url.path().trim_matches('/').into(), table),
        };
        let database = Some(database).filter(|it| !it.is_empty());
        let parameters = [
            // Otherwise a query that fails late has the status 200, and half its rows.
            Some("wait_end_of_query=1".to_owned()),
            database.map(|name| format!("database={name}")),
            url.query().map(str::to_owned),
        ];
        Ok(Server {
            address: format!("{scheme}://{}", host.unwrap_or(authority.as_str())),
            parameters: parameters.into_iter().flatten().collect(),
            credentials,
            table: table.map(Into::into),
        })
    }

    /// `values` are the query's parameters.
    pub async fn ask(
        &self,
        query: String,
        values: &[(&str, String)],
    ) -> Result<Box<dyn Read + Send>> {
        let values = values
            .iter()
            .map(|(name, value)| format!("param_{name}={}", encode(value)));
        let parameters: Vec<_> = self.parameters.iter().cloned().chain(values).collect();
        let mut request = Request::post(format!("{}/?{}", self.address, parameters.join("&")));
        for (name, value) in &self.credentials {
            request = request.header(*name, value);
        }
        let request = request.body(query.into())?;
        let reply = async {
            let mut reply = send(request).await?;
            // ClickHouse can report a failure with the status 200.
            let has_failed = reply.headers().contains_key("x-clickhouse-exception-code");
            if has_failed && reply.status().is_success() {
                *reply.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
            }
            Ok(reply)
        };
        body(reply, LIMIT).await
    }
}

fn encode(value: &str) -> String {
    utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()
}
