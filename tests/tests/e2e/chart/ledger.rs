//! The ledger's folder and values.

use std::path::{Path, PathBuf};

use gpuledger_tests::{Agent, Node, gpus, write};
use serde_json::Value;

use super::{Helm, host_folders, items, variable};

/// The host's folder that is mounted for the ledger, and the one that the agent's state folder then is.
fn ledger_folders(pod: &Value) -> [PathBuf; 2] {
    let named = |list| items(list).find(|it| it["name"] == "ledger").unwrap();
    let mounted = Path::new(named(&pod["volumes"])["hostPath"]["path"].as_str().unwrap());
    let mount = &named(&pod["containers"][0]["volumeMounts"])["mountPath"];
    let state = Path::new(variable(pod, "GPULEDGER_STATE_DIR").unwrap());
    let inside = state.strip_prefix(mount.as_str().unwrap()).unwrap();
    [mounted.into(), mounted.join(inside)]
}

#[test]
fn the_ledger_is_in_its_folder_however_that_is_mounted() {
    let Some(helm) = Helm::find() else { return };
    let usual = "/var/lib/gpuledger";
    for (settings, mounted, folder) in [
        ("security.privileged=true", usual, usual),
        ("ledger.mountParent=auto", usual, usual),
        ("ledger.folder=/var/lib/gpuledger/", usual, usual),
        ("security.privileged=false", usual, usual),
        (
            "security.privileged=false,ledger.mountParent=true",
            "/var/lib",
            usual,
        ),
        ("ledger.folder=/mnt/a/bills", "/mnt/a/bills", "/mnt/a/bills"),
        (
            "ledger.folder=/mnt/a/bills,ledger.mountParent=true",
            "/mnt/a",
            "/mnt/a/bills",
        ),
    ] {
        let pod = helm.pod(&["--set", settings]);
        let expected = [mounted, folder].map(PathBuf::from);
        assert_eq!(ledger_folders(&pod), expected, "{settings}");
    }
}

#[test]
fn without_the_ledger_the_pod_writes_nothing() {
    let Some(helm) = Helm::find() else { return };
    let pod = helm.pod(&["--set=ledger.enabled=false,recordInterval=5m"]);
    assert_eq!(variable(&pod, "GPULEDGER_STATE_DIR"), None);
    assert_eq!(variable(&pod, "GPULEDGER_RECORD_INTERVAL"), Some("5m"));
    let mut mounts = items(&pod["containers"][0]["volumeMounts"]);
    assert!(mounts.all(|mount| mount["readOnly"] == true), "{pod}");
    assert_eq!(
        host_folders(&pod).len(),
        host_folders(&helm.pod(&[])).len() - 1
    );
}

#[test]
fn the_agent_takes_the_ledgers_values_as_people_write_them() {
    let Some(helm) = Helm::find() else { return };
    let (node, names) = (
        Node::new(&gpus(1)),
        ["RETENTION", "STATE_LIMIT", "RECORDS_ACCESS"],
    );
    // From a file, where Helm reads a number as a float.
    for (values, expected) in [
        ("{}", ["400d", "1GiB", "loopback"]),
        (
            "{retention: 2y, sizeLimit: 512Mi, access: any}",
            ["2y", "512MiB", "any"],
        ),
        (
            "{retention: 6w, sizeLimit: 2G, access: none}",
            ["6w", "2GB", "none"],
        ),
        (
            "{retention: 36h, sizeLimit: 1Ti}",
            ["36h", "1TiB", "loopback"],
        ),
        (
            "{sizeLimit: 5000000000}",
            ["400d", "5000000000", "loopback"],
        ),
    ] {
        let file = node.path("values.yaml");
        write(&file, format!("ledger: {values}"));
        let pod = helm.pod(&["--values", file.to_str().unwrap()]);
        let mut command = node.run_command(&["--state-dir"]);
        command.arg(node.path("state"));
        for (name, value) in names.into_iter().zip(expected) {
            let name = format!("GPULEDGER_{name}");
            assert_eq!(variable(&pod, &name), Some(value), "{values}");
            command.env(name, value);
        }
        Agent::spawn(command).until("the store is up", |books| books.is_up("store"));
    }
}
