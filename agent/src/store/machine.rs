//! Whose a ledger is. A node image or a shared folder can hand an agent another machine's.
//!
//! The node's name and its GPUs tell, because a machine ID is often cloned too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gpuledger_bill::ledger::{FILE_NAME, Reader};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{DEVICE_ID, Date, NODE_NAME, PARENT, Record, Text, label};

const NOT_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Debug, Default)]
pub struct Machine {
    pub node: Option<Text>,
    /// Only UUIDs. A GPU goes by its PCI address while the driver is away, and every clone has that address too.
    pub gpus: BTreeSet<Text>,
}

impl Machine {
    /// The newest record comes first.
    pub fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Machine {
        let mut machine = Machine::default();
        for Record { labels, .. } in records {
            machine.node = machine.node.or_else(|| label(labels, NODE_NAME).cloned());
            let gpu = label(labels, PARENT).or(label(labels, DEVICE_ID));
            machine
                .gpus
                .extend(gpu.filter(|it| it.starts_with("GPU-")).cloned());
        }
        machine
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disk {
    Local,
    Memory,
    Network,
}

impl Disk {
    /// The disk that a folder is on, or would be made on.
    pub fn of(folder: &Path) -> Disk {
        let path = std::path::absolute(folder).unwrap_or_default();
        let disk = path.ancestors().find_map(|it| rustix::fs::statfs(it).ok());
        match disk.map(|it| it.f_type as u32) {
            // These are tmpfs and ramfs.
            Some(0x0102_1994 | 0x8584_58f6) => Disk::Memory,
            // These are NFS, CIFS, SMB2, Ceph, Lustre, GPFS, BeeGFS and 9P.
            Some(
                0x6969 | 0xff53_4d42 | 0xfe53_4d42 | 0x00c3_6400 | 0x0bd0_0bd0 | 0x4750_4653
                | 0x1983_0326 | 0x0102_1997,
            ) => Disk::Network,
            _ => Disk::Local,
        }
    }

    /// What is at risk on such a disk.
    pub fn risk(self) -> Option<&'static str> {
        match self {
            Disk::Local => None,
            Disk::Memory => Some("is in RAM, so a reboot erases its records"),
            Disk::Network => Some(
                "is on NFS or another network file system, where SQLite is safe only while no other host opens the file",
            ),
        }
    }

    /// The folder for a node's ledger. Hosts that share a folder each get one of their own in it.
    pub fn folder_for(self, folder: &Path, node: &str) -> PathBuf {
        let owner = || {
            let page = Reader::open_copy(&folder.join(FILE_NAME))
                .ok()?
                .next_page(&Date::ALL, 1)
                .ok()?;
            Machine::of(page.records.iter().map(|it| &it.record)).node
        };
        match self == Disk::Network && owner().as_deref() != Some(node) {
            true => folder.join(utf8_percent_encode(node, NOT_IN_NAMES).to_string()),
            false => folder.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_a_network_each_host_has_a_folder_of_its_own_and_a_ledger_stays_with_its_host() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        assert_eq!(Disk::of(Path::new("/dev/shm/absent")), Disk::Memory);
        assert_eq!(Disk::Local.folder_for(folder, "gpu01"), folder);
        assert_eq!(
            Disk::Network.folder_for(folder, "../a"),
            folder.join("%2E%2E%2Fa")
        );
        std::fs::write(
            folder.join(FILE_NAME),
            include_bytes!("../../../tests/fixtures/ledger_1.db"),
        )
        .unwrap();
        assert_eq!(Disk::Network.folder_for(folder, "test-node"), folder);
        assert_eq!(
            Disk::Network.folder_for(folder, "gpu01"),
            folder.join("gpu01")
        );
    }
}
