//! The processes that have been reported, so that reports come once and in order. No I/O.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use gpuledger_common::MAX_PROCESSES;

use crate::model::{Cgroup, DeviceNode, MAX_NODES, Moment, Pid, ProcessId, ProcessReport, Text};

/// How long NVML may still name a process after its exit.
const REMEMBERED: Duration = Duration::from_secs(15);
/// The most exits that are remembered. Past it, the oldest go early.
const MAX_EXITS: usize = 65_536;
/// The most threads by which one process can be known. The driver's client is made by one of the first.
const MAX_THREADS: usize = 32;

struct Tracked {
    started: Moment,
    host_pid: Option<Pid>,
    /// Sorted.
    nodes: Vec<DeviceNode>,
    /// It stays set, as the probes report only the first open of a node.
    has_held_vfio: bool,
    /// Its keys in `by_thread`.
    threads: Vec<Pid>,
}

#[derive(Default)]
pub struct Table {
    live: HashMap<Pid, Tracked>,
    /// The start time of the last process that exited with each PID.
    exited: HashMap<Pid, Moment>,
    /// Oldest first, with the process's PID in the initial namespace and its threads.
    exits: VecDeque<(Moment, ProcessId, Option<Pid>, Vec<Pid>)>,
    by_host_pid: HashMap<Pid, ProcessId>,
    by_thread: HashMap<Pid, ProcessId>,
    /// Processes and nodes that there was no room for.
    pub refused: u64,
    /// Set when a process lets go of a vfio node, which it may have handed on.
    pub vfio_released: bool,
}

fn is_vfio(node: &DeviceNode) -> bool {
    matches!(node, DeviceNode::Vfio(_))
}

impl Table {
    fn entry(&mut self, process: ProcessId) -> Option<&mut Tracked> {
        let tracked = self.live.get_mut(&process.pid);
        tracked.filter(|tracked| tracked.started == process.started)
    }

    /// The live process with this PID.
    pub fn with_pid(&self, pid: Pid) -> Option<ProcessId> {
        let started = self.live.get(&pid)?.started;
        Some(ProcessId { pid, started })
    }

    pub fn contains(&self, process: ProcessId) -> bool {
        self.with_pid(process.pid) == Some(process)
    }

    /// Whether this process is known to have ended, so that news of it is stale.
    pub fn has_ended(&self, process: ProcessId) -> bool {
        let exited = self.exited.get(&process.pid);
        let successor = self.with_pid(process.pid);
        exited.is_some_and(|started| *started >= process.started)
            || successor.is_some_and(|successor| successor.started > process.started)
    }

    pub fn exited_lately(&self, pid: Pid) -> bool {
        self.exited.contains_key(&pid)
    }

    pub fn local_pid(&self, host_pid: Pid) -> Option<Pid> {
        Some(self.by_host_pid.get(&host_pid)?.pid)
    }

    /// The process of a thread, which may have ended long before it.
    pub fn with_thread(&self, thread: Pid) -> Option<ProcessId> {
        self.by_thread.get(&thread).copied()
    }

    pub fn add_thread(&mut self, process: ProcessId, thread: Pid) {
        if let Some(tracked) = self.entry(process)
            && thread != process.pid
            && !tracked.threads.contains(&thread)
            && tracked.threads.len() < MAX_THREADS
        {
            tracked.threads.push(thread);
            self.by_thread.insert(thread, process);
        }
    }

    pub fn processes(&self) -> Vec<ProcessId> {
        self.matching(|_| true)
    }

    pub fn vfio_users(&self) -> Vec<ProcessId> {
        self.matching(|tracked| tracked.has_held_vfio)
    }

    fn matching(&self, wanted: impl Fn(&Tracked) -> bool) -> Vec<ProcessId> {
        let chosen = self.live.iter().filter(|(_, tracked)| wanted(tracked));
        let ids = chosen.map(|(&pid, &Tracked { started, .. })| ProcessId { pid, started });
        ids.collect()
    }

    /// Enters a process, or gives it a new name and owner. False if it is stale or has no room.
    pub fn see(
        &mut self,
        process: ProcessId,
        name: Text,
        cgroup: Cgroup,
        reports: &mut Vec<ProcessReport>,
    ) -> bool {
        if self.has_ended(process) {
            return false;
        }
        if let Some(earlier) = self.with_pid(process.pid).filter(|id| *id != process) {
            self.exit(earlier, process.started, reports);
        }
        if !self.contains(process) {
            if self.live.len() >= MAX_PROCESSES as usize {
                self.refused += 1;
                return false;
            }
            let tracked = Tracked {
                started: process.started,
                host_pid: None,
                nodes: Vec::new(),
                has_held_vfio: false,
                threads: Vec::new(),
            };
            self.live.insert(process.pid, tracked);
        }
        reports.push(ProcessReport::Seen {
            process,
            name,
            cgroup,
        });
        true
    }

    pub fn set_host_pid(&mut self, process: ProcessId, host_pid: Pid) {
        if let Some(tracked) = self.entry(process) {
            tracked.host_pid = Some(host_pid);
            self.by_host_pid.insert(host_pid, process);
        }
    }

    pub fn open(&mut self, process: ProcessId, node: DeviceNode, reports: &mut Vec<ProcessReport>) {
        let Some(tracked) = self.entry(process) else {
            return;
        };
        let Err(place) = tracked.nodes.binary_search(&node) else {
            return;
        };
        if tracked.nodes.len() >= MAX_NODES {
            self.refused += 1;
            return;
        }
        tracked.nodes.insert(place, node);
        tracked.has_held_vfio |= is_vfio(&node);
        reports.push(ProcessReport::Opened { process, node });
    }

