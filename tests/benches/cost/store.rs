//! What the stored ledger adds to the cost of 100 busy pods, when it already holds a year.

use std::fs::{self, File};
use std::thread;
use std::time::{Duration, Instant};

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Agent, Books, Node, StateFolder};
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

use crate::{Row, meter, steady, year};

pub const PODS: usize = 100;
const MIB: f64 = (1 << 20) as f64;
/// `--interval` while a start is timed, and so the error of that time.
const STEP: Duration = Duration::from_millis(50);

pub fn measure() -> Vec<Row> {
    eprintln!("Measuring the store");
    // TMPDIR may be in memory, where no write is counted.
    let disk = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).expect("can't make a folder");
    let [new, old] = ["new", "old"].map(|name| StateFolder(disk.path().join(name)));
    let node = steady::busy_node(PODS);
    bill_briefly(&node, &new);
    bill_briefly(&node, &old);
    let records = year::fill(&old, PODS, year::HOURS);
    let size = old.bytes() as f64 / MIB;

    let (mut with_none, mut with_year) = (Duration::MAX, Duration::MAX);
    for _ in 0..5 {
        with_none = with_none.min(time_start(&node, &new));
        with_year = with_year.min(time_start(&node, &old));
    }
    let mut rows = side_by_side(&node, &old);
    assert!(
        old.count("records") > records,
        "the agent did not keep the year"
    );
    rows.push(Row {
        measure: "A year of hourly records",
        result: format!("{size:.0} MiB for {records} records"),
        target: "114 MiB",
        is_met: size <= 114.0,
    });
    rows.push(Row {
        measure: "A start with that year",
        result: format!(
            "{:.2} s, against {:.2} s with none",
            with_year.as_secs_f64(),
            with_none.as_secs_f64()
        ),
        target: "No rise beyond noise (15% and 50 ms)",
        is_met: with_year <= with_none.mul_f64(steady::NOISE) + STEP,
    });
    rows
}

/// Leaves a ledger with a record of each pod.
pub fn bill_briefly(node: &Node, folder: &StateFolder) {
    let agent = start_printing(node, folder, "500ms");
    agent.until("every pod is billed", |books| {
        count_pods(books, "gpu.workload.busy.time") == PODS
    });
    agent.terminate();
}

fn start_printing(node: &Node, folder: &StateFolder, interval: &str) -> Agent {
    let args = [
        "run",
        "--kube-api",
        "--stdout",
        "json",
        "--interval",
        interval,
    ];
    Agent::spawn(node.command(&[&args[..], &["--state-dir", folder.flag()]].concat()))
}

/// The pods that have some of a metric.
pub fn count_pods(books: &Books, metric: &str) -> usize {
    let pods = books.select(&[("gpu.owner.kind", "pod")]).into_iter();
    pods.filter(|row| row.get(metric) > Some(0.0)).count()
}

/// Until the store is up and every pod is billed, with none of the ledger in the page cache.
fn time_start(node: &Node, folder: &StateFolder) -> Duration {
    for entry in fs::read_dir(folder.path())
        .expect("there is a ledger")
        .flatten()
    {
        let file = File::open(entry.path()).expect("can't open the ledger");
        file.sync_all().expect("can't flush the ledger");
        fadvise(&file, 0, None, Advice::DontNeed).expect("can't empty the cache");
    }
    let spawned = Instant::now();
    let agent = start_printing(node, folder, &format!("{}ms", STEP.as_millis()));
    agent.until("it is at work", |books| {
        books.is_up("store") && count_pods(books, "gpu.workload.allocated.time") == PODS
    });
    let taken = spawned.elapsed();
    agent.terminate();
    taken
}

/// An agent with the store and one without run at once, so that the machine's noise hits both.
fn side_by_side(node: &Node, folder: &StateFolder) -> Vec<Row> {
    // So the measured minute has the work of one boundary, which by default comes once an hour.
    let args = ["--record-interval", "1m", "--state-dir", folder.flag()];
    let receivers = [(); 2].map(|()| Receiver::new(Protocol::Grpc));
    let run = |name, receiver, args| {
        let agent = crate::start_copy(name, node, receiver, args);
        steady::warm_up(receiver);
        let pids = meter::processes(&agent);
        let (before, since) = (meter::written(&pids), Instant::now());
        let cost = steady::measure(&agent, receiver, PODS, || ());
        let each_second = (meter::written(&pids) - before) as f64 / since.elapsed().as_secs_f64();
        (cost, each_second * 86_400.0 / MIB, agent)
    };
    let stored_before = folder.count("records");
    let ((with, daily, _storing), (without, _, _plain)) = thread::scope(|scope| {
        let without = scope.spawn(|| run("plain", &receivers[1], &args[..2]));
        let with = run("storing", &receivers[0], &args);
        (with, without.join().expect("the measurement failed"))
    });
    let stored = folder.count("records") - stored_before;
    assert!(stored >= PODS as i64, "only {stored} records were stored");
    assert!(
        daily > 0.0,
        "no write was counted: the target folder must be on a disk"
    );

    let (cpu, pss) = (
        with.cpu_percent - without.cpu_percent,
        with.pss - without.pss,
    );
    vec![
        Row {
            measure: "The store's CPU with 100 busy pods",
            result: format!(
                "{cpu:+.3}% of a core: {:.3}%, against {:.3}% without",
                with.cpu_percent, without.cpu_percent
            ),
            target: "0.05%",
            is_met: cpu <= 0.05,
        },
        Row {
            measure: "Its memory (PSS)",
            result: format!(
                "{pss:+.1} MiB: {:.1} MiB, against {:.1} MiB without",
                with.pss, without.pss
            ),
            target: "3 MiB",
            is_met: pss <= 3.0,
        },
        Row {
            measure: "Its writes",
            result: format!("{daily:.0} MiB a day"),
            target: "450 MiB",
            is_met: daily <= 450.0,
        },
    ]
}
