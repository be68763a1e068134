//! What the agent's sources would say of the world.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use gpuledger::model::*;
use gpuledger::node::allocation::{Answer, ListedContainer, ListedPod, Resources, Tally};

use crate::world::{GPUS, Kind, Process, REPLICAS, Tenant, World, overlap};

const MEMORY: u64 = 80 << 30;

fn gpu_id(world: &World, gpu: usize) -> DeviceId {
    DeviceId(format!("GPU-aaaaaaaa-0000-0000-{gpu:04}-{:012}", world.seed).into())
}

pub fn inventory(world: &World) -> Vec<Device> {
    let device = |gpu: usize| Device {
        model: Some(format!("Model {gpu}").into()),
        index: Some(gpu as u32),
        minor: Some(Minor(gpu as u32)),
        memory_total: Some(MEMORY),
        ..Device::gpu(gpu_id(world, gpu))
    };
    (0..GPUS).map(device).collect()
}

pub fn payer_name(payer: u32) -> String {
    format!("payer-{payer}")
}

fn uid(pod: &Tenant) -> PodUid {
    PodUid(format!("uid-{}", pod.id).into())
}

fn container(pod: &Tenant) -> ContainerId {
    ContainerId(format!("container-{}", pod.id).into())
}

fn pod_name(pod: &Tenant) -> PodName {
    PodName {
        namespace: payer_name(pod.payer).into(),
        name: "worker-0".into(),
    }
}

fn cgroup(tenant: &Tenant, process: &Process) -> Cgroup {
    let scope = match tenant.kind {
        Kind::Pod => Scope::Pod {
            uid: uid(tenant),
            container: Some(container(tenant)),
        },
        Kind::Job => Scope::Slurm(tenant.id.to_string().into()),
        Kind::Login => Scope::Unit(format!("run-{}.service", process.pid).into()),
    };
    Cgroup {
        user: (tenant.kind == Kind::Login).then_some(Uid(tenant.payer)),
        ..scope.into()
    }
}

/// The processes that have started and exited after `since`. Without it, those that a first scan finds.
pub fn processes(world: &World, since: Option<u64>) -> Vec<ProcessReport> {
    let mut reports = Vec::new();
    for tenant in &world.tenants {
        for it in &tenant.processes {
            let is_new = |at: u64| since.is_some_and(|since| since < at && at <= world.now);
            let process = ProcessId {
                pid: Pid(it.pid),
                started: world.moment(it.life.start),
            };
            if is_new(it.life.start) || (since.is_none() && it.life.contains(&world.now)) {
                let (name, cgroup) = ("python".into(), cgroup(tenant, it));
                let node = DeviceNode::Gpu(Minor(tenant.gpu as u32));
                reports.push(ProcessReport::Seen {
                    process,
                    name,
                    cgroup,
                });
                reports.push(ProcessReport::Opened { process, node });
            }
            if is_new(it.life.end) {
                let at = world.moment(it.life.end);
                reports.push(ProcessReport::Exited { process, at });
            }
        }
    }
    reports
}

/// The GPU's reading now, with a window over `span`.
pub fn sample(world: &World, gpu: usize, span: &Range<u64>, period: Duration) -> Sample {
    let (mut processes, mut contexts) = (Vec::new(), Vec::new());
    let (mut busy, mut millijoules) = (Duration::ZERO, 50.0 * (world.now - world.booted) as f64);
    for tenant in world.tenants.iter().filter(|it| it.gpu == gpu) {
        for process in &tenant.processes {
            let pid = DriverPid::Local(Pid(process.pid));
            millijoules +=
                250e3 * process.load * overlap(&process.life, &(world.booted..world.now));
            let time = Duration::from_secs_f64(process.load * overlap(&process.life, span));
            busy += time;
            processes.extend((!time.is_zero()).then_some(ProcessSample {
                pid,
                busy: ByEngine::sm(time),
            }));
            contexts.extend(process.life.contains(&world.now).then_some(Context {
                pid,
                memory: Some(((tenant.memory * MEMORY as f64) as u64).max(1)),
                mps_client: false,
            }));
        }
    }
    let (at, energy) = (world.time().now, Millijoules(millijoules as u64));
    let window = Window {
        end: at,
        length: Duration::from_millis(span.end - span.start),
        busy: ByEngine::sm(busy),
        processes: Some(processes),
        rounding: Duration::ZERO,
    };
    Sample {
        gpu: gpu_id(world, gpu),
        at,
        period,
        energy: Some((at, energy)),
        counter: Some(energy),
        sensors: Sensors::default(),
        activities: vec![Activity {
            window: Some(window),
            contexts: Some(contexts),
            ..Activity::unknown(gpu_id(world, gpu))
        }],
    }
}

