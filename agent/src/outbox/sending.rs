//! The outbox's dealings with the collector: which events go next, and what each answer means for them.
//!
//! A refusal doesn't say whether the event or the collector is at fault. So an event that was refused
//! becomes a suspect, and is given up only if the collector keeps refusing it while it takes others.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::messages::*;
use crate::model::{Event, Failure, FailureKind, Number, subject};

/// Stored records are fetched so many at a time.
const PAGE: usize = 1024;
const MAX_IN_FLIGHT: usize = 8;
const MAX_PER_BATCH: usize = 32;
/// After so many refusals in a row, an earlier acknowledgement no longer shows that the collector works.
const MAX_REFUSALS: usize = 32;
/// At each retry, so many suspects test whether a collector that took nothing else has recovered.
const MAX_PROBES: usize = 8;
/// The retries between two such tests with one suspect double up to this.
const MAX_RETRIES_BETWEEN_PROBES: u64 = 64;
/// An event is given up at this many refusals, with a success between each and the next.
/// Two could be the end of one outage and the start of another.
const STRIKES: u8 = 3;
/// At the end of a run without a store, no later record will come to decide the case.
const STRIKES_AT_LAST_CHANCE: u8 = 2;
/// A collector that fails at random must not cost records.
const STRIKES_FOR_FAULTS: u8 = 16;

/// A count that puts arrivals, requests and refusals in order.
type Turn = u64;

struct Parcel {
    event: Event,
    /// A hash of the owner. An owner has one request in flight at most.
    owner: u64,
    /// A request with this event has been refused, and OTLP forbids repeating that request.
    goes_alone: bool,
    strikes: u8,
    retries_between_probes: u64,
    next_probe: u64,
}

struct Flight {
    parcels: Vec<(Turn, Parcel)>,
    is_probe: bool,
}

#[derive(Default, PartialEq)]
enum Link {
    /// One request goes first, so that a collector which is down costs only one.
    #[default]
    Unproven,
    Up,
    /// Nothing is sent until the next retry.
    Down,
}

#[derive(Default)]
pub struct Sending {
    waiting: BTreeMap<Turn, Parcel>,
    /// The events that were refused in a request of their own, by the turn of the latest refusal.
    suspects: BTreeMap<Turn, Parcel>,
    flights: BTreeMap<BatchId, Flight>,
    link: Link,
    turn: Turn,
    /// When the latest request began that brought the collector a record. Other events prove less:
    /// a pipeline may filter them out before they reach the part that is failing.
    last_success: Turn,
    refusals_in_a_row: usize,
    retries: u64,
    probes_left: usize,
    /// How many batches were acknowledged, how many records refused for good, and how many other events lost.
    pub answered: u64,
    pub refused: u64,
    pub dropped: u64,
}

impl Sending {
    /// An event that is no record is dropped if it finds no room. Records are fetched only into room.
    pub fn add(&mut self, event: Event) {
        if event.record().is_none() && self.waiting.len() + self.suspects.len() >= MAX_IN_MEMORY {
            self.dropped += 1;
            return;
        }
        let parcel = Parcel {
            owner: BuildHasherDefault::<DefaultHasher>::default().hash_one(subject(event.labels())),
            event,
            goes_alone: false,
            strikes: 0,
            retries_between_probes: 0,
            next_probe: 0,
        };
        self.turn += 1;
        self.waiting.insert(self.turn, parcel);
    }

