use std::sync::Arc;

use proptest::prelude::*;
use proptest::string::string_regex;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::{ContainerSpec, Device, DeviceId, Minor, PodName, PodSpec};

const A: &str = "GPU-aaaaaaaa-0000-0000-0000-000000000001";
const B: &str = "GPU-bbbbbbbb-0000-0000-0000-000000000002";
const RESOURCE: &str = "example.com/gpu";

fn resources(ids: &[String]) -> Resources {
    [(
        RESOURCE.into(),
        Tally::of(ids.iter().map(String::as_bytes).collect()),
    )]
    .into()
}

fn numbered(stem: &str, numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("{stem}{number}")).collect()
}

/// One pod on two 16 GiB GPUs whose minors are the reverse of their indices.
fn resolution(
    containers: &[(&str, Vec<String>)],
    advertised: &[String],
    spec: &PodSpec,
    uses: &[Use],
) -> PodResolution {
    let gpu = |id: &str, index: u32| Device {
        index: Some(index),
        minor: Some(Minor(1 - index)),
        memory_total: Some(16 << 30),
        ..Device::gpu(DeviceId(id.into()))
    };
    let node = Node {
        devices: &[Arc::new(gpu(A, 0)), Arc::new(gpu(B, 1))],
        advertised: &resources(advertised),
        slices: &[],
        claims: &Claims::new(),
    };
    let name = PodName {
        namespace: "ml".into(),
        name: "pod".into(),
    };
    let container = |(name, ids): &(&str, Vec<String>)| ListedContainer {
        name: (*name).into(),
        resources: resources(ids),
        claims: vec![],
    };
    let listed = ListedPod {
        containers: containers.iter().map(container).collect(),
    };
    resolve(
        &node,
        [PodView {
            name: &name,
            listed: &listed,
            spec: Some(spec),
            uses,
        }],
        [],
    )
    .pods
    .remove(&name)
    .unwrap()
}

fn shares(resolution: &PodResolution) -> Vec<(&str, &str, f64)> {
    resolution
        .allocations
        .iter()
        .map(|allocation| {
            (
                &*allocation.container,
                &*allocation.device.id.0,
                allocation.share,
            )
        })
        .collect()
}

fn annotated(key: &str, value: &str) -> PodSpec {
    PodSpec {
        annotations: [(key.into(), value.into())].into(),
        ..PodSpec::default()
    }
}

#[test]
fn a_replica_listed_twice_counts_once() {
    let held = [
        numbered(&format!("{A}::"), 1..3),
        numbered(&format!("{A}::"), 2..3),
    ]
    .concat();
    let pod = resolution(
        &[("main", held)],
        &numbered(&format!("{A}::"), 0..8),
        &PodSpec::default(),
        &[],
    );
    assert_eq!(shares(&pod), [("main", A, 0.25)]);
    assert!(!pod.uncertain);
}

#[test]
fn a_held_device_keeps_its_count_when_it_is_no_longer_advertised() {
    let mut advertised = resources(
        &[
            numbered(&format!("{A}::"), 0..4),
            numbered(&format!("{B}::"), 0..4),
        ]
        .concat(),
    );
    let container = ListedContainer {
        name: "main".into(),
        resources: resources(&[format!("{A}::0")]),
        claims: vec![],
    };
    let listing = [(
        PodName {
            namespace: "ml".into(),
            name: "pod".into(),
        },
        ListedPod {
            containers: vec![container],
        },
    )]
    .into();
    let before = advertised.clone();
    for fresh in [
        Resources::new(),
        resources(&numbered(&format!("{B}::"), 0..4)),
    ] {
        readvertise(&mut advertised, fresh, &listing);
        assert_eq!(advertised, before);
    }
}

#[test]
fn tokens_follow_use_and_else_their_ids() {
    let advertised = [
        numbered(&format!("{A}-"), 0..10),
        numbered(&format!("{B}-"), 0..10),
    ]
    .concat();
    let containers = [("main", vec![format!("{A}-7")])];
    let idle = resolution(&containers, &advertised, &PodSpec::default(), &[]);
    assert_eq!(shares(&idle), [("main", A, 0.1)]);
    let uses = [Use {
        container: Some("main".into()),
        device: DeviceId(B.into()),
    }];
    let busy = resolution(&containers, &advertised, &PodSpec::default(), &uses);
    assert_eq!(shares(&busy), [("main", B, 0.1)]);
    assert!(idle.uncertain && busy.uncertain);
}

