"""`jobspool notify`."""

import logging
from pathlib import Path

import click

from collector.cli.exit_codes import DONE, exit_code
from collector.cli.options import site_options
from collector.config.site import Site
from collector.formatting import counted
from collector.notify.run import preview_due, send_due
from collector.notify.templates import write_templates
from collector.render.output import print_lines
from spool.control import waiting_for_locks
from spool.errors import UsageError
from spool.report import Report


@click.command("notify")
@click.option("--dry-run", is_flag=True, help="Print what would be sent. This works while notices are off, too.")
@click.option(
    "--write-templates",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Copy the built-in templates to this directory, for editing, and send nothing.",
)
@site_options(writes=True)
def command(site: Site, dry_run: bool, directory: Path | None) -> int:
    """Send the notices that are due: job mail, idle warnings, the weekly digest, and notices to administrators.

    The collector does this too, so you need this command only to try your settings, or to send from cron instead.
    Notices are off until you set notify.enabled in the config. See docs/notices.md.

    \b
    Examples:
      jobspool notify --dry-run
      jobspool notify --write-templates /etc/jobspool/templates
    """
    if directory and dry_run:
        raise UsageError("--write-templates cannot be combined with --dry-run")
    if directory:
        print_lines(write_templates(directory))
        return DONE
    if dry_run:
        return _preview(site)
    if not site.config.notify.enabled:
        raise UsageError("Notices are off. Set `enabled = true` in the config's [notify] table, or use --dry-run")
    with waiting_for_locks():
        report = send_due(site, scheduled=False)
    logging.info("Sent %s", counted(report.records, "notice"))
    return exit_code(report)


def _preview(site: Site) -> int:
    report = Report()
    for message in preview_due(site, report):
        headers = [f"To: {message.recipient_name}", f"Subject: {message.subject}"]
        print_lines([*headers, "", *message.body.split("\n"), "-" * 78])
        report.records += 1
    logging.info("Would send %s", counted(report.records, "notice"))
    return exit_code(report)
