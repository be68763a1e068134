//! One owner's totals on one device.

use std::sync::Arc;
use std::time::Duration;

use super::device::DeviceTotals;
use super::peak::Peak;
use super::period::{Period, videos};
use crate::model::{
    AccountGauges, AccountRow, Attribution, Date, Device, Figure, GpuEngine, Info,
    MAX_FORMER_INFOS, Millijoules, Moment, Owner, Receipt, Record, Serial, Text, Time, Totals,
    record_labels,
};

pub struct Account {
    serial: Serial,
    /// `None` while the owner waits for its names. The account is not shown until then.
    pub owner: Option<Arc<Owner>>,
    totals: Totals,
    period: Period,
    pub device: Arc<Device>,
    pub opened: Time,
    /// The record that is open. It gets its labels and its end as it is closed.
    record: Record,
    /// Whether a record for the time before it opened has been entered.
    has_past: bool,
    /// Closed records that wait for the owner's names.
    unnamed: Vec<Record>,
    peak: Peak,
    has_had_memory: bool,
    /// Whether the latest time on an engine was apportioned.
    pub is_apportioned: bool,
    gauges: AccountGauges,
    /// Earlier info labels, with when they were replaced.
    former: Vec<(Info, Moment)>,
    pub ending: Option<Ending>,
    endings: u32,
}

#[derive(Clone, Copy)]
pub struct Ending {
    pub at: Moment,
    pub has_delivered_counters: bool,
}

impl Account {
    pub fn new(
        serial: Serial,
        device: Arc<Device>,
        owner: Option<Arc<Owner>>,
        time: Time,
    ) -> Account {
        Account {
            serial,
            owner,
            totals: Totals::default(),
            period: Period::default(),
            device,
            opened: time,
            record: Record {
                start: time.wall.into(),
                ..Record::default()
            },
            has_past: false,
            unnamed: Vec::new(),
            peak: Peak::default(),
            has_had_memory: false,
            is_apportioned: false,
            gauges: AccountGauges::default(),
            former: Vec::new(),
            ending: None,
            endings: 0,
        }
    }

    pub fn add(&mut self, figure: Figure, amount: u64) {
        self.totals.add(figure, amount);
        self.record.gained.add(figure, amount);
        if let Some(engine) = figure.engine() {
            self.period.work[engine] = self.period.work[engine].saturating_add(amount);
        }
    }

    pub fn note_memory(&mut self, at: Moment, bytes: u64) {
        self.record.gained.add(Figure::MemoryPeak, bytes);
        self.peak.note(at, bytes);
        self.has_had_memory = true;
    }

    /// Gives an account that waited for its names to their owner. Returns the records that waited with it.
    pub fn name(&mut self, serial: Serial, owner: Option<Arc<Owner>>) -> Vec<Record> {
        (self.serial, self.owner) = (serial, owner);
        std::mem::take(&mut self.unnamed)
    }

    /// Takes over what `other` gathered while it waited for its names. All of it goes into the open
    /// record, which starts earlier only if this account has no other for that time.
    pub fn absorb(&mut self, other: Account, now: Moment) {
        self.totals.absorb(other.totals);
        self.is_apportioned |= other.is_apportioned;
        GpuEngine::ALL
            .into_iter()
            .for_each(|engine| self.period.work[engine] += other.period.work[engine]);
        // No earlier than the other's open record, as a boundary may lie before that.
        self.backdate(other.opened, other.record.start);
        for record in other.unnamed.into_iter().chain([other.record]) {
            self.record.gained.absorb(record.gained);
            record
                .gained
                .get(Figure::MemoryPeak)
                .into_iter()
                .for_each(|bytes| self.note_memory(now, bytes));
        }
    }

    /// Has the account open earlier, and its open record begin at `start`, if it has had no other record.
    pub fn backdate(&mut self, opened: Time, start: Date) {
        let is_first = !self.has_past && Date::from(self.opened.wall) == self.record.start;
        if is_first && opened.now < self.opened.now {
            (self.opened, self.record.start) = (opened, start);
        }
    }

    /// Adds to the counters what has a record of its own.
    pub fn carry(&mut self, gained: Totals) {
        self.totals.absorb(gained);
        self.has_past = true;
    }

    pub fn show(&mut self, mut gauges: AccountGauges, now: Moment) {
        if let Some(info) = &mut gauges.info {
            // No series has this label, so two infos that differed only in it would be one series twice.
            info.is_reservation = false;
            if self.is_apportioned && info.attribution == Attribution::Measured {
                info.attribution = Attribution::Apportioned;
            }
        }
        let replaced = std::mem::replace(&mut self.gauges, gauges).info;
        if replaced != self.gauges.info {
            self.former
                .retain(|(former, _)| Some(former) != self.gauges.info.as_ref());
            self.former.extend(replaced.map(|replaced| (replaced, now)));
            self.former
                .drain(..self.former.len().saturating_sub(MAX_FORMER_INFOS));
        }
    }

