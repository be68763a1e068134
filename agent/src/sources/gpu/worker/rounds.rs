//! Reads every GPU once an interval, and keeps one that hangs from holding up the rest.
//!
//! While all is well, one thread wakes once a round, reads the GPUs in turn and sends one message.
//! It sets an alarm for the length of the round. If that finds it twice in the same turn, the main
//! thread starts a successor, which goes on with the next GPU. The old thread keeps the slow GPU
//! until its call returns, and then ends. So each GPU costs one stuck thread at most. A GPU that
//! was slow the last time gets a thread of its own at once.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, process, thread};

use nvml_wrapper::error::NvmlError;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::driver::{ACCESS_ADVICE, Driver};
use super::line::{Fault, Pending};
use super::reader::Reader;
use super::window::next_phase;
use crate::model::DeviceId;
use crate::sources::gpu::nvml::{Function, XID_EVENT};
use crate::sources::gpu::wire::{self, Job, Message, Round, Trouble, TroubleKind, Xid};
use crate::system::clock;

const ALARM: Duration = Duration::from_millis(250);
/// After so long in one call, a GPU may be holding up the others.
const STALLED: Duration = Duration::from_secs(3);
/// After so long it has failed: its ring has begun to forget.
const HUNG: Duration = Duration::from_secs(10);
/// However rare the exports, a new MIG layout must be found soon enough to bill it.
const LONGEST_CHORE_PERIOD: Duration = Duration::from_secs(15);
/// In one round. The rest wait in the driver's queue.
const MAX_XIDS: usize = 256;
const SICK_ADVICE: &str = "Look for its XID in the kernel log; to reset it, send SIGUSR1 first";

struct Shared {
    job: Job,
    socket: UnixStream,
    alarm: OwnedFd,
    state: Mutex<State>,
    hurry: Condvar,
}

/// Never locked across an NVML call.
struct State {
    driver: Option<Driver>,
    /// One for each GPU, then one for the event queue.
    slots: Vec<Slot>,
    /// The slot whose turn is next.
    next: usize,
    /// Counts turns, so that the alarm can tell progress.
    turn: u64,
    /// Which thread conducts the round. Any other is finishing a slow turn.
    conductor: u64,
    round: Round,
    due: Instant,
    /// When the layout and the sensors are to be read next.
    chores_due: Instant,
    /// Whether the agent has asked for a round at once, and whether this is that round.
    hurried: bool,
    is_last: bool,
    /// By how much of an interval the next round is put off.
    phase: f64,
    /// The event queue is read in every other round.
    skips_events: bool,
    events_work: bool,
}

#[derive(Default)]
struct Slot {
    /// The GPU's NVML index.
    index: u32,
    spared: bool,
    reader: Option<Box<Reader>>,
    name: Option<DeviceId>,
    /// Whether a thread has this slot.
    taken: bool,
    pending: Pending,
    /// Why the GPU's last reading failed.
    trouble: Option<(TroubleKind, String)>,
    tried: bool,
    was_slow: bool,
    has_chores: bool,
}

