//! Answers calls from a file that `gpuledger doctor --capture` wrote.
//!
//! A call gets its recorded answers in their order, each once its time has come, and until then the
//! previous one again. None is skipped, so a reader meets every ring that the recorder met. A call
//! that was never recorded is not supported.

use std::collections::HashMap;
use std::ffi::c_char;
use std::mem::zeroed;
use std::path::Path;
use std::time::{Duration, Instant};

use nvml_wrapper_sys::bindings::*;
use serde::Deserialize;
use serde_json::Value;

use super::Answer;
use super::fields::{UNSIGNED_LONG_LONG, answer_rows};
use super::gpm::Request;
use super::pointers::{Out, field};
use super::session::Handle;
use super::utilization::{VALUE_TYPE_UNSIGNED_INT, value};
use crate::code::*;

/// A reader is a little quicker or slower than the recorder was.
const EARLY: Duration = Duration::from_millis(50);
/// The argument of a GPM call that is about the whole GPU.
const WHOLE_GPU: u64 = u64::MAX;

/// One line of a capture.
#[derive(Deserialize)]
struct Exchange {
    at_us: u64,
    took_us: u64,
    function: String,
    device: Option<Device>,
    argument: u64,
    code: u32,
    reply: Value,
}

#[derive(Deserialize)]
struct Device {
    gpu: usize,
    slot: Option<u32>,
}

/// A function's name, the handle that it is given or 0, and the argument that selects its answer.
type Question = (String, usize, u64);

#[derive(Default)]
struct Answers {
    all: Vec<Exchange>,
    /// How many of them have been given.
    given: usize,
}

pub struct Replay {
    began: Instant,
    answers: HashMap<Question, Answers>,
    /// The GPU and GPU instance that each GPM sample was last taken of.
    gpm_samples: HashMap<u64, (usize, u64)>,
}

impl Replay {
    pub fn open(path: &Path) -> Answer<Replay> {
        let text = std::fs::read_to_string(path).map_err(|_| DRIVER_NOT_LOADED)?;
        let mut answers: HashMap<Question, Answers> = HashMap::new();
        // The first line is about the capture itself.
        for line in text.lines().skip(1) {
            let exchange: Exchange = serde_json::from_str(line).map_err(|_| UNKNOWN)?;
            let function = exchange.function.clone();
            let device = exchange
                .device
                .as_ref()
                .filter(|_| !function.starts_with("nvmlVgpu"));
            let handle = device.map_or(0, |it| Handle::new(it.gpu, it.slot).0);
            // These arguments select no answer.
            let argument =
                if function.contains("RunningProcesses") || function.ends_with("FieldValues") {
                    0
                } else {
                    exchange.argument
                };
            answers
                .entry((function, handle, argument))
                .or_default()
                .all
                .push(exchange);
        }
        Ok(Replay {
            began: Instant::now(),
            answers,
            gpm_samples: HashMap::new(),
        })
    }

    /// The recorded outcome and how long it took. `None` for a call that only makes or frees a handle.
    ///
    /// # Safety
    /// `words` are the arguments of the export `name`.
    pub unsafe fn answer(&mut self, name: &str, words: &[u64]) -> Option<(Answer, Duration)> {
        // SAFETY: as the caller promises.
        let question = unsafe { self.question(name, words) }?;
        if name == "nvmlDeviceGetGpuInstanceById" {
            let instance = Handle::new(Handle(question.1).gpu(), Some(words[1] as u32));
            // SAFETY: its third argument takes a handle.
            return Some((unsafe { out(words[2]) }.set(instance), Duration::ZERO));
        }
        let now = (self.began.elapsed() + EARLY).as_micros() as u64;
        let question = self.nearest(question);
        let Some(Answers { all, given }) = self.answers.get_mut(&question) else {
            return Some((Err(NOT_SUPPORTED), Duration::ZERO));
        };
        let is_due = all.get(*given).is_some_and(|next| next.at_us <= now);
        // An event is told once, where any other answer stands until the next.
        if !is_due && name == "nvmlEventSetWait_v2" {
            return Some((Err(TIMEOUT), Duration::ZERO));
        }
        *given = (*given + usize::from(is_due)).max(1);
        let exchange = &all[*given - 1];
        let answer = match exchange.code {
            // SAFETY: as the caller promises.
            SUCCESS => unsafe { write(name, words, exchange) },
            code => Err(code),
        };
        Some((answer, Duration::from_micros(exchange.took_us)))
    }

    /// For process samples after a stamp that the recorder never asked about, those after the
    /// latest earlier stamp stand in.
    fn nearest(&self, question: Question) -> Question {
        let (name, handle, after) = &question;
        let takes_stamp = name.contains("Process") || name.ends_with("VgpuUtilization");
        let is_earlier =
            |it: &&Question| takes_stamp && (&it.0, &it.1) == (name, handle) && it.2 <= *after;
        self.answers
            .keys()
            .filter(is_earlier)
            .max()
            .cloned()
            .unwrap_or(question)
    }

