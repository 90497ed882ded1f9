"""A scripted Slurm. Like the real sacct, it returns only the steps that overlap the time window."""

import math
import shutil

from msgspec.structs import replace

from collector.polling.poll import Poll
from collector.service.results import result_of
from slurm.backend import Answer
from slurm.errors import QueryTooLargeError
from spool.batch import deliver
from spool.query import Query
from spool.reader import read
from spool.records.decode import decode
from spool.records.event import Event, PolledJob
from spool.records.heartbeat import Heartbeat
from spool.records.record import make_record
from spool.records.sonar import JobsAttributes
from spool.records.times import moment
from tests.support import T0


def job(number, state, submit=T0, **fields):
    return PolledJob(number, submit, state, **fields)


def ended(number, end):
    return job(number, "COMPLETED", end - 20, start=end - 10, end=end, exit_code=0, nodes="c1")


class ScriptedSlurm:
    def __init__(self, store):
        self.store = store
        self.now = T0 + 60
        self.live, self.database, self.windows = [], [], []
        self.id_lists = []
        self.failure = self.old_window_failure = None
        self.max_range_seconds = math.inf
        self.calls = 0

    def queue(self):
        self.calls += 1
        return Answer([replace(row) for row in self.live])

    def _rows(self, is_wanted, start=0):
        self.calls += 1
        if self.failure:
            raise self.failure
        jobs = [replace(row, accounted=True) for row in self.database if not row.step and is_wanted(row)]
        by_id = {row.job_id: row for row in jobs}
        steps = [row for row in self.database if row.step and row.job_id in by_id and (row.end or start) >= start]
        for step in (step for step in steps if step.user_cpu_seconds):
            by_id[step.job_id].user_cpu_seconds = (by_id[step.job_id].user_cpu_seconds or 0) + step.user_cpu_seconds
        return Answer(jobs + [replace(step, accounted=True) for step in steps])

    def _window(self, start, end, with_running):
        if end - start > self.max_range_seconds:
            raise QueryTooLargeError("Too wide of a date range in query")
        self.windows.append(end - start)
        return self._rows(lambda row: start <= row.end <= end if row.end else with_running, start)

    def accounted(self, start, end):
        return self._window(start, end, with_running=True)

    def ended(self, start, end):
        if self.old_window_failure:
            raise self.old_window_failure
        return self._window(start, end, with_running=False)

    def accounted_by_id(self, job_ids):
        self.id_lists.append(job_ids)
        return self._rows(lambda row: row.job_id in job_ids)

    def nodes(self):
        return Answer()

    def poll(self, after=60, since=None, **settings):
        self.now += after
        reports = Poll(self.store, "lab", "head", self, clock=lambda: self.now, **settings).run(since)
        results = [result_of(name, report, 0) for name, report in reports.items()]
        deliver(
            self.store.spool, "head", [make_record(Heartbeat(moment(self.now), "lab", "head", "collector", results))]
        )
        return reports

    def lose_state(self):
        shutil.rmtree(self.store.state.path)

    def lines(self, kind):
        return [stored.line for stored in read(self.store, Query(frozenset({kind})))]

    def events(self):
        events = sorted((decode(line, Event) for line in self.lines("event")), key=lambda event: event.seen)
        return [(event.job.job_id, event.event) for event in events]

    def latest(self):
        """Return the job row of the last event of each job id and step."""
        events = sorted((decode(line, Event) for line in self.lines("event")), key=lambda event: event.seen)
        return {(event.job.job_id, event.job.step): event.job for event in events}

    def rows(self):
        return [(j.job_id, j.job_state) for line in self.lines("jobs") for j in decode(line, JobsAttributes).slurm_jobs]
