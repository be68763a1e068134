//! Records, checkpoints and downtime. The bench starts at second 1,000, and cuts records every 10 s.

use super::*;

/// The start, the end and the amounts of each record of a pod or other owner, in thousandths of a second or joule.
fn table<const N: usize>(
    records: &[Record],
    owner: Option<&str>,
    quantities: [Figure; N],
) -> Vec<(u64, u64, [Option<u64>; N])> {
    let is_owners = |it: &&Record| {
        label(&it.labels, POD_UID)
            .or(label(&it.labels, OWNER_KIND))
            .map(|it| &**it)
            == owner
    };
    let unit = |figure| {
        if figure == Figure::Energy {
            1
        } else {
            1_000_000
        }
    };
    let row = |it: &Record| {
        (
            it.start.0,
            it.end.0,
            quantities.map(|figure| Some(it.gained.get(figure)? / unit(figure))),
        )
    };
    // A run's first record of a GPU has no length, and only marks the start.
    let is_mark = |it: &Record| it.start == it.end && !it.is_of_account();
    records
        .iter()
        .filter(is_owners)
        .filter(|it| !is_mark(it))
        .map(row)
        .collect()
}

/// A pod holds a quarter of the GPU from second 1,001, and keeps it half busy until 1,005.
fn busy_bench() -> Bench {
    let mut bench = Bench::new();
    bench.start(1, "train");
    bench.list(&[("train", Some(0))]);
    bench.seconds(4, &[(1, 50)]);
    bench
}

/// The next run, which starts so much later and has had one sample.
fn restart(mut before: Bench, downtime: u32, millijoules: u64) -> Bench {
    let checkpoint = before.checkpoint();
    let mut bench = Bench::starting(
        before.now + SECOND * downtime,
        before.energy + millijoules,
        |_| {},
    );
    bench.resume(checkpoint);
    bench
}

const HELD: [Figure; 3] = [Figure::Held, Figure::Unmeasured, Figure::Bridged];

#[test]
fn downtime_keeps_its_dates_when_the_ledger_opens_hours_late() {
    let mut before = busy_bench();
    let checkpoint = before.checkpoint();
    let mut bench = Bench::starting(before.now + SECOND * 3, before.energy, |_| {});
    bench.list(&[("train", Some(0))]);
    bench.wait(SECOND * 7200);
    bench.second(&[]);
    bench.take_records();
    bench.resume(checkpoint);
    assert_eq!(
        table(&bench.take_records(), Some("train"), HELD),
        [(1_005_000, 1_009_000, [Some(1000); 3])]
    );
}

#[test]
fn a_running_pod_and_its_gpu_get_a_record_at_each_boundary() {
    let mut bench = busy_bench();
    bench.seconds(16, &[(1, 50)]);
    let records = bench.take_records();
    // A sample that comes on a boundary belongs to the next record.
    let expected = [
        (1_001_000, 1_010_000, [2250, 4000].map(Some)),
        (1_010_000, 1_020_000, [2500, 5000].map(Some)),
    ];
    assert_eq!(
        table(&records, Some("train"), [Figure::Held, Figure::Busy]),
        expected
    );
    let expected = [
        (1_000_000, 1_010_000, [9000, 6750, 4000].map(Some)),
        (1_010_000, 1_020_000, [10_000, 7500, 5000].map(Some)),
    ];
    assert_eq!(
        table(
            &records,
            None,
            [Figure::Observed, Figure::Unallocated, Figure::Busy]
        ),
        expected
    );
    let memory = records
        .iter()
        .rev()
        .filter_map(|it| it.gained.get(Figure::MemoryTime))
        .max();
    assert_eq!(memory, Some(10 << 20));
}

#[test]
fn a_checkpoint_calls_the_time_since_the_last_sample_unmeasured() {
    let mut bench = busy_bench();
    bench.wait(SECOND * 4 / 5);
    let open = bench.checkpoint().open;
    assert_eq!(
        table(&open, Some("train"), HELD),
        [(1_001_000, 1_005_800, [Some(1200), Some(200), None])]
    );
    bench.second(&[(1, 50)]);
    assert_eq!(bench.accounts()["train"].unmeasured, Some(Duration::ZERO));
}

