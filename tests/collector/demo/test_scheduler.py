"""The generated cluster's schedule."""

import pytest

from collector.demo.cluster import NODES
from collector.demo.scheduler import make_schedule
from tests.support import T0


def outline(attempts, now):
    return [(attempt.job.name, attempt.start - now, attempt.end - now, attempt.gpus_by_node) for attempt in attempts]


@pytest.fixture(scope="module", params=range(1, 5))
def schedule(request):
    return make_schedule(T0, request.param)


def test_no_node_is_over_allocated_or_used_while_it_is_down(schedule):
    failed = schedule.by_story["node_failure"]
    for node in NODES:
        here = [attempt for attempt in schedule.attempts if node.name in attempt.nodes]
        assert here
        for time in {attempt.start for attempt in here}:
            running = [attempt for attempt in here if attempt.is_running(time)]
            gpus = [index for attempt in running for index in attempt.gpus_by_node[node.name]]
            assert sum(attempt.job.cpus for attempt in running) <= node.cpus
            assert sum(attempt.job.memory_gb for attempt in running) <= node.memory_gb
            assert len(set(gpus)) == sum(attempt.job.gpus for attempt in running) <= node.gpus
            assert node.name != "c04" or not failed.end <= time < failed.outage_end


def test_jobs_keep_to_their_requests(schedule):
    assert 150 <= len(schedule.attempts) <= 400
    for attempt in schedule.attempts:
        job = attempt.job
        assert attempt.submit <= min(attempt.eligible, T0)
        assert attempt.eligible < attempt.start
        assert len(attempt.nodes) == job.node_count
        assert all(step.memory_gb <= job.memory_gb for step in job.steps)
        assert (attempt.run_seconds > job.limit_hours * 3600) == (job.exit.state == "TIMEOUT")
        if job.array:
            assert sum(task.is_running(attempt.start) for task in attempt.array) <= job.array.limit


def test_the_jobs_of_a_story_meet(schedule):
    by_name = {attempt.job.name: attempt for attempt in schedule.attempts}
    preempted, urgent = schedule.by_story["preempted"], by_name["storm_forecast"]
    assert (preempted.end, preempted.nodes) == (urgent.start, urgent.nodes)
    slowed, noisy = schedule.by_story["noisy_neighbour"], by_name["many_threads"]
    assert slowed.nodes == noisy.nodes
    assert noisy.start <= slowed.start < slowed.end <= noisy.end
    assert schedule.by_story["dependency"].start > by_name["equilibrate"].end


def test_a_seed_fixes_the_jobs_and_does_not_change_the_stories():
    later = T0 + 12_345
    first, again, other = make_schedule(T0, 1), make_schedule(later, 1), make_schedule(T0, 2)
    assert outline(first.attempts, T0) == outline(again.attempts, later) != outline(other.attempts, T0)
    assert [attempt.job_id for attempt in first.attempts] == [attempt.job_id for attempt in again.attempts]
    assert outline(first.by_story.values(), T0) == outline(other.by_story.values(), T0)
