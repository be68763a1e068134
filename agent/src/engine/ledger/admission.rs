//! Opens accounts, and finds a stand-in for each owner that the books have no room for.

use super::Ledger;
use crate::model::AccountKey;
use crate::{attribute, node};

impl Ledger {
    pub(super) fn open(&mut self, key: AccountKey) {
        let Some(device) = self.node.device(key.device).cloned() else {
            return;
        };
        let mut account = key;
        let owner = self.node.labels(key.owner);
        if !self.books.has_room_for(key, owner.map(|it| &**it)) {
            let is_named = owner.is_some();
            account = self.node.stand_in(key, true, self.time.now);
            if !self.books.has_room_for_stand_in(account) {
                account = self.node.stand_in(key, false, self.time.now);
            }
            self.books.refuse(key, account, is_named);
        }
        let owner = self.node.labels(account.owner).cloned();
        self.books
            .open(account, &device, owner, self.calendar.time());
        self.books.post(attribute::opening(key, device.share > 0.0));
    }

    /// Moves what an owner gathered while it waited for its names to its account or its stand-in.
    pub(super) fn rename(&mut self, from: AccountKey, to: AccountKey) {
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
    }
}