    pub fn holds_exactly(&self, process: ProcessId, nodes: &[DeviceNode]) -> bool {
        let tracked = self.live.get(&process.pid);
        tracked.is_some_and(|tracked| tracked.nodes.iter().eq(nodes.iter().take(MAX_NODES)))
    }

    /// `nodes`, which is sorted, is all that the process holds.
    pub fn hold(
        &mut self,
        process: ProcessId,
        mut nodes: Vec<DeviceNode>,
        reports: &mut Vec<ProcessReport>,
    ) {
        let Some(tracked) = self.entry(process) else {
            return;
        };
        let excess = nodes.len().saturating_sub(MAX_NODES);
        nodes.truncate(MAX_NODES);
        let before = std::mem::replace(&mut tracked.nodes, nodes.clone());
        tracked.has_held_vfio |= nodes.iter().any(is_vfio);
        self.vfio_released |= before
            .iter()
            .any(|old| is_vfio(old) && !nodes.contains(old));
        self.refused += excess as u64;
        reports.push(ProcessReport::Holds { process, nodes });
    }

    pub fn exit(&mut self, process: ProcessId, at: Moment, reports: &mut Vec<ProcessReport>) {
        let Some(tracked) = self.entry(process) else {
            return;
        };
        let (host_pid, threads) = (tracked.host_pid, std::mem::take(&mut tracked.threads));
        self.vfio_released |= tracked.nodes.iter().any(is_vfio);
        self.live.remove(&process.pid);
        self.exited.insert(process.pid, process.started);
        self.exits.push_back((at, process, host_pid, threads));
        reports.push(ProcessReport::Exited { process, at });
    }

    /// Forgets the exits that NVML can no longer name.
    pub fn expire(&mut self, now: Moment) {
        while let Some(&(at, ..)) = self.exits.front()
            && (now.since(at) > REMEMBERED || self.exits.len() > MAX_EXITS)
            && let Some((_, process, host_pid, threads)) = self.exits.pop_front()
        {
            for thread in threads {
                if self.by_thread.get(&thread) == Some(&process) {
                    self.by_thread.remove(&thread);
                }
            }
            if self.exited.get(&process.pid) == Some(&process.started) {
                self.exited.remove(&process.pid);
            }
            if let Some(host_pid) = host_pid
                && self.by_host_pid.get(&host_pid) == Some(&process)
            {
                self.by_host_pid.remove(&host_pid);
            }
        }
        // Give back what a burst took, and keep room for the usual comings and goings.
        let room = |len: usize| (len * 4).max(64);
        self.live.shrink_to(room(self.live.len()));
        self.exited.shrink_to(room(self.exited.len()));
        self.exits.shrink_to(room(self.exits.len()));
        self.by_host_pid.shrink_to(room(self.by_host_pid.len()));
        self.by_thread.shrink_to(room(self.by_thread.len()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    fn id(pid: u32, started: u64) -> ProcessId {
        ProcessId {
            pid: Pid(pid),
            started: at(started),
        }
    }

    fn see(table: &mut Table, process: ProcessId) -> Vec<ProcessReport> {
        let mut reports = Vec::new();
        table.see(
            process,
            "job".into(),
            crate::model::Scope::Host.into(),
            &mut reports,
        );
        reports
    }

    #[test]
    fn a_reused_pid_ends_its_earlier_process_first() {
        let mut table = Table::default();
        see(&mut table, id(7, 1));
        let reports = see(&mut table, id(7, 5));
        let exit = ProcessReport::Exited {
            process: id(7, 1),
            at: at(5),
        };
        assert_eq!(reports[0], exit);
        assert!(matches!(reports[1], ProcessReport::Seen { process, .. } if process == id(7, 5)));
    }

    #[test]
    fn a_late_scan_revives_nobody() {
        let mut table = Table::default();
        see(&mut table, id(7, 1));
        table.exit(id(7, 1), at(2), &mut Vec::new());
        assert_eq!(see(&mut table, id(7, 1)), []);
        see(&mut table, id(8, 5));
        assert_eq!(see(&mut table, id(8, 1)), []);
        assert_eq!(table.processes(), [id(8, 5)]);
    }

    #[test]
    fn a_host_pid_and_a_thread_outlast_their_process_by_fifteen_seconds() {
        let mut table = Table::default();
        see(&mut table, id(7, 1));
        table.set_host_pid(id(7, 1), Pid(700));
        table.add_thread(id(7, 1), Pid(8));
        table.exit(id(7, 1), at(2), &mut Vec::new());
        table.expire(at(17));
        assert_eq!(table.local_pid(Pid(700)), Some(Pid(7)));
        assert_eq!(table.with_thread(Pid(8)), Some(id(7, 1)));
        table.expire(at(18));
        assert_eq!(table.with_thread(Pid(8)), None);
        assert_eq!(table.local_pid(Pid(700)), None);
        assert!(!table.exited_lately(Pid(7)));
    }

    #[test]
    fn processes_past_the_cap_are_counted_and_not_reported() {
        let mut table = Table::default();
        for pid in 0..MAX_PROCESSES {
            assert_eq!(see(&mut table, id(pid, 1)).len(), 1);
        }
        assert_eq!(see(&mut table, id(MAX_PROCESSES, 1)), []);
        assert_eq!(table.refused, 1);
    }
}
