//! A device's identity, memory and sensors.

use std::ffi::c_char;

use nvml_wrapper_sys::bindings::{
    nvmlMemory_t, nvmlMemory_v2_t, nvmlPciInfo_t, nvmlTemperature_v1_t,
};

use super::pointers::{Out, field};
use super::session::{Handle, Session};
use super::{Answer, version_of};
use crate::card::Card;
use crate::code::*;
use crate::ring::{DECODER, ENCODER, SM};
use crate::{Context, MIB, Oddity};

exports! {
    fn nvmlDeviceGetIndex(session, device: Handle, index: Out<u32>) on device => {
        session.device(device)?;
        index.set(device.part().unwrap_or(device.gpu() as u32))
    }
    fn nvmlDeviceGetUUID(session, device: Handle, text: Out<c_char>, room: u32) on device => {
        let (card, mig) = session.device(device)?;
        text.set_text(room, mig.map_or(&card.gpu.uuid, |mig| &mig.uuid))
    }
    fn nvmlDeviceGetName(session, device: Handle, text: Out<c_char>, room: u32) on device => {
        let (card, mig) = session.device(device)?;
        match mig.filter(|_| !session.world.has(Oddity::NoProfileInName)) {
            Some(mig) => text.set_text(room, &format!("{} MIG {}", card.gpu.model, mig.profile)),
            None => text.set_text(room, &card.gpu.model),
        }
    }
    fn nvmlDeviceGetMinorNumber(session, device: Handle, minor: Out<u32>) on device => {
        minor.set(session.physical(device)?.gpu.minor)
    }
    fn nvmlDeviceGetPciInfo_v3(session, device: Handle, info: Out<nvmlPciInfo_t>) on device => {
        let bus = session.device(device)?.0.gpu.bus;
        info.set(nvmlPciInfo_t {
            busIdLegacy: field(&format!("0000:{bus:02X}:00.0")),
            domain: 0,
            bus: bus.into(),
            device: 0,
            pciDeviceId: 0x2330_10de,
            pciSubSystemId: 0x16c1_10de,
            busId: field(&format!("00000000:{bus:02X}:00.0")),
        })
    }
    fn nvmlDeviceGetMemoryInfo(session, device: Handle, info: Out<nvmlMemory_t>) on device => {
        let [total, reserved, used] = memory(session, device)?;
        info.set(nvmlMemory_t { total, free: total - reserved - used, used: reserved + used })
    }
    fn nvmlDeviceGetMemoryInfo_v2(session, device: Handle, info: Out<nvmlMemory_v2_t>) on device => {
        let version = version_of::<nvmlMemory_v2_t>(2);
        if info.get()?.version != version {
            return Err(ARGUMENT_VERSION_MISMATCH);
        }
        let [total, reserved, used] = memory(session, device)?;
        info.set(nvmlMemory_v2_t { version, total, reserved, free: total - reserved - used, used })
    }
    fn nvmlDeviceGetTotalEnergyConsumption(session, device: Handle, millijoules: Out<u64>) on device => {
        millijoules.set(session.physical(device)?.energy_counter(session.world.now))
    }
    fn nvmlDeviceGetPowerUsage(session, device: Handle, milliwatts: Out<u32>) on device => {
        milliwatts.set((session.physical(device)?.watts() * 1000.0) as u32)
    }
    fn nvmlDeviceGetPowerManagementLimit(session, device: Handle, milliwatts: Out<u32>) on device => {
        milliwatts.set((session.physical(device)?.gpu.busy_watts * 1000.0) as u32)
    }
    fn nvmlDeviceGetTemperature(session, device: Handle, _sensor: u32, degrees: Out<u32>) on device => {
        degrees.set(celsius(session.physical(device)?))
    }
    fn nvmlDeviceGetTemperatureV(session, device: Handle, info: Out<nvmlTemperature_v1_t>) on device => {
        let asked = info.get()?;
        if asked.version != version_of::<nvmlTemperature_v1_t>(1) {
            return Err(ARGUMENT_VERSION_MISMATCH);
        }
        let temperature = celsius(session.physical(device)?) as i32;
        info.set(nvmlTemperature_v1_t { temperature, ..asked })
    }
    fn nvmlDeviceGetClockInfo(session, device: Handle, clock: u32, megahertz: Out<u32>) on device => {
        session.physical(device)?;
        megahertz.set(clock_megahertz(clock)?)
    }
    fn nvmlDeviceGetMaxClockInfo(session, device: Handle, clock: u32, megahertz: Out<u32>) on device => {
        session.physical(device)?;
        megahertz.set(clock_megahertz(clock)?)
    }
    fn nvmlDeviceGetEncoderUtilization(session, device: Handle, percent: Out<u32>, period: Out<u32>) on device => {
        let card = session.undivided(device)?;
        period.set(card.gpu.tick_us as u32)?;
        percent.set((card.load(ENCODER) * 100.0) as u32)
    }
    fn nvmlDeviceGetDecoderUtilization(session, device: Handle, percent: Out<u32>, period: Out<u32>) on device => {
        let card = session.undivided(device)?;
        period.set(card.gpu.tick_us as u32)?;
        percent.set((card.load(DECODER) * 100.0) as u32)
    }
    fn nvmlDeviceGetTotalEccErrors(session, device: Handle, kind: u32, _counter: u32, count: Out<u64>) on device => {
        count.set(*session.physical(device)?.ecc.get(kind as usize).ok_or(INVALID_ARGUMENT)?)
    }
    fn nvmlDeviceGetPersistenceMode(session, device: Handle, enabled: Out<u32>) on device => {
        session.physical(device)?;
        enabled.set(1)
    }

    // Other monitors ask for these, and a missing symbol would cost them more than a refusal.
    fn nvmlDeviceGetFanSpeed(_, device: Handle, _percent: Out<u32>) on device => { Err(NOT_SUPPORTED) }
    fn nvmlDeviceGetBAR1MemoryInfo(_, device: Handle, _info: Out<u64>) on device => { Err(NOT_SUPPORTED) }
}

/// Total, reserved and used bytes. The compute instances of one GPU instance give the same figures.
fn memory(session: &Session, device: Handle) -> Answer<[u64; 3]> {
    let (card, mig) = session.device(device)?;
    let total = mig.map_or(card.gpu.memory_mib, |mig| mig.memory_mib) * MIB;
    let is_inside = |context: &&Context| {
        mig.is_none_or(|mig| context.mig.is_some_and(|(gi, _)| gi == mig.gpu_instance))
    };
    let used = card.contexts().filter(is_inside).filter_map(|c| c.memory);
    let reserved = mig.map_or(card.gpu.reserved_mib * MIB, |_| 0).min(total);
    Ok([total, reserved, used.sum::<u64>().min(total - reserved)])
}

fn celsius(card: &Card) -> u32 {
    35 + (card.load(SM) * 30.0) as u32
}

/// The graphics, SM, memory and video clocks.
fn clock_megahertz(clock: u32) -> Answer<u32> {
    let clocks = [1980, 1980, 2619, 1755];
    clocks.get(clock as usize).copied().ok_or(INVALID_ARGUMENT)
}
