//! The rules of accounting, one case each.

use AllocationState::*;

use super::*;
use crate::node::allocation::{Claim, DRA_DRIVER};

#[test]
fn idle_allocation_reports_zero() {
    let mut bench = Bench::new();
    bench.list(&[("idle", Some(0))]);
    bench.seconds(4, &[]);
    let row = &bench.accounts()["idle"];
    assert_eq!(
        (row.allocation, row.allocated, row.busy),
        (Some(0.25), Some(SECOND), Some(Duration::ZERO))
    );
    assert_eq!(
        (row.utilization, row.memory_used, row.processes),
        (Some(0.0), Some(0), Some(0))
    );
}

#[test]
fn unrequested_needs_an_answer_asked_after_the_start() {
    let mut bench = Bench::new();
    bench.list(&[("rogue", None)]);
    bench.start(1, "rogue");
    bench.name(&["rogue"]);
    bench.seconds(2, &[(1, 50)]);
    assert_eq!(bench.state("rogue"), Unknown);
    bench.list(&[("rogue", None)]);
    bench.observe(Observation::Kubelet(None));
    bench.seconds(2, &[(1, 50)]);
    assert_eq!(bench.state("rogue"), Unrequested);
    assert_eq!(bench.accounts()["rogue"].unrequested, Some(SECOND * 2));
    let events = std::mem::take(&mut bench.effects.events);
    assert!(
        matches!(
            &events[..],
            [Event {
                kind: EventKind::Unrequested { pid: Pid(1), .. },
                ..
            }]
        ),
        "{events:?}"
    );
}

#[test]
fn a_job_that_ended_before_the_answer_is_not_accused() {
    let mut bench = Bench::new();
    let job = bench.start(1, "job");
    bench.wait(SECOND / 5);
    bench.exit(job);
    bench.list(&[("job", None)]);
    bench.sample(SECOND, SECOND / 5, &[(1, 20)], &[]);
    assert_eq!(bench.state("job"), Unknown);
    assert_eq!(bench.accounts()["job"].busy, Some(SECOND / 5));
}

#[test]
fn exempt_owners_are_told_apart() {
    let mut bench =
        Bench::with(|config| config.node.exemptions = vec!["unit=nvidia-*".parse().unwrap()]);
    bench.start_as(1, "daemon", Scope::Unit("nvidia-dcgm.service".into()));
    bench.start_as(2, "shell", Scope::Host);
    bench.second(&[(1, 0), (2, 0)]);
    assert_eq!(bench.state("host"), Unknown);
    bench.list(&[]);
    assert_eq!(
        (bench.state("systemd"), bench.state("host")),
        (Exempt, Unrequested)
    );
}

#[test]
fn a_reused_pid_is_divided_by_lifetimes() {
    let mut bench = Bench::new();
    let first = bench.start(1, "first");
    bench.second(&[(1, 0)]);
    let start = bench.now;
    bench.wait(SECOND / 4);
    bench.exit(first);
    bench.start(1, "second");
    bench.name(&["first", "second"]);
    bench.now = start;
    bench.seconds(2, &[(1, 100)]);
    let accounts = bench.accounts();
    assert_eq!(
        (accounts["first"].busy, accounts["second"].busy),
        (Some(SECOND / 4), Some(SECOND * 7 / 4))
    );
}

#[test]
fn a_late_name_starts_a_new_series() {
    let mut bench = Bench::new();
    bench.start(1, "late");
    bench.seconds(2, &[(1, 100)]);
    assert!(!bench.accounts().contains_key("late"));
    bench.seconds(2, &[(1, 100)]);
    bench.name(&["late"]);
    bench.seconds(5, &[(1, 100)]);
    let rows = bench.snapshot().accounts;
    let pods = rows.iter().filter_map(|row| {
        Some((
            row.owner.pod()?.name.is_some(),
            row.busy?,
            row.ended.is_some(),
        ))
    });
    assert_eq!(
        pods.collect::<Vec<_>>(),
        [(false, SECOND * 4, true), (true, SECOND * 5, false)]
    );
}

