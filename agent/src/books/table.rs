//! The table of accounts and devices.

mod room;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::account::{Account, Ending};
use super::device::DeviceTotals;
use crate::model::{
    AccountGauges, AccountKey, AgentRow, Attribution, Date, Device, DeviceGauges, DeviceKey,
    DeviceRow, Division, Figure, Info, Moment, Owner, OwnerKey, Posting, Receipt, Record, Sensors,
    Serial, Snapshot, Text, Time, Totals, UnresolvedRow, record_labels,
};

/// The least time that the memory peak covers.
const PEAK_SPAN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Settings {
    pub node: Text,
    pub interval: Duration,
    pub linger: Duration,
    /// Whether an ended account must be acknowledged before it is forgotten.
    pub awaits_receipts: bool,
    /// Open and lingering. Small tenants and stand-ins have a little more room: see [`Books::has_room_for`].
    pub max_accounts: usize,
}

pub struct Books {
    settings: Settings,
    serials: u64,
    devices: BTreeMap<DeviceKey, DeviceTotals>,
    accounts: BTreeMap<AccountKey, Account>,
    /// The lingering accounts, by when they ended.
    ended: BTreeSet<(Moment, AccountKey)>,
    /// The owners for whom there was no room, each with the stand-in that takes its postings.
    refused: BTreeMap<AccountKey, AccountKey>,
    refusals: u64,
    /// The ended accounts that made room before a sink had their last counters.
    evictions: u64,
    /// Readings that were dropped as garbage, or didn't balance.
    rejected: u64,
    /// Closed, and not yet taken.
    records: Vec<Record>,
    /// Each with when its count was last above 0.
    unresolved: BTreeMap<(Arc<Owner>, Text), (UnresolvedRow, Moment)>,
}

impl Books {
    pub fn new(settings: Settings) -> Books {
        Books {
            settings,
            serials: 0,
            devices: BTreeMap::new(),
            accounts: BTreeMap::new(),
            ended: BTreeSet::new(),
            refused: BTreeMap::new(),
            evictions: 0,
            refusals: 0,
            rejected: 0,
            records: Vec::new(),
            unresolved: BTreeMap::new(),
        }
    }

    fn serial(serials: &mut u64) -> Serial {
        *serials += 1;
        Serial(*serials)
    }

    fn device(&mut self, key: DeviceKey) -> &mut DeviceTotals {
        self.devices
            .entry(key)
            .or_insert_with(|| DeviceTotals::new(Self::serial(&mut self.serials)))
    }

    /// Opens or reopens an account. `owner` is `None` until its names have come.
    pub fn open(
        &mut self,
        key: AccountKey,
        device: &Arc<Device>,
        owner: Option<Arc<Owner>>,
        time: Time,
    ) {
        self.refused.remove(&key);
        if let Some(account) = self.accounts.get_mut(&key) {
            if let Some(ending) = account.ending {
                self.ended.remove(&(ending.at, key));
                account.reopen(time.wall.into());
            }
            return;
        }
        self.make_room();
        let account = Account::new(Self::serial(&mut self.serials), device.clone(), owner, time);
        self.accounts.insert(key, account);
    }

    /// Moves what an owner gathered while it waited for its names to its real account.
    pub fn rename(
        &mut self,
        [from, to]: [AccountKey; 2],
        device: &Arc<Device>,
        owner: Option<Arc<Owner>>,
        info: Option<&Info>,
        time: Time,
    ) {
        self.refused.remove(&from);
        match self.accounts.remove(&from) {
            Some(mut account) if !self.accounts.contains_key(&to) && !self.is_refused(to) => {
                let waited = account
                    .name(Self::serial(&mut self.serials), owner)
                    .into_iter();
                let node = &self.settings.node;
                self.records
                    .extend(waited.filter_map(|record| account.labelled(record, node, info)));
                self.accounts.insert(to, account);
            }
            waiting => {
                if !self.is_refused(to) {
                    self.open(to, device, owner, time);
                }
                if let Some((waiting, account)) = waiting.zip(self.account(to)) {
                    account.absorb(waiting, time.now);
                }
            }
        }
    }

    fn account(&mut self, key: AccountKey) -> Option<&mut Account> {
        self.accounts
            .get_mut(self.refused.get(&key).unwrap_or(&key))
    }

    pub fn post(&mut self, postings: impl IntoIterator<Item = Posting>) {
        for Posting {
            account,
            figure,
            amount,
            attribution,
            ..
        } in postings
        {
            if let Some(account) = self.account(account) {
                account.add(figure, amount);
                if (figure, attribution) == (Figure::Busy, Attribution::Apportioned) {
                    account.add(Figure::Apportioned, amount);
                }
            }
        }
    }

