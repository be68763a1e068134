//! The outbox as a table: each row is a story, with the actions that each input must bring.

use std::time::Duration;

use gpuledger_bill::ledger::Error;
use uuid::Uuid;

use super::*;
use crate::model::*;

/// Plays `input => actions` for each line, and finishes the disk's and the collector's replies from what was asked of them.
///
/// A record is named after its pod, and is shown with its number: `a1`.
struct Story {
    outbox: Outbox,
    now: Moment,
    ledger: u128,
    /// The ledger's undelivered records, and the work that the disk has been given.
    table: Vec<Record>,
    work: Work,
    batches: Vec<(String, BatchId)>,
}

fn names<'a>(records: impl IntoIterator<Item = &'a Record>) -> String {
    let name = |it: &Record| {
        format!(
            "{}{}",
            label(&it.labels, POD_NAME).unwrap(),
            it.number.unwrap().sequence
        )
    };
    Vec::from_iter(records.into_iter().map(name)).join("+")
}

fn record(pod: &str) -> Record {
    let labels = [
        (OWNER_KIND.into(), "pod".into()),
        (POD_NAME.into(), pod.into()),
    ];
    Record {
        labels: labels.into(),
        ..Record::default()
    }
}

impl Story {
    fn new(has_file: bool) -> Story {
        let file = has_file.then(|| "ledger.db".into());
        Story {
            outbox: Outbox::new(Settings {
                file,
                delivers: true,
            }),
            now: Moment(Duration::from_secs(1)),
            ledger: 0,
            table: Vec::new(),
            work: Work::default(),
            batches: Vec::new(),
        }
    }

    fn input(&mut self, text: &str) -> Input {
        let (verb, object) = text.split_once(' ').unwrap_or((text, ""));
        let answer = |answer| {
            let batch = self.batches.iter().rfind(|it| it.0 == object);
            Input::Answer(batch.expect("that was never sent").1, answer)
        };
        match verb {
            "close" => Input::Records(object.split(' ').map(record).collect()),
            "export" => Input::Export,
            "stop" => Input::Stop(Vec::new(), Checkpoint::default()),
            "wait" => {
                self.now = self.now + humantime::parse_duration(object).unwrap();
                Input::Time
            }
            "opened" | "reopened" => {
                if verb == "opened" {
                    self.ledger += 1;
                    self.table.clear();
                }
                let next = Number {
                    ledger: Uuid::from_u128(self.ledger),
                    sequence: object.parse().unwrap(),
                };
                Input::Disk(Reply::Opened(Opened {
                    next,
                    checkpoint: None,
                }))
            }
            "done" => Input::Disk(Reply::Done(self.commit())),
            "failed" => Input::Disk(Reply::Failed {
                error: Error::Replaced,
                is_open: false,
            }),
            "ack" => answer(Ok(0)),
            "partial" => answer(Ok(1)),
            "refuse" => answer(Err(Failure::new(FailureKind::Refused, "no"))),
            "down" => answer(Err(Failure::unavailable("no"))),
            _ => panic!("no such input: {text}"),
        }
    }

    fn commit(&mut self) -> Done {
        let (work, sequence) = (std::mem::take(&mut self.work), |it: &Record| {
            it.number.unwrap().sequence
        });
        self.table.extend(work.records);
        self.table
            .retain(|it| !work.delivered.contains(&it.number.unwrap()));
        let later = self
            .table
            .iter()
            .filter(|it| sequence(it) > work.after.map_or(0, |it| it.sequence));
        Done {
            fetched: later.take(work.fetch).cloned().collect(),
            backlog: Some(Backlog {
                count: self.table.len() as u64,
                since: Date(0),
            }),
            pruned: 0,
        }
    }

    fn feed(&mut self, input: Input) -> Vec<String> {
        let mut shown = Vec::new();
        for action in self.outbox.step(self.now, input) {
            match action {
                Action::TakeCheckpoint => {
                    shown.extend(self.feed(Input::Checkpoint(Vec::new(), Checkpoint::default())))
                }
                Action::Disk(Request::Open) => shown.push("open".into()),
                Action::Disk(Request::Work(work)) => {
                    let has_checkpoint = work.checkpoint.is_some() || !self.outbox.is_durable();
                    assert!(work.records.is_empty() || has_checkpoint);
                    let marks = String::from_iter(
                        work.delivered.iter().map(|it| format!(" -{}", it.sequence)),
                    );
                    shown.push(
                        format!("write {}{marks}", names(&work.records))
                            .trim()
                            .replace("  ", " "),
                    );
                    self.work = work;
                }
                Action::Print(records) => shown.push(format!("print {}", names(&records))),
                Action::Send(batch) => {
                    let names = names(batch.events.iter().filter_map(Event::record));
                    shown.push(format!("send {names}"));
                    self.batches.push((names, batch.id));
                }
                Action::Log(Level::Info, _) => {}
                Action::Log(level, _) => shown.push(format!("{level:?}")),
                Action::Resume(_) | Action::Locked => unreachable!(),
            }
        }
        shown
    }

