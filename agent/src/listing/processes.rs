//! Who has each device now, process by process: what `ps` and `top` show.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crate::model::{
    AllocationState, ByEngine, Device, DeviceKey, DeviceKind, DeviceNode, DriverPid, GpuEngine,
    Moment, Owner, OwnerKey, Pid, Presence, ProcessId, Standing, Text, Window,
};
use crate::node::{DeviceState, Node, Process};

/// One line of `ps`: a process on a device, or an allocation that has no process.
#[derive(Clone, Debug)]
pub struct ProcessRow {
    /// `None` for an idle allocation, and for a process that the agent can't see.
    pub pid: Option<Pid>,
    pub name: Option<Text>,
    pub owner: Arc<Owner>,
    /// `None` for a process that holds only nodes which belong to no known device.
    pub device: Option<Arc<Device>>,
    pub presence: Presence,
    /// The nodes that the process holds open.
    pub nodes: Vec<DeviceNode>,
    /// Bytes.
    pub memory_used: Option<u64>,
    /// Busy fraction of the device, over the same time as its account's.
    pub utilization: Option<f64>,
    pub encoder: Option<f64>,
    pub decoder: Option<f64>,
    pub state: AllocationState,
}

/// A process's bytes in the latest sample, and its part of each engine's recent time.
#[derive(Clone, Copy, Default)]
struct Figures {
    memory: Option<u64>,
    utilization: ByEngine<Option<f64>>,
}

pub fn process_rows(node: &Node, now: Moment) -> Vec<ProcessRow> {
    let mut rows = Vec::new();
    let mut placed: HashSet<ProcessId> = HashSet::new();
    for (&key, state) in node
        .devices
        .states
        .iter()
        .filter(|(_, state)| state.retired.is_none())
    {
        let row = |owner: OwnerKey, presence: Presence, figures: Figures| {
            row(node, Some((key, state)), owner, presence, figures)
        };
        let (known, unknown) = users(node, key, state, now);
        let own_node = state
            .device
            .minor
            .filter(|_| state.device.parent.is_none())
            .map(DeviceNode::Gpu);
        let mut present = HashSet::new();
        for (id, process) in node
            .processes
            .iter()
            .filter(|(_, process)| process.is_alive())
        {
            let owner = match state.device.vfio {
                Some(_) if known.contains_key(&id) => node.vm_on(key),
                _ => node.owners.key(node.payer(key, process.origin)),
            };
            let found = match known.get(&id) {
                Some(figures) => row(owner, Presence::Context, *figures),
                None if own_node.is_some_and(|it| process.nodes.contains(&it)) => {
                    row(owner, Presence::Open, Figures::default())
                }
                None => continue,
            };
            present.extend((found.presence == Presence::Context).then_some(owner));
            placed.insert(id);
            rows.push(of_process(found, id, process));
        }
        rows.extend(unknown.into_iter().map(|(pid, figures)| ProcessRow {
            pid: if let DriverPid::Local(pid) = pid {
                Some(pid)
            } else {
                None
            },
            ..row(OwnerKey::UNATTRIBUTED, Presence::Context, figures)
        }));
        let holders = node
            .holders
            .on(key)
            .iter()
            .map(|held| node.owners.key(held.origin));
        let absent = holders.filter(|owner| !present.contains(owner));
        rows.extend(absent.map(|owner| row(owner, Presence::Idle, without_context(state, now))));
    }
    // A process that has a context on a part also has the parent's node open, and that says nothing more.
    let on_part = |row: &ProcessRow| Some((row.pid?, row.device.as_ref()?.parent.clone()?));
    let on_parts: HashSet<_> = rows.iter().filter_map(on_part).collect();
    rows.retain(|row| {
        row.pid
            .zip(row.device.as_ref())
            .is_none_or(|(pid, device)| !on_parts.contains(&(pid, device.id.clone())))
    });

    let holds_driver = |process: &Process| {
        process
            .nodes
            .iter()
            .any(|node| !matches!(node, DeviceNode::Vfio(_)))
    };
    for (id, process) in node
        .processes
        .iter()
        .filter(|(id, it)| it.is_alive() && holds_driver(it) && !placed.contains(id))
    {
        let found = row(
            node,
            None,
            node.owners.key(process.origin),
            Presence::Open,
            Figures::default(),
        );
        rows.push(of_process(found, id, process));
    }
    rows
}

