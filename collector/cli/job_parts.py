"""What `jobspool job` shows for the ID of a whole array, heterogeneous job or Condor cluster."""

from pathlib import Path

from collector.config.site import Site
from collector.jobs.job import Job
from collector.jobs.parts import Parts
from collector.render.output import Output, print_lines
from collector.render.parts_text import parts_lines


def show_parts(site: Site, jobs: list[Job], html: Path | None, output: Output, source: str | None) -> None:
    parts = Parts(jobs)
    if html:
        from collector.render.html.page import write_page
        from collector.render.html.parts import parts_page

        write_page(html, parts_page(parts, site.zone), source)
    else:
        print_lines(parts_lines(parts, output.terminal))
