//! Whatever happens, in whatever order, the books balance.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PODS: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Clone, Debug)]
enum Step {
    Start {
        pid: u32,
        pod: usize,
        mps_server: bool,
    },
    Exit(u32),
    Name(usize),
    List(Vec<(usize, Option<u32>)>),
    Outage,
    Sample {
        millis: u64,
        busy: u32,
        loads: Vec<(u32, u8)>,
        contexts: Vec<u32>,
    },
    /// Divides the GPU into so many MIG devices, or makes it whole.
    Divide(u32),
    ResetEnergy,
    Fail,
    Wait(u64),
    Export {
        acknowledged: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let (pid, pod) = (|| 1..6u32, || 0..PODS.len());
    let loads = prop::collection::btree_map(pid(), 0..=100u8, 0..4).prop_map(Vec::from_iter);
    prop_oneof![
        3 => (pid(), pod(), prop::bool::weighted(0.2)).prop_map(|(pid, pod, mps_server)| Step::Start { pid, pod, mps_server }),
        2 => pid().prop_map(Step::Exit),
        2 => pod().prop_map(Step::Name),
        2 => prop::collection::vec((pod(), prop::option::of(0..4u32)), 0..4).prop_map(Step::List),
        1 => Just(Step::Outage),
        8 => (0..2500u64, 0..=100u32, loads, prop::collection::vec(pid(), 0..4))
            .prop_map(|(millis, busy, loads, contexts)| Step::Sample { millis, busy, loads, contexts }),
        1 => (0..3u32).prop_map(Step::Divide),
        1 => Just(Step::ResetEnergy),
        1 => Just(Step::Fail),
        2 => (0..20_000u64).prop_map(Step::Wait),
        3 => any::<bool>().prop_map(|acknowledged| Step::Export { acknowledged }),
    ]
}

/// Busy, held and unrequested nanoseconds, and millijoules.
type Figures = [u128; 4];

fn figures(times: [Option<Duration>; 3], energy: Option<Millijoules>) -> [Option<u128>; 4] {
    let [busy, allocated, unrequested] = times.map(|time| Some(time?.as_nanos()));
    [
        busy,
        allocated,
        unrequested,
        energy.map(|energy| energy.0.into()),
    ]
}

fn sum(all: impl Iterator<Item = [Option<u128>; 4]>) -> Figures {
    all.fold([0; 4], |sum, figures| {
        std::array::from_fn(|at| sum[at] + figures[at].unwrap_or(0))
    })
}

/// What a sink that keeps the latest value of every series would hold.
#[derive(Default)]
struct Receiver {
    accounts: BTreeMap<Serial, [Option<u128>; 4]>,
    devices: BTreeMap<Serial, [Option<u128>; 4]>,
}

impl Receiver {
    fn take(&mut self, snapshot: &Snapshot) {
        let keep = |series: &mut BTreeMap<Serial, [Option<u128>; 4]>,
                    serial: Serial,
                    new: [Option<u128>; 4]| {
            for (old, new) in series
                .entry(serial)
                .or_default()
                .iter_mut()
                .zip(new)
                .filter(|(_, new)| new.is_some())
            {
                assert!(new >= *old, "a counter of {serial} fell");
                *old = new;
            }
        };
        let mut labels = HashSet::new();
        for row in &snapshot.accounts {
            assert!(
                labels.insert((&row.device.id, &row.owner)),
                "two rows have the labels of {row:?}"
            );
            keep(
                &mut self.accounts,
                row.serial,
                figures([row.busy, row.allocated, row.unrequested], row.energy),
            );
        }
        for row in &snapshot.devices {
            keep(
                &mut self.devices,
                row.serial,
                figures([row.busy, None, None], row.energy),
            );
        }
    }
}

/// Plays the steps, and returns the busy nanoseconds that the samples showed.
fn play(bench: &mut Bench, steps: Vec<Step>, receiver: &mut Receiver) -> f64 {
    let (mut processes, mut parts, mut truth) = (BTreeMap::new(), 0, 0.0);
    for step in steps {
        match step {
            Step::Start {
                pid,
                pod,
                mps_server: false,
            } => processes.extend([(pid, bench.start(pid, PODS[pod]))]),
            Step::Start { pid, .. } => {
                processes.extend([(pid, bench.start_as(pid, "nvidia-cuda-mps", Scope::Host))])
            }
            Step::Exit(pid) => processes
                .remove(&pid)
                .into_iter()
                .for_each(|process| bench.exit(process)),
            Step::Name(pod) => bench.name(&[PODS[pod]]),
            Step::List(pods) => {
                let pods: Vec<_> = pods
                    .into_iter()
                    .map(|(pod, replica)| (PODS[pod], replica))
                    .collect();
                bench.observe(Observation::Kubelet(Some(bench.answer(&pods))));
            }
            Step::Outage => bench.observe(Observation::Kubelet(None)),
            Step::Sample {
                millis,
                busy,
                loads,
                contexts,
            } => {
                let length = Duration::from_millis(millis);
                let mut sample = bench.measure(length, length * busy / 100, &loads, &contexts);
                if parts > 0 {
                    let whole = sample.activities.remove(0);
                    let window = whole.window.clone().map(|window| Window {
                        processes: None,
                        ..window
                    });
                    sample.activities = (0..parts)
                        .map(|number| Activity {
                            device: part(number).id,
                            window: window.clone(),
                            ..whole.clone()
                        })
                        .collect();
                }
                truth += (length * busy / 100).as_nanos() as f64
                    * if parts > 0 {
                        f64::from(parts) * 3.0 / 7.0
                    } else {
                        1.0
                    };
                bench.observe(Observation::Gpu(GpuReport::Samples(vec![sample])));
            }
            Step::Divide(count) => {
                parts = count;
                let parent = Device {
                    kind: if parts > 0 {
                        DeviceKind::Divided
                    } else {
                        DeviceKind::Gpu
                    },
                    ..Device::gpu(gpu())
                };
                bench.observe(Observation::Gpu(GpuReport::Inventory(
                    [parent].into_iter().chain((0..parts).map(part)).collect(),
                )));
            }
            Step::ResetEnergy => bench.energy = 0,
            Step::Fail => bench.observe(Observation::Gpu(GpuReport::Failed(gpu()))),
            Step::Wait(millis) => bench.wait(Duration::from_millis(millis)),
            Step::Export { acknowledged } => export(bench, receiver, acknowledged),
        }
    }
    processes
        .into_values()
        .for_each(|process| bench.exit(process));
    truth
}

fn export(bench: &mut Bench, receiver: &mut Receiver, acknowledged: bool) {
    let snapshot = bench.snapshot();
    if acknowledged {
        receiver.take(&snapshot);
        bench.core.books.acknowledge(
            &snapshot
                .accounts
                .iter()
                .filter_map(|row| row.ended)
                .collect::<Vec<_>>(),
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn accounts_devices_and_usage_records_agree(steps in prop::collection::vec(step(), 0..80), max_accounts in 4..30usize) {
        let (mut bench, mut receiver) = (Bench::with(|config| config.books.max_accounts = max_accounts), Receiver::default());
        let truth = play(&mut bench, steps, &mut receiver);
        let last = bench.close().0;
        receiver.take(&last);
        // The books repair a division that doesn't balance, so only this count shows a rule's fault.
        prop_assert_eq!(last.agent.samples_rejected, 0);
        let (accounts, devices) = (sum(receiver.accounts.into_values()), sum(receiver.devices.into_values()));
        prop_assert!((devices[0] as f64 - truth).abs() < 100.0, "{} of {truth}", devices[0]);
        let (records, gpus): (Vec<_>, Vec<_>) = bench.take_records().into_iter().partition(Record::is_of_account);
        let figures = |it: &Record| figures([Figure::Busy, Figure::Held, Figure::Unrequested].map(|figure| it.gained.time(figure)), it.gained.energy());
        let recorded = sum(records.iter().map(figures));
        prop_assert_eq!((recorded[0], recorded[3]), (devices[0], devices[3]));
        // An ended account that makes room can lose its final counters, which is counted.
        prop_assert!(recorded == accounts || last.agent.caps_exceeded > 0, "{recorded:?} and {accounts:?}");
        let gpus = sum(gpus.iter().map(figures));
        prop_assert_eq!((gpus[0], gpus[3]), (devices[0], devices[3]));
        let mut ends = BTreeMap::new();
        for record in records {
            prop_assert!(record.start <= record.end && record.end.0 <= (record.start.0 / 10_000 + 1) * 10_000, "{record:?}");
            let account: Vec<_> = record.labels.iter().filter(|(key, _)| names_owner(key) || key == DEVICE_ID).cloned().collect();
            prop_assert!(ends.insert(account, record.end) <= Some(record.start), "{record:?}");
        }
    }

    #[test]
    fn all_that_has_ended_is_forgotten(steps in prop::collection::vec(step(), 0..80)) {
        let (mut bench, mut receiver) = (Bench::new(), Receiver::default());
        play(&mut bench, steps, &mut receiver);
        bench.list(&[]);
        for _ in 0..4 {
            bench.wait(SECOND * 31);
            export(&mut bench, &mut receiver, true);
        }
        prop_assert!(bench.snapshot().accounts.iter().all(|row| matches!(*row.owner, Owner::Idle | Owner::Unattributed)));
        prop_assert_eq!(crate::listing::process_rows(&bench.core.node, bench.now).len(), 0);
        prop_assert_eq!(bench.core.node.name_query(bench.now), NameQuery { asked: bench.now, ..NameQuery::default() });
    }
}
