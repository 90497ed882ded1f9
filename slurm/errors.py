"""How a question to Slurm fails."""


class SlurmError(Exception):
    """Slurm did not answer. The message says what was asked and what came back."""


class NoAccountingError(SlurmError):
    """The cluster keeps no accounting, which is a choice and no failure."""


class SlurmTimeoutError(SlurmError):
    """The call passed its deadline. If it was a query, the database is still working on it."""


class QueryTooLargeError(SlurmError):
    """slurmdbd refused the window's width (MaxQueryTimeRange) or the size of its result. A narrower one may work."""


def accounting_error(error: SlurmError) -> SlurmError:
    """The error of a query to accounting, as its own class where Slurm's message names a known cause."""
    message = str(error)
    if "accounting storage is disabled" in message:
        return NoAccountingError("this cluster keeps no accounting")
    if "Too wide of a date range" in message or "Query result exceeds size limit" in message:
        return QueryTooLargeError(message)
    return error
