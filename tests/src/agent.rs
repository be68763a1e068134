//! The real binary, running.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};

use crate::{Books, Row, lock, wait_for, wait_until};

/// Dropping it kills the agent and its workers, and shows their last words if the test has failed.
pub struct Agent {
    child: Mutex<Child>,
    stdout: Lines,
    stderr: Lines,
}

struct Lines {
    lines: Arc<Mutex<Vec<String>>>,
    reader: JoinHandle<()>,
}

impl Lines {
    fn read(pipe: impl Read + Send + 'static) -> Self {
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let shared = lines.clone();
        let reader = thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                lock(&shared).push(String::from_utf8_lossy(&line).into_owned());
            }
        });
        Self { lines, reader }
    }

    fn from(&self, first: usize) -> Vec<String> {
        lock(&self.lines)[first..].to_vec()
    }
}

impl Agent {
    /// The settings of [`crate::Node::run_command`]. No tick of a test divides the sampling interval.
    pub const QUICK: [(&str, &str); 3] = [
        ("GPULEDGER_STDOUT", "json"),
        ("GPULEDGER_INTERVAL", "250ms"),
        ("GPULEDGER_SAMPLE_INTERVAL", "130ms"),
    ];

    pub fn spawn(mut command: Command) -> Self {
        command.stdin(Stdio::null());
        let child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = child.unwrap_or_else(|error| panic!("can't start {command:?}: {error}"));
        Self {
            stdout: Lines::read(child.stdout.take().expect("it is piped")),
            stderr: Lines::read(child.stderr.take().expect("it is piped")),
            child: Mutex::new(child),
        }
    }

    /// Sets whether the agent starts with SIGHUP ignored, which it would otherwise inherit from
    /// whatever started the tests.
    #[expect(unsafe_code, reason = "std can't set a child's signals")]
    pub fn with_nohup(mut command: Command, is_ignored: bool) -> Command {
        let action = match is_ignored {
            true => libc::SIG_IGN,
            false => libc::SIG_DFL,
        };
        // SAFETY: `signal` may be called between fork and exec, and neither action is a handler.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGHUP, action);
                Ok(())
            })
        };
        command
    }

    pub fn pid(&self) -> u32 {
        lock(&self.child).id()
    }

    /// The PIDs of its living children.
    pub fn workers(&self) -> Vec<u32> {
        let parent = self.pid().to_string();
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let children = entries.filter_map(|entry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let mut fields = stat.rsplit_once(") ")?.1.split(' ');
            (fields.next()? != "Z" && fields.next()? == parent).then_some(pid)
        });
        children.collect()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.exit_status().is_none(), "the agent has ended");
        kill_process(Pid::from_child(&lock(&self.child)), signal).expect("can't signal the agent");
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().expect("can't wait for it")
    }

    /// Waits for its end, and for the end of its standard output.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        let status = wait_for("the agent exits", || self.exit_status());
        wait_until("its output ends", || self.stdout.reader.is_finished());
        // A stuck worker can hold the other pipe open, so that wait is short.
        let mut tries = 0..50;
        wait_until("its log ends", || {
            self.stderr.reader.is_finished() || tries.next().is_none()
        });
        status
    }

    /// Sends SIGTERM, demands the exit status of a stop that loses records, and returns how many those are.
    #[track_caller]
    pub fn terminate_with_loss(&self) -> usize {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(1));
        let line = self.wait_for_log("records were lost");
        line.split(' ').nth_back(3).unwrap().parse().unwrap()
    }

    /// Sends SIGTERM, and demands a clean exit.
    #[track_caller]
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "after SIGTERM: {status}");
    }

    /// Terminates it, and returns the final snapshot.
    #[track_caller]
    pub fn stop(&self) -> Books {
        self.terminate();
        self.snapshots().pop().expect("it printed no snapshot")
    }

    pub fn stdout(&self) -> String {
        self.stdout.from(0).join("\n")
    }

    pub fn stderr(&self) -> String {
        self.stderr.from(0).join("\n")
    }

    /// The log's lines that contain this text.
    pub fn logged(&self, text: &str) -> Vec<String> {
        let lines = self.stderr.from(0).into_iter();
        lines.filter(|line| line.contains(text)).collect()
    }

    /// The first such line, however long ago it came.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        let what = format!("the log says {text:?}");
        wait_for(&what, || self.logged(text).into_iter().next())
    }

    /// Every snapshot so far.
    pub fn snapshots(&self) -> Vec<Books> {
        let lines = self.stdout.from(0);
        lines
            .iter()
            .filter_map(|it| parse(it, "snapshot"))
            .collect()
    }

    /// Every event so far that has this name.
    pub fn events(&self, name: &str) -> Vec<Row> {
        let lines = self.stdout.from(0);
        let events = lines.iter().filter_map(|line| parse::<Row>(line, "event"));
        events.filter(|event| event["event.name"] == name).collect()
    }

    /// The first snapshot, of those printed from now on, of which this holds.
    #[track_caller]
    pub fn until(&self, what: &str, mut holds: impl FnMut(&Books) -> bool) -> Books {
        let mut seen = lock(&self.stdout.lines).len();
        wait_for(what, || {
            let has_ended = self.stdout.reader.is_finished();
            let lines = self.stdout.from(seen);
            seen += lines.len();
            let mut snapshots = lines.iter().filter_map(|line| parse(line, "snapshot"));
            let found = snapshots.find(&mut holds);
            assert!(
                found.is_some() || !has_ended,
                "the agent ended before: {what}"
            );
            found
        })
    }

    /// Lets so many snapshots pass, and returns the last.
    #[track_caller]
    pub fn after(&self, snapshots: usize) -> Books {
        let mut left = snapshots;
        self.until("more snapshots come", |_| {
            left = left.saturating_sub(1);
            left == 0
        })
    }

    /// Waits until each GPU that NVML sees has been sampled, so that later use must be billed.
    #[track_caller]
    pub fn wait_until_sampling(&self) -> Books {
        self.until("the agent is sampling", |books| {
            let is_sampled =
                |row: &Row| row["hw.status"].is_null() || row.get("hw.power").is_some();
            books.is_up("nvml") && books.devices.iter().all(is_sampled)
        })
    }
}

/// Every line must be JSON.
fn parse<T: serde::de::DeserializeOwned>(line: &str, kind: &str) -> Option<T> {
    let parsed = serde_json::from_str::<serde_json::Value>(line).and_then(|value| {
        let is_wanted = value["type"] == kind;
        is_wanted.then(|| T::deserialize(value)).transpose()
    });
    parsed.unwrap_or_else(|error| panic!("the agent printed a bad line ({error}): {line}"))
}

impl Drop for Agent {
    fn drop(&mut self) {
        if self.exit_status().is_none() {
            let workers = self.workers().into_iter();
            for pid in workers.filter_map(|pid| Pid::from_raw(pid as i32)) {
                kill_process(pid, Signal::KILL).ok();
            }
            let mut child = lock(&self.child);
            child.kill().and_then(|()| child.wait()).ok();
        }
        if thread::panicking() {
            let last = lock(&self.stdout.lines).last().cloned().unwrap_or_default();
            let last = last.replace("},{", "},\n{");
            eprintln!("The agent's log:\n{}", self.stderr());
            eprintln!("Its last line of output:\n{last:.8000}");
        }
    }
}
