"""Records with their names replaced and their free text gone.

`_RULES` is an allow-list: a field or a type that it does not name is dropped.
"""

import hmac
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

from collector.lifecycle.condor.ad import EVENT_NAMES
from collector.lifecycle.summary import OUTCOMES
from collector.node.plan import BUILT_IN
from collector.queue.elements import STATUSES
from collector.queue.engine import NOWHERE
from slurm.states import ENDED, LOST, WAITING
from spool.errors import UsageError, explain
from spool.records.decode import SONARS_CONVENTIONS
from spool.records.hardware import SEVERITIES
from spool.records.kinds import ALIASES

_LEAST_KEY_BYTES = 32
_CONVENTIONS = msgspec.to_builtins(SONARS_CONVENTIONS)

Json = dict[str, Any]
#: Gives a value's replacement, or None to drop it. It also gets the object that holds the value.
Rule = Callable[["Pseudonyms", Any, Json], Any]
Rules = Mapping[str, "Rule | Rules"]


def _as_is(_: "Pseudonyms", value: Any, __: Json) -> Any:
    return value


def _keep(fields: str) -> Rules:
    """For numbers and times, which intake has checked, and for what only the site or its hardware names."""
    return dict.fromkeys(fields.split(), _as_is)


def _name(space: str) -> Rule:
    return lambda names, value, _: value and f"{space}-{names.digest(space, value)[:16]}"


def _matching(pattern: str, otherwise: str | None = None) -> Rule:
    return lambda _, value, __: value if re.fullmatch(pattern, value) else otherwise


def _digest(names: "Pseudonyms", value: str, _: Json) -> str:
    return names.digest("id", value)[:32]


def _uid(names: "Pseudonyms", value: int, _: Json) -> int:
    return int(names.digest("uid", str(value))[:12], 16)


def _resources(_: "Pseudonyms", value: str, __: Json) -> str:
    return ",".join(re.findall(r"(?:^|,)((?:billing|cpu|mem|node|energy|gres/gpu)=[0-9.]+[KMGTP]?)(?=,|\Z)", value))


def _state(names: "Pseudonyms", value: str, holder: Json) -> str:
    word = value.partition(" ")[0]  # Sonar keeps `CANCELLED by 1234`
    return word if word in _STATES else "OTHER"


def _site(names: "Pseudonyms", value: str, holder: Json) -> str:
    """A partition is the site's own word. A Condor site tag is a user's."""
    return value if holder.get("source") == "slurm" else _name("site")(names, value, holder)


def _slurms(_: "Pseudonyms", value: str, holder: Json) -> str | None:
    return value if holder.get("source") == "slurm" else None


def _metric_values(_: "Pseudonyms", values: Json, holder: Json) -> Json | None:
    return {k: v for k, v in values.items() if not isinstance(v, str)} if holder.get("sampler") in BUILT_IN else None


def _of_built_in(_: "Pseudonyms", value: Any, holder: Json) -> Any:
    return value if holder.get("sampler") in BUILT_IN else None


def _by_partition(names: "Pseudonyms", metric: Json, holder: Json) -> Json:
    sites = dict.fromkeys((NOWHERE, *(site["name"] for site in holder.get("sites", []))), _WORK)
    return names.object_of(metric, dict.fromkeys(STATUSES, sites))


_WORK = _keep("priority num_elem sum_jobs max_jobs_elem")
_LEVELS = _keep("column row cabinet chassis slot switch controller node aries gemini link nic")
_STATES = {*ENDED, *WAITING, LOST, *EVENT_NAMES.values(), "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING"}
_STATES |= {
    f"{who}_{what}"
    for who in ("JOB", "PRE_SCRIPT", "POST_SCRIPT", "SUBMIT")
    for what in ("STARTED", "SUCCESS", "FAILURE")
}
_STATES |= {
    "SUBMITTED",
    "DAGMAN_STARTED",
    "DAGMAN_FINISHED",
    "PROLOG",
    "EPILOG",
    "PROLOG_SLURMCTLD",
    "EPILOG_SLURMCTLD",
}
_STEP, _JOB_ID = _matching(r"[0-9+]*|batch|extern|interactive", "other"), _matching(r"[0-9.]+")
_SOURCE = _matching("slurm|condor|jobstate")
_PARTS = "array_job_id array_task_id het_job_id het_job_offset"
_WHO: Rules = {"user": _name("user"), "account": _name("account"), "name": _name("job")}
_ASKED: Rules = {"requested_resources": _resources, "allocated_resources": _resources}
_LAYOUT = _matching(r"(?:Unknown|Cyclic|Block|Plane|Arbitrary|CCyclic|CBlock|BCyclic|BBlock|cyclic|block)")
_ERROR: Rules = {**_keep("time cluster node"), "detail": lambda *_: "withheld"}

