//! `-o html` and `--split`.

use std::fs;

use serde_json::json;

use super::command::Desk;
use super::usage::*;

#[test]
fn a_payers_file_says_nothing_of_the_others_in_any_format() {
    let desk = Desk::with(&ledger(
        1,
        [
            pod("mine", "own", 3600.0, 0.0),
            pod("secret", "secret-pod", 0.0, 1800.0),
            device(0.0),
        ],
    ));
    desk.write("rates.yaml", "rates: [{where: [namespace!=secret], price: 3}, {price: 7.77}, {where: pod=secret, price: 1}]
payers: [{name: A, where: namespace=mine, budget: 9}, {name: secret-payer, budget: 1}]");
    for (format, extension) in [
        ("html", "html"),
        ("json", "json"),
        ("csv", "csv"),
        ("table", "txt"),
        ("focus", "csv"),
        ("table --waste", "txt"),
        ("json --waste", "json"),
    ] {
        desk.run(&format!("log --rates rates.yaml --by payer --where payer=A --where payer=secret-payer --split out -o {format}")).text();
        let read =
            |name| fs::read_to_string(desk.path(&format!("out/{name}.{extension}"))).unwrap();
        let own = read("A");
        assert!(
            own.contains("2.00") && !own.contains("secret") && !own.contains("7.77"),
            "{own}"
        );
        assert!(read("index").contains("secret-payer"));
    }
}

#[test]
fn a_name_stays_text_in_a_statement_and_in_the_name_of_its_file() {
    let long = "x".repeat(500);
    let names = [
        "<script>alert(1)</script>",
        "../up",
        "index",
        "CON",
        "a",
        "A",
        "\"'><img src=x>",
        "视觉",
        "\u{202e}",
        &long,
    ];
    let record = |name| pod(name, name, 3600.0, 0.0).with(json!({"hw.model": name}));
    let desk = Desk::with(&ledger(1, apart(names.map(record))));
    desk.run("log --price 1 -o html --issuer <img> --split out/inner")
        .text();
    assert_eq!(fs::read_dir(desk.path("out")).unwrap().count(), 1);
    let files = Vec::from_iter(fs::read_dir(desk.path("out/inner")).unwrap().flatten());
    let distinct = std::collections::BTreeSet::from_iter(
        files.iter().map(|it| it.file_name().to_ascii_lowercase()),
    );
    assert_eq!(distinct.len(), names.len() + 1);
    for file in files {
        let page = fs::read_to_string(file.path()).unwrap();
        assert!(page.contains("&lt;img&gt;"), "{page}");
        for active in ["<script", "<img", "http", "url(", "\u{202e}"] {
            assert_eq!(
                page.matches(active).count(),
                usize::from(active == "http"),
                "{active} in {page}"
            );
        }
    }
}
