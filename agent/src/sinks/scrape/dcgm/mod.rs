//! dcgm-exporter's series, for the dashboards and autoscalers that read them.
//!
//! A field that pods can share is split: a series for each pod's part, and one without a pod for
//! the rest. The others have only the series without a pod. Either way, `sum()` is the device's.

use std::collections::{BTreeMap, HashMap};

use super::exposition;
use crate::model::GpuEngine::{self, Decoder, Encoder, Sm};
use crate::model::{
    ByEngine, Device, DeviceKind, DeviceRow, Label, Millijoules, Owner, Snapshot, Text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DcgmNames {
    /// The names up to dcgm-exporter 4.8, which most readers use
    Legacy,
    /// The names and units from dcgm-exporter 4.9
    #[value(name = "4.9")]
    V4_9,
}

struct Field {
    /// Both names follow `DCGM_FI_`.
    legacy: &'static str,
    /// Legacy units in one base unit.
    legacy_scale: f64,
    renamed: &'static str,
    help: &'static str,
    form: Form,
    /// In base units.
    read: fn(&DeviceRow) -> Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// A fraction of the device, of which pods have parts by their time on this engine.
    Activity(GpuEngine),
    /// Bytes, of which pods have what they use.
    Memory,
    Gauge,
    Counter,
}

const PER_MIB: f64 = 1.0 / (1 << 20) as f64;

#[rustfmt::skip]
static FIELDS: &[Field] = &[
    Field { legacy: "DEV_GPU_UTIL", legacy_scale: 100.0, renamed: "DEV_GPU_UTIL_RATIO",
        help: "GPU utilization", form: Form::Activity(Sm),
        // DCGM has none under MIG, where the instances' percentages would add up past 100.
        read: |row| row.utilization.filter(|_| row.device.mig().is_none()) },
    Field { legacy: "DEV_FB_USED", legacy_scale: PER_MIB, renamed: "DEV_FB_USED_BYTES",
        help: "Frame buffer memory in use", form: Form::Memory,
        read: |row| Some(row.memory_used? as f64) },
    Field { legacy: "DEV_FB_FREE", legacy_scale: PER_MIB, renamed: "DEV_FB_FREE_BYTES",
        help: "Frame buffer memory not in use", form: Form::Gauge,
        read: |row| Some(row.memory_limit?.saturating_sub(row.memory_used?) as f64) },
    Field { legacy: "DEV_GPU_TEMP", legacy_scale: 1.0, renamed: "DEV_GPU_TEMP_CELSIUS",
        help: "GPU temperature", form: Form::Gauge,
        read: |row| row.sensors.celsius },
    Field { legacy: "DEV_POWER_USAGE", legacy_scale: 1.0, renamed: "DEV_BOARD_POWER_WATTS",
        help: "Power draw", form: Form::Gauge,
        read: |row| row.sensors.power_watts },
    Field { legacy: "DEV_SM_CLOCK", legacy_scale: 1e-6, renamed: "DEV_SM_CLOCK_HERTZ",
        help: "SM clock frequency", form: Form::Gauge,
        read: |row| Some(f64::from(row.sensors.sm_megahertz?) * 1e6) },
    Field { legacy: "DEV_TOTAL_ENERGY_CONSUMPTION", legacy_scale: 1e3, renamed: "DEV_GPU_ENERGY_JOULES_TOTAL",
        help: "Energy drawn since the agent started", form: Form::Counter,
        read: |row| row.energy.map(Millijoules::joules) },
    Field { legacy: "DEV_ENC_UTIL", legacy_scale: 100.0, renamed: "DEV_ENC_UTIL_RATIO",
        help: "Encoder utilization", form: Form::Activity(Encoder),
        read: |row| row.encoder.utilization },
    Field { legacy: "DEV_DEC_UTIL", legacy_scale: 100.0, renamed: "DEV_DEC_UTIL_RATIO",
        help: "Decoder utilization", form: Form::Activity(Decoder),
        read: |row| row.decoder.utilization },
    Field { legacy: "DEV_XID_ERRORS", legacy_scale: 1.0, renamed: "DEV_XID_ERROR",
        help: "The latest XID since the agent started, or 0", form: Form::Gauge,
        read: |row| row.xids.map(|_| row.last_xid.unwrap_or(0) as f64) },
    Field { legacy: "PROF_GR_ENGINE_ACTIVE", legacy_scale: 1.0, renamed: "PROF_GR_ENGINE_UTIL_RATIO",
        help: "Fraction of time that the graphics engine is active", form: Form::Activity(Sm),
        read: |row| row.engine_active.or(row.utilization) },
    Field { legacy: "PROF_PIPE_TENSOR_ACTIVE", legacy_scale: 1.0, renamed: "PROF_TENSOR_UTIL_RATIO",
        help: "Fraction of cycles that the tensor pipe is active", form: Form::Activity(Sm),
        read: |row| row.tensor_active },
];

/// What DCGM counts as one: a GPU, a vGPU, or a GPU instance with all of its compute instances.
#[derive(Default)]
struct Entity<'a> {
    rows: Vec<&'a DeviceRow>,
    /// By the labels of the pod's container.
    pods: BTreeMap<String, Part>,
}

#[derive(Default)]
struct Part {
    /// Busy fractions of the entity.
    busy: ByEngine<Option<f64>>,
    memory: Option<f64>,
}

