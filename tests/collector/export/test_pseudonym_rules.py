"""What pseudonyms do with each field. `test_selection.py` checks that no name gets through an export."""

from collections.abc import Mapping

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from collector.export.pseudonym_rules import _PERIOD_FIELDS, RECORD_RULES
from collector.export.pseudonyms import Pseudonyms
from collector.export.resources import standard_gres, standard_tres, standard_usage
from spool.records.kinds import MODELS
from spool.records.lifecycle import Period
from tests.support import T0, envelope, iso

#: The fields that have no rule on purpose, by type.
DROPPED = {
    "sample": "jobs.processes.cmd jobs.processes.exe",
    "sysinfo": "topo_svg topo_text",
    "heartbeat": "sources.problems sources.note",
    "hook": "sluid",
    "mail": "recipient subject",
    "notice": "keys recipient subject problem",
    "event": "zone job.reason job.constraints job.work_directory job.output_path job.submit_line",
    "lifecycle": "hold_reasons pending_reasons events.detail work_directory output_path submit_line",
    "queue": "agent_url agent_version down_components down_component_detail workByAgentAndStatus "
    "workByAgentAndPriority jobs_by_state stranded pending_by_reason",
    "hardware": "message registers decoded",
    "sensor": "readings.key readings.status readings.text",
    "gpu": "devices.problem",
    "nodes": "groups.reason",
    "usage": "load.gpus.problem jobs.processes.gpus.problem",
}
DETAILS = {"work_directory": "/home/ann", "output_path": "/home/ann/out", "submit_line": "sbatch --export=KEY=1 a.sh"}
HARMLESS_DETAILS = {"dependency": "afterok:6(unfulfilled)", "failed_node": "c1", "consumed_energy_joules": 9}


def pseudonymised(kind, /, **attributes):
    return Pseudonyms(b"k" * 32).apply(envelope(kind, **attributes))["data"]["attributes"]


def struct_in(field_type):
    """The struct that a field holds, alone or in a list."""
    if isinstance(field_type, inspect.UnionType):
        return struct_in(field_type.types[0])
    if isinstance(field_type, inspect.ListType):
        return struct_in(field_type.item_type)
    return field_type if isinstance(field_type, inspect.StructType) else None


def fields_without_rule(struct, rules):
    for field in struct.fields:
        rule = rules.get(field.name)
        if rule is None:
            yield field.name
        elif isinstance(rule, Mapping) and (inner := struct_in(field.type)):
            yield from (f"{field.name}.{name}" for name in fields_without_rule(inner, rule))


@pytest.mark.parametrize("kind", MODELS)
def test_every_field_has_a_rule_or_is_dropped_on_purpose(kind):
    without_rule = set(fields_without_rule(inspect.type_info(MODELS[kind]), RECORD_RULES[kind])) - {"time", "cluster"}
    assert without_rule == set(DROPPED.get(kind, "").split())


def test_every_field_of_a_period_has_a_rule():
    assert {*_PERIOD_FIELDS, "hosts"} == set(Period.__struct_fields__)


def test_a_job_loses_its_paths_and_submit_line_and_its_group_gets_a_pseudonym():
    fields = {"user": "ann", "group": "ann", **DETAILS, **HARMLESS_DETAILS}
    job = pseudonymised("event", job=fields)["job"]
    lifecycle = pseudonymised("lifecycle", **fields)
    assert job == {"user": lifecycle["user"], "group": lifecycle["group"], **HARMLESS_DETAILS}
    assert lifecycle.keys() == {"time", "cluster", *job}
    # Many sites name a group after its only user. The pseudonyms must not show that.
    assert job["group"].removeprefix("group-") != job["user"].removeprefix("user-")


@pytest.mark.parametrize(
    ("dependency", "is_kept"),
    [
        ("afterok:7_*(unfulfilled),singleton(unfulfilled)", True),
        ("after:7+10?afternotok:8_1(failed)", True),
        ("afterok:ann", False),
        ("afterok:7(ann)", False),
    ],
)
def test_a_dependency_is_kept_if_it_has_only_slurm_s_words(dependency, is_kept):
    assert pseudonymised("lifecycle", dependency=dependency).get("dependency") == (dependency if is_kept else None)


