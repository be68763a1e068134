//! Slurm's jobs, from the files that the prolog writes.

use std::fs;
use std::time::{Duration, Instant, UNIX_EPOCH};

use gpuledger_tests::{Agent, Books, Context, MigDevice, Node, Row, Signal, gpus, write};

use crate::checks::*;

const FOLDER: &str = "run/gpuledger/slurm";
const JOB: &str = "slurm.job.id";

/// As the prolog does it: all of a file at once.
pub fn save(node: &Node, name: &str, text: &str) {
    write(&node.path(&format!("{FOLDER}/.draft")), text);
    fs::rename(
        node.path(&format!("{FOLDER}/.draft")),
        node.path(&format!("{FOLDER}/{name}")),
    )
    .unwrap();
}

/// Slurm numbers the GPUs in the order of `files`, which is not NVML's.
fn slurm_node(cards: &[gpuledger_tests::Gpu], files: &[&str]) -> Node {
    let node = Node::new(cards);
    node.remove_kubernetes();
    let line = |file: &&str| {
        format!(
            "slurmd: Gres Name=gpu Type=h100 Count=1 Index=0 ID=7696487 File={file} Flags=HAS_FILE\n"
        )
    };
    save(
        &node,
        "devices",
        &files.iter().map(line).collect::<String>(),
    );
    node
}

/// Returns the cgroup of its step. `name` is that of the job's own.
pub fn start_job(node: &Node, id: u32, name: &str, values: &str) -> String {
    let cgroup = format!("/system.slice/slurmstepd.scope/{name}/step_0/user/task_0");
    fs::create_dir_all(node.path(&format!("sys/fs/cgroup{cgroup}"))).unwrap();
    let values = format!("UID=1001 USER=ada ACCOUNT=physics PARTITION=gpu {values} ");
    save(node, &format!("{id}.job"), &values.replace(' ', "\0"));
    cgroup
}

#[track_caller]
fn until_job(agent: &Agent, labels: &[(&str, &str)], holds: impl Fn(&Row) -> bool) -> Books {
    agent.until(&format!("{labels:?} is as expected"), |books| {
        books.account(labels).is_some_and(&holds)
    })
}

#[test]
fn job_holds_what_slurm_gave_it_and_other_use_is_unrequested() {
    let node = slurm_node(&gpus(3), &["/dev/nvidia5", "/dev/nvidia7", "/dev/nvidia8"]);
    let agent = node.run(&[]);
    start_job(&node, 1, "job_1", "GPUS=0");
    let greedy = start_job(&node, 2, "sEKNKTV3WPV500", "SLUID=sEKNKTV3WPV500 GPUS=1");
    let cpu_only = start_job(&node, 3, "job_3", "GPUS=");
    let lost = start_job(&node, 4, "job_4", "GPUS=9");
    node.spawn("own", &greedy).compute(Context::on(0).duty(0.3));
    node.spawn("stolen", &greedy)
        .compute(Context::on(1).duty(0.2));
    node.spawn("sneak", &cpu_only)
        .compute(Context::on(1).duty(0.2));
    node.spawn("lost", &lost).compute(Context::on(1).duty(0.2));
    node.spawn("no-prolog", "/system.slice/slurmstepd.scope/job_5/step_0")
        .compute(Context::on(1).duty(0.2));
    let books = until_job(&agent, &[(JOB, "5")], |row| row.busy() > 0.1);

    for (job, gpu, share, state) in [
        ("1", 2, 1.0, "allocated"),
        ("2", 0, 1.0, "allocated"),
        ("2", 1, 0.0, "unrequested"),
        ("3", 1, 0.0, "unrequested"),
        ("4", 1, 0.0, "unknown"),
        ("5", 1, 0.0, "unknown"),
    ] {
        let row = books
            .account(&[(JOB, job), ("hw.id", &node.uuid(gpu))])
            .unwrap();
        assert_eq!((row.number(SHARE), row.state()), (share, state), "{row:?}");
    }
    let sleeper = books.account(&[(JOB, "1")]).unwrap();
    assert_labels(
        sleeper,
        &[
            ("gpu.owner.kind", "slurm"),
            ("user.name", "ada"),
            ("user.id", "1001"),
            ("slurm.account", "physics"),
            ("slurm.partition", "gpu"),
            ("gpu.resource.name", "gres/gpu"),
        ],
    );
    assert!(sleeper.number(HELD) > 1.0 && sleeper.number(BUSY) == 0.0);
    assert!(books.unresolved.len() == 1 && books.unresolved[0][JOB] == "4" && books.is_up("slurm"));
    assert_eq!(
        books
            .device(&node.uuid(1))
            .unwrap()
            .get("gpu.device.allocation"),
        Some(0.0)
    );
    assert_eq!(agent.events("gpu.workload.unrequested").len(), 2);
}

