"""The errors of queries to Slurm."""


class SlurmError(Exception):
    """A query to Slurm failed. The message names the command and gives its error."""


class NoAccountingError(SlurmError):
    """Accounting is disabled on the cluster. That is the site's choice, and not a failure."""


class SlurmTimeoutError(SlurmError):
    """A command timed out. If it queried slurmdbd, the query is still running in the database."""


class SilentFailureError(SlurmError):
    """A command failed without an error message."""


class QueryTooLargeError(SlurmError):
    """slurmdbd refused a query for its time range (MaxQueryTimeRange) or its result size. A smaller one may work."""


def accounting_error(error: SlurmError) -> SlurmError:
    """Return a more specific error if Slurm's message names a known cause, or else the same error."""
    message = str(error)
    if "accounting storage is disabled" in message or "not running a supported accounting_storage" in message:
        return NoAccountingError("Slurm accounting is disabled on this cluster")
    if "Too wide of a date range" in message or "Query result exceeds size limit" in message:
        return QueryTooLargeError(message)
    return error
