//! What a bill's rows can be grouped and filtered by, and the labels that each key is read from.

use std::fmt;
use std::str::FromStr;

use jiff::civil;

use super::dates;
use crate::model::{
    BATCH_JOB, COMPOSE_PROJECT, CONTAINER_ID, CONTAINER_NAME, IMAGE, MODEL, NAMESPACE, NODE_NAME,
    POD_NAME, RUNTIME_NAME, SLURM_ACCOUNT, SLURM_JOB, SLURM_PARTITION, Text, UNIT, USER_ID,
    USER_NAME, WORKLOAD_KIND, WORKLOAD_NAME,
};
use crate::text::typed::entry;

/// Stands for a key that a record lacks.
pub const NONE: &str = "(none)";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    Group,
    Namespace,
    Workload,
    Kind,
    Pod,
    Container,
    Image,
    Project,
    Unit,
    User,
    Job,
    Account,
    Partition,
    Node,
    Model,
    Day,
    Month,
    Label(LabelOf, String),
}

/// Whose label a key reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelOf {
    /// The namespace's comes first, because a tenant can write a pod's.
    Either,
    Pod,
    Namespace,
}

impl LabelOf {
    fn name(self) -> &'static str {
        match self {
            LabelOf::Either => "label",
            LabelOf::Pod => "pod-label",
            LabelOf::Namespace => "namespace-label",
        }
    }
}

const NAMES: [(&str, Key); 17] = [
    ("group", Key::Group),
    ("namespace", Key::Namespace),
    ("workload", Key::Workload),
    ("kind", Key::Kind),
    ("pod", Key::Pod),
    ("container", Key::Container),
    ("image", Key::Image),
    ("project", Key::Project),
    ("unit", Key::Unit),
    ("user", Key::User),
    ("job", Key::Job),
    ("account", Key::Account),
    ("partition", Key::Partition),
    ("node", Key::Node),
    ("model", Key::Model),
    ("day", Key::Day),
    ("month", Key::Month),
];

impl Key {
    /// The first of these that a record has is its value.
    pub fn labels(&self) -> Vec<String> {
        let labels = match self {
            Key::Group => vec![
                NAMESPACE,
                SLURM_ACCOUNT,
                USER_NAME,
                USER_ID,
                COMPOSE_PROJECT,
                RUNTIME_NAME,
                CONTAINER_ID,
                UNIT,
            ],
            Key::Workload => vec![
                WORKLOAD_NAME,
                // Records of the first format name a pod's controllers only by their kinds.
                "k8s.cronjob.name",
                "k8s.deployment.name",
                "k8s.statefulset.name",
                "k8s.daemonset.name",
                "kubevirt.vm.name",
                "k8s.job.name",
                POD_NAME,
                SLURM_JOB,
                BATCH_JOB,
                RUNTIME_NAME,
                CONTAINER_ID,
                UNIT,
            ],
            Key::Namespace => vec![NAMESPACE],
            Key::Pod => vec![POD_NAME],
            Key::User => vec![USER_NAME, USER_ID],
            Key::Kind => vec![WORKLOAD_KIND],
            Key::Container => vec![CONTAINER_NAME, RUNTIME_NAME, CONTAINER_ID],
            Key::Image => vec![IMAGE],
            Key::Project => vec![COMPOSE_PROJECT],
            Key::Unit => vec![UNIT],
            Key::Account => vec![SLURM_ACCOUNT],
            Key::Partition => vec![SLURM_PARTITION],
            Key::Job => vec![SLURM_JOB, BATCH_JOB],
            Key::Node => vec![NODE_NAME],
            Key::Model => vec![MODEL],
            Key::Day | Key::Month => vec![],
            Key::Label(of, key) => {
                let objects: &[&str] = match of {
                    LabelOf::Either => &["namespace", "pod"],
                    LabelOf::Pod => &["pod"],
                    LabelOf::Namespace => &["namespace"],
                };
                let name = |object| format!("k8s.{object}.label.{key}");
                return objects.iter().map(name).collect();
            }
        };
        labels.into_iter().map(str::to_owned).collect()
    }

    pub fn is_of_time(&self) -> bool {
        matches!(self, Key::Day | Key::Month)
    }

    /// The value of `day` or `month`.
    pub fn on(&self, day: civil::Date) -> Text {
        let format = if *self == Key::Day { "%F" } else { "%Y-%m" };
        day.strftime(format).to_string().into()
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Key, String> {
        let text = text.trim();
        if let Some((kind, key)) = text.split_once(':')
            && let Some(of) = [LabelOf::Either, LabelOf::Pod, LabelOf::Namespace]
                .into_iter()
                .find(|of| kind.trim().eq_ignore_ascii_case(of.name()))
        {
            let key = key.trim();
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/".contains(c);
            return (!key.is_empty() && key.chars().all(is_allowed))
                .then(|| Key::Label(of, key.into()))
                .ok_or_else(|| "a label's key has only letters, digits and . _ - /".into());
        }
        let named = NAMES.iter().find(|it| it.0.eq_ignore_ascii_case(text));
        named.map(|it| it.1.clone()).ok_or_else(|| {
            let names = NAMES.map(|it| it.0).join(", ");
            format!("the keys are {names}, label:KEY (as in label:team), pod-label:KEY and namespace-label:KEY")
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Key::Label(of, key) => write!(out, "{}:{key}", of.name()),
            _ => out.write_str(NAMES.iter().find(|it| it.1 == *self).map_or("", |it| it.0)),
        }
    }
}

/// One `--where`.
#[derive(Clone, Debug)]
pub struct Filter {
    pub key: Key,
    /// `None` asks for the records that lack the key.
    pub value: Option<Text>,
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Filter, String> {
        let (key, value) = (text.split_once('=')).ok_or("write it like namespace=vision")?;
        let (key, value) = (key.parse::<Key>()?, entry(value.trim_start_matches('=')));
        let value = match key {
            Key::Day => Some(key.on(dates::day(value).ok_or("write it like day=2026-11-01")?)),
            Key::Month => {
                Some(key.on(dates::first_of(value).ok_or("write it like month=2026-11")?))
            }
            _ if value.contains(',') => return Err("give --where once for each value".into()),
            _ => (!value.is_empty() && value != NONE).then(|| value.into()),
        };
        Ok(Filter { key, value })
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let value = self.value.as_deref().unwrap_or(NONE);
        write!(out, "{}={value}", self.key)
    }
}
