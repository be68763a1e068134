//! The queries that compare use with held time, and the alerts, where jobs have series of their own.

use std::fs;
use std::process::Command;
use std::time::Duration;

use gpuledger_tests::{Context, Node, Port, binaries, gpus, skip, write};
use serde_json::{Value, json};

use super::rules::{RULES, assert_passes};
use super::server::{Prometheus, about, by, exactly};
use super::shorten;

const DASHBOARD: &str = include_str!("../../../../deploy/chart/files/dashboard.json");
const QUERIES: &str = include_str!("../../../../docs/reference/queries.md");
const SCRAPES: Duration = Duration::from_millis(500);

/// Made-up owners: the labels of each, and the GPUs that it holds, keeps busy and encodes on.
fn owners() -> [(String, [f64; 3]); 7] {
    let pod = |name: &str, job: &str| {
        format!(r#"gpu_owner_kind="pod",k8s_pod_label_team="{name}",k8s_pod_name="{name}",{job}"#)
    };
    let slurm = |id| format!(r#"gpu_owner_kind="slurm",user_name="ann",slurm_job_id="{id}""#);
    [
        (pod("slurmd", ""), [1.0, 0.0, 0.0]),
        (pod("slurmd", r#"slurm_job_id="1""#), [0.0, 0.75, 0.0]),
        (pod("condor", ""), [1.0, 0.0, 0.0]),
        (pod("condor", r#"batch_job_id="2""#), [0.0, 0.0, 0.5]),
        (pod("asleep", ""), [1.0, 0.0, 0.0]),
        // One user's two jobs on one GPU, which differ only in their IDs.
        (slurm(3), [0.5, 0.5, 0.0]),
        (slurm(4), [0.5, 0.0, 0.0]),
    ]
}

fn series() -> Vec<Value> {
    let mut all = vec![json!({"series": "hw_gpu_memory_limit_bytes", "values": "8x18"})];
    for (labels, [held, busy, encoding]) in owners() {
        let counter = |gpus: f64| format!("0+{}x18", gpus * 600.0);
        let mut metrics = vec![
            ("allocation_ratio", format!("{held}x18")),
            ("utilization_ratio", format!("{busy}x18")),
            ("memory_peak_bytes", "2x18".into()),
            ("allocated_time_seconds_total", counter(held)),
            ("busy_time_seconds_total", counter(busy)),
            ("unmeasured_time_seconds_total", counter(0.0)),
        ];
        metrics.extend((encoding > 0.0).then(|| ("encoder_time_seconds_total", counter(encoding))));
        all.extend(metrics.iter().map(|(name, values)| {
            json!({"series": format!("gpu_workload_{name}{{{labels}}}"), "values": values})
        }));
    }
    all
}

fn panel(title: &str) -> String {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let mut panels = dashboard["panels"].as_array().unwrap().iter();
    let query = &panels.find(|it| it["title"] == title).unwrap()["targets"][0]["expr"];
    let query = query.as_str().unwrap().replace("$node", ".*");
    query.replace("$__range", "1h")
}

/// The first query under a heading.
fn documented(heading: &str) -> String {
    let section = QUERIES.split_once(heading).unwrap().1;
    let block = section.split("```").nth(1).unwrap();
    block.trim_start_matches("promql").replace("[7d]", "[1h]")
}

#[test]
fn the_work_of_jobs_inside_a_pod_is_the_pods() {
    let Some(promtool) = binaries::tool("promtool") else {
        return skip("needs promtool");
    };
    let pod = |name| format!(r#"{{k8s_pod_name="{name}"}}"#);
    let team = |name| format!(r#"{{k8s_pod_label_team="{name}"}}"#);
    let job = r#"{slurm_job_id="4",user_name="ann"}"#.to_owned();
    let by_owner = |query| format!("sum by (k8s_pod_name, slurm_job_id, user_name) ({query})");
    let idle = vec![(pod("asleep"), 1.0), (job.clone(), 0.5)];
    let user = r#"{user_name="ann"}"#.to_owned();
    let cases = [
        (panel("Idle allocations"), idle.clone()),
        (
            by_owner(documented("## Which allocations have idled")),
            idle,
        ),
        (
            panel("Waste"),
            vec![
                (pod("slurmd"), 0.25),
                (pod("condor"), 0.5),
                (pod("asleep"), 1.0),
                (user, 0.5),
            ],
        ),
        (
            documented("## How much of that did it use"),
            vec![
                (team("slurmd"), 0.75),
                (team("condor"), 0.0),
                (team("asleep"), 0.0),
                ("{}".into(), 0.5),
            ],
        ),
        (
            by_owner(documented("## Which workloads would fit")),
            vec![(pod("asleep"), 0.25), (job, 0.25)],
        ),
    ];
    let cases = cases.map(|(query, rows)| {
        let rows = rows
            .iter()
            .map(|(labels, value)| json!({"labels": labels, "value": value}));
        json!({"expr": query, "eval_time": "3h", "exp_samples": Vec::from_iter(rows)})
    });
    let test = json!({"interval": "10m", "input_series": series(), "promql_expr_test": cases});
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("test.yaml");
    write(&file, json!({"tests": [test]}).to_string());
    assert_passes(Command::new(promtool).args(["test", "rules"]).arg(file));
}

#[test]
fn a_pod_whose_job_works_raises_no_alert() {
    let (node, port) = (Node::new(&gpus(2)), Port::reserve());
    let pod = |name, gpu| {
        node.pod("hpc", name)
            .holds("nvidia.com/gpu", [node.uuid(gpu)])
            .start()
    };
    node.api
        .put_labelled("Namespace", "hpc", &[("example.com/cost-center", "42")]);
    let scope = pod("slurmd", 0).container_cgroup("main") + "/system.slice/slurmstepd.scope";
    let job = node.spawn("job", &format!("{scope}/job_51/step_0"));
    job.compute(Context::on(0).duty(0.8));
    pod("asleep", 1);
    let listen = format!("--listen={}", port.address());
    let _agent = node.run(&[
        &listen,
        "--kube-api",
        "--namespace-labels=example.com/cost-center",
    ]);
    // As the chart does for that label.
    const PAYER: &str = "k8s_namespace_label_example_com_cost_center";
    let rules = shorten(RULES).replace("k8s_pod_label_team", PAYER);
    let Some(prometheus) = Prometheus::start(&port, SCRAPES, &rules) else {
        return;
    };
    // Both pods have held their GPUs for as long, so the alert has judged both.
    let only = [("GpuAllocationIdle asleep", exactly(1.0))];
    prometheus.expect(&[
        ("ALERTS", by(&["alertname", "k8s_pod_name"], only)),
        (
            "team:gpu_workload_busy_time_seconds:rate5m",
            by(&[PAYER], [("42", about(0.8))]),
        ),
    ]);
}

#[test]
fn without_kubernetes_only_an_idle_job_raises_an_alert() {
    let (node, port) = (Node::new(&gpus(2)), Port::reserve());
    node.remove_kubernetes();
    let job = "sys/fs/cgroup/system.slice/slurmstepd.scope/job_7/step_0";
    fs::create_dir_all(node.path(job)).unwrap();
    let minor = node.sim.gpus()[0].minor;
    let gres =
        format!("Gres Name=gpu Type=h100 Count=1 Index=0 ID=7696487 File=/dev/nvidia{minor}\n");
    write(&node.path("run/gpuledger/slurm/devices"), gres);
    write(
        &node.path("run/gpuledger/slurm/7.job"),
        "UID=1001\0USER=ada\0ACCOUNT=physics\0GPUS=0\0",
    );
    let service = node.spawn("vllm", "/system.slice/vllm.service");
    service.compute(Context::on(1).duty(1.0));
    let _agent = node.run(&[&format!("--listen={}", port.address())]);
    let Some(prometheus) = Prometheus::start(&port, SCRAPES, &shorten(RULES)) else {
        return;
    };
    // It is the slowest alert, so any other would be there too.
    let labels = &["alertname", "slurm_job_id", "user_name", "slurm_account"];
    let only = [("GpuAllocationIdle 7 ada physics", exactly(1.0))];
    prometheus.expect(&[("ALERTS", by(labels, only))]);
}
