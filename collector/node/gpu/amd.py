"""Reading AMD GPUs through amdsmi. That library returns the text `N/A` for an unknown value."""

import time
from collections.abc import Callable
from typing import Any

import amdsmi as smi

from collector.node.gpu.card import CardState, GpuCard, GpuProcessUsage
from spool.records.sonar import SampleGpu, SysinfoGpuCard

_MICROWATTS_PER_WATT = 1_000_000


def cards() -> list[GpuCard]:
    smi.amdsmi_init(smi.AmdSmiInitFlags.INIT_AMD_GPUS)
    return [_AmdCard(handle) for handle in smi.amdsmi_get_processor_handles()]


def _number(value: object) -> int:
    return int(value) if isinstance(value, int | float) and value > 0 else 0


def _text(value: object) -> str:
    return value if isinstance(value, str) and value != "N/A" else ""


class _AmdCard:
    def __init__(self, handle: object) -> None:
        self._handle = handle
        self._engine_ns: dict[int, int] = {}
        self._last_read_ns = 0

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

    def state(self) -> CardState:
        total_kb = self._total_memory_kb()
        power = self._query(smi.amdsmi_get_power_info)
        fan_speed = _number(self._query(smi.amdsmi_get_gpu_fan_speed, 0))
        max_fan_speed = _number(self._query(smi.amdsmi_get_gpu_fan_speed_max, 0))
        gpu = SampleGpu(
            uuid=_text(self._query(smi.amdsmi_get_gpu_device_uuid)),
            fan=round(100 * fan_speed / max_fan_speed) if max_fan_speed else 0,
            memory=_number(self._query(smi.amdsmi_get_gpu_memory_usage, smi.AmdSmiMemoryType.VRAM)) >> 10,
            ce_util=_number(self._query(smi.amdsmi_get_gpu_activity).get("gfx_activity")),
            temperature=self._temperature(),
            power=_number(power.get("current_socket_power")) or _number(power.get("average_socket_power")),
            power_limit=_number(self._query(smi.amdsmi_get_power_cap_info).get("power_cap")) // _MICROWATTS_PER_WATT,
            ce_clock=self._clock_mhz(smi.AmdSmiClkType.GFX, "clk"),
            memory_clock=self._clock_mhz(smi.AmdSmiClkType.MEM, "clk"),
        )
        return CardState(gpu, total_kb, self._usage_by_pid(gpu.ce_util))

    def _usage_by_pid(self, card_percent: int) -> dict[int, GpuProcessUsage]:
        """Return each process's usage.

        A process that is alone on the GPU gets the GPU's utilisation. Otherwise each gets its engine time since the
        last call, which some drivers do not count.
        """
        processes = self._query(smi.amdsmi_get_gpu_process_list)
        now_ns = time.monotonic_ns()
        elapsed_ns = now_ns - self._last_read_ns
        previous_engine_ns = self._engine_ns
        self._last_read_ns = now_ns
        self._engine_ns = {process["pid"]: _number(process["engine_usage"]["gfx"]) for process in processes}
        usage = {}
        for process in processes:
            pid = process["pid"]
            used_ns = self._engine_ns[pid] - previous_engine_ns.get(pid, self._engine_ns[pid])
            percent = card_percent if len(processes) == 1 else min(max(100 * used_ns / elapsed_ns, 0), 100)
            usage[pid] = GpuProcessUsage(percent, memory_kb=_number(process["memory_usage"]["vram_mem"]) >> 10)
        return usage
