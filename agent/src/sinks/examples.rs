//! A small snapshot for the sinks' unit tests.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::model::*;

pub const GIB: u64 = 1 << 30;

pub fn pod(name: &str) -> Arc<Owner> {
    let pod = PodIdentity {
        name: Some(PodName {
            namespace: "ml".into(),
            name: name.into(),
        }),
        uid: Some(PodUid(format!("uid-{name}").into())),
        ..PodIdentity::default()
    };
    Arc::new(Owner::Pod {
        pod,
        container: Some("main".into()),
        job: None,
    })
}

pub fn device(serial: u64, device: Device) -> DeviceRow {
    DeviceRow {
        serial: Serial(serial),
        device: Arc::new(device),
        is_gone: false,
        status: Some(Status::Ok),
        busy: Some(Duration::from_secs(9)),
        utilization: Some(0.875),
        encoder: Video::default(),
        decoder: Video::default(),
        memory_used: Some(5 * GIB),
        memory_limit: Some(16 * GIB),
        energy: Some(Millijoules(2_500_500)),
        sensors: Sensors {
            power_watts: Some(250.0),
            celsius: Some(61.0),
            ..Sensors::default()
        },
        xids: Some(0),
        last_xid: None,
        intensity: Intensity::default(),
        allocation: Some(0.5),
    }
}

pub fn account(serial: u64, device: &DeviceRow, owner: Arc<Owner>, utilization: f64) -> AccountRow {
    AccountRow {
        serial: Serial(serial),
        device: device.device.clone(),
        owner,
        ended: None,
        busy: Some(Duration::from_secs_f64(utilization * 10.0)),
        allocated: Some(Duration::from_millis(2500)),
        encoder: Video::default(),
        decoder: Video::default(),
        unmeasured: Some(Duration::ZERO),
        unrequested: Some(Duration::ZERO),
        energy: None,
        utilization: Some(utilization),
        allocation: Some(0.25),
        memory_used: Some(2 * GIB),
        memory_peak: Some(3 * GIB),
        memory_limit: None,
        processes: Some(1),
        info: Some(Info {
            state: AllocationState::Allocated,
            attribution: Attribution::Measured,
            sharing: Sharing::Replica,
            resource: Some("nvidia.com/gpu".into()),
            is_reservation: false,
        }),
        former_infos: Vec::new(),
    }
}

/// One GPU, 87.5% busy, with the pods `train` at 50% and `serve` at 25%.
pub fn snapshot() -> Snapshot {
    let gpu = Device {
        model: Some("Tesla T4".into()),
        index: Some(0),
        minor: Some(Minor(3)),
        pci: Some(PciAddress("0000:5e:00.0".into())),
        ..Device::gpu(DeviceId("GPU-a".into()))
    };
    let gpu = device(1, gpu);
    Snapshot {
        time: SystemTime::UNIX_EPOCH + Duration::from_secs(86_400),
        node: "node-1".into(),
        accounts: vec![
            account(2, &gpu, pod("train"), 0.5),
            account(3, &gpu, pod("serve"), 0.25),
        ],
        devices: vec![gpu],
        unresolved: Vec::new(),
        agent: AgentRow {
            tracker: Some(TrackerMode::Fexit),
            sources: vec![(Source::Nvml, true), (Source::Kubelet, false)],
            ..AgentRow::default()
        },
    }
}
