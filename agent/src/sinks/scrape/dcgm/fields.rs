//! The fields that dcgm-exporter has by default: their names, their units, and where a snapshot keeps them.

use super::names::DcgmNames;
use crate::model::GpuEngine::{self, Decoder, Encoder, Sm};
use crate::model::{DeviceRow, Millijoules};

pub struct Field {
    /// Both names follow `DCGM_FI_`. This one is empty for a field that came with 4.9.
    pub legacy: &'static str,
    /// Legacy units in one base unit.
    legacy_scale: f64,
    pub renamed: &'static str,
    pub help: &'static str,
    pub form: Form,
    /// In base units.
    pub read: fn(&DeviceRow) -> Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A fraction of the device, of which pods have parts by their time on this engine.
    Activity(GpuEngine),
    /// Bytes, of which pods have what they use.
    Memory,
    Gauge,
    Counter,
    /// A gauge whose labels repeat and explain its value.
    Xid,
}

impl Field {
    /// Its full name, and how many of its units make a base unit. `None` if `names` lack it.
    pub fn spelled(&self, names: DcgmNames) -> Option<(String, f64)> {
        let (name, scale) = match names {
            DcgmNames::Legacy => (self.legacy, self.legacy_scale),
            DcgmNames::V4_9 => (self.renamed, 1.0),
        };
        (!name.is_empty()).then(|| (format!("DCGM_FI_{name}"), scale))
    }
}

const PER_MIB: f64 = 1.0 / (1 << 20) as f64;
/// DCGM divides NVLink's KiB by 1,000, and calls that MB.
const PER_NVLINK_MB: f64 = 1.0 / 1_024_000.0;