/// Returns when the agent has gone.
pub fn run(job: Job, socket: UnixStream) -> io::Result<()> {
    let shared: &'static Shared = Box::leak(Box::new(Shared {
        job,
        socket,
        alarm: timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?,
        state: Mutex::new(State {
            phase: 0.0,
            driver: None,
            slots: Vec::new(),
            next: 0,
            turn: 0,
            conductor: 0,
            round: Round::default(),
            due: Instant::now(),
            chores_due: Instant::now(),
            hurried: false,
            is_last: false,
            skips_events: false,
            events_work: true,
        }),
        hurry: Condvar::new(),
    }));
    // A thread that panicked would look like a GPU that hangs for good.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    thread::Builder::new().spawn(|| shared.start())?;
    shared.watch()
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The main thread, which makes no NVML call.
    fn watch(&'static self) -> io::Result<()> {
        let mut turn_at_last_alarm = None;
        loop {
            let mut ready = [
                PollFd::new(&self.socket, PollFlags::IN),
                PollFd::new(&self.alarm, PollFlags::IN),
            ];
            match poll(&mut ready, None) {
                Err(Errno::INTR) => continue,
                result => result?,
            };
            if !ready[0].revents().is_empty() {
                let mut word = [0];
                if !matches!((&self.socket).read(&mut word), Ok(1)) {
                    return Ok(());
                }
                if word == [wire::EXPORTED] {
                    // The round that reads the sensors ends before the next export, with time to spare.
                    let wait = self
                        .chore_period()
                        .saturating_sub(self.job.sampling.interval * 3 / 2);
                    self.lock().chores_due = Instant::now() + wait;
                } else {
                    self.lock().hurried = true;
                    self.hurry.notify_all();
                }
            }
            let mut state = self.lock();
            // Clearing the alarm also clears what it had rung, so under the lock this means "mid-round".
            if rustix::io::read(&self.alarm, &mut [0; 8]).is_err() {
                continue;
            }
            if let Some(driver) = state.driver
                && turn_at_last_alarm.replace(state.turn) == Some(state.turn)
            {
                state.conductor += 1;
                state.turn += 1;
                let me = state.conductor;
                thread::Builder::new().spawn(move || self.conduct(driver, me))?;
            }
            self.set_alarm(ALARM);
        }
    }

    fn chore_period(&self) -> Duration {
        self.job.sampling.export_interval.min(LONGEST_CHORE_PERIOD)
    }

    /// Zero clears it.
    fn set_alarm(&self, after: Duration) {
        let time = Itimerspec {
            it_interval: Default::default(),
            it_value: after.try_into().unwrap_or_default(),
        };
        if let Err(error) = timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &time) {
            self.give_up(format!("cannot set the NVML worker's alarm: {error}"));
        }
    }

    fn start(&'static self) {
        let driver = Driver::open(&self.job).unwrap_or_else(|why| self.give_up(why));
        let mut state = self.lock();
        state.driver = Some(driver);
        let suspects = &self.job.suspects;
        let mut indices: Vec<u32> = (0..driver.gpus).collect();
        indices.sort_by_key(|index| suspects.iter().position(|suspect| suspect == index));
        let slots = indices.into_iter().map(|index| {
            let spared = self.job.spares_suspects && suspects.contains(&index);
            let trouble = spared.then(|| {
                (
                    TroubleKind::Sick,
                    format!("hung an earlier worker. {SICK_ADVICE}"),
                )
            });
            Slot {
                index,
                spared,
                trouble,
                tried: spared,
                ..Slot::default()
            }
        });
        state.slots = slots.chain([Slot::default()]).collect();
        (state.due, state.chores_due) = (Instant::now(), Instant::now() + self.chore_period());
        self.send(&Message::Started {
            driver: driver.version_text.map(str::to_owned),
        });
        self.set_alarm(ALARM);
        drop(state);
        self.conduct(driver, 0);
    }

    fn conduct(&'static self, driver: Driver, me: u64) {
        let mut state = self.lock();
        while state.conductor == me {
            let place = state.next;
            state.next += 1;
            state.turn += 1;
            if place >= state.slots.len() {
                self.set_alarm(Duration::ZERO);
                self.send_round(driver, &mut state);
                state = self.rest(state);
                self.set_alarm(ALARM);
            } else if self.takes_turn(&mut state, place) {
                state.slots[place].taken = true;
                // The last round is one message, so all of it is read here.
                let is_slow = state.slots[place].was_slow && !state.is_last;
                drop(state);
                let alone = move || self.send_round(driver, &mut self.read_gpu(driver, place));
                state = if place == driver.gpus as usize {
                    self.read_events(driver, place)
                } else if is_slow && thread::Builder::new().spawn(alone).is_ok() {
                    self.lock()
                } else {
                    self.read_gpu(driver, place)
                };
            }
        }
        self.send_round(driver, &mut state);
    }

    fn takes_turn(&self, state: &mut State, place: usize) -> bool {
        let is_urgent = state.is_last || self.job.sampling.interactive;
        if place + 1 == state.slots.len() {
            let skips = state.skips_events && !state.is_last;
            state.skips_events = !skips;
            return self.job.wants_xids && !skips && !state.slots[place].taken;
        }
        let slot = &mut state.slots[place];
        let is_affordable = slot.reader.as_mut().is_none_or(|it| it.pace.begin_round());
        !slot.taken && !slot.spared && (is_affordable || is_urgent)
    }

    fn rest<'a>(&self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let (now, interval) = (Instant::now(), self.job.sampling.interval);
        state.due += interval;
        if state.due < now {
            // Rounds that were missed are not made up for.
            state.due = now + interval;
        }
        let readers = state.slots.iter().filter_map(|slot| slot.reader.as_ref());
        let needs_phases =
            !self.job.sampling.interactive && { readers }.any(|it| it.goes_by_clock());
        state.phase = match needs_phases {
            true => next_phase(state.phase),
            false => 0.0,
        };
        let wait = state.due - now + interval.mul_f64(state.phase);
        let waited = self
            .hurry
            .wait_timeout_while(state, wait, |state| !state.hurried);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (state.next, state.is_last) = (0, mem::take(&mut state.hurried));
        if state.chores_due <= Instant::now() {
            state.chores_due = state.due + self.chore_period();
            state
                .slots
                .iter_mut()
                .for_each(|slot| slot.has_chores = true);
        }
        state
    }

    fn read_gpu(&'static self, driver: Driver, place: usize) -> MutexGuard<'static, State> {
        let began = Instant::now();
        let mut state = self.lock();
        let slot = &mut state.slots[place];
        let (index, pending, mut reader) = (slot.index, slot.pending.clone(), slot.reader.take());
        if let Some(reader) = reader.as_mut().filter(|_| mem::take(&mut slot.has_chores)) {
            reader.refresh_soon();
        }
        let is_last = state.is_last;
        drop(state);
        let open = || Reader::open(&self.job, driver, index, pending).map(Box::new);
        let (outcome, reader) = match reader.map_or_else(open, Ok) {
            Ok(mut reader) => (reader.read(is_last), Some(reader)),
            Err(fault) => (Err(fault), None),
        };
        let mut state = self.lock();
        let State { slots, round, .. } = &mut *state;
        let slot = &mut slots[place];
        slot.name = reader.as_ref().map(|reader| reader.id().clone());
        (slot.reader, slot.taken, slot.tried) = (reader, false, true);
        slot.was_slow = began.elapsed() > ALARM;
        slot.trouble = match outcome {
            Ok(reading) => {
                round.readings.push(reading);
                None
            }
            Err(Fault::Sick(why)) => Some((TroubleKind::Sick, format!("{why}. {SICK_ADVICE}"))),
            Err(Fault::Denied(why)) => Some((
                TroubleKind::Closed,
                format!("can't be opened ({why}). {ACCESS_ADVICE}"),
            )),
            Err(Fault::Driver(why)) => self.give_up(format!(
                "the driver {why}. If that was not planned, check it with nvidia-smi"
            )),
        };
        state
    }

    fn read_events(&self, driver: Driver, place: usize) -> MutexGuard<'_, State> {
        // Whatever is wrong with a GPU or the driver, the GPUs' own calls tell.
        let mut works = true;
        let polled = (0..MAX_XIDS).map_while(|_| {
            let answer = driver.ask::<Vec<u64>>(Function::NextEvent);
            works = matches!(answer, Ok(_) | Err(NvmlError::Timeout));
            answer.ok()
        });
        let events: Vec<Vec<u64>> = polled.collect();
        let mut state = self.lock();
        (state.events_work, state.slots[place].taken) = (works, false);
        let State { slots, round, .. } = &mut *state;
        for event in events {
            if let [index, kind, code, instance] = event[..]
                && kind & XID_EVENT != 0
                && let Some(gpu) = slots
                    .iter()
                    .find(|slot| u64::from(slot.index) == index)
                    .and_then(|slot| slot.name.clone())
            {
                let gpu_instance = Some(instance as u32).filter(|&id| id != u32::MAX);
                round.xids.push(Xid {
                    gpu,
                    code,
                    gpu_instance,
                });
            }
        }
        state
    }

    fn send_round(&self, driver: Driver, state: &mut State) {
        let mut round = mem::take(&mut state.round);
        for reading in &mut round.readings {
            reading.sample.sensors.reports_xids &= state.events_work;
        }
        let gpus = &mut state.slots[..driver.gpus as usize];
        let first_to_hang = gpus.iter().filter_map(|slot| slot.pending.since()).min();
        for slot in gpus.iter_mut() {
            let since = slot.pending.since();
            let waited = since.map_or(Duration::ZERO, |since| clock::now().since(since));
            if waited > HUNG {
                let why = format!("has not answered in {HUNG:?}. {SICK_ADVICE}");
                (slot.trouble, slot.tried) = (Some((TroubleKind::Sick, why)), true);
            }
            let stalled = (waited > STALLED).then(|| (TroubleKind::Stalled, String::new()));
            round.troubles.extend(
                slot.trouble
                    .clone()
                    .or(stalled)
                    .map(|(kind, reason)| Trouble {
                        index: slot.index,
                        gpu: slot.name.clone(),
                        kind,
                        suspect: slot.spared || (since.is_some() && since == first_to_hang),
                        reason,
                    }),
            );
        }
        round.settled = gpus.iter().all(|slot| slot.tried);
        let closed = round
            .troubles
            .iter()
            .filter(|it| it.kind == TroubleKind::Closed);
        if closed.count() == gpus.len() {
            self.give_up(format!("no GPU can be opened. {ACCESS_ADVICE}"));
        }
        round.exchanges = driver.take_exchanges();
        self.send(&Message::Round(round));
    }

    fn send(&self, message: &Message) {
        if wire::encode(message)
            .and_then(|frame| (&self.socket).write_all(&frame))
            .is_err()
        {
            // The agent has gone.
            process::exit(0);
        }
    }

    fn give_up(&self, why: String) -> ! {
        self.send(&Message::GaveUp(why));
        process::exit(1)
    }
}
