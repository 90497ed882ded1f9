"""Which samplers are to run, when and with what keys. Mistakes in that are found here, before anything starts."""

import importlib
import math
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from collector.config.load import nearest
from collector.config.schema import Config, Processes
from collector.units import Seconds
from spool.background import BackgroundCall
from spool.errors import UsageError
from spool.records.times import DAY

ENTRY_POINTS = "jobspool.samplers"
SAMPLE, SYSINFO = "sample", "sysinfo"

BUILT_IN = {
    "meminfo": "kernel",
    "vmstat": "kernel",
    "procstat": "kernel",
    "loadavg": "kernel",
    "netdev": "network",
    "infiniband": "network",
    "diskstats": "storage",
    "nfs": "storage",
    "lustre": "storage",
    "rapl": "rapl",
}
#: Samplers of records other than `metrics`: each is a `Source` that is made from the node and its keys.
HARDWARE = {
    "kmsg": "kernel_log",
    "hwmon": "hardware_monitors",
    "edac": "hardware_monitors",
    "ipmi": "ipmi",
    "mlxlink": "mlxlink",
}
_SHARED_KEYS = ("enabled", "interval", "offset", "timeout", "on_hook")
_LEAST_INTERVAL = 0.1
_LOAD_SECONDS = 5


@dataclass(frozen=True)
class Plan:
    name: str
    interval: float
    offset: float
    timeout: float
    #: Whether a job's start or end makes it sample at once.
    on_hook: bool
    options: Mapping[str, str]
    processes: Processes | None = None

    def mark_after(self, seconds: float) -> float:
        # The margin keeps rounding from giving the same mark twice.
        return round((math.floor((seconds - self.offset + 1e-4) / self.interval) + 1) * self.interval + self.offset, 6)


def sampler_class(name: str) -> Any:
    """Raises UsageError for an unknown name, and whatever a plugin raises when it is imported."""
    if module := (BUILT_IN | HARDWARE).get(name):
        return getattr(importlib.import_module(f"collector.node.samplers.{module}"), name.title())
    from importlib.metadata import entry_points

    importlib.invalidate_caches()
    plugins = entry_points(group=ENTRY_POINTS)
    if name not in plugins.names:
        known = [SAMPLE, SYSINFO, *BUILT_IN, *HARDWARE, *sorted(plugins.names)]
        raise UsageError(f"there is no sampler {name}{nearest(name, known)} (installed: {', '.join(known)})")
    return plugins[name].load()


def full_options(name: str, given: Mapping[str, str], declared: Mapping[str, str | None]) -> dict[str, str]:
    for key in given:
        if key not in declared:
            raise UsageError(f"sampler {name} has no key {key}{nearest(key, [*declared, *_SHARED_KEYS])}")
    options = {**declared, **given}
    if missing := [key for key, value in options.items() if value is None]:
        raise UsageError(f"sampler {name} needs the key {missing[0]}")
    return {key: value for key, value in options.items() if value is not None}


def make_plans(config: Config, extra: Iterable[str] = (), interval: float | None = None) -> dict[str, Plan]:
    """`extra` has the command line's samplers, each as `NAME KEY=VALUE...`. Raises UsageError."""
    tables: dict[str, dict[str, str]] = {SAMPLE: {}, SYSINFO: {}}
    for name, table in config.samplers.items():
        tables[name] = {
            key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in table.items()
        }
    for text in extra:
        try:
            name, *words = shlex.split(text)
            tables[name] = tables.get(name, {}) | dict(word.split("=", 1) for word in words)
        except ValueError:
            raise UsageError(f"--sampler is {text!r}, expected 'NAME KEY=VALUE ...'") from None
    plans = (_plan(name, table, config, interval) for name, table in tables.items() if _flag(name, table, "enabled"))
    return {plan.name: plan for plan in plans}


def _flag(name: str, table: dict[str, str], key: str, default: bool = True) -> bool:
    if table.get(key, "true") not in ("true", "false"):
        raise UsageError(f"sampler {name}: {key} is {table[key]!r}, expected true or false")
    return table[key] == "true" if key in table else default


def _plan(name: str, table: dict[str, str], config: Config, usual: float | None) -> Plan:
    def seconds(key: str, default: float) -> float:
        try:
            return Seconds.parse(table[key]) if key in table else default
        except ValueError as error:
            raise UsageError(f"sampler {name}: {key}: {error}") from None

    agent = config.agent
    interval = seconds("interval", DAY if name == SYSINFO else usual or agent.interval)
    offset, timeout = seconds("offset", agent.offset), seconds("timeout", agent.timeout)
    least = 1 if name in (SAMPLE, SYSINFO) else _LEAST_INTERVAL  # Sonar's times are whole seconds
    if interval < least or timeout <= 0:
        raise UsageError(f"sampler {name}: the interval must be at least {least} s, and the timeout above zero")
    options = {key: value for key, value in table.items() if key not in _SHARED_KEYS}
    try:
        full_options(
            name,
            options,
            {}
            if name in (SAMPLE, SYSINFO)
            else BackgroundCall(lambda: sampler_class(name).options).result(min(timeout, _LOAD_SECONDS)),
        )
    except UsageError:
        raise
    except Exception:
        pass  # a plugin that cannot be loaded stops no other: it fails again, and is reported, when it is to run
    on_hook = _flag(name, table, "on_hook", name not in (SYSINFO, "ipmi", "mlxlink"))
    return Plan(name, interval, offset, timeout, on_hook, options, config.processes if name == SAMPLE else None)