    /// # Safety
    /// `words` are the arguments of the export `name`.
    unsafe fn question(&mut self, name: &str, words: &[u64]) -> Option<Question> {
        let first = words.first().map_or(0, |&word| word as usize);
        let (handle, argument) = match name {
            "nvmlInit_v2" | "nvmlInitWithFlags" | "nvmlShutdown" | "nvmlEventSetCreate"
            | "nvmlEventSetFree" | "nvmlGpmSampleAlloc" | "nvmlGpmSampleFree" => return None,
            "nvmlSystemGetDriverVersion" | "nvmlDeviceGetCount_v2" | "nvmlEventSetWait_v2" => {
                (0, 0)
            }
            "nvmlDeviceGetHandleByIndex_v2" => (Handle::new(first, None).0, 0),
            "nvmlDeviceGetMigDeviceHandleByIndex" => {
                (Handle::new(Handle(first).gpu(), Some(words[1] as u32)).0, 0)
            }
            "nvmlGpuInstanceGetInfo" => (
                Handle::new(Handle(first).gpu(), None).0,
                Handle(first).part()?.into(),
            ),
            "nvmlDeviceGetSamples"
            | "nvmlDeviceGetTotalEccErrors"
            | "nvmlDeviceGetVgpuUtilization" => (first, words[1]),
            "nvmlDeviceGetProcessUtilization" => (first, words[3]),
            "nvmlDeviceGetProcessesUtilizationInfo" => {
                // SAFETY: its second argument is the request.
                let request = unsafe { out::<nvmlProcessesUtilizationInfo_v1_t>(words[1]) };
                (first, request.get().ok()?.lastSeenTimeStamp)
            }
            "nvmlGpmSampleGet" | "nvmlGpmMigSampleGet" => {
                let of = (
                    first,
                    if words.len() == 3 {
                        words[1]
                    } else {
                        WHOLE_GPU
                    },
                );
                self.gpm_samples.insert(*words.last()?, of);
                of
            }
            "nvmlGpmMetricsGet" => {
                // SAFETY: its argument is the request.
                let request = unsafe { out::<Request>(words[0]) }.get().ok()?;
                *self.gpm_samples.get(&(request.samples[1] as u64))?
            }
            _ if name.starts_with("nvmlVgpu") => (0, words[0]),
            _ => (first, 0),
        };
        Some((name.to_owned(), handle, argument))
    }
}

/// # Safety
/// `word` is a pointer to `T` that the caller of an export passed.
unsafe fn out<T>(word: u64) -> Out<T> {
    // SAFETY: as the caller promises.
    unsafe { Out::nested(std::ptr::with_exposed_provenance_mut(word as usize)) }
}

