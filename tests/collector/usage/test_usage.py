"""`jobspool usage` on generated records."""

import random
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.jobs.periods import UNITS, Calendar
from spool.query import Query
from tests.collector.jobs.generated_records import attempt, own_record, steady, take
from tests.support import T0, iso

HOUR, DAY = 3600, 86400
#: The seconds from T0 to 2025-07-01T00:00Z.
JULY = int(datetime(2025, 7, 1, tzinfo=UTC).timestamp()) - T0
HAD = "billing=10,cpu=4,gres/gpu=1,mem=2G,node=2"


def by(jobspool, keys, *options):
    rows = jobspool.rows("usage", "--by", keys, *options)
    return {",".join(str(row[key]) for key in keys.split(",")): row for row in rows}


def eligible(job, start, end, wait, **more):
    return attempt(job, start, end, wait=wait + 5000, eligible_time=iso(T0 + start - wait), **more)


def polls(start, end, down=()):
    """Polls of two nodes with 8 CPUs each. c2 is down at the times in `down`."""
    for time in range(start, end + 1, 600):
        states = {"c1": "IDLE", "c2": "DOWN" if time in down else "IDLE"}
        groups = [{"names": [name], "states": [state], "cpus": 8, "gres": "gpu:1"} for name, state in states.items()]
        yield own_record("nodes", time, groups=groups)


@pytest.mark.parametrize("has_tables", [False, True])
def test_a_job_that_crosses_a_boundary_is_split(jobspool, has_tables):
    start, end = JULY - HOUR, JULY + 3 * HOUR
    take(jobspool, eligible(1, start, end, 60, hosts="c1", had=HAD), *steady("c1", 1, start, end, cores=1))
    if has_tables:
        jobspool("summarise")
    june, july = by(jobspool, "month").values()
    fields = ("month", "jobs", "started_jobs", "users", "core_hours", "gpu_hours", "node_hours", "billing_hours")
    assert [june[name] for name in fields] == ["2025-06", 1, 1, 1, 4, 1, 2, 10]
    assert [july[name] for name in fields] == ["2025-07", 1, 0, 1, 12, 3, 6, 30]
    assert (june["used_core_hours"], july["wasted_core_hours"]) == pytest.approx((1, 9), abs=0.02)
    assert (june["median_wait_seconds"], july["median_wait_seconds"]) == (60, None)
    in_india = by(jobspool, "quarter", "--tz", "Asia/Kolkata")
    assert {key: row["core_hours"] for key, row in in_india.items()} == {"2025-Q3": 16}
    in_the_west = by(jobspool, "day", "--tz", "-01:30")
    assert [row["core_hours"] for row in in_the_west.values()] == [10, 6]


def test_sums_equal_a_direct_calculation(jobspool):
    rng, expected, lines = random.Random(1), Counter(), []
    zone = ZoneInfo("America/Chicago")
    for job in range(1, 150):
        start = 900 * rng.randrange(200 * 96)
        end, cores, account = start + 900 * rng.randrange(1, 500), rng.choice((1, 2, 3, 64)), rng.choice("ab")
        lines.append(attempt(job, start, end, had=f"cpu={cores}", account=account))
        size = {3: "3-4", 64: "33-64"}.get(cores, cores)
        for time in range(start, end, 900):
            expected[f"{datetime.fromtimestamp(T0 + time, zone):%G-W%V,%Y-%m},{account},{size}"] += cores / 4
    take(jobspool, *lines)
    for _ in ("without the tables", "with them"):
        found = by(jobspool, "week,month,account,size", "--tz", str(zone))
        assert {key: row["core_hours"] for key, row in found.items() if row["core_hours"]} == pytest.approx(expected)
        assert sum(row["started_jobs"] for row in found.values()) == len(lines)
        jobspool("summarise")


def test_waits_count_from_eligibility(jobspool):
    unknown = attempt(99, 9000, 9600, wait=8000)
    take(jobspool, unknown, *(eligible(job, 9000, 9600, 10 * job) for job in range(1, 21)))
    (row,) = by(jobspool, "year", "-S", "2025", "-E", "2026").values()
    assert (row["started_jobs"], row["median_wait_seconds"], row["p90_wait_seconds"]) == (21, 105, 180)


