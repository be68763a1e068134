//! Random fleets give the same bill from every source, and that bill is the one worked out here.

use std::collections::BTreeMap;

use gpuledger_tests::{Agent, Dice, Node, Port, Record, Row, StateFolder, scrape, wait_until};
use serde_json::{Value, json};

use super::clickhouse::ClickHouse;
use super::command::{Desk, cents};
use super::usage::*;

const NAMES: [&str; 6] = [
    "ml",
    "ML",
    "=1+1",
    "it's \"a\\b\",\n",
    "视觉",
    "\u{1b}[2J\u{9b}",
];
/// With the price of an hour in cents.
const MODELS: [(&str, f64); 3] = [
    (H100, 250.0),
    ("NVIDIA A10", 75.0),
    ("NVIDIA A100-SXM4-40GB", 110.0),
];
const PRICES: &str = "--price h100=2.50 --price A10=0.75 --price 1.10 --price-kwh 0.30";
const KEYS: [&str; 7] = [
    "namespace",
    "pod",
    "node",
    "model",
    "label:team",
    "day",
    "month",
];
/// Berlin's clocks go back on the first of these days, and November begins among them.
const FIRST_HOUR: &str = "2026-10-24T12:00:00Z";
const HOURS: u64 = 200;
const OBSERVED: &str = "gpu.device.observed.time";
const OWNERS: [&str; 2] = ["pod", "systemd"];

fn pick<T: Copy>(dice: &mut Dice, choices: &[T]) -> T {
    choices[dice.roll(0..choices.len() as u64) as usize]
}

fn random_record(dice: &mut Dice, hour: u64) -> Row {
    let start = Record::millis(FIRST_HOUR) + hour as i64 * HOUR_MS;
    let length = dice.roll(1..HOUR_MS as u64);
    let [held, busy, encoder, unmeasured, energy, filled] =
        [(); 6].map(|()| dice.roll(0..length) as f64 / 1e3);
    let record = match dice.roll(0..10) {
        0 => device(held).with(json!({OBSERVED: length as f64 / 1e3})),
        1 => owner("idle").with(json!({ENERGY: energy})),
        2 => owner("unattributed").with(json!({BUSY: busy, ENERGY: energy})),
        3 => owner("systemd").with(json!({"systemd.unit": "a.service", HELD: 0, BUSY: busy})),
        _ => pod(pick(dice, &NAMES), pick(dice, &NAMES[..2]), held, busy).with(json!({
            "k8s.container.name": pick(dice, &["main", "sidecar"]),
            BUSY: pick(dice, &[None, Some(busy), Some(busy)]),
            UNMEASURED: pick(dice, &[0.0, 0.0, unmeasured.min(held)]),
            ENCODER: pick(dice, &[None, None, Some(encoder)]),
            ENERGY: pick(dice, &[None, Some(energy)]),
            PEAK: dice.roll(0..40 * GIB),
            MEMORY_TIME: filled as u64 * 40 * GIB,
            MEMORY_LIMIT: pick(dice, &[None, Some(40 * GIB), Some(80 * GIB)]),
            "k8s.pod.label.team": pick(dice, &[None, Some("red"), Some("blue")]),
            "k8s.namespace.label.team": pick(dice, &[None, Some("green")]),
        })),
    };
    let end = start + HOUR_MS;
    let [start, end] = [end - length as i64, end].map(Record::rfc3339);
    record.with(json!({START: start, END: end, "hw.model": pick(dice, &MODELS).0}))
}

/// The records of one GPU. Most of its hours are oversold, and no account has two records in one.
fn random_ledger(dice: &mut Dice, n: u32) -> Vec<Row> {
    let mut records = BTreeMap::new();
    for hour in 0..HOURS {
        for _ in 0..dice.roll(1..7) {
            let record = random_record(dice, hour);
            let account = ["gpu.owner.kind", NAMESPACE, POD, "k8s.container.name"];
            records.insert((hour, account.map(|it| record.text(it).to_owned())), record);
        }
    }
    ledger(n, records.into_values())
}

fn key(record: &Row, key: &str) -> Value {
    let start = Record::millis(record.text(START));
    let offset = if start < Record::millis("2026-10-25T01:00:00Z") {
        2
    } else {
        1
    };
    let in_berlin = Record::rfc3339(start + offset * HOUR_MS);
    let field = |name: &str| record.0.get(name).cloned();
    json!(match key {
        "namespace" => field(NAMESPACE),
        "pod" => field(POD),
        "node" => field("k8s.node.name"),
        "model" => field("hw.model"),
        "label:team" => field("k8s.namespace.label.team").or(field("k8s.pod.label.team")),
        "day" => Some(in_berlin[..10].into()),
        _ => Some(in_berlin[..7].into()),
    })
}

fn sum(records: &[&Row], name: &str) -> f64 {
    records.iter().filter_map(|it| it[name].as_f64()).sum()
}

