"""Reads the node that abi.rs sets up. NVIDIA wrote these structs, so a wrong layout shows."""

import time
from itertools import pairwise

from pynvml import *

MIB = 1 << 20
# How many seconds the first GPU's clock is ahead of the wall clock.
LEAD = 2.3


def expect(found, wanted):
    assert found == wanted, f"{found!r} is not {wanted!r}"


def refuses(code, call, *arguments):
    try:
        found = call(*arguments)
    except NVMLError as error:
        return expect(error.value, code)
    raise AssertionError(f"{call.__name__} gave {found}")


def is_recent(microseconds):
    return -1 < time.time() + LEAD - microseconds / 1e6 < 30


def rows(processes):
    return [
        (p.pid, p.usedGpuMemory, p.gpuInstanceId, p.computeInstanceId)
        for p in processes
    ]


def check_whole(gpu):
    expect(nvmlDeviceGetName(gpu), "NVIDIA H100 80GB HBM3")
    expect(nvmlDeviceGetIndex(nvmlDeviceGetHandleByUUID(nvmlDeviceGetUUID(gpu))), 0)
    expect(nvmlDeviceGetMinorNumber(gpu), 3)
    pci = nvmlDeviceGetPciInfo(gpu)
    expect((pci.busId, pci.bus), ("00000000:1A:00.0", 0x1A))
    memory = nvmlDeviceGetMemoryInfo(gpu)
    expect(
        (memory.total, memory.used, memory.free), (81559 * MIB, 800 * MIB, 80759 * MIB)
    )
    memory = nvmlDeviceGetMemoryInfo(gpu, nvmlMemory_v2)
    expect(
        (memory.total, memory.reserved, memory.used, memory.free),
        (81559 * MIB, 500 * MIB, 300 * MIB, 80759 * MIB),
    )
    expect(nvmlDeviceGetPowerUsage(gpu), 670_000)
    expect(nvmlDeviceGetTemperatureV(gpu, NVML_TEMPERATURE_GPU), 65)
    expect(nvmlDeviceGetClockInfo(gpu, NVML_CLOCK_SM), 1980)
    expect(nvmlDeviceGetClockInfo(gpu, NVML_CLOCK_MEM), 2619)
    expect(nvmlDeviceGetDecoderUtilization(gpu), [25, 10_000])
    expect(nvmlDeviceGetEncoderUtilization(gpu), [50, 10_000])
    expect(
        nvmlDeviceGetTotalEccErrors(
            gpu, NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC
        ),
        2,
    )
    assert 6e9 < nvmlDeviceGetTotalEnergyConsumption(gpu) < 7e9
    none = 0xFFFFFFFF
    expect(
        rows(nvmlDeviceGetComputeRunningProcesses(gpu)), [(101, 300 * MIB, none, none)]
    )
    expect(rows(nvmlDeviceGetGraphicsRunningProcesses(gpu)), [(102, None, none, none)])
    expect(
        rows(nvmlDeviceGetMPSComputeRunningProcesses(gpu)), [(102, None, none, none)]
    )


def fields(gpu, ids):
    def value(row):
        expect(row.nvmlReturn, NVML_SUCCESS)
        return {
            NVML_VALUE_TYPE_UNSIGNED_INT: row.value.uiVal,
            NVML_VALUE_TYPE_UNSIGNED_LONG_LONG: row.value.ullVal,
        }[row.valueType]

    return [value(row) for row in nvmlDeviceGetFieldValues(gpu, ids)]


def check_fields(gpu):
    wanted = {
        NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP: 11e9,
        NVML_FI_DEV_PERF_POLICY_THERMAL: 12e9,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN: 12e9,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST: 13e9,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN: 14e9,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN: 15e9,
        NVML_FI_DEV_MEMORY_TEMP: 70,
        NVML_FI_DEV_PCIE_REPLAY_COUNTER: 7,
        NVML_FI_DEV_REMAPPED_COR: 3,
        NVML_FI_DEV_REMAPPED_UNC: 2,
        NVML_FI_DEV_REMAPPED_FAILURE: 1,
    }
    expect(fields(gpu, list(wanted)), list(wanted.values()))
    all_links = 0xFFFFFFFF
    sent, received = fields(
        gpu,
        [
            (NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, all_links),
            (NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, all_links),
        ],
    )
    expect(round(received / sent, 3), 1.5)
    expect(nvmlDeviceGetPcieThroughput(gpu, NVML_PCIE_UTIL_TX_BYTES), 1000 * 1024)
    expect(nvmlDeviceGetPcieThroughput(gpu, NVML_PCIE_UTIL_RX_BYTES), 4000 * 1024)
    licences = nvmlDeviceGetGridLicensableFeatures(gpu)
    expect((licences.isGridLicenseSupported, licences.licensableFeaturesCount), (1, 1))
    feature = licences.gridLicensableFeatures[0]
    expect(
        (feature.featureCode, feature.featureState, feature.featureEnabled),
        (NVML_GRID_LICENSE_FEATURE_CODE_VGPU, 1, 1),
    )


