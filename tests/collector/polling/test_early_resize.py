from collector.lifecycle.attempts import attempts_of_events
from collector.lifecycle.clock import Clock
from spool.records.decode import decode
from spool.records.event import Event
from spool.records.times import HOUR
from tests.collector.polling.scripted_slurm import job
from tests.support import T0


def test_a_job_that_was_resized_before_the_first_poll_is_one_attempt(slurm):
    def attempts():
        for _ in range(3):
            slurm.poll()
        return attempts_of_events([decode(line, Event) for line in slurm.lines("event")], Clock())

    start, resized = T0 - 9 * HOUR, T0 - 5 * HOUR
    slurm.live = [job(1, "RUNNING", start, start=start, nodes="c1")]
    slurm.database = [
        job(1, "RESIZING", start, start=start, end=resized, nodes="c[1-4]"),
        job(1, "RUNNING", resized, start=resized, nodes="c1"),
    ]
    (running,) = attempts()
    assert (running.outcome, [period.hosts for period in running.periods]) == ("running", [["c[1-4]"], ["c1"]])
    slurm.live = []
    slurm.database[1] = job(1, "COMPLETED", resized, start=resized, end=slurm.now, nodes="c1", consumed_energy_joules=5)
    (ended,) = attempts()
    assert (ended.outcome, ended.consumed_energy_joules) == ("succeeded", None)
