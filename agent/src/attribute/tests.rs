//! Each rule against a table of cases, with the answers worked out by hand.

use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::model::Attribution::{Apportioned, Measured};
use crate::model::*;

const DEVICE: DeviceKey = DeviceKey(7);
const NOBODY: OwnerKey = OwnerKey::UNATTRIBUTED;
const A: OwnerKey = OwnerKey(10);
const B: OwnerKey = OwnerKey(11);
const C: OwnerKey = OwnerKey(12);
const SECOND: Duration = Duration::from_secs(1);
const PROCESS: ProcessId = ProcessId {
    pid: Pid(1),
    started: Moment(SECOND),
};

/// A whole GPU that was busy for 900 units, with nobody on it. A sample can be short by 10.
fn gpu(change: impl FnOnce(&mut Evidence)) -> Evidence {
    let mut evidence = Evidence {
        device: DEVICE,
        kind: DeviceKind::Gpu,
        length: SECOND,
        busy: ByEngine::sm(900),
        samples: vec![],
        rounding: 10,
        is_conclusive: true,
        occupants: vec![],
        with_context: vec![],
        mps_clients: vec![],
        openers: vec![],
        visitors: vec![],
        holders: vec![],
    };
    change(&mut evidence);
    evidence
}

fn mig(split: bool, change: impl FnOnce(&mut Evidence)) -> Evidence {
    let mig = Mig {
        profile: "1g.10gb".into(),
        gpu_instance: 1,
        compute_instance: 0,
        split,
        placement: None,
    };
    Evidence {
        kind: DeviceKind::Mig(mig),
        ..gpu(change)
    }
}

fn life(owner: OwnerKey, seconds: u32) -> Lifetime {
    Lifetime {
        owner,
        witness: Some(PROCESS),
        span: SECOND * seconds,
    }
}

fn sample(owner: OwnerKey, busy: u64) -> OwnedSample {
    OwnedSample {
        busy: ByEngine::sm(busy),
        is_mps: false,
        processes: vec![life(owner, 1)],
    }
}

fn mps(owner: OwnerKey, busy: u64) -> OwnedSample {
    OwnedSample {
        is_mps: true,
        ..sample(owner, busy)
    }
}

/// The postings above 0.
fn bill(division: &Division) -> Vec<(OwnerKey, u64, Attribution)> {
    let paid = division.postings.iter().filter(|it| it.amount > 0);
    paid.map(|it| (it.account.owner, it.amount, it.attribution))
        .collect()
}

