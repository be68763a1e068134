//! dcgm-exporter's labels, as the text between a series' braces.

use super::names::DcgmNames;
use crate::model::{Device, DeviceKind, Label, PodName, Text};
use crate::sinks::metrics::xid_meaning;
use crate::sinks::scrape::exposition;

pub fn of_device(device: &Device, node: &Text, names: DcgmNames) -> String {
    let mig = device.mig();
    let uuid = match device.kind {
        DeviceKind::Mig(_) => device.parent.as_ref().unwrap_or(&device.id),
        _ => &device.id,
    };
    // `2c.3g.71gb` is a compute instance of the GPU instance `3g.71gb`.
    let profile = mig.map(|mig| {
        mig.profile
            .split_once("c.")
            .map_or(&*mig.profile, |(_, rest)| rest)
    });
    let (host, driver) = match names {
        DcgmNames::Legacy => ("Hostname", "DCGM_FI_DRIVER_VERSION"),
        DcgmNames::V4_9 => ("hostname", "DCGM_FI_SYSTEM_DRIVER_VERSION"),
    };
    // NVML's spelling: capitals, and eight digits for the domain.
    let address = (device.pci.as_ref()).map(|pci| format!("{:0>16}", pci.0.to_uppercase()));
    known([
        ("gpu", device.index.map(|index| index.to_string())),
        ("UUID", Some(uuid.to_string())),
        ("pci_bus_id", address),
        // It looks like a node in /dev, but dcgm-exporter makes it of the index, not the minor.
        ("device", device.index.map(|index| format!("nvidia{index}"))),
        ("modelName", device.model.as_deref().map(str::to_owned)),
        (host, Some(node.to_string())),
        (driver, device.driver.as_deref().map(str::to_owned)),
        ("GPU_I_PROFILE", profile.map(str::to_owned)),
        ("GPU_I_ID", mig.map(|mig| mig.gpu_instance.to_string())),
    ])
}

pub fn of_container(pod: &PodName, container: Option<&Text>) -> String {
    known([
        ("namespace", Some(pod.namespace.to_string())),
        ("pod", Some(pod.name.to_string())),
        ("container", container.map(ToString::to_string)),
    ])
}

pub fn of_xid(code: u64) -> String {
    let meaning = match code {
        0 => "No Error",
        _ => xid_meaning(code),
    };
    known([
        ("err_code", Some(code.to_string())),
        ("err_msg", Some(meaning.to_owned())),
    ])
}

fn known<const N: usize>(labels: [(&'static str, Option<String>); N]) -> String {
    let labels = labels
        .into_iter()
        .filter_map(|(key, value)| Some((key.into(), value?.into())));
    exposition::labels(labels.collect::<Vec<Label>>())
}