#[test]
fn a_pod_recreated_under_its_name_is_a_new_account() {
    let mut bench = Bench::new();
    bench.list(&[("db", Some(0))]);
    bench.seconds(4, &[]);
    std::mem::take(&mut bench.effects.requests);
    let pods = vec![LoggedPod {
        uid: PodUid("next".into()),
        name: pod_name("db"),
        created: SystemTime::UNIX_EPOCH + SECOND,
    }];
    bench.observe(Observation::Names(Names {
        asked: bench.now,
        pods,
        ..Names::default()
    }));
    // The old answer is not about the new pod, however long the kubelet is silent.
    assert!(std::mem::take(&mut bench.effects.requests).ask_kubelet);
    bench.observe(Observation::Kubelet(None));
    bench.seconds(8, &[]);
    bench.list(&[("db", Some(0))]);
    bench.seconds(8, &[]);
    let accounts = bench.accounts();
    assert_eq!(
        (accounts["db"].allocated, accounts["next"].allocated),
        (Some(SECOND), Some(SECOND * 2))
    );
    assert!(accounts["db"].ended.is_some());
}

#[test]
fn billing_goes_on_through_an_outage_until_the_cgroup_is_gone() {
    for restarted in [false, true] {
        let mut bench = Bench::new();
        let cgroup = |present| {
            Observation::Names(Names {
                cgroups: vec![(PodUid("pod".into()), present)],
                ..Names::default()
            })
        };
        bench.list(&[("pod", Some(0))]);
        bench.observe(cgroup(true));
        for reconnected in [true, false] {
            let answer = Answer {
                reconnected,
                ..bench.answer(&[("etcd-node", None)])
            };
            bench.observe(Observation::Kubelet(restarted.then_some(answer)));
            bench.seconds(40, &[]);
        }
        assert_eq!(
            bench.core.node.name_query(bench.now).cgroups,
            [PodUid("pod".into())].into()
        );
        bench.observe(cgroup(false));
        bench.seconds(40, &[]);
        assert_eq!(bench.accounts()["pod"].allocated, Some(SECOND * 20));
    }
}

#[test]
fn an_ended_account_waits_for_its_receipt() {
    let mut bench = Bench::new();
    bench.list(&[("job", Some(0))]);
    bench.second(&[]);
    bench.list(&[]);
    bench.seconds(100, &[]);
    let row = bench.accounts()["job"].clone();
    assert_eq!(
        (row.allocation, row.info, row.former_infos[0].state),
        (Some(0.0), None, Allocated)
    );
    bench.core.books.acknowledge(&[row.ended.unwrap()]);
    assert!(!bench.accounts().contains_key("job"));
}

#[test]
fn the_mps_server_is_neither_billed_nor_accused() {
    let mut bench = Bench::new();
    bench.start(1, "a");
    bench.start(2, "b");
    bench.start_as(9, "nvidia-cuda-mps", Scope::Host);
    bench.wait(SECOND);
    bench.list(&[("a", Some(0)), ("b", Some(1))]);
    for (loads, contexts, each) in [
        (&[(9, 80)][..], &[1, 2, 9][..], 400),
        (&[(1, 60), (2, 20), (9, 80)], &[1, 2, 9], 800),
        // The server's context has gone by the time that its last sample comes.
        (&[(9, 80)], &[], 1200),
    ] {
        let mut sample = bench.measure(SECOND, SECOND * 8 / 10, loads, contexts);
        let listed = sample.activities[0].contexts.iter_mut().flatten();
        listed.take(2).for_each(|it| it.mps_client = true);
        bench.observe(Observation::Gpu(GpuReport::Samples(vec![sample])));
        let accounts = bench.accounts();
        for pod in ["a", "b"] {
            let attribution = accounts[pod].info.as_ref().unwrap().attribution;
            assert_eq!(
                (accounts[pod].busy, attribution),
                (Some(Duration::from_millis(each)), Attribution::Apportioned)
            );
        }
        assert_eq!(
            (accounts["host"].busy, bench.state("host")),
            (Some(Duration::ZERO), Unknown)
        );
    }
}

#[test]
fn time_is_unmeasured_only_where_no_window_ever_covers_it() {
    for (why, has_failed, window, unmeasured) in [
        ("a stall that the ring outlasts", false, 8, 0),
        ("a stall of which it has a half", false, 4, 1),
        ("a failure that the ring outlasts", true, 8, 0),
        ("a failure of which it has a half", true, 4, 1),
    ] {
        let mut bench = Bench::new();
        bench.list(&[("pod", Some(0))]);
        bench.second(&[]);
        has_failed.then(|| bench.observe(Observation::Gpu(GpuReport::Failed(gpu()))));
        let sample = bench.measure(SECOND * window, Duration::ZERO, &[], &[]);
        bench.wait(SECOND * (8 - window));
        bench.observe(Observation::Gpu(GpuReport::Samples(vec![Sample {
            at: bench.now,
            ..sample
        }])));
        let row = &bench.accounts()["pod"];
        assert_eq!(
            (row.allocated, row.unmeasured),
            (Some(SECOND * 9 / 4), Some(SECOND * unmeasured)),
            "{why}"
        );
    }
}