#[test]
#[rustfmt::skip]
fn busy_time_goes_by_the_first_rule_that_has_evidence() {
    let nobody = vec![(NOBODY, 900, Measured)];
    let halves = vec![(A, 450, Apportioned), (B, 450, Apportioned)];
    for (why, evidence, expected) in [
        ("samples come before contexts", gpu(|it| (it.samples, it.with_context) = (vec![sample(A, 600), sample(B, 300)], vec![C])),
            vec![(A, 600, Measured), (B, 300, Measured)]),
        ("their rounding is made up for", gpu(|it| it.samples = vec![sample(A, 890), sample(B, 0)]),
            vec![(A, 895, Measured), (B, 5, Measured)]),
        ("but no more than that", gpu(|it| it.samples = vec![sample(A, 600)]),
            vec![(A, 600, Measured), (NOBODY, 300, Measured)]),
        ("zeros explain what rounding can hide", gpu(|it| (it.busy, it.samples, it.with_context) = (ByEngine::sm(20), vec![sample(A, 0), sample(B, 0)], vec![C])),
            vec![(A, 10, Measured), (B, 10, Measured)]),
        ("and nothing beyond it", gpu(|it| (it.busy, it.samples, it.with_context) = (ByEngine::sm(21), vec![sample(A, 0), sample(B, 0)], vec![C])),
            vec![(C, 21, Measured)]),
        ("a reused PID goes by lifetimes", gpu(|it| it.samples = vec![OwnedSample { processes: vec![life(A, 1), life(B, 2)], ..sample(A, 900) }]),
            vec![(A, 300, Measured), (B, 600, Measured)]),
        ("an unknown PID is nobody's", gpu(|it| (it.samples, it.with_context) = (vec![OwnedSample { processes: vec![], ..sample(A, 900) }], vec![B])),
            nobody.clone()),
        ("one context pays all", gpu(|it| (it.with_context, it.openers, it.holders) = (vec![A], vec![B], vec![C])), vec![(A, 900, Measured)]),
        ("several pay equal parts", gpu(|it| it.with_context = vec![A, B]), halves.clone()),
        ("a holder's brief job has a part", gpu(|it| (it.with_context, it.visitors) = (vec![A], vec![A, B])), halves.clone()),
        ("alone, it is still a guess", gpu(|it| it.visitors = vec![A]), vec![(A, 900, Apportioned)]),
        ("one opener comes before the holder", gpu(|it| (it.openers, it.holders) = (vec![A], vec![B])), vec![(A, 900, Apportioned)]),
        ("two openers don't", gpu(|it| (it.openers, it.holders) = (vec![A, C], vec![B])), vec![(B, 900, Apportioned)]),
        ("two holders are no evidence", gpu(|it| it.holders = vec![A, B]), nobody.clone()),
        ("nor is an account", gpu(|it| it.occupants = vec![A]), nobody.clone()),
        ("one context on a MIG device", mig(false, |it| it.with_context = vec![A]), vec![(A, 900, Measured)]),
        ("a compute instance's figure is a division", mig(true, |it| it.with_context = vec![A]), vec![(A, 900, Apportioned)]),
        ("and its holder pays for unlisted jobs", mig(true, |it| it.holders = vec![B]), vec![(B, 900, Apportioned)]),
        ("a vGPU is its VM's", gpu(|it| (it.kind, it.holders, it.with_context) = (DeviceKind::Vgpu, vec![A], vec![B])), vec![(A, 900, Measured)]),
        ("MPS clients share their server's time", gpu(|it| (it.samples, it.mps_clients) = (vec![mps(C, 900)], vec![A, B])), halves.clone()),
        ("and each other's", gpu(|it| (it.samples, it.mps_clients) = (vec![mps(A, 800), mps(B, 100), mps(C, 900)], vec![A, B])), halves.clone()),
        ("but not a bystander's", gpu(|it| (it.samples, it.mps_clients) = (vec![sample(C, 300), mps(A, 600), mps(NOBODY, 600)], vec![A, B])),
            vec![(C, 300, Measured), (A, 300, Apportioned), (B, 300, Apportioned)]),
        ("a server without clients pays", gpu(|it| (it.samples, it.with_context) = (vec![mps(C, 900)], vec![A])), vec![(C, 900, Measured)]),
        ("a lone client without samples", gpu(|it| (it.with_context, it.mps_clients) = (vec![A], vec![A])), vec![(A, 900, Apportioned)]),
    ] {
        let divisions = divide_work(&evidence);
        let [division] = &divisions[..] else { panic!("{why}: {divisions:?}") };
        assert_eq!((division.device, division.figure, division.total), (DEVICE, Figure::Busy, evidence.busy.0[0]), "{why}");
        assert_eq!(bill(division), expected, "{why}");
    }
}

#[test]
#[rustfmt::skip]
fn an_idle_window_posts_zeros_only_where_they_are_known() {
    let idle = |evidence: Evidence| Evidence { busy: ByEngine::sm(0), ..evidence };
    for (why, evidence, expected) in [
        ("an occupant used nothing", gpu(|it| (it.occupants, it.with_context) = (vec![A], vec![B, C])), vec![(A, Measured)]),
        ("unless the window can't tell", gpu(|it| (it.occupants, it.is_conclusive) = (vec![A], false)), vec![]),
        ("or is empty", gpu(|it| (it.occupants, it.length) = (vec![A], Duration::ZERO)), vec![]),
        ("sharers of a MIG device stay apportioned", mig(false, |it| it.with_context = vec![A, B]), vec![(A, Apportioned), (B, Apportioned)]),
        ("a holder without work is no guess", mig(false, |it| it.holders = vec![A]), vec![]),
        ("a sample of 0 is no witness", gpu(|it| it.samples = vec![sample(A, 0)]), vec![]),
    ] {
        let postings = divide_work(&idle(evidence)).remove(0).postings;
        let owned = postings.iter().filter(|it| it.account.owner != NOBODY);
        assert_eq!(owned.map(|it| (it.account.owner, it.attribution)).collect::<Vec<_>>(), expected, "{why}");
    }
}

#[test]
fn only_a_process_sample_is_a_witness() {
    let is_sampled = |evidence: Evidence| divide_work(&evidence)[0].postings[0].is_sampled;
    assert!(is_sampled(gpu(|it| it.samples = vec![sample(A, 900)])));
    assert!(!is_sampled(gpu(|it| it.with_context = vec![A])));
}

#[test]
fn each_engine_is_divided_apart() {
    let evidence = gpu(|it| {
        it.busy = ByEngine([505, 700, 100]);
        it.samples = vec![
            sample(A, 500),
            OwnedSample {
                busy: ByEngine([0, 695, 0]),
                ..sample(B, 0)
            },
        ];
        (it.with_context, it.occupants) = (vec![A, B], vec![C]);
    });
    let divisions = divide_work(&evidence);
    assert_eq!(
        divisions.iter().map(|it| it.figure).collect::<Vec<_>>(),
        GpuEngine::ALL.map(Figure::work)
    );
    assert!(divisions.iter().all(|it| {
        it.postings
            .iter()
            .all(|posting| posting.figure == it.figure)
    }));
    assert_eq!(
        divisions.iter().map(bill).collect::<Vec<_>>(),
        [
            vec![(A, 505, Measured)],
            vec![(B, 700, Measured)],
            vec![(A, 50, Apportioned), (B, 50, Apportioned)]
        ]
    );
}

