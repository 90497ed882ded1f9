import logging
from pathlib import Path

import click

from collector.archive.filters import make_query
from collector.cli.options import DONE, FAILED, format_option, range_options, site_options
from collector.cli.remote_options import shard_option
from collector.config.site import Site
from collector.render.output import print_rows
from spool.archive.repair import repair
from spool.archive.verify import Verifier
from spool.query import Shard


@click.command("verify")
@site_options()
@click.option(
    "--repair",
    "copy",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FROM",
    help="First restore what this copy of the archive has with the right hash.",
)
@shard_option
@range_options
@format_option()
def command(
    site: Site,
    copy: Path | None,
    shard: Shard,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    form: str,
) -> int:
    """Check every part against its manifest, and every manifest against the journal.

    Lists what is damaged, missing or stray, and exits with 1 if there is any.
    """
    archive = site.store.archive.readable()
    query = make_query(site.config, clusters, start, end)
    for path in repair(site.store, query, copy) if copy else ():
        logging.info("restored %s", path)
    verifier = Verifier(archive, query, shard)
    findings = list(verifier.findings())
    columns = ("problem", "path", "detail")
    print_rows(({name: getattr(finding, name) for name in columns} for finding in findings), form, columns)
    sound = f"{verifier.parts} sound parts with {verifier.records} records in {verifier.commits} commits"
    sound += f", and {verifier.pruned_records} records pruned" if verifier.pruned_records else ""
    logging.info("%s: %s; %s", archive, sound, f"{len(findings)} problems" if findings else "no damage")
    return FAILED if findings else DONE
