//! The core on a scripted node: one GPU in four replicas, and a clock that the test moves.

mod balance;
mod jobs;
mod records;
mod rules;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::*;
use crate::model::*;
use crate::node::allocation::{ListedContainer, ListedPod, Resources, Tally};

const GPU: &str = "GPU-aaaaaaaa-0000-0000-0000-000000000001";
const SECOND: Duration = Duration::from_secs(1);

struct Bench {
    core: Core,
    effects: Effects,
    now: Moment,
    energy: u64,
}

fn gpu() -> DeviceId {
    DeviceId(GPU.into())
}

fn part(number: u32) -> Device {
    let mig = Mig {
        profile: "3g.40gb".into(),
        gpu_instance: number,
        compute_instance: 0,
        split: false,
        placement: None,
    };
    Device {
        kind: DeviceKind::Mig(mig),
        parent: Some(gpu()),
        share: 3.0 / 7.0,
        ..Device::gpu(DeviceId(format!("MIG-{number}").into()))
    }
}

fn pod_name(pod: &str) -> PodName {
    PodName {
        namespace: "ml".into(),
        name: pod.into(),
    }
}

fn replicas(numbers: impl IntoIterator<Item = u32>) -> Resources {
    let ids: Vec<String> = numbers
        .into_iter()
        .map(|number| format!("{GPU}::{number}"))
        .collect();
    [(
        "nvidia.com/gpu".into(),
        Tally::of(ids.iter().map(String::as_bytes).collect()),
    )]
    .into()
}

impl Bench {
    fn new() -> Bench {
        Bench::with(|_| {})
    }

    fn with(change: impl FnOnce(&mut Settings)) -> Bench {
        Bench::starting(Moment(SECOND * 1000), 7_000_000, change)
    }

    fn starting(now: Moment, energy: u64, change: impl FnOnce(&mut Settings)) -> Bench {
        let mut config = Settings {
            node: node::Settings {
                name: "node".into(),
                sample_interval: SECOND,
                look_back: Duration::from_secs(2),
                expects_kubelet: true,
                kube_api: false,
                exports_namespace_labels: false,
                exemptions: vec![],
            },
            books: books::Settings {
                node: "node".into(),
                interval: SECOND * 15,
                linger: SECOND * 30,
                awaits_receipts: true,
                max_accounts: 100,
            },
            cluster: None,
            run: 1,
            longest_step: Duration::MAX,
            record_interval: SECOND * 10,
            hold_back: node::LONGEST_WAIT,
        };
        change(&mut config);
        let mut bench = Bench {
            effects: Effects::default(),
            core: Core::new(
                config,
                Time {
                    now,
                    wall: SystemTime::UNIX_EPOCH + now.0,
                },
            ),
            now,
            energy,
        };
        bench.observe(Observation::Slurm(SlurmReport::default()));
        let device = Device {
            model: Some("Simulated".into()),
            index: Some(0),
            minor: Some(Minor(0)),
            ..Device::gpu(gpu())
        };
        bench.observe(Observation::Gpu(GpuReport::Inventory(vec![device])));
        bench.observe(Observation::Gpu(GpuReport::Up(true)));
        bench.second(&[]);
        bench
    }

    fn time(&self) -> Time {
        Time {
            now: self.now,
            wall: SystemTime::UNIX_EPOCH + self.now.0,
        }
    }

    fn observe(&mut self, observation: Observation) {
        let effects = self.core.observe(self.time(), observation);
        self.note(effects);
    }

    fn note(&mut self, effects: Effects) {
        self.effects.records.extend(effects.records);
        self.effects.events.extend(effects.events);
        self.effects.requests.absorb(effects.requests);
    }

    fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.effects.records)
    }

    fn checkpoint(&mut self) -> Checkpoint {
        let (checkpoint, effects) = self.core.checkpoint(self.time());
        self.note(effects);
        checkpoint
    }

    fn resume(&mut self, checkpoint: Checkpoint) {
        let effects = self.core.resume(checkpoint);
        self.note(effects);
    }

    fn close(&mut self) -> (Snapshot, Checkpoint) {
        let (snapshot, checkpoint, effects) = self.core.close(self.time());
        self.note(effects);
        (snapshot, checkpoint)
    }

    fn wait(&mut self, span: Duration) {
        self.now = self.now + span;
    }

    /// A pod's UID and its container's ID are its name.
    fn start(&mut self, pid: u32, pod: &str) -> ProcessId {
        self.start_as(
            pid,
            "python",
            Scope::Pod {
                uid: PodUid(pod.into()),
                container: Some(ContainerId(pod.into())),
            },
        )
    }

    fn start_as(&mut self, pid: u32, name: &str, scope: Scope) -> ProcessId {
        let cgroup = scope.into();
        let process = ProcessId {
            pid: Pid(pid),
            started: self.now,
        };
        self.observe(Observation::Process(ProcessReport::Seen {
            process,
            name: name.into(),
            cgroup,
        }));
        process
    }

    fn exit(&mut self, process: ProcessId) {
        self.observe(Observation::Process(ProcessReport::Exited {
            process,
            at: self.now,
        }));
    }

    fn name(&mut self, pods: &[&str]) {
        let logged = |pod: &&str| LoggedPod {
            uid: PodUid((*pod).into()),
            name: pod_name(pod),
            created: SystemTime::UNIX_EPOCH,
        };
        let container = |pod: &&str| LoggedContainer {
            id: ContainerId((*pod).into()),
            pod: pod_name(pod),
            name: "main".into(),
        };
        let (pods, containers) = (
            pods.iter().map(logged).collect(),
            pods.iter().map(container).collect(),
        );
        self.observe(Observation::Names(Names {
            asked: self.now,
            pods,
            containers,
            cgroups: vec![],
        }));
    }

    fn answer(&self, pods: &[(&str, Option<u32>)]) -> Answer {
        let listed = |(pod, replica): &(&str, Option<u32>)| {
            let container = ListedContainer {
                name: "main".into(),
                resources: replicas(*replica),
                claims: vec![],
            };
            (
                pod_name(pod),
                ListedPod {
                    containers: vec![container],
                },
            )
        };
        Answer {
            asked: self.now,
            reconnected: false,
            pods: pods.iter().map(listed).collect(),
            advertised: Some(replicas(0..4)),
        }
    }

    /// The kubelet lists these pods, each with a replica or none, and the log directories name them.
    fn list(&mut self, pods: &[(&str, Option<u32>)]) {
        self.observe(Observation::Kubelet(Some(self.answer(pods))));
        self.name(&pods.iter().map(|(pod, _)| *pod).collect::<Vec<_>>());
    }

    /// A second passes in which each PID has a context and is busy for so many percent.
    fn second(&mut self, loads: &[(u32, u8)]) {
        let busy = loads
            .iter()
            .map(|(_, percent)| u32::from(*percent))
            .sum::<u32>()
            .min(100);
        self.sample(
            SECOND,
            SECOND * busy / 100,
            loads,
            &loads.iter().map(|(pid, _)| *pid).collect::<Vec<_>>(),
        );
    }

    fn seconds(&mut self, count: u32, loads: &[(u32, u8)]) {
        (0..count).for_each(|_| self.second(loads));
    }

    fn sample(&mut self, length: Duration, busy: Duration, loads: &[(u32, u8)], contexts: &[u32]) {
        let sample = self.measure(length, busy, loads, contexts);
        self.observe(Observation::Gpu(GpuReport::Samples(vec![sample])));
    }

    fn measure(
        &mut self,
        length: Duration,
        busy: Duration,
        loads: &[(u32, u8)],
        contexts: &[u32],
    ) -> Sample {
        self.wait(length);
        self.energy += (length * 50 + busy * 250).as_millis() as u64;
        let pid = |pid: u32| DriverPid::Local(Pid(pid));
        let samples = loads
            .iter()
            .filter(|(_, percent)| *percent > 0)
            .map(|(id, percent)| ProcessSample {
                pid: pid(*id),
                busy: ByEngine::sm(length * u32::from(*percent) / 100),
            });
        let activity = Activity {
            device: gpu(),
            window: Some(Window {
                end: self.now,
                length,
                busy: ByEngine::sm(busy),
                processes: Some(samples.collect()),
                rounding: length / 100,
            }),
            memory_used: Some(0),
            contexts: Some(
                contexts
                    .iter()
                    .map(|id| Context {
                        pid: pid(*id),
                        memory: Some(1 << 20),
                        mps_client: false,
                    })
                    .collect(),
            ),
            intensity: Intensity::default(),
        };
        let energy = Some((self.now, Millijoules(self.energy)));
        Sample {
            gpu: gpu(),
            at: self.now,
            period: SECOND,
            energy,
            counter: Some(Millijoules(self.energy)),
            sensors: Sensors::default(),
            activities: vec![activity],
        }
    }

    fn snapshot(&mut self) -> Snapshot {
        let (snapshot, effects) = self.core.snapshot(self.time(), &[]);
        self.note(effects);
        snapshot
    }

    /// The newest account of each pod by UID, and of each other owner by kind.
    fn accounts(&mut self) -> BTreeMap<String, AccountRow> {
        let key = |owner: &Owner| {
            owner
                .pod()
                .and_then(|pod| pod.uid.as_ref())
                .map_or(owner.kind().to_owned(), ToString::to_string)
        };
        self.snapshot()
            .accounts
            .into_iter()
            .map(|row| (key(&row.owner), row))
            .collect()
    }

    fn state(&mut self, owner: &str) -> AllocationState {
        self.accounts()[owner].info.as_ref().unwrap().state
    }
}
