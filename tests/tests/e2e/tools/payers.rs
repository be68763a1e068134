//! The owners in `ps` and `top` that are not plain pods.

use std::fs;

use gpuledger_tests::{Change, Context, Node, Port, Terminal, gpus, wait_for, write};
use serde_json::json;

use super::{Document, finish, lines_with};
use crate::checks::GPU;

#[test]
fn a_machine_without_kubernetes_has_names_and_no_warning() {
    let node = Node::new(&gpus(4));
    node.remove_kubernetes();
    write(
        &node.path("etc/passwd"),
        "bo:x:1002:1002::/home/bo:/bin/sh\n",
    );
    let login = node.spawn("python", "/user.slice/user-1002.slice/session-4.scope");
    login.compute(Context::on(0).duty(0.0).memory_mib(1024));
    let id = node.unique_hex();
    write(
        &node.path(&format!("var/lib/docker/containers/{id}/config.v2.json")),
        json!({"Name": "/llm", "Config": {"Image": "vllm:1"}}).to_string(),
    );
    let server = node.spawn("vllm", &format!("/system.slice/docker-{id}.scope"));
    server.compute(Context::on(1).duty(1.0));
    let job = "sys/fs/cgroup/system.slice/slurmstepd.scope/job_7/step_0";
    fs::create_dir_all(node.path(job)).unwrap();
    let gres = "Gres Name=gpu Type=h100 Count=1 Index=0 ID=7696487 File=/dev/nvidia5\n";
    write(&node.path("run/gpuledger/slurm/devices"), gres);
    let values = "UID=1001 USER=ada ACCOUNT=physics GPUS=0 ";
    write(
        &node.path("run/gpuledger/slurm/7.job"),
        values.replace(' ', "\0"),
    );

    let ps = |args: &[&str]| node.command(&[&["ps", "--wait", "40s"], args].concat());
    let outcome = finish(ps(&["-o", "wide"]));
    assert_eq!((outcome.code, outcome.stderr.as_str()), (Some(0), ""));
    let table = &outcome.stdout;
    for (owner, word) in [
        ("host(bo)", "context"),
        ("container:llm", "vllm:1"),
        ("slurm:7(ada)", "physics"),
        (&node.uuid(3), "free"),
    ] {
        assert!(
            lines_with(table, owner).concat().contains(&word),
            "{owner}: {table}"
        );
    }
    let idle = Document::of(ps(&["--state", "idle", "-o", "json"])).processes;
    let names: Vec<_> = (idle.iter())
        .map(|row| (row.text("user.name"), row.text("slurm.account")))
        .collect();
    assert_eq!(names, [("bo", ""), ("ada", "physics")]);

    let Some(terminal) = Terminal::run(&node.command(&["top"]), 100, 24) else {
        return;
    };
    terminal.until("all is there, and no note is", |screen| {
        let above_keys = screen.trim_end().lines().nth_back(1);
        screen.contains("2 idle  1 free")
            && screen.contains("container:llm")
            && above_keys.is_some_and(|line| line.trim().is_empty())
    });
}

#[test]
fn a_pod_is_not_idle_while_jobs_inside_it_work_or_have_just_worked() {
    let node = Node::new(&gpus(2));
    let pod = node.pod("hpc", "slurmd").owner("StatefulSet", "nodes");
    let pod = pod.holds(GPU, [node.uuid(0)]).start();
    node.pod("hpc", "unused").holds(GPU, [node.uuid(1)]).start();
    let cgroup = pod.container_cgroup("main") + "/system.slice/slurmstepd.scope/job_51/step_0";
    let job = node.spawn("job", &cgroup);
    job.compute(Context::on(0).duty(1.0));

    let ps = |args: &[&str]| node.command(&[&["ps", "--wait", "40s"], args].concat());
    let table = finish(ps(&["-o", "wide", "--kube-api"])).stdout;
    let rows = lines_with(&table, "hpc/slurmd");
    let rows: Vec<_> = rows
        .iter()
        .map(|it| [it[3], it[6], it[12], it[13]])
        .collect();
    assert_eq!(
        rows,
        [
            ["hpc/slurmd/main#51", "context", "-", "StatefulSet/nodes"],
            ["hpc/slurmd/main", "lent", "-", "StatefulSet/nodes"],
        ]
    );
    if let Some(terminal) = Terminal::run(&node.command(&["top"]), 100, 24) {
        let screen = terminal.until("the job works", |screen| {
            lines_with(screen, "main#51").concat().contains(&"100%") && screen.contains("IDLE")
        });
        let idle = lines_with(&screen, "IDLE");
        assert!(
            matches!(&idle[..], [it] if it.contains(&"hpc/unused/main")),
            "{screen}"
        );
    }

    let port = Port::reserve();
    let listen = port.address().to_string();
    let agent = node.run(&["--listen", &listen]);
    agent.until("the job is billed", |books| {
        books
            .account(&[("slurm.job.id", "51")])
            .is_some_and(|row| row.busy() > 0.2)
    });
    node.sim.apply(Change::End { pid: job.pid() });
    job.exit();
    let listed = wait_for("the pod is idle", || {
        let listed = Document::of(ps(&["--listen", &listen, "-s", "idle", "-o", "json"]));
        listed.pods().contains(&"slurmd").then_some(listed)
    });
    let row = listed.pod("slurmd");
    assert!(
        row.number("gpu.idle.time") >= 5.0 && row["gpu.idle.at_least"] == false,
        "{row:?}"
    );
}
