"""All that `job` reports about one attempt."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from collector.jobs.advice.request import Suggestion
from collector.jobs.advice.wording import Advice
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.explain.explanation import Explanation
from collector.jobs.output_path import expand_output_path
from collector.jobs.runs import JobAttempt
from collector.jobs.stats import JobStats, NodeStats
from slurm import hostlist
from spool.records.hardware import Hardware
from spool.records.lifecycle import LifecycleEvent, Step

#: The field of a node's hooks that has the time of each event.
_HOOK_TIMES = {"PROLOG": "prolog_time", "EPILOG": "epilog_time"}


@dataclass
class Job:
    stats: JobStats
    calculator: EfficiencyCalculator
    advice: list[Advice]
    missing: list[str]
    faults: list[Hardware]
    #: All attempts of this job, including this one.
    attempts: list[JobAttempt]
    explanation: Explanation = field(default_factory=Explanation)
    suggestion: Suggestion | None = None

    @cached_property
    def per_node(self) -> list[NodeStats]:
        return self.calculator.node_stats()

    @property
    def steps(self) -> list[Step]:
        return lifecycle.steps if (lifecycle := self.calculator.run.lifecycle) else []

    @property
    def events(self) -> list[LifecycleEvent]:
        """The lifecycle's events. That has one event for all prologs, which here names all of their nodes."""
        lifecycle = self.calculator.run.lifecycle
        if lifecycle is None:
            return []

        def with_all_nodes(event: LifecycleEvent) -> LifecycleEvent:
            name = _HOOK_TIMES.get(event.event)
            nodes = [hooks.node for hooks in lifecycle.hooks if name and not hooks.controller and getattr(hooks, name)]
            return msgspec.structs.replace(event, detail=",".join(hostlist.fold(nodes))) if len(nodes) > 1 else event

        return list(map(with_all_nodes, lifecycle.events))

    @property
    def submission(self) -> dict[str, str | None]:
        """Where and how the job was submitted."""
        lifecycle = self.calculator.run.lifecycle
        return {
            "work_directory": lifecycle.work_directory if lifecycle else None,
            "output_path": expand_output_path(lifecycle) if lifecycle else None,
            "submit_line": lifecycle.submit_line if lifecycle else None,
        }

    def row(self) -> dict[str, Any]:
        more: dict[str, Any] = {"attempts": len(self.attempts), "per_node": self.per_node, "advice": self.advice}
        more |= {"missing": self.missing, "events": self.events, "hardware": self.faults}
        more |= {"explanation": self.explanation.statements, "waits": self.explanation.waits}
        more |= {"suggested_request": self.suggestion, "steps": self.steps, **self.submission}
        return dict(msgspec.to_builtins(msgspec.structs.asdict(self.stats) | more))
