//! A scheduler that runs inside a pod.

use gpuledger_tests::{Context, Node, gpus};

use super::bill;
use crate::checks::*;

#[test]
fn jobs_inside_a_pod_are_told_apart_and_the_pods_held_time_is_billed_once() {
    let node = Node::new(&gpus(1));
    let pod = node.pod("hpc", "slurmd").holds(GPU, [node.uuid(0)]).start();
    let agent = node.run(&[]);
    let scope = format!(
        "{}/system.slice/slurmstepd.scope",
        pod.container_cgroup("main")
    );
    for (job, ticks) in [("51", 10), ("52", 20)] {
        node.spawn(job, &format!("{scope}/job_{job}/step_0/user/task_0"))
            .compute_ticks(0, ticks)
            .exit();
    }
    let idler = node.spawn("53", &format!("{scope}/job_53/step_0"));
    idler.compute(Context::on(0).duty(0.0));
    settle(&agent);
    let books = agent.stop();

    for job in ["51", "52"] {
        let row = books
            .account(&[("k8s.pod.name", "slurmd"), ("slurm.job.id", job)])
            .unwrap();
        assert_billed(&node, row, job, 0);
        assert_eq!(row.number(HELD), 0.0);
    }
    assert_eq!(books.sum(SHARE, &[]), 1.0);
    assert_never_accused(&agent, &[]);
    let (held, busy) = (
        books.sum(HELD, &[]),
        node.sim.truth().busy("51") + node.sim.truth().busy("52"),
    );
    for by in ["pod", "job"] {
        let total = &bill(&agent, &format!("--by {by} --price 3600"))["total"];
        assert_near(
            total["cost"].as_str().unwrap().parse().unwrap(),
            held,
            0.011,
            by,
        );
    }
    let idle = bill(&agent, "--by pod")["rows"][0]["idle_seconds"]
        .as_f64()
        .unwrap();
    assert_near(idle, held - busy, 0.15, "the pod's idle time");
}
