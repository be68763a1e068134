//! A bad disk never stops the metrics, and loses no record once it heals.

use std::time::Instant;

use gpuledger_tests::otlp::{Protocol, Receiver};
use gpuledger_tests::scrape::{metrics, request};
use gpuledger_tests::{Agent, Disk, Port, Signal, wait_until, write};

use super::audit::*;
use super::scene::*;
use crate::checks::*;

/// An agent with all three sinks.
struct Watched {
    agent: Agent,
    receiver: Receiver,
    port: Port,
}

impl Watched {
    fn spawn(scene: &Scene) -> Self {
        let (receiver, port) = (Receiver::new(Protocol::Grpc), Port::reserve());
        let mut command = scene.command(&["--listen", &port.address().to_string()]);
        command.envs(receiver.variables());
        let agent = Agent::spawn(command);
        Self {
            agent,
            receiver,
            port,
        }
    }

    fn start_healthy(scene: &Scene) -> Self {
        let watched = Self::spawn(scene);
        wait_for_record(&watched.agent, "train");
        until_store_is(&watched.agent, 1);
        watched
    }

    fn scraped(&self, name: &str, (label, value): (&str, &str)) -> f64 {
        let mut page = metrics(self.port.address()).into_iter();
        let found =
            page.find(|it| it.name == name && it.labels.get(label).is_some_and(|it| it == value));
        found.map_or(f64::NAN, |series| series.value)
    }

    /// Every sink says that the store is down, and goes on with the metrics over two boundaries.
    #[track_caller]
    fn assert_metrics_go_on(&self) {
        until_store_is(&self.agent, 0);
        let goal = until_pod(&self.agent, "train", |row| row.busy() > 0.0).busy() + 2.0;
        until_pod(&self.agent, "train", |row| row.busy() > goal);
        self.receiver
            .until(BUSY, &[(POD, "train")], |busy| busy > goal);
        wait_until("/metrics goes on", || {
            self.scraped(
                "gpu_workload_busy_time_seconds_total",
                ("k8s_pod_name", "train"),
            ) > goal
        });
        assert_eq!(
            self.scraped("gpuledger_source_up", ("source", "store")),
            0.0
        );
        let pushed = self
            .receiver
            .values("gpuledger.source.up", &[("source", "store")]);
        assert_eq!(pushed.last(), Some(&0.0));
        for probe in ["/healthz", "/readyz"] {
            assert_eq!(request(self.port.address(), "GET", probe).unwrap().0, 200);
        }
    }

    /// The same, and no sink sees a record that can't have been stored.
    #[track_caller]
    fn assert_records_wait(&self) {
        until_store_is(&self.agent, 0);
        let down = now();
        self.assert_metrics_go_on();
        let sent = [self.agent.records(), self.receiver.records()].concat();
        let early = sent.iter().find(|record| record.end > down);
        assert!(early.is_none(), "sent before it was stored: {early:?}");
    }

    /// After the disk has healed. The records before `first` are those of earlier runs.
    #[track_caller]
    fn assert_nothing_was_lost(&self, scene: &Scene, first: usize) -> Between {
        until_store_is(&self.agent, 1);
        wait_for_delivery(&scene.folder);
        let signalled = Instant::now();
        self.agent.signal(Signal::TERM);
        // It would wait for a last scrape.
        wait_until("the agent exits", || {
            request(self.port.address(), "GET", "/metrics");
            self.agent.exit_status().is_some()
        });
        let ended = Between(signalled, Instant::now());
        assert!(self.agent.wait().success());
        assert_eq!(self.agent.logged("were lost"), [""; 0]);

        let stored = audit(&scene.folder, SECOND);
        let last = self.agent.snapshots().pop().unwrap();
        assert_adds_up_to_counters(&stored[first..], &last, "train");
        assert_eq!(last.agent.number("gpuledger.records.dropped"), 0.0);
        assert_copies_agree(&stored, &self.agent.records());
        assert_eq!(self.agent.records().len(), stored.len() - first);
        assert_all_delivered(&stored, &self.receiver);
        ended
    }
}

#[test]
fn records_wait_out_a_full_disk() {
    let Some(disk) = Disk::in_memory() else {
        return;
    };
    let scene = Scene::on(&disk.root());
    let watched = Watched::start_healthy(&scene);
    disk.fill();
    watched.assert_records_wait();
    disk.free();
    watched.assert_nothing_was_lost(&scene, 0);
}

#[test]
fn records_wait_out_a_hung_disk() {
    let Some(disk) = Disk::ext4() else { return };
    let scene = Scene::on(&disk.root());
    let watched = Watched::start_healthy(&scene);
    let frozen = disk.freeze();
    watched.assert_records_wait();
    drop(frozen);
    watched.assert_nothing_was_lost(&scene, 0);
}

