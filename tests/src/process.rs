//! A process on the node: a real shell, or a folder in the fake procfs.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::time::{ClockId, clock_gettime};

use crate::{Change, Context, Node, link, lock, make_folder, wait_until, write};

/// Far from the PIDs of real processes, and still a valid one.
const FIRST_FAKE_PID: u32 = 3_000_000;

/// A handle. The process lives until [`Process::exit`], or until its pod or node ends.
#[derive(Clone)]
pub struct Process {
    node: Node,
    pid: u32,
    tag: String,
}

pub(crate) struct Running {
    cgroup: String,
    shell: Option<Child>,
    next_descriptor: u32,
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(shell) = &mut self.shell {
            shell.kill().and_then(|()| shell.wait()).ok();
        }
    }
}

impl Node {
    /// Starts a process in a cgroup such as `/system.slice/x.service`. Its usage is kept under its name.
    pub fn spawn(&self, name: &str, cgroup: &str) -> Process {
        self.spawn_as(None, name, cgroup)
    }

    /// The same, with the PID of a process that has exited. A real node may give another, if some
    /// other program takes that one first.
    pub fn spawn_as(&self, pid: Option<u32>, name: &str, cgroup: &str) -> Process {
        let shell = self.cgroups.as_ref().map(|cgroups| {
            let shell = self.start_shell(pid, name);
            cgroups.enter(cgroup, shell.id());
            shell
        });
        let pid = shell.as_ref().map(Child::id).or(pid);
        let pid = pid.unwrap_or_else(|| FIRST_FAKE_PID + self.next_serial());
        if shell.is_none() {
            self.write_fake_process(pid, name, cgroup);
        }
        let running = Running {
            cgroup: cgroup.into(),
            shell,
            next_descriptor: 3,
        };
        lock(&self.processes).insert(pid, running);
        Process {
            node: self.clone(),
            pid,
            tag: name.into(),
        }
    }

    fn start_shell(&self, pid: Option<u32>, name: &str) -> Child {
        // The kernel names a process after the link through which it was started.
        let program = self.path(&format!("bin/{name}"));
        link("/bin/sh", &program);
        let mut shell = Command::new(program);
        shell
            .arg0("sh")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let before = pid.map(|pid| replace_last_pid(&(pid - 1).to_string()));
        let shell = shell.spawn();
        // Otherwise the whole machine would go on to reuse the PIDs of jobs that have just ended.
        before.map(|before| replace_last_pid(&before));
        shell.expect("can't start /bin/sh")
    }

    fn write_fake_process(&self, pid: u32, name: &str, cgroup: &str) {
        let now = clock_gettime(ClockId::Boottime);
        let started = now.tv_sec * 100 + now.tv_nsec / 10_000_000;
        let name = &name[..name.floor_char_boundary(15)];
        let (before, after) = ("0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0", " 0".repeat(30));
        let stat = format!("{pid} ({name}) S 1 {pid} {pid} {before} {started}{after}\n");
        let draft = self.path(&format!("drafts/{pid}"));
        write(&draft.join("stat"), stat);
        write(&draft.join("comm"), format!("{name}\n"));
        write(&draft.join("cgroup"), format!("0::{cgroup}\n"));
        make_folder(&draft.join("fd"));
        fs::rename(draft, self.path(&format!("proc/{pid}"))).expect("that PID is taken");
    }

    fn end_process(&self, pid: u32) {
        let Some(running) = lock(&self.processes).remove(&pid) else {
            return;
        };
        self.sim.apply(Change::End { pid });
        if running.shell.is_none() {
            let draft = self.path(&format!("drafts/{pid}"));
            fs::rename(self.path(&format!("proc/{pid}")), &draft)
                .and_then(|()| fs::remove_dir_all(draft))
                .expect("can't remove a fake process");
        }
    }

