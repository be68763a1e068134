//! How fast `gpuledger report` is: on a node's year, and on files beside DuckDB.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use gpuledger_tests::{Agent, NODE_NAME, Node, Port, StateFolder, binaries};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Row, steady, store, year};

const MILLION: usize = 1_000_000;
/// Each has 8 GPUs.
const NODES: usize = 125;
/// One record in so many is in the file twice.
const REPEAT: usize = 20;
/// The same rule in SQL. It prints the query's own time, without Python's start, and each namespace's billed time.
const PEER: &str = r#"
import duckdb, json, sys, time
duckdb.execute('SET enable_progress_bar = false')
start = time.perf_counter()
rows = duckdb.execute('''
    WITH records AS (
        SELECT DISTINCT ON ("gpu.ledger.id", "gpu.record.sequence") "hw.id" AS gpu, "k8s.pod.uid" AS pod,
            "k8s.namespace.name" AS namespace, "gpu.usage.start" AS began, "gpu.usage.end" AS ended,
            "gpu.workload.allocated.time" AS held, "gpu.workload.unmeasured.time" AS unmeasured,
            "gpu.workload.busy.time" AS busy, "gpu.workload.energy" AS energy, "gpu.device.observed.time" AS observed,
            "gpu.workload.memory.time" / "gpu.device.memory.limit" AS memory, date_trunc('hour', began) AS hour
        FROM read_json(?, format = 'newline_delimited', columns = {
            'gpu.ledger.id': UUID, 'gpu.record.sequence': BIGINT, 'hw.id': VARCHAR, 'k8s.pod.uid': VARCHAR,
            'k8s.namespace.name': VARCHAR, 'gpu.usage.start': TIMESTAMP, 'gpu.usage.end': TIMESTAMP,
            'gpu.workload.allocated.time': DOUBLE, 'gpu.workload.unmeasured.time': DOUBLE,
            'gpu.workload.busy.time': DOUBLE, 'gpu.workload.energy': DOUBLE, 'gpu.device.observed.time': DOUBLE,
            'gpu.workload.memory.time': DOUBLE, 'gpu.device.memory.limit': DOUBLE})),
    pods AS (
        SELECT gpu, hour, namespace, sum(held) AS held, sum(busy) AS busy, sum(unmeasured) AS unmeasured,
            sum(energy) AS energy, greatest(sum(held), sum(busy), sum(memory)) AS claim
        FROM records WHERE pod IS NOT NULL GROUP BY gpu, hour, pod, namespace),
    hours AS (
        SELECT gpu, hour, greatest(epoch(max(ended) - min(began)), sum(observed)) AS time FROM records GROUP BY ALL),
    claims AS (SELECT gpu, hour, sum(claim) AS claimed FROM pods GROUP BY ALL)
    SELECT namespace, sum(claim * least(time / claimed, 1)), sum(held), sum(busy), sum(energy),
        sum(greatest(held - unmeasured - busy, 0))
    FROM pods JOIN hours USING (gpu, hour) JOIN claims USING (gpu, hour) GROUP BY namespace''', [sys.argv[1]]).fetchall()
print(json.dumps([time.perf_counter() - start, duckdb.__version__, {row[0]: row[1] for row in rows}]))
"#;

/// Seconds, by namespace.
type Billed = BTreeMap<String, f64>;

pub struct Run {
    pub seconds: f64,
    pub peak_mib: f64,
    output: String,
}

impl Run {
    fn json(&self) -> Value {
        serde_json::from_str(&self.output).expect("the bill is JSON")
    }

    pub fn held(&self) -> f64 {
        self.json()["total"]["held_seconds"]
            .as_f64()
            .expect("it has a total")
    }

    fn billed(&self) -> Billed {
        let billed = |row: &Value| {
            Some((
                row["keys"]["namespace"].as_str()?.into(),
                row["billed_seconds"].as_f64()?,
            ))
        };
        self.json()["rows"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(billed)
            .collect()
    }
}

pub fn measure() -> Vec<Row> {
    eprintln!("Measuring the report");
    let disk = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).expect("can't make a folder");
    let folder = StateFolder(disk.path().join("state"));
    store::bill_briefly(&steady::busy_node(store::PODS), &folder);
    let records = year::fill(&folder, store::PODS, year::HOURS);
    let year = best_of(3, folder.path());
    let stored: f64 = folder.value("SELECT total(held) / 1e9 FROM records");
    assert_close(year.held(), stored);

