"""Computing WorkQueue's eight metrics from elements. Nothing here does I/O."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypeVar

from collector.queue.elements import STATUSES, WAITING, Element
from spool.records.queue import BySite, Queue, Work
from spool.version import VERSION

#: WorkQueue's site name for work that cannot run at any site.
NO_POSSIBLE_SITE = "NoPossibleSite"
#: WorkQueue's agent name for work that no agent has acquired.
NO_AGENT = "AgentNotDefined"
AGENT_URL = "global_workqueue"

K = TypeVar("K", bound=Hashable)
#: Maps a priority to the lowest priority of its band.
Band = Callable[[float], float]
#: Limits the memory that `_SiteTotals` uses.
_MAX_SITE_SETS = 10_000


def bands_from(floors: Sequence[int]) -> Band | None:
    """Return the bands that start at these priorities, or None if none is given.

    A priority below the lowest floor belongs to the lowest band.
    """
    if not floors:
        return None
    ordered = sorted(floors)
    return lambda priority: ordered[max(bisect.bisect_right(ordered, priority) - 1, 0)]


def round_to_two_digits(priority: float) -> float:
    """Round a priority down to two significant digits."""
    unit: int = 10 ** max(len(str(int(priority))) - 2, 0)
    return priority // unit * unit


def sites_of(element: Element) -> tuple[frozenset[str], frozenset[str]]:
    """Return the sites where an element is allowed to run, and those of them that also have its data."""
    allowed = frozenset(element.SiteWhitelist or ())
    if element.SiteBlacklist:
        allowed = allowed.difference(element.SiteBlacklist)
    with_data = allowed
    for must_be_local, locations in (
        (element.Inputs and not element.NoInputUpdate, element.Inputs),
        (element.ParentFlag and not element.NoInputUpdate, element.ParentData),
        (element.PileupData and not element.NoPileupUpdate, element.PileupData),
    ):
        if must_be_local:
            site_lists = filter(None, (locations or {}).values())
            with_data = with_data.intersection(set[str]().union(*site_lists))
    return allowed, with_data


def agent_name(url: str | None) -> str:
    """Return the short host name in an agent's URL."""
    return url.rpartition("//")[2].partition(".")[0] if url else NO_AGENT


def summarise(elements: Iterable[Element], time: datetime, cluster: str, band: Band | None = None) -> Queue:
    """Return a queue record with the metrics of these elements."""
    # The number of jobs in each element, by status, priority and agent URL.
    job_counts: dict[tuple[str, float, str], list[float]] = defaultdict(list)
    allowed_totals = _SiteTotals()
    with_data_totals = _SiteTotals()
    for element in elements:
        status: str = element.Status
        priority = element.Priority or 0
        if band:
            priority = band(priority)
        job_counts[status, priority, element.ChildQueueUrl or ""].append(element.Jobs)
        if status in WAITING:
            allowed, with_data = sites_of(element)
            allowed_totals.add(status, allowed, element.Jobs)
            with_data_totals.add(status, with_data, element.Jobs)

    queue = Queue(time, cluster, agent_url=AGENT_URL, agent_version=VERSION, priorities_banded=band is not None)
    queue.workByStatus = {status: Work() for status in STATUSES}
    queue.workByStatusAndPriority = {status: [] for status in STATUSES}
    for status, counts in _regrouped(job_counts, lambda status, priority, url: status):
        queue.workByStatus[status] = _work(counts)
    for (status, priority), counts in _regrouped(job_counts, lambda status, priority, url: (status, priority)):
        queue.workByStatusAndPriority[status].append(_work(counts, priority=priority))
    for (url, status), counts in _regrouped(job_counts, lambda status, priority, url: (url, status)):
        queue.workByAgentAndStatus.append(_work(counts, agent=agent_name(url), status=status))
    for (url, priority), counts in _regrouped(job_counts, lambda status, priority, url: (url, priority)):
        queue.workByAgentAndPriority.append(_work(counts, agent=agent_name(url), priority=priority))
    queue.uniqueJobsPerSite, queue.possibleJobsPerSite, queue.exactJobsPerSite = with_data_totals.metrics()
    queue.uniqueJobsPerSiteAAA, queue.possibleJobsPerSiteAAA, queue.exactJobsPerSiteAAA = allowed_totals.metrics()
    return queue


def _regrouped(
    job_counts: Mapping[tuple[str, float, str], list[float]], key: Callable[[str, float, str], K]
) -> list[tuple[K, list[float]]]:
    """Merge the groups that have the same `key`, and return them sorted by it."""
    groups: dict[K, list[float]] = defaultdict(list)
    for (status, priority, url), counts in job_counts.items():
        groups[key(status, priority, url)] += counts
    return sorted(groups.items())


def _work(
    job_counts: list[float], agent: str | None = None, status: str | None = None, priority: float | None = None
) -> Work:
    return Work(
        agent_name=agent,
        status=status,
        priority=priority,
        num_elem=len(job_counts),
        sum_jobs=sum(job_counts),
        max_jobs_elem=max(job_counts),
    )


@dataclass(slots=True)
class _JobSums:
    elements: int = 0
    #: Each element's jobs, divided equally among its sites and rounded up.
    unique: int = 0
    #: All of each element's jobs, at every one of its sites.
    possible: int = 0
    #: The same as `unique`, without rounding.
    exact: float = 0


class _SiteMetrics(NamedTuple):
    unique: BySite
    possible: BySite
    exact: BySite


class _SiteTotals:
    """Adds up jobs by status and site. For speed, elements with the same set of sites are added up first."""

    def __init__(self) -> None:
        self._by_site_set: dict[tuple[str, frozenset[str]], _JobSums] = defaultdict(_JobSums)
        self._by_site: dict[tuple[str, str], _JobSums] = defaultdict(_JobSums)

    def add(self, status: str, sites: frozenset[str], jobs: float) -> None:
        share = jobs / (len(sites) or 1)
        sums = self._by_site_set[status, sites]
        sums.elements += 1
        sums.unique += math.ceil(share)
        sums.possible += math.ceil(jobs)
        sums.exact += share
        if len(self._by_site_set) > _MAX_SITE_SETS:
            self._flush_site_sets()

    def _flush_site_sets(self) -> None:
        """Add the sums of each set of sites to every site in the set."""
        for (status, sites), sums in self._by_site_set.items():
            for site in sites or (NO_POSSIBLE_SITE,):
                total = self._by_site[status, site]
                total.elements += sums.elements
                total.unique += sums.unique
                total.possible += sums.possible
                total.exact += sums.exact
        self._by_site_set.clear()

    def metrics(self) -> _SiteMetrics:
        self._flush_site_sets()
        unique, possible, exact = (BySite({status: {} for status in WAITING}) for _ in range(3))
        for (status, site), sums in sorted(self._by_site.items()):
            unique[status][site] = Work(num_elem=sums.elements, sum_jobs=sums.unique)
            possible[status][site] = Work(num_elem=sums.elements, sum_jobs=sums.possible)
            exact[status][site] = Work(num_elem=sums.elements, sum_jobs=round(sums.exact, 6))
        return _SiteMetrics(unique, possible, exact)
