import logging
import os
from typing import Any

import click

from collector.cli.options import FAILED, exit_code, range_options, site_options, type_option
from collector.cli.remote_options import absolute, remote_options, shard_option
from collector.config.remotes import Target
from collector.config.site import Site
from collector.export.places import is_remote
from collector.export.send import Export, Sent, feeds_of
from collector.export.targets import TRIES_BY_HAND, send_shard, send_to
from spool.query import Shard
from spool.records.times import moment


def _told(where: str, sent: Sent) -> Sent:
    logging.info("%s: sent %d commits with %d records, in %d bytes", where, sent.commits, sent.records, sent.size)
    if sent.commits and not sent.records:
        logging.warning("%s: no record matched the selection", where)
    return sent


def _refuse_slips(site: Site, dest: str) -> None:
    """A target's key and selection must not be lost by misspelling it, or by naming its place."""
    for name, target in site.config.targets.items():
        if dest == target.to or os.path.realpath(dest) == os.path.realpath(site.path(target.to)):
            raise click.UsageError(f"that is where the target {name} goes; run: export {name}")
    if site.config.targets and "/" not in dest and not is_remote(dest) and not os.path.isdir(dest):
        raise click.UsageError(f"there is no target {dest}; for a new directory, give ./{dest}")


@click.command("export")
@site_options()
@click.argument("dest", required=False)
@click.option(
    "--layout", type=click.Choice(["archive", "sonar", "parquet"]), help="archive, the default, can be imported."
)
@type_option()
@click.option("--partition", "partitions", multiple=True, metavar="NAME", help="Only its jobs. Repeatable.")
@click.option("--account", "accounts", multiple=True, metavar="NAME", help="Only its jobs. Repeatable.")
@range_options
@click.option("--pseudonymize", metavar="KEYFILE", callback=absolute, help="Replace names, and drop free text.")
@click.option("--sign", metavar="KEYFILE", callback=absolute, help="Sign with this Ed25519 private key.")
@click.option("--new-destination", is_flag=True, help="Send everything again to a target that was emptied on purpose.")
@shard_option
@remote_options
def command(
    site: Site, dest: str | None, shard: Shard, kinds: tuple[str, ...], new_destination: bool, **options: Any
) -> int:
    """Send the sealed hours that DEST lacks.

    DEST is a directory, sftp://USER@HOST/PATH, s3://BUCKET/PATH, one of rclone's remotes, or a target of the config's.
    Without it, every target of the config's is served.
    """
    options["types"] = kinds
    given: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value for name, value in options.items() if value
    }
    given |= {name: moment(given[name]) for name in ("start", "end") if name in given}
    targets = site.config.targets
    names = [dest] if dest else list(targets)
    if new_destination and (dest not in targets or shard != Shard()):
        raise click.UsageError("--new-destination needs the name of a target, and no --shard")
    if dest is not None and dest not in targets:
        _refuse_slips(site, dest)
        target = Target(to=dest if is_remote(dest) or "," in dest.partition("/")[0] else os.path.abspath(dest), **given)
        export = Export(site, target, shard, TRIES_BY_HAND)
        results = [_told("the export", export.run(feeds_of(site, target)))]
    elif given or not targets:
        raise click.UsageError(
            "a target of the config's takes no options" if targets else "give DEST, or [targets] in the config"
        )
    elif shard == Shard():
        results = [_told(name, send_to(site, name, scheduled=False, new_destination=new_destination)) for name in names]
    else:
        results = [_told(name, send_shard(site, name, shard)) for name in names]
    return FAILED if all(sent.problems and not sent.commits for sent in results) else exit_code(*results)