    /// Drops what is too old to show. An ended account keeps its labels for as long as it stays.
    pub fn age(&mut self, now: Moment, linger: Duration, peak_span: Duration) {
        self.former
            .retain(|(_, replaced)| self.ending.is_some() || now.since(*replaced) <= linger);
        self.peak.forget_before(now.back(peak_span));
    }

    pub fn begin_period(&mut self, capacity: f64) {
        self.period.restart(capacity);
    }

    /// The open record as it would be closed at `end`, still without labels.
    pub fn record(&self, end: Date) -> Record {
        Record {
            end: end.max(self.record.start),
            ..self.record.clone()
        }
    }

    /// All that it has gathered, while its owner waits for its names.
    pub fn nameless(&self) -> Option<Totals> {
        self.owner.is_none().then_some(self.totals)
    }

    /// `None` while the owner waits for its names.
    pub fn labelled(&self, mut record: Record, node: &Text, info: Option<&Info>) -> Option<Record> {
        let labels = record_labels(node, &self.device, Some(self.owner.as_ref()?), info);
        record
            .gained
            .extend([(Figure::DeviceMemory, self.device.memory_total)]);
        Some(Record { labels, ..record })
    }

    /// Closes the open record at `end`, and opens one that starts at `next`.
    pub fn cut(
        &mut self,
        end: Date,
        next: Date,
        node: &Text,
        info: Option<&Info>,
    ) -> Option<Record> {
        let record = self.record(end);
        self.record = Record {
            start: next,
            ..Record::default()
        };
        // These are known at all times, if at all, and get no postings of 0.
        for figure in [Figure::Held, Figure::Unrequested] {
            if record.gained.get(figure).is_some() {
                self.record.gained.add(figure, 0);
            }
        }
        if self.owner.is_none() {
            self.unnamed.push(record);
            return None;
        }
        self.labelled(record, node, info)
    }

    /// Leaves only the totals, beside the zeros in `gauges`.
    pub fn end(&mut self, gauges: AccountGauges, now: Moment) {
        // An account that began and ended between two snapshots still tells what it was.
        if self.gauges.info.is_none() {
            self.show(gauges.clone(), now);
        }
        self.show(
            AccountGauges {
                info: None,
                memory_used: gauges.memory_used.filter(|_| self.has_had_memory),
                ..gauges
            },
            now,
        );
        (self.period, self.peak) = Default::default();
        self.ending = Some(Ending {
            at: now,
            has_delivered_counters: false,
        });
        self.endings += 1;
    }

    /// The owner is back before the account was forgotten, so its counters go on.
    pub fn reopen(&mut self, date: Date) {
        self.ending = None;
        self.record.start = date;
        self.is_apportioned = false;
    }

    pub fn receipt(&self) -> Option<Receipt> {
        self.ending.map(|_| Receipt {
            account: self.serial,
            ending: self.endings,
        })
    }

    /// `is_last` says that no later snapshot can make up for a counter that is left out.
    pub fn row(&self, device: &DeviceTotals, is_last: bool) -> Option<AccountRow> {
        let (shown, totals, gauges) = (device.gauges.as_ref()?, &self.totals, &self.gauges);
        let (owner, has_ended) = (self.owner.clone()?, self.ending.is_some());
        let is_timed = shown.is_timed && (shown.is_conclusive || *owner == Owner::Unattributed);
        let timed = Some(totals).filter(|_| is_timed || has_ended || is_last);
        // A newcomer on a device that is being measured has used nothing so far.
        let starts_at_zero = is_timed && !has_ended && !is_last && *owner != Owner::Idle;
        let busy = timed.and_then(|totals| totals.time(Figure::Busy));
        let busy = busy.or(starts_at_zero.then_some(Duration::ZERO));
        let is_current = has_ended || (is_timed && shown.has_ticked);
        let fractions = busy
            .filter(|_| is_current)
            .map(|_| self.period.fractions(device.capacity()));
        let [encoder, decoder] = videos(timed, fractions.filter(|_| shown.device.mig().is_none()));
        // A GPU's unowned energy is known even where its time isn't.
        let is_unowned =
            matches!(*owner, Owner::Idle | Owner::Unattributed) && shown.device.parent.is_none();
        let has_energy = (shown.is_metered && (is_timed || is_unowned)) || has_ended || is_last;
        Some(AccountRow {
            serial: self.serial,
            device: shown.device.clone(),
            owner,
            ended: self.receipt(),
            busy,
            encoder,
            decoder,
            allocated: totals.time(Figure::Held),
            unmeasured: totals.time(Figure::Unmeasured),
            unrequested: totals.time(Figure::Unrequested),
            energy: totals
                .energy()
                .or(starts_at_zero.then_some(Millijoules(0)))
                .filter(|_| has_energy),
            utilization: fractions.map(|fractions| fractions[GpuEngine::Sm]),
            allocation: totals.time(Figure::Held).map(|_| gauges.share),
            memory_used: gauges.memory_used,
            memory_peak: gauges.memory_used.map(|bytes| bytes.max(self.peak.most())),
            memory_limit: gauges.memory_limit,
            processes: gauges.processes,
            info: gauges.info.clone(),
            former_infos: self.former.iter().map(|(info, _)| info.clone()).collect(),
        })
    }
}