_RULES: dict[str, Rules] = {
    "sample": {
        "system": {
            **_keep("boot cpus used_memory load1 load5 load15 runnable_entities existing_entities"),
            "disks": _keep("name major minor stats"),
            "gpus": _keep(
                "index uuid failing fan compute_mode performance_state memory ce_util memory_util temperature power "
                "power_limit ce_clock memory_clock"
            ),
        },
        "jobs": {
            **_keep("job epoch"),
            "user": _name("user"),
            "processes": {
                **_keep(
                    "resident_memory virtual_memory pid ppid in_container num_threads cpu_avg cpu_util cpu_time "
                    "data_read data_written data_cancelled rolledup"
                ),
                "gpus": _keep("index uuid gpu_util gpu_memory gpu_memory_util"),
            },
        },
        "errors": _ERROR,
        **_keep("node"),
    },
    "sysinfo": {
        **_keep(
            "node os_name os_release architecture numa_nodes sockets cores_per_socket threads_per_core cpu_model "
            "memory distances"
        ),
        "cards": _keep(
            "index uuid address manufacturer model architecture driver firmware memory power_limit max_power_limit "
            "min_power_limit max_ce_clock max_memory_clock"
        ),
    },
    "cluster": {**_keep("slurm"), "partitions": _keep("name nodes"), "nodes": _keep("names states")},
    "jobs": {
        "slurm_jobs": {
            **_keep(
                f"job_id {_PARTS} submit_time time_limit partition nodes priority requested_cpus "
                "requested_memory_per_node requested_node_count start_time suspend_time end_time exit_code"
            ),
            "job_step": _STEP,
            "job_name": _name("job"),
            "job_state": _state,
            "distribution": _LAYOUT,
            "user_name": _name("user"),
            "account": _name("account"),
            "reservation": _name("reservation"),
            **_ASKED,
            "sacct": {
                **_keep(
                    "AveCPU AveDiskRead AveDiskWrite AveRSS AveVMSize ElapsedRaw MaxRSS MaxVMSize MinCPU SystemCPU "
                    "UserCPU"
                ),
                "AllocTRES": _resources,
            },
        }
    },
    "hardware": {
        **_keep("node component count uptime_seconds time_estimated rank"),
        "kind": _matching("mce|edac|aer|xid|oom|hwerr|redfish"),
        "severity": _matching("|".join(SEVERITIES)),
        "status": _matching("0x[0-9a-f]+"),
        "location": _LEVELS,
        "job_id": _JOB_ID,
        "raw": _digest,
        "log": _digest,
    },
    "sensor": {
        **_keep("node time_estimated"),
        "source": _matching("hwmon|edac|ipmi|mlxlink|sedc|redfish"),
        "readings": {**_keep("name value unit component read_time"), "location": _LEVELS},
    },
    "queue": {
        **_keep("total_query_time priorities_banded finished_seconds"),
        **dict.fromkeys(("workByStatus", "workByStatusAndPriority"), dict.fromkeys(STATUSES, _WORK)),
        **{f"{kind}JobsPerSite{aaa}": _by_partition for kind in ("unique", "possible", "exact") for aaa in ("", "AAA")},
        "sites": {**_keep("name nodes idle_nodes running_jobs"), "state": _matching("UP|DOWN|DRAIN|INACTIVE", "OTHER")},
    },
    "metrics": {
        **_keep("node jobs"),
        "sampler": _of_built_in,
        "values": _metric_values,
        "units": _of_built_in,
        "counters": _of_built_in,
    },
    "hook": {
        **_keep(f"node restart_count partition nodes {_PARTS} gpus exit_code signal"),
        "hook": _matching("(pro|epi)log(_slurmctld)?"),
        "job_id": _JOB_ID,
        "uid": _uid,
        **_WHO,
    },
    "heartbeat": {
        **_keep("node"),
        "role": _matching("collector|agent|outbox"),
        "sources": _keep(
            "name ok seconds interval_seconds records duplicates rejected missed complete_until clock_offset_seconds"
        ),
        "dropped": _keep("type records first last"),
    },
    "event": {
        **_keep("rank log_start position seen"),
        "source": _SOURCE,
        "event": _state,
        "job_id": _JOB_ID,
        "raw": _digest,
        "log": _digest,
        "name": _name("job"),
        "user": _name("user"),
        "workflow": _name("workflow"),
        "job": {
            **_keep(
                f"job_id submit accounted partition {_PARTS} eligible start end restarts exit_code signal priority "
                "time_limit_minutes nodes requested_cpus requested_nodes requested_memory_kb elapsed_seconds "
                "suspended_seconds user_cpu_seconds system_cpu_seconds ave_cpu_seconds min_cpu_seconds ave_rss_kb "
                "max_rss_kb ave_vm_kb max_vm_kb ave_read_kb ave_write_kb tasks"
            ),
            "state": _state,
            "step": _STEP,
            "distribution": _LAYOUT,
            "array_tasks": _matching("[0-9,:%-]+"),
            "uid": _uid,
            "cancelled_by": _uid,
            "qos": _name("qos"),
            "reservation": _name("reservation"),
            **_WHO,
            **_ASKED,
        },
    },
    "lifecycle": {
        **_keep(
            "generation revision attempt exit_code signal submit_time start_time end_time eligible_time "
            "queue_seconds run_seconds held_seconds pre_seconds post_seconds suspended_seconds user_cpu_seconds "
            f"system_cpu_seconds sent_bytes received_bytes time_limit_minutes {_PARTS}"
        ),
        "id": _digest,
        "supersedes": _digest,
        "source": _SOURCE,
        "job_id": _JOB_ID,
        "state": _state,
        "outcome": _matching("|".join(OUTCOMES), "unknown"),
        "site": _site,
        "hosts": _slurms,
        "workflow": _name("workflow"),
        "qos": _name("qos"),
        "cancelled_by": _uid,
        **_WHO,
        **_ASKED,
        "steps": {
            **_keep("start_time end_time exit_code signal hosts user_cpu_seconds system_cpu_seconds max_rss_kb"),
            **_keep("ave_rss_kb tasks"),
            "step": _STEP,
            "name": _name("job"),
            "state": _state,
        },
        "hooks": _keep("node controller prolog_time epilog_time gpus"),
        "events": {**_keep("time"), "event": _state, "job_id": _JOB_ID},
    },
}
_META: Rules = {
    "producer": _matching("jobspool|sonar", "other"),
    "version": _matching(r"[0-9.]+(-devel)?", "0"),
    **_keep("format"),
}


