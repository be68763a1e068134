//! The writer, on a real file.

use std::path::Path;
use std::time::Duration;

use gpuledger_bill::ledger::Reader;
use rusqlite::Connection;

use super::*;
use crate::model::{Checkpoint, Date, Moment, Number, Record, Time};
use crate::outbox::{Done, MAX_IN_MEMORY, Reply, Request, Work};

const TODAY: Date = Date(1_800_000_000_000);

struct Run {
    writer: Writer,
    next: Number,
    time: Time,
}

impl Run {
    fn start(folder: Option<&Path>, date: Date) -> Run {
        let settings = Settings {
            folder: folder.map(Into::into),
            retention: Duration::from_secs(3600),
            limit: 1 << 30,
            boot: None,
            node: "node".into(),
            delivers: true,
        };
        let time = Time {
            now: Moment::default(),
            wall: date.into(),
        };
        let mut writer = Writer::new(settings, fastrand::Rng::new(), time);
        let Reply::Opened(opened) = writer.answer(Request::Open, time) else {
            panic!("it didn't open")
        };
        Run {
            writer,
            next: opened.next,
            time,
        }
    }

    fn store(&mut self, count: usize, delivered: Vec<u64>) -> Option<Done> {
        let date = self.time.wall.into();
        let record = |_| {
            let number = Some(self.next);
            self.next.sequence += 1;
            Record {
                number,
                end: date,
                ..Record::default()
            }
        };
        let work = Work {
            records: (0..count).map(record).collect(),
            checkpoint: Some(Checkpoint {
                date,
                ..Checkpoint::default()
            }),
            delivered: delivered
                .into_iter()
                .map(|sequence| Number {
                    sequence,
                    ..self.next
                })
                .collect(),
            fetch: 1,
            after: None,
        };
        match self.writer.answer(Request::Work(work), self.time) {
            Reply::Done(done) => Some(done),
            _ => None,
        }
    }
}

fn stored(folder: &Path) -> u64 {
    Reader::open(&folder.join("ledger.db"))
        .unwrap()
        .count()
        .unwrap()
        .0
}

#[test]
fn numbers_go_on_from_the_last_record_whatever_the_counter_says() {
    let folder = tempfile::tempdir().unwrap();
    Run::start(Some(folder.path()), TODAY).store(2, vec![]);
    let file = Connection::open(folder.path().join("ledger.db")).unwrap();
    file.execute("UPDATE ledger SET next_sequence = 1", [])
        .unwrap();
    assert_eq!(Run::start(Some(folder.path()), TODAY).next.sequence, 3);
}

#[test]
fn a_clock_that_is_years_ahead_at_the_start_removes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    Run::start(Some(folder.path()), Date(1_000_000_000_000)).store(2, vec![]);
    Run::start(Some(folder.path()), TODAY).store(1, vec![]);
    assert_eq!(stored(folder.path()), 3);
}

#[test]
fn a_vacuum_beside_the_agent_is_no_damage() {
    let folder = tempfile::tempdir().unwrap();
    Run::start(Some(folder.path()), TODAY).store(5000, vec![]);
    let mut run = Run::start(Some(folder.path()), TODAY);
    let file = Connection::open(folder.path().join("ledger.db")).unwrap();
    file.execute_batch("DELETE FROM undelivered; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
    assert!(run.store(0, vec![]).is_none());
    run.writer.answer(Request::Open, run.time);
    run.store(1, vec![]).unwrap();
    assert_eq!(stored(folder.path()), 5001);
}

#[test]
fn a_ledger_in_memory_keeps_only_the_newest_undelivered_records() {
    let mut run = Run::start(None, TODAY);
    run.store(MAX_IN_MEMORY + 3, vec![2]);
    let done = run.store(0, vec![]).unwrap();
    assert_eq!(
        (done.pruned, done.backlog.unwrap().count),
        (2, MAX_IN_MEMORY as u64)
    );
    assert_eq!(done.fetched[0].number.unwrap().sequence, 4);
}

#[test]
fn a_suspended_reader_does_not_let_the_log_grow() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::start(Some(folder.path()), TODAY);
    let reader = Connection::open(folder.path().join("ledger.db")).unwrap();
    reader
        .execute_batch("BEGIN; SELECT count(*) FROM records")
        .unwrap();
    for _ in 0..600 {
        run.store(10, vec![]).unwrap();
        assert!(
            std::fs::metadata(folder.path().join("ledger.db-wal"))
                .unwrap()
                .len()
                < 5 << 20
        );
    }
    drop(reader);
    run.store(1, vec![]).unwrap();
    drop(run);
    assert_eq!(stored(folder.path()), 6001);
}
