//! A pod, as the API server has it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Deserialize;

use super::controllers::{controllers, guess};
use super::metadata::{Object, Strings};
use crate::model::name::{cut, label};
use crate::model::{
    ApiPod, ClaimName, ContainerId, ContainerSpec, PodClaim, PodName, PodSpec, PodUid, Text,
    Workload, quantity,
};
use crate::node::allocation;

pub type Pod = Object<Spec, Status>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    init_containers: Option<Vec<Container>>,
    containers: Option<Vec<Container>>,
    resource_claims: Option<Vec<ClaimReference>>,
}

/// The spec has the name of a claim that was there before the pod, and the status that of one made for it.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimReference {
    name: Text,
    resource_claim_name: Option<Text>,
    /// Only on the claim that the scheduler makes for extended resources.
    request_mappings: Option<Vec<RequestMapping>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestMapping {
    container_name: Text,
    request_name: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerClaim {
    name: Text,
    request: Option<Text>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: Text,
    resources: Requirements,
}

/// An extended resource always has a limit.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Requirements {
    limits: Option<BTreeMap<Text, serde_json::Value>>,
    claims: Option<Vec<ContainerClaim>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    phase: String,
    init_container_statuses: Option<Vec<ContainerStatus>>,
    container_statuses: Option<Vec<ContainerStatus>>,
    ephemeral_container_statuses: Option<Vec<ContainerStatus>>,
    resource_claim_statuses: Option<Vec<ClaimReference>>,
    extended_resource_claim_status: Option<ClaimReference>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: Text,
    #[serde(rename = "containerID")]
    container_id: String,
}

impl Pod {
    /// `exported` are the keys of `--pod-labels`.
    pub fn read(self, exported: &[String]) -> ApiPod {
        let Object {
            metadata,
            spec,
            status,
        } = self;
        let name = PodName {
            namespace: label(&metadata.namespace),
            name: label(&metadata.name),
        };
        let (controller, exported_labels) = (
            metadata.controller(&name.namespace),
            metadata.chosen_labels(exported),
        );
        let labels = metadata.labels.unwrap_or_default();
        let annotations = metadata.annotations.unwrap_or_default();
        let owners = metadata.owner_references.unwrap_or_default();
        // Anyone can write the hash on a pod of their own, but the kubelet never runs one that is marked as a mirror.
        let mirror = annotations
            .get("kubernetes.io/config.mirror")
            .map(|hash| annotations.get("kubernetes.io/config.hash").unwrap_or(hash));
        let uid = PodUid(label(mirror.unwrap_or(&metadata.uid)));
        let claims = claims(&spec, &status, &uid, &name.namespace);
        let controllers = controllers(&owners, &labels, &annotations);
        let workload = match &controller {
            Some(controller) => guess(controller, &controllers, &labels),
            None => Workload {
                kind: "Pod".into(),
                name: name.name.clone(),
            },
        };
        let created = metadata
            .creation_timestamp
            .and_then(|time| humantime::parse_rfc3339(&time).ok());
        let containers = |list: Option<Vec<Container>>, init: bool| {
            list.into_iter().flatten().map(move |container| {
                let resources = container.resources.limits.into_iter().flatten();
                let count = |amount: serde_json::Value| {
                    amount
                        .as_str()
                        .and_then(quantity::parse)
                        .or(amount.as_f64())
                };
                ContainerSpec {
                    name: label(&container.name),
                    init,
                    resources: resources
                        .filter(|(name, _)| name.contains('/'))
                        .map(|(name, amount)| (cut(&name), count(amount).map_or(1, |it| it as u32)))
                        .filter(|(_, count)| *count > 0)
                        .collect(),
                }
            })
        };
        let statuses = [
            status.init_container_statuses,
            status.container_statuses,
            status.ephemeral_container_statuses,
        ];
        let container_ids = statuses
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|status| {
                let (_runtime, id) = status.container_id.split_once("://")?;
                Some((ContainerId(cut(id)), label(&status.name)))
            });
        let for_allocators = |strings: &Strings| -> Strings {
            strings
                .iter()
                .filter(|(key, _)| allocation::reads_key(key))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect()
        };
        ApiPod {
            uid,
            name,
            created: created.unwrap_or(SystemTime::UNIX_EPOCH),
            mirror: mirror.is_some(),
            finished: matches!(&*status.phase, "Succeeded" | "Failed"),
            controllers,
            controller,
            workload,
            exported_labels,
            spec: PodSpec {
                labels: for_allocators(&labels),
                annotations: for_allocators(&annotations),
                containers: containers(spec.init_containers, true)
                    .chain(containers(spec.containers, false))
                    .collect(),
                claims,
            },
            container_ids: container_ids.collect(),
        }
    }
}

