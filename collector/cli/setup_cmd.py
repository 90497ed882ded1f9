"""`jobspool setup`."""

import os
from pathlib import Path

import click

from collector.cli.exit_codes import DONE
from collector.config.site import Site
from collector.render.output import print_lines
from collector.setup.files import CONFIG
from collector.setup.setup import SetupOptions, differences, set_up
from spool.errors import UsageError

_SYSTEM_ROOT = Path("/var/lib/jobspool")
_DIRECTORY = click.Path(file_okay=False, readable=False, path_type=Path)


@click.command("setup")
@click.option(
    "--into",
    required=True,
    type=_DIRECTORY,
    metavar="DIR",
    help="Directory for the config, the Slurm hook and the systemd units.",
)
@click.option(
    "--root",
    type=_DIRECTORY,
    metavar="DIR",
    help=f"jobspool's data directory. Default when run as root: {_SYSTEM_ROOT}.",
)
@click.option("--spool", type=_DIRECTORY, metavar="DIR", help="Spool directory on a file system that all nodes share.")
@click.option(
    "--self-service",
    type=_DIRECTORY,
    metavar="DIR",
    help="New directory in which users can read their own jobs. Use a file system with ACLs that login nodes mount.",
)
@click.option("--ondemand", is_flag=True, help="Also write an Open OnDemand app for the web view.")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Existing config file from which to take the data directory and the cluster's name.",
)
@click.option("--cluster", metavar="NAME", help="This cluster's permanent name. Default: Slurm's ClusterName.")
@click.option(
    "--user",
    metavar="NAME",
    help="Unix user that the services run as. Default: that of an earlier setup, or else the current user.",
)
@click.option(
    "--readers",
    metavar="GROUP",
    help="Group that may read the records. Default: that of an earlier setup, or else the group of --user.",
)
@click.option("--diff", is_flag=True, help="Show how the installed files differ from new ones, and change nothing.")
@click.option("--refresh", is_flag=True, help="Replace the files that are out of date and have no local changes.")
def command(
    into: Path,
    root: Path | None,
    spool: Path | None,
    self_service: Path | None,
    ondemand: bool,
    config: Path | None,
    cluster: str | None,
    user: str | None,
    readers: str | None,
    diff: bool,
    refresh: bool,
) -> int:
    """Create the config, the Slurm hook, the systemd units and the data directories, and print the next steps.

    The config and files that you have edited are never overwritten. To set up another machine, copy the directory that
    you gave to --into to that machine and run setup again. After an upgrade, use --diff and --refresh.

    \b
    Examples:
      jobspool setup --into /etc/jobspool --user jobspool --spool /nfs/spool
      jobspool setup --into /etc/jobspool --diff
      jobspool setup --into /etc/jobspool --refresh
    """
    if diff and refresh:
        raise UsageError("Use either --diff or --refresh, not both")
    options = SetupOptions(
        into=_absolute(into),
        spool=_absolute(spool) if spool else None,
        self_service=_absolute(self_service) if self_service else None,
        user=user,
        readers=readers,
        ondemand=ondemand,
        refresh=refresh,
    )
    own_config = options.into / CONFIG
    site = _find_site(root, own_config if own_config.exists() else config, cluster)
    print_lines(differences(site, options) if diff else set_up(site, options))
    return DONE


def _find_site(root: Path | None, config: Path | None, cluster: str | None) -> Site:
    """Load the site. For the superuser, the default data directory is the system's and not a personal one."""
    site = Site.find(root, config, cluster)
    if os.geteuid() == 0 and not site.is_root_explicit and not site.config.root:
        return Site.find(_SYSTEM_ROOT, site.config_path, cluster)
    return site


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))
