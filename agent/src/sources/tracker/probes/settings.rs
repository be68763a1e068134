//! Fits the probes to the running kernel and this architecture.

use gpuledger_common::{Field, Settings};

use super::ProbeError;
use super::btf::Btf;

/// Each field's structure, and the names that it has had.
const MEMBERS: [(Field, &str, &[&str]); Field::COUNT] = [
    (Field::TaskLeader, "task_struct", &["group_leader"]),
    (Field::TaskPid, "task_struct", &["thread_pid"]),
    (
        Field::TaskStarted,
        "task_struct",
        &["start_boottime", "real_start_time"],
    ),
    (Field::TaskExecId, "task_struct", &["self_exec_id"]),
    (Field::TaskName, "task_struct", &["comm"]),
    (Field::TaskSignal, "task_struct", &["signal"]),
    (Field::TaskFiles, "task_struct", &["files"]),
    (Field::TaskCgroups, "task_struct", &["cgroups"]),
    (Field::SignalLive, "signal_struct", &["live"]),
    (Field::PidLevel, "pid", &["level"]),
    (Field::PidNumbers, "pid", &["numbers"]),
    (Field::UpidNumber, "upid", &["nr"]),
    (Field::UpidNamespace, "upid", &["ns"]),
    (Field::PidNamespaceCommon, "pid_namespace", &["ns"]),
    (Field::NamespaceInode, "ns_common", &["inum"]),
    (Field::FilesTable, "files_struct", &["fdt"]),
    (Field::TableFiles, "fdtable", &["fd"]),
    (Field::FileInode, "file", &["f_inode"]),
    (Field::FileFlags, "file", &["f_flags"]),
    (Field::InodeMode, "inode", &["i_mode"]),
    (Field::InodeDevice, "inode", &["i_rdev"]),
    (Field::InodeOperations, "inode", &["i_fop"]),
    (Field::OperationsOpen, "file_operations", &["open"]),
    (Field::CssSetLinks, "css_set", &["cgrp_links"]),
    (Field::LinkList, "cgrp_cset_link", &["cgrp_link"]),
    (Field::LinkCgroup, "cgrp_cset_link", &["cgrp"]),
    (Field::CgroupLevel, "cgroup", &["level"]),
    (Field::CgroupNode, "cgroup", &["kn"]),
    (Field::NodeParent, "kernfs_node", &["parent", "__parent"]),
    (Field::NodeName, "kernfs_node", &["name"]),
    // x86-64 names its registers. arm64 has an array, which starts with the argument and the result.
    (Field::RegistersArgument, "pt_regs", &["di", "regs"]),
    (Field::RegistersResult, "pt_regs", &["ax", "regs"]),
    (Field::RegistersReturn, "pt_regs", &["regs", "sp"]),
    (
        Field::RegistersSyscall,
        "pt_regs",
        &["orig_ax", "syscallno"],
    ),
];

/// Where arm64's link register, x30, is in that array.
const LINK_REGISTER_OFFSET: u32 = 30 * 8;

/// The calls that can return a device's descriptor. Only x86-64 has `open` and `creat`.
const OPEN_CALLS: [libc::c_long; 6] = {
    #[cfg(target_arch = "x86_64")]
    let [open, creat] = [libc::SYS_open, libc::SYS_creat];
    #[cfg(not(target_arch = "x86_64"))]
    let [open, creat] = [libc::SYS_openat; 2];
    [
        libc::SYS_openat,
        open,
        creat,
        libc::SYS_openat2,
        libc::SYS_open_by_handle_at,
        libc::SYS_pidfd_getfd,
    ]
};

pub fn for_kernel(btf: &Btf, pid_namespace: u32) -> Result<Settings, ProbeError> {
    let mut offsets = [0; Field::COUNT];
    for (field, structure, names) in MEMBERS {
        let mut candidates = btf.structures(structure);
        let offset = candidates.find_map(|one| names.iter().find_map(|name| btf.offset(one, name)));
        offsets[field as usize] = offset.ok_or(ProbeError::Member(structure, names[0]))?;
    }
    let returns_by_stack = cfg!(target_arch = "x86_64");
    if !returns_by_stack {
        offsets[Field::RegistersReturn as usize] += LINK_REGISTER_OFFSET;
    }
    let upid = btf.structures("upid").next();
    Ok(Settings {
        offsets,
        upid_size: upid.ok_or(ProbeError::Member("upid", "nr"))?.size(),
        returns_by_stack: returns_by_stack.into(),
        pid_namespace,
        open_calls: OPEN_CALLS.map(|call| call as u32),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_field_has_one_member() {
        for (index, (field, ..)) in super::MEMBERS.into_iter().enumerate() {
            assert_eq!(field as usize, index, "{field:?}");
        }
    }
}