impl Entity<'_> {
    /// How much of the entity `device` is.
    fn weight(&self, device: &Device) -> f64 {
        match self.rows.iter().map(|row| row.device.share).sum::<f64>() {
            all if self.rows.len() > 1 && all > 0.0 => device.share / all,
            _ => 1.0,
        }
    }

    fn total(&self, form: Form, read: fn(&DeviceRow) -> Option<f64>) -> Option<f64> {
        let weight = |row: &DeviceRow| {
            if matches!(form, Form::Activity(_)) {
                self.weight(&row.device)
            } else {
                1.0
            }
        };
        let values = self.rows.iter().map(|row| Some(read(row)? * weight(row)));
        values
            .sum::<Option<f64>>()
            .filter(|total| total.is_finite())
    }

    /// The pods' parts of `total`, which never add up to more.
    fn parts(&self, form: Form, total: f64) -> Vec<(&str, f64)> {
        let measure = |part: &Part| match form {
            Form::Activity(engine) => part.busy[engine],
            Form::Memory => part.memory,
            Form::Gauge | Form::Counter => None,
        };
        // The profiling fields are divided as the utilization is.
        let whole = match form {
            Form::Activity(Sm) => self.total(form, |row| row.utilization).unwrap_or(0.0),
            _ => total,
        };
        let whole = whole.max(self.pods.values().filter_map(measure).sum());
        let scale = if whole > 0.0 { total / whole } else { 0.0 };
        let pods = self.pods.iter();
        pods.filter_map(|(labels, part)| Some((labels.as_str(), measure(part)? * scale)))
            .collect()
    }
}

pub fn render(snapshot: &Snapshot, names: DcgmNames) -> String {
    let entities = entities(snapshot, names);
    let mut text = String::new();
    for field in FIELDS {
        let (name, scale) = match names {
            DcgmNames::Legacy => (field.legacy, field.legacy_scale),
            DcgmNames::V4_9 => (field.renamed, 1.0),
        };
        let name = format!("DCGM_FI_{name}");
        let mut samples = String::new();
        for (labels, entity) in &entities {
            let Some(total) = entity.total(field.form, field.read) else {
                continue;
            };
            let mut parts = entity.parts(field.form, total);
            parts.push(("", total - parts.iter().map(|(_, part)| part).sum::<f64>()));
            for (pod, part) in parts {
                // Rounding hides the dust that the subtraction and the change of unit leave.
                let value = ((part * scale).max(0.0) * 1e6).round().abs() / 1e6;
                exposition::sample(&mut samples, &name, labels, pod, value);
            }
        }
        if !samples.is_empty() {
            exposition::family(&mut text, &name, field.form == Form::Counter, field.help);
            text += &samples;
        }
    }
    text
}

/// By their labels.
fn entities(snapshot: &Snapshot, names: DcgmNames) -> BTreeMap<String, Entity<'_>> {
    let mut entities = BTreeMap::<String, Entity>::new();
    let mut labels_of = HashMap::new();
    for row in &snapshot.devices {
        let labels = device_labels(&row.device, &snapshot.node, names);
        entities.entry(labels.clone()).or_default().rows.push(row);
        labels_of.insert(&row.device.id, labels);
    }
    // An ended pod's zeros would pull down an autoscaler's average, and a scrape needs none.
    for account in snapshot
        .accounts
        .iter()
        .filter(|account| account.ended.is_none())
    {
        if let Some(pod) = pod_labels(&account.owner)
            && let Some(labels) = labels_of.get(&account.device.id)
            && let Some(entity) = entities.get_mut(labels)
        {
            let weight = entity.weight(&account.device);
            let part = entity.pods.entry(pod).or_default();
            let fractions = [
                account.utilization,
                account.encoder.utilization,
                account.decoder.utilization,
            ];
            for (sum, busy) in part.busy.0.iter_mut().zip(fractions) {
                if let Some(busy) = busy.filter(|busy| busy.is_finite()) {
                    *sum.get_or_insert(0.0) += busy * weight;
                }
            }
            if let Some(memory) = account.memory_used {
                *part.memory.get_or_insert(0.0) += memory as f64;
            }
        }
    }
    entities
}

fn device_labels(device: &Device, node: &Text, names: DcgmNames) -> String {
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
    let host = match names {
        DcgmNames::Legacy => "Hostname",
        DcgmNames::V4_9 => "hostname",
    };
    known([
        ("gpu", device.index.map(|index| index.to_string())),
        ("UUID", Some(uuid.to_string())),
        // NVML's spelling: capitals, and eight digits for the domain.
        (
            "pci_bus_id",
            device
                .pci
                .as_ref()
                .map(|pci| format!("{:0>16}", pci.0.to_uppercase())),
        ),
        ("device", device.minor.map(|minor| format!("nvidia{minor}"))),
        ("modelName", device.model.as_deref().map(str::to_owned)),
        (host, Some(node.to_string())),
        ("GPU_I_PROFILE", profile.map(str::to_owned)),
        ("GPU_I_ID", mig.map(|mig| mig.gpu_instance.to_string())),
    ])
}

fn pod_labels(owner: &Owner) -> Option<String> {
    let Owner::Pod { pod, container, .. } = owner else {
        return None;
    };
    let name = pod.name.as_ref()?;
    Some(known([
        ("namespace", Some(name.namespace.to_string())),
        ("pod", Some(name.name.to_string())),
        ("container", container.as_deref().map(str::to_owned)),
    ]))
}

fn known<const N: usize>(labels: [(&'static str, Option<String>); N]) -> String {
    let labels = labels
        .into_iter()
        .filter_map(|(key, value)| Some((key.into(), value?.into())));
    exposition::labels(labels.collect::<Vec<Label>>())
}

#[cfg(test)]
mod tests;
