//! The node's present values, as snapshots show them. What couldn't be measured is left out.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::allocation::SLURM_GPU;
use super::devices::DeviceState;
use super::directory::Api;
use super::facts::Node;
use super::identity::Origin;
use super::occupancy::Occupancy;
use crate::model::{
    AccountGauges, AccountKey, AllocationState, Attribution, Coverage, DeviceGauges, DeviceId,
    DeviceKey, DeviceKind, Info, Moment, Owner, OwnerKey, Sharing, Source, Status, Text,
};

pub fn device_gauges(node: &Node, now: Moment) -> impl Iterator<Item = (DeviceKey, DeviceGauges)> {
    node.devices.states.iter().map(move |(key, state)| {
        let (device, activity, is_fresh) = (&state.device, state.fresh(now), state.is_fresh(now));
        let (is_physical, is_gone) = (device.parent.is_none(), state.retired.is_some());
        let gpu = device
            .parent
            .as_ref()
            .and_then(|id| node.devices.states.get(&node.devices.key(id)?))
            .unwrap_or(state);
        // A device that has gone keeps its final counters and has its gauges at 0, as an account does.
        let zero = (is_gone && state.activity.is_some()).then_some(0);
        let can_be_held = device.kind != DeviceKind::Divided
            && device.share > 0.0
            && (node.answers.exchange.is_some() || node.directory.jobs.is_up() == Some(true));
        let gauges = DeviceGauges {
            device: device.clone(),
            retired: state.retired,
            status: match state.failed && !is_gone {
                true => Some(Status::Failed),
                false => (is_fresh && is_physical).then_some(Status::Ok),
            },
            is_timed: activity.is_some_and(|activity| activity.window.is_some()),
            is_conclusive: state.is_conclusive,
            is_metered: gpu.is_metered && gpu.is_fresh(now),
            has_ticked: state.is_recent(state.ticked, now),
            hears_xids: state.sensors.reports_xids && (is_fresh || state.failed),
            memory_used: zero.or(activity.and_then(|activity| activity.memory_used)),
            memory_limit: zero.or(activity.and(device.memory_total)),
            sensors: Some(state.sensors).filter(|_| is_fresh).unwrap_or_default(),
            intensity: activity.map(|it| it.intensity).unwrap_or_default(),
            allocation: can_be_held.then(|| {
                node.holders
                    .on(*key)
                    .iter()
                    .fold(0.0, |sum, held| sum + held.allocation.share)
            }),
        };
        (*key, gauges)
    })
}

pub fn account_gauges(
    node: &Node,
    now: Moment,
) -> impl Iterator<Item = (AccountKey, AccountGauges)> {
    node.occupancies
        .all
        .iter()
        .filter_map(move |(key, occupancy)| {
            let state = node.devices.states.get(&key.device)?;
            let activity = state.fresh(now);
            let has_lists = activity.is_some_and(|activity| activity.contexts.is_some());
            let has_memory = match state.device.kind {
                DeviceKind::Vgpu => activity.is_some_and(|activity| activity.memory_used.is_some()),
                _ => has_lists,
            };
            let zeros = final_gauges(node, *key, occupancy, now);
            let limit = occupancy
                .allocation
                .as_ref()
                .map_or(zeros.memory_limit, |it| it.memory_limit);
            let gauges = AccountGauges {
                share: occupancy.share(),
                memory_used: zeros
                    .memory_used
                    .and(occupancy.memory)
                    .filter(|_| has_memory),
                memory_limit: limit,
                processes: zeros
                    .processes
                    .and(Some(occupancy.contexts))
                    .filter(|_| has_lists || state.device.vfio.is_some()),
                info: zeros.info,
            };
            Some((*key, gauges))
        })
}

/// What an open account is now. `None` for `idle` and `unattributed`.
pub fn info_of(node: &Node, key: AccountKey, now: Moment) -> Option<Info> {
    let state = node
        .devices
        .states
        .get(&key.device)
        .filter(|_| key.owner.is_real())?;
    Some(info(state, node.occupancies.all.get(&key)?, now))
}

