//! The file that the prolog writes for a job.

use std::collections::BTreeMap;

use super::gres::{self, Amount, MAX_GPUS, Table};
use crate::model::{
    DeviceId, GpuName, JobGpu, Moment, Part, RunningJob, SlurmJob, Text, Uid, User, name,
};

const NO_TABLE: &str = "the prolog got nothing from `slurmd -G`, so Slurm's GPU numbers are taken for NVML's, and shards for whole GPUs";
const NO_SHARDS: &str =
    "the prolog got no count of shards from `scontrol`, so the job is billed for whole GPUs";

/// The values that aren't empty.
pub struct JobFile(BTreeMap<String, String>);

impl JobFile {
    pub fn parse(text: &str) -> JobFile {
        let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
        let pairs = pairs.filter(|(_, value)| !value.is_empty());
        JobFile(
            pairs
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    /// As yet without its GPUs.
    pub fn job(&self, id: &Text, began: Moment) -> RunningJob {
        let get = |key: &str| self.0.get(key).map(|value| name::cut(value));
        let user = get("UID").and_then(|id| id.parse().ok()).map(|id| User {
            id: Uid(id),
            name: get("USER"),
        });
        RunningJob {
            job: SlurmJob {
                id: id.clone(),
                user,
                account: get("ACCOUNT"),
                partition: get("PARTITION"),
            },
            began,
            sluid: get("SLUID"),
            gpus: None,
        }
    }

    /// The job's GPUs, and what had to be assumed. `None` while the table or the count of shards is awaited.
    pub fn gpus(
        &self,
        table: impl FnOnce() -> Option<Table>,
        shards: impl FnOnce() -> Option<String>,
    ) -> Option<(Vec<JobGpu>, Option<&'static str>)> {
        let list = |key: &str| {
            self.0
                .get(key)
                .into_iter()
                .flat_map(|it| it.split(','))
                .take(MAX_GPUS)
        };
        if list("GPUS").next().is_none() {
            return Some((Vec::new(), None));
        }
        let (Table(table), mut visible) = (table()?, list("VISIBLE"));
        let devices: Vec<(GpuName, u32)> = list("GPUS")
            .map(|number| {
                let listed = match number.parse::<u32>() {
                    Ok(index) if table.is_empty() => Some((GpuName::Index(index), 0)),
                    index => index.ok().and_then(|it| table.get(it as usize).cloned()),
                };
                let (name, shards) = listed.unwrap_or((GpuName::Unknown, 0));
                let uuid = visible
                    .next()
                    .filter(|id| id.starts_with("MIG-") || id.starts_with("GPU-"));
                (
                    uuid.map_or(name, |id| GpuName::Uuid(DeviceId(name::cut(id)))),
                    shards,
                )
            })
            .collect();
        let (amount, doubt) = match devices.iter().any(|(_, shards)| *shards > 0) {
            true => gres::amount(&shards()?)
                .map_or((Amount::WholeGpus, Some(NO_SHARDS)), |it| (it, None)),
            false => (Amount::WholeGpus, table.is_empty().then_some(NO_TABLE)),
        };
        // Shards on several GPUs are taken to be spread evenly.
        let all: f64 = devices.iter().map(|(_, shards)| f64::from(*shards)).sum();
        let percent = self.0.get("MPS").and_then(|it| it.parse::<u8>().ok());
        let gpus = devices.into_iter().map(|(name, shards)| JobGpu {
            name,
            part: match (&amount, percent) {
                (_, Some(percent @ 1..)) => Part::Mps(f64::from(percent) / 100.0),
                (Amount::Shards(count), _) if shards > 0 => Part::Shards(f64::from(*count) / all),
                _ => Part::Whole,
            },
        });
        Some((gpus.collect(), doubt))
    }
}