    /// Books a device's own figure with its postings. If they don't add up to it, or name an account
    /// that isn't open, all of it is `unattributed` and the division counts as rejected.
    pub fn post_division(&mut self, division: &Division) {
        let &Division {
            device,
            figure,
            total,
            ref postings,
        } = division;
        let totals = self.device(device);
        totals.totals.add(figure, total);
        if let Some(engine) = figure.engine() {
            totals.period.work[engine] = totals.period.work[engine].saturating_add(total);
        }
        let mut is_open = |key: AccountKey| {
            self.account(key)
                .is_some_and(|account| account.ending.is_none())
        };
        let bookable = postings
            .iter()
            .filter(|it| it.amount != 0 && it.figure == figure && is_open(it.account));
        let sum = |postings: &mut dyn Iterator<Item = &Posting>| {
            postings.map(|it| u128::from(it.amount)).sum::<u128>()
        };
        if [sum(&mut { bookable }), sum(&mut postings.iter())] == [u128::from(total); 2] {
            self.post(postings.iter().copied());
            if figure.engine().is_some() {
                self.note_attribution(postings);
            }
        } else {
            self.reject(1);
            self.post([Posting::measured(
                device.account(OwnerKey::UNATTRIBUTED),
                figure,
                total,
            )]);
        }
    }

    fn note_attribution(&mut self, postings: &[Posting]) {
        // Once process samples explain the work again, an owner who has none is known to be idle.
        let is_sampled = postings.iter().any(|it| it.is_sampled);
        for posting in postings.iter().filter(|_| is_sampled) {
            self.account(posting.account)
                .into_iter()
                .for_each(|it| it.is_apportioned = false);
        }
        for posting in postings {
            let is_apportioned = posting.attribution == Attribution::Apportioned;
            if let Some(account) = self
                .account(posting.account)
                .filter(|_| posting.amount > 0 || is_apportioned)
            {
                account.is_apportioned = is_apportioned;
            }
        }
    }

    /// Notes that a device's windows have covered so much more time.
    pub fn note_window(&mut self, device: DeviceKey, length: Duration) {
        self.device(device).length += length;
    }

    pub fn note_memory(&mut self, key: AccountKey, at: Moment, bytes: u64) {
        self.accounts
            .get_mut(&key)
            .into_iter()
            .for_each(|account| account.note_memory(at, bytes));
    }

    pub fn count_sensors(&mut self, gpu: DeviceKey, sensors: &Sensors) {
        self.device(gpu).count_sensors(sensors);
    }

    pub fn count_xid(&mut self, gpu: DeviceKey, code: u64) {
        self.device(gpu).count_xid(code);
    }

    pub fn reject(&mut self, readings: u64) {
        self.rejected = self.rejected.saturating_add(readings);
    }

    pub fn open_keys(&self) -> Vec<AccountKey> {
        let open = self.accounts.iter().filter(|it| it.1.ending.is_none());
        open.map(|(key, _)| *key).collect()
    }

    /// Open and lingering.
    pub fn accounts(&self) -> usize {
        self.accounts.len()
    }

    /// Ends an account with its last record, which lasts until `end`.
    pub fn end(&mut self, key: AccountKey, end: Date, gauges: AccountGauges, now: Moment) {
        self.refused.remove(&key);
        if let Some(account) = self.accounts.get_mut(&key) {
            let info = gauges.info.clone();
            account.end(gauges, now);
            self.ended.insert((now, key));
            self.cut(key, info.as_ref(), end, end);
        }
    }

    /// Closes an account's record at `end`, and opens one that starts at `next`.
    pub fn cut(&mut self, key: AccountKey, info: Option<&Info>, end: Date, next: Date) {
        let (account, node) = (self.accounts.get_mut(&key), &self.settings.node);
        self.records
            .extend(account.and_then(|account| account.cut(end, next, node, info)));
    }

    /// An account's open record, as it would be closed at `end`.
    pub fn open_record(&self, key: AccountKey, info: Option<&Info>, end: Date) -> Option<Record> {
        let account = self.accounts.get(&key)?;
        account.labelled(account.record(end), &self.settings.node, info)
    }

    /// What each account that waits for its names has gathered.
    pub fn nameless(&self) -> impl Iterator<Item = (AccountKey, Totals)> {
        let accounts = self.accounts.iter();
        accounts.filter_map(|(key, account)| Some((*key, account.nameless()?)))
    }

    /// A record of no length, for a device that has no `unattributed` account.
    pub fn unattributed_record(&self, device: &Device, gained: Totals, date: Date) -> Record {
        Record {
            labels: record_labels(
                &self.settings.node,
                device,
                Some(&Owner::Unattributed),
                None,
            ),
            start: date,
            end: date,
            gained,
            ..Record::default()
        }
    }

    pub fn opened(&self, key: AccountKey) -> Option<Time> {
        self.accounts.get(&key).map(|account| account.opened)
    }

    pub fn backdate(&mut self, key: AccountKey, opened: Time) {
        if let Some(account) = self.account(key) {
            account.backdate(opened, opened.wall.into());
        }
    }

