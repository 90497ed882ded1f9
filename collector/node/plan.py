"""Which samplers run, on what schedule and with what options. Config errors are found here, before any starts."""

import importlib
import math
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from collector.config.schema import Config, Processes
from collector.suggestions import did_you_mean
from collector.units import Seconds
from spool.background import BackgroundCall
from spool.errors import UsageError
from spool.records.times import DAY

ENTRY_POINTS = "jobspool.samplers"
SAMPLE, CGROUP, SYSINFO = "sample", "cgroup", "sysinfo"
#: The samplers that run unless the config turns them off. The times of their records are whole seconds.
_ON_BY_DEFAULT = (SAMPLE, CGROUP, SYSINFO)

#: The built-in samplers of `metrics` records, each with its module in `collector.node.samplers`.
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
    "pm_counters": "cray",
}
#: The same for `hardware` and `sensor` records. Each is a `RecordSampler`, created from the node and its options.
HARDWARE = {
    "kmsg": "kernel_log",
    "hwmon": "hardware_monitors",
    "edac": "hardware_monitors",
    "ipmi": "ipmi",
    "mlxlink": "mlxlink",
}
#: Release 0.1 had no samplers of these names, so a site may have given one of them to a plugin.
_REPLACEABLE = (CGROUP, "pm_counters")
#: The config keys that every sampler accepts. Any other key is one of the sampler's own options.
_COMMON_KEYS = ("enabled", "interval", "offset", "timeout", "on_hook")
#: The keys that `cgroup` takes from `sample`, unless it has its own.
_SCHEDULE_KEYS = ("interval", "offset", "on_hook")
_NOT_ON_HOOK_BY_DEFAULT = (SYSINFO, "ipmi", "mlxlink")
_MIN_INTERVAL_SECONDS = 0.1
_IMPORT_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class SamplerPlan:
    """The schedule and options of one sampler."""

    name: str
    interval_seconds: float
    offset_seconds: float
    timeout_seconds: float
    #: Whether it takes an extra sample when a job starts or ends.
    on_hook: bool
    options: Mapping[str, str]
    #: The `[processes]` table of the config. Only the `sample` sampler has it.
    processes: Processes | None = None
    #: Whether a site's plugin has this name too, and runs in place of the built-in sampler.
    replaces_built_in: bool = False

    def next_time_after(self, seconds: float) -> float:
        """Return the first scheduled time after `seconds`. Both are in seconds since the epoch."""
        margin_seconds = 1e-4  # without it, a rounding error could give the same time twice
        intervals = math.floor((seconds - self.offset_seconds + margin_seconds) / self.interval_seconds) + 1
        return round(intervals * self.interval_seconds + self.offset_seconds, 6)


def sampler_class(name: str, replaces_built_in: bool = False) -> Any:
    """Import a sampler's class. Raises UsageError for an unknown name, or any error from importing a plugin."""
    if replaces_built_in:
        return _installed_plugins()[name].load()
    if name == CGROUP:
        return importlib.import_module("collector.node.cgroup.sampler").CgroupSampler
    if module := (BUILT_IN | HARDWARE).get(name):
        return getattr(importlib.import_module(f"collector.node.samplers.{module}"), name.title().replace("_", ""))
    plugins = _installed_plugins()
    if name not in plugins.names:
        known = [*_ON_BY_DEFAULT, *BUILT_IN, *HARDWARE, *sorted(plugins.names)]
        raise UsageError(
            f"Unknown sampler {name!r} (installed samplers: {', '.join(known)}){did_you_mean(name, known)}"
        )
    return plugins[name].load()


def _installed_plugins() -> Any:
    from importlib.metadata import entry_points

    importlib.invalidate_caches()
    return entry_points(group=ENTRY_POINTS)


def resolve_options(name: str, given: Mapping[str, str], defaults: Mapping[str, str | None]) -> dict[str, str]:
    """Return a sampler's options, with defaults filled in. Raises UsageError for an unknown or missing key."""
    for key in given:
        if key not in defaults:
            raise UsageError(f"Sampler {name}: unknown key {key!r}{did_you_mean(key, [*defaults, *_COMMON_KEYS])}")
    options = {}
    for key, value in {**defaults, **given}.items():
        if value is None:
            raise UsageError(f"Sampler {name}: the required key {key!r} is missing")
        options[key] = value
    return options