fn claims(spec: &Spec, status: &Status, uid: &PodUid, namespace: &Text) -> Vec<PodClaim> {
    let name = |claim: &ClaimReference| {
        Some(ClaimName {
            pod: uid.clone(),
            namespace: namespace.clone(),
            name: cut(claim.resource_claim_name.as_ref()?),
        })
    };
    let all = [&spec.init_containers, &spec.containers]
        .into_iter()
        .flatten()
        .flatten();
    let asked = spec.resource_claims.iter().flatten().filter_map(|claim| {
        let made = status
            .resource_claim_statuses
            .iter()
            .flatten()
            .find(|it| it.name == claim.name);
        let containers = all.clone().flat_map(|container| {
            let uses = container.resources.claims.iter().flatten();
            uses.filter(|it| it.name == claim.name).map(|it| {
                (
                    label(&container.name),
                    it.request.as_deref().filter(|it| !it.is_empty()).map(cut),
                )
            })
        });
        // A status without a name says that no claim was needed.
        made.is_none_or(|it| it.resource_claim_name.is_some())
            .then(|| PodClaim {
                name: name(claim).or(made.and_then(name)),
                containers: containers.collect(),
            })
    });
    let extended = status.extended_resource_claim_status.iter().map(|claim| {
        let mappings = claim.request_mappings.iter().flatten();
        PodClaim {
            name: name(claim),
            containers: mappings
                .map(|it| (label(&it.container_name), Some(cut(&it.request_name))))
                .collect(),
        }
    });
    asked.chain(extended).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(metadata: serde_json::Value) -> ApiPod {
        serde_json::from_value::<Pod>(json!({"metadata": metadata}))
            .unwrap()
            .read(&[])
    }

    #[test]
    fn controllers_are_read_from_owner_names() {
        use crate::model::ControllerKind::*;
        for (kind, name, expected) in [
            ("ReplicaSet", "web-api-5d9c", vec![(Deployment, "web-api")]),
            ("ReplicaSet", "bare-set", vec![]),
            (
                "Job",
                "nightly-29968320",
                vec![(CronJob, "nightly"), (Job, "nightly-29968320")],
            ),
            ("Job", "train-20261225", vec![(Job, "train-20261225")]),
            ("StatefulSet", "db", vec![(StatefulSet, "db")]),
            ("StatefulSet", &"x".repeat(254), vec![]),
            (
                "VirtualMachineInstance",
                "desk",
                vec![(VirtualMachine, "desk")],
            ),
        ] {
            let pod = read(
                json!({"labels": {"pod-template-hash": "5d9c"}, "ownerReferences": [{"kind": kind, "name": name}]}),
            );
            assert_eq!(
                pod.controllers
                    .iter()
                    .map(|(kind, name)| (*kind, &**name))
                    .collect::<Vec<_>>(),
                expected
            );
        }
    }

    #[test]
    fn only_a_mirror_pod_goes_by_its_hash() {
        let mirror = json!({"kubernetes.io/config.hash": "h", "kubernetes.io/config.mirror": "h"});
        assert_eq!(
            &*read(json!({"uid": "u", "annotations": mirror})).uid.0,
            "h"
        );
        assert_eq!(
            &*read(json!({"uid": "u", "annotations": {"kubernetes.io/config.hash": "h"}}))
                .uid
                .0,
            "u"
        );
    }
}
