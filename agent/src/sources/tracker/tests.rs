//! The tracker in procfs mode, on a procfs made of plain files. `tests/tests/tracker` runs every
//! mode on real processes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use super::namespace::Reach;
use super::*;
use crate::model::*;

/// `/dev/null` is 1:3, so it stands for the GPU with minor 3.
const GPU: DeviceNode = DeviceNode::Gpu(Minor(3));

struct Node {
    root: tempfile::TempDir,
    tracker: Tracker,
}

fn add_process(root: &Path, pid: u32, started_ticks: u64, holds: Option<&str>) -> ProcessId {
    let folder = root.join(pid.to_string());
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(folder.join("fd")).unwrap();
    let (before, after) = (" 0".repeat(18), " 0".repeat(30));
    let stat = format!("{pid} (job) S{before} {started_ticks}{after}\n");
    fs::write(folder.join("stat"), stat).unwrap();
    fs::write(folder.join("cgroup"), "0::/system.slice/llm.service\n").unwrap();
    if let Some(device) = holds {
        symlink(device, folder.join("fd/3")).unwrap();
    }
    ProcessId {
        pid: Pid(pid),
        started: Moment(Duration::from_millis(started_ticks * 10)),
    }
}

fn seen(process: ProcessId) -> ProcessReport {
    ProcessReport::Seen {
        process,
        name: "job".into(),
        cgroup: Scope::Unit("llm.service".into()).into(),
    }
}

fn sample(pid: DriverPid) -> Sample {
    let window = Window {
        processes: Some(vec![ProcessSample {
            pid,
            busy: ByEngine::sm(Duration::from_millis(500)),
        }]),
        ..Window::default()
    };
    let activity = Activity {
        device: DeviceId("GPU-0".into()),
        window: Some(window),
        memory_used: None,
        contexts: None,
        intensity: Default::default(),
    };
    Sample {
        gpu: activity.device.clone(),
        at: Moment(Duration::from_secs(10)),
        period: Duration::from_secs(1),
        energy: None,
        counter: None,
        sensors: Sensors::default(),
        activities: vec![activity],
    }
}

impl Node {
    /// Major 1 has this name.
    async fn start(driver: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("devices"), format!("1 {driver}\n")).unwrap();
        let settings = Settings {
            proc_root: root.path().into(),
            mode: Some(TrackerMode::Procfs),
            least_rest: Duration::from_millis(50),
        };
        let tracker = Tracker::start(&settings).unwrap();
        let mut node = Self { root, tracker };
        while !node.tracker.has_scanned() {
            node.tracker.ready().await;
            assert_eq!(node.drain(), []);
        }
        node
    }

    fn drain(&mut self) -> Vec<ProcessReport> {
        let mut reports = Vec::new();
        self.tracker.drain(&mut reports);
        reports
    }

    async fn next_reports(&mut self) -> Vec<ProcessReport> {
        let wait = async {
            loop {
                self.tracker.ready().await;
                let reports = self.drain();
                if !reports.is_empty() {
                    return reports;
                }
            }
        };
        let reports = tokio::time::timeout(Duration::from_secs(60), wait).await;
        reports.expect("the tracker reports something")
    }

    fn identify(&mut self, pid: DriverPid) -> (Sample, Vec<ProcessReport>) {
        let (mut samples, mut reports) = ([sample(pid)], Vec::new());
        self.tracker.identify(&mut samples, &mut reports);
        (samples[0].clone(), reports)
    }
}

#[tokio::test]
async fn a_holder_is_reported_and_its_exit_is_in_the_very_next_drain() {
    let mut node = Node::start("nvidia").await;
    add_process(node.root.path(), 8, 100, Some("/"));
    let process = add_process(node.root.path(), 7, 100, Some("/dev/null"));
    let opened = ProcessReport::Opened { process, node: GPU };
    assert_eq!(node.next_reports().await, [seen(process), opened]);
    fs::remove_dir_all(node.root.path().join("7")).unwrap();
    let reports = node.drain();
    assert!(
        matches!(reports[..], [ProcessReport::Exited { process: ended, .. }] if ended == process)
    );
}

#[tokio::test]
async fn a_pid_that_only_nvml_names_is_looked_up_once() {
    let mut node = Node::start("nvidia").await;
    let process = add_process(node.root.path(), 7, 100, None);
    let local = DriverPid::Local(Pid(7));
    let expected = (sample(local), vec![seen(process)]);
    assert_eq!(node.identify(DriverPid::Host(Pid(7))), expected);
    assert_eq!(node.identify(local).1, []);
}

