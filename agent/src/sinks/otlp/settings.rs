//! Where and how to push: the flags first, then the standard `OTEL_*` variables.
//!
//! The exporter reads some of these itself, but it ignores a wrong value and knows nothing of the
//! certificates. Here an unknown value is ignored with a warning, as the specification asks. A wrong
//! endpoint or certificate is an error, as to ignore it would send the bill nowhere, or elsewhere.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use crate::text::typed::{bare, entry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Protocol {
    /// Usually on port 4317
    Grpc,
    /// Usually on port 4318
    #[value(name = "http/protobuf")]
    Http,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub metrics: Option<Destination>,
    pub events: Option<Destination>,
    /// From `OTEL_RESOURCE_ATTRIBUTES`.
    pub attributes: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    /// Over HTTP, with the signal's path.
    pub url: Uri,
    pub protocol: Protocol,
    /// For one request, with its retries.
    pub timeout: Duration,
    pub gzip: bool,
    pub headers: HeaderMap,
    pub authority: Option<PemFile>,
    /// The client's certificate and key.
    pub identity: Option<(PemFile, PemFile)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PemFile {
    pub variable: String,
    pub path: PathBuf,
}

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The process's environment, where an empty variable is an unset one.
pub fn environment(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!bare(&value).is_empty()).then_some(value)
}

/// Parses a collector's address.
pub fn parse_endpoint(text: &str) -> Result<Uri, String> {
    let example = "write it like http://collector:4317 or https://collector:4318";
    let url: Uri = text
        .parse()
        .map_err(|error| format!("{error}; {example}"))?;
    let (Some("http" | "https"), Some(authority)) = (url.scheme_str(), url.authority()) else {
        return Err(format!("it must start with http:// or https://; {example}"));
    };
    if authority.as_str().contains('@') {
        return Err("credentials belong in OTEL_EXPORTER_OTLP_HEADERS, not in the URL".to_owned());
    }
    if authority.host().is_empty()
        || (authority.port().is_none() && authority.as_str() != authority.host())
    {
        return Err(format!("its host or port is wrong; {example}"));
    }
    Ok(url)
}

impl Settings {
    /// `ignored` gets a sentence for each variable whose value is of no use.
    pub fn resolve(
        endpoint: Option<&Uri>,
        protocol: Option<Protocol>,
        env: Environment,
        ignored: &mut Vec<String>,
    ) -> Result<Settings> {
        let warnings = RefCell::default();
        let signal = |name| Signal {
            name,
            env,
            warnings: &warnings,
        };
        let metrics = signal("METRICS").destination(endpoint, protocol)?;
        let events = signal("LOGS").destination(endpoint, protocol)?;
        ignored.extend(warnings.take());
        let list =
            env("OTEL_RESOURCE_ATTRIBUTES").filter(|_| metrics.is_some() || events.is_some());
        let attributes: Option<Vec<_>> = pairs(bare(&list.unwrap_or_default())).collect();
        if attributes.is_none() {
            ignored.push("OTEL_RESOURCE_ATTRIBUTES is ignored: write key=value,key=value".into());
        }
        let unquoted = |(key, value): (String, String)| (key, bare(&value).to_owned());
        Ok(Settings {
            metrics,
            events,
            attributes: attributes.into_iter().flatten().map(unquoted).collect(),
        })
    }

    pub fn pushes(&self) -> bool {
        self.metrics.is_some() || self.events.is_some()
    }
}

struct Signal<'a> {
    /// As the variables spell it.
    name: &'static str,
    env: Environment<'a>,
    /// A set, as both signals read the variables that they share.
    warnings: &'a RefCell<BTreeSet<String>>,
}