/// The processes that have a context or time on a device, and the contexts that have no known process.
fn users(
    node: &Node,
    key: DeviceKey,
    state: &DeviceState,
    now: Moment,
) -> (BTreeMap<ProcessId, Figures>, Vec<(DriverPid, Figures)>) {
    let mut known: BTreeMap<_, _> = node
        .vfio_openers(key)
        .map(|id| (id, without_context(state, now)))
        .collect();
    let mut unknown = Vec::new();
    let Some(activity) = state.fresh(now) else {
        return (known, unknown);
    };
    let contexts = activity.contexts.as_deref().unwrap_or_default();
    let time = |pid: DriverPid, window: &Window, engine: GpuEngine| {
        let mut samples = window.processes.iter().flatten();
        if samples.clone().any(|sample| !sample.busy[engine].is_zero())
            || (window.busy[engine].is_zero() && state.device.mig().is_none())
        {
            Some(
                samples
                    .find(|sample| sample.pid == pid)
                    .map_or(Duration::ZERO, |sample| sample.busy[engine]),
            )
        } else {
            // Without process samples, the device's time is a process's only when it has no other.
            (contexts.len() == 1).then_some(window.busy[engine])
        }
    };
    let is_listed = |pid: DriverPid| contexts.iter().any(|context| context.pid == pid);
    let samples = state
        .windows
        .iter()
        .flat_map(|window| window.processes.iter().flatten());
    let unlisted = samples
        .filter(|sample| !is_listed(sample.pid))
        .map(|sample| (sample.pid, None));
    for (pid, memory) in contexts
        .iter()
        .map(|context| (context.pid, context.memory))
        .chain(unlisted)
    {
        let figures = Figures {
            memory,
            utilization: lately(state, |window, engine| time(pid, window, engine)),
        };
        match node.processes.at(pid, now) {
            Some((id, _)) => drop(known.insert(id, figures)),
            None if is_listed(pid) => unknown.push((pid, figures)),
            None => {}
        }
    }
    (known, unknown)
}

/// The part of the recent windows that `busy` gives of each.
fn lately(
    state: &DeviceState,
    busy: impl Fn(&Window, GpuEngine) -> Option<Duration>,
) -> ByEngine<Option<f64>> {
    let length = state.covered();
    ByEngine::from_fn(|engine| {
        let busy: Duration = state
            .windows
            .iter()
            .map(|window| busy(window, engine))
            .sum::<Option<_>>()?;
        (!length.is_zero()).then(|| busy.div_duration_f64(length).min(1.0))
    })
}

/// The figures of an owner that has no context: all of a vGPU's, and elsewhere zeros where they are known.
fn without_context(state: &DeviceState, now: Moment) -> Figures {
    match state.fresh(now) {
        None => Figures::default(),
        Some(activity) if state.device.kind == DeviceKind::Vgpu => Figures {
            memory: activity.memory_used,
            utilization: lately(state, |window, engine| Some(window.busy[engine])),
        },
        Some(activity) => Figures {
            memory: activity.contexts.as_ref().map(|_| 0),
            utilization: ByEngine([state.is_conclusive.then_some(0.0); 3]),
        },
    }
}

fn row(
    node: &Node,
    device: Option<(DeviceKey, &DeviceState)>,
    key: OwnerKey,
    presence: Presence,
    figures: Figures,
) -> ProcessRow {
    let owner = node.owners.labels_so_far(key, &node.directory);
    let occupancy = device.and_then(|(device, _)| node.occupancies.all.get(&device.account(key)));
    let holds = device.is_some_and(|(_, it)| {
        node.answers.standing(&owner, &it.device, &node.directory) == Standing::Holds
    });
    // The driver has no video figures under MIG.
    let video = |engine: GpuEngine| {
        figures.utilization[engine]
            .filter(|_| device.is_some_and(|(_, it)| it.device.mig().is_none()))
    };
    ProcessRow {
        pid: None,
        name: None,
        owner,
        device: device.map(|(_, state)| state.device.clone()),
        presence,
        nodes: Vec::new(),
        memory_used: figures.memory,
        utilization: figures.utilization[GpuEngine::Sm],
        encoder: video(GpuEngine::Encoder),
        decoder: video(GpuEngine::Decoder),
        state: match occupancy {
            _ if holds => AllocationState::Allocated,
            // Opening a device is not using it, whatever the owner's other processes do.
            Some(occupancy) if presence != Presence::Open => occupancy.state,
            _ => AllocationState::Unknown,
        },
    }
}

fn of_process(row: ProcessRow, id: ProcessId, process: &Process) -> ProcessRow {
    ProcessRow {
        pid: Some(id.pid),
        name: Some(process.name.clone()),
        nodes: process.nodes.clone(),
        ..row
    }
}
