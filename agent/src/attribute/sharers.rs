//! Where no process sample explains a device's time, those who were on it pay. That is always so
//! under MIG and for a vGPU.

use super::split;
use crate::model::{Attribution, DeviceKind, Evidence, Figure, GpuEngine, OwnerKey, Posting};

pub fn divide(evidence: &Evidence, engine: GpuEngine) -> Vec<Posting> {
    use Attribution::{Apportioned, Measured};
    let Evidence {
        with_context,
        visitors,
        openers,
        holders,
        ..
    } = evidence;
    // A job can come and go between two lists. Opening the device is a sign of work only in one that holds it.
    let unlisted = visitors
        .iter()
        .filter(|owner| !with_context.contains(owner));
    let sharers: Vec<OwnerKey> = with_context.iter().chain(unlisted).copied().collect();
    let (payers, attribution) = match &evidence.kind {
        // The driver measures a vGPU as a whole, which is one VM's.
        DeviceKind::Vgpu => (holders, Measured),
        // A compute instance has only a part of its GPU instance's figure.
        DeviceKind::Mig(mig) if mig.split && !sharers.is_empty() => (&sharers, Apportioned),
        // On a whole GPU, an idle window needs no guess.
        DeviceKind::Gpu if evidence.busy[engine] == 0 => return Vec::new(),
        _ if sharers.len() == 1 && !with_context.is_empty() && evidence.mps_clients.is_empty() => {
            (&sharers, Measured)
        }
        _ if !sharers.is_empty() => (&sharers, Apportioned),
        _ if evidence.busy[engine] == 0 => return Vec::new(),
        _ if openers.len() == 1 => (openers, Apportioned),
        _ if holders.len() == 1 => (holders, Apportioned),
        _ => return Vec::new(),
    };
    equal_parts(evidence, engine, evidence.busy[engine], payers, attribution)
}

pub fn equal_parts(
    evidence: &Evidence,
    engine: GpuEngine,
    total: u64,
    payers: &[OwnerKey],
    attribution: Attribution,
) -> Vec<Posting> {
    let posting = |(&owner, amount): (&OwnerKey, u64)| Posting {
        attribution,
        ..Posting::measured(evidence.device.account(owner), Figure::work(engine), amount)
    };
    payers
        .iter()
        .zip(split::equally(total, payers.len()))
        .map(posting)
        .collect()
}
