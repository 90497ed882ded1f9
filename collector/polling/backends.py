"""Creating the Slurm backend from the config."""

from collector.config.site import Site
from slurm.backend import Backend
from slurm.commands import Commands
from slurm.details import ALL_DETAILS, SENSITIVE_DETAILS
from slurm.pyslurm_backend import Pyslurm
from slurm.run import runner


def backend_of(site: Site, timeout_seconds: float) -> Backend:
    """Return the backend that `slurm.backend` selects."""
    run = runner(site.environ, timeout_seconds)
    commands = Commands(run, details=details_of(site))
    return Pyslurm(run, commands) if site.config.slurm.backend == "pyslurm" else commands


def details_of(site: Site) -> frozenset[str]:
    """Return the details of a job that the site lets jobspool read."""
    return ALL_DETAILS if site.config.slurm.sensitive_fields else ALL_DETAILS - SENSITIVE_DETAILS


def pause_seconds_of(site: Site) -> float:
    """Return the length of the first pause after an accounting timeout. It is long enough to skip at least one poll."""
    return float(max(site.config.slurm.timeout, site.config.slurm.interval))
