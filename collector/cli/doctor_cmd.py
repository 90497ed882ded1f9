import time
from dataclasses import replace

import click

from collector.cli.options import DONE, FAILED, format_option, site_options
from collector.config.site import Site
from collector.health import status
from collector.health.doctor import check_config, check_directories, check_status
from collector.health.doctor_slurm import check_slurm
from collector.render.output import print_rows


@click.command("doctor")
@site_options(writes=True)
@format_option()
def command(site: Site, form: str) -> int:
    """Check the config, directories, clocks, Slurm, hooks and agents. Run it as the collector's account.

    Exits with 1 if a check fails, and with 0 if there are only warnings.
    """
    findings = [*check_config(site), *check_directories(site)]
    if not any(finding.detail.endswith(" hangs") for finding in findings):
        current = status.Status(site, time.time())
        findings += [*check_slurm(site, current), *check_status(site, current)]
    if form == "table":  # advice gets a line of its own, to keep the table narrow
        lines = [(f, replace(f, check="", state="", detail=f"-> {f.advice}")) if f.advice else (f,) for f in findings]
        print_rows((line for pair in lines for line in pair), form, ("check", "state", "detail"))
    else:
        print_rows(findings, form, ("check", "state", "detail", "advice"))
    return FAILED if any(finding.state == status.FAILED for finding in findings) else DONE
