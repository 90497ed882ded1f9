"""What a pseudonymised export does with each field.

The rules are an allow-list: a field or record type that is not listed here is dropped.
"""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from collector.export.resources import MIG_PROFILE, standard_gres, standard_tres, standard_usage
from collector.jobs.figures import ACCOUNTING, CGROUP, SAMPLES
from collector.lifecycle.condor.ad import EVENT_NAMES
from collector.lifecycle.summary import OUTCOMES
from collector.node.plan import BUILT_IN
from collector.queue.elements import STATUSES
from collector.queue.engine import NO_POSSIBLE_SITE
from collector.summaries.energy import CARDS
from collector.summaries.revisions import INPUT_KINDS
from slurm.dumps.rows import FORMATS as DUMP_FORMATS
from slurm.states import ENDED, LOST, WAITING
from spool.records.hardware import SEVERITIES

if TYPE_CHECKING:
    from collector.export.pseudonyms import Pseudonyms

SENSOR_SOURCES = ("hwmon", "edac", "ipmi", "mlxlink", "sedc", "redfish")
_PM_COUNTERS = "pm_counters"

Json = dict[str, Any]
#: Takes the pseudonyms, a value and the object that contains it. Returns the replacement, or None to drop the value.
Rule = Callable[["Pseudonyms", Any, Json], Any]
Rules = Mapping[str, "Rule | Rules"]


def unchanged(_: "Pseudonyms", value: Any, __: Json) -> Any:
    return value


def _keep(fields: str) -> Rules:
    """Keep fields unchanged. Use it only for validated numbers and times, and names that the site or hardware chose."""
    return dict.fromkeys(fields.split(), unchanged)


def _pseudonym(namespace: str) -> Rule:
    """Return a rule that replaces a name with a pseudonym such as `user-4b9591c36cbb7acd`."""
    return lambda pseudonyms, value, _: value and f"{namespace}-{pseudonyms.digest(namespace, value)[:16]}"


def _matching(pattern: str, otherwise: str | None = None) -> Rule:
    """Return a rule that keeps a value that matches the pattern, and replaces any other with `otherwise`."""
    return lambda _, value, __: value if re.fullmatch(pattern, value) else otherwise


def _digest(pseudonyms: "Pseudonyms", value: str, _: Json) -> str:
    return pseudonyms.digest("id", value)[:32]


def _uid(pseudonyms: "Pseudonyms", value: int, _: Json) -> int:
    return int(pseudonyms.digest("uid", str(value))[:12], 16)


def _gid(pseudonyms: "Pseudonyms", value: int, _: Json) -> int:
    return int(pseudonyms.digest("gid", str(value))[:12], 16)


def _reduced(reduce: Callable[[str], str]) -> Rule:
    """Return a rule that keeps only the part of a text that `reduce` returns."""
    return lambda _, value, __: reduce(value)


def _state(pseudonyms: "Pseudonyms", value: str, parent: Json) -> str:
    word = value.partition(" ")[0]  # Sonar keeps `CANCELLED by 1234`
    return word if word in _STATES else "OTHER"


def _site(pseudonyms: "Pseudonyms", value: str, parent: Json) -> str:
    """Keep a Slurm partition, whose name the site chose. Replace a Condor site tag, which a user chose."""
    return value if parent.get("source") == "slurm" else _pseudonym("site")(pseudonyms, value, parent)


def _keep_if_slurm(_: "Pseudonyms", value: str, parent: Json) -> str | None:
    return value if parent.get("source") == "slurm" else None


def _period(pseudonyms: "Pseudonyms", period: Json, lifecycle: Json) -> Json:
    """Pseudonymise a period. Like its lifecycle, it keeps its hosts only if they are Slurm's."""
    hosts = _keep("hosts") if lifecycle.get("source") == "slurm" else {}
    return pseudonyms.apply_rules(period, {**_PERIOD_FIELDS, **hosts})


def _is_from_built_in_sampler(record: Json) -> bool:
    """Return whether a `metrics` record has only built-in names. A plugin can be called `pm_counters` too."""
    if record.get("sampler") != _PM_COUNTERS:
        return record.get("sampler") in BUILT_IN
    names = {*record.get("values", ()), *record.get("counters", ())}
    return names == {"energy"} and record.get("units") == {"energy": "J"}


def _is_built_in_meter(meter: Json) -> bool:
    """Return whether a meter has only built-in names. A plugin can be called `pm_counters` or `gpu` too."""
    component = meter.get("component") or ""
    if meter["source"] == _PM_COUNTERS:
        return meter["name"] == "energy" and not component
    if meter["source"] == CARDS:
        return meter["name"] == "power" and component.isdigit()
    return meter["source"] in (*BUILT_IN, *SENSOR_SOURCES)


