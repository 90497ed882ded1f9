"""A summary of the queue for a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from collector.formatting import clock, duration
from collector.queue.elements import WAITING
from collector.queue.engine import NOWHERE
from collector.render.terminal import aligned
from spool.records.names import printable
from spool.records.queue import BySite, Queue, Site, Work

_MOST_PRIORITIES = 20
_STATS = ("Elements", "Jobs", "Largest")


def _number(value: float | None) -> str:
    return f"{value or 0:,.2f}".removesuffix(".00")


def _stats(work: Work) -> list[str]:
    return [_number(work.num_elem), _number(work.sum_jobs), _number(work.max_jobs_elem)]


def _section(heads: Sequence[str], rows: Sequence[Sequence[str]], numbers: range) -> Iterator[str]:
    if rows:
        yield from ("", *aligned([heads, *rows], numbers))


def _waiting_by_site(metric: BySite) -> dict[str, float]:
    jobs: dict[str, float] = defaultdict(float)
    for sites in metric.values():
        for name, work in sites.items():
            jobs[name] += work.sum_jobs or 0
    return jobs


def _verdict(site: Site, possible_jobs: float, exact_jobs: float) -> str:
    if site.state != "UP":
        return site.state.lower()
    if site.idle_nodes:
        return "" if possible_jobs else "starved"
    return "flooded" if exact_jobs > site.running_jobs else ""


def _sites(queue: Queue) -> Iterator[str]:
    metrics = {
        "Unique": queue.uniqueJobsPerSite,
        "Exact": queue.exactJobsPerSite,
        "Possible": queue.possibleJobsPerSite,
    }
    metrics |= {"Unique AAA": queue.uniqueJobsPerSiteAAA, "Exact AAA": queue.exactJobsPerSiteAAA}
    metrics |= {"Possible AAA": queue.possibleJobsPerSiteAAA}
    known = {site.name: site for site in queue.sites}
    waiting = {head: _waiting_by_site(metric) for head, metric in metrics.items()}
    names = {*known, *(name for jobs in waiting.values() for name in jobs)}
    rows = []
    for name in sorted(names, key=lambda name: (name == NOWHERE, name)):
        rows.append([name, *(_number(jobs[name]) for jobs in waiting.values())])
        if site := known.get(name):
            verdict = _verdict(site, waiting["Possible"][name], waiting["Exact"][name])
            rows[-1] += [*map(_number, (site.running_jobs, site.nodes, site.idle_nodes)), verdict]
        elif known:
            rows[-1] += [""] * 4
    more = ("Running", "Nodes", "Idle", "") if known else ()
    yield from _section(("Waiting jobs at", *metrics, *more), rows, range(1, 10))
    if rows:
        yield f"The AAA columns do not ask {'which nodes a job needs' if known else 'where the data is'}."


def queue_lines(queue: Queue) -> Iterator[str]:
    where = f" of {queue.cluster}" if queue.cluster else ""
    ended = f", with the jobs that ended in the last {duration(queue.finished_seconds)}" * bool(queue.finished_seconds)
    yield f"Queue{where} at {clock(queue.time)} UTC{ended}"
    yield from _section(("Status", *_STATS), [(s, *_stats(w)) for s, w in queue.workByStatus.items()], range(1, 4))
    works = [(status, work) for status in WAITING for work in queue.workByStatusAndPriority.get(status, ())]
    works.sort(key=lambda pair: -(pair[1].priority or 0))
    rows = [(status, _number(work.priority), *_stats(work)) for status, work in works[:_MOST_PRIORITIES]]
    yield from _section(
        ("Waiting", "Priority from" if queue.priorities_banded else "Priority", *_STATS), rows, range(1, 5)
    )
    if len(works) > _MOST_PRIORITIES:
        yield f"{len(works) - _MOST_PRIORITIES} lower priorities are left out; --priority-bands groups them."
    agents = [(work.agent_name or "", work.status or "", *_stats(work)) for work in queue.workByAgentAndStatus]
    yield from _section(("Agent", "Status", *_STATS), [] if queue.sites else agents, range(2, 5))
    yield from _sites(queue)
    stranded = [(work.job_id, _number(work.jobs), work.reason) for work in queue.stranded]
    yield from _section(("Can run nowhere", "Jobs", "Because"), stranded, range(1, 2))
    for down in queue.down_component_detail:
        yield printable(f"Down: {down.name}: {down.error_message}")