#[test]
fn mig_devices_are_found_by_uuid_or_by_their_files() {
    let migs = [
        MigDevice::new(0, 1, "3g.40gb", 40_448),
        MigDevice::new(1, 9, "1g.10gb", 9984),
    ];
    let card = gpus(1).remove(0).mig(migs);
    let files = [12, 22].map(|cap| {
        format!(
            "/dev/nvidia7,/dev/nvidia-caps/nvidia-cap{cap},/dev/nvidia-caps/nvidia-cap{}",
            cap + 1
        )
    });
    let node = slurm_node(std::slice::from_ref(&card), &[&files[0], &files[1]]);
    write(
        &node.path("proc/driver/nvidia-caps/mig-minors"),
        "gpu7/gi9/access 22\ngpu7/gi9/ci0/access 23\n",
    );
    let [large, small] = [0, 1].map(|n| card.mig_devices()[n].uuid.clone());
    start_job(&node, 1, "job_1", &format!("GPUS=0 VISIBLE={large}"));
    start_job(&node, 2, "job_2", "GPUS=1 VISIBLE=1");
    let books = settle(&node.run(&[]));
    assert_share(
        books.account(&[(JOB, "1"), ("hw.id", &large)]).unwrap(),
        3.0 / 7.0,
    );
    assert_share(
        books.account(&[(JOB, "2"), ("hw.id", &small)]).unwrap(),
        1.0 / 7.0,
    );
}

#[test]
fn missed_epilog_ends_with_the_cgroup_and_a_restart_bills_on() {
    let node = slurm_node(&gpus(2), &["/dev/nvidia7", "/dev/nvidia8"]);
    start_job(&node, 1, "job_1", "GPUS=0");
    start_job(&node, 2, "job_2", "GPUS=1");
    write(
        &node.path("proc/sys/kernel/random/boot_id"),
        "the same boot\n",
    );
    let state = node.path("state");
    let args = ["--state-dir", state.to_str().unwrap()];
    let first = node.run(&args);
    let seen = until_job(&first, &[(JOB, "1")], |row| row.get(HELD) > Some(1.0));
    let (since, before) = (Instant::now(), seen.sum(HELD, &[(JOB, "1")]));
    node.remove_cgroup("/system.slice/slurmstepd.scope/job_2");
    let ended = until_job(&first, &[(JOB, "2")], |row| row.get(SHARE) == Some(0.0));
    assert!(ended.sum(HELD, &[(JOB, "2")]) < before + 1.7);
    first.after(4);
    first.signal(Signal::KILL);
    first.wait();
    std::thread::sleep(Duration::from_secs(2));

    let second = node.run(&args);
    until_job(&second, &[(JOB, "1")], |row| row.get(HELD) > Some(0.5));
    let lived = before + since.elapsed().as_secs_f64();
    second.terminate();
    let stored = gpuledger_tests::StateFolder(state).records();
    let held = |job: &str| {
        stored
            .iter()
            .filter(|it| it[JOB] == job)
            .map(|it| it.number(HELD))
            .sum::<f64>()
    };
    assert_near(held("1"), lived, 0.7, "the job that ran on");
    assert_near(
        held("2"),
        ended.sum(HELD, &[(JOB, "2")]),
        0.01,
        "the job whose epilog was missed",
    );
}

