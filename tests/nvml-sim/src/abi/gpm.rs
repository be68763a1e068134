//! GPM: activity from the difference of two samples of continuous counters.

use nvml_wrapper_sys::bindings::{nvmlGpmMetric_t, nvmlGpmSupport_t};

use super::Answer;
use super::pointers::Out;
use super::session::{Handle, Session, allocate, place};
use crate::PCIE_MIB;
use crate::code::*;
use crate::journal::Micros;

const LEAST_APART: Micros = 100_000;
const MAX_METRICS: u32 = 210;

/// Empty until it has been taken.
#[derive(Clone, Copy, Default)]
pub struct GpmSample(Option<Reading>);

#[derive(Clone, Copy)]
struct Reading {
    of: (usize, Option<u32>),
    at: Micros,
    active_seconds: f64,
}

/// The start of `nvmlGpmMetricsGet_t`, whose array's length differs between headers.
#[repr(C)]
pub struct Request {
    version: u32,
    pub count: u32,
    pub samples: [usize; 2],
    metrics: [nvmlGpmMetric_t; 0],
}

exports! {
    fn nvmlGpmQueryDeviceSupport(session, device: Handle, support: Out<nvmlGpmSupport_t>) on device => {
        if support.get()?.version != 1 {
            return Err(ARGUMENT_VERSION_MISMATCH);
        }
        support.set(nvmlGpmSupport_t { version: 1, isSupportedDevice: session.device(device)?.0.gpu.gpm.into() })
    }
    fn nvmlGpmSampleAlloc(session, sample: Out<usize>) {
        sample.set(allocate(&mut session.gpm_samples, GpmSample::default()))
    }
    fn nvmlGpmSampleFree(session, sample: usize) {
        *place(&mut session.gpm_samples, sample)? = None;
        Ok(())
    }
    fn nvmlGpmSampleGet(session, device: Handle, sample: usize) on device => {
        take(session, device, None, sample)
    }
    fn nvmlGpmMigSampleGet(session, device: Handle, gpu_instance: u32, sample: usize) on device => {
        take(session, device, Some(gpu_instance), sample)
    }
    fn nvmlGpmMetricsGet(session, request: Out<Request>) {
        let asked = request.get()?;
        if asked.version != 1 {
            return Err(ARGUMENT_VERSION_MISMATCH);
        }
        let [first, second] = asked.samples.map(|sample| reading(session, sample));
        let (first, second) = (first?, second?);
        if first.of != second.of || second.at - first.at <= LEAST_APART || asked.count > MAX_METRICS {
            return Err(INVALID_ARGUMENT);
        }
        let active = (second.active_seconds - first.active_seconds) * 1e8 / (second.at - first.at) as f64;
        for index in 0..asked.count as usize {
            // SAFETY: the caller's struct ends in an array of at least `count` metrics.
            let out = unsafe { request.trailing::<nvmlGpmMetric_t>(index) };
            out.set(measured(out.get()?, active.min(100.0)))?;
        }
        Ok(())
    }
}

fn take(session: &mut Session, device: Handle, gpu_instance: Option<u32>, sample: usize) -> Answer {
    let gpu = &session.physical(device)?.gpu;
    if !gpu.gpm {
        return Err(NOT_SUPPORTED);
    }
    let exists = |id| gpu.mig_devices().iter().any(|mig| mig.gpu_instance == id);
    if !gpu_instance.is_none_or(exists) {
        return Err(INVALID_ARGUMENT);
    }
    let at = session.world.now;
    let card = session
        .world
        .settled(device.gpu())
        .ok_or(INVALID_ARGUMENT)?;
    let reading = Reading {
        of: (device.gpu(), gpu_instance),
        at,
        active_seconds: card.active_seconds(gpu_instance),
    };
    *place(&mut session.gpm_samples, sample)? = Some(GpmSample(Some(reading)));
    Ok(())
}

fn reading(session: &mut Session, sample: usize) -> Answer<Reading> {
    let sample = place(&mut session.gpm_samples, sample)?;
    sample.and_then(|sample| sample.0).ok_or(INVALID_ARGUMENT)
}

/// Engine activity is the truth. SM, tensor and DRAM activity are fixed parts of it, and PCIe traffic follows it.
fn measured(metric: nvmlGpmMetric_t, engine_percent: f64) -> nvmlGpmMetric_t {
    let (status, part) = match metric.metricId {
        1 => (SUCCESS, 1.0),
        2 => (SUCCESS, 0.8),
        5 => (SUCCESS, 0.5),
        10 => (SUCCESS, 0.3),
        20 => (SUCCESS, PCIE_MIB[0] / 100.0),
        21 => (SUCCESS, PCIE_MIB[1] / 100.0),
        _ => (NOT_SUPPORTED, 0.0),
    };
    nvmlGpmMetric_t {
        nvmlReturn: status,
        value: engine_percent * part,
        ..metric
    }
}
