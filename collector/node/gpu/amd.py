"""AMD cards, through amdsmi, which gives the text `N/A` for what it does not know."""

import time
from collections.abc import Callable
from typing import Any

import amdsmi as smi

from collector.node.gpu.card import Card, State, Use
from spool.records.sonar import SampleGpu, SysinfoGpuCard

_MICROWATTS = 1_000_000


def cards() -> list[Card]:
    smi.amdsmi_init(smi.AmdSmiInitFlags.INIT_AMD_GPUS)
    return [_Card(handle) for handle in smi.amdsmi_get_processor_handles()]


def _number(value: object) -> int:
    return int(value) if isinstance(value, int | float) and value > 0 else 0


def _text(value: object) -> str:
    return value if isinstance(value, str) and value != "N/A" else ""


class _Card:
    def __init__(self, handle: object) -> None:
        self._handle = handle
        self._engine_ns: dict[int, int] = {}
        self._read_ns = 0

    def _ask(self, query: Callable[..., Any], *arguments: object) -> Any:
        try:
            return query(self._handle, *arguments)
        except smi.AmdSmiException:
            return {}

    def _total_kb(self) -> int:
        """Every card that works can tell this."""
        return _number(smi.amdsmi_get_gpu_memory_total(self._handle, smi.AmdSmiMemoryType.VRAM)) >> 10

    def _clocks(self, key: str) -> list[int]:
        kinds = (smi.AmdSmiClkType.GFX, smi.AmdSmiClkType.MEM)
        return [_number(self._ask(smi.amdsmi_get_clock_info, kind).get(key)) for kind in kinds]

    def describe(self) -> SysinfoGpuCard:
        chip, cap = self._ask(smi.amdsmi_get_gpu_asic_info), self._ask(smi.amdsmi_get_power_cap_info)
        ce_clock, memory_clock = self._clocks("max_clk")
        return SysinfoGpuCard(
            uuid=_text(self._ask(smi.amdsmi_get_gpu_device_uuid)),
            address=_text(self._ask(smi.amdsmi_get_gpu_device_bdf)),
            manufacturer="AMD",
            model=_text(chip.get("market_name")),
            architecture=_text(chip.get("target_graphics_version")),
            driver=_text(self._ask(smi.amdsmi_get_gpu_driver_info).get("driver_version")),
            firmware=_text(self._ask(smi.amdsmi_get_gpu_vbios_info).get("version")),
            memory=self._total_kb(),
            power_limit=_number(cap.get("power_cap")) // _MICROWATTS,
            max_power_limit=_number(cap.get("max_power_cap")) // _MICROWATTS,
            min_power_limit=_number(cap.get("min_power_cap")) // _MICROWATTS,
            max_ce_clock=ce_clock,
            max_memory_clock=memory_clock,
        )

    def state(self) -> State:
        total_kb = self._total_kb()
        power = self._ask(smi.amdsmi_get_power_info)
        fan, most_fan = (
            _number(self._ask(q, 0)) for q in (smi.amdsmi_get_gpu_fan_speed, smi.amdsmi_get_gpu_fan_speed_max)
        )
        sensors = (smi.AmdSmiTemperatureType.EDGE, smi.AmdSmiTemperatureType.HOTSPOT)
        degrees = (self._ask(smi.amdsmi_get_temp_metric, s, smi.AmdSmiTemperatureMetric.CURRENT) for s in sensors)
        ce_clock, memory_clock = self._clocks("clk")
        gpu = SampleGpu(
            uuid=_text(self._ask(smi.amdsmi_get_gpu_device_uuid)),
            fan=round(100 * fan / most_fan) if most_fan else 0,
            memory=_number(self._ask(smi.amdsmi_get_gpu_memory_usage, smi.AmdSmiMemoryType.VRAM)) >> 10,
            ce_util=_number(self._ask(smi.amdsmi_get_gpu_activity).get("gfx_activity")),
            temperature=next((value for value in degrees if isinstance(value, int)), 0),
            power=_number(power.get("current_socket_power")) or _number(power.get("average_socket_power")),
            power_limit=_number(self._ask(smi.amdsmi_get_power_cap_info).get("power_cap")) // _MICROWATTS,
            ce_clock=ce_clock,
            memory_clock=memory_clock,
        )
        return State(gpu, total_kb, self._uses(gpu.ce_util))

    def _uses(self, card_percent: int) -> dict[int, Use]:
        """A process that has the card to itself has the card's load. Others have their engine time, if counted."""
        processes = self._ask(smi.amdsmi_get_gpu_process_list)
        before, then, self._read_ns = self._engine_ns, self._read_ns, time.monotonic_ns()
        self._engine_ns = {process["pid"]: _number(process["engine_usage"]["gfx"]) for process in processes}
        uses = {}
        for process in processes:
            spent = self._engine_ns[process["pid"]] - before.get(process["pid"], self._engine_ns[process["pid"]])
            percent = card_percent if len(processes) == 1 else min(max(100 * spent / (self._read_ns - then), 0), 100)
            uses[process["pid"]] = Use(percent, _number(process["memory_usage"]["vram_mem"]) >> 10)
        return uses
