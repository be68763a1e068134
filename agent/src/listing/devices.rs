//! The devices and their owners, as `ps` and `top` show them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::processes::ProcessRow;
use super::work::RecentWork;
use crate::model::{
    AllocationState, ByEngine, Condition, Device, DeviceId, DeviceKind, GpuEngine, Idle,
    ListedDevice, ListedLine, ListedOwner, Moment, Owner, OwnerKey, Presence, owner_labels,
};
use crate::node::{DeviceState, Node, account_gauges};

const LATE: Duration = Duration::from_millis(500);

type Owners = BTreeMap<Arc<Owner>, ListedOwner>;

/// `knows_allocations` says whether a device that nobody is known to hold is not held.
pub fn listing(
    node: &Node,
    work: &RecentWork,
    rows: Vec<ProcessRow>,
    knows_allocations: bool,
    now: Moment,
) -> (Vec<ListedDevice>, Vec<ListedOwner>) {
    let mut by_device = accounts(node, work, now);
    for row in rows {
        let owners = by_device.entry(row.device.map(|device| device.id.clone()));
        let owner = owners.or_default().entry(row.owner).or_default();
        owner.lines.push(ListedLine {
            pid: row.pid,
            name: row.name,
            presence: row.presence,
            nodes: row.nodes,
            memory_used: row.memory_used,
            utilization: ByEngine([row.utilization, row.encoder, row.decoder]),
            state: row.state,
        });
    }
    let (mut devices, mut listed) = (Vec::new(), Vec::new());
    let mut add = |owners: Owners, device: Option<&Arc<Device>>| {
        listed.extend(owners.into_iter().map(|(owner, mut listed)| {
            listed.lines.sort_by_key(|line| (line.presence, line.pid));
            (listed.device, listed.labels) = (device.cloned(), owner_labels(&owner));
            listed
        }));
    };
    for (state, device) in numbered(node, now) {
        let mut owners = by_device
            .remove(&Some(device.id.clone()))
            .unwrap_or_default();
        let activity = state.fresh(now);
        let sees_users = device.vfio.is_some()
            || (device.kind == DeviceKind::Divided && state.is_fresh(now))
            || activity.is_some_and(|activity| activity.contexts.is_some());
        explain_absences(&mut owners, sees_users, is_timed(state, now));
        let is_taken = owners.values().any(|owner| {
            owner
                .lines
                .iter()
                .any(|line| line.presence == Presence::Context)
                || owner.share > Some(0.0)
                || owner.idle.is_some()
                || is_working(owner)
        });
        let busy = (state.windows.iter()).map(|window| window.busy[GpuEngine::Sm]);
        let utilization = busy.sum::<Duration>().div_duration_f64(state.covered());
        devices.push(ListedDevice {
            condition: match device.kind {
                _ if is_silent(node, state, now) => Condition::Silent,
                DeviceKind::Divided => Condition::Divided,
                _ if is_taken => Condition::Taken,
                _ if sees_users && knows_allocations => Condition::Free,
                _ => Condition::Unknown,
            },
            utilization: is_timed(state, now).then(|| utilization.min(1.0)),
            memory_used: activity.and_then(|activity| activity.memory_used),
            power_watts: state.sensors.power_watts.filter(|_| state.is_fresh(now)),
            device: device.clone(),
        });
        add(owners, Some(&device));
    }
    add(by_device.remove(&None).unwrap_or_default(), None);
    (devices, listed)
}

fn is_timed(state: &DeviceState, now: Moment) -> bool {
    let has_window = state.fresh(now).is_some_and(|it| it.window.is_some());
    has_window && state.is_recent(state.ticked, now) && !state.windows.is_empty()
}

fn is_working(owner: &ListedOwner) -> bool {
    owner.utilization.0.iter().any(|part| *part > Some(0.0))
}