    let files = disk.path().join("files");
    let first = write_files(&folder, &files);
    let (mut one, mut peer, mut version) = (best_of(1, &first), f64::MAX, String::new());
    for _ in 0..3 {
        let (seconds, billed);
        (seconds, version, billed) = run_peer(&first);
        assert!(
            billed.keys().eq(one.billed().keys()),
            "DuckDB has other rows"
        );
        for (name, billed) in billed {
            assert_close(one.billed()[&name], billed);
        }
        peer = peer.min(seconds);
        one.seconds = one.seconds.min(best_of(1, &first).seconds);
    }
    let ten = best_of(3, &files);
    assert_close(ten.held(), 10.0 * one.held());
    let size = fs::metadata(&first).expect("it was written").len() >> 20;
    let mut rows = vec![
        Row {
            measure: "A report of a node's year",
            result: format!(
                "{:.2} s and {:.0} MiB for {records} records",
                year.seconds, year.peak_mib
            ),
            target: "2.9 s",
            is_met: year.seconds <= 2.9,
        },
        Row {
            measure: "Of a million records of 1,000 GPUs in a file",
            result: format!(
                "{:.2} s and {:.0} MiB for {size} MiB; DuckDB {version} takes {peer:.2} s",
                one.seconds, one.peak_mib
            ),
            target: "DuckDB's time, and 128 MiB",
            is_met: one.seconds <= peer && one.peak_mib <= 128.0,
        },
        Row {
            measure: "Of ten million",
            result: format!(
                "{:.1} s, {:.2} times as long, and {:.0} MiB",
                ten.seconds,
                ten.seconds / one.seconds,
                ten.peak_mib
            ),
            target: "15 times as long, and 850 MiB",
            is_met: ten.seconds <= 15.0 * one.seconds && ten.peak_mib <= 850.0,
        },
    ];
    rows.extend(large_queries(&first, &one));
    rows
}

fn large_queries(file: &Path, plain: &Run) -> [Row; 3] {
    let (rates, file) = (
        file.with_file_name("../rates.yaml"),
        file.to_str().expect("it is UTF-8"),
    );
    let rules = (0..200)
        .rev()
        .map(|it| format!("{{where: [node=node-{it}, model=H100, pod=train-*], price: 2.{it}}},"));
    let payers = (0..50).map(|it| {
        format!(
            "{{name: cc-{it}, where: [pod=train-{it}, pod=train-{}], budget: 9}},",
            it + 50
        )
    });
    fs::write(
        &rates,
        format!(
            "rates: [{}]\npayers: [{}]",
            String::from_iter(rules),
            String::from_iter(payers)
        ),
    )
    .expect("can't write the rates");
    let rated = fastest(
        4,
        &[
            file,
            "--rates",
            rates.to_str().expect("it is UTF-8"),
            "--by",
            "payer",
            "-o",
            "json",
        ],
    );
    assert_close(rated.held(), plain.held());
    let filters = Vec::from_iter((0..1800).map(|it| format!("--where=node=node-{it}")));
    let with = |count: usize, args: &[&'static str]| {
        [
            &[file],
            args,
            &Vec::from_iter(filters[..count].iter().map(String::as_str)),
        ]
        .concat()
    };
    let filtered = fastest(3, &with(1800, &["-o", "json"]));
    assert_close(filtered.held(), plain.held());
    let long = run(&with(
        78,
        &["--by", "node,pod,hour", "--price", "2.50", "-o", "csv"],
    ));
    let count = long.output.lines().count() - 1;
    assert!(count >= 500_000, "{count} rows");
    [
        Row {
            measure: "That million with 200 rates and 50 payers",
            result: format!(
                "{:.2} s, {:.2} times as long",
                rated.seconds,
                rated.seconds / plain.seconds
            ),
            target: "1.5 times as long",
            is_met: rated.seconds <= 1.5 * plain.seconds,
        },
        Row {
            measure: "With 1,800 filters",
            result: format!("{:.2} s", filtered.seconds),
            target: "3 s",
            is_met: filtered.seconds <= 3.0,
        },
        Row {
            measure: "With half a million rows",
            result: format!(
                "{:.1} s and {:.0} MiB for {count}",
                long.seconds, long.peak_mib
            ),
            target: "256 MiB",
            is_met: long.peak_mib <= 256.0,
        },
    ]
}