fn grouped<'a>(records: &[&'a Row], names: &[&str]) -> Vec<Vec<&'a Row>> {
    let mut groups = BTreeMap::<Vec<_>, Vec<_>>::new();
    for record in records {
        let values = names.iter().map(|name| record.text(name));
        groups.entry(values.collect()).or_default().push(*record);
    }
    groups.into_values().collect()
}

fn used(records: &[&Row]) -> f64 {
    sum(records, BUSY).max(sum(records, ENCODER))
}

fn claim(records: &[&Row]) -> f64 {
    let filled = |it: &&Row| Some(it[MEMORY_TIME].as_f64()? / it[MEMORY_LIMIT].as_f64()?);
    let memory = records.iter().filter_map(filled).sum();
    sum(records, HELD).max(used(records)).max(memory)
}

fn idle(records: &[&Row]) -> f64 {
    (sum(records, HELD) - sum(records, UNMEASURED) - used(records)).max(0.0)
}

/// Each owner's record, with the seconds that it is sold and the seconds that it idles.
fn sales<'a>(records: &[&'a Row]) -> Vec<(&'a Row, f64, f64)> {
    let mut sales = Vec::new();
    for mut hour in grouped(records, &["hw.id", END]) {
        let length = |it: &&Row| Record::millis(it.text(END)) - Record::millis(it.text(START));
        let time = hour.iter().map(length).max().unwrap() as f64 / 1e3;
        hour.retain(|it| OWNERS.contains(&it.text("gpu.owner.kind")));
        let groups = grouped(&hour, &[NAMESPACE, POD]);
        let scale = (time / groups.iter().map(|it| claim(it)).sum::<f64>()).min(1.0);
        for group in &groups {
            let part = |record: &Row, of: fn(&[&Row]) -> f64| {
                let all: f64 = group.chunks(1).map(of).sum();
                of(group) * of(&[record]) / all.max(1e-9)
            };
            sales.extend(
                group
                    .iter()
                    .map(|it| (*it, part(it, claim) * scale, part(it, idle))),
            );
        }
    }
    sales
}

#[track_caller]
fn assert_figure(figures: &Value, name: &str, truth: Option<f64>) {
    let is_right = match (figures.get(name).unwrap().as_f64(), truth) {
        (Some(found), Some(truth)) => (found - truth).abs() < 1e-4,
        (found, truth) => found == truth,
    };
    assert!(is_right, "{name} should be {truth:?} in {figures}");
}

fn known_sum(records: &[&Row], name: &str) -> Option<f64> {
    let is_known = records.iter().any(|it| !it[name].is_null());
    is_known.then(|| sum(records, name))
}

#[track_caller]
fn assert_true(bill: &Value, records: &[&Row], by: &[&str], basis: &str) {
    let mut truth = BTreeMap::<String, (Vec<&Row>, [f64; 3])>::new();
    for (record, sold, idle) in sales(records) {
        let billed = match basis {
            "held" => sum(&[record], HELD),
            "busy" => sum(&[record], BUSY),
            _ => sold,
        };
        let price = MODELS.iter().find(|it| record["hw.model"] == it.0);
        let cost = billed / 3600.0 * price.unwrap().1 + sum(&[record], ENERGY) / 3.6e6 * 30.0;
        let keys: BTreeMap<_, _> = by.iter().map(|name| (name, key(record, name))).collect();
        let (own, sums) = truth.entry(json!(keys).to_string()).or_default();
        own.push(record);
        *sums = [sums[0] + billed, sums[1] + idle, sums[2] + cost];
    }
    let rows = bill["rows"].as_array().unwrap();
    assert!(!truth.is_empty() && rows.len() == truth.len());
    for row in rows {
        let (own, [billed, idle, cost]) = &truth[&row["keys"].to_string()];
        assert_figure(row, "billed_seconds", Some(*billed));
        assert_figure(row, "idle_seconds", Some(*idle));
        assert_figure(row, "held_seconds", Some(sum(own, HELD)));
        assert_figure(row, "unmeasured_seconds", Some(sum(own, UNMEASURED)));
        assert_figure(row, "busy_seconds", known_sum(own, BUSY));
        assert_figure(row, "energy_joules", known_sum(own, ENERGY));
        assert!((cents(row) as f64 - cost).abs() < 1.0, "{cost} for {row}");
    }
    let cost: f64 = truth.values().map(|it| it.1[2]).sum();
    assert_eq!(cents(&bill["total"]), cost.round() as i128);
    assert_eq!(cents(&bill["total"]), rows.iter().map(cents).sum());
    let mut unowned = records.to_vec();
    unowned.retain(|it| !OWNERS.contains(&it.text("gpu.owner.kind")));
    for (name, field) in [
        ("observed_seconds", OBSERVED),
        ("unallocated_seconds", "gpu.device.unallocated.time"),
        ("unattributed_busy_seconds", BUSY),
        ("unowned_energy_joules", ENERGY),
    ] {
        assert_figure(&bill["capacity"], name, known_sum(&unowned, field));
    }
}