    /// Enters a whole record from before the account opened. One that has a GPU's labels gets the
    /// account's, and counts for the GPU too.
    pub fn enter_past(&mut self, key: AccountKey, record: Record) {
        let Some(account) = self.accounts.get_mut(&key) else {
            return;
        };
        account.carry(record.gained);
        if record.is_of_account() {
            return self.records.push(record);
        }
        let gained = record.gained;
        self.records
            .extend(account.labelled(record, &self.settings.node, None));
        self.device(key.device).totals.absorb(gained);
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }

    pub fn acknowledge(&mut self, receipts: &[Receipt]) {
        let receipts: HashSet<&Receipt> = receipts.iter().collect();
        for account in self.accounts.values_mut().filter(|_| !receipts.is_empty()) {
            if let Some((receipt, ending)) = account.receipt().zip(account.ending.as_mut()) {
                ending.has_delivered_counters |= receipts.contains(&receipt);
            }
        }
    }

    /// Takes the present values for the next snapshot, and forgets what has lingered long enough.
    /// Returns the devices that it forgot.
    pub fn show(
        &mut self,
        devices: impl Iterator<Item = (DeviceKey, DeviceGauges)>,
        accounts: impl Iterator<Item = (AccountKey, AccountGauges)>,
        unresolved: BTreeMap<(Arc<Owner>, Text), u64>,
        now: Moment,
    ) -> Vec<DeviceKey> {
        let Settings {
            linger, interval, ..
        } = self.settings;
        devices.for_each(|(key, gauges)| self.device(key).gauges = Some(gauges));
        for (key, gauges) in accounts {
            self.accounts
                .get_mut(&key)
                .into_iter()
                .for_each(|account| account.show(gauges.clone(), now));
        }
        let is_done =
            |ending: Ending| now.since(ending.at) >= linger && ending.has_delivered_counters;
        self.accounts.retain(|_, account| {
            account.age(now, linger, PEAK_SPAN.max(interval));
            !account.ending.is_some_and(is_done)
        });
        (self.ended).retain(|(_, key)| self.accounts.contains_key(key));

        self.unresolved
            .values_mut()
            .for_each(|(row, _)| row.count = 0);
        for ((owner, resource), count) in unresolved {
            let new = || {
                (
                    UnresolvedRow {
                        serial: Self::serial(&mut self.serials),
                        owner: owner.clone(),
                        resource: resource.clone(),
                        count,
                    },
                    now,
                )
            };
            let (row, seen) = self
                .unresolved
                .entry((owner.clone(), resource.clone()))
                .or_insert_with(new);
            (row.count, *seen) = (count, now);
        }
        self.unresolved
            .retain(|_, (_, seen)| now.since(*seen) <= linger + interval);

        let forgotten = self.devices.extract_if(.., |key, device| {
            let retired = device.gauges.as_ref().and_then(|gauges| gauges.retired);
            retired.is_some_and(|at| now.since(at) >= linger)
                && self.accounts.range(key.accounts()).next().is_none()
        });
        forgotten.map(|(key, _)| key).collect()
    }

    /// `is_last` puts in every counter, even those that aren't being measured.
    pub fn snapshot(&self, time: Time, is_last: bool) -> Snapshot {
        let on_device = |(key, totals)| (&*self.accounts[&key].device, totals);
        let nameless: Vec<_> = self.nameless().map(on_device).collect();
        let mut devices: Vec<DeviceRow> = self
            .devices
            .values()
            .filter_map(|device| device.row(&nameless, is_last))
            .collect();
        devices.sort_by_cached_key(|DeviceRow { device, .. }| {
            let gpu = device.parent.as_ref().unwrap_or(&device.id).clone();
            (
                device.index.is_none(),
                device.index,
                gpu,
                device.parent.is_some(),
            )
        });
        let rows = self
            .accounts
            .iter()
            .filter_map(|(key, account)| account.row(self.devices.get(&key.device)?, is_last));
        let mut accounts: Vec<_> = rows.collect();
        accounts.sort_unstable_by_key(|row| row.serial);
        Snapshot {
            time: time.wall,
            node: self.settings.node.clone(),
            devices,
            accounts,
            unresolved: self
                .unresolved
                .values()
                .map(|(row, _)| row.clone())
                .collect(),
            agent: AgentRow {
                samples_rejected: self.rejected,
                caps_exceeded: self.refusals + self.evictions,
                ..AgentRow::default()
            },
        }
    }

    /// A snapshot has been published, so the utilization gauges start again.
    pub fn begin_period(&mut self) {
        for (key, device) in &mut self.devices {
            let capacity = device.capacity();
            for (_, account) in self.accounts.range_mut(key.accounts()) {
                account.begin_period(capacity);
                // With no push to acknowledge them, final values need only to have been in a snapshot.
                account
                    .ending
                    .iter_mut()
                    .for_each(|it| it.has_delivered_counters |= !self.settings.awaits_receipts);
            }
            device.period.restart(capacity);
            device.length = Duration::ZERO;
        }
    }
}
