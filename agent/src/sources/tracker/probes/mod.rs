//! Loads and attaches the eBPF probes, and speaks to them through their maps.
//!
//! Nothing is pinned: the kernel frees it all when the descriptors close, however the agent ends.

mod btf;
mod error;
mod event;
mod kprobes;
mod log;
mod settings;

use std::os::fd::{AsFd, OwnedFd};

use aya::maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray, RingBuf};
use aya::programs::kprobe::KProbeLink;
use aya::programs::{BtfTracePoint, FExit, Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use gpuledger_common::{Count, Described, Event, MAJORS, RING_BYTES};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use self::btf::BTF_PATH;
pub use self::error::ProbeError;
pub use self::event::{Identity, ProbeEvent};
use self::log::ProbeLog;
use crate::model::{Pid, TrackerMode};

/// Built from `agent-ebpf` by `cargo xtask ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("probes.bpf.o");
/// The probes log a line or two for each CPU in their whole life.
const LOG_RING_BYTES: u32 = 16 * 1024;

/// Attached probes.
pub struct Probes {
    pub mode: TrackerMode,
    events: RingBuf<MapData>,
    watched: Array<MapData, u32>,
    tracked: HashMap<MapData, u32, Described>,
    counts: PerCpuArray<MapData, u64>,
    logger: EbpfLogger<ProbeLog>,
    /// Keeps the second probe of kprobe mode attached.
    return_link: Option<KProbeLink>,
    /// Owns the programs and their other links.
    programs: Ebpf,
}

impl Probes {
    /// Attaches the first of `modes` that the kernel takes, and notes why the earlier ones failed.
    /// The probes report PIDs of the namespace with this inode.
    pub fn attach(
        modes: &[TrackerMode],
        pid_namespace: Option<u32>,
        refusals: &mut Vec<ProbeError>,
    ) -> Option<Self> {
        let _heap = crate::system::heap::Borrowed;
        let loaded = pid_namespace.ok_or(ProbeError::Namespace).and_then(load);
        let (mut probes, btf) = loaded.map_err(|error| refusals.push(error)).ok()?;
        for &mode in modes {
            match probes.attach_open_probe(mode, &btf) {
                Ok(()) => return Some(Self { mode, ..probes }),
                Err(error) => refusals.push(error),
            }
        }
        None
    }

    fn attach_open_probe(&mut self, mode: TrackerMode, btf: &aya::Btf) -> Result<(), ProbeError> {
        match mode {
            TrackerMode::Fexit => {
                let probe: &mut FExit = self.program("device_open")?.try_into()?;
                probe.load("chrdev_open", btf)?;
                probe.attach()?;
                Ok(())
            }
            TrackerMode::Kprobe => self.attach_kprobes(),
            _ => self.attach_tracepoint("syscall_exit", "sys_exit", btf),
        }
    }

    fn attach_tracepoint(
        &mut self,
        name: &str,
        to: &str,
        btf: &aya::Btf,
    ) -> Result<(), ProbeError> {
        let probe: &mut BtfTracePoint = self.program(name)?.try_into()?;
        probe.load(to, btf)?;
        probe.attach()?;
        Ok(())
    }

    fn program(&mut self, name: &str) -> Result<&mut Program, ProgramError> {
        let program = self.programs.program_mut(name);
        program.ok_or_else(|| ProgramError::InvalidName { name: name.into() })
    }

    /// Readable when there are events. Call inside the runtime.
    #[expect(unsafe_code, reason = "tokio has no safe way to poll a descriptor")]
    pub fn doorbell(&self) -> std::io::Result<AsyncFd<OwnedFd>> {
        let descriptor = self.events.as_fd().try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` owns it.
        Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
    }

    /// Takes every event that was waiting. False if more keep coming: a flood must not hold the
    /// caller here.
    pub fn read(&mut self, events: &mut Vec<ProbeEvent>) -> bool {
        self.logger.flush();
        for _ in 0..RING_BYTES as usize / size_of::<Event>() {
            match self.events.next() {
                Some(record) => events.extend(event::decode(&record)),
                None => return true,
            }
        }
        false
    }

    pub fn count(&self, which: Count) -> u64 {
        let by_cpu = self.counts.get(&(which as u32), 0);
        by_cpu.map_or(0, |counts| counts.iter().sum())
    }

    /// Starts or stops the reporting of opens with this major.
    pub fn watch(&mut self, major: u32, on: bool) {
        if major < MAJORS
            && let Err(error) = self.watched.set(major, u32::from(on), 0)
        {
            tracing::warn!("the probes will miss opens of devices with major {major}: {error}");
        }
    }

    /// Asks for the exit of a process that no probe has seen. False if there is no room.
    pub fn track(&mut self, pid: Pid) -> bool {
        const BPF_NOEXIST: u64 = 1;
        match self
            .tracked
            .insert(pid.0, Described::default(), BPF_NOEXIST)
        {
            Err(MapError::SyscallError(error)) => {
                error.io_error.kind() == std::io::ErrorKind::AlreadyExists
            }
            result => result.is_ok(),
        }
    }

    /// Takes back [`Self::track`] for a process that had already exited.
    pub fn untrack(&mut self, pid: Pid) {
        // An entry that a probe has filled in is a later process's.
        if self.tracked.get(&pid.0, 0).ok() == Some(Described::default()) {
            // It fails only if the entry has gone meanwhile.
            let _ = self.tracked.remove(&pid.0);
        }
    }
}

/// Makes the maps and attaches the exit probe, which every mode needs.
///
/// The kernel's BTF is read three times, and one copy at most is in memory at any moment.
fn load(pid_namespace: u32) -> Result<(Probes, aya::Btf), ProbeError> {
    let settings = {
        let file = std::fs::read(BTF_PATH).map_err(ProbeError::NoBtf)?;
        settings::for_kernel(&btf::Btf::parse(&file)?, pid_namespace)?
    };
    raise_memlock_limit();
    let mut programs = EbpfLoader::new()
        .btf(None)
        .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
        .map_max_entries("AYA_LOGS", LOG_RING_BYTES)
        .load(OBJECT)
        .map_err(ProbeError::from_maps)?;
    let logger = EbpfLogger::init_with_logger(&mut programs, ProbeLog);
    let mut probes = Probes {
        mode: TrackerMode::Tracepoint,
        events: take_map(&mut programs, "EVENTS")?,
        watched: take_map(&mut programs, "WATCHED")?,
        tracked: take_map(&mut programs, "TRACKED")?,
        counts: take_map(&mut programs, "COUNTS")?,
        logger: logger.map_err(ProbeError::from_maps)?,
        return_link: None,
        programs,
    };
    let btf = aya::Btf::from_sys_fs().map_err(ProbeError::from_maps)?;
    probes.attach_tracepoint("process_exit", "sched_process_exit", &btf)?;
    Ok((probes, btf))
}

fn take_map<M: TryFrom<Map, Error = MapError>>(
    programs: &mut Ebpf,
    name: &str,
) -> Result<M, ProbeError> {
    let map = programs.take_map(name);
    let map = map.ok_or_else(|| MapError::InvalidName { name: name.into() });
    map.and_then(M::try_from).map_err(ProbeError::from_maps)
}

/// Before Linux 5.11, maps count against this limit. If it can't be raised, making them says so.
fn raise_memlock_limit() {
    let up_to = |most| Rlimit {
        current: most,
        maximum: most,
    };
    let _ = setrlimit(Resource::Memlock, up_to(None)).or_else(|_| {
        setrlimit(
            Resource::Memlock,
            up_to(getrlimit(Resource::Memlock).maximum),
        )
    });
}

/// Fails on a kernel that may crash if an fexit probe detaches while a task sleeps in the probed
/// function, as tasks do in the driver's `open`.
pub fn check_fexit_detaches() -> Result<(), ProbeError> {
    let kernel = rustix::system::uname();
    let release = kernel.release().to_string_lossy();
    if detaches_safely(&release) {
        return Ok(());
    }
    Err(ProbeError::UnsafeToDetach(release.into()))
}

fn detaches_safely(release: &str) -> bool {
    let numbers = release.split(|c: char| !c.is_ascii_digit());
    let mut numbers = numbers.map(|number| number.parse::<u32>().unwrap_or(0));
    let version = [(); 3].map(|()| numbers.next().unwrap_or(0));
    version >= [5, 12, 0] || ([5, 10, 28]..[5, 11, 0]).contains(&version)
}

#[cfg(test)]
mod tests {
    #[test]
    fn fexit_is_trusted_only_on_kernels_with_the_fix() {
        for (release, safe) in [
            ("4.18.0-553.el8_10.x86_64", false),
            ("5.10.27", false),
            ("5.10.0-33-amd64", false),
            ("5.10.28", true),
            ("5.10.245+", true),
            ("5.11.22", false),
            ("5.12", true),
            ("6.1.0-41-amd64", true),
            ("", false),
        ] {
            assert_eq!(super::detaches_safely(release), safe, "{release}");
        }
    }
}