def test_utilisation_follows_the_nodes_and_shows_down_time_apart(jobspool):
    start = JULY - 10 * HOUR
    down = range(JULY, JULY + 5 * HOUR)
    take(jobspool, attempt(1, start, JULY + 5 * HOUR, had=HAD), *polls(start, JULY + 10 * HOUR, down))
    june, july = by(jobspool, "month", "-E", iso(T0 + JULY + 10 * HOUR)).values()
    fields = ("capacity_core_hours", "down_core_hours", "utilisation", "down_share", "gpu_utilisation")
    assert [june[name] for name in fields] == [160, 0, 0.25, 0, 0.5]
    assert [july[name] for name in fields] == [160, 40, 0.125, 0.25, 0.25]


def test_utilisation_is_unknown_without_a_capacity_unless_the_config_states_it(jobspool):
    jobs = attempt(1, JULY - DAY, JULY + 31 * DAY), attempt(2, JULY + 62 * DAY, JULY + 63 * DAY, account="late")
    take(jobspool, *jobs, attempt(3, JULY + 45 * DAY, JULY + 45 * DAY))
    assert {row["utilisation"] for row in by(jobspool, "month").values()} == {None}
    jobspool.configure("[capacity]\nold = { cores = 8 }\nnew = { cores = 16, since = 2025-07-01 }")
    jobspool.configure('other = { cores = 1, cluster = "elsewhere" }')
    rows = by(jobspool, "month", "-S", "2025-07")
    assert [row["utilisation"] for row in rows.values()] == pytest.approx([0.25, 0, 0.25], abs=0.001)
    assert rows["2025-07"]["down_core_hours"] is None


def test_a_filter_does_not_change_the_capacity(jobspool):
    take(jobspool, attempt(1, 0, 2 * DAY), attempt(2, DAY, 2 * DAY, account="late"))
    jobspool.configure("[capacity]\nall = { cores = 8 }")
    assert by(jobspool, "month", "-A", "late")["2025-06"]["utilisation"] == pytest.approx(0.25, abs=0.001)


def test_a_hole_in_the_history_is_not_a_time_without_use(jobspool):
    take(jobspool, attempt(1, 0, DAY), attempt(2, 400 * DAY, 400 * DAY + 60))
    jobspool.configure("[capacity]\nall = { cores = 8 }")
    assert {month: row["utilisation"] for month, row in by(jobspool, "month").items()} == {
        "2025-06": None,
        "2026-07": None,
    }


def test_hours_after_the_last_poll_have_no_capacity(jobspool):
    take(jobspool, attempt(1, 0, None, had="cpu=16"), *polls(0, 2 * HOUR), *steady("c1", 1, 0, 12600))
    assert by(jobspool, "month")["2025-06"]["utilisation"] is None


def test_energy_that_is_mostly_unknown_is_labelled_and_has_no_cost(jobspool):
    metered = attempt(1, 0, HOUR, had="cpu=8", consumed_energy_joules=3_600_000)
    take(jobspool, metered, attempt(2, HOUR, 100 * HOUR, had="cpu=8"), *polls(0, 0))
    jobspool.configure("[prices]\nkwh = 1")
    row = by(jobspool, "month")["2025-06"]
    assert (row["energy_kwh"], row["energy_coverage"], row["cost"]) == (1, 0.01, None)
    assert "1.00 kWh was measured" in jobspool("usage").stderr


def test_one_note_says_what_the_energy_of_different_jobs_includes(jobspool):
    metered = attempt(1, 0, HOUR, had="cpu=8", consumed_energy_joules=3_600_000)
    take(jobspool, metered, attempt(2, HOUR, 2 * HOUR, had="cpu=8"), *polls(0, 0))
    jobspool.configure("[energy]\nwatts_per_core = 10")
    notes = " ".join(jobspool("usage").stderr.split())
    assert "1.00 kWh was measured on unshared nodes; 0.08 kWh was estimated from configured watts." in notes
    assert "differs by job: what Slurm's AcctGatherEnergyType measures; only what has configured watts." in notes


