//! The month of a fleet with spot nodes, MIG, a DGX and six cost centres closes in one command.

use std::fs;
use std::process::Command;

use gpuledger_tests::{binaries, made_up_month, skip};
use serde_json::Value;

use super::command::{Desk, Outcome, cents};
use super::formats::Validator;

const RATES: &str = include_str!("../../../../deploy/rates.yaml");
const CLOSE: &str =
    "log --month 2026-11 --rates rates.yaml --by payer --unallocated spread --strict";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("log", made_up_month());
    desk.write("rates.yaml", RATES);
    desk
}

/// The cents that a page shows as due.
fn due(desk: &Desk, file: &str) -> i128 {
    let page = fs::read_to_string(desk.path(file)).unwrap();
    let amount = page
        .split_once("<p class=\"due\">")
        .unwrap()
        .1
        .split_once(' ')
        .unwrap()
        .0;
    amount.replace([',', '.'], "").parse().unwrap()
}

#[test]
fn the_statements_add_up_to_the_index_and_are_what_duckdb_works_out() {
    let Some(python) = binaries::tool("python-report") else {
        return skip("needs python-report");
    };
    let (desk, mut duckdb) = (desk(), Command::new(python));
    duckdb
        .current_dir(desk.path(""))
        .args(["-c", include_str!("close.py")]);
    let truth = Outcome::of(duckdb).json();
    let exact = |value: &Value| value.as_f64().unwrap() * 100.0;

    desk.run(&format!("{CLOSE} -o html --split out")).text();
    let (payers, mut total) = (truth["payers"].as_object().unwrap(), 0);
    assert_eq!(
        (
            payers.len(),
            fs::read_dir(desk.path("out")).unwrap().count()
        ),
        (6, 7)
    );
    for (payer, cost) in payers {
        let cents = due(&desk, &format!("out/{payer}.html"));
        assert!(
            (cents as f64 - exact(cost)).abs() < 1.0,
            "{payer} owes {cents} for {cost}"
        );
        total += cents;
    }
    assert_eq!(due(&desk, "out/index.html"), total);

    let by_gpu = RATES.lines().filter(|it| !it.contains("profile="));
    desk.write("rates.yaml", Vec::from_iter(by_gpu).join("\n"));
    let bill = desk.run(&format!("{CLOSE} -o json")).json();
    assert_eq!(
        cents(&bill["total"]),
        exact(&truth["totals"]["gpus"]).round() as i128
    );
    assert_eq!(
        bill["capacity"]["unallocated_cost"],
        format!("{:.2}", truth["totals"]["unallocated"].as_f64().unwrap())
    );

    let capacity = desk.bill("log --month 2026-11 --rates rates.yaml --capacity");
    assert_eq!(capacity["rows"].as_array().unwrap().len(), 2);
    for row in capacity["rows"].as_array().unwrap() {
        let peak = &truth["peaks"][row["keys"]["model"].as_str().unwrap()];
        assert!(
            (exact(&row["peak_held_gpus"]) - exact(peak)).abs() < 1e-3,
            "{row} for {peak}"
        );
    }
}

#[test]
fn its_focus_file_passes_the_validator() {
    if let Some(validator) = Validator::find() {
        let csv = desk().run(&format!("{CLOSE} -o focus")).text();
        assert!(
            ["Device-Hours", "unallocated", "EUR"]
                .iter()
                .all(|it| csv.contains(it))
        );
        assert_eq!(validator.failed_rules(&csv), ["InvoiceId-C-005-C"]);
    }
}
