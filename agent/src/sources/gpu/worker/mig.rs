//! The parts of a GPU in MIG mode.

use std::collections::BTreeMap;

use nvml_wrapper::error::NvmlError;

use super::contexts::{self, Lists, Row};
use super::driver::Version;
use super::gpm::{Meter, Metered};
use super::limits::{Screen, is_id};
use super::line::{Fault, Line, field};
use super::profile;
use crate::model::{Activity, Device, DeviceId, DeviceKind, Mig, Placement};
use crate::sources::gpu::nvml::{Function, Handle};

/// Far above the 7 compute slices of any GPU so far.
const MAX_SLOTS: u32 = 64;
/// Stands in where NVML won't say.
const USUAL_SLOTS: u32 = 7;

#[derive(Default)]
pub struct MigParts {
    parts: Vec<Part>,
    /// By GPU instance.
    meters: BTreeMap<u32, Meter>,
    /// The GPU's own, which cover all of its parts.
    lists: Lists,
    /// Whether the last reading had a sign that the parts have changed.
    is_doubtful: bool,
    /// Whether a slot may hold a device that isn't among the parts.
    pub has_unknown: bool,
}

struct Part {
    handle: Handle,
    identity: Identity,
    device: Device,
    /// Of its GPU instance, by slices.
    fraction: f64,
    /// Bytes.
    memory_used: Option<u64>,
    lists: Lists,
}

/// Handles, IDs and even UUIDs are used again after a change, so all of this is compared.
#[derive(Clone)]
struct Identity {
    id: DeviceId,
    gpu_instance: Option<u32>,
    compute_instance: Option<u32>,
    /// Of the compute instance and of the GPU instance.
    slices: Option<(u32, u32)>,
    memory: Option<u64>,
}

impl Identity {
    /// Whether all that this tells is as `earlier` has it.
    fn agrees_with(&self, earlier: &Identity) -> bool {
        fn agrees<T: PartialEq>(now: Option<T>, earlier: Option<T>) -> bool {
            now.is_none() || now == earlier
        }
        self.id == earlier.id
            && agrees(self.gpu_instance, earlier.gpu_instance)
            && agrees(self.compute_instance, earlier.compute_instance)
            && agrees(self.slices, earlier.slices)
            && agrees(self.memory, earlier.memory)
    }
}

/// False only for a GPU that is known to have no MIG, which then isn't asked again.
pub fn is_possible(line: &Line) -> bool {
    let ask = |function: Function| line.ask::<u64>(line.gpu, function, 0);
    let has_no_slots = matches!(
        ask(Function::MigSlots),
        Ok(0) | Err(NvmlError::NotSupported)
    );
    !(has_no_slots && matches!(ask(Function::MigMode), Err(NvmlError::NotSupported)))
}

/// Whether the GPU is in MIG mode. Should the call for that be unavailable, its slots tell.
pub fn is_enabled(line: &Line) -> Result<bool, Fault> {
    Ok(match line.field::<u64>(Function::MigMode, 0)? {
        Some(mode) => mode == 1,
        None => (0..USUAL_SLOTS).any(|slot| {
            line.ask::<()>(in_slot(line, slot), Function::OpenMig, 0)
                .is_ok()
        }),
    })
}

fn in_slot(line: &Line, slot: u32) -> Handle {
    Handle {
        slot: Some(slot),
        ..line.gpu
    }
}

impl MigParts {
    pub fn devices(&self) -> Vec<Device> {
        self.parts.iter().map(|part| part.device.clone()).collect()
    }

