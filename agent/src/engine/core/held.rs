//! Posts held time as it passes, and cuts the records at each boundary on the way.

use std::collections::BTreeMap;

use super::Core;
use crate::books::Cut;
use crate::model::{AccountKey, Coverage, DeviceKey, Figure, Moment, Posting, Time, nanos};
use crate::{attribute, node};

/// The most that each account may hold. An account that is not in it holds nothing.
pub type Limits = BTreeMap<AccountKey, f64>;

impl Core {
    pub(super) fn advance(&mut self, time: Time, limits: Option<&Limits>) {
        for Cut { end, next } in self.calendar.advance(time, self.books.accounts()) {
            self.accrue(end.now, limits);
            for key in self.books.open_keys() {
                let info = node::info_of(&self.node, key, end.now);
                self.books.cut(key, info.as_ref(), end.wall.into(), next);
            }
            self.effects.records.extend(self.books.take_records());
            self.effects
                .records
                .extend(self.gpus.records(end.wall.into()));
            self.gpus.restart(end.wall.into(), next);
        }
        self.accrue(time.now, limits);
        self.time.wall = time.wall;
    }

    /// Posts the time up to `now`, by the facts as they stood during it.
    fn accrue(&mut self, now: Moment, limits: Option<&Limits>) {
        let elapsed = now.since(self.time.now);
        self.time.now = self.time.now + elapsed;
        let mut held: BTreeMap<DeviceKey, u64> = BTreeMap::new();
        for (key, mut tenure) in self.node.tenures(self.time.now) {
            if let Some(limits) = limits {
                tenure.share = tenure.share.min(limits.get(&key).copied().unwrap_or(0.0));
            }
            *held.entry(key.device).or_default() += attribute::share_of(elapsed, tenure.share);
            let pending = self.pending.entry(key).or_default();
            let (postings, left) = attribute::accrue(key, tenure, elapsed, pending.nanoseconds);
            pending.nanoseconds = left;
            if tenure.share > 0.0 {
                pending.until = self.time.now;
            }
            self.books.post(postings);
        }
        // Until the allocators have been asked, nothing can be called unallocated.
        if self.node.has_asked_allocators() {
            let mut by_gpu: BTreeMap<DeviceKey, u64> = BTreeMap::new();
            for (device, held) in held {
                *by_gpu.entry(self.node.gpu_of(device)).or_default() += held;
            }
            self.gpus
                .pass(nanos(elapsed), &by_gpu, self.node.has_unresolved());
        }
    }

    /// Posts the time for which a job held a device while the prolog was still finding out which.
    /// It reaches back no further than the GPU's open record, because a closed one has called its time unallocated.
    pub(super) fn catch_up(&mut self, key: AccountKey, since: Moment) {
        let (time, gpu) = (self.calendar.time(), self.node.gpu_of(key.device));
        let tenure = self.node.tenures(time.now).find(|it| it.0 == key);
        let Some(((_, tenure), start)) = tenure.zip(self.gpus.start(gpu)) else {
            return;
        };
        let open = time.wall.duration_since(start.into()).unwrap_or_default();
        let span = time.now.since(since).min(open);
        let held = attribute::share_of(span, tenure.share);
        let began = Time {
            now: time.now.back(span),
            wall: time.wall - span,
        };
        self.books.backdate(key, began);
        self.books
            .post([Posting::measured(key, Figure::Held, held)]);
        self.gpus.allocate(gpu, held);
        if tenure.coverage != Coverage::Measured {
            self.pending.entry(key).or_default().nanoseconds += held;
        }
    }

    /// No window can cover an account's pending time any more, so it was unmeasured.
    pub(super) fn write_off(&mut self, key: AccountKey) {
        let pending = self.pending.remove(&key).filter(|it| it.nanoseconds > 0);
        self.books
            .post(pending.map(|it| Posting::measured(key, Figure::Unmeasured, it.nanoseconds)));
    }
}
