//! The books alone, fed by hand.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::*;
use crate::model::*;

const GPU: DeviceKey = DeviceKey(1);
const NOBODY: AccountKey = key(0);
const A: AccountKey = key(10);
const B: AccountKey = key(11);
const C: AccountKey = key(12);
const ENCODER: Figure = Figure::Encoder;
const DECODER: Figure = Figure::Decoder;

const fn key(owner: u64) -> AccountKey {
    AccountKey {
        device: GPU,
        owner: OwnerKey(owner),
    }
}

fn labels(key: AccountKey) -> Arc<Owner> {
    match key.owner.is_real() {
        true => Owner::Unit(key.owner.0.to_string().into(), Default::default()).into(),
        false => Owner::Unattributed.into(),
    }
}

fn ns(amount: u64) -> Option<Duration> {
    Some(Duration::from_nanos(amount))
}

fn info(state: AllocationState) -> AccountGauges {
    let info = Info {
        state,
        sharing: Sharing::None,
        resource: None,
        is_reservation: false,
        attribution: Attribution::Measured,
    };
    AccountGauges {
        info: Some(info),
        memory_used: Some(0),
        ..AccountGauges::default()
    }
}

/// Books that are published every 10 s, in which an ended account lingers for 30 s.
struct Desk {
    books: Books,
    second: u64,
    device: DeviceGauges,
    gauges: BTreeMap<AccountKey, AccountGauges>,
    unresolved: u64,
    forgotten: Vec<DeviceKey>,
}

impl Desk {
    fn new(change: impl FnOnce(&mut Settings)) -> Desk {
        let mut settings = Settings {
            node: "node".into(),
            interval: Duration::from_secs(10),
            linger: Duration::from_secs(30),
            awaits_receipts: true,
            max_accounts: 100,
        };
        change(&mut settings);
        let device = DeviceGauges {
            device: Device::gpu(DeviceId("GPU-0".into())).into(),
            retired: None,
            status: None,
            is_timed: true,
            is_metered: true,
            has_ticked: true,
            is_conclusive: true,
            hears_xids: false,
            memory_used: None,
            memory_limit: None,
            sensors: Sensors::default(),
            intensity: Intensity::default(),
            allocation: None,
        };
        let mut desk = Desk {
            books: Books::new(settings),
            second: 100,
            device,
            gauges: BTreeMap::new(),
            unresolved: 0,
            forgotten: vec![],
        };
        desk.open(NOBODY);
        desk.open(A);
        desk
    }

    fn time(&self) -> Time {
        let since = Duration::from_secs(self.second);
        Time {
            now: Moment(since),
            wall: SystemTime::UNIX_EPOCH + since,
        }
    }

    fn open(&mut self, key: AccountKey) {
        self.books
            .open(key, &self.device.device, Some(labels(key)), self.time());
    }

    fn rename(&mut self, from: AccountKey, to: AccountKey) {
        self.books.rename(
            [from, to],
            &self.device.device,
            Some(labels(to)),
            None,
            self.time(),
        );
    }

    fn end(&mut self, key: AccountKey) -> Record {
        self.gauges.remove(&key);
        let time = self.time();
        self.books.end(
            key,
            time.wall.into(),
            info(AllocationState::Allocated),
            time.now,
        );
        self.books.take_records().pop().unwrap()
    }

    fn divide(&mut self, figure: Figure, total: u64, parts: &[(AccountKey, u64)]) {
        let postings = parts
            .iter()
            .map(|&(key, amount)| Posting::measured(key, figure, amount));
        self.books.post_division(&Division {
            device: GPU,
            figure,
            total,
            postings: postings.collect(),
        });
    }

    fn publish(&mut self, second: u64, is_last: bool) -> Snapshot {
        self.second = second;
        let unresolved = ((labels(A), "nvidia.com/gpu".into()), self.unresolved);
        self.forgotten = self.books.show(
            [(GPU, self.device.clone())].into_iter(),
            self.gauges.clone().into_iter(),
            Some(unresolved).filter(|it| it.1 > 0).into_iter().collect(),
            self.time().now,
        );
        let snapshot = self.books.snapshot(self.time(), is_last);
        self.books.begin_period();
        snapshot
    }

    fn at(&mut self, second: u64) -> Snapshot {
        self.publish(second, false)
    }
}

fn find(snapshot: &Snapshot, key: AccountKey) -> Option<&AccountRow> {
    snapshot
        .accounts
        .iter()
        .find(|row| row.owner == labels(key))
}

