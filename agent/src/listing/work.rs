//! What an owner has lately done on a device, and when it last did anything.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{AccountKey, ByEngine, Effects, Idle, Moment, Worked, nanos};
use crate::node::{DeviceState, Node};

/// A shorter pause is part of the work.
const IDLE_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct RecentWork(BTreeMap<AccountKey, Work>);

#[derive(Default)]
struct Work {
    /// The end of the last window in which the owner worked.
    last: Option<Moment>,
    /// The owner's time in the windows that the node still has.
    recent: Vec<Worked>,
}

impl RecentWork {
    pub fn follow(&mut self, node: &Node, effects: &mut Effects) {
        for worked in effects.work.drain(..) {
            let (key, end) = (worked.account, Some(worked.end));
            let first = node
                .devices
                .states
                .get(&key.device)
                .and_then(|it| it.windows.first());
            let work = self.0.entry(key).or_default();
            work.recent
                .retain(|it| first.is_some_and(|first| it.end >= first.end));
            work.recent.push(worked);
            work.last = end;
            // The work of a job inside a pod keeps the pod's allocation from being idle.
            let pod = |key| node.occupancy(key)?.owner.as_ref()?.pod()?.name.as_ref();
            if pod(key).is_some()
                && node
                    .occupancy(key)
                    .is_some_and(|it| it.allocation.is_none())
            {
                let others = node.occupancies_on(key.device);
                for (holder, _) in
                    others.filter(|it| it.1.allocation.is_some() && pod(*it.0) == pod(key))
                {
                    self.0.entry(*holder).or_default().last = end;
                }
            }
        }
        for (from, to) in effects.renamed.drain(..) {
            if let Some(waited) = self.0.remove(&from) {
                let work = self.0.entry(to).or_default();
                work.last = work.last.max(waited.last);
                work.recent.extend(waited.recent);
            }
        }
    }

    pub fn forget_absent(&mut self, node: &Node) {
        self.0.retain(|key, _| node.occupancy(*key).is_some());
    }

    /// An owner's part of each engine's time in the device's windows.
    pub(super) fn utilization(
        &self,
        key: AccountKey,
        state: &DeviceState,
    ) -> ByEngine<Option<f64>> {
        let capacity = nanos(state.covered()) as f64 * state.device.capacity();
        ByEngine::from_fn(|engine| {
            let first = state.windows.first().filter(|_| capacity > 0.0)?;
            let parts = self.0.get(&key).into_iter().flat_map(|it| &it.recent);
            let parts = parts.filter(|it| it.end >= first.end && it.engine == engine);
            Some((parts.fold(0.0, |sum, it| sum + it.amount as f64) / capacity).min(1.0))
        })
    }

    /// `None` if the owner, who came at `since`, is at work. Time in which the device was not measured never counts as idle.
    pub(super) fn idle(&self, key: AccountKey, since: Moment, state: &DeviceState) -> Option<Idle> {
        let end = state.windows.last()?.end;
        let last = self.0.get(&key).and_then(|it| it.last);
        match last.filter(|last| *last >= state.measured_since.max(since.back(state.grace()))) {
            Some(last) => (end.since(last) >= IDLE_AFTER).then(|| Idle::For(end.since(last))),
            None => {
                let watched = end.since(since.max(state.measured_since));
                Some(Idle::AtLeast(watched.max(state.covered())))
            }
        }
    }
}
