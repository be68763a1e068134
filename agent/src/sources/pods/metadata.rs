//! What all of the API server's objects have.
//!
//! Only the few fields that matter are named, here and beside each kind. The rest is skipped
//! unparsed, so command lines and environments are never held.

use std::collections::BTreeMap;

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

    /// An empty value is no value, here as in Prometheus.
    pub fn chosen_labels(&self, keys: &[String]) -> Strings {
        let labels = self.labels.iter().flatten();
        labels
            .filter(|(key, value)| !value.is_empty() && keys.iter().any(|it| **it == ***key))
            .map(|(key, value)| (key.clone(), cut(value)))
            .collect()
    }
}
