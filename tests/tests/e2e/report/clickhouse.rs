//! ClickHouse's real engine, behind a small HTTP front.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use gpuledger_tests::{Port, Record, Row, binaries, skip, write};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::command::{Desk, Outcome, column};
use super::usage::*;

pub const USER: &str = "gpuledger";
pub const PASSWORD: &str = "se:cr&et";
/// The columns that the report reads, with the partitions and the order that the exporter gives them.
const TABLE: &str = "CREATE OR REPLACE TABLE otel.otel_logs (Timestamp DateTime64(9), \
    ServiceName LowCardinality(String), LogAttributes Map(LowCardinality(String), String)) \
    ENGINE = MergeTree PARTITION BY toDate(Timestamp) \
    ORDER BY (toStartOfFiveMinutes(Timestamp), ServiceName, Timestamp)";

pub struct ClickHouse {
    child: Child,
    pub address: String,
    folder: TempDir,
}

impl ClickHouse {
    pub fn start() -> Option<ClickHouse> {
        let Some(python) = binaries::tool("python-report") else {
            skip("needs python-report");
            return None;
        };
        let folder = TempDir::new().unwrap();
        let mut command = Command::new(python);
        command.args(["-c", include_str!("clickhouse.py")]);
        command.arg(folder.path()).args([USER, PASSWORD]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let address = format!(
            "127.0.0.1:{}",
            port.expect("ClickHouse did not start").unwrap()
        );
        Some(ClickHouse {
            child,
            address,
            folder,
        })
    }

    #[track_caller]
    pub fn execute(&self, query: &str) -> String {
        let mut stream = std::net::TcpStream::connect(&self.address).unwrap();
        let headers = format!(
            "X-ClickHouse-User: {USER}\r\nX-ClickHouse-Key: {PASSWORD}\r\nContent-Length: {}",
            query.len()
        );
        write!(stream, "POST / HTTP/1.0\r\n{headers}\r\n\r\n{query}").unwrap();
        let reply = std::io::read_to_string(stream).unwrap();
        assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
        reply
    }

    /// Replaces the table's rows. As from the exporter, numbers arrive as text, and a repeat is a row.
    pub fn fill(&self, records: &[Row]) {
        let row = |record: &Row| {
            let text = |value: &Value| json!(value.as_str().map_or(value.to_string(), Into::into));
            let fields: Map<_, _> = record
                .0
                .iter()
                .map(|(key, value)| (key.clone(), text(value)))
                .collect();
            let time = Record::millis(record.text(END));
            let row = json!({
                "Timestamp": format!("{}.{:03}", time / 1000, time % 1000), "ServiceName": "gpuledger",
                "LogAttributes": fields,
            });
            format!("{row}\n")
        };
        let file = self.folder.path().join("rows");
        write(&file, records.iter().map(row).collect::<String>());
        self.execute("CREATE DATABASE IF NOT EXISTS otel");
        self.execute(TABLE);
        self.execute(&format!(
            "INSERT INTO otel.otel_logs SELECT * FROM file('{}', JSONEachRow)",
            file.display()
        ));
    }

    pub fn run(&self, desk: &Desk, line: &str) -> Outcome {
        let mut command = desk.command(&format!(
            "--clickhouse http://{USER}@{}/otel {line}",
            self.address
        ));
        command.env("GPULEDGER_CLICKHOUSE_PASSWORD", PASSWORD);
        Outcome::of(command)
    }
}

impl Drop for ClickHouse {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

#[test]
fn faults_are_named_and_neither_names_nor_flags_become_sql() {
    let Some(server) = ClickHouse::start() else {
        return;
    };
    let desk = Desk::new();
    server.fill(&[]);
    server
        .run(&desk, "")
        .assert_refused(1, "has no usage record");

    let name = "x');DROP/**/TABLE/**/otel_logs--\\";
    server.fill(&ledger(
        1,
        [pod("ml", name, 60.0, 0.0), pod("ml", "other", 30.0, 0.0)],
    ));
    let table = "--clickhouse-table otel_logs;DROP~TABLE~otel_logs";
    server.run(&desk, table).assert_refused(1, "UNKNOWN_TABLE");
    server
        .run(&desk, "--by label:a'b")
        .assert_refused(2, "a label's key");
    let bill = server.run(&desk, "--by pod -o json").json();
    assert_eq!(
        column(&bill, "pod", "held_seconds"),
        json!([[name, 60.0], ["other", 30.0]])
    );

    let address = &server.address;
    desk.run(&format!("--clickhouse http://{USER}@{address}/otel"))
        .assert_refused(1, "Authentication failed");
    let exposed = desk.run(&format!("--clickhouse http://reader:hunter2@{address}"));
    exposed.assert_refused(2, "GPULEDGER_CLICKHOUSE_PASSWORD");
    assert!(!exposed.stderr.contains("hunter2"));
    desk.run(&format!("--clickhouse tcp://{address}"))
        .assert_refused(2, "the HTTP port");
    let closed = Port::reserve();
    desk.run(&format!("--clickhouse http://{}", closed.address()))
        .assert_refused(1, "refused");
}

#[test]
fn it_warns_of_what_a_file_would() {
    let Some(server) = ClickHouse::start() else {
        return;
    };
    let hours =
        (0..6).map(|hour| pod("ml", "a", 3600.0, 1.0).at(&format!("2026-11-01T0{hour}:00:00Z")));
    let mut records = ledger(1, hours.clone());
    records.remove(2);
    records.extend(
        ledger(2, hours.take(1))
            .into_iter()
            .map(|it| it.with(json!({"hw.id": "GPU-1"}))),
    );
    let released = json!({"log.record.uid": "old", "k8s.node.name": "node3", START: "2026-10-01T00:00:00Z", UNMEASURED: null});
    records.extend(vec![pod("ml", "old", 9e5, 0.0).with(released); 2]);
    let desk = Desk::with(&records);
    server.fill(&records);
    for (period, kinds) in [
        ("--month 2026-11", "gap overlap straddles"),
        ("", "gap overlap"),
    ] {
        let (bill, warnings) = desk.warned(&format!("log {period}"));
        let found: Vec<_> = warnings
            .iter()
            .map(|it| it.split(':').next().unwrap())
            .collect();
        assert_eq!(found.join(" "), kinds);
        assert_eq!(server.run(&desk, &format!("{period} -o json")).json(), bill);
    }

    server.fill(&ledger(
        1,
        [
            pod("ml", "a", 5.0, 0.0),
            pod("ml", "a", 1.0, 0.0).with(json!({HELD: "NaN"})),
        ],
    ));
    let bill = server.run(&desk, "-o json").json();
    assert_eq!(bill["total"]["held_seconds"], 5.0);
    assert_eq!(bill["warnings"][0]["kind"], "damaged");
}

#[test]
fn an_error_under_the_status_200_is_no_short_bill() {
    let error = "Code: 241. DB::Exception: Memory limit (total) exceeded";
    for (header, body) in [
        ("X-ClickHouse-Exception-Code: 241\r\n", error.to_owned()),
        ("", format!("1\n{error}")),
    ] {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        std::thread::spawn(move || {
            let stream = server.accept().unwrap().0;
            let mut request = BufReader::new(&stream).lines().map_while(Result::ok);
            request.find(String::is_empty);
            let length = body.len();
            write!(
                &stream,
                "HTTP/1.1 200 OK\r\n{header}Content-Length: {length}\r\n\r\n{body}"
            )
            .unwrap();
            request.count();
        });
        let outcome = Desk::new().run(&format!("--clickhouse http://{address}"));
        outcome.assert_refused(1, "Memory limit (total) exceeded");
    }
}
