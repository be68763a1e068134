//! A month of an autoscaled fleet, billed from the real archive's file alone.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use fastrand::Rng;
use gpuledger::archive::{Listed, Shelf};
use gpuledger::sinks::scrape::page_after;
use gpuledger_bill::ledger::{FILE_NAME, Page, Reader};
use gpuledger_bill::model::Date;
use gpuledger_bill::report::{Key, Query, read};
use serde_json::Value;
use tempfile::TempDir;

use crate::life::Life;
use crate::plan::{DAY, Event, Fault, HOUR, Plan, SECOND};
use crate::truth::Due;
use crate::verdict::{bill, judge_payers};
use crate::world::EPOCH;

const MONTH: u64 = 30 * DAY;
const PULL_INTERVAL: u64 = 15 * SECOND;
/// A node's object is deleted this long after its end.
const UNTIL_DELETED: u64 = 120 * SECOND;
/// The seconds that a killed node may lose: one export and one pull.
const MOST_LOST: f64 = 30.0;

struct Node {
    life: Life,
    is_killed: bool,
    is_clone: bool,
    has_begun: bool,
    has_ended: bool,
    pulled: u64,
}

struct Fleet {
    nodes: Vec<Node>,
    folder: TempDir,
    shelf: Option<Shelf>,
    /// The archive crashes at the start of each.
    outages: Vec<Range<u64>>,
    roll: Vec<usize>,
    dues: BTreeMap<u32, Due>,
    /// The bill's rows for the nodes that were drained, by their own ledgers.
    drained: Vec<Value>,
}

fn query() -> Query {
    let keys = vec![Key::Node, Key::Group, Key::Job];
    let [from, to, now] = [0, MONTH, MONTH + DAY].map(|it| Date(EPOCH + it));
    Query {
        from: Some(from),
        to: Some(to),
        now,
        ..Query::all(keys)
    }
}

impl Node {
    /// Tenants come and go, the agent is updated on the 11th, and the machine reboots on the 21st.
    fn new(seed: u64, span: Range<u64>, is_killed: bool, is_clone: bool) -> Node {
        let mut plan = Plan {
            steps_clock: false,
            ..Plan::new(seed, span.clone())
        };
        plan.events.retain(|it| {
            !matches!(
                it.1,
                Event::Begin(_) | Event::End(_) | Event::ClockStep(_) | Event::Flood
            )
        });
        for (at, length, faults) in [
            (10 * DAY, 40, &[Fault::Stopped][..]),
            (20 * DAY, 600, &[Fault::Stopped, Fault::PowerCut]),
        ] {
            for (at, &fault) in (at + 1800 * SECOND..)
                .zip(faults)
                .filter(|it| span.start + HOUR < it.0 && it.0 + HOUR < span.end)
            {
                plan.events.extend([
                    (at, Event::Begin(fault)),
                    (at + length * SECOND, Event::End(fault)),
                ]);
            }
        }
        // These make the last minute pass second by second.
        plan.events
            .extend((1..10).map(|it| (span.end - it * 7 * SECOND, Event::NewWork)));
        plan.events.sort_by_key(|it| it.0);
        Node {
            life: Life::new(plan),
            is_killed,
            is_clone,
            has_begun: false,
            has_ended: false,
            pulled: 0,
        }
    }

    fn span(&self) -> &Range<u64> {
        &self.life.plan.span
    }
}

impl Fleet {
    fn new(nodes: Vec<Node>, outages: Vec<Range<u64>>) -> Fleet {
        let folder = TempDir::new_in("/dev/shm").unwrap();
        Fleet {
            nodes,
            folder,
            shelf: None,
            outages,
            roll: Vec::new(),
            dues: BTreeMap::new(),
            drained: Vec::new(),
        }
    }

    fn run(&mut self) -> Value {
        loop {
            let living = (0..self.nodes.len()).filter(|it| !self.nodes[*it].has_ended);
            let Some(next) = living.min_by_key(|it| self.nodes[*it].life.world.now) else {
                self.tend_archive(MONTH);
                return bill(query(), |it| {
                    assert!(read::path(self.folder.path(), it).unwrap())
                });
            };
            self.step(next);
        }
    }

    /// Crashes or starts the archive, and has it note the nodes that have come and gone, each at its own time.
    fn tend_archive(&mut self, now: u64) {
        if self.outages.iter().any(|it| it.contains(&now)) {
            return self.shelf = None;
        }
        let shelf = self
            .shelf
            .get_or_insert_with(|| Shelf::open(self.folder.path()).unwrap());
        let deleted = |it: usize| self.nodes[it].span().end + UNTIL_DELETED;
        let mut times = Vec::from_iter(
            self.roll
                .iter()
                .map(|it| deleted(*it))
                .filter(|it| *it <= now)
                .chain([now]),
        );
        times.sort();
        for time in times {
            let time = self
                .outages
                .iter()
                .find(|it| it.contains(&time))
                .map_or(time, |it| it.end);
            let roll = Vec::from_iter(
                (0..self.nodes.len())
                    .filter(|it| (self.nodes[*it].span().start..deleted(*it)).contains(&time)),
            );
            if std::mem::replace(&mut self.roll, roll) != self.roll {
                let listed = self.roll.iter().map(|it| Listed {
                    id: self.nodes[*it].life.world.name().into(),
                    has_gpus: true,
                });
                shelf
                    .call_roll(&Vec::from_iter(listed), Date(EPOCH + time))
                    .unwrap();
            }
        }
    }

