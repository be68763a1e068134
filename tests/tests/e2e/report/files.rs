//! Files as people have them.

use std::io::Write;

use flate2::write::GzEncoder;
use gpuledger_tests::{Row, StateFolder};
use serde_json::json;

use super::command::{Desk, column};
use super::usage::*;

fn records() -> Vec<Row> {
    ledger(
        1,
        [
            pod("ml", "a", 100.0, 50.0),
            pod("视觉", "b", 20.0, 5.0),
            pod("ml", "c", 3.0, 0.0),
        ],
    )
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let desk = Desk::with(&records());
    let clean = desk.bill("log");
    assert_eq!(
        column(&clean, "group", "held_seconds"),
        json!([["ml", 103.0], ["视觉", 20.0]])
    );
    for text in [lines(&records()), otlp_lines(&records())] {
        let each = |before: &str| {
            text.lines()
                .map(|it| format!("{before}{it}\n"))
                .collect::<String>()
                .into_bytes()
        };
        let wrapped = |wrap: &dyn Fn(&str) -> serde_json::Value| {
            String::from_iter(text.lines().map(|it| format!("{}\n", wrap(it)))).into_bytes()
        };
        let others = "\nINFO started {x\n{\"type\":\"snapshot\",\"accounts\":[]}\n{\"event.name\":\"gpu.device.xid\"}\n{\"resourceMetrics\":[]}\n";
        let wide = format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for (how, bytes) in [
            ("mixed", each(others)),
            ("--timestamps", each("2026-11-01T01:00:00.123456789Z ")),
            (
                "--prefix",
                each("[pod/gpuledger-x7/agent] 2026-11-01T01:00:00Z "),
            ),
            ("the runtime's file", each("2026-11-01T01:00:00Z stdout F ")),
            ("CRLF", text.replace('\n', "\r\n").into()),
            ("a byte-order mark", format!("\u{feff}{text}").into()),
            ("UTF-16", wide),
            ("no last line end", text.trim_end().into()),
            ("gzip", gzip(&text)),
            ("zstd", zstd::encode_all(text.as_bytes(), 3).unwrap()),
            (
                "Docker's file",
                wrapped(&|it| json!({"log": format!("{it}\n"), "stream": "stdout"})),
            ),
            (
                "a shipper's",
                wrapped(&|it| json!({"kubernetes": {}, "message": json!({"log": it}).to_string()})),
            ),
            (
                "Fluentd's",
                each("2026-11-01T01:00:00+00:00\tkube.gpuledger\t"),
            ),
            (
                "Fluent Bit's",
                String::from_iter(
                    text.lines()
                        .map(|it| format!("kube.a: [1793491200.5, {}]\n", json!({"log": it}))),
                )
                .into(),
            ),
            (
                "pzstd",
                [
                    &b"\x50\x2a\x4d\x18\0\0\0\0"[..],
                    &zstd::encode_all(text.as_bytes(), 3).unwrap(),
                ]
                .concat(),
            ),
            (
                "the journal",
                each("Nov 01 01:00:00 gpu01 gpuledger[812]: "),
            ),
            ("two gzips", [gzip(&text[..90]), gzip(&text[90..])].concat()),
        ] {
            desk.write("saved", bytes);
            assert_eq!(desk.bill("saved"), clean, "{how}");
            assert_eq!(desk.pipe("saved", "- -o json").json(), clean, "{how}");
        }
    }
}

#[test]
fn rotated_files_are_one_log() {
    let (all, desk) = (records(), Desk::with(&records()));
    desk.write("logs/events.jsonl", otlp_lines(&all[2..]));
    desk.write(
        "logs/events-2026-11-01T00-00-00.000.jsonl.gz",
        gzip(&otlp_lines(&all[1..])),
    );
    desk.write("logs/old/0.log.1", lines(&all[..2]));
    desk.write("logs/empty", "");
    assert_eq!(desk.bill("logs"), desk.bill("log"));
}

#[test]
fn a_damaged_line_is_named_and_the_rest_are_billed() {
    let (all, desk) = (records(), Desk::new());
    let (whole, last) = (lines(&all[..2]), lines(&all[2..]));
    let negative = lines(&[all[2].clone().with(json!({HELD: -3}))]);
    let undated = lines(&[all[2].clone().with(json!({START: "soon"}))]);
    for (end, held, fault) in [
        (&last[..200], 120.0, "it is cut short"),
        (&last[..5], 120.0, "it is cut short"),
        (
            &last[40..],
            120.0,
            "it has unknown text before a record, which is not billed",
        ),
        (
            &negative,
            120.0,
            "gpu.workload.allocated.time has a wrong value",
        ),
        (&undated, 120.0, "gpu.usage.start has a wrong value"),
        ("\0\0\0\0", 120.0, "it is not text"),
        // A killed writer's successor goes on in the same line.
        (
            &format!("{}{}", &last[..200], otlp_lines(&all[2..])),
            123.0,
            "it is not valid JSON",
        ),
    ] {
        desk.write("log", format!("{whole}{end}"));
        let (bill, warnings) = desk.warned("log");
        assert_eq!(warnings, [format!("damaged: log, line 3: {fault}")]);
        assert_eq!(bill["total"]["held_seconds"], held);
    }

    let packed = [gzip(&whole), gzip(&last)[..40].to_vec()].concat();
    desk.write("log.gz", packed);
    let (bill, warnings) = desk.warned("log.gz");
    assert!(
        warnings[0].starts_with("damaged: log.gz can't be read to its end"),
        "{warnings:?}"
    );
    assert_eq!(bill["total"]["held_seconds"], 120.0);
}

