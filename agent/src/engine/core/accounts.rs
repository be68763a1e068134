//! Opens, renames and ends accounts as owners come to devices and leave them.

use super::Core;
use crate::model::{AccountGauges, AccountKey, Coverage, Date, Moment, Owner};
use crate::node::Change;
use crate::{attribute, node};

impl Core {
    pub(super) fn follow(&mut self, changes: Vec<Change>) {
        let now = self.time.now;
        for change in changes {
            match change {
                Change::Opened(key) => self.open(key),
                Change::Named { from, to } => self.rename(from, to),
                Change::Ended(key, occupancy) => {
                    self.write_off(key);
                    if !self.stand_ins.contains(&key) {
                        let gauges = node::final_gauges(&self.node, key, &occupancy, now);
                        self.books
                            .end(key, self.last_date(key, occupancy.active), gauges, now);
                    }
                }
            }
        }
    }

    /// Opens an owner's account, or else a stand-in for it.
    pub(super) fn open(&mut self, key: AccountKey) {
        let Some(device) = self.node.device(key.device).cloned() else {
            return;
        };
        let (mut account, mut owner) = (key, self.node.labels(key.owner).cloned());
        if !self.books.has_room_for(key, owner.as_deref()) {
            let key_of = |owner: &Owner| key.device.account(self.node.key_of(owner));
            let folded = owner.as_ref().map(|owner| owner.folded());
            let stand_in = folded.filter(|it| self.books.has_room_for_stand_in(key_of(it)));
            let stand_in = stand_in.unwrap_or(Owner::Unattributed);
            account = key_of(&stand_in);
            let refusals = self.books.refusals();
            self.books.refuse(key, account, owner.is_some());
            if refusals == 0 && self.books.refusals() > 0 {
                self.effects.warnings.push(format!(
                    "there are {} open accounts, so the new owners of the largest users and namespaces \
                     share one account for each of those. Later cases are only counted",
                    self.books.cap()
                ));
            }
            self.stand_ins.insert(account);
            owner = Some(stand_in.into());
        }
        self.books
            .open(account, &device, owner, self.calendar.time());
        self.books.post(attribute::opening(key, device.share > 0.0));
    }

    /// Moves what an owner gathered while it waited for its names to its account or its stand-in.
    fn rename(&mut self, from: AccountKey, to: AccountKey) {
        let owner = self.node.labels(to.owner).cloned();
        if !self.books.has_room_to_rename(from, to, owner.as_deref()) {
            self.open(to);
        }
        let info = node::info_of(&self.node, to, self.time.now);
        if let Some(device) = self.node.device(to.device) {
            let time = self.calendar.time();
            self.books
                .rename([from, to], device, owner, info.as_ref(), time);
        }
        let waited = self.pending.remove(&from).unwrap_or_default();
        let pending = self.pending.entry(to).or_default();
        pending.nanoseconds += waited.nanoseconds;
        pending.until = pending.until.max(waited.until);
        pending.was_measured |= waited.was_measured;
        self.effects.renamed.push((from, to));
    }

    /// A stand-in whose own owner is on the device goes on as that owner's account.
    pub(super) fn end_unneeded_stand_ins(&mut self) {
        let (needed, now) = (self.books.stand_ins(), self.time.now);
        for key in Vec::from_iter(self.stand_ins.extract_if(.., |it| !needed.contains(it))) {
            if self.node.occupancy(key).is_none() {
                self.books
                    .end(key, self.last_date(key, now), AccountGauges::default(), now);
            }
        }
    }

    /// Closes the record of every open account, at the end of the run.
    pub(super) fn close_accounts(&mut self) {
        let now = self.time.now;
        for (key, tenure) in Vec::from_iter(self.node.tenures(now)) {
            // The last sample was taken just now, where the GPU answers.
            let was_measured = self.pending.get(&key).is_some_and(|it| it.was_measured);
            if tenure.coverage != Coverage::Measured || !was_measured {
                self.write_off(key);
            }
        }
        for key in self.books.open_keys() {
            let present = self
                .node
                .occupancy(key)
                .filter(|_| !self.stand_ins.contains(&key));
            let end = self.last_date(key, present.map_or(now, |it| it.active));
            self.books
                .cut(key, node::info_of(&self.node, key, now).as_ref(), end, end);
        }
    }

    /// Where an account's last record ends, if its owner was last there at `active`.
    fn last_date(&self, key: AccountKey, active: Moment) -> Date {
        let time = self.calendar.time();
        let ago = time.now.since(if key.owner.is_real() {
            active
        } else {
            time.now
        });
        time.wall.checked_sub(ago).unwrap_or(time.wall).into()
    }
}
