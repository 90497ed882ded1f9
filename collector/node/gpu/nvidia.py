"""Reading NVIDIA GPUs through nvidia-ml-py."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from collector.node.gpu.card import CardState, GpuCard, GpuProcessUsage
from spool.records.sonar import EXTENDED_BASE, UNSET, SampleGpu, SysinfoGpuCard

_NO_DRIVER = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
_CARD_FAILED = (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED)
_ARCHITECTURES = {
    value: name.removeprefix("NVML_DEVICE_ARCH_").title()
    for name, value in vars(nvml).items()
    if name.startswith("NVML_DEVICE_ARCH_") and name != "NVML_DEVICE_ARCH_UNKNOWN"
}
_COMPUTE_MODES = {0: "Default", 1: "ExclusiveThread", 2: "Prohibited", 3: "ExclusiveProcess"}


def cards() -> list[GpuCard]:
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        if error.value in _NO_DRIVER:
            return []
        raise
    return [_NvidiaCard(index) for index in range(nvml.nvmlDeviceGetCount())]


def _query(function: Callable[..., Any], *arguments: object) -> Any:
    """Return the result of an NVML function, or None if it fails. Raise only if the GPU itself has failed."""
    try:
        return function(*arguments)
    except nvml.NVMLError as error:
        if error.value in _CARD_FAILED:
            raise
        return None


class _NvidiaCard:
    def __init__(self, index: int) -> None:
        self._index = index
        self._last_read_us = int((time.time() - 1) * 1e6)

    def describe(self) -> SysinfoGpuCard:
        card = nvml.nvmlDeviceGetHandleByIndex(self._index)
        min_milliwatts, max_milliwatts = _query(nvml.nvmlDeviceGetPowerManagementLimitConstraints, card) or (0, 0)
        cuda = _query(nvml.nvmlSystemGetCudaDriverVersion)
        return SysinfoGpuCard(
            uuid=_query(nvml.nvmlDeviceGetUUID, card) or "",
            address=getattr(_query(nvml.nvmlDeviceGetPciInfo, card), "busId", ""),
            manufacturer="NVIDIA",
            model=_query(nvml.nvmlDeviceGetName, card) or "",
            architecture=_ARCHITECTURES.get(_query(nvml.nvmlDeviceGetArchitecture, card), ""),
            driver=_query(nvml.nvmlSystemGetDriverVersion) or "",
            firmware=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else "",  # the CUDA version, as in Sonar
            memory=getattr(_query(nvml.nvmlDeviceGetMemoryInfo, card), "total", 0) >> 10,
            power_limit=(_query(nvml.nvmlDeviceGetPowerManagementLimit, card) or 0) // 1000,
            max_power_limit=max_milliwatts // 1000,
            min_power_limit=min_milliwatts // 1000,
            max_ce_clock=_query(nvml.nvmlDeviceGetMaxClockInfo, card, nvml.NVML_CLOCK_SM) or 0,
            max_memory_clock=_query(nvml.nvmlDeviceGetMaxClockInfo, card, nvml.NVML_CLOCK_MEM) or 0,
        )

    def state(self) -> CardState:
        card = nvml.nvmlDeviceGetHandleByIndex(self._index)
        memory = _query(nvml.nvmlDeviceGetMemoryInfo, card)
        pstate = _query(nvml.nvmlDeviceGetPerformanceState, card)
        gpu = SampleGpu(
            uuid=_query(nvml.nvmlDeviceGetUUID, card) or "",
            fan=_query(nvml.nvmlDeviceGetFanSpeed, card) or 0,
            compute_mode=_COMPUTE_MODES.get(_query(nvml.nvmlDeviceGetComputeMode, card), ""),
            performance_state=UNSET if pstate in (None, nvml.NVML_PSTATE_UNKNOWN) else pstate + EXTENDED_BASE,
            memory=memory.used >> 10 if memory else 0,
            ce_util=getattr(_query(nvml.nvmlDeviceGetUtilizationRates, card), "gpu", 0),
            temperature=_query(nvml.nvmlDeviceGetTemperature, card, nvml.NVML_TEMPERATURE_GPU) or 0,
            power=round((_query(nvml.nvmlDeviceGetPowerUsage, card) or 0) / 1000),
            power_limit=(_query(nvml.nvmlDeviceGetPowerManagementLimit, card) or 0) // 1000,
            ce_clock=_query(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_SM) or 0,
            memory_clock=_query(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_MEM) or 0,
        )
        return CardState(gpu, memory.total >> 10 if memory else 0, self._usage_by_pid(card))

    def _usage_by_pid(self, card: object) -> dict[int, GpuProcessUsage]:
        """Return each process's memory, and its mean utilisation since the last call."""
        percents_by_pid = defaultdict(list)
        since_us, self._last_read_us = self._last_read_us, int(time.time() * 1e6)
        for sample in _query(nvml.nvmlDeviceGetProcessUtilization, card, since_us) or ():
            if sample.smUtil <= 100:
                percents_by_pid[sample.pid].append(sample.smUtil)
        usage = {}
        for list_processes in (nvml.nvmlDeviceGetGraphicsRunningProcesses, nvml.nvmlDeviceGetComputeRunningProcesses):
            for process in _query(list_processes, card) or ():
                samples = percents_by_pid[process.pid]
                mean_percent = sum(samples) / len(samples) if samples else 0
                usage[process.pid] = GpuProcessUsage(mean_percent, memory_kb=(process.usedGpuMemory or 0) >> 10)
        return usage