#[test]
fn hami_entries_pair_with_the_containers_that_ask() {
    let container = |name: &str, init, asks: bool| ContainerSpec {
        name: name.into(),
        init,
        resources: asks.then(|| (RESOURCE.into(), 1)).into_iter().collect(),
    };
    let spec = PodSpec {
        containers: vec![
            container("side", true, true),
            container("setup", true, true),
            container("log", false, false),
            container("main", false, true),
        ],
        ..annotated(
            "hami.io/vgpu-devices-allocated",
            &format!("{A},NVIDIA,2048,0:;{A},NVIDIA,16384,0:;,,0,0:;{B},NVIDIA,4096,30:;"),
        )
    };
    let pod = resolution(
        &[
            ("side", vec![format!("{B}-0")]),
            ("log", vec![]),
            ("main", vec![format!("{A}-1")]),
        ],
        &[],
        &spec,
        &[],
    );
    assert_eq!(shares(&pod), [("side", A, 0.125), ("main", B, 0.25)]);
    assert_eq!(pod.allocations[1].memory_limit, Some(4 << 30));
    assert!(!pod.uncertain);
}

#[test]
fn volcano_memory_is_in_units_of_its_factor() {
    let advertised = [
        numbered(&format!("{B}-memory-"), 0..1638),
        numbered(&format!("{B}-"), 0..10),
    ]
    .concat();
    let spec = annotated("volcano.sh/vgpu-ids-new", &format!("{B},NVIDIA,400,0:"));
    let pod = resolution(&[("main", vec![format!("{B}-0")])], &advertised, &spec, &[]);
    assert_eq!(pod.allocations[0].memory_limit, Some(4000 << 20));
}

#[test]
fn a_malformed_annotation_leaves_the_tokens_to_be_billed() {
    for annotation in [
        "GPU-1,NVIDIA,lots".to_owned(),
        format!("{A},NVIDIA,1,0:{B},NVIDIA,1,0:"),
    ] {
        let spec = annotated("hami.io/vgpu-devices-allocated", &annotation);
        let slots = numbered(&format!("{A}-"), 0..4);
        let pod = resolution(&[("main", slots[..1].to_vec())], &slots, &spec, &[]);
        assert_eq!(shares(&pod), [("main", A, 0.25)]);
        assert!(pod.faults.len() == 1 && pod.unresolved.is_empty() && pod.uncertain);
    }
}

#[test]
fn ids_that_name_no_gpu_are_no_fault_and_unresolved_only_with_use() {
    let uses = [Use {
        container: None,
        device: DeviceId(A.into()),
    }];
    for id in ["0", "1", "kvm0", "0000:3b:00.1", "nvidiactl", ""] {
        let ids = vec![id.to_owned()];
        for uses in [&[], &uses[..]] {
            let pod = resolution(&[("main", ids.clone())], &ids, &PodSpec::default(), uses);
            assert!(
                pod.allocations.is_empty() && pod.faults.is_empty() && pod.uncertain,
                "{id}"
            );
            assert_eq!(pod.unresolved.len(), uses.len(), "{id}");
        }
    }
}

#[test]
fn ids_past_the_limits_are_unread() {
    let tally = |ids: Vec<String>| Tally::of(ids.iter().map(String::as_bytes).collect());
    let long = tally(vec![format!("{A}::{}", "0".repeat(256))]);
    assert_eq!((long.counts.len(), long.unread.unwrap().0), (0, 1));
    let many = tally(numbered("", 0..4100));
    assert_eq!((many.counts.len(), many.unread.unwrap().0), (4096, 4));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_ids_and_annotations_give_sane_shares(
        ids in prop::collection::vec(string_regex(&format!("(MIG-)?({A}|{B}|nvidia[01])?(::|-|-memory-|-core-|-_-|/gi|/vgpu|/)?[0-9]{{0,11}}(/[0-9]|\\PC)?")).unwrap(), 0..6),
        key in prop::sample::select(vec!["hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new", "ALIYUN_COM_GPU_MEM_IDX", "gpu-fraction", "gpu-memory"]),
        value in string_regex(&format!("({A}|{B}|NVIDIA|[0-9]{{1,11}}|[,:;\\[]|,x,7,0:|\\PC){{0,8}}")).unwrap(),
    ) {
        let labels = [("runai-gpu-group".into(), "g".into())].into();
        let pod = resolution(&[("main", ids.clone())], &ids, &PodSpec { labels, ..annotated(key, &value) }, &[]);
        prop_assert!(pod.allocations.iter().all(|allocation| allocation.share <= 1.0 && allocation.share > 0.0));
        prop_assert!(pod.faults.is_empty() || pod.uncertain);
    }
}