#[test]
fn process_samples_count_again_once_they_are_back() {
    let mut bench = Bench::new();
    bench.start(1, "a");
    bench.start(2, "b");
    bench.list(&[("a", Some(0)), ("b", Some(1))]);
    for (has_samples, busy, attribution) in [
        (false, 500, Attribution::Apportioned),
        (true, 1500, Attribution::Measured),
    ] {
        let mut sample = bench.measure(SECOND, SECOND, &[(1, 100)], &[1, 2]);
        sample.activities[0]
            .window
            .as_mut()
            .unwrap()
            .processes
            .take_if(|_| !has_samples);
        bench.observe(Observation::Gpu(GpuReport::Samples(vec![sample])));
        let accounts = bench.accounts();
        assert_eq!(
            [accounts["a"].busy, accounts["b"].busy],
            [busy, 500].map(|it| Some(Duration::from_millis(it)))
        );
        assert_eq!(
            ["a", "b"].map(|pod| accounts[pod].info.as_ref().unwrap().attribution),
            [attribution; 2]
        );
    }
}

#[test]
fn a_failed_gpu_sends_nothing_stale_and_is_still_held() {
    let mut bench = Bench::new();
    bench.list(&[("pod", Some(0))]);
    bench.second(&[]);
    bench.observe(Observation::Gpu(GpuReport::Failed(gpu())));
    bench.wait(SECOND * 3);
    let row = bench.accounts()["pod"].clone();
    assert_eq!(
        (row.allocated, row.busy, row.utilization, row.memory_used),
        (Some(SECOND), None, None, None)
    );
    let device = &bench.snapshot().devices[0];
    assert_eq!(
        (device.status, device.energy, device.utilization),
        (Some(Status::Failed), None, None)
    );
}

#[test]
fn accounts_that_a_collector_has_not_taken_keep_nobody_out() {
    let mut bench = Bench::with(|config| config.books.max_accounts = 4);
    for pid in 1..20 {
        let job = bench.start_as(pid, "job", Scope::Unit(format!("{pid}.service").into()));
        bench.second(&[(pid, 50)]);
        bench.exit(job);
        bench.seconds(5, &[]);
    }
    let records = bench.take_records().into_iter();
    let of_units = records.filter(|it| label(&it.labels, UNIT).is_some());
    let busy = of_units.filter_map(|it| it.gained.time(Figure::Busy));
    assert_eq!(busy.sum::<Duration>(), SECOND * 19 / 2);
}

#[test]
fn use_past_the_room_for_stand_ins_is_unattributed() {
    let mut bench = Bench::with(|config| config.books.max_accounts = 2);
    bench.start_as(1, "shell", Scope::Host);
    bench.second(&[(1, 50)]);
    assert_eq!(bench.accounts()["unattributed"].busy, Some(SECOND / 2));
    assert_eq!(bench.snapshot().agent.caps_exceeded, 1);
}

#[test]
fn held_time_past_the_cap_has_a_record_on_a_gpu_that_is_never_sampled() {
    let mut bench = Bench::with(|config| config.books.max_accounts = 0);
    let unread = Device::gpu(DeviceId("GPU-bbbbbbbb-0000-0000-0000-000000000002".into()));
    let mut answer = bench.answer(&[("holder", None)]);
    let ids = Tally::of(vec![unread.id.0.as_bytes()]);
    answer.pods.values_mut().for_each(|pod| {
        pod.containers[0].resources = [("nvidia.com/gpu".into(), ids.clone())].into()
    });
    bench.observe(Observation::Gpu(GpuReport::Inventory(vec![unread])));
    bench.observe(Observation::Kubelet(Some(answer)));
    bench.name(&["holder"]);
    bench.wait(SECOND * 3);
    bench.close();
    let held = bench
        .take_records()
        .into_iter()
        .filter_map(|it| it.gained.time(Figure::Held));
    assert_eq!(held.sum::<Duration>(), SECOND * 3);
}

