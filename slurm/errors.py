"""How a question to Slurm fails."""


class SlurmError(Exception):
    """Slurm did not answer. The message says what was asked and what came back."""


class NoAccountingError(SlurmError):
    """The cluster keeps no accounting, which is a choice and no failure."""
