"""The NVML queries that whole GPUs and MIG instances share."""

from collections.abc import Callable
from typing import Any

import pynvml as nvml

from collector.node.gpu.card import DeviceState, GpuProcessUsage

_CARD_FAILED = (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED)


def attempt(function: Callable[..., Any], *arguments: object) -> Any:
    """Return the result of an NVML function, or its NVMLError. Raise only if the GPU itself has failed."""
    try:
        return function(*arguments)
    except nvml.NVMLError as error:
        if error.value in _CARD_FAILED:
            raise
        return error


def query(function: Callable[..., Any], *arguments: object) -> Any:
    """Return the result of an NVML function, or None if it fails."""
    result = attempt(function, *arguments)
    return None if isinstance(result, nvml.NVMLError) else result


def measure(device: DeviceState, what: str, function: Callable[..., Any], *arguments: object) -> Any:
    """Return the result of an NVML function. If it fails, add the reason to the device's problems and return None."""
    result = attempt(function, *arguments)
    if isinstance(result, nvml.NVMLError):
        device.problems.append(f"Cannot read {what}: {error_text(result)}")
        return None
    return result


def error_text(error: Any) -> str:
    """Return the text of an NVMLError. For newer codes, `str` asks the library, which can fail too."""
    try:
        return str(error)
    except nvml.NVMLError:
        return f"NVML error {error.value}"


def read_device(handle: object) -> DeviceState:
    """Return the identity, memory and processes of a GPU or a MIG instance, without any load."""
    device = DeviceState(uuid=query(nvml.nvmlDeviceGetUUID, handle))
    if memory := measure(device, "the memory", nvml.nvmlDeviceGetMemoryInfo, handle):
        device.memory_kb = memory.used >> 10
        device.total_memory_kb = memory.total >> 10
    computing = measure(device, "the processes", nvml.nvmlDeviceGetComputeRunningProcesses, handle)
    drawing = query(nvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or []
    if computing is not None:
        device.usage_by_pid = {process.pid: usage_of(process) for process in [*drawing, *computing]}
        if any(usage.memory_kb is None for usage in device.usage_by_pid.values()):
            device.problems.append("Cannot read the memory of a process")
    return device


def usage_of(process: Any) -> GpuProcessUsage:
    """Return the memory of an entry in a list of processes. Its load is unknown."""
    size_bytes = process.usedGpuMemory
    return GpuProcessUsage(util_percent=None, memory_kb=None if size_bytes is None else size_bytes >> 10)
