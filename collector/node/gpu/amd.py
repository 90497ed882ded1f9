"""Reading AMD GPUs through amdsmi. That library returns the text `N/A` for an unknown value."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import amdsmi as smi

from collector.node.gpu.card import CardState, DeviceState, GpuProcessUsage
from collector.node.gpu.plausible import remove_impossible_values
from spool.records.sonar import SampleGpu, SysinfoGpuCard

_MICROWATTS_PER_WATT = 1_000_000
_NO_ENGINE_TIME = (
    "A process has no engine time. The agent cannot read /proc/PID/fdinfo, or the driver does not count it"
)


class _EngineTimes(NamedTuple):
    """The total time for which each process had used one GPU."""

    #: On the monotonic clock.
    read_at_ns: int
    ns_by_pid: dict[int, int]


class Library:
    def __init__(self) -> None:
        self._engine_times: dict[int, _EngineTimes] = {}

    def open(self) -> None:
        smi.amdsmi_init(smi.AmdSmiInitFlags.INIT_AMD_GPUS)

    def close(self) -> None:
        smi.amdsmi_shut_down()

    def count(self) -> int:
        return len(smi.amdsmi_get_processor_handles())

    def describe(self, index: int) -> SysinfoGpuCard:
        return _AmdCard(index).describe()

    def state(self, index: int) -> CardState:
        card = _AmdCard(index)
        device = card.read_device()
        processes = card.processes()
        if processes is None:
            device.problems.append("Cannot read the processes")
        else:
            self._add_processes(index, processes, device)
        remove_impossible_values(device)
        usage_by_pid = dict(device.usage_by_pid or {})
        if len(usage_by_pid) == 1:  # in a sample, a process that is alone on the GPU gets the GPU's load
            usage_by_pid = {pid: use._replace(util_percent=device.util_percent) for pid, use in usage_by_pid.items()}
        return CardState(card.sample_gpu(device), device.total_memory_kb, usage_by_pid, devices=[device])

    def _add_processes(self, index: int, processes: list[Any], device: DeviceState) -> None:
        """Set each process's memory, and its load from its engine time since the last call.

        A total engine time of 0 is unknown. amdsmi gives that if it cannot read /proc/PID/fdinfo, and if the driver
        does not count the time.
        """
        ns_by_pid = {process["pid"]: _number(process["engine_usage"]["gfx"]) for process in processes}
        now = _EngineTimes(time.monotonic_ns(), ns_by_pid)
        before = self._engine_times.get(index, _EngineTimes(0, {}))
        self._engine_times[index] = now
        device.usage_by_pid = {}
        for process in processes:
            pid, percent = process["pid"], None
            if not now.ns_by_pid[pid]:
                device.problems.append(_NO_ENGINE_TIME)
            elif not before.ns_by_pid.get(pid):
                device.problems.append("The load of a process is known only from its second sample on")
            else:
                percent = 100 * (now.ns_by_pid[pid] - before.ns_by_pid[pid]) / (now.read_at_ns - before.read_at_ns)
            device.usage_by_pid[pid] = GpuProcessUsage(percent, _kb(process["memory_usage"]["vram_mem"]))


def _kb(size_bytes: object) -> int | None:
    return size_bytes >> 10 if isinstance(size_bytes, int) and size_bytes >= 0 else None


def _number(value: object) -> int:
    return int(value) if isinstance(value, int | float) and value > 0 else 0


def _text(value: object) -> str:
    return value if isinstance(value, str) and value != "N/A" else ""


class _AmdCard:
    """One GPU, for as long as the driver is open."""

    def __init__(self, index: int) -> None:
        self._handle = smi.amdsmi_get_processor_handles()[index]

    def _query(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Return the result of an amdsmi function for this GPU, or `{}` if it fails."""
        try:
            return function(self._handle, *arguments)
        except smi.AmdSmiException:
            return {}

    def _total_memory_kb(self) -> int:
        """Return the size of the GPU's memory. Every working GPU supports this query, so an error is raised."""
        return _number(smi.amdsmi_get_gpu_memory_total(self._handle, smi.AmdSmiMemoryType.VRAM)) >> 10

    def _clock_mhz(self, clock_type: object, key: str) -> int:
        return _number(self._query(smi.amdsmi_get_clock_info, clock_type).get(key))

    def _temperature(self) -> int:
        """Return the edge temperature, or the hotspot temperature if the GPU has no edge sensor."""
        for sensor in (smi.AmdSmiTemperatureType.EDGE, smi.AmdSmiTemperatureType.HOTSPOT):
            degrees = self._query(smi.amdsmi_get_temp_metric, sensor, smi.AmdSmiTemperatureMetric.CURRENT)
            if isinstance(degrees, int):
                return degrees
        return 0

    def describe(self) -> SysinfoGpuCard:
        chip = self._query(smi.amdsmi_get_gpu_asic_info)
        cap = self._query(smi.amdsmi_get_power_cap_info)
        return SysinfoGpuCard(
            uuid=_text(self._query(smi.amdsmi_get_gpu_device_uuid)),
            address=_text(self._query(smi.amdsmi_get_gpu_device_bdf)),
            manufacturer="AMD",
            model=_text(chip.get("market_name")),
            architecture=_text(chip.get("target_graphics_version")),
            driver=_text(self._query(smi.amdsmi_get_gpu_driver_info).get("driver_version")),
            firmware=_text(self._query(smi.amdsmi_get_gpu_vbios_info).get("version")),
            memory=self._total_memory_kb(),
            power_limit=_number(cap.get("power_cap")) // _MICROWATTS_PER_WATT,
            max_power_limit=_number(cap.get("max_power_cap")) // _MICROWATTS_PER_WATT,
            min_power_limit=_number(cap.get("min_power_cap")) // _MICROWATTS_PER_WATT,
            max_ce_clock=self._clock_mhz(smi.AmdSmiClkType.GFX, "max_clk"),
            max_memory_clock=self._clock_mhz(smi.AmdSmiClkType.MEM, "max_clk"),
        )

    def read_device(self) -> DeviceState:
        """Return the GPU's identity, load and memory, without its processes."""
        device = DeviceState(
            uuid=_text(self._query(smi.amdsmi_get_gpu_device_uuid)) or None,
            memory_kb=_kb(self._query(smi.amdsmi_get_gpu_memory_usage, smi.AmdSmiMemoryType.VRAM)),
            total_memory_kb=self._total_memory_kb(),
        )
        if device.memory_kb is None:
            device.problems.append("Cannot read the memory")
        percent = self._query(smi.amdsmi_get_gpu_activity).get("gfx_activity")
        if isinstance(percent, int | float):
            device.util_percent = percent
        else:
            device.problems.append("Cannot read the load")
        return device

    def processes(self) -> list[Any] | None:
        processes = self._query(smi.amdsmi_get_gpu_process_list)
        return processes if isinstance(processes, list) else None

    def sample_gpu(self, device: DeviceState) -> SampleGpu:
        power = self._query(smi.amdsmi_get_power_info)
        fan_speed = _number(self._query(smi.amdsmi_get_gpu_fan_speed, 0))
        max_fan_speed = _number(self._query(smi.amdsmi_get_gpu_fan_speed_max, 0))
        return SampleGpu(
            uuid=device.uuid or "",
            fan=round(100 * fan_speed / max_fan_speed) if max_fan_speed else 0,
            memory=device.memory_kb or 0,
            ce_util=round(device.util_percent or 0),
            temperature=self._temperature(),
            power=_number(power.get("current_socket_power")) or _number(power.get("average_socket_power")),
            power_limit=_number(self._query(smi.amdsmi_get_power_cap_info).get("power_cap")) // _MICROWATTS_PER_WATT,
            ce_clock=self._clock_mhz(smi.AmdSmiClkType.GFX, "clk"),
            memory_clock=self._clock_mhz(smi.AmdSmiClkType.MEM, "clk"),
        )
