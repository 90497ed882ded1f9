import os
from pathlib import Path

import click

from collector.cli.options import DONE
from collector.config.site import Site
from collector.setup.setup import CONFIG, set_up

_SYSTEM_ROOT = Path("/var/lib/jobspool")
_DIRECTORY = click.Path(file_okay=False, readable=False, path_type=Path)


@click.command("setup")
@click.option("--into", required=True, type=_DIRECTORY, help="Where the config, the hook and the units go.")
@click.option("--root", type=_DIRECTORY, help=f"The directory of all files. For root, {_SYSTEM_ROOT} by default.")
@click.option("--spool", type=_DIRECTORY, help="The spool, if it is to be on a shared file system.")
@click.option("--config", type=click.Path(path_type=Path), metavar="FILE", help="Take the root and cluster from here.")
@click.option("--cluster", metavar="NAME", help="The cluster's name, for good. By default Slurm's.")
@click.option("--user", metavar="NAME", help="The service account. By default the caller.")
@click.option("--readers", metavar="GROUP", help="The group that may read records. By default the account's own.")
def command(
    into: Path,
    root: Path | None,
    spool: Path | None,
    config: Path | None,
    cluster: str | None,
    user: str | None,
    readers: str | None,
) -> int:
    """Write a site's config, hook and systemd units, make its directories, and print the lines for slurm.conf.

    Nothing is overwritten. On another machine, run it with a copy of the same --into directory to make the directories there.
    """
    into = Path(os.path.abspath(into))
    site = Site.find(root, into / CONFIG if (into / CONFIG).exists() else config, cluster)
    if os.geteuid() == 0 and not (root or site.config.root or os.environ.get("JOBSPOOL_ROOT")):
        site = Site.find(_SYSTEM_ROOT, site.config_path, cluster)
    for line in set_up(site, into, spool and Path(os.path.abspath(spool)), user, readers):
        print(line)
    return DONE
