//! DRA's objects: ResourceSlices, which publish devices, and ResourceClaims, which are given them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::metadata::{Object, Strings};
use crate::model::name::cut;
use crate::model::{ClaimedDevice, DeviceId, PciAddress, SliceDevice, Text, quantity};
use crate::node::allocation::DRA_DRIVER;

/// The versions of `resource.k8s.io`, newest first.
pub const DRA_VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1beta1"];

pub type Slice = Object<SliceSpec, IgnoredAny>;
pub type Claim = Object<IgnoredAny, ClaimStatus>;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct SliceSpec {
    driver: String,
    pool: Pool,
    devices: Option<Vec<Device>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Pool {
    name: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Device {
    name: Text,
    attributes: Option<BTreeMap<String, Attribute>>,
    capacity: Option<BTreeMap<Text, Capacity>>,
    /// Where v1beta1 keeps those two.
    basic: Option<Box<Device>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Attribute {
    string: Option<Text>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Capacity {
    value: Text,
}

/// The name of an attribute or a capacity may have a domain before it.
fn unqualified(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or_default()
}

fn amounts<'a>(all: impl Iterator<Item = (&'a Text, &'a Text)>) -> BTreeMap<Text, f64> {
    all.filter_map(|(name, amount)| Some((cut(unqualified(name)), quantity::parse(amount)?)))
        .collect()
}

impl Slice {
    /// Its GPUs: all devices of NVIDIA's driver, and those of any other that have an NVIDIA UUID.
    pub fn read(self) -> Vec<SliceDevice> {
        let spec = self.spec;
        let gpus = spec.devices.iter().flatten().filter_map(|device| {
            let details = device.basic.as_deref().unwrap_or(device);
            let value = |name: &str| {
                let mut attributes = details.attributes.iter().flatten();
                attributes
                    .find(|it| unqualified(it.0) == name)?
                    .1
                    .string
                    .as_deref()
            };
            let uuid = value("uuid");
            let is_nvidias =
                uuid.is_some_and(|it| it.starts_with("GPU-") || it.starts_with("MIG-"));
            let capacity = details.capacity.iter().flatten();
            (is_nvidias || spec.driver == DRA_DRIVER).then(|| SliceDevice {
                driver: cut(&spec.driver),
                pool: cut(&spec.pool.name),
                name: cut(&device.name),
                uuid: uuid.map(|uuid| DeviceId(cut(uuid))),
                pci: value("pciBusID")
                    .or_else(|| value("pcieBusID"))
                    .and_then(PciAddress::parse),
                capacity: amounts(capacity.map(|(name, it)| (name, &it.value))),
            })
        });
        gpus.collect()
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ClaimStatus {
    allocation: Option<Allocated>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Allocated {
    devices: Results,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Option<Vec<DeviceResult>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceResult {
    request: String,
    driver: String,
    pool: String,
    device: String,
    admin_access: Option<bool>,
    consumed_capacity: Option<Strings>,
}

impl Claim {
    /// `None` until it is allocated.
    pub fn read(self) -> Option<Vec<ClaimedDevice>> {
        let results = self
            .status
            .allocation?
            .devices
            .results
            .into_iter()
            .flatten();
        let devices = results.map(|result| ClaimedDevice {
            // After a slash comes the alternative that was chosen.
            request: cut(result.request.split('/').next().unwrap_or_default()),
            driver: cut(&result.driver),
            pool: cut(&result.pool),
            device: cut(&result.device),
            is_admin: result.admin_access == Some(true),
            consumed: amounts(result.consumed_capacity.iter().flatten()),
        });
        Some(devices.collect())
    }
}
