//! The driver's own library: nvml-wrapper, and raw calls where that lacks one or loses a field.
//!
//! Each `unsafe` block rests on the same two facts. The symbol has the signature that `nvml.h`
//! gives it, which the bindings repeat. And a handle is only ever one that this NVML returned; it
//! is never shut down, and answers a stale handle with an error.

#![expect(unsafe_code, reason = "these are the raw NVML calls")]

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char, c_uint};
use std::mem::zeroed;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, PcieUtilCounter, TemperatureSensor,
};
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::*;

use super::call::{
    Answer, Average, Call, Function, GPM_METRICS, Handle, Listed, Nvml, Reply, Tick, WHOLE_GPU,
    XID_EVENT,
};
use super::fields::{FieldId, FieldValue};
use super::rows::{fill, number, percent, rows, version_word};

/// Far above the GPU instances of 64 GPUs. Only a driver that makes up IDs could reach it.
const MAX_GPM_SUBJECTS: usize = 4096;

/// The function `$name`, or an early return if the library lacks it.
macro_rules! symbol {
    ($library:expr, $name:ident) => {
        *$library
            .nvml
            .lib()
            .$name
            .as_ref()
            .map_err(|_| NvmlError::FunctionNotFound)?
    };
}

pub struct Library {
    /// Exiting lets go of the driver. A shutdown could hang, and would void other threads' handles.
    nvml: &'static nvml_wrapper::Nvml,
    /// Never locked across a call that enters the driver for a GPU, as that may hang.
    pointers: Mutex<Pointers>,
}

/// What NVML has handed out. None of it is ever freed.
#[derive(Default)]
struct Pointers {
    devices: BTreeMap<Handle, nvmlDevice_t>,
    /// The older and the newer sample, by GPU and the call's argument.
    gpm: BTreeMap<(Handle, u64), [nvmlGpmSample_t; 2]>,
    events: Option<nvmlEventSet_t>,
}

// SAFETY: NVML is thread-safe, and ties none of these to a thread.
unsafe impl Send for Pointers {}

impl Library {
    pub fn load(path: &OsStr) -> Answer<Library> {
        let nvml = nvml_wrapper::Nvml::builder().lib_path(path).init()?;
        Ok(Library {
            nvml: Box::leak(Box::new(nvml)),
            pointers: Mutex::default(),
        })
    }

