//! Takes a node through its plan: second by second around each event, and in long steps between them.

use std::collections::VecDeque;

use tempfile::TempDir;

use crate::agent::{Agent, EXPORT_INTERVAL};
use crate::collector::Collector;
use crate::plan::{Event, Fault, Plan, SECOND};
use crate::truth::Truth;
use crate::world::World;

/// For this long after an event, the agent samples every second.
const AFTERMATH: u64 = 8 * SECOND;

pub struct Life {
    pub plan: Plan,
    pub world: World,
    pub truth: Truth,
    pub collector: Collector,
    pub folder: TempDir,
    agent: Option<Agent>,
    events: VecDeque<(u64, Event)>,
    /// Steps are short up to this time.
    busy_until: u64,
    last_step: u64,
}

impl Life {
    pub fn new(plan: Plan) -> Life {
        Life {
            world: World::new(&plan),
            truth: Truth::default(),
            collector: Collector::default(),
            // Each commit waits for the disk, which memory spares it.
            folder: TempDir::new_in("/dev/shm").unwrap(),
            agent: None,
            events: plan.events.iter().copied().collect(),
            busy_until: plan.span.start + AFTERMATH,
            last_step: SECOND,
            plan,
        }
    }

    pub fn run(&mut self) {
        while self.world.now < self.plan.span.end {
            self.step();
        }
    }

    pub fn has_agent(&self) -> bool {
        self.agent.is_some()
    }

    /// Stops the agent, once every fault has ended.
    pub fn finish(&mut self) {
        self.stop();
        assert!(self.events.is_empty());
    }

    pub fn step(&mut self) {
        while let Some((_, event)) = self.events.pop_front_if(|it| it.0 <= self.world.now) {
            self.busy_until = self.world.now + AFTERMATH;
            match event {
                Event::Begin(Fault::Crashed | Fault::PowerCut) => self.crash(),
                Event::Begin(Fault::Stopped) if self.world.has(Fault::Stalled) => self.crash(),
                Event::Begin(Fault::Stopped) => self.stop(),
                // An owner whose use goes to a stand-in has no account of its own for the next run to bridge.
                Event::Flood if self.agent.is_none() || self.ends_soon() => continue,
                _ => {}
            }
            self.world.apply(event);
        }
        let length = self.next_step();
        let Life {
            world,
            truth,
            collector,
            ..
        } = self;
        let is_off = [
            Fault::Crashed,
            Fault::Stopped,
            Fault::PowerCut,
            Fault::Stalled,
        ]
        .iter()
        .any(|it| world.has(*it));
        if !is_off {
            let agent = (self.agent)
                .get_or_insert_with(|| Agent::start(world, &self.plan, self.folder.path()));
            agent.step(world, truth, self.last_step, length);
            // Some answers are still on their way when the next event comes.
            if length > SECOND || world.random.u8(..4) > 0 {
                agent.deliver(world, collector);
            }
        }
        let span = world.now..world.now + length;
        truth.pass(world, &span, !is_off);
        world.now = span.end;
        self.last_step = length;
    }

    fn ends_soon(&self) -> bool {
        let mut soon = self
            .events
            .iter()
            .take_while(|it| it.0 < self.world.now + 2 * EXPORT_INTERVAL);
        soon.any(|it| matches!(it.1, Event::Begin(Fault::Crashed | Fault::Stopped)))
    }

    /// A long step ends shortly before the next event or the next cut of the records, as a sample is never cut.
    fn next_step(&mut self) -> u64 {
        let (now, interval) = (self.world.now, self.plan.record_interval);
        let event = self.events.front().map_or(self.plan.span.end, |it| it.0);
        let run_up = 2 * SECOND + event % EXPORT_INTERVAL / 2;
        let cut = (now + 1).next_multiple_of(interval);
        let quiet_until = event.saturating_sub(run_up).min(cut - SECOND);
        if now < self.busy_until || quiet_until <= now + SECOND {
            return SECOND.min(cut - now);
        }
        quiet_until - now
    }

    pub fn crash(&mut self) {
        if let Some(agent) = self.agent.take() {
            agent.crash(&mut self.world, &mut self.collector);
        }
        self.truth.forget(&mut self.world);
    }

    pub fn stop(&mut self) {
        let Life { world, truth, .. } = self;
        if let Some(mut agent) = self.agent.take() {
            // The agent takes a last sample as it stops.
            agent.step(world, truth, self.last_step, SECOND);
            let has_disk = !world.has(Fault::DiskFails) && !world.has(Fault::DiskHangs);
            assert!(
                agent.stop(world, &mut self.collector) || !has_disk,
                "a stop loses records"
            );
            if has_disk {
                truth.save(world);
            }
        }
        truth.forget(world);
    }
}