#[test]
fn a_checkpoint_calls_use_unattributed_while_its_owner_waits_for_its_names() {
    let mut bench = Bench::new();
    bench.start(1, "train");
    bench.seconds(2, &[(1, 50)]);
    let busy = |bench: &mut Bench, owner| {
        let open = bench.checkpoint().open;
        table(&open, Some(owner), [Figure::Busy])[0].2
    };
    assert_eq!(busy(&mut bench, "unattributed"), [Some(1000)]);
    bench.name(&["train"]);
    assert_eq!(busy(&mut bench, "unattributed"), [Some(0)]);
    assert_eq!(busy(&mut bench, "train"), [Some(1000)]);
}

#[test]
fn downtime_is_billed_in_the_intervals_that_it_fell_in() {
    let mut bench = restart(busy_bench(), 16, 110_000);
    bench.list(&[("train", Some(0))]);
    let records = bench.take_records();
    let expected = [
        (1_005_000, 1_010_000, 1250),
        (1_010_000, 1_020_000, 2500),
        (1_020_000, 1_022_000, 500),
    ];
    assert_eq!(
        table(&records, Some("train"), HELD),
        expected.map(|(start, end, held)| (start, end, [Some(held); 3]))
    );
    // The first sample adds a second at 50 W.
    let expected = [
        (1_005_000, 1_010_000, 50_000),
        (1_010_000, 1_020_000, 100_000),
        (1_020_000, 1_021_000, 10_000),
    ];
    for owner in [Some("unattributed"), None] {
        assert_eq!(
            table(&records, owner, [Figure::Energy]),
            expected.map(|(start, end, energy)| (start, end, [Some(energy)]))
        );
    }
    let accounts = bench.accounts();
    assert_eq!(
        [accounts["train"].allocated, accounts["train"].unmeasured],
        [Some(SECOND * 17 / 4); 2]
    );
    assert_eq!(accounts["unattributed"].energy, Some(Millijoules(160_000)));
    assert_eq!(
        bench.snapshot().devices[0].energy,
        Some(Millijoules(160_000))
    );
}

/// A process works for two seconds. Then the kubelet's account opens, and takes over the process's
/// once the container has a name. Returns the starts and ends of the pod's records.
fn name_the_container_late(mut bench: Bench) -> Vec<(u64, u64)> {
    bench.start(1, "train");
    bench.observe(Observation::Tick);
    bench.seconds(2, &[(1, 50)]);
    let answer = bench.answer(&[("train", Some(0))]);
    bench.observe(Observation::Kubelet(Some(answer)));
    let pod = LoggedPod {
        uid: PodUid("train".into()),
        name: pod_name("train"),
        created: SystemTime::UNIX_EPOCH,
    };
    bench.observe(Observation::Names(Names {
        asked: bench.now,
        pods: vec![pod],
        containers: vec![],
        cgroups: vec![],
    }));
    bench.name(&["train"]);
    bench.seconds(10, &[(1, 50)]);
    let rows = table(&bench.take_records(), Some("train"), []).into_iter();
    rows.map(|(start, end, [])| (start, end)).collect()
}

#[test]
fn a_late_name_moves_no_start_back_over_a_boundary_or_into_the_downtime() {
    let mut bench = Bench::new();
    bench.seconds(8, &[]);
    assert_eq!(name_the_container_late(bench), [(1_010_000, 1_020_000)]);
    assert_eq!(
        name_the_container_late(restart(busy_bench(), 1, 0)),
        [(1_005_000, 1_009_000), (1_009_000, 1_010_000)]
    );
}

#[test]
fn a_run_that_never_hears_the_kubelet_passes_the_mark_on() {
    let mut second = restart(busy_bench(), 3, 0);
    second.start(1, "train");
    second.name(&["train"]);
    second.second(&[(1, 50)]);
    let mut third = restart(second, 4, 0);
    third.list(&[("train", Some(0))]);
    // The second run has a record of its own up to 1,010, which has no held time.
    assert_eq!(
        table(&third.take_records(), Some("train"), HELD),
        [
            (1_005_000, 1_010_000, [Some(1250); 3]),
            (1_010_000, 1_015_000, [Some(1250); 3])
        ]
    );
}