    fn pointers(&self) -> MutexGuard<'_, Pointers> {
        self.pointers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn device(&self, handle: Handle) -> Answer<Device<'static>> {
        let raw = *self
            .pointers()
            .devices
            .get(&handle)
            .ok_or(NvmlError::InvalidArg)?;
        // SAFETY: this NVML returned the handle.
        Ok(unsafe { Device::new(raw, self.nvml) })
    }

    fn open(&self, handle: Handle) -> Answer<()> {
        let keep = |device: Device| {
            // SAFETY: the handle is used only with the NVML that returned it.
            self.pointers()
                .devices
                .insert(handle, unsafe { device.handle() });
        };
        match handle.slot {
            None => self.nvml.device_by_index(handle.gpu).map(keep),
            Some(slot) => self
                .device(Handle {
                    slot: None,
                    ..handle
                })?
                .mig_device_by_index(slot)
                .map(keep),
        }
    }

    fn ask_device(&self, call: Call, handle: Handle) -> Answer<Reply> {
        use Function::*;
        let device = self.device(handle)?;
        // SAFETY: the handle is used only with the NVML that returned it.
        let raw = unsafe { device.handle() };
        let (argument, id) = (call.argument, call.argument as c_uint);
        let whole = |number: u32| Reply::Number(number.into());
        Ok(match call.function {
            Uuid => device.uuid()?.into(),
            Name => device.name()?.into(),
            Minor => whole(device.minor_number()?),
            PciAddress => device.pci_info()?.bus_id.into(),
            MemoryV1 => {
                let memory = value(symbol!(self, nvmlDeviceGetMemoryInfo), raw)?;
                vec![memory.total, memory.used].into()
            }
            MemoryV2 => device
                .memory_info()
                .map(|it| vec![it.total, it.used, it.reserved])?
                .into(),
            Millijoules => device.total_energy_consumption()?.into(),
            Milliwatts => whole(device.power_usage()?),
            Celsius => whole(device.temperature(TemperatureSensor::Gpu)?),
            Megahertz => whole(device.clock_info(Clock::try_from(id)?)?),
            PcieRate => whole(device.pcie_throughput(PcieUtilCounter::try_from(id)?)?),
            FieldValues => self.field_values(raw, argument)?.into(),
            Licences => {
                let all = value(symbol!(self, nvmlDeviceGetGridLicensableFeatures_v4), raw)?;
                let count = match all.isGridLicenseSupported {
                    0 => 0,
                    _ => all.licensableFeaturesCount as usize,
                };
                let features = all.gridLicensableFeatures.iter().take(count);
                Reply::Numbers(features.map(|it| it.featureState.into()).collect())
            }
            EccErrors => device
                .total_ecc_errors(MemoryError::try_from(id)?, EccCounter::Volatile)?
                .into(),
            Rates => {
                let rates = device.utilization_rates()?;
                Reply::Numbers(vec![rates.gpu.into(), rates.memory.into()])
            }
            EncoderRate => whole(device.encoder_utilization()?.utilization),
            DecoderRate => whole(device.decoder_utilization()?.utilization),
            Ticks => self.ticks(raw, id)?.into(),
            ProcessAverages => self.process_averages(raw, argument)?.into(),
            NewerProcessAverages => self.newer_process_averages(raw, argument)?.into(),
            VgpuAverages => self.vgpu_averages(raw, argument)?.into(),
            ComputeListV2 => list(
                symbol!(self, nvmlDeviceGetComputeRunningProcesses_v2),
                raw,
                argument,
            )?,
            ComputeListV3 => list(
                symbol!(self, nvmlDeviceGetComputeRunningProcesses_v3),
                raw,
                argument,
            )?,
            GraphicsListV2 => list(
                symbol!(self, nvmlDeviceGetGraphicsRunningProcesses_v2),
                raw,
                argument,
            )?,
            GraphicsListV3 => list(
                symbol!(self, nvmlDeviceGetGraphicsRunningProcesses_v3),
                raw,
                argument,
            )?,
            MpsListV2 => list(
                symbol!(self, nvmlDeviceGetMPSComputeRunningProcesses_v2),
                raw,
                argument,
            )?,
            MpsListV3 => list(
                symbol!(self, nvmlDeviceGetMPSComputeRunningProcesses_v3),
                raw,
                argument,
            )?,
            MigMode => whole(device.mig_mode()?.current),
            MigSlots => whole(device.mig_device_count()?),
            GpuInstance => whole(value(symbol!(self, nvmlDeviceGetGpuInstanceId), raw)?),
            ComputeInstance => whole(value(symbol!(self, nvmlDeviceGetComputeInstanceId), raw)?),
            MigSize => {
                let size = device.attributes()?;
                let slices = [
                    size.compute_instance_slice_count,
                    size.gpu_instance_slice_count,
                ];
                vec![slices[0].into(), slices[1].into(), size.memory_size_mb].into()
            }
            Placement => {
                let mut instance = ptr::null_mut();
                // SAFETY: the call writes one handle.
                nvml_try(unsafe {
                    symbol!(self, nvmlDeviceGetGpuInstanceById)(raw, id, &mut instance)
                })?;
                let info = value(symbol!(self, nvmlGpuInstanceGetInfo), instance)?;
                vec![u64::from(info.profileId), info.placement.start.into()].into()
            }
            HasGpm => whole(device.gpm_support()?.into()),
            GpmSample | GpmMigSample => self.take_gpm_sample(call, handle, raw)?.into(),
            GpmActivity => self.gpm_activity(handle, argument)?.into(),
            WatchXids => {
                let (register, set) = (symbol!(self, nvmlDeviceRegisterEvents), self.event_set()?);
                // SAFETY: the call takes only handles.
                nvml_try(unsafe { register(raw, XID_EVENT, set) })?.into()
            }
            VirtualizationMode => {
                whole(value(symbol!(self, nvmlDeviceGetVirtualizationMode), raw)?)
            }
            ActiveVgpus => numbers(symbol!(self, nvmlDeviceGetActiveVgpus), raw)?,
            VgpuTypes => numbers(symbol!(self, nvmlDeviceGetSupportedVgpus), raw)?,
            VgpuTypeMemory => value(symbol!(self, nvmlVgpuTypeGetFramebufferSize), id)?.into(),
            VgpuMdev => uuid(symbol!(self, nvmlVgpuInstanceGetMdevUUID), id)?,
            VgpuUuid => uuid(symbol!(self, nvmlVgpuInstanceGetUUID), id)?,
            VgpuType => whole(value(symbol!(self, nvmlVgpuInstanceGetType), id)?),
            VgpuGpuInstance => whole(value(symbol!(self, nvmlVgpuInstanceGetGpuInstanceId), id)?),
            VgpuMemory => value(symbol!(self, nvmlVgpuInstanceGetFbUsage), id)?.into(),
            VgpuPlacement => {
                let version = version_word::<nvmlVgpuPlacementId_t>(1);
                let mut request = nvmlVgpuPlacementId_t {
                    version,
                    placementId: 0,
                };
                // SAFETY: the call writes the one structure.
                nvml_try(unsafe {
                    symbol!(self, nvmlVgpuInstanceGetPlacementId)(id, &mut request)
                })?;
                whole(request.placementId)
            }
            DriverVersion | Count | NextEvent | OpenGpu | OpenMig => {
                return Err(NvmlError::InvalidArg);
            }
        })
    }

    /// nvml-wrapper's call can't name a link, and renumbers some fields.
    fn field_values(&self, device: nvmlDevice_t, set: u64) -> Answer<Vec<FieldValue>> {
        let get = symbol!(self, nvmlDeviceGetFieldValues);
        let blank = |field: FieldId| nvmlFieldValue_t {
            fieldId: field as u32,
            scopeId: field.scope(),
            // SAFETY: a row is all numbers, so zeros are valid.
            ..unsafe { zeroed() }
        };
        let mut rows: Vec<_> = FieldId::all_in(set).map(blank).collect();
        // SAFETY: the call writes only the rows that it is given.
        nvml_try(unsafe { get(device, rows.len() as i32, rows.as_mut_ptr()) })?;
        let answered = |row: nvmlFieldValue_t| {
            nvml_try(row.nvmlReturn).ok()?;
            // R545 calls this one a double, and writes an integer.
            let value_type = match row.fieldId == FieldId::MemoryCelsius as u32 {
                true => nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT,
                false => row.valueType,
            };
            Some(FieldValue {
                id: row.fieldId,
                value: number(row.value, value_type),
            })
        };
        Ok(rows.into_iter().filter_map(answered).collect())
    }

    fn ticks(&self, device: nvmlDevice_t, kind: c_uint) -> Answer<Vec<Tick>> {
        let get = symbol!(self, nvmlDeviceGetSamples);
        let mut value_type = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
        let told = &raw mut value_type;
        // SAFETY: a row is all numbers, so zeros are valid; the call writes at most `count` rows.
        let rows = rows(unsafe { zeroed() }, |buffer, count| unsafe {
            get(device, kind, 0, told, count, buffer)
        })?;
        let tick = |row: nvmlSample_t| Tick {
            stamp: row.timeStamp,
            percent: percent(row.sampleValue, value_type),
        };
        Ok(rows.map(tick).collect())
    }

    fn process_averages(&self, device: nvmlDevice_t, after: u64) -> Answer<Vec<Average>> {
        let get = symbol!(self, nvmlDeviceGetProcessUtilization);
        // SAFETY: a row is all numbers, so zeros are valid; the call writes at most `count` rows.
        let rows = rows(unsafe { zeroed() }, |buffer, count| unsafe {
            get(device, buffer, count, after)
        })?;
        let average = |row: nvmlProcessUtilizationSample_t| Average {
            id: row.pid,
            stamp: row.timeStamp,
            sm: row.smUtil,
            memory: row.memUtil,
            encoder: row.encUtil,
            decoder: row.decUtil,
        };
        Ok(rows.map(average).collect())
    }

    fn newer_process_averages(&self, device: nvmlDevice_t, after: u64) -> Answer<Vec<Average>> {
        let get = symbol!(self, nvmlDeviceGetProcessesUtilizationInfo);
        // SAFETY: a row is all numbers, so zeros are valid.
        let rows = rows(unsafe { zeroed() }, |buffer, count| {
            let mut request = nvmlProcessesUtilizationInfo_v1_t {
                version: version_word::<nvmlProcessesUtilizationInfo_v1_t>(1),
                processSamplesCount: *count,
                lastSeenTimeStamp: after,
                procUtilArray: buffer,
            };
            // SAFETY: the call writes at most `processSamplesCount` rows.
            let code = unsafe { get(device, &mut request) };
            *count = request.processSamplesCount;
            code
        })?;
        let average = |row: nvmlProcessUtilizationInfo_v1_t| Average {
            id: row.pid,
            stamp: row.timeStamp,
            sm: row.smUtil,
            memory: row.memUtil,
            encoder: row.encUtil,
            decoder: row.decUtil,
        };
        Ok(rows.map(average).collect())
    }

    fn vgpu_averages(&self, device: nvmlDevice_t, after: u64) -> Answer<Vec<Average>> {
        let get = symbol!(self, nvmlDeviceGetVgpuUtilization);
        let mut value_type = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
        let told = &raw mut value_type;
        // SAFETY: a row is all numbers, so zeros are valid; the call writes at most `count` rows.
        let rows = rows(unsafe { zeroed() }, |buffer, count| unsafe {
            get(device, after, told, count, buffer)
        })?;
        let average = |row: nvmlVgpuInstanceUtilizationSample_t| Average {
            id: row.vgpuInstance,
            stamp: row.timeStamp,
            sm: percent(row.smUtil, value_type),
            memory: percent(row.memUtil, value_type),
            encoder: percent(row.encUtil, value_type),
            decoder: percent(row.decUtil, value_type),
        };
        Ok(rows.map(average).collect())
    }

    fn gpm_samples(&self, subject: (Handle, u64)) -> Answer<[nvmlGpmSample_t; 2]> {
        let (known, count) = {
            let pointers = self.pointers();
            (pointers.gpm.get(&subject).copied(), pointers.gpm.len())
        };
        if let Some(samples) = known {
            return Ok(samples);
        } else if count >= MAX_GPM_SUBJECTS {
            return Err(NvmlError::InsufficientMemory);
        }
        let mut samples = [ptr::null_mut(); 2];
        for sample in &mut samples {
            // SAFETY: the call writes one handle.
            nvml_try(unsafe { symbol!(self, nvmlGpmSampleAlloc)(sample) })?;
        }
        self.pointers().gpm.insert(subject, samples);
        Ok(samples)
    }

    fn take_gpm_sample(&self, call: Call, handle: Handle, device: nvmlDevice_t) -> Answer<()> {
        let subject = (handle, call.argument);
        let [older, newer] = self.gpm_samples(subject)?;
        // SAFETY: both calls fill a sample that NVML allocated, and one thread at a time reads a GPU.
        nvml_try(unsafe {
            match call.function {
                Function::GpmSample => symbol!(self, nvmlGpmSampleGet)(device, older),
                _ => symbol!(self, nvmlGpmMigSampleGet)(device, call.argument as c_uint, older),
            }
        })?;
        self.pointers().gpm.insert(subject, [newer, older]);
        Ok(())
    }

    fn gpm_activity(&self, handle: Handle, argument: u64) -> Answer<Vec<Option<f64>>> {
        let get = symbol!(self, nvmlGpmMetricsGet);
        // SAFETY: the structure has only numbers and pointers, for which zeros are valid.
        let mut request: nvmlGpmMetricsGet_t = unsafe { zeroed() };
        let count = GPM_METRICS.len() - if argument == WHOLE_GPU { 0 } else { 2 };
        (request.version, request.numMetrics) = (NVML_GPM_METRICS_GET_VERSION, count as c_uint);
        [request.sample1, request.sample2] = self.gpm_samples((handle, argument))?;
        for (metric, id) in request.metrics[..count].iter_mut().zip(GPM_METRICS) {
            metric.metricId = id;
        }
        // SAFETY: NVML allocated both samples, and the call writes `numMetrics` of the metrics.
        nvml_try(unsafe { get(&mut request) })?;
        let value =
            |metric: &nvmlGpmMetric_t| nvml_try(metric.nvmlReturn).ok().map(|()| metric.value);
        Ok(request.metrics[..count].iter().map(value).collect())
    }

    /// nvml-wrapper's set drops an event's instance, and is freed when one GPU can't join it.
    fn event_set(&self) -> Answer<nvmlEventSet_t> {
        if let Some(set) = self.pointers().events {
            return Ok(set);
        }
        let mut set = ptr::null_mut();
        // SAFETY: the call writes one handle.
        nvml_try(unsafe { symbol!(self, nvmlEventSetCreate)(&mut set) })?;
        Ok(*self.pointers().events.get_or_insert(set))
    }

    fn next_event(&self) -> Answer<Vec<u64>> {
        let (wait, set) = (symbol!(self, nvmlEventSetWait_v2), self.event_set()?);
        // SAFETY: the call writes one structure, of numbers and a pointer, for which zeros are valid.
        let event = unsafe {
            let mut event: nvmlEventData_t = zeroed();
            nvml_try(wait(set, &mut event, 0))?;
            event
        };
        let pointers = self.pointers();
        let origin = pointers
            .devices
            .iter()
            .find(|(_, raw)| **raw == event.device);
        let gpu = origin.map_or(u64::MAX, |(handle, _)| handle.gpu.into());
        Ok(vec![
            gpu,
            event.eventType,
            event.eventData,
            event.gpuInstanceId.into(),
        ])
    }
}

