//! Device IDs and annotations, resolved on a node that has one device of each kind.

use std::sync::{Arc, LazyLock};

use crate::model::*;
use crate::node::allocation::{
    self, Claim, ListedContainer, ListedPod, Node, PodView, Resources, Tally, Use,
};

const GPU: &str = "GPU-aaaaaaaa-0000-0000-0000-000000000001";
const DIVIDED: &str = "GPU-bbbbbbbb-0000-0000-0000-000000000002";
const MIG: &str = "MIG-cccccccc-0000-0000-0000-000000000003";
const RESOURCE: &str = "nvidia.com/gpu";
const KEYS: [&str; 11] = [
    "hami.io/vgpu-devices-allocated",
    "hami.io/vgpu-mig-allocations",
    "volcano.sh/vgpu-ids-new",
    "ALIYUN_COM_GPU_MEM_IDX",
    "volcano.sh/gpu-index",
    "nvidia.com/container.main.gpu-memory.request",
    "nvidia.com/container.main.gpu-memory.limit",
    "gpu-fraction",
    "gpu-memory",
    "gpu-fraction-num-devices",
    "gpu-fraction-container-name",
];

static DEVICES: LazyLock<[Arc<Device>; 4]> = LazyLock::new(|| {
    let device = |id: &str, number, kind| Device {
        kind,
        index: Some(number),
        minor: Some(Minor(number)),
        memory_total: Some(16 << 30),
        ..Device::gpu(DeviceId(id.into()))
    };
    let mig = Mig {
        profile: "1g.10gb".into(),
        gpu_instance: 1,
        compute_instance: 0,
        split: false,
        placement: Some(Placement {
            profile_id: 19,
            start: 0,
        }),
    };
    let address = "0000:5e:00.0";
    let vfio = Vfio {
        function: PciAddress::parse(address),
        iommu_group: Some(4),
        cdev: Some(5),
        nodes: Vec::new(),
    };
    [
        device(GPU, 0, DeviceKind::Gpu),
        device(DIVIDED, 1, DeviceKind::Divided),
        Device {
            parent: Some(DeviceId(DIVIDED.into())),
            share: 1.0 / 7.0,
            ..device(MIG, 1, DeviceKind::Mig(mig))
        },
        Device {
            vfio: Some(vfio),
            ..device(address, 2, DeviceKind::Passthrough)
        },
    ]
    .map(Arc::new)
});

/// Each line is both a device plugin's ID and the name of a claim's device.
pub fn device_ids(bytes: &[u8]) {
    let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
    let claim = |line: &&[u8]| Claim {
        driver: allocation::DRA_DRIVER.into(),
        pool: "node".into(),
        device: String::from_utf8_lossy(line).into(),
        cdi_names: Vec::new(),
    };
    let older = |line| Claim {
        cdi_names: vec![claim(line).device],
        ..Claim::default()
    };
    let claims = lines
        .iter()
        .map(claim)
        .chain(lines.iter().map(older))
        .collect();
    resolve(lines, claims, &PodSpec::default());
}

/// The first byte chooses the allocator's IDs. Each line's first byte chooses an annotation.
pub fn annotations(bytes: &[u8]) {
    let Some((&choice, rest)) = bytes.split_first() else {
        return;
    };
    let suffixes: [&[&str]; 4] = [&["-0"], &["-0", "-memory-0", "-memory-1"], &["-_-0"], &[]];
    let ids: Vec<_> = suffixes[usize::from(choice) % 4]
        .iter()
        .map(|it| format!("{GPU}{it}"))
        .collect();
    let annotation = |line: &[u8]| {
        let (&key, value) = line.split_first()?;
        Some((
            KEYS[usize::from(key) % KEYS.len()].into(),
            String::from_utf8_lossy(value).into(),
        ))
    };
    let spec = PodSpec {
        annotations: rest
            .split(|&byte| byte == b'\n')
            .filter_map(annotation)
            .collect(),
        containers: vec![ContainerSpec {
            name: "main".into(),
            init: false,
            resources: [(RESOURCE.into(), 1)].into(),
        }],
        ..grouped()
    };
    resolve(
        ids.iter().map(String::as_bytes).collect(),
        Vec::new(),
        &spec,
    );
}

/// What ties a KAI workload to its reservation pod.
fn grouped() -> PodSpec {
    PodSpec {
        labels: [("runai-gpu-group".into(), "g".into())].into(),
        ..PodSpec::default()
    }
}

fn resolve(ids: Vec<&[u8]>, claims: Vec<Claim>, spec: &PodSpec) {
    let resources = |ids: Vec<&[u8]>| -> Resources {
        (!ids.is_empty())
            .then(|| (RESOURCE.into(), Tally::of(ids)))
            .into_iter()
            .collect()
    };
    let pod = |resources, claims| ListedPod {
        containers: vec![ListedContainer {
            name: "main".into(),
            resources,
            claims,
        }],
    };
    let name = |namespace: &str| PodName {
        namespace: namespace.into(),
        name: "pod".into(),
    };
    let advertised = resources(ids);
    let uses = [Use {
        container: Some("main".into()),
        device: DeviceId(GPU.into()),
    }];
    let resolution = allocation::resolve(
        &Node {
            devices: &*DEVICES,
            advertised: &advertised,
            slices: &[],
            claims: &Default::default(),
        },
        [
            PodView {
                name: &name("ml"),
                listed: &pod(advertised.clone(), claims),
                spec: Some(spec),
                uses: &uses,
            },
            PodView {
                name: &name("runai-reservation"),
                listed: &pod(resources(vec![GPU.as_bytes()]), Vec::new()),
                spec: Some(&grouped()),
                uses: &[],
            },
        ],
        [],
    );
    for pod in resolution.pods.values() {
        assert!(
            pod.allocations
                .iter()
                .all(|allocation| (0.0..=1.0).contains(&allocation.share)),
            "{pod:?}"
        );
        assert!(pod.faults.is_empty() || pod.uncertain, "{pod:?}");
    }
}
