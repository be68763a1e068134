//! Slurm's jobs, kept after their end for as long as a process or an account needs their names.

use std::collections::{BTreeMap, HashSet};

use crate::model::{RunningJob, SlurmJob, SlurmReport, Text};

#[derive(Default)]
pub struct Jobs {
    /// `None` until the source has spoken.
    report: Option<SlurmReport>,
    /// By ID, and by SLUID too.
    names: BTreeMap<Text, SlurmJob>,
}

impl Jobs {
    pub fn observe(&mut self, report: SlurmReport) {
        for running in &report.jobs {
            for key in running.sluid.iter().chain([&running.job.id]) {
                self.names.insert(key.clone(), running.job.clone());
            }
        }
        self.report = Some(report);
    }

    pub fn has_reported(&self) -> bool {
        self.report.is_some()
    }

    /// Whether the prolog's folder can be read. `None` where there is none.
    pub fn is_up(&self) -> Option<bool> {
        self.report.as_ref()?.is_up
    }

    pub fn running(&self) -> impl Iterator<Item = &RunningJob> {
        self.report.iter().flat_map(|report| &report.jobs)
    }

    /// By what its cgroup calls it.
    pub fn named(&self, key: &str) -> Option<&SlurmJob> {
        self.names.get(key)
    }

    pub fn forget(&mut self, needed: &HashSet<&Text>) {
        let running = self.report.iter().flat_map(|report| &report.jobs);
        let running: HashSet<&Text> = running.map(|it| &it.job.id).collect();
        self.names
            .retain(|key, job| needed.contains(key) || running.contains(&job.id));
    }
}
