//! Reads one process out of procfs.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use procfs::process::{FDPermissions, Process, Stat, StatFlags};
use procfs::{FromRead, ProcResult};
use rustix::fs::{AtFlags, Dir, FileType, OFlags, StatxFlags, statx};

use super::majors::Majors;
use crate::model::{Cgroup, DeviceNode, DeviceNumber, Moment, Pid, ProcessId, Text, Uid, name};
use crate::sources::cgroup;

/// The most that is read of a file. A `cgroup` file has up to 4 KiB for each hierarchy.
const MAX_FILE_BYTES: u64 = 128 * 1024;

fn tick_nanoseconds() -> u64 {
    1_000_000_000 / rustix::param::clock_ticks_per_second().clamp(1, 1_000_000_000)
}

/// A start time in nanoseconds since boot, rounded as `stat` rounds it.
pub fn started_at(nanoseconds: u64) -> Moment {
    let whole_ticks = nanoseconds - nanoseconds % tick_nanoseconds();
    Moment(Duration::from_nanos(whole_ticks))
}

/// A process that was alive when it was opened.
pub struct Live {
    pub id: ProcessId,
    pub name: Text,
    pub parent: Option<Pid>,
    /// The leader, unless that has exited before the other threads. It stays bound to its task,
    /// whoever gets the PID next.
    thread: Process,
}

impl Live {
    /// `None` if there is no such process, or it is exiting.
    pub fn open(proc_root: &Path, pid: Pid) -> Option<Self> {
        Self::try_open(proc_root, pid).ok()?
    }

    /// Whether a process has certainly ended. Being out of descriptors, say, proves nothing.
    pub fn has_ended(proc_root: &Path, process: ProcessId) -> bool {
        match Self::try_open(proc_root, process.pid) {
            Ok(live) => live.is_none_or(|live| live.id != process),
            Err(error) => matches!(error, procfs::ProcError::NotFound(_)),
        }
    }

    /// The process of which `pid` is a thread, or else the one that it names.
    pub fn of_thread(proc_root: &Path, pid: Pid) -> Option<Self> {
        let task = Self::open(proc_root, pid)?;
        match task.status_number("Tgid:") {
            Some(leader) if Pid(leader) != pid => Self::open(proc_root, Pid(leader)),
            _ => Some(task),
        }
    }

    /// The first number on a line of `status`.
    fn status_number(&self, key: &str) -> Option<u32> {
        let status = read(&self.thread, "status").ok()?;
        let status = String::from_utf8_lossy(&status);
        // The kernel escapes line breaks in the name, so no process can forge a line.
        let line = status.split('\n').find_map(|line| line.strip_prefix(key))?;
        line.split_whitespace().next()?.parse().ok()
    }

    fn try_open(proc_root: &Path, pid: Pid) -> ProcResult<Option<Self>> {
        let folder = proc_root.join(pid.to_string());
        let leader = Process::new_with_root(folder.clone())?;
        let stat = read_stat(&leader)?;
        let thread = if !is_exiting(&stat) {
            Some(leader)
        } else if stat.num_threads > 1 {
            let open = |tid: i32| Process::new_with_root(folder.join(format!("task/{tid}"))).ok();
            let mut threads = leader.tasks()?.flatten().filter_map(|task| open(task.tid));
            threads.find(|thread| read_stat(thread).is_ok_and(|stat| !is_exiting(&stat)))
        } else {
            None
        };
        let started = Duration::from_nanos(stat.starttime.saturating_mul(tick_nanoseconds()));
        Ok(thread.map(|thread| Self {
            id: ProcessId {
                pid,
                started: Moment(started),
            },
            name: name::cut(&stat.comm),
            parent: stat.ppid.try_into().ok().map(Pid),
            thread,
        }))
    }

    pub fn cgroup(&self) -> Option<Cgroup> {
        let file = read(&self.thread, "cgroup").ok()?;
        let user = Uid(self.status_number("Uid:").unwrap_or(0));
        // On cgroup v1, a task that has begun to exit is shown in the root.
        let still_lives = !is_exiting(&read_stat(&self.thread).ok()?);
        still_lives.then(|| cgroup::run_as(cgroup::from_file(&file), user))
    }