@pytest.mark.parametrize(("source", "hosts"), [("slurm", ["ann-laptop"]), ("condor", None), (None, None)])
def test_a_period_keeps_only_slurm_s_hosts(source, hosts):
    period = {"start_time": iso(T0), "hosts": ["ann-laptop"], "allocated_resources": "cpu=2,license/ann=1"}
    (kept,) = pseudonymised("lifecycle", source=source, periods=[period])["periods"]
    assert (kept.get("hosts"), kept["allocated_resources"]) == (hosts, "cpu=2")


def test_nodes_lose_their_reason_and_who_set_it_gets_their_user_pseudonym():
    harmless = {"names": ["c[1-2]"], "states": ["DRAIN"], "reason_time": iso(T0), "cpus": 4}
    (group,) = pseudonymised("nodes", groups=[harmless | {"reason": "ann filled /tmp", "reason_user": "eve"}])["groups"]
    assert group == harmless | {"reason_user": pseudonymised("hook", user="eve")["user"]}


@pytest.mark.parametrize("kind", ["memory_failure", "apei", "unknown"])
def test_a_fault_keeps_its_kind(kind):
    assert pseudonymised("hardware", kind=kind)["kind"] == kind


@pytest.mark.parametrize(
    "plugin",
    [{"values": {"energy": 1, "energy#ann": 2}}, {"units": {"energy": "ann"}}, {"counters": ["energy", "ann"]}],
)
def test_a_plugin_called_pm_counters_loses_its_metrics(plugin):
    built_in = {"sampler": "pm_counters", "values": {"energy": 1}, "units": {"energy": "J"}, "counters": ["energy"]}
    assert pseudonymised("metrics", **built_in).items() >= built_in.items()
    assert "ann" not in str(pseudonymised("metrics", **built_in | plugin))


@pytest.mark.parametrize("plugin", [{"name": "ann"}, {"component": "ann"}])
@pytest.mark.parametrize(
    "built_in", [{"source": "pm_counters", "name": "energy"}, {"source": "gpu", "name": "power", "component": "0"}]
)
def test_the_meter_of_a_plugin_with_a_built_in_name_gets_pseudonyms(built_in, plugin):
    kept, replaced = pseudonymised("usage", energy=[built_in, built_in | plugin])["energy"]
    assert kept == built_in
    assert all(name.startswith("meter-") for name in replaced.values())


def test_cgroups_and_gpus_keep_their_figures():
    jobs = [{"job_id": 7, "cpu_seconds": 1.5, "oom_kills": 0, "cpuset": "0-3,8"}]
    assert pseudonymised("cgroup", jobs=jobs)["jobs"] == jobs
    device = {"index": 0, "mig": True, "mig_profile": "1g.10gb+me", "share": 0.5, "jobs": []}
    assert pseudonymised("gpu", devices=[device | {"problem": "/home/ann"}])["devices"] == [device]


@pytest.mark.parametrize(
    ("reduce", "text", "expected"),
    [
        (standard_tres, "cpu=4,mem=2G,license/ann=1,gres/gpu=2,gres/gpu:ann=2", "cpu=4,mem=2G,gres/gpu=2"),
        (standard_tres, "gres/shard=2,gres/shard:ann=2,gres/mps=50", "gres/shard=2,gres/mps=50"),
        (standard_tres, "gres/gpu:ann_3g.40gb=1,gres/gpu:1g.5gb=2", "gres/gpu:3g.40gb=1,gres/gpu:1g.5gb=2"),
        (standard_usage, "cpu=1-07:50:00,fs/ann=3,gres/gpuutil=85,mem=1.5G", "cpu=1-07:50:00,gres/gpuutil=85,mem=1.5G"),
        (standard_gres, "gpu:ann:2(S:0,1),ann:1,shard:a100:8(S:0),mps:100", "gpu:2,shard:8,mps:100"),
        (standard_gres, "gpu:nvidia_a100_3g.20gb:2(S:0-1),gpu:4", "gpu:3g.20gb:2,gpu:4"),
    ],
)
def test_resources_keep_what_efficiency_needs(reduce, text, expected):
    assert reduce(text) == expected


PIECES = ["ann", "cpu", "gpu:", "gres/gpu:", "shard", "1g.5gb", ":4", "=4", "(S:0", *",:=_()\n"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_name_survives_in_a_list_of_resources(text):
    for reduce in (standard_tres, standard_usage, standard_gres):
        assert "ann" not in reduce(text)
        assert reduce(reduce(text)) == reduce(text)
