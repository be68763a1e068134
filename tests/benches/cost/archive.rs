//! The archive of 200 real agents of 8 GPUs, and what being pulled adds to an agent's cost.

use std::io::{Write, copy, sink};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::Duration;

use gpuledger_bill::ledger::PAGES;
use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::{Agent, Context, Gpu, Node, Port, StateFolder, binaries, scrape};
use tempfile::TempDir;

use crate::meter::{self, CpuMeter};
use crate::{Row, report, steady, store, year};

const AGENTS: usize = 200;
const GPUS: usize = 8;
const HOURS: i64 = 30 * 24;

fn start_archive(folder: &Path, port: &Port, agents: &[String], token: &str) -> Agent {
    let mut command = Command::new(binaries::agent());
    command.env_clear().args([
        "archive",
        token,
        "--listen",
        &port.address().to_string(),
        "--agents",
        &agents.join(","),
    ]);
    command.arg("--state-dir").arg(folder);
    let archive = Agent::spawn(command);
    archive.wait_for_log("serving");
    archive
}

/// An agent whose ledger has a month, in which each GPU has had a new pod every day. Also the month's records and held seconds.
fn start_agent(number: usize, disk: &Path, token: &str) -> ((Agent, Node, Port), i64, f64) {
    let gpu = |index| Gpu {
        uuid: format!("GPU-{number:08x}-0000-0000-0000-{index:012x}"),
        ..Gpu::h100(index as u32)
            .minor(index as u32 + 10)
            .tick(Duration::from_millis(200))
    };
    let (node, port) = (
        Node::new(&Vec::from_iter((0..GPUS).map(gpu))),
        Port::reserve(),
    );
    for gpu in 0..GPUS {
        let pod = node.pod(
            &format!("team-{}", (number + gpu) % 50),
            &format!("train-{number}-{gpu}"),
        );
        pod.holds("nvidia.com/gpu", [node.uuid(gpu)])
            .start()
            .run(Context::on(gpu).duty(0.7).memory_mib(40_000));
    }
    let (folder, name) = (
        StateFolder(disk.join(number.to_string())),
        format!("node-{number}"),
    );
    let args = [
        "--node-name",
        &name,
        "--state-dir",
        folder.flag(),
        "--listen",
        &port.address().to_string(),
        token,
    ];
    let first = node.run(&args);
    first.until("every pod is billed", |books| {
        store::count_pods(books, "gpu.workload.busy.time") == GPUS
    });
    first.terminate();
    let records = year::fill(&folder, GPUS, HOURS);
    let held = folder.value("SELECT total(held) / 1e9 FROM records");
    (
        (
            Agent::spawn(node.command(&[&["run"], &args[..]].concat())),
            node,
            port,
        ),
        records,
        held,
    )
}

pub fn measure() -> Vec<Row> {
    let disk = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).expect("can't make a folder");
    gpuledger_tests::write(&disk.path().join("token"), "the benchmark's own token");
    let token = format!("--token-file={}", disk.path().join("token").display());
    let pulled = being_pulled(disk.path(), &token);
    let mut rows = fleet(disk.path(), &token);
    rows.push(pulled);
    rows
}