    pub fn nodes(&self, majors: &Majors) -> ProcResult<Vec<DeviceNode>> {
        nodes(&self.thread, majors).map(Option::unwrap_or_default)
    }
}

/// The nodes that a task holds open, sorted. `None` if it has no descriptor of any kind.
pub fn nodes(task: &Process, majors: &Majors) -> ProcResult<Option<Vec<DeviceNode>>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = task.open_relative_flags("fd", flags)?;
    let (mut nodes, mut has_any) = (Vec::new(), false);
    for entry in Dir::read_from(&folder).map_err(std::io::Error::from)? {
        let entry = entry.map_err(std::io::Error::from)?;
        let name = entry.file_name();
        let Some(descriptor) = name.to_str().ok().and_then(|name| name.parse().ok()) else {
            continue;
        };
        has_any = true;
        // Cached attributes only: the file may be on a network or FUSE mount that hangs.
        let target = match statx(&folder, name, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE) {
            Ok(target) => target,
            Err(rustix::io::Errno::ACCESS) if nodes.is_empty() && task.exe().is_err() => {
                return Err(procfs::ProcError::PermissionDenied(None));
            }
            Err(_) => continue,
        };
        let number = DeviceNumber {
            major: target.stx_rdev_major,
            minor: target.stx_rdev_minor,
        };
        // An `O_PATH` descriptor can neither read nor write, and the driver never heard of it.
        let gives_access = || {
            let access = FDPermissions::READ | FDPermissions::WRITE;
            let link = task.fd_from_fd(descriptor);
            link.is_ok_and(|link| link.mode().intersects(access))
        };
        if FileType::from_raw_mode(target.stx_mode.into()) == FileType::CharacterDevice
            && let Some(node) = majors.node(number)
            && !nodes.contains(&node)
            && gives_access()
        {
            nodes.push(node);
        }
    }
    nodes.sort_unstable();
    Ok(has_any.then_some(nodes))
}

/// The flag is set before the exit probe runs, so a task without it will still reach that probe.
fn is_exiting(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') || stat.flags & StatFlags::PF_EXITING.bits() != 0
}

fn read(task: &Process, name: &str) -> ProcResult<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1024);
    let file = task.open_relative_flags(name, OFlags::RDONLY | OFlags::CLOEXEC)?;
    match file.take(MAX_FILE_BYTES).read_to_end(&mut bytes) {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
            Err(procfs::ProcError::NotFound(None))
        }
        result => Ok(result.map(|_| bytes)?),
    }
}

fn read_stat(task: &Process) -> ProcResult<Stat> {
    parse_stat(&read(task, "stat")?)
}

fn parse_stat(line: &[u8]) -> ProcResult<Stat> {
    // The crate slices around the name's parentheses without checking what is there.
    let text = String::from_utf8_lossy(line);
    let shaped = text.trim().split_once('(').is_some_and(|(pid, rest)| {
        let after_name = rest.rsplit_once(')');
        pid.ends_with(' ') && after_name.is_some_and(|(_, fields)| fields.starts_with(' '))
    });
    if !shaped {
        return Err(procfs::ProcError::Incomplete(None));
    }
    Stat::from_read(line)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn this_process_is_alive_and_an_earlier_one_with_its_pid_is_not() {
        let root = Path::new("/proc");
        let own = Live::open(root, Pid(std::process::id())).unwrap().id;
        assert!(own.started <= crate::system::clock::now());
        assert!(!Live::has_ended(root, own));
        let started = own.started.back(Duration::from_millis(10));
        assert!(Live::has_ended(root, ProcessId { started, ..own }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_name_leaves_the_fields_in_place(name in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b"() \n"[..])], 0..16)) {
            let fields = format!(") S{} 4242{}\n", " 0".repeat(18), " 0".repeat(30));
            let stat = parse_stat(&[b"7 (", &name[..], fields.as_bytes()].concat()).unwrap();
            prop_assert_eq!(stat.starttime, 4242);
        }

        #[test]
        fn a_damaged_stat_is_refused(line in "[() 1Sé\n]{0,12}") {
            prop_assert!(parse_stat(line.as_bytes()).is_err());
        }
    }
}
