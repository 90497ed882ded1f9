"""One update of the query tables."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial

from collector.archive.clusters import last_record_times
from collector.archive.reader import Archive
from collector.formatting import counted, duration
from collector.jobs.rows import RowMaker
from collector.jobs.tables import resends
from collector.jobs.tables.batch import Batch
from collector.jobs.tables.catalog import fingerprint_of, read_catalog
from collector.jobs.tables.changes import Changes
from collector.jobs.tables.handover import Handover, JobKey, Progress
from collector.jobs.tables.ledger import SCHEMA, Ledger
from collector.jobs.tables.publish import publish, write_days, written_days
from collector.jobs.tables.spans import write_spans
from collector.summaries.derive import unsummarised_hours
from collector.summaries.live import LiveSummaries, SealedAndLive
from collector.summaries.published import Published, end_lease, grant_lease, write_live
from spool.archive.feed import Cursor, feeds
from spool.control import stop_requested
from spool.progress import progress_of
from spool.records.times import DAY, HOUR, hour_of
from spool.report import Report
from spool.state import StaleStateError, State, with_state

_JOBS_PER_BATCH = 2000
#: An update that takes more CPU time than this is followed by a pause, which is that many times as long.
_CHEAP_SECONDS, _PAUSE_FACTOR = 2, 20
#: Readers trust the tables until this long after the next update is due. After that the collector must have stopped.
_LEASE_SECONDS = 900
#: With no more jobs in two days and no more nodes than this, readers can quickly compute the present themselves.
_FEW_JOBS, _FEW_NODES = 200, 32
#: Running jobs without new records are not computed again within this time, as in the two updates of one flush.
_FRESH_SECONDS = 45
#: Values in the state file: when the pause after the last update ends, and when all running jobs were last computed.
_NEXT_UPDATE, _RUNNING_COMPUTED = "next update", "running computed"
#: Old jobs are not resent while the handover has this many, so that new changes do not wait long behind them.
_MAX_WAITING_JOBS = 20_000
#: A value in the state file: the series of the handover for which all jobs have been sent or are due.
_SERIES = "series"


def update_tables(archive: Archive, report: Report, *, in_any_case: bool) -> Report:
    """Bring the tables up to date. Raises BusyError."""
    config = archive.config
    # The file is built again if its schema changes, and so also if any of these do.
    settings = fingerprint_of(config), config.agent.interval, bool(config.self_service.path)
    schema = f"{SCHEMA}{resends.SCHEMA}\n-- {settings}\n"

    def work(state: State) -> Report:
        _Update(archive, state, report).run(in_any_case)
        return report

    return with_state(archive.store, "tables", schema, work)


class _Update:
    def __init__(self, archive: Archive, state: State, report: Report) -> None:
        self._archive, self._state, self._report = archive, state, report
        self._ledger = Ledger(state, archive.config)
        self._changes = Changes(archive, state, self._ledger)
        self._handover = Handover(archive.store) if self._ledger.keeps_details else None
        self._resends = resends.Resends(state, archive.now)
        #: The first hour that may not be sealed yet, and the time before which jobs' samples are all in sealed hours.
        self._unsealed_hour = hour_of(archive.now) - 1
        self._recent_time = (self._unsealed_hour - 1) * HOUR
        self._feeds = feeds(archive.store.archive.readable())
        self._ends: dict[str, Cursor] = {feed.cluster: feed.end() for feed in self._feeds}

    def run(self, in_any_case: bool) -> None:
        known_clusters = {cluster for (cluster,) in self._state.execute("SELECT cluster FROM reached")}
        if gone := known_clusters - self._ends.keys():
            raise StaleStateError(f"the archive no longer has cluster {min(gone)}")
        if unsummarised_hours(self._archive):
            self._report.note = "waiting for the summaries"
            return
        if self._handover:
            self._take_requests(self._handover)
        if not in_any_case and (seconds := self._remaining_pause()):
            self._report.note = f"the next update is in {duration(seconds)}"
            self._resend_old_jobs({})
            return
        last_times = last_record_times(self._archive)
        maker = RowMaker(self._archive, last_times)
        if self._catch_up(maker):
            live = self._add_the_present(maker, last_times)
            self._resend_old_jobs(live)
        else:
            self._report.note = f"{counted(self._ledger.count_dirty(), 'job')} still to compute"

    def _take_requests(self, handover: Handover) -> None:
        """Note the jobs that the self-service directories need although they have not changed."""

        def save(jobs: list[JobKey]) -> None:
            self._resends.add(jobs)
            self._state.commit()

        series = handover.continue_or_begin(self._state.get(_SERIES))
        if series != self._state.get(_SERIES):
            self._resends.add_all()
            self._state.put(_NEXT_UPDATE, 0)  # the recent jobs come first, and only an update sends them
            self._state.put(_SERIES, series)
        handover.pass_wanted_to(save)

    def _remaining_pause(self) -> float:
        """Return for how long the tables can stay as they are. New commits end the pause."""
        catalog = read_catalog(self._archive.store)
        seconds = self._state.get(_NEXT_UPDATE, 0) - self._archive.now
        return seconds if catalog and catalog.published.cursors == self._ends and 0 < seconds < 2 * HOUR else 0

    def _catch_up(self, maker: RowMaker) -> bool:
        """Do the work that can be a large backlog. Return False if that was stopped early."""
        if not all(self._changes.read_commits(feed, self._ends[feed.cluster]) for feed in self._feeds):
            return False
        self._changes.retry_damaged()
        self._changes.read_spooled_jobs()
        boundary = self._unsealed_hour
        is_done = self._compute_dirty(maker, {}, lambda cluster, job_id: boundary, before_hour=boundary - 1)
        if not is_done:
            write_days(self._archive.store, self._state, self._ledger)
        return is_done

    def _add_the_present(self, maker: RowMaker, last_times: Mapping[str, float]) -> LiveSummaries:
        """Add the spool's readings, compute the open jobs, and publish the tables. Return the spool's summaries."""
        archive, ledger, store = self._archive, self._ledger, self._archive.store
        started = time.thread_time()
        live, changed = self._changes.read_spooled_usage()
        if not 0 <= archive.now - self._state.get(_RUNNING_COMPUTED, 0) < _FRESH_SECONDS:
            ledger.mark_running_dirty()
            self._state.put(_RUNNING_COMPUTED, archive.now)
        for cluster, job_id in self._resends.due_since(self._recent_time):
            ledger.mark_dirty(cluster, [job_id], hour_of(archive.now))

        def boundary_of(cluster: str, job_id: str) -> int:
            first_live_hour = changed[cluster].first_hours.get(job_id) if cluster in changed else None
            return min(hour_of(archive.now), first_live_hour or hour_of(archive.now))

        self._compute_dirty(maker, live, boundary_of)
        write_days(store, self._state, ledger)
        spans = write_spans(store, ledger, written_days(self._state), archive.now)
        seconds = time.thread_time() - started
        pause_seconds = min(_PAUSE_FACTOR * seconds, HOUR) if seconds > _CHEAP_SECONDS else 0
        self._state.put(_NEXT_UPDATE, archive.now + pause_seconds)
        self._state.commit()

        future_hours = [hour for hours in live.values() for hour in hours if hour > hour_of(archive.now + DAY)]
        published = Published(
            time=archive.now,
            cursors=self._ends,
            follows_clock=any(
                last_times.get(name, math.inf) >= archive.now for name in ledger.clusters_following_clock()
            ),
            future_from=min(future_hours) * HOUR if future_hours else None,
            damage=ledger.damaged_hours(),
            live=write_live(store, live),
        )
        publish(store, archive.config, self._state, published, spans)
        if self._handover:
            self._handover.note_progress(Progress(archive.now, dict(last_times)))
        node_count = sum(len(nodes) for hours in live.values() for nodes in hours.values())
        if node_count > _FEW_NODES or ledger.count_ended_after(archive.now - 2 * DAY) > _FEW_JOBS:
            grant_lease(store, archive.now + pause_seconds + _LEASE_SECONDS)
        else:
            end_lease(store)
        return live

    def _resend_old_jobs(self, live: LiveSummaries) -> None:
        """Use the rest of the pass for the older jobs that are due to be sent again, newest first."""
        if self._handover is None:
            return
        summaries, maker = SealedAndLive(self._archive, live), None
        while self._handover.count_waiting() < _MAX_WAITING_JOBS:
            cluster, job_ids = self._resends.due_before(self._recent_time, _JOBS_PER_BATCH)
            if not job_ids:
                break
            maker = maker or RowMaker(self._archive, last_record_times(self._archive))
            batch = Batch(self._archive, self._ledger, cluster, job_ids, lambda _: self._unsealed_hour)
            batch.compute(summaries, maker, may_stop_before=hour_of(self._recent_time))
            self._finish(batch)
            if stop_requested():
                break
        if missing := self._resends.count_missing():
            self._report.note = f"{counted(missing, 'job')} still to send to the self-service directories"
        else:
            self._handover.note_all_added()

    def _finish(self, batch: Batch) -> None:
        if self._handover:
            self._handover.add(self._resends.select(batch.computed))
        self._state.commit()

    def _compute_dirty(
        self,
        maker: RowMaker,
        live: LiveSummaries,
        boundary_of: Callable[[str, str], int],
        before_hour: float = math.inf,
    ) -> bool:
        """Compute the dirty jobs' rows. With `before_hour`, only older changes count, and it can be stopped early."""
        summaries = SealedAndLive(self._archive, live)
        with progress_of("Computing the jobs", self._ledger.count_dirty()) as advance:
            while True:
                cluster, job_ids = self._ledger.dirty_jobs(_JOBS_PER_BATCH, before_hour)
                if not job_ids:
                    return True
                if before_hour < math.inf and stop_requested():
                    return False
                batch = Batch(self._archive, self._ledger, cluster, job_ids, partial(boundary_of, cluster))
                is_done = batch.compute(summaries, maker, may_stop_before=before_hour if before_hour < math.inf else 0)
                self._finish(batch)
                if not is_done:
                    return False
                self._report.records += len(job_ids)
                advance(len(job_ids))
