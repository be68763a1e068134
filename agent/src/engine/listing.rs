//! Who has each device now, and what can't be told. Looking changes no figure in the books.

use std::time::Duration;

use tokio::time::timeout;

use super::Engine;
use super::core::Observation;
use crate::model::{Condition, Listing, Presence, Source};
use crate::system::clock::time;
use crate::text::columns::device_name;
use crate::text::timestamp;
use crate::{listing, node};

/// How long a listing waits for procfs.
const RECHECK: Duration = Duration::from_millis(300);

impl Engine {
    /// Finds the device nodes that have been closed. The probes see only opens and exits.
    pub async fn recheck_holders(&mut self) {
        let recheck = async {
            self.finish_drain().await;
            self.tracker.recheck_holders();
            self.tracker.begin_drain(Vec::new());
            self.finish_drain().await;
        };
        timeout(RECHECK, recheck).await.ok();
    }

    pub fn listing(&mut self) -> Listing {
        self.observe(Observation::Tick);
        let (node, time, tracker) = (self.core.node(), time(), self.tracker.health());
        let mut rows = listing::process_rows(node, time.now);
        // This program's own worker holds the devices only to look at them.
        rows.retain(|row| {
            row.presence != Presence::Open
                || row.pid.is_none_or(|pid| !self.tracker.is_own_child(pid))
        });
        let sources = node::sources(node);
        let down = |source| sources.contains(&(source, false));
        let has_unresolved = !node::unresolved(node).is_empty();
        let knows_allocations = !(down(Source::Kubelet) || down(Source::Slurm) || has_unresolved);
        let (devices, owners) =
            listing::listing(node, &self.work, rows, knows_allocations, time.now);

        let silent = (devices.iter())
            .filter(|it| it.condition == Condition::Silent && it.device.parent.is_none())
            .map(|it| device_name(&it.device));
        let mut missing: Vec<_> = silent
            .map(|name| format!("GPU {name} doesn't answer: its use is missing."))
            .collect();
        let hidden = hidden_sentence(tracker.hidden_processes);
        let sentences = [
            (
                down(Source::Nvml),
                "No driver answers: use and memory are missing.",
            ),
            (
                !tracker.is_up,
                "Processes can't be seen: owners are missing.",
            ),
            (
                down(Source::Kubelet),
                "No kubelet answers: allocations and their states are missing.",
            ),
            (
                down(Source::KubeApi),
                "No API server answers: annotations and claims are missing.",
            ),
            (
                down(Source::Slurm),
                "The prolog's files can't be read: Slurm's allocations are missing.",
            ),
            (
                has_unresolved,
                "An allocation names no known device, so no device is called free.",
            ),
            (tracker.hidden_processes > 0, &hidden),
            (!self.is_warm(), "Not every source has answered yet."),
        ];
        missing.extend(sentences.iter().filter(|it| it.0).map(|it| it.1.to_owned()));
        Listing {
            time: timestamp(time.wall),
            node: self.core.name.clone(),
            devices,
            owners,
            missing,
            is_warm: self.is_warm(),
            pause: self.pauses.current(time.now),
            has_driver: !down(Source::Nvml),
            tracker: tracker.mode.name().into(),
        }
    }
}

fn hidden_sentence(hidden: usize) -> String {
    let wanted = match rustix::process::geteuid().is_root() {
        true => "more privilege",
        false => "root",
    };
    let noun = if hidden == 1 { "process" } else { "processes" };
    format!("Without {wanted}, {hidden} {noun} can't be checked for open devices.")
}