impl Nvml for Library {
    fn ask(&self, call: Call) -> Answer<Reply> {
        let answer = match (call.function, call.device) {
            (Function::DriverVersion, _) => self.nvml.sys_driver_version().map(Reply::from),
            (Function::Count, _) => self
                .nvml
                .device_count()
                .map(|count| Reply::Number(count.into())),
            (Function::NextEvent, _) => self.next_event().map(Reply::from),
            (Function::OpenGpu | Function::OpenMig, Some(handle)) => {
                self.open(handle).map(Reply::from)
            }
            (_, Some(handle)) => self.ask_device(call, handle),
            (_, None) => Err(NvmlError::InvalidArg),
        };
        answer.map_err(|error| match error {
            NvmlError::FailedToLoadSymbol(_) => NvmlError::FunctionNotFound,
            error => error,
        })
    }
}

/// For the calls that write one number, or one structure of numbers and pointers.
fn value<K, T>(get: unsafe extern "C" fn(K, *mut T) -> nvmlReturn_t, key: K) -> Answer<T> {
    // SAFETY: zeros are valid for each such value, and the call writes only that.
    unsafe {
        let mut value: T = zeroed();
        nvml_try(get(key, &mut value))?;
        Ok(value)
    }
}

type List<T> = unsafe extern "C" fn(nvmlDevice_t, *mut c_uint, *mut T) -> nvmlReturn_t;

