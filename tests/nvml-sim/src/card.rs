//! One running GPU: who wins each tick, and what that costs in energy.

use std::collections::{BTreeMap, VecDeque};

use crate::journal::Micros;
use crate::ring::{DECODER, ENCODER, Owner, Ring, SM, Tick};
use crate::{Context, Gpu, MigDevice, Truth, Wear};

/// What each engine draws when it is fully busy, as a part of the GPU's range of power.
const POWER_PARTS: [f64; 3] = [1.0, 0.15, 0.1];
/// NVML's power is a mean over this long, from Ampere on.
const POWER_SPAN: u64 = 1_000_000;

/// A context, and the ticks that it is owed on each engine.
struct Runner {
    context: Context,
    credit: [f64; 3],
    age: u32,
}

impl Runner {
    fn demand(&self, engine: usize) -> f64 {
        let context = &self.context;
        match context.bursts {
            Some((on, off)) if self.age % (on + off).max(1) >= on => 0.0,
            _ => [context.duty, context.encoder, context.decoder][engine],
        }
    }
}

pub struct Card {
    pub gpu: Gpu,
    pub ring: Ring,
    pub next_tick: Micros,
    /// Corrected and uncorrected.
    pub ecc: [u64; 2],
    /// Nanoseconds, by [`crate::Throttle`].
    pub throttled: [u64; 5],
    pub wear: Wear,
    index: usize,
    runners: Vec<Runner>,
    /// How busy each engine was in the ticks of the last second, from 0 to 1.
    loads: VecDeque<[f64; 3]>,
    /// How many ticks in a row have had no work.
    idle_ticks: u64,
    plugged: Micros,
    /// Energy above the idle floor.
    work_joules: f64,
    joules_at_reset: f64,
    /// GPM's counters as of `settled`: active seconds of each GPU instance, and of the GPU (`None`).
    active: BTreeMap<Option<u32>, f64>,
    settled: Micros,
}

impl Card {
    /// A GPU that has been idle for `history` ticks, once it has caught up with `now`.
    pub fn new(index: usize, gpu: Gpu, now: Micros, history: usize) -> Self {
        let tick = gpu.tick_us as Micros;
        // GPUs don't tick in step.
        let phase = (index as Micros * 37_003) % tick;
        Self {
            next_tick: now - tick * history as Micros + phase,
            gpu,
            ring: Ring::default(),
            ecc: [0; 2],
            throttled: [0; 5],
            wear: Wear::default(),
            index,
            runners: Vec::new(),
            loads: VecDeque::new(),
            idle_ticks: 0,
            plugged: now,
            work_joules: 0.0,
            joules_at_reset: 0.0,
            active: BTreeMap::new(),
            settled: now,
        }
    }

    pub fn contexts(&self) -> impl Iterator<Item = &Context> {
        self.runners.iter().map(|runner| &runner.context)
    }

    pub fn start(&mut self, context: Context) {
        let key = |context: &Context| (context.pid, context.mig, context.vgpu);
        let mut runners = self.runners.iter_mut();
        match runners.find(|runner| key(&runner.context) == key(&context)) {
            Some(runner) => runner.context = context,
            None => self.runners.push(Runner {
                context,
                credit: [0.0; 3],
                age: 0,
            }),
        }
    }

    pub fn end(&mut self, pid: u32) {
        self.runners.retain(|runner| runner.context.pid != pid);
    }

