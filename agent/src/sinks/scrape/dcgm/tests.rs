use super::fields::Field;
use super::*;
use crate::model::{Device, DeviceId, DeviceKind, DeviceRow, Mig, Owner, Receipt, Serial};
use crate::sinks::examples::{self, GIB};

/// The values of one field: the pods' in alphabetical order, then the rest.
fn values(snapshot: &Snapshot, names: DcgmNames, field: &str) -> Vec<f64> {
    let text = render(snapshot, names);
    let lines = text
        .lines()
        .filter(|line| line.starts_with(&format!("DCGM_FI_{field}{{")));
    lines
        .map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap())
        .collect()
}

/// The same series by their containers and pods, as `train/main 50`.
fn by_pod(snapshot: &Snapshot, field: &str) -> Vec<String> {
    let text = render(snapshot, DcgmNames::Legacy);
    let lines = text.lines();
    let series = lines.filter_map(|line| line.strip_prefix(&format!("DCGM_FI_{field}{{")));
    let shown = |line: &str| {
        let label = |key| {
            line.split_once(key)
                .map_or("", |(_, it)| it.split('"').nth(1).unwrap())
        };
        let value = line.rsplit_once(' ').unwrap().1;
        format!("{}/{} {value}", label(",pod="), label(",container="))
    };
    series.map(shown).collect()
}

#[test]
fn pods_have_their_parts_and_the_rest_has_no_pod() {
    let snapshot = examples::snapshot();
    let legacy = |field| values(&snapshot, DcgmNames::Legacy, field);
    assert_eq!(legacy("DEV_GPU_UTIL"), [25.0, 50.0, 12.5]);
    assert_eq!(legacy("PROF_GR_ENGINE_ACTIVE"), [0.25, 0.5, 0.125]);
    assert_eq!(legacy("DEV_FB_USED"), [2048.0, 2048.0, 1024.0]);
    assert_eq!(legacy("DEV_FB_FREE"), [11264.0]);
    assert_eq!(legacy("DEV_TOTAL_ENERGY_CONSUMPTION"), [2_500_500.0]);
    assert_eq!(legacy("DEV_DEC_UTIL"), [0.0; 0]);
    let renamed = |field| values(&snapshot, DcgmNames::V4_9, field);
    assert_eq!(renamed("DEV_GPU_UTIL_RATIO"), [0.25, 0.5, 0.125]);
    assert_eq!(renamed("DEV_GPU_ENERGY_JOULES_TOTAL"), [2500.5]);
    assert!(render(&snapshot, DcgmNames::Legacy).contains(
        "DCGM_FI_DEV_GPU_UTIL{Hostname=\"node-1\",UUID=\"GPU-a\",device=\"nvidia0\",gpu=\"0\",\
         modelName=\"Tesla T4\",pci_bus_id=\"00000000:5E:00.0\",\
         container=\"main\",namespace=\"ml\",pod=\"train\"} 50\n"
    ));
}

#[test]
fn accounts_with_one_name_are_one_series_and_ended_ones_have_none() {
    let mut snapshot = examples::snapshot();
    let gpu = snapshot.devices[0].clone();
    snapshot
        .accounts
        .push(examples::account(4, &gpu, examples::pod("train"), 0.125));
    snapshot.accounts[1].ended = Some(Receipt {
        account: Serial(3),
        ending: 0,
    });
    assert_eq!(
        values(&snapshot, DcgmNames::Legacy, "DEV_GPU_UTIL"),
        [62.5, 25.0]
    );
}

#[test]
fn parts_never_exceed_the_device() {
    let mut snapshot = examples::snapshot();
    snapshot.devices[0].memory_used = Some(3 * GIB);
    assert_eq!(
        values(&snapshot, DcgmNames::Legacy, "DEV_FB_USED"),
        [1536.0, 1536.0]
    );
}