impl Signal<'_> {
    fn destination(
        &self,
        endpoint: Option<&Uri>,
        protocol: Option<Protocol>,
    ) -> Result<Option<Destination>> {
        let exporters = [format!("OTEL_{}_EXPORTER", self.name)];
        let is_wanted = self.first_of(exporters, "use otlp or none", |list| {
            let has = |name: &str| list.split(',').any(|it| entry(it) == name);
            (has("otlp") || has("none")).then(|| has("otlp"))
        });
        if is_wanted == Some(false) {
            return Ok(None);
        }
        let is_disabled = || self.is_true(["OTEL_SDK_DISABLED".to_owned()]);
        let (url, is_base) = match (endpoint, self.option("ENDPOINT")) {
            (Some(url), _) => (url.clone(), true),
            (None, Some((variable, text))) if !is_disabled() => {
                let url = parse_endpoint(&self.with_scheme(bare(&text)))
                    .map_err(|why| anyhow!("{variable} is wrong: {why}"))?;
                (url, variable == "OTEL_EXPORTER_OTLP_ENDPOINT")
            }
            _ => return Ok(None),
        };
        let protocol = (protocol.or_else(|| self.protocol())).unwrap_or(Protocol::Grpc);
        let gzip = self.first_of(self.variables("COMPRESSION"), "use gzip or none", |name| {
            ["gzip", "none"].contains(&name).then(|| name == "gzip")
        });
        let identity = match (self.file("CLIENT_CERTIFICATE"), self.file("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            (Some(file), None) | (None, Some(file)) => {
                bail!(
                    "{} is set alone: a client needs both a certificate and a key",
                    file.variable
                )
            }
        };
        Ok(Some(Destination {
            url: if is_base && protocol == Protocol::Http {
                self.with_path(&url)?
            } else {
                url
            },
            protocol,
            timeout: self.timeout(),
            gzip: gzip == Some(true),
            headers: self.headers(),
            authority: self.file("CERTIFICATE"),
            identity,
        }))
    }

    /// The variables that can set an option for this signal, the stronger first.
    fn variables(&self, option: &str) -> [String; 2] {
        [
            format!("OTEL_EXPORTER_OTLP_{}_{option}", self.name),
            format!("OTEL_EXPORTER_OTLP_{option}"),
        ]
    }

    /// The variable that sets an option for this signal, and its value.
    fn option(&self, option: &str) -> Option<(String, String)> {
        (self.variables(option).into_iter())
            .find_map(|variable| (self.env)(&variable).map(|value| (variable, value)))
    }

    /// The first value that `read` understands, which gets it bare and in lower case.
    fn first_of<T>(
        &self,
        variables: impl IntoIterator<Item = String>,
        advice: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        variables.into_iter().find_map(|variable| {
            let text = (self.env)(&variable)?;
            let value = read(&bare(&text).to_lowercase());
            if value.is_none() {
                self.warn(format!("{variable} is {text:?}, and is ignored: {advice}"));
            }
            value
        })
    }

    fn warn(&self, sentence: String) {
        self.warnings.borrow_mut().insert(sentence);
    }

    fn is_true(&self, variables: impl IntoIterator<Item = String>) -> bool {
        self.first_of(variables, "use true or false", |word| word.parse().ok()) == Some(true)
    }

    fn protocol(&self) -> Option<Protocol> {
        let variables = self.variables("PROTOCOL");
        self.first_of(variables, "use grpc or http/protobuf", |name| {
            if name != "http/json" {
                return Protocol::from_str(name, true).ok();
            }
            // gRPC, the default, could not work on that port.
            self.warn("an OTEL_EXPORTER_OTLP_*PROTOCOL of http/json is taken as http/protobuf, which collectors take at the same address".into());
            Some(Protocol::Http)
        })
    }

    fn file(&self, option: &str) -> Option<PemFile> {
        let (variable, path) = self.option(option)?;
        Some(PemFile {
            variable,
            path: bare(&path).into(),
        })
    }

    fn with_scheme(&self, endpoint: &str) -> String {
        match endpoint.contains("://") {
            true => endpoint.to_owned(),
            false if self.is_true(self.variables("INSECURE")) => format!("http://{endpoint}"),
            false => format!("https://{endpoint}"),
        }
    }

    fn with_path(&self, base: &Uri) -> Result<Uri> {
        let query = base
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let path = format!(
            "{}/v1/{}{query}",
            base.path().trim_end_matches('/'),
            self.name.to_lowercase()
        );
        let mut parts = base.clone().into_parts();
        parts.path_and_query = Some(path.parse()?);
        Ok(Uri::from_parts(parts)?)
    }

    fn timeout(&self) -> Duration {
        let advice = "give whole milliseconds, like 10000";
        match self.first_of(self.variables("TIMEOUT"), advice, |it| {
            it.parse::<u32>().ok()
        }) {
            None => Duration::from_secs(10),
            // The standard reads 0 as no limit. An hour is as good, and still ends a hang.
            Some(0) => Duration::from_secs(3600),
            Some(milliseconds) => Duration::from_millis(milliseconds.into()),
        }
    }

    /// The exporter of metrics reads the same variable by the same rules. Headers hold secrets, so no warning repeats them.
    fn headers(&self) -> HeaderMap {
        let (variable, text) = self.option("HEADERS").unwrap_or_default();
        let mut headers = HeaderMap::new();
        for (place, pair) in (1..).zip(pairs(&text)) {
            let warn = |fault| self.warn(format!("entry {place} of {variable} {fault}"));
            let Some((name, text)) = pair else {
                warn("is ignored: write key=value");
                continue;
            };
            match (HeaderName::try_from(&name), HeaderValue::try_from(&text)) {
                _ if name.starts_with(['"', '\'']) => warn("is ignored: leave out the quotes"),
                (Ok(name), Ok(mut value)) => {
                    if bare(&text) != text.trim() {
                        warn("is sent with its quotes");
                    }
                    value.set_sensitive(true);
                    headers.append(name, value);
                }
                _ => warn("is ignored: it has a character that a header can't hold"),
            }
        }
        headers
    }
}

