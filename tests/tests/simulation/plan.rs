//! What will happen to a node, as its seed decides. Times are milliseconds since the simulation began.

use std::ops::Range;

use fastrand::Rng;

pub const SECOND: u64 = 1000;
pub const HOUR: u64 = 3600 * SECOND;
pub const DAY: u64 = 24 * HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KubeletDown,
    DriverDown,
    CollectorDown,
    /// The collector takes records, and its answers don't arrive.
    AnswersLost,
    /// A commit fails, or lands and reports a failure.
    DiskFails,
    DiskHangs,
    Stalled,
    Crashed,
    Stopped,
    /// The machine loses power, and every tenant with it.
    PowerCut,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Arrival,
    Departure,
    /// A tenant's process ends, and another starts.
    NewWork,
    /// A pod is replaced under its own name.
    Replacement,
    /// One user opens more accounts than the table holds.
    Flood,
    /// The wall clock is set by so many milliseconds.
    ClockStep(i64),
    Begin(Fault),
    End(Fault),
}

pub struct Plan {
    pub seed: u64,
    pub span: Range<u64>,
    pub record_interval: u64,
    /// Where the clock is set, nobody takes more than they hold, so that no bill depends on its hours.
    pub steps_clock: bool,
    /// In the order of their times.
    pub events: Vec<(u64, Event)>,
}

/// Short and long times are equally likely.
fn any_length(random: &mut Rng, most: u64) -> u64 {
    (SECOND as f64 * (most as f64 / SECOND as f64).powf(random.f64())) as u64
}

impl Plan {
    pub fn new(seed: u64, span: Range<u64>) -> Plan {
        use Fault::*;
        let mut random = Rng::with_seed(seed);
        let steps_clock = random.u8(..4) == 0;
        let mut faults = vec![
            KubeletDown,
            DriverDown,
            CollectorDown,
            AnswersLost,
            DiskFails,
            DiskHangs,
            Stalled,
            Crashed,
            Stopped,
            PowerCut,
        ];
        // Each seed has only some kinds of fault, so that those come often and meet each other.
        random.shuffle(&mut faults);
        faults.truncate(random.usize(2..=5));
        let mut events = vec![(span.start + 5 * SECOND, Event::Arrival); 3];
        let mut incident = span.start + random.u64(..HOUR);
        while incident + 4 * HOUR < span.end {
            // The edge of an hour is where records are cut.
            if random.u8(..3) == 0 {
                incident = incident.next_multiple_of(HOUR) - random.u64(..20 * SECOND);
            }
            for _ in 0..random.u8(2..=6) {
                let at = incident + random.u64(..20 * SECOND);
                let event = match random.u8(..20) {
                    0..5 => Event::Arrival,
                    5..8 => Event::Departure,
                    8 => Event::NewWork,
                    9 => Event::Replacement,
                    10 if !steps_clock && random.u8(..4) == 0 => Event::Flood,
                    10..13 if steps_clock => {
                        let step = any_length(&mut random, 3 * DAY) as i64;
                        Event::ClockStep(if random.bool() { step } else { -step })
                    }
                    _ => {
                        let fault = *random.choice(&faults).unwrap();
                        let most = if random.bool() { 30 * SECOND } else { 2 * HOUR };
                        events.push((at + any_length(&mut random, most), Event::End(fault)));
                        Event::Begin(fault)
                    }
                };
                events.push((at, event));
            }
            incident += random.u64(..16 * HOUR);
        }
        events.sort_by_key(|it| it.0);
        Plan {
            seed,
            span,
            record_interval: if random.u8(..8) == 0 { HOUR / 2 } else { HOUR },
            steps_clock,
            events,
        }
    }

    pub fn sets_clock_back(&self) -> bool {
        self.events
            .iter()
            .any(|it| matches!(it.1, Event::ClockStep(..0)))
    }

    /// Whether the clock goes back so far that the records' dates follow it.
    pub fn repeats_hours(&self) -> bool {
        let is_far = |event| matches!(event, Event::ClockStep(step) if step < -(DAY as i64));
        self.events.iter().any(|it| is_far(it.1))
    }

    pub fn print(&self) {
        for (at, event) in &self.events {
            println!(
                "{:>3} h {:>8.3} s  {event:?}",
                at / HOUR,
                (at % HOUR) as f64 / 1e3
            );
        }
    }
}
