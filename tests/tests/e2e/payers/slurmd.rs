//! The prolog and the epilog, under a real Slurm and on a machine where nothing works.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use gpuledger_tests::{Node, binaries, gpus, link, skip, skip_impossible, wait_for, write};
use serde_json::json;

use super::bill;
use crate::checks::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

#[test]
fn bill_by_job_agrees_with_sacct_with_shards() {
    compare_with_sacct("gpu,shard");
}

#[test]
fn bill_by_job_agrees_with_sacct_where_gpus_are_a_range_of_files() {
    compare_with_sacct("gpu");
}

fn compare_with_sacct(gres_types: &str) {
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
    fs::remove_dir(node.path("sys/fs/cgroup")).unwrap();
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
        .args([DEPLOY, gres_types])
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
    install_slurmd(&node, r#"while [ -e "$0" ]; do sleep 0.1; done"#);
    run("prolog.sh", "rw");
    let is_there = |name: &str| node.path(&format!("run/gpuledger/slurm/{name}")).exists();
    assert!(is_there("7.job") && !is_there("devices"));
    run("epilog.sh", "rw");
    assert!(!is_there("7.job"));
}

fn install_slurmd(node: &Node, script: &str) {
    write(&node.path("bin/slurmd"), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(node.path("bin/slurmd"), Permissions::from_mode(0o755)).unwrap();
}

/// The stand-in is as silent as Slurm 24.11 under `SlurmdDebug=error`, and tells which cgroup 25.11 would reset.
#[test]
fn devices_are_asked_for_verbosely_and_outside_the_daemons_cgroup() {
    let Some(node) = Node::real(&[]) else {
        return;
    };
    let daemon = node.spawn("daemon", "/slurmd.service/slurmd");
    let cgroup = daemon.shell("sed -n 's/^0:://p' /proc/self/cgroup");
    let Some(service) = cgroup.strip_suffix("/slurmd") else {
        return skip_impossible("needs cgroup v2");
    };
    let tell = r#"echo "Gres Name=gpu $(sed -n 's/^0:://p' /proc/self/cgroup)" >&2"#;
    install_slurmd(&node, &format!(r#"case " $* " in *" -v "*) {tell};; esac"#));
    write(&node.path("run/other"), "");
    let root = node.path("");
    let mounts = "mount --bind run /run && { test -e /sys/fs/cgroup/cgroup.procs || mount --bind /sys/fs/cgroup/unified /sys/fs/cgroup; }";
    daemon.shell(&format!(
        "cd {}; SLURM_JOB_ID=7 SLURM_JOB_GPUS=0 PATH=$PWD/bin:$PATH unshare --mount sh -c '{mounts} && {DEPLOY}/slurm/prolog.sh'",
        root.display()
    ));

    let table = wait_for("the table is saved", || {
        fs::read_to_string(node.path("run/gpuledger/slurm/devices")).ok()
    });
    let used = table.trim().strip_prefix("Gres Name=gpu ").expect(&table);
    let spare = used.strip_suffix("/slurmd").expect(used);
    assert_eq!(Path::new(spare).parent(), Some(Path::new(service)));
    let is_left = |mount: &str| Path::new(&format!("/sys/fs/cgroup{mount}{spare}")).exists();
    assert!(!is_left("") && !is_left("/unified"));
}
