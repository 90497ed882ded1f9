"""What programs may rely on, as names that can be compared between versions."""

import inspect

import msgspec

from collector import api
from collector.cli.main import COMMANDS, cli
from collector.cluster.faults import Component
from collector.cluster.links import Link
from collector.config.schema import Config
from collector.health import coverage_rows, doctor, status
from collector.jobs.stats import JobStats, NodeStats
from collector.jobs.totals import Total
from collector.lifecycle.summary import Summary
from collector.node import plan, plugin
from collector.sql.views import views_of
from spool.archive import verify
from spool.records.kinds import ERROR, MODELS

ROWS = {
    "jobs": JobStats,
    "jobs --by": Total,
    "job per_node": NodeStats,
    "hardware": Component,
    "hardware --links": Link,
}
ROWS |= {
    "coverage": coverage_rows.CoverageRow,
    "status": status.StatusRow,
    "doctor": doctor.Finding,
    "verify": verify.Finding,
}
ROWS |= {"lifecycle --summary": Summary}


CSV_COMMANDS = ("job 7", "jobs", "jobs --by user", "lifecycle", "lifecycle --summary", "hardware", "hardware --faults")
CSV_COMMANDS += ("hardware --sensors", "hardware --links", "coverage", "rejected", "verify")


def fields(prefix, kind):
    for member in getattr(kind, "fields", ()):
        yield f"{prefix}{member.name}"
        yield from fields(f"{prefix}{member.name}.", member.type)
    for inner in (*getattr(kind, "types", ()), *(getattr(kind, n, None) for n in ("type", "item_type", "value_type"))):
        if isinstance(inner, msgspec.inspect.Type):
            yield from fields(prefix, inner)


def interface():
    found = {f"sampler {name}" for name in (*plan.BUILT_IN, *plan.HARDWARE)}
    for name in COMMANDS:
        for option in cli.get_command(None, name).params:
            for flag in (flag for flag in option.opts if flag[0] == "-"):
                found.update(f"command {name} {flag} {c}".strip() for c in getattr(option.type, "choices", [""]))
    for what, models in (("config", {"": Config}), ("record", MODELS), ("row", ROWS)):
        for name, model in models.items():
            found.update(fields(f"{what} {name}".strip() + " ", msgspec.inspect.type_info(model)))
    for thing in (*(getattr(api, name) for name in api.__all__), plugin.Sampler, plugin.Metric):
        found.add(prefix := f"python {thing.__name__}")
        for name, method in inspect.getmembers(thing, inspect.isfunction):
            if name == "__init__" or name[0] != "_":
                found.update(f"{prefix}.{name} {n} {p}" for n, p in enumerate(inspect.signature(method).parameters))
    return found


def columns(jobspool):
    """The columns of each SQL view and CSV output, in their order. The Parquet tables have those of the views."""
    found = {}
    for view in (view for kind in (*MODELS, ERROR) for view in views_of(kind)):
        found[f"view {view.name}"] = " ".join(f"{name}:{sql_type}" for name, sql_type in view.columns.items())
    for command in CSV_COMMANDS:
        header = jobspool(*command.split(), "--format", "csv").stdout.decode().splitlines()[0]
        found[f"csv {command}"] = header.replace(",", " ")
    return found


def answers(jobspool):
    (job,) = jobspool.rows("job", "7")
    return {
        "records": sorted(line.decode() for line in jobspool.lines()),
        "job": [job[name] for name in ("job_id", "nodes", "cpu_seconds", "peak_memory_kb", "coverage")],
        "attempts": [[row["id"], row["outcome"]] for row in jobspool.rows("lifecycle")],
        "rejected": [row["id"] for row in jobspool.rows("rejected")],
    }