/// Puts a recorded reply where the export `name` puts its answer.
///
/// # Safety
/// `words` are the arguments of that export.
#[rustfmt::skip]
unsafe fn write(name: &str, words: &[u64], exchange: &Exchange) -> Answer {
    // A reply is an object with one field, which names its kind.
    let reply = exchange.reply.as_object().and_then(|it| it.values().next()).unwrap_or(&Value::Null);
    let wide = |value: &Value| value.as_u64().unwrap_or_default();
    let narrow = |value: &Value| wide(value) as u32;
    let (text, rows) = (reply.as_str().unwrap_or_default(), reply.as_array().into_iter().flatten());
    let last = words.last().copied().unwrap_or_default();
    // SAFETY: each arm uses its export's arguments as `nvml.h` declares them, and zeros are valid
    // for NVML's structures.
    unsafe {
        match name {
            "nvmlDeviceRegisterEvents" | "nvmlGpmSampleGet" | "nvmlGpmMigSampleGet" => Ok(()),
            "nvmlDeviceGetHandleByIndex_v2" | "nvmlDeviceGetMigDeviceHandleByIndex" => {
                out(last).set(exchange.device.as_ref().map(|it| Handle::new(it.gpu, it.slot)).ok_or(UNKNOWN)?)
            }
            "nvmlDeviceGetPciInfo_v3" => out(last).set(nvmlPciInfo_t { busId: field(text), ..zeroed() }),
            _ if reply.is_string() => out::<c_char>(words[words.len() - 2]).set_text(last as u32, text),
            "nvmlDeviceGetTotalEnergyConsumption" | "nvmlDeviceGetTotalEccErrors"
            | "nvmlVgpuInstanceGetFbUsage" | "nvmlVgpuTypeGetFramebufferSize" => out(last).set(wide(reply)),
            // The figure comes after the structure's version.
            "nvmlGpmQueryDeviceSupport" | "nvmlVgpuInstanceGetPlacementId" => out::<u32>(last).trailing(0).set(narrow(reply)),
            "nvmlDeviceGetMigMode" | "nvmlDeviceGetEncoderUtilization" | "nvmlDeviceGetDecoderUtilization" => {
                out(words[1]).set(narrow(reply)).and(out(words[2]).set(narrow(reply)))
            }
            // Earlier captures have only the first figure.
            "nvmlDeviceGetUtilizationRates" => out(last).set(nvmlUtilization_t { gpu: narrow(reply.get(0).unwrap_or(reply)), memory: narrow(&reply[1]) }),
            _ if reply.is_number() => out(last).set(narrow(reply)),
            "nvmlDeviceGetMemoryInfo" => out(last).set(nvmlMemory_t { total: wide(&reply[0]), used: wide(&reply[1]), free: 0 }),
            "nvmlDeviceGetMemoryInfo_v2" => out(last).set(nvmlMemory_v2_t { total: wide(&reply[0]), used: wide(&reply[1]), reserved: wide(&reply[2]), ..zeroed() }),
            "nvmlDeviceGetAttributes_v2" => out(last).set(nvmlDeviceAttributes_t {
                computeInstanceSliceCount: narrow(&reply[0]), gpuInstanceSliceCount: narrow(&reply[1]), memorySizeMB: wide(&reply[2]), ..zeroed()
            }),
            "nvmlGpuInstanceGetInfo" => out(last).set(nvmlGpuInstanceInfo_t {
                profileId: narrow(&reply[0]), placement: nvmlGpuInstancePlacement_t { start: narrow(&reply[1]), size: 0 }, ..zeroed()
            }),
            "nvmlEventSetWait_v2" => out(last).set(nvmlEventData_t {
                device: Handle::new(wide(&reply[0]) as usize, None).as_pointer(),
                eventType: wide(&reply[1]), eventData: wide(&reply[2]), gpuInstanceId: narrow(&reply[3]), ..zeroed()
            }),
            "nvmlDeviceGetActiveVgpus" | "nvmlDeviceGetSupportedVgpus" => out(last).fill(&out(words[1]), rows.map(narrow).collect()),
            "nvmlDeviceGetFieldValues" => answer_rows(&out(last), words[1] as usize, |asked| {
                let row = rows.clone().find(|row| row["id"] == asked.fieldId);
                row.map(|row| (UNSIGNED_LONG_LONG, wide(&row["value"]))).ok_or(NOT_SUPPORTED)
            }),
            "nvmlGpmMetricsGet" => (0..out::<Request>(last).get()?.count as usize).try_for_each(|place| {
                let (metric, percent) = (out::<Request>(last).trailing::<nvmlGpmMetric_t>(place), &reply[place]);
                let code = if percent.is_null() { NOT_SUPPORTED } else { SUCCESS };
                metric.set(nvmlGpmMetric_t { nvmlReturn: code, value: percent.as_f64().unwrap_or_default(), ..metric.get()? })
            }),
            "nvmlDeviceGetSamples" => {
                out(words[3]).set(VALUE_TYPE_UNSIGNED_INT)?;
                let tick = |row: &Value| nvmlSample_t { timeStamp: wide(&row["stamp"]), sampleValue: value(narrow(&row["percent"])) };
                out(last).fill(&out(words[4]), rows.map(tick).filter(|tick| tick.timeStamp > words[2] || words[2] == 0).collect())
            }
            "nvmlDeviceGetProcessUtilization" => out(words[1]).fill(&out(words[2]), rows.map(|row| nvmlProcessUtilizationSample_t {
                pid: narrow(&row["id"]), timeStamp: wide(&row["stamp"]), smUtil: narrow(&row["sm"]),
                memUtil: narrow(&row["memory"]), encUtil: narrow(&row["encoder"]), decUtil: narrow(&row["decoder"]),
            }).collect()),
            "nvmlDeviceGetProcessesUtilizationInfo" => {
                let array = out::<nvmlProcessesUtilizationInfo_v1_t>(last).get()?.procUtilArray;
                // The count comes after the structure's version.
                Out::nested(array).fill(&out::<u32>(last).trailing(0), rows.map(|row| nvmlProcessUtilizationInfo_v1_t {
                    pid: narrow(&row["id"]), timeStamp: wide(&row["stamp"]), smUtil: narrow(&row["sm"]),
                    memUtil: narrow(&row["memory"]), encUtil: narrow(&row["encoder"]), decUtil: narrow(&row["decoder"]), ..zeroed()
                }).collect())
            }
            "nvmlDeviceGetVgpuUtilization" => {
                out(words[2]).set(VALUE_TYPE_UNSIGNED_INT)?;
                out(last).fill(&out(words[3]), rows.map(|row| nvmlVgpuInstanceUtilizationSample_t {
                    vgpuInstance: narrow(&row["id"]), timeStamp: wide(&row["stamp"]), smUtil: value(narrow(&row["sm"])),
                    memUtil: value(narrow(&row["memory"])), encUtil: value(narrow(&row["encoder"])), decUtil: value(narrow(&row["decoder"])),
                }).collect())
            }
            _ if name.contains("RunningProcesses") => {
                let listed = rows.map(|row| [wide(&row["pid"]), wide(&row["memory"]), wide(&row["gpu_instance"]) | wide(&row["compute_instance"]) << 32]);
                // The argument is the size of the driver's rows in bytes.
                match exchange.argument {
                    32 => out(last).fill(&out(words[1]), listed.map(|[pid, memory, instances]| [pid, memory, instances, 0]).collect()),
                    _ => out(last).fill(&out(words[1]), listed.collect()),
                }
            }
            _ => Err(NOT_SUPPORTED),
        }
    }
}
