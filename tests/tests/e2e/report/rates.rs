//! The rates file, payers, charges, the spread of unallocated cost, and budgets.

use gpuledger_tests::{Record, Row, StateFolder};
use serde_json::{Value, json};

use super::clickhouse::ClickHouse;
use super::command::{Desk, column};
use super::usage::*;
use crate::store::scene::now;

const RATES: &str = include_str!("../../../fixtures/rates_1.yaml");

fn records() -> Vec<Row> {
    let hour = |namespace, name| pod(namespace, name, 3600.0, 0.0);
    let mig = json!({"hw.id": "MIG-1", "hw.parent": "GPU-mig", "gpu.mig.profile": "1g.10gb", "gpu.device.share": 1.0 / 7.0});
    let whole = apart([
        hour("vision", "before").at("2026-11-14T22:00:00Z"),
        hour("ml-ads", "after").at("2026-11-14T23:00:00Z"),
        hour("vision", "guest").with(json!({"k8s.node.label.eks.amazonaws.com/capacityType": "SPOT"})),
        owner("slurm").with(json!({"slurm.account": "chem", "slurm.job.id": "7", "hw.model": "NVIDIA L4", HELD: 1800})),
    ]);
    ledger(
        1,
        whole.chain([pod("vision", "slice", 3600.0 / 7.0, 0.0).with(mig)]),
    )
}

fn desk() -> Desk {
    let desk = Desk::with(&records());
    desk.write("rates.yaml", RATES);
    desk
}

#[test]
fn the_first_rate_and_the_first_payer_that_fit_apply_in_every_source() {
    let (desk, flags) = (desk(), "--rates rates.yaml --by payer -o json");
    let bill = desk.run(&format!("log {flags}")).json();
    assert_eq!(
        column(&bill, "payer", "cost"),
        json!([["cc-4150", "5.70"], [null, "1.90"], ["chemistry", "0.55"]])
    );
    let charges = bill["rows"][0]["charges"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(charges.map(|it| json!([
            it["quantity"],
            it["unit"],
            it["rate"],
            it["cost"]
        ]))),
        json!([
            [1.0, "Device-Hours", "0.45", "0.45"],
            [1.0, "GPU-Hours", "2.50", "2.50"],
            [1.0, "GPU-Hours", "2.75", "2.75"]
        ])
    );
    assert_eq!(
        (&bill["currency"], &bill["rows"][0]["budget"]),
        (&json!("EUR"), &json!("5.00"))
    );
    StateFolder(desk.path("state")).create(&records());
    assert_eq!(desk.run(&format!("state {flags}")).json(), bill);
    if let Some(clickhouse) = ClickHouse::start() {
        clickhouse.fill(&records());
        assert_eq!(clickhouse.run(&desk, flags).json(), bill);
    }
    desk.write("other", lines(&records()[1..]));
    assert_ne!(
        desk.run(&format!("other {flags}")).json()["inputs"]["digest"],
        bill["inputs"]["digest"]
    );
    let csv = desk
        .run("log --rates rates.yaml --where payer=chem* -o csv")
        .text();
    assert!(csv.ends_with(",0.5 GPU-Hours at 1.10 = 0.55\n"), "{csv}");
}

