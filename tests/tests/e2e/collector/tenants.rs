//! The main job: a node with every awkward tenant at once, through the Collector, to a bill.

use std::collections::BTreeMap;
use std::time::Duration;

use gpuledger_tests::otlp::Protocol;
use gpuledger_tests::{Context, NODE_NAME, Node, Record, gpus, replicas, wait_until};

use super::Site;
use crate::checks::*;
use crate::payers::slurm::{save, start_job};
use crate::report::command::cents;
use crate::store::scene::now;

/// The bill is for so many whole seconds, in which every allocation stands and all the work is done.
const PERIOD: i64 = 20;
const TICK: f64 = 0.05;

#[test]
fn each_tenant_pays_its_true_cost_from_the_collectors_files_and_from_the_ledger() {
    let Some(site) = Site::new() else { return };
    let _collector = super::start(site.collector());
    let node = Node::new(&gpus(9));
    let sticky = ("nvidia.com/gpu.deploy.nvsm", "paused-for-mig-change");
    node.api.put_labelled("Node", NODE_NAME, &[sticky]);
    let pod = |name: &str| node.pod(name, name);
    let slices = |gpu, count| {
        let ids = replicas(&node.uuid(gpu), count);
        node.kubelet.advertise(GPU, &ids);
        ids
    };
    let session = |user: u32| format!("/user.slice/user-{user}.slice/session-9.scope");
    // Each load has a process, a GPU and a number of ticks.
    let mut loads = Vec::new();

    let sidecar = pod("sidecar")
        .holds(GPU, [node.uuid(0)])
        .container("second");
    loads.push((sidecar.start().spawn("second"), Context::on(0).ticks(300)));

    let quarters = slices(1, 4);
    let quarters = [0, 1, 2, 3].map(|n| pod(&format!("q{n}")).holds(GPU, [&quarters[n]]).start());
    loads.push((quarters[0].spawn("main"), Context::on(1).ticks(300)));

    pod("host").holds(GPU, [node.uuid(2)]).start();
    loads.push((
        pod("guest").start().spawn("main"),
        Context::on(2).ticks(200),
    ));

    let burst = pod("burst").holds(GPU, &slices(3, 4)[..1]).start();
    loads.push((burst.spawn("main"), Context::on(3).ticks(240)));
    pod("finished")
        .holds(GPU, &replicas(&node.uuid(3), 4)[1..])
        .start()
        .finish();

    let memory = node.sim.gpus()[4].memory_mib * 3 / 4;
    node.spawn("parked", &session(2002))
        .compute(Context::on(4).memory_mib(memory));

    let tenth = pod("tenth").holds(GPU, &slices(5, 10)[..1]).start();
    let like_job = tenth.container_cgroup("main") + "/system.slice/slurmstepd.scope/job_3/step_0";
    loads.push((node.spawn("tenth", &like_job), Context::on(5).ticks(300)));

    // The GPUs 5 and 6 have the minors 15 and 16.
    save(
        &node,
        "devices",
        "Gres Name=gpu Type=h100 Count=2 Index=0 ID=7696487 File=/dev/nvidia[15-16] (null)\n",
    );
    start_job(&node, 1, "job_1", "GPUS=1");
    loads.push((node.spawn("ssh", &session(1001)), Context::on(6).ticks(300)));

    let [cheat, daemon] = ["cheat", "daemon"].map(|name| {
        let cgroup = pod(name).start().container_cgroup("main");
        let server = node.spawn("nvidia-cuda-mps-server", &cgroup);
        server.compute(Context::on(7).memory_mib(30));
        server
    });
    let client = pod("client").holds(GPU, &slices(7, 4)[..1]).start();
    client.run(Context::on(7).mps_client(Some(daemon.pid())));
    loads.push((cheat, Context::on(7).memory_mib(30).ticks(200).tag("cheat")));

    let hub = node.spawn("hub", "/system.slice/jupyter-bo-singleuser.service");
    hub.run_as(2003);
    loads.push((hub, Context::on(8).ticks(100)));

    let agent = site.agent(&node, Protocol::Grpc, &["--kube-api"]);
    settle(&agent);
    // The rule goes by the hour, so the period must lie within one.
    while now() / 1000 % 3600 > 3600 - PERIOD - 5 {
        std::thread::sleep(Duration::from_secs(1));
    }
    let from = (now() / 1000 + 1) * 1000;
    wait_until("the period begins", || now() >= from);
    for (process, load) in loads {
        process.compute(load);
    }
    wait_until("the period has ended", || now() >= from + PERIOD * 1000);
    site.stop(&agent);

    let (truth, whole) = (node.sim.truth(), PERIOD as f64);
    let (quarter, busy) = (whole / 4.0, |tag| truth.busy(tag));
    let oversold = |claim: f64, all: f64| claim * whole / all;
    let of_quarters = |claim| oversold(claim, busy("q0") + 3.0 * quarter);
    let wanted = BTreeMap::from([
        ("sidecar", whole),
        ("q0", of_quarters(busy("q0"))),
        ("q1", of_quarters(quarter)),
        ("q2", of_quarters(quarter)),
        ("q3", of_quarters(quarter)),
        ("host", oversold(whole, whole + busy("guest"))),
        ("guest", oversold(busy("guest"), whole + busy("guest"))),
        ("burst", busy("burst")),
        ("2002", 0.75 * whole),
        ("tenth", busy("tenth")),
        ("physics", whole),
        ("client", quarter),
        ("cheat", busy("cheat")),
        ("daemon", 0.0),
        ("2003", busy("hub")),
    ]);
    let [from, to] = [from, from + PERIOD * 1000].map(Record::rfc3339);
    // At this price a second costs 10.
    let bill = site.bill(&format!("--from {from} --to {to} --price 36000"));
    let rows = bill["rows"].as_array().unwrap().iter();
    let paid: BTreeMap<_, _> = rows
        .map(|row| {
            (
                row["keys"]["group"].as_str().unwrap(),
                cents(row) as f64 / 1e3,
            )
        })
        .collect();
    assert!(paid.keys().eq(wanted.keys()), "{paid:?}");
    for (payer, seconds) in wanted {
        assert_near(paid[payer], seconds, TICK.max(seconds / 100.0), payer);
    }
}