fn resources(world: &World, replicas: impl Iterator<Item = (usize, u32)>) -> Resources {
    let ids =
        Vec::from_iter(replicas.map(|(gpu, replica)| format!("{}::{replica}", gpu_id(world, gpu))));
    let tally = Tally::of(ids.iter().map(String::as_bytes).collect());
    [("nvidia.com/gpu".into(), tally)].into()
}

pub fn kubelet(world: &World, reconnected: bool) -> Answer {
    let listed = |pod: &Tenant| {
        let container = ListedContainer {
            name: "main".into(),
            resources: resources(world, pod.replicas.iter().map(|it| (pod.gpu, *it))),
            claims: Vec::new(),
        };
        (
            pod_name(pod),
            ListedPod {
                containers: vec![container],
            },
        )
    };
    // Some kubelets go on listing a finished pod with its devices.
    let is_listed = |it: &&Tenant| {
        it.lives() || (world.seed.is_multiple_of(3) && it.life.start >= world.booted)
    };
    let all = (0..GPUS).flat_map(|gpu| (0..REPLICAS).map(move |replica| (gpu, replica)));
    Answer {
        asked: world.time().now,
        reconnected,
        pods: world
            .tenants
            .iter()
            .filter(is_listed)
            .filter(|it| it.kind == Kind::Pod)
            .map(listed)
            .collect(),
        advertised: reconnected.then(|| resources(world, all)),
    }
}

/// The log directories outlast their pods, and the cgroups don't.
pub fn names(world: &World, query: &NameQuery) -> Names {
    let pods = || world.tenants.iter().filter(|it| it.kind == Kind::Pod);
    let newest = BTreeMap::from_iter(pods().map(|it| (pod_name(it), it.id)));
    let mut names = Names {
        asked: query.asked,
        ..Names::default()
    };
    for pod in pods() {
        let (uid, name, id) = (uid(pod), pod_name(pod), container(pod));
        let is_newest = newest[&name] == pod.id;
        if query.cgroups.contains(&uid) || (is_newest && query.holders.contains(&name)) {
            names.cgroups.push((uid.clone(), pod.lives()));
        }
        if query.containers.contains_key(&id) {
            names.containers.push(LoggedContainer {
                id,
                pod: name.clone(),
                name: "main".into(),
            });
        }
        if query.uids.contains(&uid) || (is_newest && query.names.contains(&name)) {
            let created = SystemTime::UNIX_EPOCH + Duration::from_secs(pod.id.into());
            names.pods.push(LoggedPod { uid, name, created });
        }
    }
    names
}

pub fn host_names(query: &HostQuery) -> HostNames {
    HostNames {
        asked: query.asked,
        users: query
            .users
            .iter()
            .map(|it| (*it, payer_name(it.0).into()))
            .collect(),
        containers: Vec::new(),
    }
}

pub fn slurm(world: &World) -> SlurmReport {
    let running = |job: &Tenant| RunningJob {
        job: SlurmJob {
            id: job.id.to_string().into(),
            account: Some(payer_name(job.payer).into()),
            ..SlurmJob::default()
        },
        began: world.moment(job.life.start),
        sluid: None,
        gpus: Some(vec![JobGpu {
            name: GpuName::Minor(Minor(job.gpu as u32)),
            part: Part::Shards(job.share()),
        }]),
    };
    SlurmReport {
        is_up: Some(true),
        jobs: world
            .living()
            .filter(|it| it.kind == Kind::Job)
            .map(running)
            .collect(),
    }
}
