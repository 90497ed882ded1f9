"""Removing the values of a GPU that cannot be true. Drivers report an unknown value as zero or as a huge number."""

from collector.node.gpu.card import DeviceState

#: A load that is calculated from two counters can be slightly over 100% through rounding.
_MAX_PERCENT = 100.5


def remove_impossible_values(device: DeviceState) -> None:
    """Make each impossible value of the device unknown, and add the reason to its problems."""
    device.total_memory_kb = device.total_memory_kb or None
    device.util_percent = _checked_percent(device, device.util_percent, "the load")
    device.memory_kb = _checked_memory(device, device.memory_kb, "the memory in use")
    usage_by_pid = device.usage_by_pid or {}
    for pid, usage in usage_by_pid.items():
        usage_by_pid[pid] = usage._replace(
            util_percent=_checked_percent(device, usage.util_percent, "the load of a process"),
            memory_kb=_checked_memory(device, usage.memory_kb, "the memory of a process"),
        )
    all_look_idle = bool(usage_by_pid) and all(usage.util_percent == 0 for usage in usage_by_pid.values())
    if all_look_idle and device.util_percent != 0:
        device.problems.append("The driver reports no load for any process, but the GPU is not known to be idle")
        device.usage_by_pid = {pid: usage._replace(util_percent=None) for pid, usage in usage_by_pid.items()}


def _checked_percent(device: DeviceState, percent: float | None, what: str) -> float | None:
    if percent is None:
        return None
    if 0 <= percent <= _MAX_PERCENT:
        return round(min(float(percent), 100.0), 1)
    device.problems.append(f"The driver reports an impossible value for {what}")
    return None


def _checked_memory(device: DeviceState, memory_kb: int | None, what: str) -> int | None:
    if memory_kb is None or device.total_memory_kb is None or memory_kb <= device.total_memory_kb:
        return memory_kb
    device.problems.append(f"The driver reports an impossible value for {what}")
    return None
