//! Every metric: its name, unit, kind, meaning, and where a snapshot keeps it.

use std::time::Duration;

use super::metric::Kind::{Counter, Gauge, UpDownCounter};
use super::metric::Read::{Account, Agent, Device, Unresolved};
use super::metric::{Metric, OwnLabels};
use crate::model::{Info, Millijoules, Status, THROTTLE_REASONS, TrackerMode};

pub static METRICS: &[Metric] = &[
    Metric {
        name: "gpu.workload.busy.time",
        unit: "s",
        kind: Counter,
        help: "GPU-seconds used",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], seconds(row.busy))),
    },
    Metric {
        name: "gpu.workload.encoder.time",
        unit: "s",
        kind: Counter,
        help: "GPU-seconds on the video encoder, once above 0",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], seconds(row.encoder.time))),
    },
    Metric {
        name: "gpu.workload.decoder.time",
        unit: "s",
        kind: Counter,
        help: "GPU-seconds on the video decoder, once above 0",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], seconds(row.decoder.time))),
    },
    Metric {
        name: "gpu.workload.allocated.time",
        unit: "s",
        kind: Counter,
        help: "GPU-seconds held: the share, integrated",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], seconds(row.allocated))),
    },
    Metric {
        name: "gpu.workload.unmeasured.time",
        unit: "s",
        kind: Counter,
        help: "GPU-seconds held while use could not be measured",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], seconds(row.unmeasured))),
    },
    Metric {
        name: "gpu.workload.unrequested.time",
        unit: "s",
        kind: Counter,
        help: "Wall time spent in the state unrequested",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], seconds(row.unrequested))),
    },
    Metric {
        name: "gpu.workload.energy",
        unit: "J",
        kind: Counter,
        help: "The account's part of the GPU's energy",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], row.energy.map(Millijoules::joules))),
    },
    Metric {
        name: "gpu.workload.utilization",
        unit: "1",
        kind: Gauge,
        help: "Busy fraction of this device since the previous export",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], row.utilization)),
    },
    Metric {
        name: "gpu.workload.allocation",
        unit: "1",
        kind: Gauge,
        help: "Share of a physical GPU held now",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], row.allocation)),
    },
    Metric {
        name: "gpu.workload.memory.usage",
        unit: "By",
        kind: Gauge,
        help: "GPU memory in use",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], count(row.memory_used))),
    },
    Metric {
        name: "gpu.workload.memory.peak",
        unit: "By",
        kind: Gauge,
        help: "Most GPU memory in use over the last minute or export interval",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], count(row.memory_peak))),
    },
    Metric {
        name: "gpu.workload.memory.limit",
        unit: "By",
        kind: Gauge,
        help: "GPU memory that the owner may use",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], count(row.memory_limit))),
    },
    Metric {
        name: "gpu.workload.processes",
        unit: "{process}",
        kind: Gauge,
        help: "Processes with a context on the device, or holding a passed-through one open",
        own_labels: OwnLabels::None,
        read: Account(|row, emit| emit(&[], count(row.processes))),
    },
    Metric {
        name: "gpu.workload.info",
        unit: "",
        kind: Gauge,
        help: "1 for the account's current state, 0 for a former one",
        own_labels: OwnLabels::Info(&[
            "gpu.allocation.state",
            "gpu.attribution",
            "gpu.sharing",
            "gpu.resource.name",
        ]),
        read: Account(|row, emit| {
            if let Some(info) = &row.info {
                emit(&info_values(info), Some(1.0));
            }
            for info in &row.former_infos {
                emit(&info_values(info), Some(0.0));
            }
        }),
    },
    Metric {
        name: "gpu.workload.unresolved",
        unit: "{allocation}",
        kind: Gauge,
        help: "Claims and device IDs held that name no known GPU",
        own_labels: OwnLabels::None,
        read: Unresolved(|row, emit| emit(&[], count(row.count))),
    },
    Metric {
        name: "gpu.device.busy.time",
        unit: "s",
        kind: Counter,
        help: "GPU-seconds for which the device was busy",
        own_labels: OwnLabels::None,
        read: Device(|row, emit| emit(&[], seconds(row.busy))),
    },
    Metric {
        name: "gpu.device.encoder.time",
        unit: "s",
        kind: Counter,
        help: "GPU-seconds for which the device's video encoder was busy, once above 0",
        own_labels: OwnLabels::None,
        read: Device(|row, emit| emit(&[], seconds(row.encoder.time))),
    },
    Metric {
        name: "gpu.device.decoder.time",
        unit: "s",
        kind: Counter,
        help: "GPU-seconds for which the device's video decoder was busy, once above 0",
        own_labels: OwnLabels::None,
        read: Device(|row, emit| emit(&[], seconds(row.decoder.time))),
    },
    Metric {
        name: "gpu.device.allocation",
        unit: "1",
        kind: Gauge,
        help: "Share of a physical GPU that pods hold on the device",
        own_labels: OwnLabels::None,
        read: Device(|row, emit| emit(&[], row.allocation)),
    },
    Metric {
        name: "gpu.device.sm.activity",
        unit: "1",
        kind: Gauge,
        help: "Mean fraction of the device's SMs that had work, on Hopper and later",
        own_labels: OwnLabels::None,
        read: Device(|row, emit| emit(&[], row.intensity.sm)),
    },
    Metric {
        name: "gpu.device.throttled.time",
        unit: "s",
        kind: Counter,
        help: "Wall time for which the GPU's clocks were held down",
        own_labels: OwnLabels::By("gpu.throttle.reason"),
        read: Device(|row, emit| {
            for (reason, nanos) in THROTTLE_REASONS.into_iter().zip(row.sensors.throttled) {
                emit(&[reason], seconds(nanos.map(Duration::from_nanos)));
            }
        }),
    },
    Metric {
        name: "hw.gpu.utilization",
        unit: "1",
        kind: Gauge,
        help: "Busy fraction of the device since the previous export",
        own_labels: OwnLabels::Fixed("hw.gpu.task"),
        read: Device(|row, emit| emit(&["general"], row.utilization)),
    },
    Metric {
        name: "hw.gpu.memory.usage",
        unit: "By",
        kind: UpDownCounter,
        help: "The device's memory in use",
        own_labels: OwnLabels::None,
        read: Device(|row, emit| emit(&[], count(row.memory_used))),
    },
    Metric {
        name: "hw.gpu.memory.limit",
        unit: "By",
        kind: UpDownCounter,
        help: "The device's memory in all",
        own_labels: OwnLabels::None,
        read: Device(|row, emit| emit(&[], count(row.memory_limit))),
    },
    Metric {
        name: "hw.energy",
        unit: "J",
        kind: Counter,
        help: "Energy that the GPU has drawn",
        own_labels: OwnLabels::None,
        read: Device(|row, emit| emit(&[], row.energy.map(Millijoules::joules))),
    },
    Metric {
        name: "hw.power",
        unit: "W",
        kind: Gauge,
        help: "Power that the GPU draws",
        own_labels: OwnLabels::None,
        read: Device(|row, emit| emit(&[], row.sensors.power_watts)),
    },
    Metric {
        name: "hw.temperature",
        unit: "Cel",
        kind: Gauge,
        help: "The GPU's temperature",
        own_labels: OwnLabels::None,
        read: Device(|row, emit| emit(&[], row.sensors.celsius)),
    },
    Metric {
        name: "hw.errors",
        unit: "{error}",
        kind: Counter,
        help: "Corrected and uncorrected ECC errors, and XIDs",
        own_labels: OwnLabels::By("error.type"),
        read: Device(|row, emit| {
            emit(&["corrected"], count(row.sensors.corrected_errors));
            emit(&["uncorrected"], count(row.sensors.uncorrected_errors));
            emit(&["xid"], count(row.xids));
        }),
    },
    Metric {
        name: "hw.status",
        unit: "1",
        kind: UpDownCounter,
        help: "1 for the GPU's present state, ok or failed, and 0 for the other",
        own_labels: OwnLabels::By("hw.state"),
        read: Device(|row, emit| {
            for (name, state) in [("ok", Status::Ok), ("failed", Status::Failed)] {
                emit(&[name], row.status.map(|status| f64::from(status == state)));
            }
        }),
    },
    Metric {
        name: "gpuledger.source.up",
        unit: "",
        kind: Gauge,
        help: "Whether a source works",
        own_labels: OwnLabels::By("source"),
        read: Agent(|row, emit| {
            for &(source, up) in &row.sources {
                emit(&[source.name()], Some(f64::from(up)));
            }
        }),
    },
    Metric {
        name: "gpuledger.pause.age",
        unit: "s",
        kind: Gauge,
        help: "How long the driver has been let go for GPU Operator, or else 0",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], seconds(Some(row.pause_age)))),
    },
    Metric {
        name: "gpuledger.info",
        unit: "",
        kind: Gauge,
        help: "The agent's version and tracker mode",
        own_labels: OwnLabels::Info(&["version", "tracker"]),
        read: Agent(|row, emit| {
            let tracker = row.tracker.map_or("", TrackerMode::name);
            emit(&[env!("CARGO_PKG_VERSION"), tracker], Some(1.0));
        }),
    },
    Metric {
        name: "gpuledger.events.lost",
        unit: "{event}",
        kind: Counter,
        help: "Kernel events that the tracker missed",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], count(row.events_lost))),
    },
    Metric {
        name: "gpuledger.samples.rejected",
        unit: "{sample}",
        kind: Counter,
        help: "Readings from the driver that were dropped as garbage",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], count(row.samples_rejected))),
    },
    Metric {
        name: "gpuledger.exports.failed",
        unit: "{export}",
        kind: Counter,
        help: "Pushes and writes to stdout that failed",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], count(row.exports_failed))),
    },
    Metric {
        name: "gpuledger.caps.exceeded",
        unit: "{entry}",
        kind: Counter,
        help: "Entries that found a table or queue full",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], count(row.caps_exceeded))),
    },
    Metric {
        name: "gpuledger.records.undelivered",
        unit: "{record}",
        kind: Gauge,
        help: "Stored records that the collector has not acknowledged",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], count(row.undelivered.map(|it| it.count)))),
    },
    Metric {
        name: "gpuledger.records.undelivered.age",
        unit: "s",
        kind: Gauge,
        help: "How long ago the first of them ended",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], seconds(row.undelivered.map(|it| it.age)))),
    },
    Metric {
        name: "gpuledger.records.dropped",
        unit: "{record}",
        kind: Counter,
        help: "Records that the store gave up for want of room, or before they were delivered",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], count(row.records_dropped))),
    },
    Metric {
        name: "gpuledger.records.refused",
        unit: "{record}",
        kind: Counter,
        help: "Records that the collector refused for good",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], count(row.records_refused))),
    },
    Metric {
        name: "gpuledger.allocations.malformed",
        unit: "{allocation}",
        kind: Counter,
        help: "Device IDs and annotations that could not be read",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], count(row.allocations_malformed))),
    },
    Metric {
        name: "gpuledger.allocations.overlapping",
        unit: "{device}",
        kind: Counter,
        help: "Times that a device came to be held more than once over",
        own_labels: OwnLabels::None,
        read: Agent(|row, emit| emit(&[], count(row.allocations_overlapping))),
    },
];

fn seconds(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_secs_f64())
}

fn count(number: impl Into<Option<u64>>) -> Option<f64> {
    number.into().map(|number| number as f64)
}

fn info_values(info: &Info) -> [&str; 4] {
    [
        info.state.name(),
        info.attribution.name(),
        info.sharing.name(),
        info.resource.as_deref().unwrap_or_default(),
    ]
}