fn numbers(get: List<c_uint>, device: nvmlDevice_t) -> Answer<Reply> {
    // SAFETY: the call writes at most `count` numbers.
    let numbers = rows(0, |buffer, count| unsafe { get(device, count, buffer) })?;
    Ok(Reply::Numbers(numbers.map(u64::from).collect()))
}

fn list<T>(get: List<T>, device: nvmlDevice_t, row_bytes: u64) -> Answer<Reply> {
    // SAFETY: the buffer has 32 aligned bytes for each of `count` rows, enough for either size.
    let (buffer, count) = fill([0_u64; 4], |buffer, count| unsafe {
        get(device, count, buffer.cast())
    })?;
    let rows = buffer
        .as_flattened()
        .chunks_exact(if row_bytes == 32 { 4 } else { 3 });
    // NVML exists only for little-endian machines, where a word's low half comes first.
    let listed = |row: &[u64]| Listed {
        pid: row[0] as u32,
        memory: row[1],
        gpu_instance: row[2] as u32,
        compute_instance: (row[2] >> 32) as u32,
    };
    Ok(Reply::Processes(rows.take(count).map(listed).collect()))
}

fn uuid(
    get: unsafe extern "C" fn(c_uint, *mut c_char, c_uint) -> nvmlReturn_t,
    id: c_uint,
) -> Answer<Reply> {
    let mut buffer = [0_u8; NVML_DEVICE_UUID_BUFFER_SIZE as usize];
    // SAFETY: the call writes at most the given size.
    nvml_try(unsafe { get(id, buffer.as_mut_ptr().cast(), NVML_DEVICE_UUID_BUFFER_SIZE) })?;
    let text = CStr::from_bytes_until_nul(&buffer).map_err(|_| NvmlError::Unknown)?;
    Ok(text.to_str()?.to_owned().into())
}
