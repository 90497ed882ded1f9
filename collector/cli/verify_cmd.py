import logging

import click

from collector.cli.options import DONE, FAILED, format_option, range_options, site_options
from collector.cli.output import print_rows
from collector.cli.reading import make_query
from collector.config.site import Site
from spool.archive.verify import Verifier


@click.command("verify")
@site_options()
@range_options
@format_option()
def command(site: Site, clusters: tuple[str, ...], start: float | None, end: float | None, form: str) -> int:
    """Check every part against its manifest, and every manifest against the journal.

    Lists what is damaged, missing or stray, and exits with 1 if there is any.
    """
    archive = site.store.archive.readable()
    verifier = Verifier(archive, make_query(site, clusters, start, end))
    findings = list(verifier.findings())
    print_rows(findings, form, ("problem", "path", "detail"))
    sound = f"{verifier.parts} sound parts with {verifier.records} records in {verifier.commits} commits"
    logging.info("%s: %s; %s", archive, sound, f"{len(findings)} problems" if findings else "no damage")
    return FAILED if findings else DONE