#[test]
fn a_refused_owner_gets_its_account_once_there_is_room() {
    let mut bench =
        Bench::with(|it| (it.books.max_accounts, it.books.awaits_receipts) = (3, false));
    bench.list(&[("first", Some(0))]);
    bench.list(&[("first", Some(0)), ("second", Some(1))]);
    assert!(!bench.accounts().contains_key("second"));
    bench.list(&[("second", Some(1))]);
    bench.seconds(5, &[]);
    bench.snapshot();
    bench.seconds(4, &[]);
    assert_eq!(bench.accounts()["second"].allocated, Some(SECOND));
}

#[test]
fn a_process_and_its_account_cover_the_same_time() {
    let mut bench = Bench::new();
    bench.start_as(1, "shell", Scope::Host);
    bench.snapshot();
    bench.second(&[(1, 100)]);
    bench.second(&[(1, 50)]);
    assert_eq!(bench.accounts()["host"].utilization, Some(0.75));
    assert_eq!(
        crate::listing::process_rows(&bench.core.node, bench.now)[0].utilization,
        Some(0.75)
    );
}

#[test]
fn a_pod_that_may_have_a_hidden_claim_is_not_accused_while_the_api_is_down() {
    for (advertised, expected) in [(replicas(0..4), Unrequested), (Resources::new(), Unknown)] {
        let mut bench = Bench::with(|config| config.node.kube_api = true);
        bench.observe(Observation::Api(ApiReport::Up(false)));
        bench.start(1, "pod");
        bench.name(&["pod"]);
        bench.second(&[(1, 50)]);
        let answer = Answer {
            advertised: Some(advertised),
            ..bench.answer(&[("pod", None)])
        };
        bench.observe(Observation::Kubelet(Some(answer)));
        assert_eq!(bench.state("pod"), expected);
    }
}

#[test]
fn a_claim_outlives_its_withdrawn_slice() {
    let mut bench = Bench::new();
    let (pool, name): (Text, Text) = ("node".into(), "gpu-7".into());
    let claim = Claim {
        driver: DRA_DRIVER.into(),
        pool: pool.clone(),
        device: name.clone(),
        cdi_names: vec![],
    };
    let mut answer = bench.answer(&[("pod", None)]);
    answer
        .pods
        .values_mut()
        .for_each(|pod| pod.containers[0].claims.push(claim.clone()));
    bench.observe(Observation::Kubelet(Some(answer)));
    bench.observe(Observation::Api(ApiReport::Slices(vec![SliceDevice {
        pool,
        name,
        uuid: Some(gpu()),
        pci: None,
        driver: DRA_DRIVER.into(),
        capacity: BTreeMap::new(),
    }])));
    bench.name(&["pod"]);
    bench.observe(Observation::Api(ApiReport::Slices(vec![])));
    assert_eq!(bench.accounts()["pod"].allocation, Some(1.0));
}

#[test]
fn busy_time_under_mig_is_absent_without_the_process_lists() {
    let mut bench = Bench::new();
    let parent = Device {
        kind: DeviceKind::Divided,
        ..Device::gpu(gpu())
    };
    bench.observe(Observation::Gpu(GpuReport::Inventory(vec![
        parent,
        part(0),
    ])));
    bench.start_as(1, "shell", Scope::Host);
    for has_lists in [true, false] {
        let mut sample = bench.measure(SECOND, SECOND, &[], &[1]);
        sample.activities[0].device = part(0).id;
        sample.activities[0].window.as_mut().unwrap().processes = None;
        sample.activities[0].contexts.take_if(|_| !has_lists);
        bench.observe(Observation::Gpu(GpuReport::Samples(vec![sample])));
        assert_eq!(bench.accounts()["host"].busy.is_some(), has_lists);
    }
}

#[test]
fn a_reused_pid_that_never_reached_the_gpu_takes_no_part() {
    let mut bench = Bench::new();
    let first = bench.start(1, "first");
    let node = DeviceNode::Gpu(Minor(0));
    bench.observe(Observation::Process(ProcessReport::Opened {
        process: first,
        node,
    }));
    let start = bench.now;
    bench.wait(SECOND / 4);
    bench.exit(first);
    bench.start(1, "bystander");
    bench.name(&["first", "bystander"]);
    bench.now = start;
    bench.sample(SECOND, SECOND / 4, &[(1, 25)], &[]);
    let accounts = bench.accounts();
    assert_eq!(accounts["first"].busy, Some(SECOND / 4));
    assert!(!accounts.contains_key("bystander"));
}

