//! One Resource for the node, and one for each owner.
//!
//! Under a single Resource, a stock Collector would stamp the agent's own pod on every series.

use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;

use crate::model::{
    BATCH_JOB, CONTAINER_ID, Label, NAMESPACE, NODE_NAME, OWNER_KIND, POD_NAME, POD_UID, SLURM_JOB,
    Text, UNIT, USER_ID, label,
};

pub const SCOPE: &str = "gpuledger";
/// The attribute that tells one Resource from another.
pub const INSTANCE: &str = "service.instance.id";

#[derive(Clone, Debug)]
pub struct Resources {
    pub node: Text,
    /// The operator's own attributes.
    common: Vec<KeyValue>,
}

pub fn scope() -> InstrumentationScope {
    InstrumentationScope::builder(SCOPE).build()
}

impl Resources {
    pub fn new(node: Text, attributes: &[(String, String)]) -> Resources {
        // Injected into the agent's pod, these describe the agent, and would pass for an owner's.
        let describes_an_owner = |key: &str| {
            (key.starts_with("k8s.") && key != "k8s.cluster.name")
                || [OWNER_KIND, UNIT, BATCH_JOB].contains(&key)
                || ["container.", "slurm.", "user.", "gpu.workload."]
                    .iter()
                    .any(|it| key.starts_with(it))
        };
        let common = attributes
            .iter()
            .filter(|(key, _)| !describes_an_owner(key))
            .map(|(key, value)| KeyValue::new(Text::from(&**key), Text::from(&**value)))
            .collect();
        Resources { node, common }
    }

    pub fn of(&self, subject: &[Label]) -> Resource {
        let identity = subject.iter().cloned();
        // Later attributes replace earlier ones.
        Resource::builder_empty()
            .with_attributes(
                (self.common.iter().cloned())
                    .chain(identity.map(|(key, value)| KeyValue::new(key, value)))
                    .chain([
                        KeyValue::new(NODE_NAME, self.node.clone()),
                        KeyValue::new("service.name", "gpuledger"),
                        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
                        KeyValue::new(INSTANCE, self.instance(subject)),
                    ]),
            )
            .build()
    }

    fn instance(&self, subject: &[Label]) -> String {
        let id = match [POD_UID, CONTAINER_ID, SLURM_JOB, UNIT]
            .into_iter()
            .find_map(|key| label(subject, key))
        {
            Some(id) => vec![Some(id)],
            None => vec![label(subject, NAMESPACE), label(subject, POD_NAME)],
        };
        // One pod, unit or host can have several jobs and users.
        let keys: &[&str] = match label(subject, OWNER_KIND).map(|kind| &**kind) {
            Some("slurm") => &[],
            Some("container") => &[SLURM_JOB, BATCH_JOB],
            _ => &[USER_ID, SLURM_JOB, BATCH_JOB],
        };
        let within = keys.iter().map(|key| label(subject, key));
        let parts = [Some(&self.node), label(subject, OWNER_KIND)]
            .into_iter()
            .chain(id)
            .chain(within);
        parts
            .flatten()
            .map(|part| &**part)
            .collect::<Vec<_>>()
            .join("/")
    }
}
