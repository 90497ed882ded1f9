"""`jobspool setup`."""

import os
from pathlib import Path

import click

from collector.cli.exit_codes import DONE
from collector.config.site import Site
from collector.render.output import print_lines
from collector.setup.setup import CONFIG, set_up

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
@click.option("--user", metavar="NAME", help="Unix user that the services run as. Default: the current user.")
@click.option("--readers", metavar="GROUP", help="Group that may read the records. Default: the group of --user.")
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
) -> int:
    """Create the config, the Slurm hook, the systemd units and the data directories, and print the next steps.

    Existing files are never overwritten. To set up another machine, copy the directory that you gave to --into to that
    machine and run setup again.

    \b
    Example:
      jobspool setup --into /etc/jobspool --user jobspool --spool /nfs/spool
    """
    into = Path(os.path.abspath(into))
    site = Site.find(root, into / CONFIG if (into / CONFIG).exists() else config, cluster)
    root_is_given = root or site.config.root or os.environ.get("JOBSPOOL_ROOT")
    if os.geteuid() == 0 and not root_is_given:
        site = Site.find(_SYSTEM_ROOT, site.config_path, cluster)
    spool = spool and Path(os.path.abspath(spool))
    self_service = self_service and Path(os.path.abspath(self_service))
    print_lines(set_up(site, into, spool, user, readers, self_service, ondemand))
    return DONE