#[tokio::test]
async fn a_stranger_with_a_reused_pid_is_not_reported() {
    let mut node = Node::start("nvidia").await;
    let pid = DriverPid::Local(Pid(7));
    add_process(node.root.path(), 7, 1001, None);
    assert_eq!(node.identify(pid).1, [], "it started after the sample");
    add_process(node.root.path(), 7, 100, None);
    assert_eq!(node.identify(pid).1.len(), 1);
    add_process(node.root.path(), 7, 200, None);
    assert!(matches!(node.drain()[..], [ProcessReport::Exited { .. }]));
    assert_eq!(node.identify(pid).1, [], "the record is its predecessor's");
}

/// Lists contexts of 1 byte each. Returns the PIDs and bytes that the ledger gets.
fn list(node: &mut Node, pids: &[u32]) -> (Vec<(DriverPid, Option<u64>)>, Vec<ProcessReport>) {
    let context = |&pid| Context {
        pid: DriverPid::Local(Pid(pid)),
        memory: Some(1),
        mps_client: false,
    };
    let (mut samples, mut reports) = ([sample(DriverPid::Local(Pid(1)))], Vec::new());
    samples[0].activities[0].contexts = Some(pids.iter().map(context).collect());
    node.tracker.identify(&mut samples, &mut reports);
    let contexts = samples[0].activities[0].contexts.iter().flatten();
    (contexts.map(|it| (it.pid, it.memory)).collect(), reports)
}

#[tokio::test]
async fn a_listed_thread_stands_for_its_process_even_after_it_has_ended() {
    let mut node = Node::start("nvidia").await;
    let process = add_process(node.root.path(), 7, 100, None);
    add_process(node.root.path(), 9, 150, None);
    fs::write(node.root.path().join("9/status"), "Name:\tjob\nTgid:\t7\n").unwrap();
    let local = DriverPid::Local(Pid(7));
    assert_eq!(
        list(&mut node, &[9]),
        (vec![(local, Some(1))], vec![seen(process)])
    );
    fs::remove_dir_all(node.root.path().join("9")).unwrap();
    assert_eq!(list(&mut node, &[7, 9]), (vec![(local, Some(2))], vec![]));
}

#[tokio::test]
async fn a_dead_pid_that_is_still_listed_passes_only_to_a_holder_of_a_gpu() {
    let mut node = Node::start("nvidia").await;
    assert_eq!(list(&mut node, &[7]).1, []);
    add_process(node.root.path(), 7, 100, None);
    assert_eq!(list(&mut node, &[7]).1, []);
    let process = add_process(node.root.path(), 7, 200, Some("/dev/null"));
    assert_eq!(list(&mut node, &[7]).1[0], seen(process));
}

#[tokio::test]
async fn in_a_nested_namespace_a_record_alone_names_nobody() {
    let mut node = Node::start("nvidia").await;
    node.tracker.namespace.reach = Reach::Nested;
    add_process(node.root.path(), 7, 100, None);
    assert_eq!(node.identify(DriverPid::Local(Pid(7))).1, []);
}

#[tokio::test]
async fn a_late_vfio_major_is_followed_and_a_close_is_noticed() {
    let mut node = Node::start("mem").await;
    let process = add_process(node.root.path(), 7, 100, Some("/dev/null"));
    fs::write(node.root.path().join("devices"), "1 vfio\n").unwrap();
    let opened = ProcessReport::Opened {
        process,
        node: DeviceNode::Vfio(DeviceNumber { major: 1, minor: 3 }),
    };
    assert_eq!(node.next_reports().await, [seen(process), opened]);
    fs::remove_file(node.root.path().join("7/fd/3")).unwrap();
    let nodes = Vec::new();
    let closed = ProcessReport::Holds { process, nodes };
    assert_eq!(node.next_reports().await, [closed]);
}

#[tokio::test]
async fn a_missing_procfs_takes_the_tracker_down() {
    let mut node = Node::start("nvidia").await;
    assert!(node.tracker.is_up());
    fs::remove_dir_all(node.root.path()).unwrap();
    let down = async {
        while node.tracker.is_up() {
            node.tracker.ready().await;
            node.drain();
        }
    };
    let down = tokio::time::timeout(Duration::from_secs(60), down).await;
    assert!(down.is_ok());
}