/// The zeros with which an account ends, and what it was last.
pub fn final_gauges(
    node: &Node,
    key: AccountKey,
    occupancy: &Occupancy,
    now: Moment,
) -> AccountGauges {
    let Some(state) = node.devices.states.get(&key.device) else {
        return AccountGauges::default();
    };
    let kind = &state.device.kind;
    let is_for_energy =
        key.owner == OwnerKey::IDLE || (*kind == DeviceKind::Divided && !key.owner.is_real());
    let has_memory =
        !is_for_energy && !matches!(kind, DeviceKind::Passthrough | DeviceKind::Divided);
    AccountGauges {
        share: 0.0,
        memory_used: has_memory.then_some(0),
        memory_limit: occupancy.had_limit.then_some(0),
        processes: (!is_for_energy).then_some(0),
        info: key.owner.is_real().then(|| info(state, occupancy, now)),
    }
}

fn info(state: &DeviceState, occupancy: &Occupancy, now: Moment) -> Info {
    let last = occupancy
        .last_allocation
        .as_ref()
        .filter(|_| occupancy.state == AllocationState::Allocated);
    let allocation = occupancy.allocation.as_ref().or(last);
    let has_mps = state.sharers.has_served || !state.sharers.mps_clients.is_empty();
    Info {
        state: occupancy.state,
        attribution: match state.coverage(now) {
            // The books know whether the latest time was apportioned.
            Coverage::Measured => Attribution::Measured,
            _ => Attribution::Unavailable,
        },
        sharing: match (allocation.map(|it| it.sharing), &state.device.kind) {
            (Some(Sharing::Fraction), _) => Sharing::Fraction,
            (_, DeviceKind::Mig(_)) => Sharing::Mig,
            (_, DeviceKind::Vgpu) => Sharing::Vgpu,
            (_, DeviceKind::Passthrough) => Sharing::Passthrough,
            _ if has_mps => Sharing::Mps,
            (sharing, _) => sharing.unwrap_or(Sharing::None),
        },
        resource: allocation.map(|it| it.resource.clone()),
        is_reservation: allocation.is_some_and(|it| it.is_reservation),
    }
}

/// How many claims and IDs name no device, by owner and resource.
pub fn unresolved(node: &Node) -> BTreeMap<(Arc<Owner>, Text), u64> {
    let mut counts = BTreeMap::new();
    let mut add = |origin: Origin, resource: Text, count: u64| {
        let origin = node.owners.find(&origin);
        if let Some(owner) = origin.and_then(|origin| node.owners.labels(node.owners.key(origin))) {
            *counts.entry((owner.clone(), resource)).or_default() += count;
        }
    };
    let resolution = &node.answers.resolution;
    for (pod, resolution) in &resolution.pods {
        for ((container, resource), count) in &resolution.unresolved {
            let (pod, container) = (pod.clone(), container.clone());
            add(Origin::Listed { pod, container }, resource.clone(), *count);
        }
    }
    for (id, job) in resolution.jobs.iter().filter(|(_, job)| job.unresolved > 0) {
        add(Origin::of_job(id), SLURM_GPU.into(), job.unresolved);
    }
    counts
}

/// The sources that the node hears from, and whether each works.
pub fn sources(node: &Node) -> Vec<(Source, bool)> {
    let Node {
        directory, answers, ..
    } = node;
    let all = [
        (Source::Nvml, Some(node.devices.up == Some(true))),
        (
            Source::Kubelet,
            directory.expects_pods.then_some(answers.up == Some(true)),
        ),
        (
            Source::KubeApi,
            (directory.api != Api::Off).then_some(directory.api == Api::Up),
        ),
        (Source::Slurm, directory.jobs.is_up()),
    ];
    all.into_iter()
        .filter_map(|(source, is_up)| Some((source, is_up?)))
        .collect()
}

/// All who are on a GPU, or on one GPU instance of it.
pub fn owners_on(node: &Node, gpu: &DeviceId, gpu_instance: Option<u32>) -> Vec<Arc<Owner>> {
    let is_concerned = |key: &&AccountKey| {
        node.device(key.device).is_some_and(|device| {
            let is_in_instance = device
                .mig()
                .zip(gpu_instance)
                .is_none_or(|(mig, id)| mig.gpu_instance == id);
            key.owner.is_real()
                && (device.id == *gpu || (device.parent.as_ref() == Some(gpu) && is_in_instance))
        })
    };
    let keys = node.occupancies.all.keys().filter(is_concerned);
    let mut owners: Vec<_> = keys
        .map(|key| node.owners.labels_so_far(key.owner, &node.directory))
        .collect();
    owners.sort();
    owners.dedup();
    owners
}
