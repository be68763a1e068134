//! `Figure::Carbon` exists only in these tests, as one row of the table of figures and one migration.

use std::fs;

use rusqlite::Connection;
use serde_json::{Map, json};

use super::rows::{LabelIds, insert_records};
use super::*;
use crate::model::{ACCOUNT_EVENT, Date, Figure, Record};
use crate::report::read::{clickhouse, entries_in};

fn records(folder: &std::path::Path) -> Vec<Record> {
    let page = Reader::open(&folder.join(FILE_NAME))
        .unwrap()
        .next_page(&Date::ALL, 1000)
        .unwrap();
    let page = Page::read(&mut &page.encode()[..]).unwrap();
    let mut records = Vec::from_iter(page.records.into_iter().map(|it| it.record));
    records.sort_by_key(|it| it.number.map(|it| it.sequence));
    records
}

#[test]
fn a_new_figure_takes_one_row_and_one_migration() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, file) = (folder.path(), folder.path().join(FILE_NAME));
    fs::write(
        &file,
        include_bytes!("../../../../tests/fixtures/ledger_1.db"),
    )
    .unwrap();
    let old = records(folder);
    assert!(old.len() > 10 && old.iter().all(|it| it.gained.get(Figure::Carbon).is_none()));

    let mut connection = Connection::open(&file).unwrap();
    FileKind::Ledger.migrate(&mut connection).unwrap();
    let mut archive = Connection::open_in_memory().unwrap();
    FileKind::Archive.migrate(&mut archive).unwrap();
    assert_eq!(
        rows::columns(&archive).unwrap(),
        rows::columns(&connection).unwrap()
    );
    assert_eq!(format!("{:?}", records(folder)), format!("{old:?}"));

    let mut record = old.into_iter().rfind(Record::is_of_account).unwrap();
    record.number.as_mut().unwrap().sequence = 999;
    record.gained.add(Figure::Carbon, 1500);
    insert_records(&connection, &mut LabelIds::default(), &[record]).unwrap();
    let stored = records(folder)
        .into_iter()
        .rfind(|it| it.number.is_some())
        .unwrap();

    let mut line = Map::from_iter([("event.name".into(), json!(ACCOUNT_EVENT))]);
    line.extend(
        stored
            .labels
            .iter()
            .map(|(key, value)| (key.to_string(), json!(value))),
    );
    line.extend(
        stored
            .fields()
            .iter()
            .map(|(key, value)| (key.to_string(), json!(value))),
    );
    assert_eq!(line["gpu.workload.carbon"], 1.5);
    assert_eq!(
        entries_in(&json!(line).to_string())[0].get(Figure::Carbon),
        Some(1500)
    );
    assert!(clickhouse::records_query().contains("amount('gpu.workload.carbon', 1000)"));
}
