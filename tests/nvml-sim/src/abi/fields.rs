//! The figures that are asked for by number, and the other counts of traffic and wear.

use std::mem::zeroed;

use nvml_wrapper_sys::bindings::*;

use super::Answer;
use super::pointers::Out;
use super::session::Handle;
use crate::card::Card;
use crate::code::*;
use crate::ring::SM;
use crate::{NVLINK_KIB, Oddity, PCIE_MIB, Throttle};

const DOUBLE: u32 = 0;
const UNSIGNED_INT: u32 = 1;
pub const UNSIGNED_LONG_LONG: u32 = 3;
const NVLINKS: u64 = 18;

exports! {
    fn nvmlDeviceGetFieldValues(session, device: Handle, count: i32, rows: Out<nvmlFieldValue_t>) on device => {
        session.physical(device)?;
        let (release, is_mistyped) = (session.world.release, session.world.has(Oddity::MistypedMemoryTemperature));
        let card = session.world.settled(device.gpu()).ok_or(INVALID_ARGUMENT)?;
        // SAFETY: the caller passed `count` rows.
        unsafe {
            answer_rows(&rows, count as usize, |row| match row.fieldId {
                82 if is_mistyped => field(card, release, row).map(|(_, value)| (DOUBLE, value)),
                _ => field(card, release, row),
            })
        }
    }
    fn nvmlDeviceGetPcieThroughput(session, device: Handle, direction: u32, kibibytes: Out<u32>) on device => {
        let mebibytes = PCIE_MIB.get(direction as usize).ok_or(INVALID_ARGUMENT)?;
        kibibytes.set((mebibytes * 1024.0 * session.physical(device)?.load(SM)) as u32)
    }
    fn nvmlDeviceGetGridLicensableFeatures_v4(session, device: Handle, all: Out<nvmlGridLicensableFeatures_t>) on device => {
        // SAFETY: the structure is all numbers, so zeros are valid.
        let mut answer: nvmlGridLicensableFeatures_t = unsafe { zeroed() };
        if let Some(licensed) = session.physical(device)?.gpu.licensed {
            (answer.isGridLicenseSupported, answer.licensableFeaturesCount) = (1, 1);
            let feature = &mut answer.gridLicensableFeatures[0];
            (feature.featureCode, feature.featureEnabled, feature.featureState) = (1, 1, licensed.into());
        }
        all.set(answer)
    }
}

/// Gives each row the type and the value that `answer` has for it, or its error.
///
/// # Safety
/// The caller of the export passed `count` rows.
pub unsafe fn answer_rows(
    rows: &Out<nvmlFieldValue_t>,
    count: usize,
    answer: impl Fn(&nvmlFieldValue_t) -> Answer<(u32, u64)>,
) -> Answer {
    for place in 0..count {
        // SAFETY: as the caller promises.
        let out = unsafe { rows.element(place) };
        let mut row = out.get()?;
        match answer(&row) {
            Ok((kind, value)) => {
                (row.nvmlReturn, row.valueType, row.value.ullVal) = (SUCCESS, kind, value)
            }
            Err(code) => row.nvmlReturn = code,
        }
        out.set(row)?;
    }
    Ok(())
}

/// A field's type and value, by its `NVML_FI_*` number.
fn field(card: &Card, release: (u32, u32), row: &nvmlFieldValue_t) -> Answer<(u32, u64)> {
    let (gpu, wear) = (&card.gpu, &card.wear);
    let small = |value: u32| Ok((UNSIGNED_INT, value.into()));
    let throttled = |reason: Throttle| Ok((UNSIGNED_LONG_LONG, card.throttled[reason as usize]));
    match row.fieldId {
        74 => throttled(Throttle::PowerCap),
        75 => throttled(Throttle::Thermal),
        76 => throttled(Throttle::SyncBoost),
        // Until NVIDIA renumbered them, these were settings of power smoothing.
        269..=271 if release < (580, 82) => small(90),
        269 => throttled(Throttle::Thermal),
        270 => throttled(Throttle::HardwareThermal),
        271 => throttled(Throttle::PowerBrake),
        82 if gpu.hbm => small(40 + (card.load(SM) * 30.0) as u32),
        82 => small(0),
        94 => small(wear.pcie_replays),
        138 | 139 if gpu.nvlink => {
            let all = NVLINK_KIB[row.fieldId as usize - 138] * card.active_seconds(None);
            let links = if row.scopeId == u32::MAX { 1 } else { NVLINKS };
            Ok((UNSIGNED_LONG_LONG, all as u64 / links))
        }
        142 if gpu.hbm => small(wear.correctable_remaps),
        143 if gpu.hbm => small(wear.uncorrectable_remaps),
        145 if gpu.hbm => small(wear.failed_remap.into()),
        _ => Err(NOT_SUPPORTED),
    }
}
