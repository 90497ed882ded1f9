import sys
import time

import click

from collector.cli.options import DONE, format_option, site_options
from collector.config.site import Site
from collector.health.status import FAILED, WARNING, Status
from collector.render.output import print_rows
from spool.records.names import printable


def _check(status: Status) -> int:
    """One line and an exit code, as Nagios wants them."""
    failed, warned = ([row for row in status.rows if row.state == state] for state in (FAILED, WARNING))
    code = 2 if failed else 1 if warned else 0
    told = [
        f"{row.item}: {f'{row.count} ' if row.count and row.time is None and row.item != 'nodes' else ''}{row.detail}"
        for row in failed + warned
    ]
    text = "; ".join(told[:5]) or f"{len(status.sources)} sources work, {len(status.nodes.reporting)} nodes report"
    figures = {"spool_files": status.spool_files, "overdue_files": status.overdue_files, "rejected": status.rejected}
    data = " ".join(f"{name}={value}" for name, value in (figures | {"silent_nodes": len(status.nodes.silent)}).items())
    print(f"JOBSPOOL {('OK', 'WARNING', 'CRITICAL')[code]} - {printable(text).replace('|', '/')} | {data}")
    return code


@click.command("status")
@site_options(writes=True)
@click.option("--check", is_flag=True, help="Print one line, and exit with 0 (ok), 1 (warning) or 2 (critical).")
@format_option("prometheus")
def command(site: Site, check: bool, form: str) -> int:
    """Show each source's last pass and last success, the backlog, silent nodes, and what was refused."""
    status = Status(site, time.time())
    if check:
        return _check(status)
    if form == "prometheus":
        from collector.health.prometheus import exposition

        sys.stdout.buffer.write(exposition(status))
    else:
        print_rows(status.rows, form, ("item", "state", "time", "last_success", "count", "detail"))
    return DONE
