//! Chooses the mode, and says what a fallback loses.

use super::namespace::PidNamespace;
use super::probes::{self, ProbeError, Probes};
use crate::model::TrackerMode::{self, Fexit, Kprobe, Procfs, Tracepoint};

const TRACEPOINT_LOSS: &str =
    "which adds a little time to every system call and misses opens through io_uring";
const PROCFS_LOSS: &str = "so jobs that end between two samples are unattributed";

#[derive(Debug, thiserror::Error)]
#[error("--tracker {} can't attach: {cause}. --tracker auto would fall back", .mode.name())]
pub struct TrackerError {
    mode: TrackerMode,
    cause: ProbeError,
}

/// The probes for this choice, or `None` for procfs.
pub fn attach(
    choice: Option<TrackerMode>,
    namespace: PidNamespace,
) -> Result<Option<Probes>, TrackerError> {
    let mode = match choice {
        None => return Ok(attach_best(namespace)),
        Some(Procfs) => return Ok(None),
        Some(mode) => mode,
    };
    if let (Fexit, Err(risk)) = (mode, probes::check_fexit_detaches()) {
        tracing::warn!("{risk}, or use --tracker kprobe");
    }
    attach_only(mode, namespace).map_err(|cause| TrackerError { mode, cause })
}

pub fn attach_only(
    mode: TrackerMode,
    namespace: PidNamespace,
) -> Result<Option<Probes>, ProbeError> {
    let mut refusals = Vec::new();
    let probes = Probes::attach(&[mode], namespace.inode, &mut refusals);
    refusals.pop().map_or(Ok(probes), Err)
}

fn attach_best(namespace: PidNamespace) -> Option<Probes> {
    let mut refusals = Vec::new();
    let modes: &[_] = match probes::check_fexit_detaches() {
        Ok(()) => &[Fexit, Kprobe, Tracepoint],
        Err(risk) => {
            refusals.push(risk);
            &[Kprobe, Tracepoint]
        }
    };
    let probes = Probes::attach(modes, namespace.inode, &mut refusals);
    match (&probes, &refusals[..]) {
        (_, []) => tracing::info!("tracking processes in fexit mode"),
        (Some(_), [fexit]) => {
            tracing::info!("tracking processes in kprobe mode. fexit can't attach: {fexit}");
        }
        (Some(_), [fexit, .., kprobe]) => tracing::info!(
            "tracking processes in tracepoint mode, {TRACEPOINT_LOSS}. fexit can't attach: {fexit}. \
             kprobe can't attach: {kprobe}"
        ),
        // The last refusal is that of the least demanding mode, and so the one to mend first.
        (None, [.., cause]) => tracing::warn!(
            "tracking processes in procfs mode, {PROCFS_LOSS}. The eBPF probes can't attach: {cause}"
        ),
    }
    probes
}

pub fn hidden_message(hidden: usize) -> String {
    format!(
        "the descriptors of {hidden} processes can't be read, so those that only hold a GPU open \
         may be missed; that takes root with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, and no \
         AppArmor or SELinux profile in the way"
    )
}
