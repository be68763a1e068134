//! Slurm jobs whose GPUs the prolog names only some time after their start.

use super::*;
use crate::model::{Cgroup, GpuName, JobGpu, Part, RunningJob, SLURM_JOB, SlurmJob, Uid, User};

/// Reports jobs that began at this second, each with its share of the GPU, if that is known yet.
fn report(bench: &mut Bench, began: u32, jobs: &[(&str, Option<f64>)]) {
    let gpu = |share| JobGpu {
        name: GpuName::Minor(Minor(0)),
        part: Part::Shards(share),
    };
    let job = |&(id, share): &(&str, Option<f64>)| RunningJob {
        job: SlurmJob {
            id: id.into(),
            user: Some(User {
                id: Uid(1001),
                name: Some("ada".into()),
            }),
            ..SlurmJob::default()
        },
        began: Moment(SECOND * began),
        sluid: None,
        gpus: share.map(|it| vec![gpu(it)]),
    };
    bench.observe(Observation::Slurm(SlurmReport {
        is_up: Some(true),
        jobs: jobs.iter().map(job).collect(),
    }));
}

/// Ends the run. Returns the first start and the held time of job 7, and the GPU's unallocated time, in milliseconds.
fn outcome(mut bench: Bench) -> (u64, u64, u64) {
    bench.close();
    let records = bench.take_records();
    let is_own = |it: &&Record| label(&it.labels, SLURM_JOB).is_some_and(|id| &**id == "7");
    let own = || records.iter().filter(is_own);
    let held: u64 = own().map(|it| it.gained.get(Figure::Held).unwrap()).sum();
    let gpus = records.iter().filter(|it| !it.is_of_account());
    let free: u64 = gpus
        .filter_map(|it| it.gained.get(Figure::Unallocated))
        .sum();
    let start = own().map(|it| it.start.0).min().unwrap();
    (start, held / 1_000_000, free / 1_000_000)
}

/// It is second 1,001, and the allocators have been asked.
fn quiet_bench() -> Bench {
    let mut bench = Bench::with(|it| it.longest_step = SECOND * 3);
    bench.list(&[]);
    bench
}

#[test]
fn a_job_holds_its_gpu_while_the_prolog_finds_out_which_and_is_billed_that_time_once() {
    let mut bench = quiet_bench();
    bench.second(&[]);
    report(&mut bench, 1002, &[("7", None)]);
    bench.seconds(4, &[]);
    report(&mut bench, 1002, &[("7", Some(0.5))]);
    bench.second(&[]);
    report(&mut bench, 1002, &[("7", Some(0.5)), ("8", None)]);
    bench.second(&[]);
    assert_eq!(outcome(bench), (1_002_000, 3_000, 4_000));
}

#[test]
fn time_that_a_closed_record_calls_unallocated_is_not_billed_to_a_job() {
    let mut bench = quiet_bench();
    bench.seconds(7, &[]);
    report(&mut bench, 1008, &[("7", None)]);
    bench.seconds(5, &[]);
    report(&mut bench, 1008, &[("7", Some(1.0))]);
    bench.second(&[]);
    assert_eq!(outcome(bench), (1_010_000, 4_000, 9_000));
}

#[test]
fn a_job_that_is_first_seen_after_a_stall_is_billed_only_from_its_start() {
    let mut bench = quiet_bench();
    bench.wait(SECOND * 4);
    report(&mut bench, 1004, &[("7", None)]);
    bench.seconds(3, &[]);
    report(&mut bench, 1004, &[("7", Some(1.0))]);
    bench.second(&[]);
    assert_eq!(outcome(bench), (1_004_000, 5_000, 3_000));
}

#[test]
fn a_stall_is_billed_to_a_job_that_waited_through_it() {
    for seconds_after in [0, 3] {
        let mut bench = quiet_bench();
        report(&mut bench, 1001, &[("7", None)]);
        bench.second(&[]);
        bench.wait(SECOND * 4);
        bench.seconds(seconds_after, &[]);
        report(&mut bench, 1001, &[("7", Some(1.0))]);
        bench.seconds(3 - seconds_after, &[]);
        assert_eq!(outcome(bench), (1_001_000, 8_000, 0));
    }
}

#[test]
fn a_job_that_was_requeued_during_a_stall_or_downtime_is_not_billed_for_it() {
    for (began, held) in [(1001, 8_000), (1005, 4_000)] {
        for is_down in [false, true] {
            let mut bench = quiet_bench();
            report(&mut bench, 1001, &[("7", Some(1.0))]);
            bench.second(&[]);
            if is_down {
                let checkpoint = bench.close().1;
                let mut next = Bench::starting(Moment(SECOND * 1005), bench.energy, |_| {});
                next.effects.records = bench.take_records();
                next.resume(checkpoint);
                next.list(&[]);
                bench = next;
            } else {
                bench.wait(SECOND * 4);
            }
            report(&mut bench, began, &[("7", Some(1.0))]);
            bench.seconds(3, &[]);
            assert_eq!(outcome(bench).1, held, "{began}, {is_down}");
        }
    }
}

#[test]
fn a_requeued_job_whose_account_is_still_open_is_billed_for_its_second_wait() {
    let mut bench = quiet_bench();
    report(&mut bench, 1001, &[("7", Some(1.0))]);
    bench.start_as(1, "python", Scope::Slurm("7".into()));
    bench.second(&[(1, 50)]);
    report(&mut bench, 1001, &[]);
    bench.second(&[(1, 50)]);
    report(&mut bench, 1003, &[("7", None)]);
    bench.seconds(3, &[(1, 50)]);
    report(&mut bench, 1003, &[("7", Some(1.0))]);
    bench.second(&[(1, 50)]);
    assert_eq!(outcome(bench), (1_001_000, 5_000, 1_000));
}

#[test]
fn a_wait_in_which_the_jobs_user_paid_for_work_over_ssh_is_not_sold_again() {
    let mut bench = quiet_bench();
    report(&mut bench, 1001, &[("7", None)]);
    bench.observe(Observation::Process(ProcessReport::Seen {
        process: ProcessId {
            pid: Pid(1),
            started: bench.now,
        },
        name: "python".into(),
        cgroup: Cgroup {
            user: Some(Uid(1001)),
            ..Scope::Host.into()
        },
    }));
    bench.seconds(4, &[(1, 100)]);
    report(&mut bench, 1001, &[("7", Some(1.0))]);
    bench.second(&[(1, 100)]);
    assert_eq!(outcome(bench), (1_005_000, 1_000, 4_000));
}
