"""Creating the Slurm backend from the config."""

from collector.config.site import Site
from slurm.backend import Backend
from slurm.commands import Commands
from slurm.pyslurm_backend import Pyslurm
from slurm.run import runner


def backend_of(site: Site, timeout_seconds: float) -> Backend:
    """Return the backend that `slurm.backend` selects."""
    run = runner(site.environ, timeout_seconds)
    return Pyslurm(run, Commands(run)) if site.config.slurm.backend == "pyslurm" else Commands(run)


def pause_seconds_of(site: Site) -> float:
    """Return the length of the first pause after an accounting timeout. It is long enough to skip at least one poll."""
    return float(max(site.config.slurm.timeout, site.config.slurm.interval))
