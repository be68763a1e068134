//! Who shares a device: the processes in its lists, with their owners.

use super::holders::{Holder, payer};
use super::mps::{self, Candidate};
use super::owners::{OriginId, Owners};
use super::processes::Processes;
use crate::model::{Activity, DriverPid, Moment};

/// Who had a context at a sample. `None` is a process with no known owner.
#[derive(Clone, Default)]
pub struct Sharers {
    pub contexts: Vec<(DriverPid, Option<OriginId>)>,
    pub mps_clients: Vec<(DriverPid, Option<OriginId>)>,
    pub mps_servers: Vec<DriverPid>,
    /// Whether those servers have been seen with clients.
    pub has_served: bool,
    /// The processes that look like servers, and have worked while there was no client.
    loners: Vec<DriverPid>,
}

impl Sharers {
    /// Those in the lists of an activity that was read `at`.
    pub fn find(
        earlier: &Sharers,
        activity: &Activity,
        at: Moment,
        processes: &Processes,
        owners: &Owners,
        holders: &[Holder],
    ) -> Sharers {
        let listed = activity.contexts.as_deref().unwrap_or_default();
        let origin = |pid| {
            processes
                .at(pid, at)
                .map(|(_, it)| payer(it.origin, holders, owners))
        };
        let contexts: Vec<_> = listed
            .iter()
            .map(|context| (context.pid, origin(context.pid)))
            .collect();
        let clients = contexts
            .iter()
            .zip(listed)
            .filter(|(_, context)| context.mps_client);
        let mps_clients: Vec<_> = clients.map(|(client, _)| *client).collect();
        let is_alone = mps_clients.is_empty() && earlier.mps_clients.is_empty();
        let works = |pid: DriverPid| {
            let windows = activity.window.iter();
            let mut samples = windows.flat_map(|window| window.processes.iter().flatten());
            samples.any(|sample| sample.pid == pid && !sample.busy.is_zero())
        };
        let (mut mps_servers, mut candidates) = (Vec::new(), Vec::new());
        for (context, &(pid, origin)) in listed.iter().zip(&contexts) {
            let process = processes.at(pid, at);
            let Some((id, _)) = process.filter(|it| mps::looks_like_server(context, &it.1.name))
            else {
                continue;
            };
            let (owner, was_server) = (owners.key(origin), earlier.mps_servers.contains(&pid));
            let has_served = was_server && earlier.has_served;
            // A pod can run a server for its own clients. Beyond those, a GPU has one: a daemon that holds nothing.
            if mps_clients.iter().any(|it| owners.key(it.1) == owner) {
                mps_servers.push(pid);
            } else if was_server || holders.iter().all(|it| owners.key(it.origin) != owner) {
                candidates.push(Candidate {
                    pid,
                    owner,
                    started: id.started,
                    has_served,
                    has_worked_alone: earlier.loners.contains(&pid)
                        || (is_alone && !has_served && works(pid)),
                });
            }
        }
        let are_new = earlier.mps_clients.is_empty() && !earlier.contexts.is_empty();
        let starts = (mps_clients.iter()).filter_map(|it| Some(processes.at(it.0, at)?.0.started));
        let daemon = mps::daemon(&candidates, starts.min().filter(|_| are_new));
        let chosen = candidates.iter().filter(|it| Some(it.owner) == daemon);
        mps_servers.extend(chosen.map(|it| it.pid));
        let loners = candidates.iter().filter(|it| it.has_worked_alone);
        let has_served = |pid: &DriverPid| {
            !mps_clients.is_empty() || (earlier.has_served && earlier.mps_servers.contains(pid))
        };
        Sharers {
            has_served: mps_servers.iter().any(has_served),
            loners: loners.map(|it| it.pid).collect(),
            contexts,
            mps_clients,
            mps_servers,
        }
    }

    /// Adds those of an earlier sample.
    pub fn join(&mut self, earlier: &Sharers) {
        fn add<T: Copy + Ord>(all: &mut Vec<T>, more: &[T]) {
            all.extend(more);
            all.sort_unstable();
            all.dedup();
        }
        let mut gone_servers = earlier.mps_servers.clone();
        gone_servers
            .retain(|pid| earlier.has_served && !self.contexts.iter().any(|it| it.0 == *pid));
        add(&mut self.contexts, &earlier.contexts);
        add(&mut self.mps_clients, &earlier.mps_clients);
        // An earlier server that is still there, and is a server no longer, pays for itself.
        add(&mut self.mps_servers, &gone_servers);
        self.has_served |= earlier.has_served;
    }
}
