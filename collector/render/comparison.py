"""A comparison of runs, for the terminal and as a page."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING

from collector.jobs.comparison import Aspect
from collector.jobs.job import Job
from collector.render.columns import Column
from collector.render.job_explanation import findings
from collector.render.sections import bullet_lines
from collector.render.table import table_lines
from collector.render.terminal import Terminal
from spool.records.names import printable

if TYPE_CHECKING:
    from collector.render.html.page import Page


def _title(jobs: Sequence[Job]) -> str:
    return f"Jobs {', '.join(job.stats.full_id for job in jobs)} side by side"


def _columns(jobs: Sequence[Job]) -> list[Column]:
    def column(index: int) -> Column:
        return Column(printable(jobs[index].stats.full_id), compute=lambda aspect: aspect.texts[index], min_width=12)

    marks = Column("", compute=lambda aspect: "*" if aspect.differs else "")
    return [marks, Column("JOB", "name"), *map(column, range(len(jobs)))]


def _summary(aspects: Sequence[Aspect]) -> str:
    names = [aspect.name for aspect in aspects if aspect.differs]
    return f"What differs (*): {'; '.join(names)}." if names else "Nothing that was recorded differs notably."


def _findings(jobs: Sequence[Job]) -> list[str]:
    return [f"Job {job.stats.full_id}: {text}" for job in jobs for text in findings(job)]


def comparison_lines(jobs: Sequence[Job], aspects: Sequence[Aspect], terminal: Terminal) -> Iterator[str]:
    yield from map(terminal.bold, terminal.paragraph(printable(_title(jobs))))
    yield from terminal.paragraph(_summary(aspects))
    yield from bullet_lines(_findings(jobs), terminal)
    yield ""
    yield from table_lines(aspects, _columns(jobs), terminal)


def comparison_page(jobs: Sequence[Job], aspects: Sequence[Aspect], zone: tzinfo | None) -> "Page":
    from collector.render.html.links import job_link
    from collector.render.html.page import Header, Page, Section, Table

    table = Table.of(aspects, _columns(jobs), zone)
    names = "", "Job", *(job.stats.full_id for job in jobs)
    table.headers = list(map(Header, names))  # `Table.of` would show 7_2 as 7 2
    section = Section("Comparison", points=[_summary(aspects), *_findings(jobs)], tables=[table])
    links = [(f"Job {job.stats.full_id}", link) for job in jobs if (link := job_link(job.stats))]
    return Page(_title(jobs), [], [], zone, [section], links=links)
