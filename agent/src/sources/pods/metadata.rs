//! What all of the API server's objects have.
//!
//! Only the few fields that matter are named, here and beside each kind. The rest is skipped
//! unparsed, so command lines and environments are never held.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::name::cut;
use crate::model::{Controller, MAX_NAME_LENGTH, Text};

pub type Strings = BTreeMap<Text, Text>;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec, Status> {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

/// An object of any kind, of which only the metadata is read.
pub type Bare = Object<IgnoredAny, IgnoredAny>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: Text,
    pub namespace: Text,
    pub uid: Text,
    pub resource_version: String,
    pub creation_timestamp: Option<String>,
    pub labels: Option<Strings>,
    pub annotations: Option<Strings>,
    pub owner_references: Option<Vec<OwnerReference>>,
    managed_fields: Option<Vec<Writer>>,
}

/// The labels that one program has written, and when it last changed any of its fields.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Writer {
    time: Option<String>,
    #[serde(rename = "fieldsV1")]
    fields: WrittenFields,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct WrittenFields {
    #[serde(rename = "f:metadata")]
    metadata: WrittenMetadata,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct WrittenMetadata {
    #[serde(rename = "f:labels")]
    labels: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    api_version: Text,
    pub kind: Text,
    pub name: Text,
    uid: Text,
    controller: Option<bool>,
}

impl Metadata {
    /// The owner that is marked as its controller, else the first. A static pod's owner is its node, which runs nothing.
    /// A pod or a Service is often an owner only so that its dependents are deleted with it, so any other goes first.
    pub fn controller(&self, namespace: &Text) -> Option<Controller> {
        let is_name = |name: &str| (1..=MAX_NAME_LENGTH).contains(&name.len());
        let is_plain =
            |it: &OwnerReference| &*it.api_version == "v1" && &*it.kind != "ReplicationController";
        let owners = self.owner_references.iter().flatten();
        let owner = owners
            .filter(|it| is_name(&it.kind) && is_name(&it.name) && &*it.kind != "Node")
            .min_by_key(|it| (is_plain(it), it.controller != Some(true)))?;
        Some(Controller {
            api_version: cut(&owner.api_version),
            kind: owner.kind.clone(),
            namespace: namespace.clone(),
            name: owner.name.clone(),
            uid: cut(&owner.uid),
        })
    }

    /// A time since which the label has had its value, if the server has noted one.
    pub fn label_set_by(&self, key: &str) -> Option<SystemTime> {
        let (field, writers) = (format!("f:{key}"), self.managed_fields.iter().flatten());
        let writers = writers.filter(|it| it.fields.metadata.labels.contains_key(&field));
        let times = writers.filter_map(|it| humantime::parse_rfc3339(it.time.as_ref()?).ok());
        times.max()
    }

    /// An empty value is no value, here as in Prometheus.
    pub fn chosen_labels(&self, keys: &[String]) -> Strings {
        let labels = self.labels.iter().flatten();
        labels
            .filter(|(key, value)| !value.is_empty() && keys.iter().any(|it| **it == ***key))
            .map(|(key, value)| (key.clone(), cut(value)))
            .collect()
    }
}