#[test]
fn job_is_billed_for_the_time_in_which_slurmd_had_not_named_its_gpu() {
    let node = slurm_node(&gpus(1), &[]);
    fs::remove_file(node.path(&format!("{FOLDER}/devices"))).unwrap();
    let agent = node.run(&[]);
    agent.until("Slurm's folder is read", |books| books.is_up("slurm"));
    // The time before a record's boundary would stay unallocated.
    let left = 3600 - UNIX_EPOCH.elapsed().unwrap().as_secs() % 3600;
    std::thread::sleep(Duration::from_secs(if left < 30 { left + 1 } else { 0 }));
    let began = Instant::now();
    start_job(&node, 1, "job_1", "GPUS=0");
    std::thread::sleep(Duration::from_secs(5));
    save(
        &node,
        "devices",
        "Gres Name=gpu Count=1 File=/dev/nvidia7\n",
    );
    let books = until_job(&agent, &[(JOB, "1")], |row| row.number(HELD) > 0.0);
    let held = books.account(&[(JOB, "1")]).unwrap().number(HELD);
    assert!(
        (4.0..began.elapsed().as_secs_f64()).contains(&held),
        "{held}"
    );
}

#[test]
fn without_slurms_table_a_job_is_not_accused_and_a_late_table_corrects_it() {
    let node = slurm_node(&gpus(2), &[]);
    let agent = node.run(&[]);
    let step = start_job(&node, 1, "job_1", "GPUS=0 MPS=25");
    node.spawn("own", &step).compute(Context::on(1).duty(0.5));
    let [guessed, real] = [0, 1].map(|gpu| node.uuid(gpu));
    let books = until_job(&agent, &[("hw.id", &real), (JOB, "1")], |row| {
        row.busy() > 0.5
    });
    assert_eq!(books.sum(SHARE, &[("hw.id", &guessed)]), 0.25);

    save(
        &node,
        "devices",
        "Gres Name=gpu Count=1 File=/dev/nvidia8\n",
    );
    let books = until_job(&agent, &[("hw.id", &real), (JOB, "1")], |row| {
        row.get(SHARE) == Some(0.25)
    });
    assert_eq!(
        books.sum(
            SHARE,
            &[("gpu.resource.name", "gres/mps"), ("hw.id", &real)]
        ),
        0.25
    );
    assert_eq!(agent.logged("got nothing from `slurmd -G`").len(), 1);
    assert_never_accused(&agent, &[]);
}

#[test]
fn work_over_ssh_is_the_jobs_only_on_its_gpu_and_by_its_user() {
    let node = slurm_node(&gpus(2), &["/dev/nvidia7", "/dev/nvidia8"]);
    start_job(&node, 1, "job_1", "GPUS=0");
    let agent = node.run(&[]);
    until_job(&agent, &[(JOB, "1")], |_| true);
    for (name, user, gpu) in [
        ("own", 1001, 0),
        ("stranger", 1002, 0),
        ("elsewhere", 1001, 1),
    ] {
        let session = format!("/user.slice/user-{user}.slice/session-9.scope");
        node.spawn(name, &session).compute_ticks(gpu, 10);
    }
    let books = settle(&agent);
    assert_billed(&node, books.account(&[(JOB, "1")]).unwrap(), "own", 0);
    for (name, user, gpu) in [("stranger", "1002", 0), ("elsewhere", "1001", 1)] {
        let row = books.account(&[("user.id", user), ("hw.id", &node.uuid(gpu))]);
        assert_billed(&node, row.unwrap(), name, gpu);
    }
}
