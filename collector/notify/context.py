"""What the rules of one pass share."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from collector.archive.reader import Archive
from collector.config.notify import JobRule, Notify
from collector.config.site import Site
from collector.jobs.job import Job
from collector.jobs.one_job import find_jobs
from collector.jobs.stats import JobStats
from collector.jobs.tables.catalog import current_catalog
from collector.notify.ledger import Ledger
from collector.notify.templates import Templates
from collector.render.terminal import Terminal
from spool.control import stop_requested
from spool.errors import JobspoolError, explain
from spool.query import Query
from spool.report import Report

_MAIL_WIDTH = 78


@dataclass
class Context:
    site: Site
    archive: Archive
    ledger: Ledger
    templates: Templates
    report: Report
    #: Whether this is one of the collector's frequent passes, which leave out work that was done recently.
    scheduled: bool

    @property
    def config(self) -> Notify:
        return self.site.config.notify

    @property
    def now(self) -> float:
        return self.archive.now

    @property
    def clusters(self) -> frozenset[str]:
        """The names of this site's cluster. Records that were imported from other clusters cause no notices."""
        return self.site.config.all_cluster_names(self.site.cluster)

    @cached_property
    def terminal(self) -> Terminal:
        return Terminal(self.site.zone, _MAIL_WIDTH)

    def may_list_jobs(self, check: str, interval_seconds: float) -> bool:
        """Return whether a check that reads many jobs should run. The collector also waits for the query tables."""
        if not self.scheduled:
            return True
        return current_catalog(self.archive) is not None and self.ledger.claim_turn(check, interval_seconds)

    def time_limit(self, seconds: float) -> Callable[[], bool]:
        """Return a function that says whether to leave the rest to the next pass. The command has no time limit."""
        deadline = time.monotonic() + seconds
        return lambda: stop_requested() or (self.scheduled and time.monotonic() > deadline)

    def jobs_of_owner(self, user: str, job_id: str, end: float, attempt: int | None = None) -> list[Job]:
        """Return the parts of the last job that had this ID before a time, as their owner may see them.

        The list is empty if that job is unknown or is another user's. A job that cannot be analysed blocks no other.
        """
        try:
            jobs = find_jobs(self.archive, job_id, Query(clusters=self.clusters, end=end), attempt, for_owner=True)
        except JobspoolError:
            return []
        except Exception as error:
            self.report.add_error(f"Cannot report on job {job_id}: internal error in jobspool: {explain(error)}")
            return []
        return jobs if all(job.stats.user == user for job in jobs) else []


def matches_any(name: str | None, patterns: Iterable[str]) -> bool:
    return name is not None and any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def is_covered(rule: JobRule, row: JobStats) -> bool:
    """Return whether a rule applies to a job. Only Slurm's jobs have an owner who is known to be a user here."""
    return row.source == "slurm" and not (
        matches_any(row.user, rule.exclude_users)
        or matches_any(row.account, rule.exclude_accounts)
        or matches_any(row.partition, rule.exclude_partitions)
        or matches_any(row.qos, rule.exclude_qos)
    )
