//! The table, CSV and FOCUS.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use gpuledger_tests::{binaries, link, skip};
use serde_json::json;

use super::command::{Desk, Outcome};
use super::usage::*;

fn desk() -> Desk {
    let memory = |gib: u64| json!({PEAK: gib * GIB, "gpu.device.memory.limit": 80 * GIB});
    Desk::with(&ledger(
        1,
        apart([
            pod("vision", "train", 3600.0, 3240.0)
                .with(json!({ENERGY: 2_160_000}))
                .with(memory(70)),
            pod("vision", "serve", 1800.0, 180.0)
                .with(json!({"hw.model": "NVIDIA L4", ENERGY: 360_000}))
                .with(memory(9)),
            pod("研究", "notebook", 3600.0, 72.0)
                .with(json!({ENERGY: 360_000}))
                .with(memory(68)),
            owner("idle").with(json!({ENERGY: 720_000})),
            device(900.0),
        ]),
    ))
}

fn rows(text: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes())
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn the_table_is_aligned_and_adds_up() {
    let flags = "log --month 2026-11 --price H100=2500 --price 1.10";
    assert_eq!(
        desk().run(flags).text(),
        "\
GPU-hours from 2026-11-01 to 2026-12-01 (UTC)

GROUP   HELD  BUSY  IDLE  USED              KWH  COST USD
vision  1.50  0.95  0.55  ██████░░░░  63%  0.70  2,500.55
研究    1.00  0.02  0.98  ░░░░░░░░░░   2%  0.10  2,500.00
─────────────────────────────────────────────────────────
Total   2.50  0.97  1.53  ████░░░░░░  39%  0.80  5,000.55

Unallocated  0.25 of 1.00 GPU-hours (25%); what nobody paid for would cost 2,500.00 USD
No owner     0.20 kWh
Price        2500.00 USD a GPU-hour held or used on NVIDIA H100 80GB HBM3
             1.10 USD a GPU-hour held or used on NVIDIA L4
Coverage     5 GPUs in 1 ledger: 1.00 GPU-hours watched, and 0.00 not
"
    );
    assert_eq!(desk().run(&format!("{flags} --waste")).text(), "\
Idle GPU-hours from 2026-11-01 to 2026-12-01 (UTC)

NAMESPACE  WORKLOAD  HELD  BUSY  IDLE  USED             IDLE COST USD         PEAK MEMORY  SAVING  ADVICE
研究       notebook  1.00  0.02  0.98  ░░░░░░░░░░   2%       2,450.00  68.0GiB of 80.0GiB       -  -
vision     train     1.00  0.90  0.10  █████████░  90%         250.00  70.0GiB of 80.0GiB       -  -
vision     serve     0.50  0.05  0.45  █░░░░░░░░░  10%           0.50   9.0GiB of 80.0GiB    0.41  Use a time slice of 1/8 GPU
──────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────────
Total                2.50  0.97  1.53  ████░░░░░░  39%       2,700.50                        0.41

Unallocated  0.25 of 1.00 GPU-hours (25%); what nobody paid for would cost 2,500.00 USD
No owner     0.20 kWh
Price        2500.00 USD a GPU-hour idle on NVIDIA H100 80GB HBM3
             1.10 USD a GPU-hour idle on NVIDIA L4
Coverage     5 GPUs in 1 ledger: 1.00 GPU-hours watched, and 0.00 not
");
}

#[test]
fn csv_has_the_keys_and_then_the_figures() {
    assert_eq!(
        desk()
            .run("log --by namespace,user --price 2.50 -o CSV")
            .text(),
        "namespace,user,held_seconds,busy_seconds,idle_seconds,unmeasured_seconds,energy_joules,cost,billed_seconds\n\
         vision,,5400.0,3420.0,1980.0,0.0,2520000.0,3.75,5400.0\n\
         研究,,3600.0,72.0,3528.0,0.0,360000.0,2.50,3600.0\n"
    );
}

#[test]
fn a_name_is_no_formula_and_no_command_to_a_terminal() {
    let names = [
        "=HYPERLINK(\"x\")",
        " +1",
        "-1",
        "@a",
        "\t=1",
        "a,\"b\"\n=1",
        "\u{1b}[2J\u{9b}\u{202e}",
    ];
    let record = |name| pod(name, "a", 60.0, 0.0).with(json!({"hw.model": name}));
    let mut records = ledger(1, names.map(record));
    records.push(records[0].clone().with(
        json!({"gpu.record.sequence": 99, "gpu.ledger.id": names[6], "k8s.node.name": names[6]}),
    ));
    let desk = Desk::with(&records);
    for format in ["table", "json", "csv", "focus"] {
        let outcome = desk.run(&format!("log --price 1 -o {format}"));
        assert!(outcome.stderr.contains("gap"));
        let shown = format!("{}{}", outcome.stderr, outcome.stdout);
        assert!(
            !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\t']),
            "{shown:?}"
        );
        if ["csv", "focus"].contains(&format) {
            let rows = rows(&outcome.text());
            assert_eq!(rows.len(), names.len());
            let mut cells = rows.iter().flat_map(|row| row.values());
            assert_eq!(
                cells.find(|it| it.trim_start().starts_with(['=', '+', '-', '@'])),
                None
            );
        }
    }
}

const FOCUS: &str = "log --month 2026-11 --price H100=2.505 --price 1.11 --price-kwh 0.15 --issuer Platform -o focus";

#[test]
fn focus_has_a_charge_for_each_price_and_they_add_up_to_the_row() {
    let desk = desk();
    let charges = rows(&desk.run(FOCUS).text());
    let shown = |row: &BTreeMap<String, String>| {
        [
            "SubAccountName",
            "SkuId",
            "PricingQuantity",
            "ListCost",
            "BilledCost",
        ]
        .map(|it| &*row[it])
        .join(" ")
    };
    assert_eq!(
        charges.iter().map(shown).collect::<Vec<_>>(),
        [
            "vision NVIDIA H100 80GB HBM3 1.000000000 2.505000000 2.51",
            "vision NVIDIA L4 0.500000000 0.555000000 0.56",
            "vision energy 0.700000000 0.105000000 0.10",
            "研究 NVIDIA H100 80GB HBM3 1.000000000 2.505000000 2.51",
            "研究 energy 0.100000000 0.015000000 0.01",
        ]
    );
    desk.run("log -o focus").assert_refused(2, "needs --price");
}

#[test]
fn focus_has_nulls_for_placeholders_and_a_prefix_on_our_own_tags() {
    let labelled = pod("ml", "a", 3600.0, 0.0).with(json!({"k8s.pod.label.team": "red"}));
    let desk = Desk::with(&ledger(
        1,
        apart([labelled, owner("host").with(json!({BUSY: 60}))]),
    ));
    let charges = rows(
        &desk
            .run("log --price 1 --by namespace,label:team -o focus")
            .text(),
    );
    let cells = charges
        .iter()
        .map(|row| [&*row["SubAccountId"], &row["Tags"]]);
    assert_eq!(
        Vec::from_iter(cells),
        [
            ["ml/red", r#"{"gpuledger/namespace":"ml","team":"red"}"#],
            ["", ""]
        ]
    );
}

/// What holds for this bill, of the validator's conditions.
const CRITERIA: &str = "ACCOUNT_NAMING_SUPPORTED,NEGOTIATED_PRICING_SUPPORTED,PUBLIC_PRICE_LIST_SUPPORTED,\
    SUB_ACCOUNT_SUPPORTED,TAGGING_SUPPORTED,UNIT_PRICING_SUPPORTED,USAGE_MEASUREMENT_SUPPORTED";

/// The FinOps Foundation's `focus-validator`, in a folder of its own.
pub struct Validator(PathBuf, Desk);

impl Validator {
    pub fn find() -> Option<Validator> {
        let Some(python) = binaries::tool("python-report") else {
            skip("needs python-report");
            return None;
        };
        let validator = Validator(python, Desk::new());
        // It looks for its list of currencies under the current folder.
        let package = validator.run(&["-c", "import importlib.util as it; print(*it.find_spec('focus_validator').submodule_search_locations)"]);
        link(package.trim(), &validator.1.path("focus_validator"));
        Some(validator)
    }

    fn run(&self, args: &[&str]) -> String {
        let mut command = Command::new(&self.0);
        command.current_dir(self.1.path("")).args(args);
        Outcome::of(command).text()
    }

    /// It exits with 0 whatever it finds.
    pub fn failed_rules(&self, csv: &str) -> Vec<String> {
        self.1.write("bill.csv", csv);
        let findings = self.run(&[
            "-m",
            "focus_validator.main",
            "--data-file=bill.csv",
            "--validate-version=1.2",
            "--block-download",
            "--applicability-criteria",
            CRITERIA,
        ]);
        assert!(
            findings.matches(": PASS").count() > 200
                && findings.contains("InvoiceId-C-003-C: PASS"),
            "{findings}"
        );
        let rules = findings
            .lines()
            .filter_map(|line| line.split_once(": FAIL")?.0.split(' ').next_back());
        rules.map(Into::into).collect()
    }
}

#[test]
fn focus_passes_the_foundations_validator() {
    let Some(validator) = Validator::find() else {
        return;
    };
    let csv = desk()
        .run(&format!("{FOCUS} --by pod,label:team,day"))
        .text();
    // InvoiceId-C-003-C is "null or not null", and the validator lists the half that doesn't hold.
    assert_eq!(validator.failed_rules(&csv), ["InvoiceId-C-005-C"]);
    let wrong = validator.failed_rules(&csv.replace(",Compute,", ",Graphics,"));
    assert!(
        wrong.iter().any(|rule| rule.starts_with("ServiceCategory")),
        "{wrong:?}"
    );
}
