//! The records of a made-up fleet in October and November 2026, for the demo and for the test of a month's close.
//!
//! `deploy/rates.yaml` prices it. It has spot nodes, a MIG GPU, a DGX under Slurm and six cost centres.

use std::ops::Range;

use serde_json::{Value, json};

use crate::{Dice, Record};

/// Midnight in Berlin, and the hours from then until December.
const START: &str = "2026-09-30T22:00:00Z";
const HOURS: i64 = 61 * 24 + 1;
const H100: &str = "NVIDIA H100 80GB HBM3";

struct Workload {
    /// A namespace, or `chem`, which is a Slurm account.
    group: &'static str,
    name: &'static str,
    node: &'static str,
    gpus: Range<u32>,
    /// Of each GPU. A seventh is a MIG device.
    share: f64,
    /// The percentage of the GPU that it uses while it works, and its memory in GiB.
    load: Range<u64>,
    memory: u64,
    /// By the hour and the GPU: whether it works, or `None` if it holds nothing.
    state: fn(i64, u32) -> Option<bool>,
}

#[rustfmt::skip]
fn workloads() -> Vec<Workload> {
    let new = |group, name, node, gpus, share, load, memory, state| Workload { group, name, node, gpus, share, load, memory, state };
    vec![
        new("vision", "train-detector", "h100-a", 0..4, 1.0, 82..98, 71, |hour, _| (hour / 24 % 7 != 3 || hour % 24 < 6).then_some(true)),
        new("vision", "label-server", "h100-a", 4..5, 1.0, 4..22, 17, |_, _| Some(true)),
        new("ml-ads", "finetune", "h100-a", 5..7, 1.0, 70..95, 66, |hour, gpu| (hour > 900).then_some(gpu == 5)),
        new("vision", "notebook-7", "h100-a", 7..8, 1.0, 0..1, 0, |hour, _| (hour > 1090).then_some(false)),
        new("vision", "augment", "spot", 0..2, 1.0, 60..90, 48, |_, _| Some(true)),
        new("speech", "tts-train", "spot", 2..4, 1.0, 75..96, 62, |hour, _| (hour % 24 > 3).then_some(true)),
        new("speech", "asr-serve", "h100-b", 0..1, 1.0, 10..36, 30, |_, _| Some(true)),
        new("research", "sweep", "h100-b", 1..3, 1.0, 80..99, 74, |hour, _| Some((9..19).contains(&(hour % 24)))),
        new("index", "embed", "h100-b", 3..4, 1.0 / 7.0, 6..14, 8, |_, _| Some(true)),
        new("index", "rerank", "h100-b", 3..4, 1.0 / 7.0, 2..13, 7, |_, _| Some(true)),
        new("chem", "4711", "dgx-1", 0..3, 1.0, 88..99, 58, |hour, gpu| ((hour + 31 * i64::from(gpu)) % 120 < 96).then_some(true)),
        new("ci", "gpu-tests", "dgx-1", 3..4, 0.25, 20..99, 12, |hour, _| (7..21).contains(&(hour % 24)).then_some(true)),
        new("research", "eval", "dgx-1", 3..4, 0.5, 0..1, 9, |_, _| Some(false)),
    ]
}

fn merged(mut one: Value, other: Value) -> Value {
    let fields = other
        .as_object()
        .into_iter()
        .flatten()
        .filter(|it| !it.1.is_null());
    fields.for_each(|(key, value)| one[key] = value.clone());
    one
}

impl Workload {
    fn record(&self, gpu: &str, busy: f64) -> Value {
        let owner = match self.group {
            "chem" => {
                json!({"gpu.owner.kind": "slurm", "slurm.account": "chem", "slurm.job.id": self.name})
            }
            namespace => json!({
                "gpu.owner.kind": "pod", "k8s.namespace.name": namespace, "k8s.pod.name": self.name,
                "k8s.namespace.label.team": (namespace == "index").then_some("search"),
            }),
        };
        let is_mig = self.share < 0.2;
        let device = json!({"hw.id": format!("MIG-{}", self.name), "hw.parent": gpu, "gpu.mig.profile": "1g.10gb", "gpu.device.share": self.share});
        let figures = json!({
            "event.name": "gpu.workload.usage", "gpu.workload.allocated.time": 3600.0 * self.share, "gpu.workload.unmeasured.time": 0,
            "gpu.workload.busy.time": busy, "gpu.workload.memory.peak": if busy > 0.0 { self.memory << 30 } else { 0 }, "gpu.device.memory.limit": if is_mig { 10u64 << 30 } else { 80 << 30 },
        });
        merged(
            merged(figures, owner),
            if is_mig { device } else { Value::Null },
        )
    }
}

/// As the lines of `--stdout json`.
pub fn made_up_month() -> String {
    let (mut dice, mut lines, workloads) = (Dice::new(11), String::new(), workloads());
    let staying = [("h100-a", 8), ("h100-b", 4), ("dgx-1", 4)]
        .map(|(name, gpus)| (name.to_owned(), gpus, 0..HOURS));
    let spot = (0..9).map(|it| {
        (
            format!("spot-{it}"),
            4,
            it * 160 + 30..it * 160 + 70 + it * 7,
        )
    });
    for (number, (node, gpus, life)) in staying.into_iter().chain(spot).enumerate() {
        let mut sequence = 0;
        for (hour, gpu) in life
            .clone()
            .flat_map(|hour| (0..gpus).map(move |gpu| (hour, gpu)))
        {
            let [start, end] =
                [hour, hour + 1].map(|it| Record::rfc3339(Record::millis(START) + it * 3_600_000));
            let (id, mut records, mut free) = (format!("GPU-{node}-{gpu}"), Vec::new(), 3600.0);
            for workload in workloads
                .iter()
                .filter(|it| node.starts_with(it.node) && it.gpus.contains(&gpu))
            {
                if let Some(works) = (workload.state)(hour, gpu) {
                    records.push(workload.record(
                        &id,
                        if works {
                            36.0 * dice.roll(workload.load.clone()) as f64
                        } else {
                            0.0
                        },
                    ));
                    free -= 3600.0 * workload.share;
                }
            }
            records.push(json!({
                "event.name": "gpu.device.usage", "gpu.device.observed.time": 3600, "gpu.device.unallocated.time": free,
                "gpu.record.interval": 3600, "gpu.run.stop.owners": (hour + 1 == life.end).then_some(0),
            }));
            for record in records {
                sequence += 1;
                let common = json!({
                    "gpu.ledger.id": format!("00000000-0000-4000-8000-{number:012}"), "gpu.record.sequence": sequence,
                    "gpu.usage.start": start, "gpu.usage.end": end, "k8s.node.name": node, "hw.id": id,
                    "hw.model": if node == "dgx-1" { "NVIDIA A100-SXM4-80GB" } else { H100 },
                    "k8s.node.label.karpenter.sh/capacity-type": if node.starts_with("spot") { "spot" } else { "on-demand" },
                });
                lines += &format!("{}\n", merged(common, record));
            }
        }
    }
    lines
}
