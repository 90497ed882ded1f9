"""An attempt's energy: Slurm's figure, or else that of its nodes' meters, and estimates for the rest of its run."""

from collections.abc import Callable
from itertools import pairwise

from collector.config.reporting import Energy
from collector.jobs.attempt_usage import AttemptUsage
from collector.jobs.capacity import CapacityOf
from collector.jobs.energy import scopes
from collector.jobs.energy.metered import Metered, MeteredHour
from collector.jobs.energy.node_power import MAX_NODE_WATTS
from collector.jobs.energy.periods import DIGITS, EnergyPeriod, set_energy
from collector.jobs.hosts import host_names
from collector.jobs.resources import Resources
from collector.jobs.span import HeldAmount, RunSpan, held_between
from collector.jobs.stats import JobStats
from spool.records.times import HOUR, hour_of

_JOULES_PER_KWH = 3.6e6
_KB_PER_GB = 1 << 20
#: A figure has the scope of this share of its energy. Otherwise its scope is mixed.
_MAIN_SCOPE_SHARE = 0.95
#: An attempt with more runs than this, such as a DAG node of many processes, is not divided at each of them.
_MAX_PERIODS = 64
_NOT_METERED = MeteredHour()
_NO_CONFIG = Energy()

_AmountOf = Callable[[Resources], float | None]


class EnergyFigure:
    """`gpus_of` returns the whole GPUs in an allocation."""

    def __init__(self, usage: AttemptUsage, span: RunSpan, capacity_of: CapacityOf, gpus_of: _AmountOf) -> None:
        self._usage, self._run, self._span, self._capacity_of = usage, usage.run, span, capacity_of
        self.config = usage.energy_config or _NO_CONFIG
        #: They cover the run without holes. The list is empty if nothing is known.
        self.periods: list[EnergyPeriod] = []
        self._kwh_by_scope: dict[str, float] = {}
        #: Why the energy that Slurm reports is not used.
        self.slurm_problem = ""
        slurm_joules = self._run.energy_joules
        if span.start is None or span.end <= span.start:
            return
        self._start = span.start
        self._is_alone = bool(slurm_joules or usage.energy) and self._had_nodes_to_itself()
        if slurm_joules and self._can_use_slurm(slurm_joules):
            self._kwh_by_scope[scopes.SLURM] = kwh = slurm_joules / _JOULES_PER_KWH
            self.periods = [EnergyPeriod(span.start, span.end, measured_kwh=kwh)]
        elif usage.energy or self.config.has_watts:
            metered = Metered()
            if usage.energy:
                metered = usage.energy.whole_nodes if self._is_alone else usage.energy.share
            self._add_periods(metered, gpus_of)

    def _had_nodes_to_itself(self) -> bool:
        """Return whether the attempt held all CPUs of its nodes all the time, and no other job was seen on them."""
        run, energy = self._run, self._usage.energy
        if run.source != "slurm" or not run.allocated.cpus or run.periods or run.suspended_seconds:
            return False
        node_cpus = [self._capacity_of(run.cluster, node, self._start).cpus for node in host_names(run.hosts)]
        if not node_cpus or None in node_cpus or run.allocated.cpus < sum(filter(None, node_cpus)):
            return False
        is_machine_larger = energy and energy.share.by_hour and not energy.whole_nodes.by_hour
        return not (is_machine_larger or self._usage.had_neighbours(self._span.end))

    def _can_use_slurm(self, joules: int) -> bool:
        if not self._is_alone:
            self.slurm_problem = "it is for whole nodes, and the job is not known to have had its nodes to itself"
        elif joules > MAX_NODE_WATTS * len(host_names(self._run.hosts)) * self._span.run_seconds:
            self.slurm_problem = "it is more than the job's nodes can have used"
        return not self.slurm_problem

    def _add_periods(self, metered: Metered, gpus_of: _AmountOf) -> None:
        """Add a period for each hour that has metered energy, and for the times between those."""
        start, end, config = self._start, self._span.end, self.config
        self._kwh_by_scope = {scope: joules / _JOULES_PER_KWH for scope, joules in metered.joules_by_scope.items()}
        host_watts = self._span.held_amounts(lambda held: _host_watts(held, config))
        gpu_watts = self._span.held_amounts(
            lambda held: config.watts_per_gpu and config.watts_per_gpu * (gpus_of(held) or 0)
        )
        nodes = [HeldAmount(held.start, held.end or end, self._node_count(held.hosts)) for held in self._span.periods]
        times: set[float] = {(hour + later) * HOUR for hour in metered.by_hour for later in (0, 1)}
        if len(nodes) <= _MAX_PERIODS:
            times.update(time for held in nodes for time in (held.start, held.end))
        for first, last in pairwise(sorted({start, end, *(time for time in times if start < time < end)})):
            hour = hour_of(first)
            counted = metered.by_hour.get(hour, _NOT_METERED)
            in_hour = held_between(nodes, hour * HOUR, (hour + 1) * HOUR)
            # An attempt whose end is not recorded is metered beyond the time that its row has.
            node_seconds = max(in_hour, counted.any_seconds) or 1
            metered_kwh = counted.joules * held_between(nodes, first, last) / node_seconds / _JOULES_PER_KWH
            host_joules = held_between(host_watts, first, last) * (1 - counted.host_seconds / node_seconds)
            gpu_joules = held_between(gpu_watts, first, last) * (1 - counted.gpu_seconds / node_seconds)
            period = EnergyPeriod(first, last, estimated_kwh=round((host_joules + gpu_joules) / _JOULES_PER_KWH, 9))
            if self._is_alone:
                period.measured_kwh = round(metered_kwh, 9)
            else:
                period.apportioned_kwh = round(metered_kwh, 9)
            if not period.estimated_kwh and held_between(nodes, first, last):
                period.coverage = round(counted.any_seconds / node_seconds, 4)
            self.periods.append(period)
        self._kwh_by_scope[scopes.ALLOCATION] = sum(period.estimated_kwh for period in self.periods)
        if not any(self._kwh_by_scope.values()):
            self.periods = []

    def _node_count(self, hosts: str) -> int:
        energy = self._usage.energy
        return len(host_names(hosts)) or (len(energy.counted_until) if energy else 0) or 1

    def add_to(self, row: JobStats) -> None:
        """Set the energy and the carbon in a whole attempt's row."""
        if not self.periods:
            return
        kwh, scope = max((kwh, scope) for scope, kwh in self._kwh_by_scope.items())
        row.energy_scope = scope if kwh >= _MAIN_SCOPE_SHARE * sum(self._kwh_by_scope.values()) else scopes.MIXED
        set_energy(row, self.periods)
        if row.energy_kwh is not None:
            row.facility_energy_kwh = round(row.energy_kwh * self.config.pue, DIGITS)
            if (grams_per_kwh := self.config.carbon_grams_per_kwh) is not None:
                row.co2_kg = round(row.facility_energy_kwh * grams_per_kwh / 1000, DIGITS)


def _host_watts(held: Resources, config: Energy) -> float:
    memory_gb = (held.memory_kb or 0) / _KB_PER_GB
    return (held.cpus or 0) * (config.watts_per_core or 0) + memory_gb * (config.watts_per_gb or 0)