fn fleet(disk: &Path, token: &str) -> Vec<Row> {
    eprintln!("Starting {AGENTS} agents");
    let start_some = |first: usize| {
        Vec::from_iter(
            (first..AGENTS)
                .step_by(4)
                .map(|it| start_agent(it, disk, token)),
        )
    };
    let agents = thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|it| scope.spawn(move || start_some(it)))
            .map(|it| it.join().expect("an agent did not start"))
    });
    let agents = Vec::from_iter(agents.into_iter().flatten());
    let (records, held) = agents
        .iter()
        .fold((0, 0.0), |all, it| (all.0 + it.1, all.1 + it.2));
    let (port, folder) = (Port::reserve(), StateFolder(disk.join("archive")));
    let archive = start_archive(
        folder.path(),
        &port,
        &Vec::from_iter(agents.iter().map(|it| it.0.2.address().to_string())),
        token,
    );
    let values = |name: &str| {
        let page = scrape::request(port.address(), "GET", "/metrics")
            .expect("the archive is silent")
            .1;
        Vec::from_iter(
            page.lines()
                .filter(|it| it.starts_with(name))
                .filter_map(|it| it.rsplit(' ').next()?.parse::<i64>().ok()),
        )
    };
    eprintln!("Filling the archive with {records} records");
    let filled = (0..900).find(|_| {
        sleep(Duration::from_secs(1));
        values("gpuledger_archive_records_total")[0] >= records
    });
    let filled = filled.expect("the archive did not fill");
    sleep(Duration::from_secs(15));
    let cpu = CpuMeter::start(vec![archive.pid()]);
    sleep(Duration::from_secs(60));
    let (cpu, silences) = (cpu.percent(), values("gpuledger_archive_silence_seconds"));
    assert!(
        silences.len() == AGENTS && silences.iter().all(|it| *it < 20),
        "{silences:?}"
    );
    // On these few cores, the agents would otherwise take the report's time.
    drop(agents);
    let bill = report::run(&[
        &format!("http://{}", port.address()),
        "--price",
        "2.50",
        "-o",
        "json",
    ]);
    assert!(
        (1.0..1.01).contains(&(bill.held() / held)),
        "{} s for {held}",
        bill.held()
    );
    let mut stream = TcpStream::connect(port.address()).expect("the archive is silent");
    write!(stream, "GET /records HTTP/1.1\r\nAccept: {PAGES}\r\n\r\n").expect("can't ask");
    let wire = copy(&mut stream, &mut sink()).expect("the reply broke off") as f64 / 1e6;
    let (peak, size) = (meter::peak(&[archive.pid()]), folder.bytes() as f64 / 1e6);
    vec![
        Row {
            measure: "The archive of 200 agents of 8 GPUs",
            result: format!(
                "{cpu:.2}% of a core, and {peak:.0} MiB at its peak; it filled in {filled} s"
            ),
            target: "5%, and 64 MiB",
            is_met: cpu <= 5.0 && peak <= 64.0,
        },
        Row {
            measure: "A month's bill from it",
            result: format!(
                "{:.1} s, {wire:.1} MB over the wire and {:.0} MiB for {records} records, which take {size:.0} MB on its disk",
                bill.seconds, bill.peak_mib
            ),
            target: "20 s, and 50 MB",
            is_met: bill.seconds <= 20.0 && wire <= 50.0,
        },
    ]
}

/// Two agents run at once, so that the machine's noise hits both.
fn being_pulled(disk: &Path, token: &str) -> Row {
    eprintln!("Measuring an agent that is pulled");
    let (node, ports) = (
        steady::busy_node(store::PODS),
        [(); 3].map(|()| Port::reserve()),
    );
    let archive = start_archive(
        &disk.join("small"),
        &ports[2],
        &[ports[0].address().to_string()],
        token,
    );
    let run = |name: &str, port: &Port| {
        let (receiver, folder) = (Receiver::new(Protocol::Grpc), StateFolder(disk.join(name)));
        let agent = crate::start_copy(
            name,
            &node,
            &receiver,
            &[
                "--state-dir",
                folder.flag(),
                "--listen",
                &port.address().to_string(),
                token,
            ],
        );
        steady::warm_up(&receiver);
        (
            steady::measure(&agent, &receiver, store::PODS, || ()),
            agent,
        )
    };
    let ((with, _pulled), (without, _plain)) = thread::scope(|scope| {
        let without = scope.spawn(|| run("plain", &ports[1]));
        (
            run("pulled", &ports[0]),
            without.join().expect("the measurement failed"),
        )
    });
    archive.wait_for_log("works again");
    Row {
        measure: "An agent with 100 busy pods that is pulled",
        result: format!(
            "{:.3}% of a core and {:.1} MiB, against {:.3}% and {:.1} MiB",
            with.cpu_percent, with.pss, without.cpu_percent, without.pss
        ),
        target: "A tenth more",
        is_met: with.cpu_percent <= 1.1 * without.cpu_percent && with.pss <= 1.1 * without.pss,
    }
}