/// The fault is there before the agent starts, on a disk that has a ledger.
fn check_start_on_a_bad_disk<F>(disk: &Disk, spoil: impl FnOnce() -> F, heal: impl FnOnce(F)) {
    let scene = Scene::on(&disk.root());
    // Its collector is down, so the next run has all its records to deliver.
    let absent = Receiver::new(Protocol::Grpc);
    absent.stop();
    let mut command = scene.command(&[]);
    command.envs(absent.variables());
    let (first, began) = start(command);
    wait_for_record(&first, "train");
    first.terminate();
    let earlier = scene.folder.records().len();
    // Declared first, so that a failed test thaws the disk before it kills the agent.
    let watched;
    let fault = spoil();
    watched = Watched::spawn(&scene);
    watched.assert_records_wait();
    heal(fault);
    let ended = watched.assert_nothing_was_lost(&scene, earlier);
    let held = sum(&select(&scene.folder.records(), &[(POD, "train")]), HELD);
    assert_within(held, began.until(ended), "held time");
}

#[test]
fn an_agent_that_starts_on_a_read_only_disk_catches_up_when_it_heals() {
    let Some(disk) = Disk::in_memory() else {
        return;
    };
    check_start_on_a_bad_disk(
        &disk,
        || disk.set_read_only(true),
        |()| disk.set_read_only(false),
    );
}

#[test]
fn an_agent_that_starts_on_a_full_disk_catches_up_when_it_heals() {
    let Some(disk) = Disk::in_memory() else {
        return;
    };
    check_start_on_a_bad_disk(&disk, || disk.fill(), |()| disk.free());
}

#[test]
fn an_agent_that_starts_on_a_hung_disk_catches_up_when_it_heals() {
    let Some(disk) = Disk::ext4() else { return };
    check_start_on_a_bad_disk(&disk, || disk.freeze(), drop);
}

#[test]
fn a_stop_on_a_disk_that_failed_counts_the_lost_records_and_the_next_run_bridges_them() {
    let Some(disk) = Disk::ext4() else { return };
    let scene = Scene::on(&disk.root());
    let spawned = Instant::now();
    let first = Watched::start_healthy(&scene);
    let began = Between(spawned, Instant::now());
    disk.fail();
    first.assert_records_wait();
    // Over two seconds, of the pod, the GPU and the idle account.
    assert!(first.agent.terminate_with_loss() >= 6);

    disk.mount_again();
    let second = scene.run(&[]);
    settle(&second);
    let ended = stop(&second);
    let stored = audit(&scene.folder, SECOND);
    assert_copies_agree(
        &stored,
        &[first.receiver.records(), second.records()].concat(),
    );
    let held = sum(&select(&stored, &[(POD, "train")]), HELD);
    assert_within(held, began.until(ended), "held time");
}

#[test]
fn a_stop_on_a_hung_disk_gives_up_in_time_and_the_next_run_bridges() {
    let Some(disk) = Disk::ext4() else { return };
    let scene = Scene::on(&disk.root());
    let (first, began) = start(scene.command(&[]));
    wait_for_record(&first, "train");
    let frozen = disk.freeze();
    let signalled = Instant::now();
    first.signal(Signal::TERM);
    first.wait_for_log("records were lost");
    assert!(signalled.elapsed().as_secs() < 24);
    // The kernel lets no process end while one of its threads waits for the disk.
    drop(frozen);
    assert_eq!(first.wait().code(), Some(1));

    let second = scene.run(&[]);
    settle(&second);
    let ended = stop(&second);
    let stored = audit(&scene.folder, SECOND);
    assert_copies_agree(&stored, &[first.records(), second.records()].concat());
    let held = sum(&select(&stored, &[(POD, "train")]), HELD);
    assert_within(held, began.until(ended), "held time");
}

#[test]
fn without_a_folder_that_can_be_made_records_wait_in_memory() {
    let scene = Scene::new(1);
    // Not even root can make a folder where a file is.
    write(scene.folder.path(), "a file");
    let watched = Watched::spawn(&scene);
    watched.assert_metrics_go_on();
    assert!(watched.agent.records().is_empty() && watched.receiver.records().is_empty());
    assert_eq!(
        watched.agent.logged(scene.folder.flag()).len(),
        1,
        "it says why, once"
    );

    std::fs::remove_file(scene.folder.path()).unwrap();
    until_store_is(&watched.agent, 1);
    bill_for(&watched.agent, 1.0);
    let last = watched.agent.stop();
    let printed = watched.agent.records();
    assert_adds_up_to_counters(&printed, &last, "train");
    assert_in_order_within_intervals(&printed, SECOND);
    assert_numbered_from_one(&printed);
    assert_copies_agree(&scene.folder.records(), &printed);
}
