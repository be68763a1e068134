//! Slurm jobs whose GPUs the prolog names only some time after their start.

use super::*;
use crate::model::{GpuName, JobGpu, Part, RunningJob, SLURM_JOB, SlurmJob};

/// Reports each job with its share of the GPU, if that is known yet.
fn report(bench: &mut Bench, jobs: &[(&str, Option<f64>)]) {
    let gpu = |share| JobGpu {
        name: GpuName::Minor(Minor(0)),
        part: Part::Shards(share),
    };
    let job = |&(id, share): &(&str, Option<f64>)| RunningJob {
        job: SlurmJob {
            id: id.into(),
            ..SlurmJob::default()
        },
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
    report(&mut bench, &[("7", None)]);
    bench.seconds(4, &[]);
    report(&mut bench, &[("7", Some(0.5))]);
    bench.second(&[]);
    report(&mut bench, &[("7", Some(0.5)), ("8", None)]);
    bench.second(&[]);
    assert_eq!(outcome(bench), (1_002_000, 3_000, 4_000));
}

#[test]
fn time_that_a_closed_record_calls_unallocated_is_not_billed_to_a_job() {
    let mut bench = quiet_bench();
    bench.seconds(7, &[]);
    report(&mut bench, &[("7", None)]);
    bench.seconds(5, &[]);
    report(&mut bench, &[("7", Some(1.0))]);
    bench.second(&[]);
    assert_eq!(outcome(bench), (1_010_000, 4_000, 9_000));
}

#[test]
fn a_job_that_is_first_seen_after_a_stall_is_not_billed_for_the_stall() {
    let mut bench = quiet_bench();
    bench.wait(SECOND * 4);
    report(&mut bench, &[("7", None)]);
    bench.seconds(3, &[]);
    report(&mut bench, &[("7", Some(1.0))]);
    bench.second(&[]);
    assert_eq!(outcome(bench), (1_007_000, 2_000, 6_000));
}