#[track_caller]
fn assert_close(billed: f64, truth: f64) {
    assert!(
        truth > 0.0 && (billed / truth - 1.0).abs() < 1e-9,
        "{billed} for {truth}"
    );
}

/// Ten fleets' files, each made from the first lines that a real agent serves. Returns one of them.
fn write_files(folder: &StateFolder, files: &Path) -> std::path::PathBuf {
    let (node, port) = (Node::new(&[]), Port::reserve());
    let args = [
        "--state-dir",
        folder.flag(),
        "--listen",
        &port.address().to_string(),
    ];
    let agent = Agent::spawn(node.run_command(&args));
    agent.until("the store is up", |books| books.is_up("store"));
    let mut reply = TcpStream::connect(port.address()).expect("the agent doesn't listen");
    reply
        .write_all(b"GET /records HTTP/1.0\r\n\r\n")
        .expect("can't ask");
    let lines = BufReader::new(reply)
        .lines()
        .map(|it| it.expect("can't read the records"));

    fs::create_dir(files).expect("can't make a folder");
    let lines = lines.filter(|it| it.starts_with('{'));
    let lines: Vec<_> = lines.take(MILLION / NODES).collect();
    assert_eq!(lines.len(), MILLION / NODES, "records served");
    let ledger: String = folder.value("SELECT id FROM ledger");
    for fleet in 0..10 {
        let file = File::create(files.join(fleet.to_string())).expect("can't make a file");
        let mut output = BufWriter::new(file);
        // The nodes take turns, as they do in a Collector's file.
        for batch in lines.chunks(store::PODS) {
            for node in fleet * NODES..(fleet + 1) * NODES {
                for (n, line) in batch.iter().enumerate() {
                    let own = line
                        .replace(&ledger, &format!("{}{node:04}", &ledger[..32]))
                        .replace(NODE_NAME, &format!("node-{node}"))
                        .replace("GPU-6", &format!("GPU-{node:04}"));
                    for _ in 0..=usize::from(n % REPEAT == 0) {
                        writeln!(output, "{own}").expect("can't write a file");
                    }
                }
            }
        }
        let file = output.into_inner().expect("can't write a file");
        file.sync_all().expect("can't write a file");
    }
    files.join("0")
}

fn best_of(count: usize, source: &Path) -> Run {
    fastest(
        count,
        &[
            source.to_str().expect("it is UTF-8"),
            "--by",
            "namespace",
            "--price",
            "2.50",
            "-o",
            "json",
        ],
    )
}

fn fastest(count: usize, args: &[&str]) -> Run {
    (0..count)
        .map(|_| run(args))
        .min_by(|a, b| a.seconds.total_cmp(&b.seconds))
        .expect("it ran")
}

/// Times a report from the start of its process to its end. The made-up records may warn of their own edges.
pub fn run(args: &[&str]) -> Run {
    let mut command = Command::new(binaries::tool("time").expect("the benchmark needs GNU time"));
    command
        .env_clear()
        .arg("--format=%M")
        .arg(binaries::agent())
        .args(["report", "--strict", "--accept=unwatched,unclosed"])
        .args(args);
    let start = Instant::now();
    let output = command.output().expect("can't run the report");
    let (seconds, errors) = (
        start.elapsed().as_secs_f64(),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(output.status.success(), "{errors}");
    let kibibytes = errors.lines().last().and_then(|it| it.parse::<f64>().ok());
    Run {
        seconds,
        peak_mib: kibibytes.expect("time prints KiB") / 1024.0,
        output: String::from_utf8(output.stdout).expect("it is UTF-8"),
    }
}

fn run_peer(file: &Path) -> (f64, String, Billed) {
    let python = binaries::tool("python-report").expect("run .ci/install for DuckDB");
    let output = Command::new(python)
        .args(["-c", PEER])
        .arg(file)
        .output()
        .expect("can't run Python");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).expect("the peer prints JSON")
}