    /// Ends the processes in and below a cgroup, and removes it.
    pub fn remove_cgroup(&self, cgroup: &str) {
        let pids: Vec<u32> = lock(&self.processes)
            .iter()
            .filter(|(_, running)| Path::new(&running.cgroup).starts_with(cgroup))
            .map(|(pid, _)| *pid)
            .collect();
        pids.into_iter().for_each(|pid| self.end_process(pid));
        if let Some(cgroups) = &self.cgroups {
            cgroups.remove(cgroup);
        }
        fs::remove_dir_all(self.path(&format!("sys/fs/cgroup{cgroup}"))).ok();
    }
}

/// Sets the PID after which the kernel looks for a free one, and returns what it was.
fn replace_last_pid(pid: &str) -> String {
    let path = "/proc/sys/kernel/ns_last_pid";
    let before = fs::read_to_string(path).and_then(|it| fs::write(path, pid).map(|()| it));
    before.expect("can't choose the next PID")
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Makes it another user's. Call this before it opens anything.
    pub fn run_as(&self, user: u32) -> &Self {
        if self.node.is_real() {
            let shell = "/bin/sh -c 'echo END_OF_OUTPUT; exec /bin/sh'";
            self.shell(&format!("exec setpriv --reuid {user} {shell}"));
        } else {
            let status = self.node.path(&format!("proc/{}/status", self.pid));
            write(&status, format!("Uid:\t{user}\t{user}\t{user}\t{user}\n"));
        }
        self
    }

    /// Holds a file open. A real process has room for seven.
    pub fn open(&self, path: &Path) -> &Self {
        let descriptor = self.with(|running| {
            running.next_descriptor += 1;
            running.next_descriptor - 1
        });
        if self.node.is_real() {
            self.shell(&format!("exec {descriptor}<'{}'", path.display()));
        } else {
            let entry = format!("proc/{}/fd/{descriptor}", self.pid);
            link(path, &self.node.path(&entry));
        }
        self
    }

    /// Creates or replaces a context, and opens nothing. An empty tag becomes the process's name.
    pub fn submit(&self, mut context: Context) -> &Self {
        if context.tag.is_empty() {
            context.tag.clone_from(&self.tag);
        }
        self.node.sim.apply(Change::Start(context.pid(self.pid)));
        self
    }

    /// Opens the GPU's device node, if it has one, and creates a context.
    pub fn compute(&self, context: Context) -> &Self {
        if let Some(path) = self.node.device_node(context.gpu) {
            self.open(&path);
        }
        self.submit(context)
    }

    /// Computes for so many ticks, and returns when it has had them.
    #[track_caller]
    pub fn compute_ticks(&self, gpu: usize, ticks: u32) -> &Self {
        let had = || self.node.sim.ticks(&self.tag);
        let goal = had() + u64::from(ticks);
        self.compute(Context::on(gpu).ticks(ticks));
        wait_until("a job gets its ticks", || had() >= goal);
        self
    }

    /// Runs a command in a real process, which is a shell, and returns what it printed.
    pub fn shell(&self, command: &str) -> String {
        self.with(|running| {
            let shell = running.shell.as_mut().expect("the process must be real");
            let input = shell.stdin.as_mut().expect("it is piped");
            writeln!(input, "{command}\necho; echo END_OF_OUTPUT").expect("the shell has ended");
            let output = BufReader::new(shell.stdout.as_mut().expect("it is piped"));
            let mut printed = String::new();
            for line in output.lines().map_while(Result::ok) {
                if line == "END_OF_OUTPUT" {
                    return printed.trim_end().to_owned();
                }
                printed += &(line + "\n");
            }
            panic!("the shell ended at `{command}`");
        })
    }

    /// Destroys its contexts, and ends it.
    pub fn exit(&self) {
        self.node.end_process(self.pid);
    }

    fn with<T>(&self, act: impl FnOnce(&mut Running) -> T) -> T {
        let mut processes = lock(&self.node.processes);
        act(processes.get_mut(&self.pid).expect("the process has ended"))
    }
}
