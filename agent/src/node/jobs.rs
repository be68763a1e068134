//! Slurm's jobs, kept after their end for as long as a process or an account needs their names.

use std::collections::{BTreeMap, HashSet};

use crate::model::{Moment, RunningJob, SlurmJob, SlurmReport, Text};

#[derive(Default)]
pub struct Jobs {
    /// `None` until the source has spoken.
    report: Option<SlurmReport>,
    /// By ID, and by SLUID too.
    names: BTreeMap<Text, SlurmJob>,
    /// Since when each job is known to have run, for as long as its GPUs are unknown or have not been entered.
    pub waiting: BTreeMap<Text, Moment>,
}

impl Jobs {
    pub fn observe(&mut self, report: SlurmReport, now: Moment) {
        let mut waited = std::mem::take(&mut self.waiting);
        for running in &report.jobs {
            let id = &running.job.id;
            // After a stall, `now` is still the time before it.
            let first = running.gpus.is_none().then_some(now.max(running.began));
            let since = waited.remove(id).or(first);
            self.waiting.extend(since.map(|it| (id.clone(), it)));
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

    pub fn began(&self, id: &Text) -> Option<Moment> {
        self.running()
            .find(|it| it.job.id == *id)
            .map(|it| it.began)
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
