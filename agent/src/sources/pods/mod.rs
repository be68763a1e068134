//! The sources that name pods: the node's folders, and optionally the API server.

mod api;
mod cgroups;
mod claims;
mod controllers;
mod details;
pub mod logs;
mod metadata;
mod node;
mod objects;
mod operator;
mod settings;
mod watch;

use std::path::PathBuf;

use anyhow::Context as _;

pub use api::{ApiSource, check_api, read_pause};
pub use settings::Settings;

use crate::model::{NameQuery, Names};

/// Answers the node's questions from the log directories and the cgroup tree. It blocks.
pub struct Folders {
    logs: logs::Logs,
    cgroups: cgroups::PodCgroups,
}

impl Folders {
    pub fn new(settings: &Settings) -> Folders {
        Folders {
            logs: logs::Logs::new(&settings.log_root),
            cgroups: cgroups::PodCgroups::new(&settings.sys_root),
        }
    }

    pub fn look_up(&mut self, mut query: NameQuery) -> Names {
        let asked = std::mem::take(&mut query.asked);
        let (mut wanted, listed) = (query.cgroups.clone(), query.holders.clone());
        let (pods, containers) = self.logs.look_up(query);
        // A pod that had finished before the agent started is known to have ended as soon as it has a UID.
        let named = pods.iter().filter(|pod| listed.contains(&pod.name));
        wanted.extend(named.map(|pod| pod.uid.clone()));
        let cgroups = self.cgroups.look_up(&wanted);
        Names {
            asked,
            pods,
            containers,
            cgroups,
        }
    }
}

/// Reads the log directories once, and says what is there.
pub fn check_names(settings: impl Into<Settings>, expects_pods: bool) -> anyhow::Result<String> {
    let log_root = settings.into().log_root;
    let count = |folder: &str| {
        let path: PathBuf = log_root.join(folder);
        let entries = path
            .read_dir()
            .with_context(|| format!("can't read {}", path.display()))?;
        let count = entries.count();
        anyhow::ensure!(
            count > 0 || !expects_pods,
            "{} is empty, though the kubelet lists pods",
            path.display()
        );
        Ok(count)
    };
    Ok(format!(
        "{} pods and {} containers under {}",
        count("pods")?,
        count("containers")?,
        log_root.display()
    ))
}