#[test]
fn the_memory_peak_lasts_a_minute() {
    let mut bench = Bench::new();
    bench.list(&[("train", Some(0))]);
    bench.start(1, "train");
    bench.name(&["train"]);
    bench.second(&[(1, 0)]);
    bench.seconds(59, &[]);
    assert_eq!(bench.accounts()["train"].memory_peak, Some(1 << 20));
    bench.seconds(2, &[]);
    assert_eq!(bench.accounts()["train"].memory_peak, Some(0));
}

#[test]
fn unrequested_time_runs_between_the_ticks_of_a_light_user_whose_memory_is_unknown() {
    let mut bench = Bench::new();
    bench.start(1, "rogue");
    bench.second(&[(1, 20)]);
    bench.list(&[("rogue", None)]);
    for percent in [0, 20, 0, 20] {
        let mut sample = bench.measure(
            SECOND,
            SECOND * u32::from(percent) / 100,
            &[(1, percent)],
            &[1],
        );
        sample.activities[0].contexts.as_mut().unwrap()[0].memory = None;
        bench.observe(Observation::Gpu(GpuReport::Samples(vec![sample])));
    }
    assert_eq!(bench.accounts()["rogue"].unrequested, Some(SECOND * 4));
}

fn of_team(team: &str) -> ApiPod {
    ApiPod {
        uid: PodUid("train".into()),
        name: pod_name("train"),
        created: SystemTime::UNIX_EPOCH,
        mirror: false,
        finished: false,
        controllers: BTreeMap::new(),
        controller: None,
        workload: Workload {
            kind: "Pod".into(),
            name: "train".into(),
        },
        exported_labels: [("team".into(), team.into())].into(),
        spec: PodSpec::default(),
        container_ids: vec![],
    }
}

#[test]
fn a_pod_that_is_relabelled_without_end_opens_few_accounts_and_ends_with_its_last_label() {
    let mut bench = Bench::with(|config| config.node.kube_api = true);
    bench.observe(Observation::Api(ApiReport::Pods(vec![of_team("first")])));
    bench.observe(Observation::Api(ApiReport::Up(true)));
    bench.list(&[("train", Some(0))]);
    for team in 0..200 {
        bench.observe(Observation::Api(ApiReport::Changed(
            of_team(&team.to_string()).into(),
        )));
    }
    bench.seconds(61, &[]);
    let accounts = bench.snapshot().accounts;
    let teams = accounts
        .iter()
        .filter_map(|row| Some(&*row.owner.pod()?.labels["team"]));
    assert_eq!(
        teams.collect::<Vec<_>>(),
        ["first", "0", "1", "2", "3", "4", "5", "6", "7", "199"]
    );
}

#[test]
fn a_pod_waits_half_a_minute_for_the_api_servers_first_answer() {
    for (seconds, answers, teams) in [
        (29, true, vec![1]),
        (31, true, vec![0, 1]),
        (31, false, vec![0]),
    ] {
        let mut bench = Bench::with(|config| config.node.kube_api = true);
        bench.start(1, "train");
        bench.name(&["train"]);
        bench.seconds(seconds, &[(1, 50)]);
        let pod = of_team("vision");
        if answers {
            bench.observe(Observation::Api(ApiReport::Pods(vec![pod])));
        }
        bench.second(&[(1, 50)]);
        let accounts = bench.snapshot().accounts;
        let labels = accounts
            .iter()
            .filter_map(|row| Some(row.owner.pod()?.labels.len()));
        assert_eq!(labels.collect::<Vec<_>>(), teams, "after {seconds} s");
    }
}

#[test]
fn a_snapshot_balances_while_an_owner_waits_for_its_names() {
    let mut bench = Bench::new();
    bench.start(1, "train");
    bench.seconds(2, &[(1, 50)]);
    for busy in [Duration::ZERO, SECOND] {
        let Snapshot {
            devices, accounts, ..
        } = bench.snapshot();
        assert_eq!(devices[0].busy, Some(busy));
        assert_eq!(
            accounts.iter().filter_map(|row| row.busy).sum::<Duration>(),
            busy
        );
        let energy = accounts.iter().filter_map(|row| Some(row.energy?.0));
        assert_eq!(devices[0].energy, Some(Millijoules(energy.sum())));
        bench.name(&["train"]);
    }
}