    /// Walks the slots, and reads the memory of the devices in them.
    pub fn refresh(
        &mut self,
        line: &Line,
        parent: &Device,
        screen: &mut Screen,
    ) -> Result<(), Fault> {
        let slots = line
            .field::<u64>(Function::MigSlots, 0)?
            .map(|slots| slots as u32);
        let slots = slots
            .filter(|slots| (1..=MAX_SLOTS).contains(slots))
            .unwrap_or(USUAL_SLOTS);
        let mut found = Vec::new();
        for handle in (0..slots).map(|slot| in_slot(line, slot)) {
            let identity = match line.ask::<()>(handle, Function::OpenMig, 0) {
                Err(NvmlError::NotFound | NvmlError::InvalidArg) => continue,
                answer => field(answer)?.map(|()| self.identify(line, handle, parent)),
            };
            found.push((handle, identity.transpose()?.flatten()));
        }
        let mut earlier = std::mem::take(&mut self.parts);
        let mut kept = Vec::new();
        self.has_unknown = false;
        for (handle, identity) in found {
            // A call that fails is no sign of a change.
            let old = earlier.iter().position(|part| match &identity {
                Some(identity) => identity.agrees_with(&part.identity),
                None => part.handle == handle,
            });
            let old = old.map(|place| earlier.swap_remove(place));
            kept.extend(old.as_ref().and_then(|old| old.identity.gpu_instance));
            let mut part = match (old, identity) {
                (Some(old), _) => Part { handle, ..old },
                (None, Some(identity)) => describe(line, parent, slots, handle, identity)?,
                (None, None) => {
                    self.has_unknown = true;
                    continue;
                }
            };
            let used = screen.bytes(line.memory(handle)?.map(|it| it.used));
            part.memory_used = used.map(|bytes| scale(bytes, part.fraction));
            part.lists.doubt();
            if self
                .parts
                .iter()
                .all(|other| other.identity.id != part.identity.id)
            {
                self.parts.push(part);
            }
        }
        // A new GPU instance under an old ID has counters of its own.
        self.meters.retain(|instance, _| kept.contains(instance));
        self.lists.doubt();
        Ok(())
    }

    fn identify(
        &self,
        line: &Line,
        mig: Handle,
        parent: &Device,
    ) -> Result<Option<Identity>, Fault> {
        let uuid: Option<String> = match line.ask(mig, Function::Uuid, 0) {
            // The older name would make another device of it.
            Err(NvmlError::Unknown | NvmlError::Timeout) => return Ok(None),
            answer => field(answer)?,
        };
        let uuid = uuid.filter(|uuid| is_id(uuid) && **uuid != *parent.id.0);
        let size: Option<Vec<u64>> = line.field_of(mig, Function::MigSize, 0)?;
        let size: Option<[u64; 3]> = size.and_then(|size| size.try_into().ok());
        let slices = size.map(|[compute, gpu, _]| (compute as u32, gpu as u32));
        let memory = size.and_then(|[.., mebibytes]| mebibytes.checked_mul(1 << 20));
        // A device with the UUID and the size of a known one is in the same instances.
        let is_same = |known: &&Identity| {
            uuid.as_deref() == Some(&known.id.0)
                && (known.slices, known.memory) == (slices, memory)
                && known.gpu_instance.and(known.compute_instance).is_some()
        };
        if let Some(known) = self
            .parts
            .iter()
            .map(|part| &part.identity)
            .find(is_same)
            .filter(|_| !self.is_doubtful)
        {
            return Ok(Some(known.clone()));
        }
        let number =
            |function: Function| Ok(line.field_of::<u64>(mig, function, 0)?.map(|it| it as u32));
        let (gpu_instance, compute_instance) = (
            number(Function::GpuInstance)?,
            number(Function::ComputeInstance)?,
        );
        // Before R470 a MIG device had no UUID of its own, and went by this name.
        let older = || {
            Some(format!(
                "MIG-{}/{}/{}",
                parent.id, gpu_instance?, compute_instance?
            ))
        };
        Ok(uuid.or_else(older).map(|id| Identity {
            id: DeviceId(id.into()),
            gpu_instance,
            compute_instance,
            slices,
            memory,
        }))
    }

