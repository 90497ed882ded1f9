"""What programs may rely on, as names that can be compared between versions."""

import inspect
import re
from unittest import mock

import msgspec

from collector import api
from collector.cli.main import COMMANDS, cli
from collector.cluster.faults import Component
from collector.cluster.links import Link
from collector.config.schema import Config
from collector.config.site import Site
from collector.export.receipts import Header, Receipt
from collector.hardware.registers import RegisterMap
from collector.health import coverage_rows, doctor, status
from collector.jobs.stats import JobStats, NodeStats
from collector.jobs.totals import Total
from collector.lifecycle.summary import Summary
from collector.node import plan, plugin
from collector.nodes.outages import Outage, OutageTotal
from collector.nodes.suspects import Suspect
from collector.notify import admins, templates
from collector.notify.admin_events import AdminEvent
from collector.sql.derived import DERIVED_TABLES
from collector.sql.views import derived_view, views_of
from collector.usage.row import Figures
from collector.web.app import create_app
from collector.web.visit import Visit
from jobspool import wsgi
from spool.archive import verify
from spool.archive.manifest import JournalEntry, Manifest, Origin
from spool.errors import UsageError
from spool.records.kinds import ERROR, MODELS
from tests.support import T0, iso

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
ROWS |= {"nodes": Outage, "nodes --by": OutageTotal, "nodes --suspect": Suspect, "usage": Figures}
FILES = {"manifest": Manifest, "journal": JournalEntry, "origin": Origin, "export header": Header, "receipt": Receipt}
FILES |= {"register map": RegisterMap}

NODE_COMMAND = f"node c1 --at {iso(T0)}"
#: The commands whose JSON has keys that are in no type of `ROWS`.
JSON_COMMANDS = ("job 7", NODE_COMMAND)

CSV_COMMANDS = ("job 7", "jobs", "jobs --by user", "lifecycle", "lifecycle --summary", "hardware", "hardware --faults")
CSV_COMMANDS += ("hardware --sensors", "hardware --links", "coverage", "rejected", "verify")
CSV_COMMANDS += (NODE_COMMAND, "nodes", "nodes --by node", "nodes --by reason", "nodes --suspect", "usage --by user")


def fields(prefix, kind):
    for member in getattr(kind, "fields", ()):
        yield f"{prefix}{member.name}"
        yield from fields(f"{prefix}{member.name}.", member.type)
    for inner in (*getattr(kind, "types", ()), *(getattr(kind, n, None) for n in ("type", "item_type", "value_type"))):
        if isinstance(inner, msgspec.inspect.Type):
            yield from fields(prefix, inner)


def web_names(jobspool):
    """Each page's path, and the parameters that the page accepts."""
    app = create_app(Site.find(jobspool.root, jobspool.config, None, {}))
    for rule in app.url_map.iter_rules():
        if rule.endpoint != "asset":
            with mock.patch.object(Visit, "parameters", side_effect=UsageError("Stopped")) as parameters:
                app.test_client().get(re.sub("<.*>", "7", rule.rule))
            path = re.sub("<.*>", "*", rule.rule)
            yield f"web {path}"
            yield from (f"web {path} {name}" for name in parameters.call_args.args)
    yield from (f"wsgi {name}" for name in wsgi.__all__)


def notice_names():
    for template, variables in templates._VARIABLES.items():
        yield from (f"template {template} {variable}" for variable in variables)
    yield from (f"webhook events.{name}" for name in admins._document(mock.Mock(AdminEvent)))


def output_names(jobspool):
    for command in JSON_COMMANDS:
        yield from (f"json {command} {key}" for row in jobspool.rows(*command.split()) for key in row)
    metrics = jobspool("status", "--format", "prometheus", code=None).stdout.decode()
    yield from (f"prometheus {name}" for name in re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE))


def interface(jobspool):
    found = {*web_names(jobspool), *notice_names(), *output_names(jobspool), f"entry points {plan.ENTRY_POINTS}"}
    found |= {f"sampler {name}" for name in (plan.SAMPLE, plan.CGROUP, plan.SYSINFO, *plan.BUILT_IN, *plan.HARDWARE)}
    for name in (plan.CGROUP, *plan.BUILT_IN, *plan.HARDWARE):
        found.update(f"sampler {name} {key}" for key in (*plan._COMMON_KEYS, *plan.sampler_class(name).options))
    for name in COMMANDS:
        for option in cli.get_command(None, name).params:
            for flag in (flag for flag in option.opts if flag[0] == "-"):
                found.update(f"command {name} {flag} {c}".strip() for c in getattr(option.type, "choices", [""]))
    for what, models in (("config", {"": Config}), ("record", MODELS), ("row", ROWS), ("file", FILES)):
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
    record_views = (view for kind in (*MODELS, ERROR) for view in views_of(kind))
    for view in (*record_views, *map(derived_view, DERIVED_TABLES)):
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