fn row(snapshot: &Snapshot, key: AccountKey) -> AccountRow {
    find(snapshot, key).expect("no such account").clone()
}

#[test]
fn each_quantity_has_its_own_counter_that_is_absent_while_unknown() {
    let mut desk = Desk::new(|_| {});
    let counters = |it: AccountRow| {
        [
            it.busy,
            it.encoder.time,
            it.decoder.time,
            it.allocated,
            it.unmeasured,
            it.unrequested,
        ]
    };
    desk.open(B);
    desk.end(B);
    for (key, is_last, zero) in [(A, false, Some(0)), (A, true, None), (B, false, None)] {
        let it = row(&desk.publish(100, is_last), key);
        assert_eq!((it.energy, it.memory_peak), (zero.map(Millijoules), None));
        assert_eq!(
            counters(it),
            [zero.and_then(ns), None, None, None, None, None]
        );
    }
    let times = [
        Figure::Busy,
        ENCODER,
        DECODER,
        Figure::Held,
        Figure::Unmeasured,
        Figure::Unrequested,
    ];
    desk.books
        .post(times[..4].iter().map(|it| Posting::measured(A, *it, 0)));
    assert_eq!(
        counters(row(&desk.at(100), A)),
        [ns(0), None, None, ns(0), ns(0), None]
    );
    for _ in 0..2 {
        desk.books.post(
            times
                .into_iter()
                .zip(1..)
                .map(|(it, amount)| Posting::measured(A, it, amount)),
        );
        desk.divide(Figure::Energy, 7, &[(A, 7)]);
    }
    let (shown, expected) = (row(&desk.at(100), A), [2, 4, 6, 8, 10, 12].map(ns));
    assert_eq!(
        (shown.energy, counters(shown)),
        (Some(Millijoules(14)), expected)
    );
    let it = desk.end(A).gained;
    assert_eq!(
        [
            Figure::Busy,
            ENCODER,
            DECODER,
            Figure::Held,
            Figure::Unmeasured,
            Figure::Unrequested
        ]
        .map(|figure| it.time(figure)),
        expected
    );
    assert_eq!(it.energy(), Some(Millijoules(14)));
}

#[test]
fn a_division_that_does_not_balance_is_unattributed_and_counted() {
    let posting = |key, amount| Posting::measured(key, Figure::Busy, amount);
    for (why, postings, is_booked) in [
        (
            "it balances",
            vec![posting(A, 60), posting(NOBODY, 40), posting(C, 0)],
            true,
        ),
        ("too little", vec![posting(A, 60)], false),
        ("too much", vec![posting(A, 60), posting(NOBODY, 41)], false),
        (
            "an account that never opened",
            vec![posting(A, 60), posting(C, 40)],
            false,
        ),
        (
            "on top of the total",
            vec![posting(A, 100), posting(C, 40)],
            false,
        ),
        (
            "an ended account",
            vec![posting(A, 60), posting(B, 40)],
            false,
        ),
        (
            "another figure",
            vec![posting(A, 60), Posting::measured(A, ENCODER, 40)],
            false,
        ),
    ] {
        let mut desk = Desk::new(|_| {});
        desk.open(B);
        desk.end(B);
        desk.books.post_division(&Division {
            device: GPU,
            figure: Figure::Busy,
            total: 100,
            postings,
        });
        let books = desk.at(100);
        let found = (
            row(&books, A).busy,
            row(&books, NOBODY).busy,
            books.agent.samples_rejected,
        );
        assert_eq!(
            found,
            if is_booked {
                (ns(60), ns(40), 0)
            } else {
                (ns(0), ns(100), 1)
            },
            "{why}"
        );
        assert_eq!(books.devices[0].busy, ns(100), "{why}");
    }
}

#[test]
fn an_ended_account_makes_room_and_its_undelivered_counters_are_counted() {
    let mut desk = Desk::new(|it| it.max_accounts = 2);
    assert!(!desk.books.has_room_for(B, Some(&labels(B))));
    desk.end(A);
    assert!(desk.books.has_room_for(B, Some(&labels(B))));
    desk.open(B);
    desk.divide(Figure::Busy, 5, &[(B, 5)]);
    let books = desk.at(101);
    assert_eq!(row(&books, B).busy, ns(5));
    assert_eq!((books.accounts.len(), books.agent.caps_exceeded), (2, 1));
}

