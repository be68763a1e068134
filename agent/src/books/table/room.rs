//! Who gets an account when the table is at its cap.

use std::collections::BTreeSet;

use super::Books;
use crate::model::{AccountKey, Owner};

/// A tenant is small while it has less than this part of the cap.
const SMALL_TENANT: usize = 48;
/// Past the cap, small tenants have this part of it as further room, and stand-ins twice as much.
const RESERVE: usize = 32;

impl Books {
    /// Ended accounts don't count, as they make room. `owner` is `None` until its names have come.
    pub fn has_room_for(&self, key: AccountKey, owner: Option<&Owner>) -> bool {
        self.has_room_among(self.open_accounts(), key, owner)
    }

    /// The same for an owner who gives up the account in which it waited for its names.
    pub fn has_room_to_rename(
        &self,
        from: AccountKey,
        to: AccountKey,
        owner: Option<&Owner>,
    ) -> bool {
        let others = self.open_accounts() - usize::from(self.accounts.contains_key(&from));
        self.has_room_among(others, to, owner)
    }

    fn has_room_among(&self, open: usize, key: AccountKey, owner: Option<&Owner>) -> bool {
        let cap = self.settings.max_accounts;
        let is_small = |owner: &Owner| {
            let open = self.accounts.values().filter(|it| it.ending.is_none());
            let owners = open.filter_map(|account| account.owner.as_ref());
            let mut own = owners.filter(|other| other.tenant() == owner.tenant());
            own.nth(cap / SMALL_TENANT).is_none()
        };
        open < cap
            || !key.owner.is_real()
            || self.accounts.contains_key(&key)
            || (open < cap + cap / RESERVE && owner.is_none_or(is_small))
    }

    pub fn has_room_for_stand_in(&self, key: AccountKey) -> bool {
        let cap = self.settings.max_accounts;
        self.accounts.contains_key(&key) || self.open_accounts() < cap + 2 * cap / RESERVE
    }

    fn open_accounts(&self) -> usize {
        self.accounts.len() - self.ended.len()
    }

    /// Forgets the account that ended first, if the table is full. Its last record has been made.
    pub(super) fn make_room(&mut self) {
        while self.accounts.len() >= self.settings.max_accounts
            && let Some((_, key)) = self.ended.pop_first()
        {
            let ending = self.accounts.remove(&key).and_then(|it| it.ending);
            self.evictions += u64::from(ending.is_some_and(|it| !it.has_delivered_counters));
        }
    }

    /// Sends an owner's postings to `stand_in`. An owner is counted once its names have come.
    pub fn refuse(&mut self, key: AccountKey, stand_in: AccountKey, is_named: bool) {
        if key != stand_in {
            let is_new = self.refused.insert(key, stand_in).is_none();
            self.refusals += u64::from(is_new && is_named);
        }
    }

    pub fn is_refused(&self, key: AccountKey) -> bool {
        self.refused.contains_key(&key)
    }

    pub fn cap(&self) -> usize {
        self.settings.max_accounts
    }

    pub fn refusals(&self) -> u64 {
        self.refusals
    }

    /// The accounts that must stay open whether or not their owners are there, because they take refused owners' postings.
    pub fn stand_ins(&self) -> BTreeSet<AccountKey> {
        self.refused.values().copied().collect()
    }

    /// The refused owners for whom there is room now.
    pub fn admissible(&self) -> Vec<AccountKey> {
        let room = (self.settings.max_accounts).saturating_sub(self.open_accounts());
        self.refused.keys().take(room).copied().collect()
    }
}