/// Parses `key=value,key=value`, whose values are percent-encoded. Any other entry is `None`.
fn pairs(list: &str) -> impl Iterator<Item = Option<(String, String)>> {
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    entries.map(|entry| {
        let (key, value) = entry.split_once('=')?;
        let value = percent_decode_str(value.trim()).decode_utf8_lossy();
        (!key.trim().is_empty()).then(|| (key.trim().to_owned(), value.into_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` leave out `OTEL_EXPORTER_OTLP_` where they have it.
    fn resolve(flag: Option<&str>, variables: &[(&str, &str)]) -> Result<(Settings, String)> {
        let mut ignored = Vec::new();
        let env = |name: &str| {
            let name = name.trim_start_matches("OTEL_EXPORTER_OTLP_");
            variables
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| (*value).to_owned())
        };
        let flag = flag.map(|url| parse_endpoint(url).unwrap());
        let settings = Settings::resolve(flag.as_ref(), None, &env, &mut ignored)?;
        Ok((settings, ignored.join("\n")))
    }

    #[track_caller]
    fn check(flag: Option<&str>, variables: &[(&str, &str)], expected: [&str; 2]) {
        let (settings, ignored) = resolve(flag, variables).unwrap();
        assert_eq!(ignored, "");
        let urls = [settings.metrics, settings.events]
            .map(|to| to.map(|to| to.url.to_string()).unwrap_or_default());
        assert_eq!(urls, expected);
    }

    #[test]
    fn endpoints_follow_the_standard() {
        let http = ("PROTOCOL", "http/protobuf");
        check(None, &[http], ["", ""]);
        check(None, &[("ENDPOINT", "http://a:1")], ["http://a:1/"; 2]);
        check(None, &[("ENDPOINT", "a:1")], ["https://a:1/"; 2]);
        check(
            None,
            &[("ENDPOINT", "[::1]:1"), ("INSECURE", "true")],
            ["http://[::1]:1/"; 2],
        );
        check(
            None,
            &[http, ("ENDPOINT", "http://a/x/?k=v")],
            ["http://a/x/v1/metrics?k=v", "http://a/x/v1/logs?k=v"],
        );
        check(
            None,
            &[http, ("METRICS_ENDPOINT", "http://a/x")],
            ["http://a/x", ""],
        );
        check(
            Some("http://f"),
            &[http, ("METRICS_ENDPOINT", "http://a/x")],
            ["http://f/v1/metrics", "http://f/v1/logs"],
        );
        check(
            Some("http://f"),
            &[("OTEL_LOGS_EXPORTER", "none")],
            ["http://f/", ""],
        );
        check(
            None,
            &[("ENDPOINT", "http://a"), ("OTEL_SDK_DISABLED", "true")],
            ["", ""],
        );
    }

    #[test]
    fn case_and_quotes_change_nothing() {
        let read = |variables| format!("{:?}", resolve(None, variables).unwrap());
        let clean = [
            ("ENDPOINT", "a:1"),
            ("INSECURE", "true"),
            ("PROTOCOL", "http/protobuf"),
            ("COMPRESSION", "gzip"),
            ("TIMEOUT", "5"),
            ("CERTIFICATE", "/ca"),
            ("OTEL_LOGS_EXPORTER", "none"),
            ("OTEL_RESOURCE_ATTRIBUTES", "a=b"),
        ];
        let typed = [
            ("ENDPOINT", "\"a:1\""),
            ("INSECURE", "'True'"),
            ("PROTOCOL", "\"HTTP/PROTOBUF\""),
            ("COMPRESSION", "\"GZIP\""),
            ("TIMEOUT", "\"5\""),
            ("CERTIFICATE", "\"/ca\""),
            ("OTEL_LOGS_EXPORTER", "\"None\""),
            ("OTEL_RESOURCE_ATTRIBUTES", "'a = \"b\"'"),
        ];
        assert_eq!(read(&typed), read(&clean));
    }

    #[test]
    fn an_unknown_value_is_ignored_with_one_warning_that_has_no_secret() {
        let usual = [("ENDPOINT", "a"), ("PROTOCOL", "http/protobuf")];
        let (expected, _) = resolve(None, &usual).unwrap();
        for unknown in [
            ("METRICS_PROTOCOL", "thrift"),
            ("TIMEOUT", "10s"),
            ("COMPRESSION", "zstd"),
            ("INSECURE", "yes"),
            ("HEADERS", "Bearer secret"),
            ("HEADERS", "a=secret%0A"),
            ("HEADERS", "\"a=secret\""),
            ("OTEL_RESOURCE_ATTRIBUTES", "a=b,c"),
            ("OTEL_METRICS_EXPORTER", "prometheus"),
            ("OTEL_SDK_DISABLED", "1"),
        ] {
            let (settings, warning) = resolve(None, &[&[unknown], &usual[..]].concat()).unwrap();
            assert_eq!(format!("{settings:?}"), format!("{expected:?}"));
            assert!(
                warning.contains(unknown.0)
                    && !warning.contains("secret")
                    && !warning.contains('\n'),
                "{warning}"
            );
        }
    }

    #[test]
    fn a_wrong_endpoint_or_certificate_names_its_variable_and_no_secret() {
        for wrong in [
            ("ENDPOINT", "ftp://a"),
            ("ENDPOINT", "http://a:99999"),
            ("LOGS_ENDPOINT", "http://me:secret@a"),
            ("CLIENT_KEY", "/key.pem"),
        ] {
            let error = format!(
                "{:#}",
                resolve(None, &[wrong, ("ENDPOINT", "http://a")]).unwrap_err()
            );
            assert!(
                error.contains(wrong.0) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
