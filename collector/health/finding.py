"""The result of one of the doctor's checks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One row of `doctor`."""

    check: str
    #: `ok`, `warning` or `failed`, as in `status`.
    state: str
    detail: str
    #: How to fix the problem.
    advice: str | None = None