def test_cost_and_estimated_energy(jobspool):
    take(jobspool, attempt(1, JULY - HOUR, JULY + HOUR, had=HAD), attempt(2, 0, HOUR, account="unbilled"))
    assert by(jobspool, "account")["bio"]["cost"] is None
    jobspool.configure("[prices]\ncore_hour = 1\ngpu_hour = 10\nbilling_hour = 0.1\nkwh = 100")
    jobspool.configure("[energy]\nwatts_per_core = 10\npue = 1.5\ncarbon_grams_per_kwh = 500")
    rows = by(jobspool, "month,account")
    july = rows["2025-07,bio"]
    assert (july["estimated_energy_kwh"], july["facility_energy_kwh"], july["co2_kg"]) == (0.04, 0.06, 0.03)
    assert (july["energy_coverage"], july["energy_scopes"], july["cost"]) == (1, ["allocation"], 4 + 10 + 1 + 6)
    assert rows["2025-06,unbilled"]["cost"] is None


def test_an_open_job_is_in_no_period_after_the_last_record(jobspool):
    take(jobspool, attempt(1, 0, None), attempt(2, DAY, DAY + 60))
    assert list(by(jobspool, "day")) == ["2025-06-15", "2025-06-16"]


def test_jobs_by_takes_several_keys_and_agrees(jobspool):
    take(jobspool, attempt(1, 0, HOUR), attempt(2, 0, HOUR, user="bo"), attempt(3, 0, HOUR, account="other"))
    rows = jobspool.rows("jobs", "--by", "user", "--by", "account")
    assert len(rows) == 3
    usage = by(jobspool, "user,account")
    assert all(row.items() <= usage[f"{row['user']},{row['account']}"].items() for row in rows)


def test_an_invalid_key(jobspool):
    assert "Did you mean month?" in jobspool("usage", "--by", "user,monht", code=2).stderr


@given(
    st.lists(st.sampled_from(list(UNITS)), min_size=1, unique=True),
    st.sampled_from(["UTC", "America/Santiago", "Australia/Lord_Howe", "Pacific/Apia", "America/Havana"]),
    st.integers(1_300_000_000, 1_800_000_000),
)
def test_periods_follow_each_other_and_have_their_own_labels(units, zone_name, first):
    zone = ZoneInfo(zone_name)
    periods = list(Calendar(Query(), units, zone).between(first, first + 400 * DAY))
    assert periods[0].start <= first < periods[0].end and periods[-1].end > first + 400 * DAY
    assert [period.end for period in periods[:-1]] == [period.start for period in periods[1:]]
    for period in periods:
        for time in (period.start, period.end - 1):
            day = datetime.fromtimestamp(time, zone).date()
            assert period.labels == tuple(UNITS[unit].label(day) for unit in units)


def test_hours_are_unknown_without_an_allocation(jobspool):
    take(jobspool, attempt(1, 0, HOUR, had=None))
    jobspool.configure("[capacity]\nall = { cores = 8 }\n[prices]\ncore_hour = 1")
    (row,) = by(jobspool, "month").values()
    assert (row["jobs"], row["core_hours"], row["utilisation"], row["cost"]) == (1, None, None, None)
    assert b"Jobs started" in jobspool("usage", "--html", "-").stdout


def test_equal_nodes_each_count_for_the_capacity(jobspool):
    groups = [
        {"names": [names], "states": [state], "cpus": 8} for names, state in (("c[1-3]", "IDLE"), ("c[4-5]", "DOWN"))
    ]
    records = (own_record("nodes", time, groups=groups) for time in range(0, 2 * HOUR + 1, 600))
    take(jobspool, attempt(1, 0, HOUR), *records)
    (row,) = jobspool.rows("usage", "--from", iso(T0), "--to", iso(T0 + HOUR), "--by", "cluster")
    assert (row["capacity_core_hours"], row["down_core_hours"]) == (40, 16)
