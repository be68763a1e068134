//! Gathers the facts that the rules judge by.

use std::time::Duration;

use super::facts::Node;
use super::owners::OriginId;
use super::sharers::Sharers;
use crate::model::{
    AllocationState, Device, DeviceKey, DeviceKind, DeviceNode, DriverPid, Evidence, GpuEngine,
    LONGEST_TICK, Lifetime, Moment, OwnedSample, OwnerKey, ProcessId, ProcessSample, Window, nanos,
};

/// For a device's latest window, if it has one. `sharers` are those of the whole window.
pub fn evidence(node: &Node, key: DeviceKey, sharers: &Sharers) -> Option<Evidence> {
    let state = node.devices.states.get(&key)?;
    let (device, window) = (&state.device, state.activity.as_ref()?.window.as_ref()?);
    let scaled =
        |time: Duration| (nanos(time.min(window.length)) as f64 * device.capacity()).round() as u64;
    let is_server = |pid: DriverPid| sharers.mps_servers.contains(&pid);
    let owned = |sample: &ProcessSample| OwnedSample {
        busy: sample.busy.map(scaled),
        is_mps: is_server(sample.pid)
            || sharers
                .mps_clients
                .iter()
                .any(|(pid, _)| *pid == sample.pid),
        processes: lifetimes(
            node,
            key,
            sample.pid,
            window,
            !(is_server(sample.pid) && sharers.has_served),
        ),
    };
    let samples: Vec<OwnedSample> = window.processes.iter().flatten().map(owned).collect();
    let is_unexplained = |engine: GpuEngine| {
        !window.busy[engine].is_zero() && samples.iter().all(|it| it.busy[engine] == 0)
    };
    let (openers, visitors) = match GpuEngine::ALL.into_iter().any(is_unexplained) {
        true => openers(node, key, device, window),
        false => Default::default(),
    };
    let working = sharers
        .contexts
        .iter()
        .filter(|(pid, _)| !(sharers.has_served && is_server(*pid)));
    let holders = match (&device.kind, node.holders.on(key)) {
        (DeviceKind::Vgpu, []) => vec![node.vm_on(key)],
        (DeviceKind::Vgpu, held) => owners(node, held.iter().map(|held| Some(held.origin))),
        _ => owners(node, node.holders.sole(key).into_iter().map(Some)),
    };
    Some(Evidence {
        device: key,
        kind: device.kind.clone(),
        length: window.length,
        busy: window.busy.map(scaled),
        samples,
        rounding: nanos(window.rounding) + 1,
        is_conclusive: state.is_conclusive,
        occupants: node
            .occupancies
            .all
            .range(key.accounts())
            .map(|(key, _)| key.owner)
            .filter(|it| it.is_real())
            .collect(),
        with_context: owners(node, working.map(|(_, origin)| *origin)),
        mps_clients: owners(node, sharers.mps_clients.iter().map(|(_, origin)| *origin)),
        openers,
        visitors,
        holders,
    })
}

fn owners(node: &Node, origins: impl Iterator<Item = Option<OriginId>>) -> Vec<OwnerKey> {
    let mut owners: Vec<OwnerKey> = origins.map(|origin| node.owners.key(origin)).collect();
    owners.sort_unstable();
    owners.dedup();
    owners
}

/// The processes that had a PID during a window. Where there are several, only those that reached the GPU.
fn lifetimes(
    node: &Node,
    device: DeviceKey,
    pid: DriverPid,
    window: &Window,
    can_testify: bool,
) -> Vec<Lifetime> {
    let has_reached = |id: ProcessId| {
        let minor = node.device(device).and_then(|device| device.minor);
        let opened = node
            .processes
            .get(id)
            .zip(minor)
            .is_some_and(|(it, minor)| it.nodes.contains(&DeviceNode::Gpu(minor)));
        opened
            || node
                .occupancies
                .all
                .range(device.accounts())
                .any(|(_, it)| it.processes.contains_key(&id))
    };
    let mut found = node.processes.during(pid, window);
    if found.len() > 1 && found.iter().any(|(id, _)| has_reached(*id)) {
        found.retain(|(id, _)| has_reached(*id));
    }
    let lifetime = |(id, span): (ProcessId, Duration)| Lifetime {
        owner: node.owners.key(
            node.processes
                .get(id)
                .map(|it| node.payer(device, it.origin)),
        ),
        witness: can_testify.then_some(id),
        span,
    };
    found.into_iter().map(lifetime).collect()
}

/// Who opened a device in a window, and those of them that hold it and have exited.
fn openers(
    node: &Node,
    key: DeviceKey,
    device: &Device,
    window: &Window,
) -> (Vec<OwnerKey>, Vec<OwnerKey>) {
    let holds = |key: DeviceKey, origin: OriginId| {
        let occupancy = node
            .occupancies
            .all
            .get(&key.account(node.owners.key(origin)));
        occupancy
            .is_some_and(|it| it.allocation.is_some() || it.state == AllocationState::Allocated)
    };
    // All parts of a GPU have one node, so whoever holds another part opened it for that one.
    let parts = node
        .devices
        .states
        .iter()
        .filter(|(_, it)| device.parent.is_some() && it.device.parent == device.parent);
    let is_elsewhere = |origin: OriginId| {
        !holds(key, origin) && parts.clone().any(|(part, _)| holds(*part, origin))
    };
    let since = |start: Moment| -> Vec<(OriginId, bool)> {
        let came = node.processes.iter().filter(|(_, it)| {
            device
                .minor
                .is_some_and(|minor| it.came_or_went(DeviceNode::Gpu(minor), start))
        });
        came.map(|(_, it)| (node.payer(key, it.origin), it.is_alive()))
            .filter(|(origin, _)| !is_elsewhere(*origin))
            .collect()
    };
    let start = window.end.back(window.length);
    // A job's last tick can end after the job, and so fall in the next window.
    let found = Some(since(start))
        .filter(|found| !found.is_empty())
        .unwrap_or_else(|| match device.mig() {
            Some(_) => Vec::new(),
            None => since(start.back(LONGEST_TICK)),
        });
    let visitors = found
        .iter()
        .filter(|(origin, is_alive)| !is_alive && holds(key, *origin));
    (
        owners(node, found.iter().map(|it| Some(it.0))),
        owners(node, visitors.map(|it| Some(it.0))),
    )
}
