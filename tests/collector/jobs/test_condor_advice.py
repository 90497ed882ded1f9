"""Advice from generated HTCondor logs, end to end."""

import pytest

from tests.collector.jobs.generated_records import report
from tests.collector.lifecycle.test_condor_usage import evicted, execute, held, other, size, submit, terminated

FIRST_RUN = submit() + execute(1, Cpus=1, Memory=16000) + size(6, 700) + evicted(61, 3540)
SECOND_RUN = other(13, 70) + execute(71, Cpus=1, Memory=32000) + size(76, 800) + terminated(131, 3540, 7080)
OVER_LIMIT = "Error from slot1@n1: Docker job has gone over memory limit of 16000 Mb"


def job_of(jobspool, text):
    log = jobspool.config.with_name("events.log")
    log.write_text(text)
    jobspool.configure(f'[follow]\ntimezone = "UTC"\nlogs = ["{log}"]')
    jobspool("collect", "--flush")
    return report(jobspool, "40.0")


def test_a_job_that_is_held_for_memory_used_its_limit_and_needs_more(jobspool):
    row = job_of(jobspool, FIRST_RUN + held(61, OVER_LIMIT))
    assert (row["outcome"], row["peak_memory_kb"], list(row["advice"])) == ("pending", 16000 << 10, ["out_of_memory"])
    assert "Request more with request_memory" in row["advice"]["out_of_memory"]


@pytest.mark.parametrize("reason", [OVER_LIMIT, "Job exceeded its memory request"])
def test_a_job_that_was_once_held_for_memory_is_not_told_to_request_less(jobspool, reason):
    assert job_of(jobspool, FIRST_RUN + held(61, reason) + SECOND_RUN)["advice"] == {}


def test_a_job_with_one_busy_run_is_not_called_serial(jobspool):
    idle_run = execute(1, Cpus=8) + evicted(421, 10)
    row = job_of(jobspool, submit() + idle_run + execute(430, Cpus=8) + terminated(490, 28400, 28410))
    assert list(row["advice"]) == ["low_cpu"] and "but 8 at times" in row["advice"]["low_cpu"]


def test_a_cpu_time_that_the_table_contradicts_is_unmeasured(jobspool):
    row = job_of(jobspool, submit() + execute(1) + terminated(61, 1, Cpus=(3.9, 4, 4)))
    assert (row["cpu_efficiency"], row["unmeasured_core_hours"], row["advice"]) == (None, 4, {})