#[test]
fn energy_follows_the_time_on_all_engines() {
    let read = |meter: Meter, second: u32, counter: u64, evidence: Evidence| {
        let reading = (Moment(SECOND * second), Millijoules(counter));
        let (meter, division) = divide_energy(
            meter,
            DEVICE,
            reading,
            Some(SECOND),
            &divide_work(&evidence),
        );
        let division = division.unwrap();
        assert!(
            division
                .postings
                .iter()
                .all(|it| it.figure == Figure::Energy)
        );
        (meter, division.total, bill(&division))
    };
    let idle = || gpu(|it| it.busy = ByEngine::sm(0));
    let mixed = || {
        gpu(|it| {
            it.busy = ByEngine([300, 600, 0]);
            it.samples = vec![
                sample(A, 300),
                OwnedSample {
                    busy: ByEngine([0, 600, 0]),
                    ..sample(B, 0)
                },
            ];
        })
    };
    let (meter, ..) = read(Meter::default(), 0, 1000, idle());
    let (meter, total, paid) = read(meter, 1, 1050, idle());
    assert_eq!((total, paid), (50, vec![(OwnerKey::IDLE, 50, Measured)]));
    let (meter, total, paid) = read(meter, 2, 1400, mixed());
    assert_eq!(
        (total, paid),
        (
            350,
            vec![
                (A, 100, Apportioned),
                (B, 200, Apportioned),
                (OwnerKey::IDLE, 50, Measured)
            ]
        )
    );
    // Four seconds pass, of which the window covers one.
    let (_, total, paid) = read(meter, 6, 2800, mixed());
    assert_eq!(
        (total, paid),
        (
            1400,
            vec![
                (A, 100, Apportioned),
                (B, 200, Apportioned),
                (OwnerKey::IDLE, 200, Measured),
                (NOBODY, 900, Measured)
            ]
        )
    );
}

fn milliseconds(postings: impl IntoIterator<Item = Posting>) -> BTreeMap<String, u64> {
    let figure = |it: Posting| (format!("{:?}", it.figure), it.amount / 1_000_000);
    postings.into_iter().map(figure).collect()
}

fn figures(all: &[(&str, u64)]) -> BTreeMap<String, u64> {
    all.iter()
        .map(|(name, amount)| (name.to_string(), *amount))
        .collect()
}

#[test]
#[rustfmt::skip]
fn held_time_is_unsettled_until_it_is_known_to_be_unmeasured() {
    for (share, is_unrequested, coverage, expected, unsettled) in [
        (0.25, false, Coverage::Measured, figures(&[("Held", 500)]), 600),
        (0.25, false, Coverage::Awaited, figures(&[("Held", 500)]), 600),
        (0.25, false, Coverage::Interrupted, figures(&[("Held", 500)]), 600),
        (0.005, false, Coverage::Interrupted, figures(&[("Held", 10), ("Unmeasured", 10)]), 100),
        (0.25, false, Coverage::Unmeasured, figures(&[("Held", 500), ("Unmeasured", 600)]), 0),
        (0.0, true, Coverage::Measured, figures(&[("Unrequested", 2000)]), 100),
    ] {
        let tenure = Tenure { share, is_unrequested, coverage };
        let (postings, left) = accrue(DEVICE.account(A), tenure, SECOND * 2, 100_000_000);
        assert_eq!((milliseconds(postings), left), (expected, unsettled * 1_000_000), "{tenure:?}");
    }
}

#[test]
fn a_window_leaves_unmeasured_what_it_is_too_short_for() {
    // Half a GPU, and a window of 4 s that may lag by 2 s.
    for (unsettled, expected) in [
        (2000, None),
        (3000, None),
        (3001, Some(1001)),
        (9000, Some(7000)),
    ] {
        let posting = cover(DEVICE.account(A), 0.5, SECOND * 4, unsettled * 1_000_000);
        assert_eq!(
            milliseconds(posting).remove("Unmeasured"),
            expected,
            "{unsettled}"
        );
    }
}

#[test]
fn an_account_opens_with_the_zeros_that_are_known() {
    let open =
        |owner: OwnerKey, has_size: bool| milliseconds(opening(DEVICE.account(owner), has_size));
    assert_eq!(open(A, true), figures(&[("Held", 0), ("Unrequested", 0)]));
    assert_eq!(open(A, false), figures(&[("Unrequested", 0)]));
    assert_eq!(open(NOBODY, true), figures(&[]));
}
