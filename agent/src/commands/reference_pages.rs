//! Checks that the reference pages' tables are those that the code gives.
//!
//! `GPULEDGER_UPDATE_DOCS=1 cargo test --workspace --lib reference` rewrites them.

use std::fs;
use std::path::Path;

use clap::{Arg, CommandFactory};

use crate::commands::cli::Cli;
use crate::model::{Serial, UnresolvedRow};
use crate::sinks::examples;
use crate::sinks::metrics::{Kind, METRICS, Metric, Row};

/// Each table stands between a comment `<!-- generated: NAME -->` and the next empty line.
fn check(page: &str, tables: &[(&str, String)]) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../docs/reference")
        .join(page);
    let written = fs::read_to_string(&path).unwrap();
    let mut expected = written.clone();
    for (name, table) in tables {
        let marker = format!("<!-- generated: {name} -->\n");
        let start = expected
            .find(&marker)
            .unwrap_or_else(|| panic!("{page} lacks {marker}"))
            + marker.len();
        let length = expected[start..]
            .find("\n\n")
            .map_or(expected.len() - start, |end| end + 1);
        expected.replace_range(start..start + length, table);
    }
    if std::env::var_os("GPULEDGER_UPDATE_DOCS").is_some() {
        fs::write(path, expected).unwrap();
    } else {
        assert!(
            written == expected,
            "docs/reference/{page} is stale: run this test with GPULEDGER_UPDATE_DOCS=1"
        );
    }
}

fn metric_line(metric: &Metric) -> String {
    let kind = match metric.kind {
        Kind::Counter => "counter",
        Kind::UpDownCounter => "up-down counter",
        Kind::Gauge => "gauge",
    };
    let labels: Vec<_> = metric
        .own_labels
        .keys()
        .iter()
        .map(|key| format!("`{key}`"))
        .collect();
    let labels = if labels.is_empty() {
        String::new()
    } else {
        format!(". Adds {}", labels.join(", "))
    };
    let Metric {
        name, unit, help, ..
    } = metric;
    format!(
        "| `{name}`<br>`{}` | {kind} | {unit} | {help}{labels} |\n",
        metric.prometheus_name()
    )
}

#[test]
fn the_metrics_page_agrees_with_the_table() {
    let snapshot = examples::snapshot();
    let unresolved = UnresolvedRow {
        serial: Serial(9),
        owner: examples::pod("a"),
        resource: "r".into(),
        count: 1,
    };
    let table = |rows: &[Row]| {
        let metrics = METRICS
            .iter()
            .filter(|metric| rows.iter().any(|&row| metric.applies_to(row)));
        let lines: String = metrics.map(metric_line).collect();
        format!("| OTLP and Prometheus names | Kind | Unit | Meaning |\n|---|---|---|---|\n{lines}")
    };
    let tables = [
        (
            "accounts",
            table(&[
                Row::Account(&snapshot.accounts[0]),
                Row::Unresolved(&unresolved),
            ]),
        ),
        ("devices", table(&[Row::Device(&snapshot.devices[0])])),
        ("agent", table(&[Row::Agent(&snapshot.agent)])),
    ];
    check("metrics.md", &tables);
}

fn flag_line(arg: &Arg) -> String {
    let long = arg.get_long().unwrap();
    let choices: Vec<_> = arg
        .get_possible_values()
        .iter()
        .map(|value| value.get_name().to_owned())
        .collect();
    let value = match arg.get_value_names() {
        _ if !arg.get_action().takes_values() => String::new(),
        Some([name]) if choices.is_empty() => format!(" {name}"),
        _ => format!(" {}", choices.join("\\|")),
    };
    let short = arg
        .get_short()
        .map(|short| format!("`-{short}`, "))
        .unwrap_or_default();
    let help = arg.get_help().unwrap().to_string();
    let (help, default) = match (help.split_once(" [default: "), arg.get_default_values()) {
        (Some((help, default)), _) => (help, default.trim_end_matches(']').to_owned()),
        (None, [default]) => (&*help, format!("`{}`", default.display())),
        (None, _) => (&*help, String::new()),
    };
    format!("| {short}`--{long}{value}` | {default} | {help} |\n")
}

#[test]
fn the_flags_page_agrees_with_the_parser() {
    let cli = Cli::command();
    cli.clone().debug_assert();
    let mut tables = Vec::<(&str, String)>::new();
    for command in std::iter::once(&cli).chain(cli.get_subcommands()) {
        for arg in command.get_arguments().filter(|arg| !arg.is_positional()) {
            let name = arg.get_help_heading().unwrap_or(command.get_name());
            let place = tables
                .iter()
                .position(|table| table.0 == name)
                .unwrap_or_else(|| {
                    tables.push((
                        name,
                        "| Flag | Default | Meaning |\n|---|---|---|\n".to_owned(),
                    ));
                    tables.len() - 1
                });
            let (table, line) = (&mut tables[place].1, flag_line(arg));
            if !table.contains(&line) {
                table.push_str(&line);
            }
        }
    }
    check("flags.md", &tables);
}
