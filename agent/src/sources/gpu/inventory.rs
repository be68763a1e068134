//! Merges NVML's view of the node with the kernel's.

use std::collections::BTreeMap;

use super::survey::{Binding, Board, Survey, VgpuSlot};
use super::vgpu_match::pair;
use super::wire::Layout;
use crate::model::{Activity, Device, DeviceId, DeviceKind, Sample, Window};

#[derive(Default)]
pub struct Inventory {
    pub devices: Vec<Device>,
    /// The listed ID of each vGPU that NVML knows by another.
    renamed: BTreeMap<DeviceId, DeviceId>,
    /// Each vGPU that is known to have no running VM, after its GPU.
    dormant: Vec<(DeviceId, DeviceId)>,
}

impl Inventory {
    pub fn merge(layouts: &BTreeMap<DeviceId, Layout>, survey: &Survey) -> Inventory {
        let mut inventory = Inventory::default();
        let mut layouts: Vec<&Layout> = layouts.values().collect();
        layouts.sort_by_key(|layout| layout.gpu.index);
        let mut boards: Vec<&Board> = survey.boards.iter().collect();
        for layout in layouts {
            let same = |board: &&Board| {
                layout.gpu.pci.as_ref() == Some(&board.address)
                    || board.uuid.as_ref() == Some(&layout.gpu.id)
            };
            let mut gpu = layout.gpu.clone();
            if let Some(position) = boards.iter().position(same) {
                if boards[position].binding != Binding::Nvidia {
                    continue;
                }
                let board = boards.remove(position);
                gpu.pci = Some(board.address.clone());
                gpu.minor = gpu.minor.or(board.minor);
                gpu.model = gpu.model.or_else(|| board.model.clone());
            }
            inventory.add(gpu, Some(layout), survey);
        }
        for board in boards {
            let by_address = || DeviceId(board.address.0.clone());
            let mut gpu = Device::gpu(board.uuid.clone().unwrap_or_else(by_address));
            gpu.model = board.model.clone();
            gpu.minor = board.minor;
            gpu.pci = Some(board.address.clone());
            if let Binding::Vfio(vfio) = &board.binding {
                gpu.kind = DeviceKind::Passthrough;
                gpu.vfio = Some(vfio.clone());
            }
            inventory.add(gpu, None, survey);
        }
        inventory
    }

    /// The physical GPUs that NVML should be able to read.
    pub fn driven(&self) -> impl Iterator<Item = &DeviceId> {
        let driven = |it: &&Device| matches!(it.kind, DeviceKind::Gpu | DeviceKind::Divided);
        self.devices.iter().filter(driven).map(|device| &device.id)
    }

    /// Makes `sample` speak of the devices as they are listed.
    pub fn conform(&self, sample: &mut Sample) {
        for activity in &mut sample.activities {
            if let Some(listed) = self.renamed.get(&activity.device) {
                activity.device = listed.clone();
            }
        }
        let mut windows = sample.activities.iter().filter_map(|it| it.window.as_ref());
        let (end, length) = windows
            .next()
            .map_or((sample.at, <_>::default()), |it| (it.end, it.length));
        for (_, vgpu) in self.dormant.iter().filter(|(gpu, _)| *gpu == sample.gpu) {
            sample.activities.push(Activity {
                window: Some(Window {
                    end,
                    length,
                    ..Window::default()
                }),
                memory_used: Some(0),
                ..Activity::unknown(vgpu.clone())
            });
        }
    }

    fn add(&mut self, mut gpu: Device, layout: Option<&Layout>, survey: &Survey) {
        let mut parts = layout.map(|it| it.migs.clone()).unwrap_or_default();
        // NVML's word that a GPU is whole stands: its samples then speak of the whole.
        if layout.is_none() || gpu.kind == DeviceKind::Divided {
            let on_this = |slot: &&VgpuSlot| gpu.pci.as_ref() == Some(&slot.gpu);
            let slots: Vec<_> = survey.vgpus.iter().filter(on_this).collect();
            parts.extend(self.vgpus(&gpu, layout, &slots));
        }
        if !parts.is_empty() {
            gpu.kind = DeviceKind::Divided;
        }
        for part in &mut parts {
            part.parent = Some(gpu.id.clone());
            (part.model, part.driver) = (gpu.model.clone(), gpu.driver.clone());
            (part.index, part.minor, part.pci) = (gpu.index, gpu.minor, gpu.pci.clone());
        }
        self.devices.push(gpu);
        self.devices.append(&mut parts);
    }

    fn vgpus(&mut self, gpu: &Device, layout: Option<&Layout>, slots: &[&VgpuSlot]) -> Vec<Device> {
        let device = |id: &DeviceId, type_id: Option<u32>| {
            let size = layout.and_then(|it| it.vgpu_sizes.get(&type_id?).copied());
            let share = size
                .zip(gpu.memory_total)
                .map(|(part, whole)| part as f64 / whole as f64);
            Device {
                kind: DeviceKind::Vgpu,
                // A share that nobody can tell is not billed.
                share: share.unwrap_or(0.0).min(1.0),
                memory_total: size,
                ..Device::gpu(id.clone())
            }
        };
        let known = layout.and_then(|layout| layout.vgpus.as_deref());
        let active = known.unwrap_or_default();
        let pairs = pair(slots, active);
        let paired = |id: &DeviceId| pairs.iter().flatten().any(|vgpu| vgpu.id == *id);
        let strays: Vec<_> = active.iter().filter(|vgpu| !paired(&vgpu.id)).collect();
        let mut devices = Vec::new();
        for (slot, vgpu) in slots.iter().zip(&pairs) {
            match vgpu {
                Some(vgpu) => drop(self.renamed.insert(vgpu.id.clone(), slot.id.clone())),
                None if strays.is_empty() && known.is_some() => {
                    self.dormant.push((gpu.id.clone(), slot.id.clone()));
                }
                None => {}
            }
            let type_id = vgpu
                .and_then(|it| it.traits.type_id)
                .or(slot.traits.type_id);
            devices.push(Device {
                vfio: Some(slot.vfio.clone()),
                ..device(&slot.id, type_id)
            });
        }
        devices.extend(
            strays
                .iter()
                .map(|vgpu| device(&vgpu.id, vgpu.traits.type_id)),
        );
        devices
    }
}
