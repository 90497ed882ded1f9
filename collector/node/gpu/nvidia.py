"""NVIDIA cards, through nvidia-ml-py."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from collector.node.gpu.card import Card, State, Use
from spool.records.sonar import EXTENDED_BASE, UNSET, SampleGpu, SysinfoGpuCard

_NO_DRIVER = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
_CARD_FAILED = (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED)
_ARCHITECTURES = {
    value: name.removeprefix("NVML_DEVICE_ARCH_").title()
    for name, value in vars(nvml).items()
    if name.startswith("NVML_DEVICE_ARCH_") and name != "NVML_DEVICE_ARCH_UNKNOWN"
}
_MODES = {0: "Default", 1: "ExclusiveThread", 2: "Prohibited", 3: "ExclusiveProcess"}


def cards() -> list[Card]:
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        if error.value in _NO_DRIVER:
            return []
        raise
    return [_Card(index) for index in range(nvml.nvmlDeviceGetCount())]


def _ask(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except nvml.NVMLError as error:
        if error.value in _CARD_FAILED:
            raise
        return None


class _Card:
    def __init__(self, index: int) -> None:
        self._index = index
        self._since_us = int((time.time() - 1) * 1e6)

    def describe(self) -> SysinfoGpuCard:
        card = nvml.nvmlDeviceGetHandleByIndex(self._index)
        least, most = _ask(nvml.nvmlDeviceGetPowerManagementLimitConstraints, card) or (0, 0)
        cuda = _ask(nvml.nvmlSystemGetCudaDriverVersion)
        return SysinfoGpuCard(
            uuid=_ask(nvml.nvmlDeviceGetUUID, card) or "",
            address=getattr(_ask(nvml.nvmlDeviceGetPciInfo, card), "busId", ""),
            manufacturer="NVIDIA",
            model=_ask(nvml.nvmlDeviceGetName, card) or "",
            architecture=_ARCHITECTURES.get(_ask(nvml.nvmlDeviceGetArchitecture, card), ""),
            driver=_ask(nvml.nvmlSystemGetDriverVersion) or "",
            firmware=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else "",  # as Sonar has it
            memory=getattr(_ask(nvml.nvmlDeviceGetMemoryInfo, card), "total", 0) >> 10,
            power_limit=(_ask(nvml.nvmlDeviceGetPowerManagementLimit, card) or 0) // 1000,
            max_power_limit=most // 1000,
            min_power_limit=least // 1000,
            max_ce_clock=_ask(nvml.nvmlDeviceGetMaxClockInfo, card, nvml.NVML_CLOCK_SM) or 0,
            max_memory_clock=_ask(nvml.nvmlDeviceGetMaxClockInfo, card, nvml.NVML_CLOCK_MEM) or 0,
        )

    def state(self) -> State:
        card = nvml.nvmlDeviceGetHandleByIndex(self._index)
        memory = _ask(nvml.nvmlDeviceGetMemoryInfo, card)
        level = _ask(nvml.nvmlDeviceGetPerformanceState, card)
        gpu = SampleGpu(
            uuid=_ask(nvml.nvmlDeviceGetUUID, card) or "",
            fan=_ask(nvml.nvmlDeviceGetFanSpeed, card) or 0,
            compute_mode=_MODES.get(_ask(nvml.nvmlDeviceGetComputeMode, card), ""),
            performance_state=UNSET if level in (None, nvml.NVML_PSTATE_UNKNOWN) else level + EXTENDED_BASE,
            memory=memory.used >> 10 if memory else 0,
            ce_util=getattr(_ask(nvml.nvmlDeviceGetUtilizationRates, card), "gpu", 0),
            temperature=_ask(nvml.nvmlDeviceGetTemperature, card, nvml.NVML_TEMPERATURE_GPU) or 0,
            power=round((_ask(nvml.nvmlDeviceGetPowerUsage, card) or 0) / 1000),
            power_limit=(_ask(nvml.nvmlDeviceGetPowerManagementLimit, card) or 0) // 1000,
            ce_clock=_ask(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_SM) or 0,
            memory_clock=_ask(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_MEM) or 0,
        )
        return State(gpu, memory.total >> 10 if memory else 0, self._uses(card))

    def _uses(self, card: object) -> dict[int, Use]:
        percents = defaultdict(list)
        since, self._since_us = self._since_us, int(time.time() * 1e6)
        for sample in _ask(nvml.nvmlDeviceGetProcessUtilization, card, since) or ():
            if sample.smUtil <= 100:
                percents[sample.pid].append(sample.smUtil)
        return {
            process.pid: Use(sum(seen) / len(seen) if seen else 0, (process.usedGpuMemory or 0) >> 10)
            for query in (nvml.nvmlDeviceGetGraphicsRunningProcesses, nvml.nvmlDeviceGetComputeRunningProcesses)
            for process in _ask(query, card) or ()
            for seen in [percents[process.pid]]
        }
