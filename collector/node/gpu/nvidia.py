"""Reading NVIDIA GPUs through nvidia-ml-py."""

import time
from collections import defaultdict

import pynvml as nvml

from collector.node.gpu.card import CardState, DeviceState
from collector.node.gpu.nvidia_mig import is_in_mig_mode, read_instances
from collector.node.gpu.nvml_queries import attempt, error_text, measure, query, read_device, usage_of
from collector.node.gpu.plausible import remove_impossible_values
from spool.records.sonar import EXTENDED_BASE, UNSET, SampleGpu, SysinfoGpuCard

_ARCHITECTURES = {
    value: name.removeprefix("NVML_DEVICE_ARCH_").title()
    for name, value in vars(nvml).items()
    if name.startswith("NVML_DEVICE_ARCH_") and name != "NVML_DEVICE_ARCH_UNKNOWN"
}
#: nvidia-ml-py raises an error with the code for success if NVML answers with an empty list.
_NO_SAMPLES = (nvml.NVML_ERROR_NOT_FOUND, nvml.NVML_SUCCESS)
_MICROSECONDS_PER_SECOND = 10**6
_COMPUTE_MODES = {0: "Default", 1: "ExclusiveThread", 2: "Prohibited", 3: "ExclusiveProcess"}


class Library:
    def __init__(self) -> None:
        #: For each GPU, when the load of its processes was last read, in microseconds since the epoch.
        self._last_read_us: dict[int, int] = {}

    def open(self) -> None:
        try:
            nvml.nvmlInit()
        except nvml.NVMLError as error:
            raise RuntimeError(f"NVML is not ready: {error_text(error)}") from None

    def close(self) -> None:
        nvml.nvmlShutdown()

    def count(self) -> int:
        count: int = nvml.nvmlDeviceGetCount()
        if count == 0:
            raise RuntimeError("NVML finds no GPU, although the driver lists one in /proc/driver/nvidia/gpus")
        return count

    def describe(self, index: int) -> SysinfoGpuCard:
        card = nvml.nvmlDeviceGetHandleByIndex(index)
        min_milliwatts, max_milliwatts = query(nvml.nvmlDeviceGetPowerManagementLimitConstraints, card) or (0, 0)
        cuda = query(nvml.nvmlSystemGetCudaDriverVersion)
        return SysinfoGpuCard(
            uuid=query(nvml.nvmlDeviceGetUUID, card) or "",
            address=getattr(query(nvml.nvmlDeviceGetPciInfo, card), "busId", ""),
            manufacturer="NVIDIA",
            model=query(nvml.nvmlDeviceGetName, card) or "",
            architecture=_ARCHITECTURES.get(query(nvml.nvmlDeviceGetArchitecture, card), ""),
            driver=query(nvml.nvmlSystemGetDriverVersion) or "",
            firmware=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else "",  # the CUDA version, as in Sonar
            memory=getattr(query(nvml.nvmlDeviceGetMemoryInfo, card), "total", 0) >> 10,
            power_limit=(query(nvml.nvmlDeviceGetPowerManagementLimit, card) or 0) // 1000,
            max_power_limit=max_milliwatts // 1000,
            min_power_limit=min_milliwatts // 1000,
            max_ce_clock=query(nvml.nvmlDeviceGetMaxClockInfo, card, nvml.NVML_CLOCK_SM) or 0,
            max_memory_clock=query(nvml.nvmlDeviceGetMaxClockInfo, card, nvml.NVML_CLOCK_MEM) or 0,
        )

    def state(self, index: int) -> CardState:
        card = nvml.nvmlDeviceGetHandleByIndex(index)
        whole = read_device(card)
        instances = []
        if is_in_mig_mode(card):
            instances = read_instances(card, whole)
            whole.problems.append("The GPU is in MIG mode, but has no instance that can be read")
        else:
            _add_load(card, whole)
            self._add_process_loads(index, card, whole)
            _add_mps_clients(card, whole)
        usage_by_pid = {}
        for device in (whole, *instances):
            remove_impossible_values(device)
            usage_by_pid.update(device.usage_by_pid or {})
        pstate = query(nvml.nvmlDeviceGetPerformanceState, card)
        gpu = SampleGpu(
            uuid=whole.uuid or "",
            fan=query(nvml.nvmlDeviceGetFanSpeed, card) or 0,
            compute_mode=_COMPUTE_MODES.get(query(nvml.nvmlDeviceGetComputeMode, card), ""),
            performance_state=UNSET if pstate in (None, nvml.NVML_PSTATE_UNKNOWN) else pstate + EXTENDED_BASE,
            memory=whole.memory_kb or 0,
            ce_util=round(whole.util_percent or 0),
            temperature=query(nvml.nvmlDeviceGetTemperature, card, nvml.NVML_TEMPERATURE_GPU) or 0,
            power=round((query(nvml.nvmlDeviceGetPowerUsage, card) or 0) / 1000),
            power_limit=(query(nvml.nvmlDeviceGetPowerManagementLimit, card) or 0) // 1000,
            ce_clock=query(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_SM) or 0,
            memory_clock=query(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_MEM) or 0,
        )
        return CardState(gpu, whole.total_memory_kb, usage_by_pid, devices=instances or [whole])

    def _add_process_loads(self, index: int, card: object, device: DeviceState) -> None:
        """Set each process's mean load since the last call. NVML has no sample for a process that was idle."""
        now_us = int(time.time() * _MICROSECONDS_PER_SECOND)
        since_us = min(self._last_read_us.get(index, now_us), now_us - _MICROSECONDS_PER_SECOND)
        self._last_read_us[index] = now_us
        if not device.usage_by_pid:
            return
        samples = attempt(nvml.nvmlDeviceGetProcessUtilization, card, since_us)
        if isinstance(samples, nvml.NVMLError):
            if samples.value not in _NO_SAMPLES:
                device.problems.append(f"Cannot read the load of each process: {error_text(samples)}")
                return
            samples = []
        percents_by_pid = defaultdict(list)
        for sample in samples:
            percents_by_pid[sample.pid].append(sample.smUtil)
        for pid, usage in device.usage_by_pid.items():
            device.usage_by_pid[pid] = usage._replace(util_percent=_mean_percent(percents_by_pid[pid]))


def _add_mps_clients(card: object, device: DeviceState) -> None:
    """Add the processes that use the GPU through the Multi-Process Service. Their load is unknown."""
    if device.usage_by_pid is None:
        return
    for client in query(nvml.nvmlDeviceGetMPSComputeRunningProcesses, card) or ():
        device.usage_by_pid[client.pid] = usage_of(client)
        device.problems.append("NVML counts the load of MPS clients as that of the MPS server")


def _mean_percent(percents: list[int]) -> float:
    """Return the mean of the possible values. If all are impossible, so is the result, and it is removed later."""
    usable = [percent for percent in percents if percent <= 100] or percents
    return sum(usable) / len(usable) if usable else 0.0


def _add_load(card: object, device: DeviceState) -> None:
    """Set the load of a whole GPU.

    Without persistence mode, opening the driver initialises an unused GPU. It then clears its ECC memory, and NVML
    reports that as load.
    """
    rates = measure(device, "the load", nvml.nvmlDeviceGetUtilizationRates, card)
    if rates is None:
        return
    is_unused = device.usage_by_pid == {}
    if rates.gpu and is_unused and query(nvml.nvmlDeviceGetPersistenceMode, card) == nvml.NVML_FEATURE_DISABLED:
        device.problems.append("Cannot read the load of an unused GPU without persistence mode")
    else:
        device.util_percent = rates.gpu
