//! What `--waste` advises is safe to follow.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_tests::{Dice, Row};
use serde_json::{Value, json};

use super::command::{Desk, cents};
use super::usage::*;

/// The H100's MIG profiles by NVIDIA's guide: the name, the sevenths of its compute, and the GiB.
const PROFILES: [(&str, f64, f64); 5] = [
    ("1g.10gb", 1.0, 9.75),
    ("1g.20gb", 1.0, 19.5),
    ("2g.20gb", 2.0, 19.5),
    ("3g.40gb", 3.0, 39.5),
    ("4g.40gb", 4.0, 39.5),
];

/// An hour of a pod on one of its GPUs, in fractions of that GPU and in GiB.
fn hour(name: &str, (gpu, hour): (u64, u64), held: f64, busy: f64, memory: u64) -> Row {
    let fields =
        json!({"hw.id": format!("GPU-{name}-{gpu}"), PEAK: memory * GIB, MEMORY_LIMIT: 80 * GIB});
    pod("ml", name, held * 3600.0, busy * 3600.0)
        .at(&format!("2026-11-01T{hour:02}:00:00Z"))
        .with(fields)
}

fn rows(records: &[Row]) -> BTreeMap<String, Value> {
    let bill = Desk::with(&ledger(1, records.to_vec())).bill("log --waste --price 7");
    let rows = bill["rows"].as_array().unwrap().iter();
    rows.map(|it| (it["keys"]["workload"].as_str().unwrap().into(), it.clone()))
        .collect()
}

#[test]
fn each_finding_has_its_advice_and_its_saving() {
    let mut records = vec![
        hour("unused", (0, 0), 1.0, 0.0, 0),
        hour("large", (0, 0), 1.0, 0.05, 18),
        hour("quarter", (0, 0), 0.25, 0.05, 30),
        hour("slice", (0, 0), 1.0, 0.05, 5).with(json!({"hw.model": "NVIDIA L40S"})),
        hour("host", (0, 0), 1.0, 0.0, 0),
        hour("host", (0, 0), 0.0, 0.5, 1).with(json!({POD: "guest"})),
    ];
    records
        .extend((0..24).map(|it| hour("burst", (0, it), 1.0, if it < 2 { 1.0 } else { 0.0 }, 5)));
    records.extend((0..4).map(|it| {
        hour(
            "four",
            (it, 0),
            1.0,
            if it == 0 { 0.9 } else { 0.0 },
            if it == 0 { 70 } else { 0 },
        )
    }));
    records.extend(
        (0..4).map(|it| hour("sharded", (it, 0), 1.0, if it == 0 { 0.9 } else { 0.0 }, 70)),
    );
    records
        .push(hour("video", (0, 0), 1.0, 0.0, 5).with(json!({"gpu.workload.decoder.time": 360})));
    let replica = |(name, busy), it| {
        hour(name, (0, it), 1.0, busy, 70).with(json!({"gpu.workload.name": "service"}))
    };
    records.extend(
        (0..9).flat_map(|it| [replica(("active", 0.9), it), replica(("standby", 0.0), it)]),
    );
    let rows = rows(&records);
    for (name, advice) in [
        ("unused", json!(["Release it", "7.00"])),
        ("large", json!(["Use the MIG profile 3g.40gb", "4.00"])),
        ("quarter", json!([null, null])),
        ("slice", json!(["Use a time slice of 1/8 GPU", "6.13"])),
        (
            "burst",
            json!([
                "Release it between runs: it was idle for up to 22 hours in a row",
                "154.00"
            ]),
        ),
        ("four", json!(["Ask for 3 fewer GPUs", "21.00"])),
        ("host", json!([null, null])),
        ("sharded", json!([null, null])),
        ("service", json!([null, null])),
        ("video", json!(["Use a time slice of 1/8 GPU", "6.13"])),
    ] {
        assert_eq!(
            json!([rows[name].get("advice").unwrap(), rows[name]["saving"]]),
            advice,
            "{name}"
        );
    }
    assert_eq!(rows["host"]["worked_by"], json!(["ml/guest"]));
    assert_eq!(rows["burst"]["fitting_share"], 1.0);
}