#[test]
fn what_an_owner_gathers_without_names_joins_its_account() {
    let mut desk = Desk::new(|_| {});
    desk.second = 90;
    desk.books.open(C, &desk.device.device, None, desk.time());
    assert_eq!(desk.at(100).accounts.len(), 2);
    desk.books.note_window(GPU, Duration::from_nanos(100));
    desk.divide(Figure::Busy, 50, &[(A, 20), (C, 30)]);
    desk.books.post([Posting::measured(A, Figure::Held, 1)]);
    desk.books.note_memory(C, desk.time().now, 77);
    desk.rename(C, A);
    let shown = row(&desk.at(110), A);
    assert_eq!(
        (shown.busy, shown.utilization, shown.allocated),
        (ns(50), Some(0.5), ns(1))
    );
    let record = desk.end(A);
    assert_eq!(
        (
            record.gained.time(Figure::Busy),
            record.gained.get(Figure::MemoryPeak)
        ),
        (ns(50), Some(77))
    );
    assert_eq!((record.start, record.end), (Date(90_000), Date(110_000)));
}

#[test]
fn a_record_that_is_cut_before_its_names_have_come_waits_for_them() {
    let mut desk = Desk::new(|_| {});
    desk.books.open(C, &desk.device.device, None, desk.time());
    desk.divide(Figure::Busy, 5, &[(C, 5)]);
    desk.books.cut(C, None, Date(101_000), Date(101_000));
    assert!(desk.books.take_records().is_empty());
    desk.rename(C, B);
    let [record] = &desk.books.take_records()[..] else {
        panic!("one record waited")
    };
    assert_eq!(label(&record.labels, UNIT).map(|unit| &**unit), Some("11"));
    assert_eq!(
        (record.start, record.end, record.gained.time(Figure::Busy)),
        (Date(100_000), Date(101_000), ns(5))
    );
}

#[test]
fn an_owner_that_comes_back_keeps_its_counters_and_starts_a_new_record() {
    let mut desk = Desk::new(|_| {});
    desk.divide(Figure::Busy, 5, &[(A, 5)]);
    desk.second = 105;
    desk.open(A);
    let first = desk.end(A);
    desk.second = 120;
    desk.open(A);
    desk.divide(Figure::Busy, 3, &[(A, 3)]);
    let shown = row(&desk.at(125), A);
    assert_eq!((shown.busy, shown.ended), (ns(8), None));
    desk.books.cut(A, None, Date(123_000), Date(123_000));
    let cut = desk.books.take_records().remove(0);
    let seconds = |it: &Record| [it.start, it.end].map(|at| at.0 / 1000);
    assert_eq!(
        (
            seconds(&first),
            seconds(&cut),
            cut.gained.time(Figure::Busy)
        ),
        ([100, 105], [120, 123], ns(3))
    );
    // A receipt for the first ending says nothing of the second.
    desk.end(A);
    let latest = row(&desk.at(124), A).ended.unwrap();
    desk.books.acknowledge(&[Receipt {
        ending: 1,
        ..latest
    }]);
    assert!(find(&desk.at(1000), A).is_some());
}

#[test]
fn an_ended_account_stays_until_it_has_lingered_and_been_delivered() {
    for (why, awaits_receipts, is_delivered, last_shown) in [
        ("its counters have arrived", true, true, Some(129)),
        ("nothing has arrived", true, false, None),
        ("nothing is pushed", false, false, Some(129)),
    ] {
        let mut desk = Desk::new(|it| it.awaits_receipts = awaits_receipts);
        desk.end(A);
        let receipt = row(&desk.at(100), A).ended.filter(|_| is_delivered);
        desk.books.acknowledge(receipt.as_slice());
        let first_absent = (100..1000).find(|&second| find(&desk.at(second), A).is_none());
        assert_eq!(first_absent.map(|it| it - 1), last_shown, "{why}");
    }
    // Even with no linger, the final values are in one snapshot.
    let mut desk = Desk::new(|it| (it.awaits_receipts, it.linger) = (false, Duration::ZERO));
    desk.end(A);
    assert_eq!(
        [200, 201].map(|second| find(&desk.at(second), A).is_some()),
        [true, false]
    );
}