#[rustfmt::skip]
pub static FIELDS: &[Field] = &[
    Field { legacy: "DEV_GPU_UTIL", legacy_scale: 100.0, renamed: "DEV_GPU_UTIL_RATIO",
        help: "GPU utilization", form: Form::Activity(Sm),
        // DCGM has none under MIG, where the instances' percentages would add up past 100.
        read: |row| row.utilization.filter(|_| row.device.mig().is_none()) },
    Field { legacy: "DEV_ENC_UTIL", legacy_scale: 100.0, renamed: "DEV_ENC_UTIL_RATIO",
        help: "Encoder utilization", form: Form::Activity(Encoder),
        read: |row| row.encoder.utilization },
    Field { legacy: "DEV_DEC_UTIL", legacy_scale: 100.0, renamed: "DEV_DEC_UTIL_RATIO",
        help: "Decoder utilization", form: Form::Activity(Decoder),
        read: |row| row.decoder.utilization },
    Field { legacy: "DEV_MEM_COPY_UTIL", legacy_scale: 100.0, renamed: "DEV_MEMORY_UTIL_RATIO",
        help: "Part of the time in which memory is read or written", form: Form::Gauge,
        read: |row| Some(f64::from(row.sensors.extras.memory_percent?) / 100.0) },

    Field { legacy: "DEV_FB_USED", legacy_scale: PER_MIB, renamed: "DEV_FB_USED_BYTES",
        help: "Frame buffer memory in use", form: Form::Memory,
        read: |row| Some(row.memory_used? as f64) },
    Field { legacy: "DEV_FB_FREE", legacy_scale: PER_MIB, renamed: "DEV_FB_FREE_BYTES",
        help: "Frame buffer memory that is neither in use nor reserved", form: Form::Gauge,
        read: |row| {
            let taken = row.memory_used? + row.device.memory_reserved.unwrap_or(0);
            Some(row.memory_limit?.saturating_sub(taken) as f64)
        } },
    Field { legacy: "DEV_FB_RESERVED", legacy_scale: PER_MIB, renamed: "DEV_FB_RESERVED_BYTES",
        help: "Frame buffer memory that the driver keeps for itself", form: Form::Gauge,
        read: |row| Some(row.memory_limit.and(row.device.memory_reserved)? as f64) },
    Field { legacy: "", legacy_scale: PER_MIB, renamed: "DEV_FB_CAPACITY_BYTES",
        help: "Frame buffer memory in all", form: Form::Gauge,
        read: |row| Some(row.memory_limit? as f64) },

    Field { legacy: "DEV_GPU_TEMP", legacy_scale: 1.0, renamed: "DEV_GPU_TEMP_CELSIUS",
        help: "GPU temperature", form: Form::Gauge,
        read: |row| row.sensors.celsius },
    Field { legacy: "DEV_MEMORY_TEMP", legacy_scale: 1.0, renamed: "DEV_MEMORY_TEMP_CELSIUS",
        help: "Memory temperature", form: Form::Gauge,
        read: |row| row.sensors.extras.memory_celsius.map(f64::from) },
    Field { legacy: "DEV_POWER_USAGE", legacy_scale: 1.0, renamed: "DEV_BOARD_POWER_WATTS",
        help: "Power draw", form: Form::Gauge,
        read: |row| row.sensors.power_watts },
    Field { legacy: "DEV_TOTAL_ENERGY_CONSUMPTION", legacy_scale: 1e3, renamed: "DEV_GPU_ENERGY_JOULES_TOTAL",
        help: "Energy drawn since the agent started", form: Form::Counter,
        read: |row| row.energy.map(Millijoules::joules) },
    Field { legacy: "DEV_SM_CLOCK", legacy_scale: 1e-6, renamed: "DEV_SM_CLOCK_HERTZ",
        help: "SM clock frequency", form: Form::Gauge,
        read: |row| Some(f64::from(row.sensors.extras.sm_megahertz?) * 1e6) },
    Field { legacy: "DEV_MEM_CLOCK", legacy_scale: 1e-6, renamed: "DEV_MEMORY_CLOCK_HERTZ",
        help: "Memory clock frequency", form: Form::Gauge,
        read: |row| Some(f64::from(row.sensors.extras.memory_megahertz?) * 1e6) },

    Field { legacy: "DEV_XID_ERRORS", legacy_scale: 1.0, renamed: "DEV_XID_ERROR",
        help: "The latest XID since the agent started, or 0", form: Form::Xid,
        read: |row| row.xids.map(|_| row.last_xid.unwrap_or(0) as f64) },
    Field { legacy: "DEV_PCIE_REPLAY_COUNTER", legacy_scale: 1.0, renamed: "DEV_PCIE_REPLAY_TOTAL",
        help: "PCIe packets that had to be sent again", form: Form::Counter,
        read: |row| row.sensors.extras.pcie_replays.map(f64::from) },
    Field { legacy: "DEV_CORRECTABLE_REMAPPED_ROWS", legacy_scale: 1.0, renamed: "DEV_ROW_REMAP_CORRECTABLE_TOTAL",
        help: "Rows of memory replaced after correctable errors", form: Form::Counter,
        read: |row| row.sensors.extras.correctable_remaps.map(f64::from) },
    Field { legacy: "DEV_UNCORRECTABLE_REMAPPED_ROWS", legacy_scale: 1.0, renamed: "DEV_ROW_REMAP_UNCORRECTABLE_TOTAL",
        help: "Rows of memory replaced after uncorrectable errors", form: Form::Counter,
        read: |row| row.sensors.extras.uncorrectable_remaps.map(f64::from) },
    Field { legacy: "DEV_ROW_REMAP_FAILURE", legacy_scale: 1.0, renamed: "DEV_ROW_REMAP_FAILED",
        help: "1 if a row of memory could not be replaced", form: Form::Gauge,
        read: |row| row.sensors.extras.has_failed_remap.map(f64::from) },
    Field { legacy: "DEV_VGPU_LICENSE_STATUS", legacy_scale: 1.0, renamed: "DEV_VGPU_LICENSE_STATUS",
        help: "1 if the vGPU software has its licence", form: Form::Gauge,
        read: |row| row.sensors.extras.is_licensed.map(f64::from) },

    // A rate, though dcgm-exporter has long declared it a counter.
    Field { legacy: "DEV_NVLINK_BANDWIDTH_TOTAL", legacy_scale: PER_NVLINK_MB, renamed: "DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND",
        help: "Rate of data over all NVLinks, both ways", form: Form::Gauge,
        read: |row| row.sensors.extras.nvlink_traffic },
    Field { legacy: "PROF_PCIE_TX_BYTES", legacy_scale: 1.0, renamed: "PROF_PCIE_TX_BYTES",
        help: "Bytes sent over PCIe each second", form: Form::Gauge,
        read: |row| row.sensors.extras.pcie_sent },
    Field { legacy: "PROF_PCIE_RX_BYTES", legacy_scale: 1.0, renamed: "PROF_PCIE_RX_BYTES",
        help: "Bytes received over PCIe each second", form: Form::Gauge,
        read: |row| row.sensors.extras.pcie_received },

    Field { legacy: "PROF_GR_ENGINE_ACTIVE", legacy_scale: 1.0, renamed: "PROF_GR_ENGINE_UTIL_RATIO",
        help: "Fraction of time that the graphics engine is active", form: Form::Activity(Sm),
        read: |row| row.intensity.engine.or(row.utilization) },
    Field { legacy: "PROF_PIPE_TENSOR_ACTIVE", legacy_scale: 1.0, renamed: "PROF_TENSOR_UTIL_RATIO",
        help: "Fraction of cycles that the tensor pipe is active", form: Form::Activity(Sm),
        read: |row| row.intensity.tensor },
    Field { legacy: "PROF_DRAM_ACTIVE", legacy_scale: 1.0, renamed: "PROF_DRAM_UTIL_RATIO",
        help: "Fraction of the memory's bandwidth in use", form: Form::Activity(Sm),
        read: |row| row.intensity.dram },
];
