//! A machine and its tenants, as they really are.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use gpuledger::model::{Moment, Time};

use crate::plan::{Event, Fault, Plan, SECOND};
use crate::truth::Tab;

pub const GPUS: usize = 2;
pub const REPLICAS: u32 = 4;
/// The simulation begins at 2026-11-01T00:00:00Z.
pub const EPOCH: u64 = 1_793_491_200_000;
/// How long the machine has been up when its agent first starts.
const BOOT_TIME: u64 = 30 * SECOND;
/// The cap on accounts, which a flood passes. Its two reserves of a 32nd each then hold the other tenants.
pub const MAX_ACCOUNTS: usize = 192;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Pod,
    Job,
    Login,
}

#[derive(Debug)]
pub struct Tenant {
    pub id: u32,
    /// It names a namespace, a Slurm account or a user. A pod's successor has the same.
    pub payer: u32,
    pub kind: Kind,
    pub gpu: usize,
    /// A tenant without any is a trespasser.
    pub replicas: Vec<u32>,
    pub life: Range<u64>,
    /// The fraction of the GPU's memory that it fills.
    pub memory: f64,
    pub processes: Vec<Process>,
    pub tab: Tab,
}

#[derive(Debug)]
pub struct Process {
    pub pid: u32,
    pub life: Range<u64>,
    /// The fraction of the time for which it keeps the GPU busy.
    pub load: f64,
}

impl Tenant {
    pub fn share(&self) -> f64 {
        self.replicas.len() as f64 / f64::from(REPLICAS)
    }

    pub fn lives(&self) -> bool {
        self.life.end == u64::MAX
    }
}

pub struct World {
    pub seed: u64,
    pub random: Rng,
    pub now: u64,
    pub boots: u32,
    pub booted: u64,
    clock_error: i64,
    is_orderly: bool,
    /// How many faults of each kind are under way.
    faults: BTreeMap<Fault, u32>,
    pub tenants: Vec<Tenant>,
    next_id: u32,
}

pub fn overlap(one: &Range<u64>, other: &Range<u64>) -> f64 {
    let (start, end) = (one.start.max(other.start), one.end.min(other.end));
    end.saturating_sub(start) as f64 / SECOND as f64
}

impl World {
    pub fn new(plan: &Plan) -> World {
        World {
            seed: plan.seed,
            random: Rng::with_seed(!plan.seed),
            now: plan.span.start,
            boots: 0,
            booted: plan.span.start,
            clock_error: 0,
            is_orderly: plan.steps_clock,
            faults: BTreeMap::new(),
            tenants: Vec::new(),
            next_id: 1000 * (plan.seed % 1000 + 1) as u32,
        }
    }

    pub fn name(&self) -> String {
        format!("node-{}", self.seed)
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.get(&fault).is_some_and(|count| *count > 0)
    }

    pub fn moment(&self, at: u64) -> Moment {
        Moment(Duration::from_millis(
            (at + BOOT_TIME).saturating_sub(self.booted),
        ))
    }

    /// The wall clock, in milliseconds since 1970.
    pub fn date(&self) -> u64 {
        (EPOCH + self.now).strict_add_signed(self.clock_error)
    }

    pub fn time(&self) -> Time {
        Time {
            now: self.moment(self.now),
            wall: SystemTime::UNIX_EPOCH + Duration::from_millis(self.date()),
        }
    }

    pub fn living(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.iter().filter(|it| it.lives())
    }

    pub fn apply(&mut self, event: Event) {
        let living = Vec::from_iter((0..self.tenants.len()).filter(|it| self.tenants[*it].lives()));
        match (event, self.random.choice(living)) {
            (Event::Begin(fault), _) => {
                *self.faults.entry(fault).or_default() += 1;
                if fault == Fault::PowerCut {
                    self.end_all();
                }
            }
            (Event::End(fault), _) => {
                *self.faults.entry(fault).or_default() -= 1;
                if fault == Fault::PowerCut {
                    self.boots += 1;
                    self.booted = self.now;
                }
            }
            (Event::ClockStep(step), _) => self.clock_error += step,
            _ if self.has(Fault::PowerCut) => {}
            (Event::Arrival, _) => self.arrive(),
            (Event::Flood, _) => self.flood(),
            (Event::Departure, Some(tenant)) => self.end(tenant),
            // A login's next process would be in another unit, and so another owner.
            (Event::NewWork, Some(tenant)) if self.tenants[tenant].kind != Kind::Login => {
                self.end_work(tenant);
                self.start_work(tenant);
            }
            (Event::Replacement, Some(tenant)) => self.replace(tenant),
            _ => {}
        }
    }

