//! The parsers of files, names and records.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use crate::model::{Part, PciAddress, Pid, Scope};
use crate::sources::gpu::{information, pci_ids, profile};
use crate::sources::pods::{claims, controllers, logs, objects};
use crate::sources::slurm::{gres::Table, job::JobFile};
use crate::sources::tracker::{btf::Btf, event, majors::Majors, process::Live};

/// For the parsers that read their own file.
static PROC: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = env::temp_dir().join(format!("gpuledger-fuzz-{}", std::process::id()));
    fs::create_dir_all(root.join("7")).unwrap();
    root
});

pub fn cgroup(bytes: &[u8]) {
    if let Scope::Pod { uid, container } = crate::sources::cgroup::from_file(bytes).scope {
        assert!(matches!(uid.0.len(), 32 | 36));
        assert!(container.is_none_or(|id| id.0.len() == 64));
    }
}

pub fn devices_file(bytes: &[u8]) {
    fs::write(PROC.join("devices"), bytes).unwrap();
    assert!(Majors::read(&PROC).numbers().next().is_some());
}

/// The bytes are first a whole `stat` file, and then the name in a sound one.
pub fn stat(bytes: &[u8]) {
    let open = |file: &[u8]| {
        fs::write(PROC.join("7/stat"), file).unwrap();
        Live::open(&PROC, Pid(7))
    };
    open(bytes);
    let name = &bytes[..bytes.len().min(15)];
    let fields = format!(") S{} 1 0 500{}\n", " 0".repeat(16), " 0".repeat(30));
    let live = open(&[b"7 (", name, fields.as_bytes()].concat()).expect("a name hid its process");
    assert_eq!(live.id.started.0.as_secs(), 5);
}

/// The bytes are first a whole file, and then the types behind a sound header.
pub fn btf(bytes: &[u8]) {
    const STRINGS: &[u8] = b"\0task\0pid\0";
    let length = bytes.len() as u32;
    let header = [0x0001_eb9f, 24, 0, length, length, STRINGS.len() as u32];
    let framed = [header.map(u32::to_le_bytes).as_flattened(), bytes, STRINGS].concat();
    for btf in [bytes, &framed].into_iter().flat_map(Btf::parse) {
        for task in btf.structures("task") {
            btf.offset(task, "pid");
        }
    }
}

pub fn probe_records(bytes: &[u8]) {
    event::decode(bytes);
}

pub fn log_names(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (folder, link) = (logs::parse_pod_folder(&text), logs::parse_link(&text));
    // A name past 512 bytes is cut, and an empty one becomes `_`. Neither gives the text back.
    let has_empty_name = text.split('_').any(str::is_empty) || text.contains("_-");
    if text.len() > 512 || has_empty_name {
        return;
    }
    if let Some((pod, uid)) = folder {
        assert_eq!(format!("{}_{}_{uid}", pod.namespace, pod.name), text);
    }
    if let Some(it) = link {
        assert_eq!(
            format!("{}_{}_{}-{}", it.pod.name, it.pod.namespace, it.name, it.id),
            text
        );
    }
}

pub fn api_objects(bytes: &[u8]) {
    if let Ok(pod) = serde_json::from_slice::<objects::Pod>(bytes) {
        let controller = pod.read(&["team".to_owned()]).controller;
        let path = controller
            .and_then(|it| controllers::path(&it))
            .unwrap_or_default();
        assert!(
            !path.contains("/.") && !path.contains(['?', '#', '%']),
            "{path}"
        );
    }
    if let Ok(slice) = serde_json::from_slice::<claims::Slice>(bytes) {
        slice.read();
    }
    if let Ok(claim) = serde_json::from_slice::<claims::Claim>(bytes) {
        claim.read();
    }
}

/// The bytes are each of the prolog's three files, and the driver's list of MIG minors.
pub fn slurm_files(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let file = JobFile::parse(&text);
    file.job(&"1".into(), Default::default());
    let (gpus, _) = file
        .gpus(
            || Some(Table::parse(&text, &text)),
            || Some(text.to_string()),
        )
        .unwrap();
    for gpu in gpus {
        assert!(matches!(
            gpu.part,
            Part::Whole | Part::Shards(0.0..f64::INFINITY) | Part::Mps(0.0..f64::INFINITY)
        ));
    }
}

pub fn driver_files(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let found = information::parse(&text);
    assert!(found.uuid.is_none_or(|uuid| uuid.0.len() == 40));
    assert!(found.minor.is_none_or(|minor| minor.0 < 248));
    assert!(pci_ids::find(bytes, 0x1bb3).is_none_or(|name| !name.is_empty()));
    assert!(profile::from_name(&text).is_none_or(|profile| profile.is_ascii()));
    if let Some(address) = PciAddress::parse(&text) {
        assert_eq!(PciAddress::parse(&address.0), Some(address));
    }
}