#[test]
#[rustfmt::skip]
fn a_counter_that_is_not_being_measured_is_left_out_until_it_is_final() {
    // Whether there are busy time, utilization and energy: for the owner, for `unattributed`, and for the device.
    for (is_timed, has_ticked, is_metered, has_ended, is_last, expected) in [
        (true, true, true, false, false, ["bue", "bue", "bue"]),
        (true, false, true, false, false, ["be", "be", "be"]),
        (true, true, false, false, false, ["bu", "bu", "bu"]),
        (false, true, true, false, false, ["", "e", "e"]),
        (false, false, false, false, false, ["", "", ""]),
        (false, false, false, true, false, ["bue", "", ""]),
        (false, true, false, false, true, ["be", "be", "be"]),
    ] {
        let mut desk = Desk::new(|_| {});
        desk.device = DeviceGauges { is_timed, has_ticked, is_metered, ..desk.device };
        desk.divide(Figure::Busy, 2, &[(A, 1), (NOBODY, 1)]);
        desk.divide(Figure::Energy, 2, &[(A, 1), (NOBODY, 1)]);
        has_ended.then(|| desk.end(A));
        let books = desk.publish(100, is_last);
        let (owner, nobody, device) = (row(&books, A), row(&books, NOBODY), &books.devices[0]);
        let found = [
            [owner.busy.is_some(), owner.utilization.is_some(), owner.energy.is_some()],
            [nobody.busy.is_some(), nobody.utilization.is_some(), nobody.energy.is_some()],
            [device.busy.is_some(), device.utilization.is_some(), device.energy.is_some()],
        ];
        let letters = found.map(|has| "bue".chars().zip(has).filter(|it| it.1).map(|it| it.0).collect::<String>());
        assert_eq!(letters, expected, "{:?}", (is_timed, has_ticked, is_metered, has_ended, is_last));
    }
}

#[test]
fn only_unattributed_time_is_shown_where_nothing_tells_whose_it_is() {
    let mut desk = Desk::new(|_| {});
    desk.device.is_conclusive = false;
    desk.divide(Figure::Busy, 3, &[(A, 1), (NOBODY, 2)]);
    let books = desk.at(100);
    assert_eq!(
        [
            row(&books, A).busy,
            row(&books, NOBODY).busy,
            books.devices[0].busy
        ],
        [None, ns(2), ns(3)]
    );
}

#[test]
fn utilization_covers_the_windows_since_the_last_snapshot_that_had_any() {
    let mut desk = Desk::new(|_| {});
    let step = |desk: &mut Desk, windows: &[(u64, u64)]| {
        for &(length, busy) in windows {
            desk.books.note_window(GPU, Duration::from_nanos(length));
            desk.divide(Figure::Busy, busy * 2, &[(A, busy), (NOBODY, busy)]);
            desk.divide(ENCODER, busy * 2, &[(A, busy * 2)]);
        }
        let books = desk.at(100);
        let (account, device) = (row(&books, A), &books.devices[0]);
        [
            account.utilization,
            device.utilization,
            account.encoder.utilization,
            device.encoder.utilization,
            device.decoder.utilization,
        ]
    };
    assert_eq!(
        step(&mut desk, &[(100, 50), (300, 50)]),
        [0.25, 0.5, 0.5, 0.5, 0.0].map(Some)
    );
    assert_eq!(step(&mut desk, &[]), [0.25, 0.5, 0.5, 0.5, 0.0].map(Some));
    assert_eq!(
        step(&mut desk, &[(100, 10)]),
        [0.1, 0.2, 0.2, 0.2, 0.0].map(Some)
    );
    // A MIG device's utilization is of its own share, and it has no figures for video.
    let mig = Mig {
        profile: "4g".into(),
        gpu_instance: 0,
        compute_instance: 0,
        split: false,
        placement: None,
    };
    desk.device.device = Device {
        kind: DeviceKind::Mig(mig),
        share: 0.5,
        ..(*desk.device.device).clone()
    }
    .into();
    assert_eq!(
        step(&mut desk, &[(100, 10)]),
        [Some(0.2), Some(0.4), None, None, None]
    );
    desk.end(A);
    assert_eq!(row(&desk.at(100), A).utilization, Some(0.0));
}

#[test]
fn replaced_info_labels_linger() {
    use AllocationState::{Allocated, Unknown, Unrequested};
    let mut desk = Desk::new(|_| {});
    let step = |desk: &mut Desk, second: u64, state: Option<AllocationState>| {
        desk.gauges.extend(state.map(|state| (A, info(state))));
        let shown = row(&desk.at(second), A);
        (
            shown.info.map(|it| it.state),
            shown
                .former_infos
                .iter()
                .map(|it| it.state)
                .collect::<Vec<_>>(),
        )
    };
    assert_eq!(step(&mut desk, 100, Some(Unknown)), (Some(Unknown), vec![]));
    assert_eq!(
        step(&mut desk, 101, Some(Unrequested)),
        (Some(Unrequested), vec![Unknown])
    );
    assert_eq!(
        step(&mut desk, 102, Some(Unknown)),
        (Some(Unknown), vec![Unrequested])
    );
    assert_eq!(
        step(&mut desk, 132, None),
        (Some(Unknown), vec![Unrequested])
    );
    assert_eq!(step(&mut desk, 133, None), (Some(Unknown), vec![]));
    desk.end(A);
    assert_eq!(step(&mut desk, 900, None), (None, vec![Unknown]));
    desk.open(B);
    desk.end(B);
    assert_eq!(row(&desk.at(900), B).former_infos[0].state, Allocated);
}