#[test]
fn a_pod_that_holds_all_has_every_field_less_what_other_pods_use() {
    let mut snapshot = examples::snapshot();
    let gpu = snapshot.devices[0].clone();
    let mut sidecar = examples::pod("train");
    if let Some(Owner::Pod { container, .. }) = std::sync::Arc::get_mut(&mut sidecar) {
        *container = Some("logs".into());
    }
    snapshot
        .accounts
        .push(examples::account(4, &gpu, sidecar, 0.125));
    let mut hold = |shares: [f64; 3]| {
        for (account, share) in snapshot.accounts.iter_mut().zip(shares) {
            account.allocation = Some(share);
        }
        ["DEV_GPU_UTIL", "DEV_GPU_TEMP"].map(|field| by_pod(&snapshot, field).join(", "))
    };
    // The shares of train's main container, of serve, and of train's sidecar.
    assert_eq!(
        hold([1.0, 0.0, 0.0]),
        ["serve/main 25, train/main 62.5", "train/main 61"]
    );
    assert_eq!(
        hold([0.5, 0.0, 0.5]),
        ["serve/main 25, train/logs 62.5", "train/logs 61"]
    );
    let shared = ["train/logs 12.5, serve/main 25, train/main 50", "/ 61"];
    for shares in [[0.75, 0.0, 0.0], [0.5, 0.5, 0.0], [1.0, 1.0, 0.0], [0.0; 3]] {
        assert_eq!(hold(shares), shared, "{shares:?}");
    }

    hold([1.0, 0.0, 0.0]);
    snapshot.accounts[1].utilization = Some(0.0);
    assert_eq!(by_pod(&snapshot, "DEV_GPU_UTIL"), ["train/main 87.5"]);
}

#[test]
fn what_rounding_leaves_is_no_rest() {
    let mut snapshot = examples::snapshot();
    for bytes in (1..200).map(|n| 80 * GIB - n * 4097) {
        snapshot.devices[0].memory_used = Some(bytes);
        snapshot.accounts[0].memory_used = Some(bytes);
        assert_eq!(
            values(&snapshot, DcgmNames::V4_9, "DEV_FB_USED_BYTES").len(),
            2
        );
    }
}

#[test]
fn a_free_device_shows_its_zero_and_one_that_has_gone_shows_nothing() {
    let mut snapshot = examples::snapshot();
    snapshot.accounts.clear();
    snapshot.devices[0].utilization = Some(0.0);
    assert_eq!(by_pod(&snapshot, "DEV_GPU_UTIL"), ["/ 0"]);
    snapshot.devices[0].is_gone = true;
    assert_eq!(render(&snapshot, DcgmNames::Legacy), "");
}

#[test]
fn compute_instances_make_up_their_gpu_instance() {
    let mut snapshot = examples::snapshot();
    let gpu = snapshot.devices[0].device.clone();
    let instance = |number: u32, slices: u32| {
        let mig = Mig {
            profile: format!("{slices}c.4g.40gb").into(),
            gpu_instance: 2,
            compute_instance: number,
            split: true,
            placement: None,
        };
        let device = Device {
            id: DeviceId(format!("MIG-{number}").into()),
            kind: DeviceKind::Mig(mig),
            parent: Some(gpu.id.clone()),
            share: f64::from(slices) / 7.0,
            ..Device::clone(&gpu)
        };
        DeviceRow {
            utilization: Some(0.5),
            ..examples::device(number.into(), device)
        }
    };
    snapshot.devices = vec![instance(0, 1), instance(1, 3)];
    snapshot.accounts = vec![examples::account(
        9,
        &snapshot.devices[1],
        examples::pod("a"),
        0.5,
    )];
    let legacy = |field| values(&snapshot, DcgmNames::Legacy, field);
    assert_eq!(legacy("PROF_GR_ENGINE_ACTIVE"), [0.375, 0.125]);
    assert_eq!(legacy("DEV_GPU_UTIL"), [0.0; 0]);
    let text = render(&snapshot, DcgmNames::Legacy);
    assert!(
        text.contains(r#"{GPU_I_ID="2",GPU_I_PROFILE="4g.40gb",Hostname="node-1",UUID="GPU-a","#)
    );
}

#[test]
fn the_page_has_every_field() {
    let page = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../docs/reference/dcgm.md"
    ))
    .unwrap();
    for Field {
        legacy, renamed, ..
    } in FIELDS
    {
        let is_its_row = |line: &str| {
            (legacy.is_empty() || line.starts_with(&format!("| `{legacy}`")))
                && line.contains(&format!("| `{renamed}`"))
        };
        assert!(page.lines().any(is_its_row), "{renamed}");
    }
}
