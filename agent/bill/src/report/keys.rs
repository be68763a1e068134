//! What a bill's rows can be grouped and filtered by, and the labels that each key is read from.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, civil};

use crate::model::{
    BATCH_JOB, CLUSTER_NAME, COMPOSE_PROJECT, CONTAINER_ID, CONTAINER_NAME, DEVICE_ID, Date,
    HOUR_MS, IMAGE, MIG_PROFILE, MODEL, NAMESPACE, NODE_LABEL, NODE_NAME, PARENT, POD_NAME,
    RUNTIME_NAME, SHARING, SLURM_ACCOUNT, SLURM_JOB, SLURM_PARTITION, Text, UNIT, USER_ID,
    USER_NAME, WORKLOAD_KIND, WORKLOAD_NAME,
};

/// Stands for a key that a record lacks.
pub const NONE: &str = "(none)";

/// The node labels that mark a spot node, each with its value there.
pub const SPOT_LABELS: [(&str, &str); 5] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
];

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
    Payer,
    Sharing,
    Profile,
    Cluster,
    Node,
    Spot,
    Gpu,
    Model,
    Hour,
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
    Node,
}

impl LabelOf {
    fn name(self) -> &'static str {
        match self {
            LabelOf::Either => "label",
            LabelOf::Pod => "pod-label",
            LabelOf::Namespace => "namespace-label",
            LabelOf::Node => "node-label",
        }
    }
}

const NAMES: [(&str, Key); 24] = [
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
    ("payer", Key::Payer),
    ("sharing", Key::Sharing),
    ("profile", Key::Profile),
    ("cluster", Key::Cluster),
    ("node", Key::Node),
    ("spot", Key::Spot),
    ("gpu", Key::Gpu),
    ("model", Key::Model),
    ("hour", Key::Hour),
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
            Key::Sharing => vec![SHARING],
            Key::Profile => vec![MIG_PROFILE],
            Key::Cluster => vec![CLUSTER_NAME],
            Key::Gpu => vec![PARENT, DEVICE_ID],
            Key::Spot => return SPOT_LABELS.map(|it| format!("{NODE_LABEL}{}", it.0)).into(),
            Key::Payer | Key::Hour | Key::Day | Key::Month => vec![],
            Key::Label(of, key) => {
                let objects: &[&str] = match of {
                    LabelOf::Either => &["namespace", "pod"],
                    LabelOf::Pod => &["pod"],
                    LabelOf::Namespace => &["namespace"],
                    LabelOf::Node => &["node"],
                };
                let name = |object| format!("k8s.{object}.label.{key}");
                return objects.iter().map(name).collect();
            }
        };
        labels.into_iter().map(str::to_owned).collect()
    }

    pub fn is_of_time(&self) -> bool {
        matches!(self, Key::Hour | Key::Day | Key::Month)
    }

    /// Whether a GPU has a value for the key without any owner.
    pub fn is_of_gpu(&self) -> bool {
        use Key::*;
        self.is_of_time()
            || matches!(
                self,
                Cluster | Node | Spot | Gpu | Model | Label(LabelOf::Node, _)
            )
    }

    /// The shortest of the keys of time among some keys.
    pub fn finest<'a>(keys: impl Iterator<Item = &'a Key> + Clone) -> Option<Key> {
        let mut lengths = [Key::Hour, Key::Day, Key::Month].into_iter();
        lengths.find(|length| keys.clone().any(|it| it == length))
    }

    /// The hour, day or month that a date is in.
    pub fn span(&self, date: Date, zone: &TimeZone) -> Range<Date> {
        let time = Timestamp::from(date).to_zoned(zone.clone());
        let (first, length) = match self {
            Key::Day => (time.date(), 1.day()),
            Key::Month => (time.date().first_of_month(), 1.month()),
            _ => {
                let past = time
                    .time()
                    .duration_since(civil::time(time.hour(), 0, 0, 0));
                let start = date.0.saturating_sub(past.as_millis() as u64);
                return Date(start)..Date(start.saturating_add(HOUR_MS));
            }
        };
        let midnight = |day: civil::Date| zone.to_timestamp(day.into()).map_or(date, Date::from);
        midnight(first)..midnight(first.saturating_add(length))
    }

    /// The value of `hour`, `day` or `month` at a date.
    pub fn at(&self, date: Date, zone: &TimeZone) -> Text {
        let format = match self {
            Key::Hour => "%FT%H:00:00%:z",
            Key::Day => "%F",
            _ => "%Y-%m",
        };
        let time = Timestamp::from(date).to_zoned(zone.clone());
        time.strftime(format)
            .to_string()
            .replace("+00:00", "Z")
            .into()
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Key, String> {
        let text = text.trim();
        if let Some((kind, key)) = text.split_once(':')
            && let Some(of) = [
                LabelOf::Either,
                LabelOf::Pod,
                LabelOf::Namespace,
                LabelOf::Node,
            ]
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
            format!("the keys are {names}, label:KEY (as in label:team), pod-label:KEY, namespace-label:KEY and node-label:KEY")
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