def _metric_values(_: "Pseudonyms", values: Json, parent: Json) -> Json | None:
    return {k: v for k, v in values.items() if not isinstance(v, str)} if _is_from_built_in_sampler(parent) else None


def _keep_if_built_in(_: "Pseudonyms", value: Any, parent: Json) -> Any:
    return value if _is_from_built_in_sampler(parent) else None


def _meter_name(pseudonyms: "Pseudonyms", value: str, meter: Json) -> str:
    """Keep the names of a built-in meter. Those of any other are free text, but must still tell meters apart."""
    return value if _is_built_in_meter(meter) else _pseudonym("meter")(pseudonyms, value, meter)


def _keep_if_cluster_node(_: "Pseudonyms", value: str, row: Json) -> str | None:
    return value if row["source"] in ("slurm", SAMPLES) else None


def _by_partition(pseudonyms: "Pseudonyms", metric: Json, parent: Json) -> Json:
    sites = dict.fromkeys((NO_POSSIBLE_SITE, *(site["name"] for site in parent.get("sites", []))), _QUEUE_TOTALS)
    return pseudonyms.apply_rules(metric, dict.fromkeys(STATUSES, sites))


_QUEUE_TOTALS = _keep("priority num_elem sum_jobs max_jobs_elem")
_LOCATION_FIELDS = _keep("column row cabinet chassis slot switch controller node aries gemini link nic")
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
_OUTCOME = _matching("|".join(OUTCOMES), "unknown")
_ARRAY_AND_HET_FIELDS = "array_job_id array_task_id het_job_id het_job_offset"
_OWNER_FIELDS: Rules = {"user": _pseudonym("user"), "account": _pseudonym("account"), "name": _pseudonym("job")}
_TRES, _TRES_USAGE = _reduced(standard_tres), _reduced(standard_usage)
_RESOURCE_FIELDS: Rules = {"requested_resources": _TRES, "allocated_resources": _TRES}
_PERIOD_FIELDS: Rules = {
    **_keep("start_time end_time suspended_seconds user_cpu_seconds system_cpu_seconds peak_memory_kb busy_gpus"),
    "allocated_resources": _TRES,
}
#: Only Slurm's own words and job ids, as in `afterok:7_*(unfulfilled),singleton`.
_DEPENDENCY = _matching(
    r"(?:after(?:any|burstbuffer|corr|notok|ok)?|singleton|expand|\((?:unfulfilled|fulfilled|failed)\)|[0-9:_*+,?])+"
)
_SLURM_DETAIL_FIELDS: Rules = {
    **_keep("failed_node consumed_energy_joules"),
    "group": _pseudonym("group"),
    "dependency": _DEPENDENCY,
}
_DISTRIBUTION = _matching(r"(?:Unknown|Cyclic|Block|Plane|Arbitrary|CCyclic|CBlock|BCyclic|BBlock|cyclic|block)")
ERROR_RULES: Rules = {**_keep("time cluster node"), "detail": lambda *_: "withheld"}
_CGROUP_FIELDS: Rules = {
    **_keep(
        "job_id cpu_seconds system_cpu_seconds memory_kb shared_memory_kb cache_kb swap_kb charged_kb "
        "peak_charged_kb limit_kb oom_kills limit_ooms cpu_stall_seconds memory_stall_seconds io_stall_seconds "
        "cgroup_id"
    ),
    "cpuset": _matching("[0-9,-]+"),
}
_SERIES_FIELDS = _keep("start ends readings")
#: What the series of a node and of a job's processes have in common.
_LOAD_FIELDS: Rules = {
    **_SERIES_FIELDS,
    **_keep("cpu_seconds memory_kb read_kb written_kb"),
    "gpu_source": _matching("gpu|sample", "other"),
    "gpus": _keep("index uuid mig share util_percent peak_percent memory_kb shared unattributed"),
}