#[test]
fn only_the_same_pod_with_an_allocation_is_billed_for_downtime() {
    let replaced = |bench: &mut Bench| {
        bench.observe(Observation::Kubelet(Some(
            bench.answer(&[("train", Some(0))]),
        )));
        let pod = LoggedPod {
            uid: PodUid("another".into()),
            name: pod_name("train"),
            created: SystemTime::UNIX_EPOCH,
        };
        bench.observe(Observation::Names(Names {
            asked: bench.now,
            pods: vec![pod],
            containers: vec![],
            cgroups: vec![],
        }));
    };
    let stories: [fn(&mut Bench); 3] = [
        |it| it.list(&[]),
        |it| it.list(&[("train", None)]),
        replaced,
    ];
    for story in stories {
        let mut bench = restart(busy_bench(), 16, 0);
        story(&mut bench);
        bench.seconds(310, &[]);
        let (_, last) = bench.close();
        let records = bench.take_records();
        assert!(
            records.len() > 60
                && records
                    .iter()
                    .all(|it| it.gained.get(Figure::Bridged).is_none())
        );
        assert!(last.marks.iter().all(|mark| mark.time.now == bench.now));
    }
}

#[test]
fn downtime_is_billed_however_late_the_kubelet_or_the_uid_comes() {
    let late_kubelet = |bench: &mut Bench| bench.seconds(400, &[]);
    let late_uid = |bench: &mut Bench| {
        bench.observe(Observation::Kubelet(Some(
            bench.answer(&[("train", Some(0))]),
        )));
        bench.seconds(5, &[]);
        bench.name(&[]);
    };
    let stories: [fn(&mut Bench); 2] = [late_kubelet, late_uid];
    for (story, seconds) in stories.into_iter().zip([417, 17]) {
        let mut bench = restart(busy_bench(), 16, 0);
        story(&mut bench);
        bench.list(&[("train", Some(0))]);
        bench.close();
        let records = bench.take_records();
        let bridged = records
            .iter()
            .filter_map(|it| it.gained.time(Figure::Bridged));
        assert_eq!(bridged.sum::<Duration>(), SECOND * seconds / 4);
    }
}

#[test]
fn downtime_is_not_spread_over_the_dates_that_a_clock_has_skipped() {
    let mut before = busy_bench();
    let mut checkpoint = before.checkpoint();
    checkpoint
        .marks
        .iter_mut()
        .for_each(|mark| mark.time.wall -= SECOND * 900);
    let mut bench = Bench::starting(before.now + SECOND * 3, before.energy, |_| {});
    bench.resume(checkpoint);
    bench.list(&[("train", Some(0))]);
    assert_eq!(
        table(&bench.take_records(), Some("train"), HELD),
        [(1_005_000, 1_009_000, [Some(1000); 3])]
    );
}

#[test]
fn event_ids_differ_within_a_run_and_between_runs() {
    let mut ids = std::collections::BTreeSet::new();
    for run in [1, 2] {
        let mut bench = Bench::with(|it| it.run = run);
        for _ in 0..2 {
            bench.observe(Observation::Gpu(GpuReport::Xid {
                gpu: gpu(),
                code: 79,
                gpu_instance: None,
            }));
        }
        ids.extend(bench.effects.events.into_iter().filter_map(|it| it.id));
    }
    assert_eq!(ids.len(), 4);
}

#[test]
fn a_pod_that_ends_in_a_second_stall_right_after_the_first_pays_for_neither() {
    let mut bench = Bench::with(|it| it.longest_step = SECOND * 3);
    bench.list(&[("train", Some(0))]);
    bench.seconds(2, &[]);
    bench.wait(SECOND * 10);
    bench.list(&[("train", Some(0))]);
    bench.wait(SECOND * 900);
    bench.observe(Observation::Tick);
    bench.list(&[]);
    bench.seconds(3, &[]);
    bench.close();
    let rows = table(&bench.take_records(), Some("train"), [Figure::Held]);
    assert_eq!(rows.iter().map(|it| it.2[0].unwrap()).sum::<u64>(), 500);
}