    /// Ends the tick that is due. `offset` is the GPU's clock less the time since boot.
    pub fn tick(&mut self, offset: Micros, capacity: usize, mut truth: Option<&mut Truth>) {
        let seconds = self.gpu.tick_us as f64 / 1e6;
        let mut tick = Tick::default();
        let mut loads = [0.0; 3];
        if self.gpu.mig.is_some() {
            loads[SM] = self.rates().map(|(_, rate)| rate).sum();
        } else {
            for engine in [SM, ENCODER, DECODER] {
                let Some(winner) = self.award(engine) else {
                    continue;
                };
                let context = &self.runners[winner].context;
                (tick.percents[engine], tick.owners[engine]) =
                    (context.percent, self.owner(context));
                loads[engine] = f64::from(context.percent) / 100.0;
                let (tag, busy) = (&context.tag, seconds * loads[engine]);
                match (&mut truth, engine) {
                    (None, _) => {}
                    (Some(truth), SM) => truth.add(tag, self.index, busy, 1),
                    (Some(truth), ENCODER) => {
                        *truth.encoder.entry(tag.clone()).or_default() += busy
                    }
                    (Some(truth), _) => *truth.decoder.entry(tag.clone()).or_default() += busy,
                }
            }
            self.runners.iter_mut().for_each(|runner| runner.age += 1);
        }
        self.work_joules += self.watts_of_work(loads) * seconds;
        self.loads.push_front(loads);
        self.loads
            .truncate((POWER_SPAN / self.gpu.tick_us).max(1) as usize);
        self.idle_ticks = if loads == [0.0; 3] {
            self.idle_ticks + 1
        } else {
            0
        };
        let has_stopped = self
            .gpu
            .ticks_while_idle
            .is_some_and(|most| self.idle_ticks > most.into());
        // A clock that counts from boot has no stamp for the history before it.
        if let Ok(stamp @ 1..) = u64::try_from(self.next_tick + offset)
            && !has_stopped
        {
            self.ring.push(Tick { stamp, ..tick }, capacity);
        }
        self.next_tick += self.gpu.tick_us as Micros;
    }

    /// Gives an engine's tick to the context that is owed most, unless it is owed more idleness.
    fn award(&mut self, engine: usize) -> Option<usize> {
        let demand: f64 = self.runners.iter().map(|it| it.demand(engine)).sum();
        if demand == 0.0 && engine != SM {
            return None;
        }
        let scale = demand.max(1.0).recip();
        let (mut owed, mut most, mut winner) = (0.0, 0.0, None);
        for (place, runner) in self.runners.iter_mut().enumerate() {
            let demand = runner.demand(engine);
            if demand > 0.0 {
                let credit = &mut runner.credit[engine];
                *credit += demand * scale;
                owed += *credit;
                if winner.is_none() || *credit > most {
                    (most, winner) = (*credit, Some(place));
                }
            }
        }
        if engine == SM
            && let Some(job) = self.runners.iter().position(|r| r.context.ticks > 0)
        {
            self.runners[job].context.ticks -= 1;
            return Some(job);
        }
        let winner = winner.filter(|_| owed >= 0.5)?;
        self.runners[winner].credit[engine] -= 1.0;
        Some(winner)
    }

    fn owner(&self, context: &Context) -> Owner {
        match (context.vgpu, context.charged_to.unwrap_or(context.pid)) {
            (Some(vgpu), _) => Owner::Vgpu(vgpu),
            (None, 0) => Owner::Nobody,
            (None, pid) => {
                let charged = self.contexts().find(|other| other.pid == pid);
                let nested_pid = charged.and_then(|other| other.nested_pid);
                Owner::Process { pid, nested_pid }
            }
        }
    }

    fn mig_device(&self, context: &Context) -> Option<&MigDevice> {
        let mut devices = self.gpu.mig_devices().iter();
        devices.find(|mig| context.mig == Some((mig.gpu_instance, mig.compute_instance)))
    }

    /// How much of the physical GPU each context keeps busy, as a continuous rate.
    fn rates(&self) -> impl Iterator<Item = (&Context, f64)> {
        self.contexts().map(|context| {
            let rivals = self.contexts().filter(|other| other.mig == context.mig);
            let demand: f64 = rivals.map(|other| other.duty).sum();
            let share = match self.mig_device(context) {
                Some(mig) => f64::from(mig.compute_slices) / f64::from(self.gpu.mig_slots),
                None if self.gpu.mig.is_some() => 0.0,
                None => 1.0,
            };
            let busy = context.duty / demand.max(1.0) * f64::from(context.percent) / 100.0;
            (context, busy * share)
        })
    }

