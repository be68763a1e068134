//! What DCGM counts as one device, and how its figures are divided among pods.

use std::collections::{BTreeMap, HashMap};

use super::fields::{Field, Form};
use super::labels;
use super::names::DcgmNames;
use crate::model::GpuEngine::Sm;
use crate::model::{AccountRow, ByEngine, Device, DeviceRow, Owner, PodName, Snapshot};

/// Below this part of a figure, a difference is only what rounding left.
const DUST: f64 = 1e-9;

/// A GPU, a vGPU, or a GPU instance with all of its compute instances.
#[derive(Default)]
pub struct Entity<'a> {
    rows: Vec<&'a DeviceRow>,
    /// The labels of the container whose pod holds all of it, if one does.
    holder: Option<String>,
    /// The containers of every other pod, by their labels.
    parts: BTreeMap<String, Part<'a>>,
}

struct Part<'a> {
    pod: &'a PodName,
    /// Of a physical GPU.
    held: f64,
    /// Busy fractions of the entity.
    busy: ByEngine<Option<f64>>,
    memory: Option<f64>,
}

/// By their labels. Devices that have gone and pods that have ended are left out: their zeros would
/// pull down an average, and a scrape needs none.
pub fn entities(snapshot: &Snapshot, names: DcgmNames) -> BTreeMap<String, Entity<'_>> {
    let mut entities = BTreeMap::<String, Entity>::new();
    let mut labels_of = HashMap::new();
    for row in snapshot.devices.iter().filter(|row| !row.is_gone) {
        let labels = labels::of_device(&row.device, &snapshot.node, names);
        entities.entry(labels.clone()).or_default().rows.push(row);
        labels_of.insert(&row.device.id, labels);
    }
    for account in snapshot.accounts.iter().filter(|it| it.ended.is_none()) {
        if let Some(labels) = labels_of.get(&account.device.id)
            && let Some(entity) = entities.get_mut(labels)
        {
            entity.add(account);
        }
    }
    entities.values_mut().for_each(Entity::find_holder);
    entities
}

impl<'a> Entity<'a> {
    /// The field's series in base units, each with the labels of its pod or with none. They add up
    /// to the entity's figure.
    pub fn series(&self, field: &Field) -> Vec<(&str, f64)> {
        let Some(total) = self.total(field.form, field.read) else {
            return Vec::new();
        };
        let mut series = self.parts_of(field.form, total);
        let rest = total - series.iter().map(|(_, part)| part).sum::<f64>();
        let rest = if rest > total * DUST { rest } else { 0.0 };
        if let Some(holder) = &self.holder {
            // A pod that neither holds the device nor uses it has nothing to show.
            series.retain(|&(_, part)| part > 0.0);
            series.push((holder, rest));
        } else if rest > 0.0 || series.is_empty() {
            series.push(("", rest));
        }
        series
    }

    fn add(&mut self, account: &'a AccountRow) {
        let Owner::Pod { pod, container, .. } = &*account.owner else {
            return;
        };
        let Some(pod) = &pod.name else {
            return;
        };
        let weight = self.weight(&account.device);
        let labels = labels::of_container(pod, container.as_ref());
        let part = self.parts.entry(labels).or_insert(Part {
            pod,
            held: 0.0,
            busy: ByEngine::default(),
            memory: None,
        });
        part.held += account.allocation.unwrap_or(0.0);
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

    /// If one pod holds all of it, the first of its containers that holds any stands for that pod.
    fn find_holder(&mut self) {
        let holding = || self.parts.iter().filter(|(_, part)| part.held > 0.0);
        let Some((labels, &Part { pod, .. })) = holding().next() else {
            return;
        };
        let held: f64 = holding().map(|(_, part)| part.held).sum();
        if holding().all(|(_, part)| part.pod == pod) && held >= self.share() * (1.0 - DUST) {
            self.holder = Some(labels.clone());
            self.parts.retain(|_, part| part.pod != pod);
        }
    }

    /// How much of a physical GPU it is.
    fn share(&self) -> f64 {
        self.rows.iter().map(|row| row.device.share).sum()
    }

    /// How much of the entity `device` is.
    fn weight(&self, device: &Device) -> f64 {
        match self.share() {
            all if self.rows.len() > 1 && all > 0.0 => device.share / all,
            _ => 1.0,
        }
    }

    fn total(&self, form: Form, read: fn(&DeviceRow) -> Option<f64>) -> Option<f64> {
        let weight = |row: &DeviceRow| match form {
            Form::Activity(_) => self.weight(&row.device),
            _ => 1.0,
        };
        let values = self.rows.iter().map(|row| Some(read(row)? * weight(row)));
        values
            .sum::<Option<f64>>()
            .filter(|total| total.is_finite())
    }

    /// The pods' parts of `total`, which never add up to more.
    fn parts_of(&self, form: Form, total: f64) -> Vec<(&str, f64)> {
        let measure = |part: &Part| match form {
            Form::Activity(engine) => part.busy[engine],
            Form::Memory => part.memory,
            Form::Gauge | Form::Counter | Form::Xid => None,
        };
        // The profiling fields are divided as the utilization is.
        let whole = match form {
            Form::Activity(Sm) => self.total(form, |row| row.utilization).unwrap_or(0.0),
            _ => total,
        };
        let whole = whole.max(self.parts.values().filter_map(measure).sum());
        let scale = if whole > 0.0 { total / whole } else { 0.0 };
        let parts = self.parts.iter();
        parts
            .filter_map(|(labels, part)| Some((labels.as_str(), measure(part)? * scale)))
            .collect()
    }
}