#[test]
fn the_file_is_read_as_people_save_it_and_a_fault_names_its_line() {
    let desk = desk();
    let run = |text: &[u8]| {
        desk.write("typed.yaml", text);
        desk.run("log --rates typed.yaml --by payer -o csv")
    };
    let clean = run(RATES.as_bytes()).text();
    for (right, typed) in [
        ("\n", " \r\n"),
        ("currency: EUR", "\u{feff}Currency: eur"),
        ("2026-11-15", "15 Nov 2026"),
        ("2.50", "€2.50"),
        ("model=H100", "Model = h100"),
        ("[account=chem]", "account=chem"),
    ] {
        assert_eq!(
            run(RATES.replace(right, typed).as_bytes()).text(),
            clean,
            "{typed}"
        );
    }
    assert_eq!(
        run(&Vec::from_iter(
            format!("\u{feff}{RATES}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
        ))
        .text(),
        clean
    );
    for (right, typed, line, cause) in [
        ("price: 1.90", "prize: 1.90", 6, "prize"),
        ("1.90", "'1,90'", 6, "a comma"),
        ("1.90", "1,90", 6, "90"),
        ("1.90", "$1.90", 6, "EUR"),
        ("spot=true", "spott=true", 6, "the keys are"),
        (
            "to: 2026-11-15",
            "to: 01/11/2026",
            7,
            "the day or the month",
        ),
        ("to: 2026-11-15", "to: 7d", 7, "write a date"),
        ("account=chem", "day=2026-11-01", 12, "who pays"),
        ("Europe/Berlin", "Mars", 2, "zone"),
    ] {
        let outcome = run(RATES.replace(right, typed).as_bytes());
        outcome.assert_refused(2, &format!("line {line}"));
        outcome.assert_refused(2, cause);
    }
    run(RATES.replace("  - {price: 1.10}\n", "").as_bytes())
        .assert_refused(1, "no rate fits some of the time on NVIDIA L4");
    let unreached = run(RATES.replace("spot=true", "node=dgx-*").as_bytes());
    assert!(
        unreached
            .stderr
            .contains("note: no record of the period reached the rate in line 6"),
        "{unreached:?}"
    );
}

#[test]
fn unallocated_cost_is_spread_by_billed_time_before_any_filter() {
    let l4 = json!({"hw.id": "GPU-l4", "hw.model": "NVIDIA L4"});
    let desk = Desk::with(&ledger(
        1,
        [
            pod("a", "a", 1350.0, 0.0),
            pod("b", "b", 450.0, 0.0),
            device(1800.0),
            device(3600.0).with(l4),
        ],
    ));
    let bill = |flags| desk.bill(&format!("log --price H100=8 --price 1 {flags}"));
    assert_eq!(
        [
            &bill("")["total"]["cost"],
            &bill("")["capacity"]["unallocated_cost"]
        ],
        ["4.00", "5.00"]
    );
    let spread = bill("--unallocated spread");
    assert_eq!(
        column(&spread, "group", "cost"),
        json!([["a", "6.00"], ["b", "2.00"], ["(unallocated)", "1.00"]])
    );
    assert_eq!(spread["rows"][0]["shared_cost"], "3.00");
    assert_eq!(
        column(
            &bill("--unallocated spread --where group=b"),
            "group",
            "cost"
        ),
        json!([["b", "2.00"]])
    );
}

#[test]
fn a_payer_over_its_budget_or_heading_there_exits_with_3() {
    let desk = desk();
    let over = desk.run("log --rates rates.yaml --month 2026-11 --check-budgets");
    assert!(
        over.code == Some(3)
            && over.stderr.contains("cc-4150 has a cost of 5.70 EUR")
            && !over.stderr.contains("chemistry"),
        "{over:?}"
    );
    desk.run("log --rates rates.yaml --month 2026-11 --check-budgets --where pod!=after")
        .text();

    // Half a GPU has been held for ten days up to the present hour, at 2.00.
    let hour = now() / HOUR_MS * HOUR_MS;
    desk.write(
        "log",
        lines(&ledger(
            1,
            (-240..0)
                .map(|it| pod("ml", "a", 1800.0, 0.0).at(&Record::rfc3339(hour + it * HOUR_MS))),
        )),
    );
    desk.write(
        "rates.yaml",
        "{rates: [{price: 2}], payers: [{name: all, budget: 1000}]}",
    );
    let bill = desk
        .run("log --rates rates.yaml --month this --by payer --check-budgets -o json")
        .json();
    let left = (Record::millis(bill["to"].as_str().unwrap()) - now()) as f64 / HOUR_MS as f64;
    assert_eq!(bill["coverage"]["provisional"], true);
    // In a month's first hour the payer has no row yet.
    for row in bill["rows"].as_array().unwrap() {
        let [cost, forecast] =
            ["cost", "forecast"].map(|it| row[it].as_str().unwrap().parse::<f64>().unwrap());
        assert!(
            (forecast - cost - left).abs() <= left / 160.0 + 0.02,
            "{row} with {left} hours left"
        );
        desk.write(
            "rates.yaml",
            format!("{{rates: [{{price: 2}}], payers: [{{name: all, budget: {cost}}}]}}"),
        );
        assert_eq!(
            desk.run("log --rates rates.yaml --month this --check-budgets")
                .code,
            Some(3)
        );
    }
}

#[test]
fn a_month_has_its_own_unallocated_cost_in_a_longer_bill_and_a_tie_goes_one_way() {
    let october = |it: Row| it.at("2026-10-31T23:00:00Z");
    let thirds = ["b", "c", "d"]
        .into_iter()
        .flat_map(|it| ["x", "y", "z"].map(|name| pod(it, name, 100.0, 0.0)));
    let mut records = ledger(
        1,
        [
            october(pod("a", "a", 1800.0, 0.0)),
            october(device(0.0)),
            device(0.0),
        ]
        .into_iter()
        .chain(thirds),
    );
    for _ in 0..4 {
        records.rotate_left(3);
        let bill = Desk::with(&records).bill("log --price 1 --unallocated spread");
        assert_eq!(
            column(&bill, "group", "cost"),
            json!([["a", "1.00"], ["b", "0.34"], ["c", "0.33"], ["d", "0.33"]])
        );
    }
}

#[test]
fn a_rate_can_be_for_some_hours_of_each_day() {
    let desk = Desk::with(&ledger(
        1,
        (0..24).map(|it| pod("a", "a", 3600.0, 0.0).at(&format!("2026-11-01T{it:02}:00:00Z"))),
    ));
    desk.write(
        "rates",
        "rates: [{where: hour=22-6, price: 1}, {where: hour=9, price: 100}, {price: 0}]",
    );
    assert_eq!(desk.bill("log --rates rates")["total"]["cost"], "108.00");
    desk.run("log --where hour=1*")
        .assert_refused(2, "hour=22-6");
}
