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
    config = site.config.slurm
    commands = Commands(run, details=ALL_DETAILS if config.sensitive_fields else ALL_DETAILS - SENSITIVE_DETAILS)
    return Pyslurm(run, commands) if config.backend == "pyslurm" else commands


def pause_seconds_of(site: Site) -> float:
    """Return the length of the first pause after an accounting timeout. It is long enough to skip at least one poll."""
    return float(max(site.config.slurm.timeout, site.config.slurm.interval))