RECORD_RULES: dict[str, Rules] = {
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
            "user": _pseudonym("user"),
            "processes": {
                **_keep(
                    "resident_memory virtual_memory pid ppid in_container num_threads cpu_avg cpu_util cpu_time "
                    "data_read data_written data_cancelled rolledup"
                ),
                "gpus": _keep("index uuid gpu_util gpu_memory gpu_memory_util"),
            },
        },
        "errors": ERROR_RULES,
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
                f"job_id {_ARRAY_AND_HET_FIELDS} submit_time time_limit partition nodes priority requested_cpus "
                "requested_memory_per_node requested_node_count start_time suspend_time end_time exit_code"
            ),
            "job_step": _STEP,
            "job_name": _pseudonym("job"),
            "job_state": _state,
            "distribution": _DISTRIBUTION,
            "user_name": _pseudonym("user"),
            "account": _pseudonym("account"),
            "reservation": _pseudonym("reservation"),
            **_RESOURCE_FIELDS,
            "sacct": {
                **_keep(
                    "AveCPU AveDiskRead AveDiskWrite AveRSS AveVMSize ElapsedRaw MaxRSS MaxVMSize MinCPU SystemCPU "
                    "UserCPU"
                ),
                "AllocTRES": _TRES,
            },
        }
    },
    "hardware": {
        **_keep("node component count uptime_seconds time_estimated rank"),
        "kind": _matching("mce|edac|aer|xid|oom|memory_failure|apei|hwerr|redfish|unknown"),
        "severity": _matching("|".join(SEVERITIES)),
        "status": _matching("0x[0-9a-f]+"),
        "location": _LOCATION_FIELDS,
        "job_id": _JOB_ID,
        "raw": _digest,
        "log": _digest,
    },
    "sensor": {
        **_keep("node time_estimated"),
        "source": _matching("|".join(SENSOR_SOURCES)),
        "readings": {**_keep("name value unit component read_time"), "location": _LOCATION_FIELDS},
    },
    "cgroup": {
        **_keep("node cgroup_version"),
        "jobs": _CGROUP_FIELDS,
    },
    "gpu": {
        **_keep("node"),
        "devices": {
            **_keep("index uuid mig share util_percent memory_kb total_memory_kb"),
            "mig_profile": _matching(MIG_PROFILE),
            "jobs": _keep("job_id util_percent memory_kb"),
        },
    },
    "usage": {
        **_keep("node revision partial boots"),
        **dict.fromkeys(("inputs", "earlier_inputs"), _keep(" ".join(INPUT_KINDS))),
        **dict.fromkeys(("sample_times", "cgroup_times"), _keep("times interval_seconds")),
        "load": {**_LOAD_FIELDS, **_keep("cpus load_average"), "cards": _keep("index failing peak_celsius")},
        "energy": {
            **_SERIES_FIELDS,
            **_keep("first last joules"),
            **dict.fromkeys(("source", "name", "component"), _meter_name),
            "unit": _matching("J|W", "other"),
        },
        "jobs": {
            **_keep("job_id"),
            "user": _pseudonym("user"),
            "processes": {
                **_LOAD_FIELDS,
                **_keep("lost_process restarted node_devices"),
                **dict.fromkeys(("first", "last"), _keep("cpu_seconds pid_checksum read_kb written_kb busy_cores")),
            },
            "cgroups": {
                **_SERIES_FIELDS,
                **_keep(
                    "cpu_seconds memory_kb peak_cache_kb peak_with_swap_kb cpu_stall_seconds memory_stall_seconds "
                    "io_stall_seconds oom_kills"
                ),
                **dict.fromkeys(("first", "last"), _CGROUP_FIELDS),
            },
        },
    },
    "nodes": {
        "groups": {
            **_keep("names states reason_time cpus threads_per_core memory_kb"),
            "reason_user": _pseudonym("user"),
            "gres": _reduced(standard_gres),
        }
    },
    "queue": {
        **_keep("total_query_time priorities_banded finished_seconds"),
        **dict.fromkeys(("workByStatus", "workByStatusAndPriority"), dict.fromkeys(STATUSES, _QUEUE_TOTALS)),
        **{f"{kind}JobsPerSite{aaa}": _by_partition for kind in ("unique", "possible", "exact") for aaa in ("", "AAA")},
        "sites": {**_keep("name nodes idle_nodes running_jobs"), "state": _matching("UP|DOWN|DRAIN|INACTIVE", "OTHER")},
    },
    "metrics": {
        **_keep("node jobs"),
        "sampler": _keep_if_built_in,
        "values": _metric_values,
        "units": _keep_if_built_in,
        "counters": _keep_if_built_in,
    },
    "hook": {
        **_keep(f"node restart_count partition nodes {_ARRAY_AND_HET_FIELDS} gpus exit_code signal"),
        "hook": _matching("(pro|epi)log(_slurmctld)?"),
        "job_id": _JOB_ID,
        "uid": _uid,
        **_OWNER_FIELDS,
    },
    "mail": {
        **_keep("array_job_id array_task_id het_job_id"),
        "mail_type": _matching("Began|Ended|Failed|Requeued", "other"),
        "job_id": _JOB_ID,
        "user": _pseudonym("user"),
    },
    "notice": {
        **_keep("trial"),
        "kind": _matching("job|job_list|idle|digest|admin|start|active", "other"),
        "outcome": _matching("sent|refused", "other"),
        "user": _pseudonym("user"),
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
        **_keep("rank log_start position seen imported"),
        "dump": _matching("|".join(DUMP_FORMATS), "other"),
        "source": _SOURCE,
        "event": _state,
        "job_id": _JOB_ID,
        "raw": _digest,
        "log": _digest,
        "name": _pseudonym("job"),
        "user": _pseudonym("user"),
        "workflow": _pseudonym("workflow"),
        "job": {
            **_keep(
                f"job_id submit accounted partition {_ARRAY_AND_HET_FIELDS} eligible start end restarts "
                "exit_code signal priority "
                "time_limit_minutes nodes requested_cpus requested_nodes requested_memory_kb elapsed_seconds "
                "suspended_seconds user_cpu_seconds system_cpu_seconds ave_cpu_seconds min_cpu_seconds ave_rss_kb "
                "max_rss_kb ave_vm_kb max_vm_kb ave_read_kb ave_write_kb tasks allocated_cpus allocated_nodes "
                "allocated_gpus requested_gpus total_cpu_seconds submit_is_unknown other_submit"
            ),
            "requested_memory": _matching(r"[0-9.]+[KMGTPE]?[cn]?"),
            "gid": _gid,
            "state": _state,
            "step": _STEP,
            "distribution": _DISTRIBUTION,
            "array_tasks": _matching("[0-9,:%-]+"),
            "uid": _uid,
            "cancelled_by": _uid,
            "qos": _pseudonym("qos"),
            "reservation": _pseudonym("reservation"),
            "tres_usage": _TRES_USAGE,
            **_OWNER_FIELDS,
            **_RESOURCE_FIELDS,
            **_SLURM_DETAIL_FIELDS,
        },
    },
    "lifecycle": {
        **_keep(
            "generation revision attempt exit_code signal submit_time start_time end_time eligible_time "
            "queue_seconds run_seconds held_seconds pre_seconds post_seconds suspended_seconds user_cpu_seconds "
            f"system_cpu_seconds sent_bytes received_bytes time_limit_minutes {_ARRAY_AND_HET_FIELDS}"
        ),
        "id": _digest,
        "supersedes": _digest,
        "source": _SOURCE,
        "job_id": _JOB_ID,
        "state": _state,
        "outcome": _OUTCOME,
        "site": _site,
        "hosts": _keep_if_slurm,
        "workflow": _pseudonym("workflow"),
        "qos": _pseudonym("qos"),
        "cancelled_by": _uid,
        "uid": _uid,
        **_OWNER_FIELDS,
        **_RESOURCE_FIELDS,
        **_SLURM_DETAIL_FIELDS,
        **dict.fromkeys(("array_tasks", "first_array_tasks"), _matching("[0-9,:%-]+")),
        "periods": _period,
        "steps": {
            **_keep("start_time end_time exit_code signal hosts user_cpu_seconds system_cpu_seconds max_rss_kb"),
            **_keep("ave_rss_kb tasks ave_cpu_seconds"),
            "tres_usage": _TRES_USAGE,
            "step": _STEP,
            "name": _pseudonym("job"),
            "state": _state,
        },
        "hooks": _keep("node controller prolog_time epilog_time gpus"),
        "events": {**_keep("time"), "event": _state, "job_id": _JOB_ID},
    },
}
#: For a row of the Parquet layout's `job_stats`.
JOB_STATS_RULES: Rules = {
    **_keep(
        "cluster attempt exit_code signal submit_time start_time end_time queue_seconds run_seconds "
        "time_limit_seconds time_efficiency samples coverage cores usable_cores cpu_seconds cpu_coverage "
        "sampled_cpu_seconds accounted_cpu_seconds busy_cores cpu_efficiency requested_memory_kb peak_memory_kb "
        "accounted_memory_kb memory_efficiency gpus unused_gpus allocated_gpus gpu_seconds gpu_coverage busy_gpus "
        "gpu_efficiency core_hours used_core_hours wasted_core_hours unmeasured_core_hours gpu_hours used_gpu_hours "
        "wasted_gpu_hours unmeasured_gpu_hours wait_seconds node_hours billing_hours"
    ),
    **{name: _pseudonym(name) for name in ("workflow", "group", "qos")},
    **_OWNER_FIELDS,
    "job_id": _JOB_ID,
    "full_id": _matching("[0-9._+]+"),
    "source": _matching(f"slurm|condor|jobstate|{SAMPLES}"),
    "partition": _site,
    "outcome": _OUTCOME,
    "state": _state,
    "nodes": _keep_if_cluster_node,
    **dict.fromkeys(("cpu_source", "memory_source", "gpu_source"), _matching(f"{CGROUP}|{ACCOUNTING}|{SAMPLES}")),
    **_keep(
        "energy_kwh measured_energy_kwh apportioned_energy_kwh estimated_energy_kwh energy_source energy_scope "
        "energy_coverage facility_energy_kwh co2_kg"
    ),
}
META_RULES: Rules = {
    "producer": _matching("jobspool|sonar", "other"),
    "version": _matching(r"[0-9.]+(-devel)?", "0"),
    **_keep("format"),
}
#: For the attributes that every record has.
COMMON_RULES = _keep("time cluster")