    fn new_id(&mut self) -> u32 {
        self.next_id += 1;
        self.next_id
    }

    fn add(&mut self, kind: Kind, payer: Option<u32>, gpu: usize, replicas: Vec<u32>) -> usize {
        let id = self.new_id();
        self.tenants.push(Tenant {
            id,
            payer: payer.unwrap_or(id),
            kind,
            gpu,
            replicas,
            life: self.now..u64::MAX,
            memory: 0.0,
            processes: Vec::new(),
            tab: Tab::default(),
        });
        self.tenants.len() - 1
    }

    fn arrive(&mut self) {
        let gpu = self.random.usize(..GPUS);
        let kind = self
            .random
            .choice([Kind::Pod, Kind::Pod, Kind::Job, Kind::Login])
            .unwrap();
        let is_free = |replica: &u32| {
            !self
                .living()
                .any(|it| it.gpu == gpu && it.replicas.contains(replica))
        };
        let mut replicas = Vec::from_iter((0..REPLICAS).filter(is_free));
        let wanted = self.random.choice([0, 1, 1, 2, 4, 4]).unwrap();
        replicas.truncate(if kind == Kind::Login { 0 } else { wanted });
        let is_refused = replicas.is_empty() && (self.is_orderly || kind == Kind::Job);
        if is_refused || (kind == Kind::Pod && self.has(Fault::KubeletDown)) {
            return;
        }
        let tenant = self.add(kind, None, gpu, replicas);
        if kind == Kind::Login {
            self.tenants[tenant].memory = self.random.f64() / 4.0;
        }
        if self.random.u8(..5) > 0 {
            self.start_work(tenant);
        }
    }

    fn start_work(&mut self, tenant: usize) {
        let (gpu, share) = (self.tenants[tenant].gpu, self.tenants[tenant].share());
        let others = self
            .living()
            .filter(|it| it.gpu == gpu)
            .flat_map(|it| &it.processes);
        let taken: f64 = others
            .filter(|it| it.life.end == u64::MAX)
            .map(|it| it.load)
            .sum();
        // Once the clock has been set, the long windows no longer end with the records, so no work may fall in them.
        let (room, until) = match self.is_orderly {
            true => (share, self.now + 5 * SECOND),
            false => (1.0 - taken, u64::MAX),
        };
        let process = Process {
            pid: self.new_id(),
            life: self.now..until,
            load: room * self.random.f64(),
        };
        self.tenants[tenant].processes.push(process);
    }

    fn end_work(&mut self, tenant: usize) {
        for process in &mut self.tenants[tenant].processes {
            process.life.end = process.life.end.min(self.now);
        }
    }

    fn end(&mut self, tenant: usize) {
        self.end_work(tenant);
        let life = &mut self.tenants[tenant].life;
        life.end = life.end.min(self.now);
    }

    pub fn end_all(&mut self) {
        (0..self.tenants.len()).for_each(|tenant| self.end(tenant));
    }

    fn replace(&mut self, tenant: usize) {
        let old = &self.tenants[tenant];
        if old.kind == Kind::Pod && !self.has(Fault::KubeletDown) {
            let (payer, gpu, replicas) = (old.payer, old.gpu, old.replicas.clone());
            self.end(tenant);
            let new = self.add(Kind::Pod, Some(payer), gpu, replicas);
            self.start_work(new);
        }
    }

    /// Each of these processes is a unit of its own, and does no work.
    fn flood(&mut self) {
        let tenant = self.add(Kind::Login, None, 0, Vec::new());
        for _ in 0..MAX_ACCOUNTS {
            let process = Process {
                pid: self.new_id(),
                life: self.now..self.now + 3 * SECOND,
                load: 0.0,
            };
            self.tenants[tenant].processes.push(process);
        }
        self.tenants[tenant].life.end = self.now + 3 * SECOND;
        self.arrive();
    }
}