def check_ring(gpu):
    rates = nvmlDeviceGetUtilizationRates(gpu)
    expect((rates.gpu, rates.memory), (100, 50))
    kind, samples = nvmlDeviceGetSamples(gpu, NVML_GPU_UTILIZATION_SAMPLES, 0)
    expect(kind, NVML_VALUE_TYPE_UNSIGNED_INT)
    expect([sample.sampleValue.uiVal for sample in samples], [100] * 72)
    expect({b.timeStamp - a.timeStamp for a, b in pairwise(samples)}, {10_000})
    for call in nvmlDeviceGetProcessUtilization, nvmlDeviceGetProcessesUtilizationInfo:
        records = call(gpu, 0)
        expect({record.pid: record.smUtil for record in records}, {101: 75, 102: 25})
        expect(
            {record.pid: (record.encUtil, record.decUtil) for record in records},
            {101: (0, 0), 102: (50, 25)},
        )
        assert all(is_recent(record.timeStamp) for record in records)
        refuses(NVML_ERROR_NOT_FOUND, call, gpu, int((time.time() + 60) * 1e6))


def check_mig(gpu):
    expect(nvmlDeviceGetMigMode(gpu), [1, 1])
    expect(nvmlDeviceGetMaxMigDeviceCount(gpu), 7)
    refuses(NVML_ERROR_NOT_FOUND, nvmlDeviceGetMigDeviceHandleByIndex, gpu, 0)
    refuses(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceGetUtilizationRates, gpu)
    mig = nvmlDeviceGetMigDeviceHandleByIndex(gpu, 2)
    expect(nvmlDeviceGetName(mig), "NVIDIA H100 80GB HBM3 MIG 2c.3g.40gb")
    expect(
        (nvmlDeviceGetGpuInstanceId(mig), nvmlDeviceGetComputeInstanceId(mig)), (9, 1)
    )
    size = nvmlDeviceGetAttributes(mig)
    expect(
        (size.gpuInstanceSliceCount, size.computeInstanceSliceCount, size.memorySizeMB),
        (3, 2, 40448),
    )
    expect(rows(nvmlDeviceGetComputeRunningProcesses(mig)), [(103, 200 * MIB, 9, 1)])
    info = nvmlGpuInstanceGetInfo(nvmlDeviceGetGpuInstanceById(gpu, 9))
    expect(
        (info.id, info.profileId, info.placement.start, info.placement.size),
        (9, 9, 4, 4),
    )
    profile = nvmlDeviceGetGpuInstanceProfileInfo(
        gpu, NVML_GPU_INSTANCE_PROFILE_3_SLICE
    )
    expect((profile.id, profile.memorySizeMB, profile.name), (9, 40448, "MIG 3g.40gb"))


def check_gpm(gpu):
    expect(nvmlGpmQueryDeviceSupport(gpu).isSupportedDevice, 1)
    request = c_nvmlGpmMetricsGet_t()
    wanted = {
        NVML_GPM_METRIC_GRAPHICS_UTIL: 50,
        NVML_GPM_METRIC_SM_UTIL: 40,
        NVML_GPM_METRIC_ANY_TENSOR_UTIL: 25,
        NVML_GPM_METRIC_DRAM_BW_UTIL: 15,
        NVML_GPM_METRIC_PCIE_TX_PER_SEC: 500,
        NVML_GPM_METRIC_PCIE_RX_PER_SEC: 2000,
    }
    request.version, request.numMetrics = NVML_GPM_METRICS_GET_VERSION, len(wanted)
    request.sample1 = nvmlGpmMigSampleGet(gpu, 9, nvmlGpmSampleAlloc())
    time.sleep(0.11)
    request.sample2 = nvmlGpmMigSampleGet(gpu, 9, nvmlGpmSampleAlloc())
    metrics = request.metrics[: len(wanted)]
    for metric, number in zip(metrics, wanted):
        metric.metricId = number
    nvmlGpmMetricsGet(request)
    expect(
        [(metric.nvmlReturn, round(metric.value)) for metric in metrics],
        [(0, value) for value in wanted.values()],
    )


def check_xid(gpu):
    events = nvmlEventSetCreate()
    nvmlDeviceRegisterEvents(gpu, nvmlEventTypeXidCriticalError, events)
    event = nvmlEventSetWait(events, 30_000)
    expect(
        (nvmlDeviceGetIndex(event.device), event.eventData, event.gpuInstanceId),
        (1, 79, 9),
    )


def check_vgpu(gpu):
    expect(nvmlDeviceGetVirtualizationMode(gpu), NVML_GPU_VIRTUALIZATION_MODE_HOST_VGPU)
    (vgpu,) = nvmlDeviceGetActiveVgpus(gpu)
    expect(nvmlVgpuInstanceGetMdevUUID(vgpu), "d2871d5b-5b34-4335-952d-6905798683dc")
    expect(nvmlVgpuInstanceGetFbUsage(vgpu), 100 * MIB)
    expect(nvmlVgpuInstanceGetType(vgpu), 63)
    expect(
        (nvmlVgpuTypeGetName(63), nvmlVgpuTypeGetFramebufferSize(63)),
        ("GRID P4-1Q", 1024 * MIB),
    )
    for call in nvmlDeviceGetVgpuUtilization, nvmlDeviceGetVgpuInstancesUtilizationInfo:
        expect(
            [(record.vgpuInstance, record.smUtil.uiVal) for record in call(gpu, 0)],
            [(vgpu, 100)],
        )


nvmlInit()
expect(nvmlSystemGetDriverVersion(), "580.82.07")
whole, divided, host = map(nvmlDeviceGetHandleByIndex, range(nvmlDeviceGetCount()))
check_whole(whole)
check_fields(whole)
check_ring(whole)
check_mig(divided)
check_gpm(divided)
check_xid(divided)
check_vgpu(host)
nvmlShutdown()
refuses(NVML_ERROR_UNINITIALIZED, nvmlDeviceGetCount)
