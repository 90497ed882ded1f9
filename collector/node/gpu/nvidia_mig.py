"""Reading the MIG instances of an NVIDIA GPU.

NVML's ordinary load queries do not work in MIG mode. From Hopper on, GPM (GPU performance monitoring) gives the load of
each GPU instance. Nothing gives the load of a process.
"""

import time
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import pynvml as nvml

from collector.node.gpu.card import DeviceState
from collector.node.gpu.nvml_queries import attempt, error_text, measure, query, read_device

#: The time between GPM's two samples. NVML needs more than 0.1 s. It does not promise that a sample is still valid
#: after a shutdown, so both are taken in one reading.
_GPM_WINDOW_SECONDS = 0.25
_LOAD = "the load of the MIG instance"


def is_in_mig_mode(card: object) -> bool:
    current_mode, _ = query(nvml.nvmlDeviceGetMigMode, card) or (None, None)
    return bool(current_mode == nvml.NVML_DEVICE_MIG_ENABLE)


def read_instances(card: object, whole: DeviceState) -> list[DeviceState]:
    """Return the instances, with one entry that stands for all that cannot be read.

    If none can be read, return none, and add the reasons to the problems of `whole`.
    """
    max_instances = measure(whole, "the MIG instances", nvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0
    instances = []
    unreadable = DeviceState(mig=True, share=None)
    by_gpu_instance: dict[int, list[DeviceState]] = defaultdict(list)
    for index in range(max_instances):
        handle = attempt(nvml.nvmlDeviceGetMigDeviceHandleByIndex, card, index)
        if isinstance(handle, nvml.NVMLError):
            if handle.value != nvml.NVML_ERROR_NOT_FOUND:  # that is an unused index
                unreadable.problems.append(f"Cannot read a MIG instance: {error_text(handle)}")
            continue
        instance = _read_instance(handle, slices_of_card=max_instances)  # the smallest instance has one slice
        instances.append(instance)
        gpu_instance_id = measure(instance, _LOAD, nvml.nvmlDeviceGetGpuInstanceId, handle)
        if gpu_instance_id is not None:
            by_gpu_instance[gpu_instance_id].append(instance)
    _add_loads(card, by_gpu_instance)
    if not instances:
        whole.problems += unreadable.problems
    elif unreadable.problems:
        instances.append(unreadable)
    return instances


def _read_instance(handle: object, slices_of_card: int) -> DeviceState:
    instance = read_device(handle)
    instance.mig = True
    name = query(nvml.nvmlDeviceGetName, handle) or ""  # as in "NVIDIA A100-SXM4-80GB MIG 3g.40gb"
    instance.mig_profile = name.partition("MIG ")[2] or None
    attributes = measure(instance, "the size of the MIG instance", nvml.nvmlDeviceGetAttributes, handle)
    slices = attributes.computeInstanceSliceCount if attributes else 0
    instance.share = round(slices / slices_of_card, 4) if 0 < slices <= slices_of_card else None
    if instance.usage_by_pid:
        instance.problems.append("NVML has no load for each process in MIG mode")
    return instance


def _add_loads(card: object, by_gpu_instance: dict[int, list[DeviceState]]) -> None:
    """Set the load of each instance that GPM can measure, and a problem for each other one."""
    has_gpm = _has_gpm(card)
    measurable = {}
    for gpu_instance_id, instances in by_gpu_instance.items():
        for instance in instances:
            if not has_gpm:
                instance.problems.append(f"Cannot read {_LOAD}: this GPU or driver has no GPM")
            elif len(instances) > 1:
                instance.problems.append(f"Cannot read {_LOAD}: it shares a GPU instance with others")
            else:
                measurable[gpu_instance_id] = instance
    with ExitStack() as cleanup:
        first_samples = {
            gpu_instance_id: measure(instance, _LOAD, _take_gpm_sample, card, gpu_instance_id, cleanup)
            for gpu_instance_id, instance in measurable.items()
        }
        first_samples = {key: sample for key, sample in first_samples.items() if sample is not None}
        if first_samples:
            time.sleep(_GPM_WINDOW_SECONDS)
        for gpu_instance_id, first in first_samples.items():
            instance = measurable[gpu_instance_id]
            instance.util_percent = measure(instance, _LOAD, _load_since, first, card, gpu_instance_id, cleanup)


def _has_gpm(card: object) -> bool:
    support = query(nvml.nvmlGpmQueryDeviceSupport, card)
    return bool(support and support.isSupportedDevice)


def _take_gpm_sample(card: object, gpu_instance_id: int, cleanup: ExitStack) -> Any:
    """Return a sample of a GPU instance's counters. It is freed when `cleanup` ends."""
    sample = nvml.nvmlGpmSampleAlloc()
    cleanup.callback(query, nvml.nvmlGpmSampleFree, sample)
    nvml.nvmlGpmMigSampleGet(card, gpu_instance_id, sample)
    return sample


def _load_since(first_sample: object, card: object, gpu_instance_id: int, cleanup: ExitStack) -> float:
    """Return the percentage of the time since the first sample in which any program was active. Raises NVMLError."""
    request = nvml.c_nvmlGpmMetricsGet_t()
    request.version = nvml.NVML_GPM_METRICS_GET_VERSION
    request.sample1 = first_sample
    request.sample2 = _take_gpm_sample(card, gpu_instance_id, cleanup)
    request.numMetrics = 1
    metric = request.metrics[0]
    metric.metricId = nvml.NVML_GPM_METRIC_GRAPHICS_UTIL
    nvml.nvmlGpmMetricsGet(request)
    if metric.nvmlReturn != nvml.NVML_SUCCESS:
        raise nvml.NVMLError(metric.nvmlReturn)
    return float(metric.value)