    fn step(&mut self, number: usize) {
        let now = self.nodes[number].life.world.now;
        self.tend_archive(now);
        if !std::mem::replace(&mut self.nodes[number].has_begun, true)
            && self.nodes[number].is_clone
        {
            for file in fs::read_dir(self.nodes[0].life.folder.path())
                .unwrap()
                .flatten()
            {
                fs::copy(
                    file.path(),
                    self.nodes[number].life.folder.path().join(file.file_name()),
                )
                .unwrap();
            }
        }
        let node = &mut self.nodes[number];
        if now >= node.span().end {
            return self.end(number);
        }
        node.life.step();
        if now >= node.pulled + PULL_INTERVAL && node.life.has_agent() {
            node.pulled = now;
            self.pull(number, now);
        }
    }

    fn pull(&mut self, number: usize, now: u64) {
        let (life, Some(shelf)) = (&self.nodes[number].life, &mut self.shelf) else {
            return;
        };
        let name = life.world.name();
        loop {
            let reader = Reader::open(&life.folder.path().join(FILE_NAME)).unwrap();
            let page = page_after(reader, shelf.cursor(&name).unwrap()).unwrap();
            let is_last = page.is_last;
            shelf
                .store(
                    &name,
                    Page::read(&mut &page.encode()[..]).unwrap(),
                    true,
                    Date(EPOCH + now),
                )
                .unwrap();
            if is_last {
                return;
            }
        }
    }

    fn end(&mut self, number: usize) {
        let Node {
            life,
            is_killed,
            has_ended,
            ..
        } = &mut self.nodes[number];
        *has_ended = true;
        if *is_killed {
            life.truth.save(&mut life.world);
            let mut dues = life.truth.dues();
            for tenant in life.world.living() {
                let Due { least, billed, .. } = dues.get_mut(&tenant.payer).unwrap();
                for amount in [
                    &mut least.held,
                    &mut least.measured,
                    &mut least.busy,
                    &mut billed.start,
                ] {
                    *amount -= MOST_LOST;
                }
            }
            self.dues.extend(dues);
            return life.crash();
        }
        life.world.end_all();
        life.stop();
        self.dues.extend(life.truth.dues());
        let own = bill(query(), |it| {
            assert!(read::path(life.folder.path(), it).unwrap())
        });
        let (rows, name, now) = (
            own["rows"].as_array().unwrap().iter(),
            life.world.name(),
            life.world.now,
        );
        self.drained
            .extend(rows.filter(|it| it["keys"]["node"] == name).cloned());
        self.pull(number, now);
    }
}

#[test]
fn a_month_of_fifty_nodes_is_billed_after_all_have_gone() {
    let mut random = Rng::with_seed(1);
    let node = |number: u64| {
        let start = if number < 3 {
            0
        } else {
            random.u64(HOUR..26 * DAY)
        };
        let length = if number < 3 {
            MONTH - HOUR
        } else {
            random.u64(HOUR..3 * DAY)
        };
        Node::new(
            5 * number,
            start..start + length,
            number % 3 == 1,
            number % 5 == 4,
        )
    };
    let nodes = Vec::from_iter((0..50).map(node));
    let outages = (0..40)
        .map(|_| (random.u64(..MONTH), random.u64(..3 * HOUR)))
        .map(|(start, length)| start..start + length);
    // The next test has a node that goes while the archive is down.
    let spares_ends = |outage: &Range<u64>| {
        nodes.iter().all(|it| {
            it.span().end + 2 * UNTIL_DELETED < outage.start
                || outage.end + UNTIL_DELETED < it.span().end
        })
    };
    let outages = Vec::from_iter(outages.filter(spares_ends));
    assert!(outages.len() > 20);
    let mut fleet = Fleet::new(nodes, outages);
    let bill = fleet.run();
    assert_eq!(bill["warnings"], Value::Array(Vec::new()));
    assert_eq!(
        (&bill["coverage"]["ledgers"], &bill["coverage"]["gpus"]),
        (&50.into(), &100.into())
    );
    let rows = bill["rows"].as_array().unwrap();
    assert!(fleet.drained.len() > 300 && fleet.drained.iter().all(|it| rows.contains(it)));
    judge_payers(&bill, fleet.dues);
}

#[test]
fn a_node_that_is_killed_while_the_archive_is_down_is_a_warning() {
    let outage = 2 * HOUR..4 * HOUR;
    let bill = Fleet::new(vec![Node::new(0, 0..3 * HOUR, true, false)], vec![outage]).run();
    let warning = &bill["warnings"][0];
    assert!(
        warning["kind"] == "unclosed"
            && warning["message"]
                .as_str()
                .unwrap()
                .contains("up to 4.0 GPU-hours"),
        "{bill}"
    );
}