    /// What each part did, and whether there is a new sign that the parts have changed.
    pub fn read(
        &mut self,
        line: &Line,
        version: Version,
        has_gpm: bool,
        screen: &mut Screen,
    ) -> Result<(Vec<Activity>, bool), Fault> {
        let mut metered = BTreeMap::new();
        for instance in self
            .parts
            .iter()
            .filter_map(|part| part.identity.gpu_instance)
        {
            if has_gpm && !metered.contains_key(&instance) {
                let meter = self.meters.entry(instance).or_default();
                metered.insert(instance, meter.read(line, Some(instance), screen)?);
            }
        }
        // The GPU's lists take one call for all parts, but they need privilege and the parts' IDs.
        let mut shared = None;
        if self.parts.iter().all(|part| part.instances().is_some()) {
            shared = self
                .lists
                .read(line, line.gpu, version, std::iter::empty())?;
        }
        let is_stray = |row: &Row| self.parts.iter().all(|part| !part.has(row));
        let has_strays = shared.iter().flatten().any(is_stray);
        let is_doubtful = has_strays || metered.values().any(|it| it.window.is_none());
        let has_changed = !std::mem::replace(&mut self.is_doubtful, is_doubtful) && is_doubtful;

        let activity = |part: &mut Part| {
            let rows = match shared.as_ref().filter(|_| !has_strays) {
                Some(rows) => Some(rows.iter().copied().filter(|row| part.has(row)).collect()),
                None => part
                    .lists
                    .read(line, part.handle, version, std::iter::empty())?,
            };
            let own = part
                .identity
                .gpu_instance
                .and_then(|instance| metered.get(&instance));
            let Metered {
                window, intensity, ..
            } = own.cloned().unwrap_or_default();
            Ok(Activity {
                device: part.device.id.clone(),
                // Without its size, its busy time would be 0 physical GPUs.
                window: window.filter(|_| part.device.share > 0.0),
                memory_used: part.memory_used,
                contexts: rows.map(|rows| contexts::merge(rows, version, screen)),
                intensity,
            })
        };
        Ok((
            self.parts
                .iter_mut()
                .map(activity)
                .collect::<Result<_, _>>()?,
            has_changed,
        ))
    }
}

impl Part {
    fn instances(&self) -> Option<(u32, u32)> {
        self.identity
            .gpu_instance
            .zip(self.identity.compute_instance)
    }

    fn has(&self, (row, _): &Row) -> bool {
        self.instances() == Some((row.gpu_instance, row.compute_instance))
    }
}

fn describe(
    line: &Line,
    parent: &Device,
    slots: u32,
    handle: Handle,
    identity: Identity,
) -> Result<Part, Fault> {
    let name: String = line
        .field_of(handle, Function::Name, 0)?
        .unwrap_or_default();
    let named = profile::from_name(&name);
    let possible =
        |&(compute, gpu): &(u32, u32)| 1 <= compute && compute <= gpu && gpu <= MAX_SLOTS;
    let slices = identity
        .slices
        .filter(possible)
        .or_else(|| crate::model::mig_slices(named?).filter(possible));
    let memory = line.memory(handle)?;
    let total = Screen::default().bytes(memory.map(|it| it.total).or(identity.memory));
    let reserved = Screen::default().bytes(memory.and_then(|it| it.reserved));
    let profile = match (named, slices) {
        (Some(profile), _) => profile.to_owned(),
        (None, Some((compute, gpu))) => {
            profile::compute(compute, gpu, total.zip(parent.memory_total))
        }
        (None, None) => "unknown".to_owned(),
    };
    let placement: Option<Vec<u64>> = match identity.gpu_instance {
        Some(instance) => line.field(Function::Placement, instance.into())?,
        None => None,
    };
    let placement = placement.and_then(|numbers| match numbers[..] {
        [profile_id, start] => Some(Placement {
            profile_id: profile_id as u32,
            start: start as u32,
        }),
        _ => None,
    });
    // A share that nobody can tell is not billed.
    let share = slices.map_or(0.0, |(compute, _)| f64::from(compute) / f64::from(slots));
    let fraction = slices.map_or(1.0, |(compute, gpu)| f64::from(compute) / f64::from(gpu));
    let device = Device {
        kind: DeviceKind::Mig(Mig {
            profile: profile.into(),
            // NVML's own mark for "none", which no allocator's ID matches.
            gpu_instance: identity.gpu_instance.unwrap_or(u32::MAX),
            compute_instance: identity.compute_instance.unwrap_or(u32::MAX),
            split: fraction < 1.0,
            placement,
        }),
        share: share.min(1.0),
        memory_total: total.map(|bytes| scale(bytes, fraction)),
        memory_reserved: reserved.map(|bytes| scale(bytes, fraction)),
        ..Device::gpu(identity.id.clone())
    };
    Ok(Part {
        handle,
        identity,
        device,
        fraction,
        memory_used: None,
        lists: Lists::default(),
    })
}

fn scale(bytes: u64, fraction: f64) -> u64 {
    (bytes as f64 * fraction).round() as u64
}
