//! A collector that keeps what it takes, as the lines of a file.

use std::collections::BTreeMap;

use gpuledger::model::Failure;
use gpuledger::outbox::Batch;
use gpuledger::sinks::json::record_line;

use crate::plan::Fault;
use crate::world::World;

#[derive(Default)]
pub struct Collector {
    /// By ledger and number.
    records: BTreeMap<(String, u64), String>,
}

impl Collector {
    pub fn take(&mut self, world: &World, batch: &Batch) -> Result<u64, Failure> {
        if world.has(Fault::CollectorDown) {
            return Err(Failure::unavailable("down"));
        }
        for record in batch.events.iter().filter_map(|it| it.record()) {
            let number = record.number.unwrap();
            let line = record_line(record.clone(), number.ledger);
            let known = self
                .records
                .entry((number.ledger.to_string(), number.sequence));
            assert_eq!(*known.or_insert(line.clone()), line, "a repeat differs");
        }
        match world.has(Fault::AnswersLost) {
            true => Err(Failure::unavailable("no answer")),
            false => Ok(0),
        }
    }

    pub fn lines(&self) -> String {
        self.records.values().map(String::as_str).collect()
    }
}
