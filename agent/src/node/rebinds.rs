//! Notices the DRA claims that can't be prepared while the agent holds the driver.
//!
//! NVIDIA's DRA driver rebinds a GPU to vfio, or turns its MIG mode on, while it prepares a claim.
//! It sets no label, and waits 60 s for the GPU's other holders to leave.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::allocation::{DRA_DRIVER, dra_device};
use super::directory::Directory;
use crate::model::{ClaimName, ClaimedDevice, Device, DeviceKind, Moment, Text};

/// The driver is let go for no longer than this, so that a pod which never starts can't blind the node.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Rebinds {
    /// When each claimed device was first found to need a change.
    began: BTreeMap<(ClaimName, Text), Moment>,
    pub is_awaited: bool,
}

impl Rebinds {
    pub fn review(&mut self, directory: &Directory, inventory: &[Arc<Device>], now: Moment) {
        let mut began = BTreeMap::new();
        let claims = directory.details.claims.iter();
        let unstarted =
            claims.filter(|(name, _)| directory.pod(&name.pod).is_some_and(|pod| !pod.has_started));
        for (name, devices) in unstarted {
            for claimed in devices
                .iter()
                .flatten()
                .filter(|it| &*it.driver == DRA_DRIVER)
            {
                let key = (name.clone(), claimed.device.clone());
                let gpu = dra_device(claimed, &directory.slices, inventory);
                match (self.began.get(&key), gpu) {
                    (_, Some(gpu)) if gpu.kind == DeviceKind::Passthrough => {}
                    (Some(since), _) => drop(began.insert(key, *since)),
                    (None, Some(gpu)) if needs_change(claimed, gpu) => drop(began.insert(key, now)),
                    (None, _) => {}
                }
            }
        }
        self.is_awaited = began.values().any(|it| now.since(*it) < LONGEST_PAUSE);
        self.began = began;
    }
}

fn needs_change(claimed: &ClaimedDevice, gpu: &Device) -> bool {
    let is_whole = gpu.kind == DeviceKind::Gpu && gpu.index.is_some();
    claimed.device.starts_with("gpu-vfio-") || (claimed.device.contains("-mig-") && is_whole)
}