def make_plans(config: Config, extra: Iterable[str] = (), interval: float | None = None) -> dict[str, SamplerPlan]:
    """Return the plan of each enabled sampler, by name. Raises UsageError.

    `extra` has the values of `--sampler`, each as `NAME KEY=VALUE ...`. `interval` replaces `agent.interval`.
    """
    tables: dict[str, dict[str, str]] = {}
    for name, table in config.samplers.items():
        tables[name] = {key: _option_text(value) for key, value in table.items()}
    for text in extra:
        try:
            name, *assignments = shlex.split(text)
            tables[name] = tables.get(name, {}) | dict(assignment.split("=", 1) for assignment in assignments)
        except ValueError:
            raise UsageError(
                f"Invalid --sampler {text!r}. Use 'NAME KEY=VALUE ...', for example 'netdev exclude=lo'"
            ) from None
    replaced = [name for name in _REPLACEABLE if name in tables and name in _installed_plugins().names]
    tables = {name: {} for name in _ON_BY_DEFAULT} | tables
    if CGROUP not in replaced and _parse_bool(SAMPLE, tables[SAMPLE], "enabled", default=True):
        schedule_of_sample = {key: value for key, value in tables[SAMPLE].items() if key in _SCHEDULE_KEYS}
        tables[CGROUP] = schedule_of_sample | tables[CGROUP]
    return {
        name: _make_plan(name, table, config, interval or config.agent.interval, name in replaced)
        for name, table in tables.items()
        if _parse_bool(name, table, "enabled", default=True)
    }


def _option_text(value: object) -> str:
    """Return a TOML value as it would be written in `--sampler`."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parse_bool(name: str, table: dict[str, str], key: str, default: bool) -> bool:
    if key not in table:
        return default
    if table[key] not in ("true", "false"):
        raise UsageError(f"Sampler {name}: invalid value {table[key]!r} for {key}. Use true or false")
    return table[key] == "true"


def _parse_seconds(name: str, table: dict[str, str], key: str, default: float) -> float:
    try:
        return Seconds.parse(table[key]) if key in table else default
    except ValueError as error:
        raise UsageError(f"Sampler {name}, key {key}: {error}") from None


def _make_plan(
    name: str, table: dict[str, str], config: Config, default_interval: float, replaces_built_in: bool
) -> SamplerPlan:
    if name == CGROUP and not replaces_built_in:  # a config without `sample` may have a shorter interval
        default_interval = max(default_interval, 1)
    interval = _parse_seconds(name, table, "interval", DAY if name == SYSINFO else default_interval)
    offset = _parse_seconds(name, table, "offset", config.agent.offset)
    timeout = _parse_seconds(name, table, "timeout", config.agent.timeout)
    min_interval = 1 if name in _ON_BY_DEFAULT and not replaces_built_in else _MIN_INTERVAL_SECONDS
    if interval < min_interval:
        raise UsageError(f"Sampler {name}: invalid interval {interval:g}s. Use at least {min_interval}s")
    if timeout <= 0:
        raise UsageError(f"Sampler {name}: invalid timeout {timeout:g}s. Use more than 0s")
    options = {key: value for key, value in table.items() if key not in _COMMON_KEYS}
    _check_options(name, options, timeout, replaces_built_in)
    return SamplerPlan(
        name,
        interval_seconds=interval,
        offset_seconds=offset,
        timeout_seconds=timeout,
        on_hook=_parse_bool(name, table, "on_hook", default=name not in _NOT_ON_HOOK_BY_DEFAULT),
        options=options,
        processes=config.processes if name == SAMPLE else None,
        replaces_built_in=replaces_built_in,
    )


def _check_options(name: str, options: Mapping[str, str], timeout_seconds: float, replaces_built_in: bool) -> None:
    """Raise UsageError for an unknown sampler, an unknown key or a missing key."""
    try:
        defaults = {}
        if name not in (SAMPLE, SYSINFO):
            loading = BackgroundCall(lambda: sampler_class(name, replaces_built_in).options)
            defaults = loading.result(min(timeout_seconds, _IMPORT_TIMEOUT_SECONDS))
        resolve_options(name, options, defaults)
    except UsageError:
        raise
    except Exception:
        # A plugin that cannot be imported must not stop the others. It fails again at its first sample, and is
        # reported then.
        pass