/// The owners that have accounts, still without their processes.
fn accounts(node: &Node, work: &RecentWork, now: Moment) -> HashMap<Option<DeviceId>, Owners> {
    let mut by_device = HashMap::<_, Owners>::new();
    for (key, gauges) in account_gauges(node, now) {
        let (state, occupancy) = (
            &node.devices.states[&key.device],
            &node.occupancies.all[&key],
        );
        let is_measured = is_timed(state, now) && (state.is_conclusive || !key.owner.is_real());
        // The driver has no video figures under MIG.
        let is_known =
            |engine| is_measured && (engine == GpuEngine::Sm || state.device.mig().is_none());
        let utilization = work.utilization(key, state);
        // Unrequested use is flagged as that, whether or not it works.
        let can_idle = (occupancy.allocation.is_some() || occupancy.is_using)
            && key.owner.is_real()
            && occupancy.state != AllocationState::Unrequested;
        let owner = ListedOwner {
            state: gauges.info.map(|info| info.state),
            share: occupancy.allocation.as_ref().map(|it| it.share),
            utilization: ByEngine::from_fn(|it| utilization[it].filter(|_| is_known(it))),
            memory_used: gauges.memory_used,
            idle: work
                .idle(key, occupancy.since, state)
                .filter(|_| is_measured && can_idle),
            ..ListedOwner::default()
        };
        let is_news = match key.owner {
            OwnerKey::IDLE => false,
            OwnerKey::UNATTRIBUTED => is_working(&owner) || owner.memory_used > Some(0),
            _ => state.retired.is_none(),
        };
        if is_news {
            let owners = by_device.entry(Some(state.device.id.clone())).or_default();
            owners.insert(node.owners.labels_so_far(key.owner, &node.directory), owner);
        }
    }
    by_device
}

/// Says why an allocation has no process, or a process no context, where the reason is not idleness.
fn explain_absences(owners: &mut Owners, sees_users: bool, is_timed: bool) {
    let has_context = |it: &ListedOwner| it.lines.iter().any(|it| it.presence == Presence::Context);
    let borrowers: Vec<_> = (owners.iter())
        .filter(|(_, listed)| listed.share.is_none() && has_context(listed))
        .filter_map(|(owner, _)| owner.pod()?.name.clone())
        .collect();
    for (owner, listed) in owners {
        let pod = owner.pod().and_then(|pod| pod.name.as_ref());
        for line in &mut listed.lines {
            match line.presence {
                Presence::Open | Presence::Idle if !sees_users => line.presence = Presence::Unknown,
                Presence::Idle if pod.is_some_and(|pod| borrowers.contains(pod)) => {
                    line.presence = Presence::Lent;
                }
                Presence::Idle if !is_timed => listed.idle = Some(Idle::Untimed),
                _ => {}
            }
        }
        // The line of a process that may have a context stands for the allocation too.
        if (listed.lines.iter())
            .any(|line| line.presence == Presence::Unknown && line.pid.is_some())
        {
            (listed.lines).retain(|line| line.presence != Presence::Unknown || line.pid.is_some());
        }
    }
}

/// Whether NVML works, and yet gives nothing for this device's GPU.
fn is_silent(node: &Node, state: &DeviceState, now: Moment) -> bool {
    let parent = state
        .device
        .parent
        .as_ref()
        .and_then(|id| node.devices.key(id));
    let gpu = parent.map_or(state, |key| &node.devices.states[&key]);
    // Without an index, it is one that hangs while it is opened, or one that this process may not open.
    let is_opening = node.devices.is_opening && gpu.device.pci.is_some();
    // The first window takes a second reading, which can hang too. `ps` ends before the first is stale.
    let lacks_window = state.ticked.is_none() && state.fresh(now).is_some();
    let is_late = (gpu.sampled).is_some_and(|at| now.since(at) > gpu.period * 2 + LATE);
    node.devices.up == Some(true)
        && gpu.device.kind != DeviceKind::Passthrough
        && (!gpu.is_fresh(now) || (lacks_window && is_late))
        && (gpu.failed || gpu.device.index.is_some() || is_opening)
}

/// The present devices, in order. NVML can't be asked for the index of a GPU that hangs. It numbers
/// them by PCI address, so where all the others bear that out, a silent one gets its place.
fn numbered(node: &Node, now: Moment) -> Vec<(&DeviceState, Arc<Device>)> {
    let states = || (node.devices.states.values()).filter(|state| state.retired.is_none());
    let mut gpus: Vec<&Device> = (states().map(|state| &*state.device))
        .filter(|it| it.parent.is_none() && it.pci.is_some() && it.kind != DeviceKind::Passthrough)
        .collect();
    gpus.sort_by_key(|gpu| &gpu.pci);
    let places = || gpus.iter().zip(0..);
    let is_in_order = places().all(|(gpu, place)| gpu.index.is_none_or(|index| index == place));
    let mut devices: Vec<_> = states()
        .map(|state| {
            let mut device = state.device.clone();
            if device.index.is_none() && is_in_order && is_silent(node, state, now) {
                let place = places().find(|(gpu, _)| gpu.id == device.id);
                Arc::make_mut(&mut device).index = place.map(|(_, place)| place);
            }
            (state, device)
        })
        .collect();
    devices.sort_by_cached_key(|(_, it)| {
        let gpu = it.parent.as_ref().unwrap_or(&it.id).clone();
        (it.index.is_none(), it.index, gpu, it.parent.is_some())
    });
    devices
}
