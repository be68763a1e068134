//! A bill says what it lacks.

use gpuledger_tests::{Port, Row, StateFolder};
use serde_json::json;

use super::command::Desk;
use super::same_rows::serve;
use super::usage::*;

fn hours() -> impl Iterator<Item = Row> {
    (0..8).map(|hour| pod("ml", "a", 3600.0, 0.0).at(&format!("2026-11-01T0{hour}:00:00Z")))
}

#[test]
fn missing_numbers_are_a_gap_in_the_period_that_they_could_belong_to() {
    let mut records = ledger(1, hours());
    let lost: Vec<_> = records.drain(3..5).collect();
    let desk = Desk::with(&records);
    let folder = StateFolder(desk.path("state"));
    folder.create(&records);
    let (url, _agent) = serve(&folder, &[]);
    for source in ["log", "state", &url] {
        assert_eq!(
            desk.warned(&format!("{source} --month 2026-11")).1,
            [
                "gap: node1 lacks records 4 to 5, between 2026-11-01T03:00:00Z and 2026-11-01T06:00:00Z"
            ]
        );
        let later = desk.bill(&format!("{source} --from 2026-11-01T06:00:00Z"));
        assert_eq!(later["total"]["held_seconds"], 7200.0);
    }
    desk.write("lost", lines(&lost));
    assert_eq!(desk.bill("log lost")["total"]["held_seconds"], 8.0 * 3600.0);
    assert_eq!(
        desk.warned("lost").1,
        ["gap: node1 lacks records 1 to 3, before 2026-11-01T04:00:00Z"]
    );
}

#[test]
fn two_ledgers_overlap_only_while_both_bill_one_gpu() {
    let second = |skipped| {
        ledger(2, hours().skip(skipped))
            .into_iter()
            .map(|it| it.with(json!({"hw.id": "GPU-1", "k8s.node.name": "node1"})))
    };
    let desk = Desk::with(&ledger(1, hours().take(4)));
    desk.write("after", lines(&second(4).collect::<Vec<_>>()));
    desk.write("beside", lines(&second(2).collect::<Vec<_>>()));
    assert_eq!(
        desk.bill("log after")["total"]["held_seconds"],
        8.0 * 3600.0
    );
    let warnings = desk.warned("log beside").1;
    let overlap =
        "overlap: GPU-1 on node1 is billed twice from 2026-11-01T02:00:00Z to 2026-11-01T04:00:00Z";
    assert!(
        warnings.len() == 1 && warnings[0].starts_with(overlap),
        "{warnings:?}"
    );
}

#[test]
fn a_record_that_an_edge_cuts_straddles() {
    let long = pod("ml", "a", 9e5, 0.0).with(json!({START: "2026-10-20T00:00:00Z"}));
    let desk = Desk::with(&ledger(1, [long]));
    for (month, held, part) in [("2026-10", 9e5, "all"), ("2026-11", 0.0, "none")] {
        let (bill, warnings) = desk.warned(&format!("log --month {month}"));
        let times = "from 2026-10-20T00:00:00Z to 2026-11-01T01:00:00Z";
        assert_eq!(
            warnings[..1],
            [format!(
                "straddles: a record of ml on node1 runs {times}, and {part} of it is in this bill"
            )]
        );
        assert_eq!(bill["total"]["held_seconds"], held);
    }
    let hourly = Desk::with(&ledger(1, hours())).warned("log --to 2026-11-01T00:30:00Z");
    assert!(hourly.0["total"]["held_seconds"] == 3600.0 && hourly.1[0].starts_with("straddles"));
}

#[test]
fn an_agent_that_gives_no_records_is_unreachable() {
    let (desk, closed) = (Desk::with(&ledger(1, hours())), Port::reserve());
    let folder = StateFolder(desk.path("state"));
    folder.create(&ledger(2, hours()));
    let (private, _agent) = serve(&folder, &["--records-access", "none"]);
    for (url, cause) in [
        (format!("http://{}", closed.address()), "refused"),
        (private, "--records-access is none"),
    ] {
        let (bill, warnings) = desk.warned(&format!("log {url}"));
        assert!(
            warnings[0].starts_with(&format!("unreachable: {url}")) && warnings[0].contains(cause),
            "{warnings:?}"
        );
        assert_eq!(bill["total"]["held_seconds"], 8.0 * 3600.0);
        desk.run(&url).assert_refused(1, cause);
    }
}
