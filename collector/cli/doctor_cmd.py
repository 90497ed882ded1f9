"""`jobspool doctor`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import click

from collector.cli.exit_codes import DONE, FAILED
from collector.cli.options import output_options, site_options
from collector.config.site import Site
from collector.health import status
from collector.health.doctor import Finding, run_checks
from collector.notify.checks import check_notices
from collector.render import tables
from collector.render.output import Output
from collector.self_service.checks import check_self_service


def _with_advice_rows(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Give each piece of advice a row of its own, to keep the table narrow."""
    for finding in findings:
        yield finding
        if finding.advice:
            yield replace(finding, check="", state="", detail=f"-> {finding.advice}")


@click.command("doctor")
@output_options()
@site_options(writes=True)
def command(site: Site, output: Output) -> int:
    """Check the config, directories, clocks, Slurm, hooks, agents, self-service and notices, and suggest fixes.

    Run it as the Unix user that the collector runs as. The exit code is 1 if a check fails, and 0 if there are only
    warnings.

    \b
    Example:
      runuser -u jobspool -- jobspool doctor
    """
    findings = run_checks(site) + check_self_service(site) + check_notices(site)
    rows = _with_advice_rows(findings) if output.is_table and not output.columns else findings
    output.print_rows(rows, ("check", "state", "detail", "advice"), tables.DOCTOR)
    return FAILED if any(finding.state == status.FAILED for finding in findings) else DONE