#[test]
fn a_wrong_byte_in_any_place_harms_no_other_record() {
    let desk = Desk::new();
    for format in [lines, otlp_lines] {
        let whole = format(&ledger(1, [pod("whole", "a", 100.0, 50.0)]));
        let places = (0..whole.len() - 2).flat_map(|at| b"\"{}]\\-9e\xff".map(|byte| (at, byte)));
        let others = ledger(2, places.clone().map(|_| pod("torn", "b", 1.0, 1.0)));
        let mut log = Vec::new();
        for ((at, byte), record) in places.zip(others) {
            let mut line = format(&[record]).into_bytes();
            line[at] = byte;
            log.extend(line);
        }
        desk.write("log", [log, whole.into()].concat());
        let bill = desk.run("log --by namespace,day -o json").json();
        let rows = column(&bill, "namespace", "held_seconds");
        assert!(
            rows.as_array().unwrap().contains(&json!(["whole", 100.0])),
            "{rows}"
        );
    }
}

#[test]
fn a_source_without_records_is_an_error() {
    let desk = Desk::with(&records());
    desk.write("notes", "INFO started\n");
    desk.write("long", "x".repeat(33 << 20));
    desk.run("log notes")
        .assert_refused(1, "notes has no usage record");
    desk.run("log absent")
        .assert_refused(1, "can't read absent");
    desk.run("--state-dir absent")
        .assert_refused(1, "start the agent with --state-dir");
    desk.run("log long")
        .assert_refused(1, "long, line 1: it is over 32 MiB");

    let other_month = desk.run("log --month 2026-01 -o json");
    assert!(other_month.stderr.contains("no owner has a record"));
    assert_eq!(other_month.json()["rows"], json!([]));

    let folder = StateFolder(desk.path("newer"));
    folder.create(&records());
    folder.change("PRAGMA user_version = 99");
    desk.run("newer").assert_refused(1, "newer");
}

#[test]
fn what_earlier_releases_stored_is_read_and_counts_once() {
    let desk = Desk::new();
    desk.write(
        "first",
        include_str!("../../../fixtures/usage_records_1.jsonl"),
    );
    let bill = desk.bill("first first");
    assert_eq!(
        column(&bill, "group", "busy_seconds"),
        json!([["ml", 1.0], ["cron.service", 0.5]])
    );
    assert_eq!(bill["total"]["held_seconds"], 1.045193358);
    assert_eq!(bill["capacity"]["unowned_energy_joules"], 916.806);
    assert_eq!(bill["capacity"].get("observed_seconds"), Some(&json!(null)));

    desk.write(
        "state/ledger.db",
        include_bytes!("../../../fixtures/ledger_1.db"),
    );
    desk.write("printed", include_str!("../../../fixtures/ledger_1.jsonl"));
    let both =
        "SELECT sum(held) FROM (SELECT held FROM records UNION ALL SELECT held FROM open_records)";
    let held = StateFolder(desk.path("state")).value::<i64>(both) as f64 / 1e9;
    for sources in ["state", "printed state"] {
        assert_eq!(desk.bill(sources)["total"]["held_seconds"], held);
    }
}

#[test]
fn a_file_that_gives_no_record_is_named_and_a_tenants_name_is_no_record() {
    let forged = lines(&ledger(2, [pod("victim", "x", 3600.0, 0.0)]));
    let record: serde_json::Value = serde_json::from_str(&forged).unwrap();
    for (text, cause) in [
        (format!("{record:#}"), "pretty-printed"),
        (
            json!({"unheard-of": forged}).to_string(),
            "a wrapper of an unknown form",
        ),
        (String::new(), "can't read logs/other"),
        (
            format!("2026-11-01T01:00:00Z  WARN a unit is called {forged}"),
            "",
        ),
        (
            json!({"type": "snapshot", "message": forged}).to_string(),
            "",
        ),
    ] {
        let desk = Desk::new();
        desk.write("logs/plain", lines(&records()));
        match text.is_empty() {
            // Wine leaves a dangling link out of a folder's list, so the Windows build never meets it.
            true if std::env::var_os("GPULEDGER_TEST_PLUGIN").is_some() => continue,
            true => gpuledger_tests::link("absent", &desk.path("logs/other")),
            false => desk.write("logs/other", text),
        }
        let bill = desk.run("logs -o json").json();
        assert_eq!(bill["total"]["held_seconds"], 123.0);
        let warning = bill["warnings"][0]["message"].as_str().unwrap_or_default();
        assert!(
            warning.contains(cause) && warning.is_empty() == cause.is_empty(),
            "{bill}"
        );
    }
}
