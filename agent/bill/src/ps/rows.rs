//! The rows that the flags of `ps` select.

use anyhow::{Result, anyhow, ensure};

use super::flags::{Flags, StateFilter};
use crate::cli::WrongUsage;
use crate::model::{
    AllocationState, Condition, Device, DeviceNode, ListedDevice, ListedLine, ListedOwner, Listing,
    NAMESPACE, Presence, Text, label,
};
use crate::text::columns::device_name;

#[derive(Clone, Copy)]
pub enum Row<'a> {
    Line(&'a ListedOwner, &'a ListedLine),
    /// A device that is free, or that would otherwise have no row.
    Device(&'a ListedDevice),
}

/// Each row with its node.
pub fn select<'a>(listings: &'a [Listing], flags: &Flags) -> Vec<(&'a Text, Row<'a>)> {
    let mut rows = Vec::new();
    for listing in listings {
        let mut owners = listing.owners.iter().peekable();
        for listed in listing.devices.iter().map(Some).chain([None]) {
            let id = listed.map(|listed| &listed.device.id);
            let mut lines = Vec::new();
            while let Some(owner) = owners.next_if(|owner| owner.device_id() == id) {
                lines.extend(owner.lines.iter().map(|line| (owner, line)));
            }
            lines.sort_by_key(|(_, line)| line.presence);
            let own_row = listed.filter(|listed| match listed.condition {
                Condition::Free => true,
                Condition::Divided => false,
                _ => lines.is_empty(),
            });
            let own_row =
                own_row.filter(|it| flags.namespace.is_empty() && wants_device(it, flags));
            lines.retain(|(owner, line)| wants_line(owner, line, flags));
            let lines = lines
                .into_iter()
                .map(|(owner, line)| Row::Line(owner, line));
            let all = own_row.map(Row::Device).into_iter().chain(lines);
            rows.extend(all.map(|row| (&listing.node, row)));
        }
    }
    rows
}

fn any<T>(choices: &[T], test: impl FnMut(&T) -> bool) -> bool {
    choices.is_empty() || choices.iter().any(test)
}

pub fn wants_device(listed: &ListedDevice, flags: &Flags) -> bool {
    let is_free = listed.condition == Condition::Free;
    is_chosen(&listed.device, &flags.gpu)
        && any(&flags.state, |it| *it == StateFilter::Free && is_free)
}

fn wants_line(owner: &ListedOwner, line: &ListedLine, flags: &Flags) -> bool {
    let (device, namespace) = (owner.device.as_deref(), label(&owner.labels, NAMESPACE));
    any(&flags.gpu, |gpu| device.is_some_and(|it| is_named(it, gpu)))
        && any(&flags.namespace, |name| {
            namespace.is_some_and(|it| **it == **name)
        })
        && any(&flags.state, |state| match state {
            StateFilter::Allocated => line.state == AllocationState::Allocated,
            StateFilter::Unrequested => line.state == AllocationState::Unrequested,
            StateFilter::Exempt => line.state == AllocationState::Exempt,
            StateFilter::Unknown => line.state == AllocationState::Unknown,
            StateFilter::Idle => owner.idle.is_some(),
            // Without the driver's word, holding the device open is all that a process is known to do.
            StateFilter::Open => {
                line.pid.is_some() && matches!(line.presence, Presence::Open | Presence::Unknown)
            }
            StateFilter::Free => false,
        })
}

pub fn is_chosen(device: &Device, gpus: &[String]) -> bool {
    any(gpus, |gpu| is_named(device, gpu))
}

fn is_named(device: &Device, name: &str) -> bool {
    // A number is an index, though a vGPU's ID or a PCI address may start with the same digits.
    match name.parse::<u8>() {
        Ok(index) => device.index == Some(index.into()),
        Err(_) => {
            device_name(device) == name
                || std::iter::once(&device.id)
                    .chain(&device.parent)
                    .any(|id| id.0.to_lowercase().starts_with(&name.to_lowercase()))
        }
    }
}

/// Refuses a GPU that isn't there, as an empty answer would read as "nobody has it".
pub fn check_gpus(listings: &[Listing], gpus: &[String]) -> Result<()> {
    let devices = || listings.iter().flat_map(|listing| &listing.devices);
    let is_known = |gpu: &&String| devices().any(|it| is_named(&it.device, gpu));
    let Some(gpu) = gpus.iter().find(|gpu| !is_known(gpu)) else {
        return Ok(());
    };
    let [listing] = listings else {
        return Err(WrongUsage(anyhow!("--gpu {gpu} is on no node that has answered")).into());
    };
    ensure!(
        listing.has_driver || listing.is_warm,
        "can't tell which device --gpu {gpu} is, as the driver has not answered; raise --wait"
    );
    // A GPU that hangs before it is first read tells neither its index nor its parts.
    if let Some(silent) = devices().find(|it| it.condition == Condition::Silent) {
        let name = device_name(&silent.device);
        ensure!(
            silent.device.index.is_some() && gpu.parse::<u8>().is_ok(),
            "can't tell which device --gpu {gpu} is, as GPU {name} doesn't answer"
        );
    }
    let names: Vec<_> = devices().map(|it| device_name(&it.device)).collect();
    let names = names.join(", ");
    Err(WrongUsage(anyhow!(
        "--gpu {gpu} is none of this node's devices: [{names}]"
    ))
    .into())
}

pub fn presence_name(presence: Presence) -> &'static str {
    match presence {
        Presence::Context => "context",
        Presence::Open => "open",
        Presence::Unknown => "unknown",
        Presence::Lent => "lent",
        Presence::Idle => "idle",
    }
}

pub fn node_names(line: &ListedLine) -> Vec<String> {
    let name = |node: &DeviceNode| match node {
        DeviceNode::Gpu(minor) => format!("nvidia{minor}"),
        DeviceNode::Driver => "driver".to_owned(),
        DeviceNode::Vfio(number) => format!("vfio:{}:{}", number.major, number.minor),
    };
    line.nodes.iter().map(name).collect()
}
