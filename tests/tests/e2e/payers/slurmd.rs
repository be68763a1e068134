//! The prolog and the epilog, under a real Slurm and on a machine where nothing works.

use std::path::Path;
use std::process::Command;

use gpuledger_tests::{Node, binaries, gpus, link, skip, write};
use serde_json::json;

use super::bill;
use crate::checks::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

#[test]
fn bill_by_job_agrees_with_sacct() {
    if let Some(tool) = ["slurmd", "slurmctld", "slurmdbd", "munged", "mariadbd"]
        .iter()
        .find(|it| binaries::tool(it).is_none())
    {
        return skip(&format!("needs {tool}"));
    }
    let Some(node) = Node::real(&gpus(4)) else {
        return;
    };
    node.remove_kubernetes();
    std::fs::remove_dir(node.path("sys/fs/cgroup")).unwrap();
    link("/sys/fs/cgroup", &node.path("sys/fs/cgroup"));
    let agent = node.run(&[]);
    let mut slurm = Command::new("unshare");
    slurm.args([
        "--net",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-c",
        include_str!("slurmd.sh"),
        "sh",
    ]);
    let output = slurm
        .arg(node.path("").components().as_path())
        .arg(DEPLOY)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    agent.terminate();

    let bill = bill(&agent, "--by job,user,account,partition");
    let rows = bill["rows"].as_array().unwrap();
    let mut with_gpus = 0;
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        let [job, user, account, partition, elapsed, resources, _] =
            line.split('|').collect::<Vec<_>>()[..]
        else {
            panic!("{line}");
        };
        let count = |name: &str| {
            resources
                .split(',')
                .find_map(|it| it.strip_prefix(name)?.parse::<f64>().ok())
        };
        let row = rows.iter().find(|row| row["keys"]["job"] == job);
        let Some(gpus) = count("gres/gpu=").or(count("gres/shard=").map(|shards| shards / 4.0))
        else {
            assert_eq!(row, None, "it had no GPU");
            continue;
        };
        let row = row.unwrap_or_else(|| panic!("no row for {line} in {bill}"));
        assert_eq!(
            row["keys"],
            json!({"job": job, "user": user, "account": account, "partition": partition})
        );
        let (held, truth) = (
            row["held_seconds"].as_f64().unwrap(),
            gpus * elapsed.parse::<f64>().unwrap(),
        );
        println!("{line}: {held} s");
        assert_near(held, truth, 2.0 * gpus.min(1.0), line);
        with_gpus += 1;
    }
    assert_eq!((with_gpus, rows.len()), (5, 5));
    assert_eq!(agent.logged("Slurm"), [""; 0]);
    let left: Vec<_> = node
        .path("run/gpuledger/slurm")
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().file_name())
        .collect();
    assert_eq!(left, ["devices"]);
}

#[test]
fn scripts_succeed_without_waiting_whatever_is_broken() {
    let Some(node) = Node::real(&[]) else {
        return;
    };
    let run = |script: &str, mount_options: &str| {
        let mut command = Command::new("unshare");
        let line = r#"mount --bind -o "$0" "$1" /run && exec "$2""#;
        command
            .args(["--mount", "sh", "-c", line, mount_options])
            .arg(node.path("run"));
        command.arg(Path::new(DEPLOY).join("slurm").join(script));
        let path = format!("{}:/usr/bin:/bin", node.path("bin").display());
        let output = command
            .envs([
                ("SLURM_JOB_ID", "7"),
                ("SLURM_JOB_GPUS", "0"),
                ("PATH", &path),
            ])
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{script}: {output:?}"
        );
    };
    write(&node.path("run/other"), "");
    run("prolog.sh", "ro");
    run("epilog.sh", "ro");

    // This `slurmd -G` hangs for as long as the node is there.
    write(
        &node.path("bin/slurmd"),
        "#!/bin/sh\nwhile [ -e \"$0\" ]; do sleep 0.1; done\n",
    );
    assert!(
        Command::new("chmod")
            .arg("+x")
            .arg(node.path("bin/slurmd"))
            .status()
            .unwrap()
            .success()
    );
    run("prolog.sh", "rw");
    let is_there = |name: &str| node.path(&format!("run/gpuledger/slurm/{name}")).exists();
    assert!(is_there("7.job") && !is_there("devices"));
    run("epilog.sh", "rw");
    assert!(!is_there("7.job"));
}