#[test]
fn no_gpu_is_billed_for_more_than_its_hours() {
    let mut dice = Dice::new(7);
    // Each node has one GPU with an hour of records, some of them on MIG devices or reservations.
    let node = |n| {
        let count = dice.roll(1..12);
        let record = |_| {
            let mig = dice.roll(0..5).checked_sub(2);
            random_record(&mut dice, 0).with(json!({
                "hw.id": mig.map(|it| format!("MIG-{n}-{it}")),
                "hw.parent": mig.map(|_| format!("GPU-{n}")),
                "gpu.device.share": mig.map(|it| (it + 2) as f64 / 7.0),
                "gpu.allocation.reservation": pick(&mut dice, &[None, None, Some("true")]),
                OBSERVED: null,
            }))
        };
        ledger(n, Vec::from_iter((0..count).map(record)))
    };
    let nodes: Vec<_> = (0..500).map(node).collect();
    let bill = Desk::with(&nodes.concat()).bill("log --by node --accept unattributed");
    let mut full = 0;
    for row in bill["rows"].as_array().unwrap() {
        let n: usize = row["keys"]["node"].as_str().unwrap()[4..].parse().unwrap();
        let length = |it: &Row| Record::millis(it.text(END)) - Record::millis(it.text(START));
        let time = nodes[n].iter().map(length).max().unwrap() as f64 / 1e3;
        let billed = row["billed_seconds"].as_f64().unwrap();
        assert!(billed <= time, "{time} s for {row}");
        full += usize::from(billed == time);
    }
    assert!(full > 100, "only {full} GPUs were oversold");
}

/// An agent with no GPU, which adds nothing to the ledger that it serves.
pub fn serve(folder: &StateFolder, args: &[&str]) -> (String, (Agent, Node, Port)) {
    let (node, port) = (Node::new(&[]), Port::reserve());
    let address = port.address().to_string();
    let own = [
        "--state-dir",
        folder.flag(),
        "--retention",
        "36500d",
        "--listen",
        &address,
    ];
    let agent = Agent::spawn(node.run_command(&[&own, args].concat()));
    agent.until("the store is up", |books| books.is_up("store"));
    wait_until("it listens", || {
        scrape::request(port.address(), "GET", "/healthz").is_some()
    });
    (format!("http://{address}"), (agent, node, port))
}

#[test]
fn every_source_gives_the_true_rows() {
    let Some(clickhouse) = ClickHouse::start() else {
        return;
    };
    for seed in 0..3 {
        let (mut dice, desk) = (Dice::new(seed), Desk::new());
        let (mut records, mut urls, mut agents) = (Vec::new(), Vec::new(), Vec::new());
        for n in 1..=2 {
            let own = random_ledger(&mut dice, n);
            let folder = StateFolder(desk.path(&format!("stores/{n}")));
            folder.create(&own);
            let (url, agent) = serve(&folder, &[]);
            urls.push(url);
            agents.push(agent);
            records.extend(own);
        }
        let mut sent = [&records[..], &records[50..120], &records[100..110]].concat();
        sent.sort_by_cached_key(|_| dice.roll(0..u64::MAX));
        desk.write("lines", lines(&sent));
        desk.write("otlp", otlp_lines(&sent));
        desk.write("half", lines(&sent[..200]));
        desk.write("rest", otlp_lines(&sent[150..]));
        clickhouse.fill(&sent);

        for (period, month) in [
            ("", "2026"),
            ("--month 2026-11", "2026-11"),
            ("--waste --to 2026/11/01", "2026-10"),
        ] {
            let (by, basis) = (
                [(); 2].map(|()| pick(&mut dice, &KEYS)),
                pick(&mut dice, &["held", "busy", "max", "max", "max"]),
            );
            let flags = format!(
                "{period} --timezone Europe/Berlin --by {} --bill {basis} {PRICES}",
                by.join(",")
            );
            println!("seed {seed}: {flags}");
            let report = |sources: &str| desk.run(&format!("{sources} {flags} -o json")).json();
            let bill = report("lines");
            let mut warnings = bill["warnings"].as_array().unwrap().iter();
            assert!(
                warnings.all(|it| ["unmeasured", "unwatched", "unattributed"]
                    .iter()
                    .any(|kind| it["kind"] == *kind)),
                "{bill}"
            );
            let in_period = records
                .iter()
                .filter(|it| key(it, "month").as_str().unwrap().starts_with(month));
            assert_true(&bill, &in_period.collect::<Vec<_>>(), &by, basis);
            for sources in [
                "stores",
                "otlp",
                "half rest",
                &urls.join(" "),
                &format!("half stores/2/ledger.db {}", urls[0]),
            ] {
                assert_eq!(report(sources), bill, "{sources}");
            }
            for others in ["", "half"] {
                let from_clickhouse = clickhouse
                    .run(&desk, &format!("{others} {flags} -o json"))
                    .json();
                assert_eq!(from_clickhouse, bill, "ClickHouse and {others:?}");
            }
        }
    }
}