class Pseudonyms:
    def __init__(self, key: bytes) -> None:
        self._key = key

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            key = path.read_bytes()
        except OSError as error:
            raise UsageError(explain(error)) from None
        if len(key) < _LEAST_KEY_BYTES:
            raise UsageError(f"{path} has under {_LEAST_KEY_BYTES} bytes; make a key: head -c 32 /dev/urandom >FILE")
        return cls(key)

    def digest(self, space: str, text: str) -> str:
        return hmac.digest(self._key, f"{space}\0{text}".encode(), "sha256").hex()

    def apply(self, envelope: Json) -> Json | None:
        """None for a type that nobody has classed."""
        meta, data = self.object_of(envelope["meta"], _META), envelope.get("data")
        if _CONVENTIONS in envelope["meta"].get("attrs", []):  # without it some numbers would be misread
            meta["attrs"] = [_CONVENTIONS]
        if not data:
            return {"meta": meta, "errors": [self.object_of(error, _ERROR) for error in envelope["errors"]]}
        rules = _RULES.get(ALIASES.get(data["type"], data["type"]))
        if rules is None:
            return None
        attributes = self.object_of(data["attributes"], {**_keep("time cluster"), **rules})
        return {"meta": meta, "data": {"type": data["type"], "attributes": attributes}}

    def object_of(self, holder: Json, rules: Rules) -> Json:
        kept: Json = {}
        for name, value in holder.items():
            if (rule := rules.get(name)) is None:
                continue
            if value is None:
                kept[name] = None
            elif (new := self._value(value, rule, holder)) is not None:
                kept[name] = new
        return kept

    def _value(self, value: Any, rule: Rule | Rules, holder: Json) -> Any:
        if isinstance(value, list) and rule is not _as_is:
            return [new for item in value if (new := self._value(item, rule, holder)) is not None]
        return self.object_of(value, rule) if isinstance(rule, Mapping) else rule(self, value, holder)