    pub fn room(&self) -> usize {
        let has_room = self.waiting.len() < PAGE && self.suspects.len() + 2 * PAGE < MAX_IN_MEMORY;
        if has_room { PAGE } else { 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.suspects.is_empty() && self.flights.is_empty()
    }

    /// Lets requests go again after a failure. `is_hurried` makes every suspect due for a probe.
    pub fn retry(&mut self, is_hurried: bool) {
        self.retries += if is_hurried {
            MAX_RETRIES_BETWEEN_PROBES
        } else {
            1
        };
        self.probes_left = MAX_PROBES;
        if self.link == Link::Down {
            self.link = Link::Unproven;
        }
    }

    pub fn send(&mut self, actions: &mut Vec<Action>) {
        let most = match self.link {
            Link::Up => MAX_IN_FLIGHT,
            Link::Unproven => 1,
            Link::Down => 0,
        };
        while self.flights.len() < most
            && let Some(flight) = self.next_flight()
        {
            self.turn += 1;
            let id = BatchId(self.turn);
            let events = flight.parcels.iter().map(|it| it.1.event.clone()).collect();
            actions.push(Action::Send(Batch {
                id,
                events,
                is_probe: flight.is_probe,
            }));
            self.flights.insert(id, flight);
        }
    }

    fn next_flight(&mut self) -> Option<Flight> {
        let busy = Vec::from_iter(self.flights.values().map(|it| it.parcels[0].1.owner));
        let is_free = |parcel: &Parcel| !busy.contains(&parcel.owner);
        let flight = |parcels: Vec<_>, is_probe| {
            (!parcels.is_empty()).then_some(Flight { parcels, is_probe })
        };

        // The collector has taken a record since it refused these suspects, so a refusal now counts against them.
        let until = if self.refusals_in_a_row < MAX_REFUSALS {
            self.last_success
        } else {
            0
        };
        if let Some(suspect) = self
            .suspects
            .extract_if(..until, |_, it| is_free(it))
            .next()
        {
            return flight(vec![suspect], false);
        }
        if let Some((&turn, first)) = self.waiting.iter().find(|it| is_free(it.1)) {
            let kind = |it: &Parcel| (it.owner, it.goes_alone, it.event.record().is_some());
            let (wanted, most) = (
                kind(first),
                if first.goes_alone { 1 } else { MAX_PER_BATCH },
            );
            let parcels = self.waiting.extract_if(turn.., |_, it| kind(it) == wanted);
            return flight(parcels.take(most).collect(), false);
        }
        let is_due = |it: &Parcel| is_free(it) && it.next_probe <= self.retries;
        let probes = self.suspects.extract_if(.., |_, it| is_due(it));
        let probe = flight(probes.take(self.probes_left.min(1)).collect(), true);
        self.probes_left = if probe.is_some() {
            self.probes_left - 1
        } else {
            0
        };
        probe
    }

    /// Returns the numbers of the records that are never to be sent again.
    pub fn hear(
        &mut self,
        id: BatchId,
        answer: Result<u64, Failure>,
        is_last_chance: bool,
        actions: &mut Vec<Action>,
    ) -> Vec<Number> {
        let Some(Flight {
            mut parcels,
            is_probe,
        }) = self.flights.remove(&id)
        else {
            return Vec::new();
        };
        let numbers: Vec<_> = parcels
            .iter()
            .filter_map(|it| it.1.event.record()?.number)
            .collect();
        let failure = match answer {
            Ok(rejected) => {
                if self.link == Link::Unproven {
                    self.link = Link::Up;
                }
                self.answered += 1;
                // The collector doesn't say which it rejected, and OTLP forbids sending them again.
                let rejected = rejected.min(parcels.len() as u64);
                self.count_refused(rejected, &numbers);
                if !numbers.is_empty() && rejected < numbers.len() as u64 {
                    self.last_success = self.last_success.max(id.0);
                    self.refusals_in_a_row = 0;
                }
                return numbers;
            }
            Err(failure) => failure,
        };
        if !failure.kind.concerns_the_request() {
            self.link = Link::Down;
            let is_suspect = parcels[0].1.strikes > 0;
            match is_suspect {
                true => self.suspects.extend(parcels),
                false => self.waiting.extend(parcels),
            }
            return Vec::new();
        }
        self.refusals_in_a_row += 1;
        parcels.iter_mut().for_each(|it| it.1.goes_alone = true);
        if parcels.len() > 1 {
            self.waiting.extend(parcels);
            return Vec::new();
        }
        let (_, mut parcel) = parcels.remove(0);
        parcel.strikes += u8::from(!is_probe);
        let strikes = match failure.kind {
            FailureKind::Faulted => STRIKES_FOR_FAULTS,
            _ if is_last_chance => STRIKES_AT_LAST_CHANCE,
            _ => STRIKES,
        };
        if !is_probe && parcel.strikes >= strikes {
            let id = parcel.event.id.unwrap_or_default();
            let line = format!(
                "the collector takes other records but keeps refusing the event {id} ({failure}), so it is not sent again; the collector's log may say why"
            );
            actions.push(Action::Log(Level::Warn, line));
            self.count_refused(1, &numbers);
            return numbers;
        }
        parcel.retries_between_probes =
            (parcel.retries_between_probes * 2).clamp(1, MAX_RETRIES_BETWEEN_PROBES);
        parcel.next_probe = self.retries + parcel.retries_between_probes;
        self.turn += 1;
        self.suspects.insert(self.turn, parcel);
        Vec::new()
    }

    /// A batch without `numbers` had events of other kinds.
    fn count_refused(&mut self, count: u64, numbers: &[Number]) {
        match numbers.is_empty() {
            true => self.dropped += count,
            false => self.refused += count,
        }
    }
}
