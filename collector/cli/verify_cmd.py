"""`jobspool verify`."""

import logging
from pathlib import Path

import click

from collector.archive.filters import make_query
from collector.cli.exit_codes import DONE, FAILED
from collector.cli.options import output_options, range_options, site_options
from collector.cli.remote_options import shard_option
from collector.config.site import Site
from collector.formatting import counted
from collector.health.missing_archive import is_archive_elsewhere
from collector.render import tables
from collector.render.output import Output
from spool.archive import tree
from spool.archive.repair import repair
from spool.archive.verify import Verifier
from spool.query import Shard

_FIELDS = ("problem", "path", "detail")


@click.command("verify")
@click.option(
    "--repair",
    "backup",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="First replace damaged and missing files with intact ones from this copy of the archive.",
)
@shard_option
@range_options
@output_options()
@site_options(shows_progress=True)
def command(
    site: Site,
    backup: Path | None,
    shard: Shard,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
) -> int:
    """Check the archive's files against their recorded sizes and checksums.

    It lists the files that are damaged, missing or stray (not written by jobspool), and exits with 1 if there are any.

    \b
    Examples:
      jobspool verify -S 7d
      jobspool verify --repair /backup/jobspool/archive
    """
    archive_path = site.store.archive.readable()
    query = make_query(site.config, clusters, start, end)
    if backup:
        for path in repair(site.store, query, backup):
            logging.info("Restored %s", path)
    verifier = Verifier(archive_path, query, shard)
    findings = list(verifier.findings())
    output.print_rows(
        ({name: getattr(finding, name) for name in _FIELDS} for finding in findings), _FIELDS, tables.VERIFY
    )
    intact = f"{counted(verifier.parts, 'file')} with {counted(verifier.records, 'record')}"
    pruned = f". Pruned earlier: {counted(verifier.pruned_records, 'record')}" if verifier.pruned_records else ""
    if findings:
        problems = counted(len(findings), "problem")
        logging.info("Found %s in %s. See --repair. Intact: %s%s", problems, archive_path, intact, pruned)
    elif verifier.commits:
        logging.info("No damage found in %s. Checked %s%s", archive_path, intact, pruned)
    else:
        logging.warning("Nothing was checked, because %s", _why_nothing_was_checked(site))
    return FAILED if findings else DONE


def _why_nothing_was_checked(site: Site) -> str:
    path = site.store.archive.path
    if tree.clusters(path):
        return f"no files in {path} match the filters"
    if is_archive_elsewhere(site.store):
        return f"{path} is missing or empty on this machine. Run verify on the collector's machine"
    if not path.exists():
        return f"{path} does not exist. Use --root or --config to check another directory"
    return f"{path} has no records yet. The collector archives each hour after it has ended"
