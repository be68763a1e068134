//! Decides which opens and exits are news, and sends those to the agent.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_get_current_uid_gid, generated};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
use aya_log_ebpf::warn;
use gpuledger_common::{
    Count, Described, Event, Field, MAJORS, MAX_PROCESSES, MINOR_BITS, RING_BYTES,
};

use crate::cgroups::Record;
use crate::kernel::{self, Address};

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// Not 0 for each major that matters. The agent keeps it current.
#[map]
static WATCHED: Array<u32> = Array::with_max_entries(MAJORS, 0);

/// The processes whose exit is news, by PID. The agent adds those that it finds by other means.
#[map]
static TRACKED: HashMap<u32, Described> = HashMap::with_max_entries(MAX_PROCESSES, 0);

/// The opens that were sent: start time, then thread and device. Forgetting one only repeats it.
#[map]
static OPENED: LruHashMap<[u64; 2], u8> = LruHashMap::with_max_entries(MAX_PROCESSES, 0);

/// Indexed by [`Count`].
#[map]
static COUNTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(2, 0);

/// A record is too large for the stack.
#[map]
static SCRATCH: PerCpuArray<Record> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
pub fn is_watched(device: u32) -> bool {
    WATCHED.get(device >> MINOR_BITS).is_some_and(|on| *on != 0)
}

/// The current process has opened this character device.
#[inline(always)]
pub fn open(context: &impl EbpfContext, device: u32) {
    if !is_watched(device) {
        return;
    }
    // Each CPU logs only its first failure of a kind.
    if let Err(failure) = send_open(device)
        && count(failure) == 1
    {
        let pid = host_pid();
        match failure {
            Count::Lost => warn!(
                context,
                "the ring buffer is full: lost an open by host PID {}", pid
            ),
            Count::Untracked => warn!(
                context,
                "the process table is full: ignoring host PID {}", pid
            ),
        }
    }
}

#[inline(always)]
fn send_open(device: u32) -> Result<(), Count> {
    let task = kernel::current_task();
    let leader = task.follow(Field::TaskLeader);
    let pid = kernel::local_pid(leader);
    if pid == 0 {
        return Ok(());
    }
    // Enter the process before its open is sent, so that an open is never left without an exit.
    if TRACKED.get_ptr(pid).is_none() {
        // Another thread may get there first; the next lookup tells.
        let _ = TRACKED.insert(pid, [0; 3], BPF_NOEXIST.into());
    }
    let described = TRACKED.get_ptr_mut(pid).ok_or(Count::Untracked)?;
    // SAFETY: the entry is removed only when this process has no thread left. Threads that race
    // here can at worst describe the process twice.
    let described = unsafe { &mut *described };

    let thread = kernel::local_pid(task);
    let event = Event {
        thread,
        user: bpf_get_current_uid_gid() as u32,
        device,
        ..event(Event::OPEN, leader, pid)
    };
    let open = [event.started, u64::from(thread) << 32 | u64::from(device)];
    // The opening thread's cgroups: a leader that has exited is in none.
    let cgroups = task.follow(Field::TaskCgroups);
    let program: u32 = task.read(Field::TaskExecId);
    let standing: Described = [event.started, cgroups.0, program.into()];
    // Word by word: comparing the arrays would call `memcmp`.
    if (0..standing.len()).all(|word| described[word] == standing[word]) {
        if OPENED.get_ptr(open).is_some() {
            return Ok(());
        }
        send(&event)?;
    } else {
        let record = SCRATCH.get_ptr_mut(0).ok_or(Count::Lost)?;
        // SAFETY: the record is this CPU's, only one open probe is attached, and the kernel doesn't
        // run a program twice at once on one CPU.
        let record = unsafe { &mut *record };
        record.event = event;
        record.event.kind = Event::FIRST_OPEN;
        record.description.name = leader.read(Field::TaskName);
        record.set_paths(cgroups);
        send(record.used())?;
        *described = standing;
    }
    // A failure only repeats the open.
    let _ = OPENED.insert(open, 0, 0);
    Ok(())
}

/// The current process has no live thread left.
#[inline(always)]
pub fn exit() {
    let leader = kernel::current_task().follow(Field::TaskLeader);
    let pid = kernel::local_pid(leader);
    // Two threads can both see that none is left, but only one removes the entry. The lookup comes
    // first because it takes no lock.
    if TRACKED.get_ptr(pid).is_some()
        && TRACKED.remove(pid).is_ok()
        && let Err(failure) = send(&event(Event::EXIT, leader, pid))
    {
        count(failure);
    }
}

#[inline(always)]
fn event(kind: u32, leader: Address, pid: u32) -> Event {
    Event {
        // SAFETY: the helper takes nothing and returns a number.
        at: unsafe { generated::bpf_ktime_get_boot_ns() },
        started: leader.read(Field::TaskStarted),
        kind,
        pid,
        host_pid: host_pid(),
        thread: 0,
        user: 0,
        device: 0,
    }
}

#[inline(always)]
fn host_pid() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}

#[inline(always)]
fn send<T: ?Sized>(record: &T) -> Result<(), Count> {
    EVENTS.output::<T>(record, 0).map_err(|_| Count::Lost)
}

/// Adds one, and returns this CPU's total.
#[inline(always)]
pub fn count(which: Count) -> u64 {
    let Some(total) = COUNTS.get_ptr_mut(which as u32) else {
        return 0;
    };
    // SAFETY: the value is this CPU's, and lives as long as the map.
    unsafe {
        *total += 1;
        *total
    }
}
