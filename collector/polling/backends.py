"""The backend and the back-off that the config asks for."""

from collector.config.site import Site
from slurm.backend import Backend
from slurm.commands import Commands
from slurm.pyslurm_backend import Pyslurm
from slurm.run import runner


def backend_of(site: Site, timeout_seconds: float) -> Backend:
    run = runner(site.environ, timeout_seconds)
    return Pyslurm(run, Commands(run)) if site.config.slurm.backend == "pyslurm" else Commands(run)


def pause_seconds_of(site: Site) -> float:
    """The first pause after a timeout. It covers at least one poll."""
    return float(max(site.config.slurm.timeout, site.config.slurm.interval))