#[test]
fn the_memory_peak_lasts_a_minute_and_is_never_too_low() {
    let mut desk = Desk::new(|_| {});
    desk.gauges.insert(A, info(AllocationState::Allocated));
    for (second, bytes) in [(100, 5), (101, 9), (110, 9), (120, 4), (130, 7), (140, 1)] {
        desk.books
            .note_memory(A, Moment(Duration::from_secs(second)), bytes);
    }
    let peaks = [170, 171, 191, 201].map(|second| row(&desk.at(second), A).memory_peak);
    assert_eq!(peaks, [9, 7, 1, 0].map(Some));
    // Only 64 falling steps are kept apart.
    for step in 0..100 {
        desk.books
            .note_memory(A, Moment(Duration::from_secs(300 + step)), 1000 - step);
    }
    let peaks = [370, 459].map(|second| row(&desk.at(second), A).memory_peak);
    assert_eq!(peaks, [990, 937].map(Some));
}

#[test]
fn errors_count_from_the_start_through_resets() {
    let mut desk = Desk::new(|_| {});
    assert_eq!(desk.at(100).devices[0].xids, None);
    desk.device.hears_xids = true;
    assert_eq!(desk.at(100).devices[0].xids, Some(0));
    for (corrected, uncorrected) in [(40, 3), (45, 3), (2, 4)] {
        desk.device.sensors = Sensors {
            corrected_errors: Some(corrected),
            uncorrected_errors: Some(uncorrected),
            ..Sensors::default()
        };
        desk.books.count_sensors(GPU, &desk.device.sensors);
    }
    desk.device.hears_xids = false;
    [79, 48]
        .into_iter()
        .for_each(|code| desk.books.count_xid(GPU, code));
    let it = desk.at(100).devices.remove(0);
    assert_eq!(
        [
            it.sensors.corrected_errors,
            it.sensors.uncorrected_errors,
            it.xids,
            it.last_xid
        ],
        [7, 1, 2, 48].map(Some)
    );
}

#[test]
fn a_retired_device_lingers_with_its_final_counters_and_outlasts_its_accounts() {
    for (has_open_account, forgotten_at) in [(false, Some(140)), (true, None)] {
        let mut desk = Desk::new(|it| it.awaits_receipts = false);
        desk.divide(Figure::Busy, 5, &[(A, 5)]);
        desk.divide(Figure::Energy, 6, &[(A, 6)]);
        desk.end(NOBODY);
        (!has_open_account).then(|| desk.end(A));
        let retired = Some(Moment(Duration::from_secs(110)));
        desk.device = DeviceGauges {
            retired,
            is_timed: false,
            is_metered: false,
            hears_xids: true,
            ..desk.device
        };
        let it = desk.at(110).devices.remove(0);
        assert_eq!(
            (it.busy, it.utilization, it.energy, it.xids),
            (ns(5), Some(0.0), Some(Millijoules(6)), None)
        );
        assert_eq!(
            (111..200).find(|&second| desk.at(second).devices.is_empty()),
            forgotten_at
        );
        assert_eq!(desk.forgotten, Vec::from_iter(forgotten_at.map(|_| GPU)));
    }
}

#[test]
fn an_unresolved_count_returns_to_zero_before_it_goes() {
    let mut desk = Desk::new(|_| {});
    let mut serials = Vec::new();
    for (second, count, expected) in [
        (100, 2, Some(2)),
        (110, 1, Some(1)),
        (150, 0, Some(0)),
        (151, 0, None),
    ] {
        desk.unresolved = count;
        let books = desk.at(second);
        assert_eq!(books.unresolved.first().map(|it| it.count), expected);
        serials.extend(books.unresolved.iter().map(|it| it.serial));
        assert!(books.accounts.iter().all(|it| it.serial != serials[0]));
    }
    assert_eq!(serials, [serials[0]; 3]);
}
