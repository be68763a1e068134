//! What the rules hand to the books.

use super::{Attribution, Figure};

/// Names a device for as long as its labels stay the same. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceKey(pub u64);

/// Names an owner. An owner that waits for its labels has a key that is never reused, and then one that follows from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnerKey(pub u64);

impl OwnerKey {
    pub const UNATTRIBUTED: OwnerKey = OwnerKey(0);
    pub const IDLE: OwnerKey = OwnerKey(1);

    /// Whether this is someone. The other two have accounts for as long as their device lasts.
    pub fn is_real(self) -> bool {
        self > Self::IDLE
    }
}

/// One owner on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccountKey {
    pub device: DeviceKey,
    pub owner: OwnerKey,
}

impl DeviceKey {
    pub fn account(self, owner: OwnerKey) -> AccountKey {
        AccountKey {
            device: self,
            owner,
        }
    }

    /// The keys that accounts on this device can have.
    pub fn accounts(self) -> std::ops::RangeInclusive<AccountKey> {
        self.account(OwnerKey(0))..=self.account(OwnerKey(u64::MAX))
    }
}

/// An amount for an account. An amount of 0 counts too: it says that the figure is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Posting {
    pub account: AccountKey,
    pub figure: Figure,
    pub amount: u64,
    pub attribution: Attribution,
    /// Whether a process sample names this owner.
    pub is_sampled: bool,
}

impl Posting {
    pub fn measured(account: AccountKey, figure: Figure, amount: u64) -> Posting {
        Posting {
            account,
            figure,
            amount,
            attribution: Attribution::Measured,
            is_sampled: false,
        }
    }
}

/// A device's own figure for one sample, and the postings that must add up to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Division {
    pub device: DeviceKey,
    pub figure: Figure,
    pub total: u64,
    pub postings: Vec<Posting>,
}