    /// Brings the continuous counters up to `now`. It must precede any change of the rates.
    pub fn settle(&mut self, now: Micros, mut truth: Option<&mut Truth>) {
        let elapsed = (now - self.settled) as f64 / 1e6;
        let mut active = std::mem::take(&mut self.active);
        for (context, rate) in self.rates() {
            *active.entry(None).or_default() += rate * elapsed;
            let Some(mig) = self.mig_device(context) else {
                continue;
            };
            let share = f64::from(mig.gpu_slices) / f64::from(self.gpu.mig_slots);
            *active.entry(Some(mig.gpu_instance)).or_default() += rate / share * elapsed;
            if let Some(truth) = &mut truth {
                truth.add(&context.tag, self.index, rate * elapsed, 0);
            }
        }
        (self.active, self.settled) = (active, now);
    }

    pub fn active_seconds(&self, gpu_instance: Option<u32>) -> f64 {
        self.active.get(&gpu_instance).copied().unwrap_or(0.0)
    }

    /// How busy an engine has been over the last second, from 0 to 1.
    pub fn load(&self, engine: usize) -> f64 {
        let loads = self.loads.iter().map(|loads| loads[engine]);
        loads.sum::<f64>() / self.loads.len().max(1) as f64
    }

    pub fn watts(&self) -> f64 {
        self.gpu.idle_watts + self.watts_of_work([SM, ENCODER, DECODER].map(|it| self.load(it)))
    }

    fn watts_of_work(&self, loads: [f64; 3]) -> f64 {
        let parts = loads
            .iter()
            .zip(POWER_PARTS)
            .map(|(load, part)| load * part);
        (self.gpu.busy_watts - self.gpu.idle_watts) * parts.sum::<f64>().min(1.0)
    }

    /// The floor accrues all the time, and work when its tick ends.
    pub fn joules(&self, now: Micros) -> f64 {
        self.gpu.idle_watts * (now - self.plugged) as f64 / 1e6 + self.work_joules
    }

    pub fn energy_counter(&self, now: Micros) -> u64 {
        ((self.joules(now) - self.joules_at_reset) * 1000.0) as u64
    }

    pub fn set_energy_counter(&mut self, now: Micros, joules: f64) {
        self.joules_at_reset = self.joules(now) - joules;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(contexts: &[Context], ticks: usize) -> Truth {
        let mut card = Card::new(0, Gpu::h100(0), 0, 0);
        let mut truth = Truth::default();
        for (context, pid) in contexts.iter().zip(1..) {
            card.start(context.clone().pid(pid).tag(pid.to_string()));
        }
        for _ in 0..ticks {
            card.tick(0, 72, Some(&mut truth));
        }
        truth
    }

    fn awarded(duties: &[f64]) -> Vec<u64> {
        let contexts: Vec<_> = duties.iter().map(|&d| Context::on(0).duty(d)).collect();
        let truth = run(&contexts, 1000);
        let tags = 1..=duties.len();
        tags.map(|tag| truth.ticks(&tag.to_string())).collect()
    }

    #[test]
    fn ticks_follow_the_duties() {
        assert_eq!(awarded(&[0.6, 0.2, 0.0]), [600, 200, 0]);
        assert_eq!(awarded(&[1.0, 1.0, 0.5]), [400, 400, 200]);
    }

    #[test]
    fn short_job_goes_first_and_bursts_pause() {
        let bursty = Context {
            bursts: Some((2, 8)),
            ..Context::on(0).duty(1.0)
        };
        let contexts = [bursty, Context::on(0).ticks(1)];
        assert_eq!(run(&contexts, 1).ticks("2"), 1);
        let truth = run(&contexts[..1], 100);
        assert_eq!(truth.ticks("1"), 20);
    }

    #[test]
    fn mig_work_counts_in_physical_gpus() {
        let mig = MigDevice::new(0, 2, "1c.3g.40gb", 40_448);
        let mut card = Card::new(0, Gpu::h100(0).mig([mig.clone()]), 0, 0);
        card.start(Context::on(0).mig(&mig).duty(0.5).tag("a"));
        let mut truth = Truth::default();
        card.settle(42_000_000, Some(&mut truth));
        assert!((truth.busy("a") - 3.0).abs() < 1e-9);
        assert!((card.active_seconds(Some(2)) - 7.0).abs() < 1e-9);
    }
}
