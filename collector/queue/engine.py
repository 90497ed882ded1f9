"""The eight metrics, from elements. Pure."""

import bisect
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

from collector.queue.elements import STATUSES, WAITING, Element
from spool.records.queue import BySite, Queue, Work
from spool.version import VERSION

NOWHERE, NO_AGENT = "NoPossibleSite", "AgentNotDefined"
AGENT_URL = "global_workqueue"

K = TypeVar("K", bound=Hashable)
Band = Callable[[float], float]
_MOST_SETS = 10_000


def bands_from(floors: Sequence[int]) -> Band | None:
    """What is below the lowest floor joins its band. With no floors there are no bands."""
    if not floors:
        return None
    ordered = sorted(floors)
    return lambda priority: ordered[max(bisect.bisect_right(ordered, priority) - 1, 0)]


def two_digits(priority: float) -> float:
    unit: int = 10 ** max(len(str(int(priority))) - 2, 0)
    return priority // unit * unit


def sites_of(element: Element) -> tuple[frozenset[str], frozenset[str]]:
    """Where it may run, and where it then also has its data."""
    allowed = frozenset(element.SiteWhitelist or ())
    local = allowed = allowed.difference(element.SiteBlacklist) if element.SiteBlacklist else allowed
    for applies, locations in (
        (element.Inputs and not element.NoInputUpdate, element.Inputs),
        (element.ParentFlag and not element.NoInputUpdate, element.ParentData),
        (element.PileupData and not element.NoPileupUpdate, element.PileupData),
    ):
        if applies:
            local = local.intersection(set[str]().union(*filter(None, (locations or {}).values())))
    return allowed, local


def agent_name(url: str | None) -> str:
    return url.rpartition("//")[2].partition(".")[0] if url else NO_AGENT


def summarise(elements: Iterable[Element], time: datetime, cluster: str, band: Band | None = None) -> Queue:
    sizes: dict[tuple[str, float, str | None], list[float]] = defaultdict(list)
    anywhere, local = _Sites(), _Sites()
    for element in elements:
        status: str = element.Status
        jobs, priority = element.Jobs, element.Priority or 0
        sizes[status, band(priority) if band else priority, element.ChildQueueUrl or None].append(jobs)
        if status in WAITING:
            allowed, near = sites_of(element)
            anywhere.add(status, allowed, jobs)
            local.add(status, near, jobs)

    queue = Queue(time, cluster, AGENT_URL, VERSION, priorities_banded=band is not None)
    queue.workByStatus = {status: Work() for status in STATUSES}
    queue.workByStatusAndPriority = {status: [] for status in STATUSES}
    for status, jobs_of in _grouped(sizes, lambda status, _, __: status):
        queue.workByStatus[status] = _work(jobs_of)
    for (status, priority), jobs_of in _grouped(sizes, lambda status, priority, _: (status, priority)):
        queue.workByStatusAndPriority[status].append(_work(jobs_of, priority=priority))
    for (url, status), jobs_of in _grouped(sizes, lambda status, _, url: (url or "", status)):
        queue.workByAgentAndStatus.append(_work(jobs_of, agent_name(url), status))
    for (url, priority), jobs_of in _grouped(sizes, lambda _, priority, url: (url or "", priority)):
        queue.workByAgentAndPriority.append(_work(jobs_of, agent_name(url), priority=priority))
    queue.uniqueJobsPerSite, queue.possibleJobsPerSite, queue.exactJobsPerSite = local.metrics()
    queue.uniqueJobsPerSiteAAA, queue.possibleJobsPerSiteAAA, queue.exactJobsPerSiteAAA = anywhere.metrics()
    return queue


def _grouped(
    sizes: Mapping[tuple[str, float, str | None], list[float]], key: Callable[[str, float, str | None], K]
) -> list[tuple[K, list[float]]]:
    groups: dict[K, list[float]] = defaultdict(list)
    for fields, jobs in sizes.items():
        groups[key(*fields)] += jobs
    return sorted(groups.items())


def _work(
    jobs: list[float], agent: str | None = None, status: str | None = None, priority: float | None = None
) -> Work:
    return Work(agent, status, priority, len(jobs), sum(jobs), max(jobs))


class _Sites:
    """Sums by status and site. Elements with the same sites are summed first, some sets at a time."""

    def __init__(self) -> None:
        #: Each with its elements, and its unique, possible and exact jobs.
        self._by_set: dict[tuple[str, frozenset[str]], list[float]] = defaultdict(lambda: [0, 0, 0, 0])
        self._by_site: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0, 0, 0])

    def add(self, status: str, sites: frozenset[str], jobs: float) -> None:
        sums, share = self._by_set[status, sites], jobs / (len(sites) or 1)
        sums[0] += 1
        sums[1] += math.ceil(share)
        sums[2] += math.ceil(jobs)
        sums[3] += share
        if len(self._by_set) > _MOST_SETS:
            self._spread()

    def _spread(self) -> None:
        for (status, sites), sums in self._by_set.items():
            for site in sites or (NOWHERE,):
                self._by_site[status, site] = list(map(operator.add, self._by_site[status, site], sums))
        self._by_set.clear()

    def metrics(self) -> tuple[BySite, BySite, BySite]:
        self._spread()
        unique, possible, exact = (BySite({status: {} for status in WAITING}) for _ in range(3))
        for (status, site), (elements, *totals) in sorted(self._by_site.items()):
            for metric, total in zip((unique, possible, exact), totals, strict=True):
                metric[status][site] = Work(num_elem=int(elements), sum_jobs=round(total, 6))
        return unique, possible, exact