#[test]
fn any_advice_fits_every_hour_of_its_records() {
    let (mut dice, mut records) = (Dice::new(3), Vec::new());
    for name in (0..400).map(|it| format!("p{it}")) {
        let (gpus, held) = (dice.roll(1..4), 1.0 / (1 << dice.roll(0..3)) as f64);
        let (load, memory, used, rarity) = (
            dice.roll(2..101),
            dice.roll(2..80),
            dice.roll(0..5),
            dice.roll(1..5),
        );
        for place in (0..dice.roll(1..12)).flat_map(|hour| (0..gpus).map(move |gpu| (gpu, hour))) {
            let busy = if place.0 < used && dice.roll(0..rarity) == 0 {
                dice.roll(1..load) as f64 / 100.0
            } else {
                0.0
            };
            records.push(hour(
                &name,
                place,
                held,
                busy,
                dice.roll(1..memory) * u64::from(busy > 0.0 || rarity == 1),
            ));
        }
    }
    let mut kinds = BTreeMap::<String, u32>::new();
    for (name, row) in rows(&records) {
        let own = Vec::from_iter(records.iter().filter(|it| it[POD] == *name));
        let fits = |share: f64, memory: f64| {
            own.iter().all(|it| {
                it.number(BUSY) <= 3600.0 * share * 0.9 + 1e-6
                    && it.number(PEAK) <= memory * GIB as f64 * 0.9
                    && 3600.0 * share < it.number(HELD)
            })
        };
        let count = |field: &str, only_busy: bool| {
            BTreeSet::from_iter(
                own.iter()
                    .filter(|it| !only_busy || it.number(BUSY) > 0.0)
                    .map(|it| it.text(field)),
            )
            .len()
        };
        assert!(
            cents(&json!({"cost": row["idle_cost"]})) <= cents(&row),
            "{row}"
        );
        let Some(advice) = row["advice"].as_str() else {
            continue;
        };
        let words = Vec::from_iter(advice.split(' '));
        let (kind, is_safe) = match words[..] {
            ["Release", "it"] => ("release", count("hw.id", true) == 0),
            ["Ask", "for", fewer, ..] => (
                "fewer",
                own.iter()
                    .filter(|it| it.number(PEAK) > GIB as f64 || it.number(BUSY) > 0.0)
                    .map(|it| it.text("hw.id"))
                    .collect::<BTreeSet<_>>()
                    .len()
                    + fewer.parse::<usize>().unwrap()
                    <= count("hw.id", false),
            ),
            ["Use", "the", "MIG", "profile", name] => (
                "MIG",
                PROFILES
                    .iter()
                    .any(|it| it.0 == name && fits(it.1 / 7.0, it.2)),
            ),
            ["Use", .., part, "GPU"] => (
                "slice",
                part[2..]
                    .parse()
                    .is_ok_and(|it: f64| fits(1.0 / it, 80.0 / it)),
            ),
            [.., hours, "hours", "in", "a", "row"] => (
                "between",
                count(START, true) + hours.parse::<usize>().unwrap() <= count(START, false),
            ),
            _ => panic!("{advice}"),
        };
        assert!(
            is_safe && (1..=cents(&row)).contains(&cents(&json!({"cost": row["saving"]}))),
            "{row} for {own:?}"
        );
        *kinds.entry(kind.into()).or_default() += 1;
    }
    assert!(
        ["release", "fewer", "MIG", "between"]
            .iter()
            .all(|it| kinds[*it] > 10),
        "{kinds:?}"
    );
    let table = Desk::with(&ledger(1, records)).run("log --waste").text();
    assert!(
        table.contains("and 380 more") && table.lines().count() < 32,
        "{table}"
    );
}

#[test]
fn a_saving_is_at_the_rate_of_the_profile_that_it_advises() {
    let desk = Desk::with(&ledger(1, [hour("small", (0, 0), 1.0, 0.05, 5)]));
    for (price, saving) in [(3, json!("4.00")), (8, json!(null))] {
        desk.write("rates", format!("rates: [{{where: [profile=1g.*, model=A100], price: 1}}, {{where: profile=1g.10gb, price: {price}}}, {{price: 7}}]"));
        let row = &desk.bill("log --waste --rates rates")["rows"][0];
        assert_eq!(
            (&row["saving"], row["advice"].is_null()),
            (&saving, saving.is_null())
        );
    }
}