    #[track_caller]
    fn play(&mut self, script: &str) {
        for step in script.split(';') {
            let (input, wanted) = step.split_once("=>").unwrap_or((step, ""));
            let input = self.input(input.trim());
            let mut shown = self.feed(input);
            if self.outbox.is_finished(self.now) {
                shown.push(format!("end with {} lost", self.outbox.lost()));
            }
            assert_eq!(shown.join(", "), wanted.trim(), "at {step:?} of {script}");
        }
    }
}

const OPEN: &str = "wait 0s => open; opened 1 => write; done; wait 1s";

#[test]
#[rustfmt::skip]
fn each_story_brings_its_actions() {
    for (has_file, refused, script) in [
        // A record reaches no sink before it is stored, and its acknowledgement is stored too.
        (true, 0, "close a => write a1; done => print a1, send a1; ack a1; wait 1s => write -1; done; wait 1h"),
        // A burst shares one commit, and an export doesn't wait for one.
        (true, 0, "close a => write a1; close a; done => print a1, send a1; close a; wait 1s => write a2+a3; done => print a2+a3; export => write"),
        // One request proves the collector, and then each owner has one in flight.
        (true, 0, "close a b c b => write a1+b2+c3+b4; done => print a1+b2+c3+b4, send a1; ack a1 => send b2+b4, send c3"),
        // After an outage the next try waits for the next export.
        (true, 0, "close a => write a1; done => print a1, send a1; down a1; wait 1h; export => send a1, write"),
        // A commit that may have landed is repeated with the same numbers.
        (true, 0, "close a => write a1; failed => Error; close b; wait 1s => open; reopened 2 => write a1+b2; done => print a1+b2, send a1"),
        // A new ledger numbers the waiting records anew, and never hears of the old one's acknowledgements.
        (true, 0, "close a => write a1; done => print a1, send a1; close b; wait 1s => write b2; failed => Error; wait 1s => open; opened 1 => write b1; ack a1; done => print b1, send b1"),
        // A hung disk is logged once.
        (true, 0, "close a => write a1; wait 5s => Error; wait 1h; done => print a1, send a1"),
        (true, 1, "close a a => write a1+a2; done => print a1+a2, send a1+a2; partial a1+a2; wait 1s => write -1 -2"),
        // A refused batch goes again one by one, and a suspect needs another record's success before each try.
        (true, 1, "close a a b c => write a1+a2+b3+c4; done => print a1+a2+b3+c4, send a1+a2; refuse a1+a2 => send a1; refuse a1 => send a2; ack a2 => send a1, send b3, send c4; \
            refuse a1; ack b3; ack c4; close d; wait 1s => write d5 -2 -3 -4; done => print d5, send d5; ack d5 => send a1; refuse a1 => Warn"),
        // Without such a success a suspect is only probed, ever less often, and never given up.
        (false, 0, "close a => write a1; done => print a1, send a1; refuse a1; export => send a1; refuse a1; export; export => send a1; refuse a1; export; export; export; export => send a1; refuse a1"),
        (true, 0, "close a => write a1; stop; done => print a1, send a1, write; done; ack a1 => write -1; done => end with 0 lost"),
        // The next run sends what a stop leaves, unless the ledger is in memory.
        (true, 0, "close a => write a1; done => print a1, send a1; stop => write; done; wait 2s; wait 1s => end with 0 lost"),
        (false, 0, "close a => write a1; done => print a1, send a1; stop; down a1; wait 22s => send a1; wait 1s => end with 1 lost"),
        (false, 1, "close a => write a1; done => print a1, send a1; stop; partial a1 => write -1; done => end with 1 lost"),
        (true, 0, "close a => write a1; failed => Error; stop; wait 9s => open; wait 1s => end with 1 lost"),
    ] {
        let mut story = Story::new(has_file);
        story.play(OPEN);
        story.play(script);
        assert_eq!(story.outbox.sending.refused, refused, "{script}");
    }
}

#[test]
fn records_that_are_lost_before_the_ledger_opens_leave_a_gap() {
    let mut story = Story::new(true);
    story.feed(Input::Records(vec![record("a"); MAX_IN_MEMORY + 5]));
    let opened = story.input("opened 3");
    assert!(story.feed(opened)[0].starts_with("write a8+a9+"));
    assert_eq!(story.outbox.storing.lost, 5);
}
