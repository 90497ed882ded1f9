"""Reading accounts' coordinators and parents with sacctmgr.

An account's name can contain `|` and newlines, a coordinator can create accounts, and sacctmgr has no option for
another delimiter. So its output is read in columns of a fixed number of bytes, in which no name can pass for a row.
"""

import os
from collections.abc import Sequence

from slurm.controller import operator_advice
from slurm.errors import SlurmError, accounting_error
from slurm.run import RunCommand
from spool.records.users import user_name
from spool.text import decode_text

#: slurmdbd stores at most 255 bytes of a name.
_NAME_WIDTH = 256
#: The widths to try for an account's list of coordinators. sacctmgr cuts a longer list.
_LIST_WIDTHS = (512, 8192, 131072)


def coordinators(run: RunCommand) -> dict[str, list[str]]:
    """Return the coordinators of each account. Raises SlurmError.

    Slurm includes those of the accounts above it. They are the same on all clusters of one slurmdbd.
    """
    for width in _LIST_WIDTHS:
        rows = _show_accounts(run, ["account", "WithCoord"], {"Account": _NAME_WIDTH, "Coordinators": width})
        if all(len(names) < width for _, names in rows):
            return {decode_text(account): decode_text(names).split(",") if names else [] for account, names in rows}
    raise SlurmError(f"An account's list of coordinators is longer than {_LIST_WIDTHS[-1]} bytes")


def parents(run: RunCommand, cluster: str) -> dict[str, str]:
    """Return the parent of each account on a cluster. The account `root` has none. Raises SlurmError."""
    # The empty user name selects the accounts' own associations, and leaves out the far more numerous ones of users.
    query = ["association", f"Clusters={cluster}", "Users=", "WOPLimits"]
    rows = _show_accounts(run, query, {"Account": _NAME_WIDTH, "ParentName": _NAME_WIDTH})
    return {decode_text(account): decode_text(parent) for account, parent in rows if parent}


def clusters(run: RunCommand) -> list[str]:
    """Return the names of the clusters that share this slurmdbd. Raises SlurmError."""
    return [decode_text(name) for (name,) in _show(run, ["cluster"], {"Cluster": _NAME_WIDTH})]


def _show_accounts(run: RunCommand, query: Sequence[str], widths: dict[str, int]) -> list[list[bytes]]:
    """Like `_show`, for rows that start with an account. Raises SlurmError if they lack `root`, which always exists."""
    rows = _show(run, query, widths)
    if not any(row[0] == b"root" for row in rows):
        raise _hidden_error()
    return rows


def _show(run: RunCommand, query: Sequence[str], widths: dict[str, int]) -> list[list[bytes]]:
    """Run `sacctmgr show`, and return each row's fields.

    Slurm ignores spaces at the end of a name, so removing the padding loses nothing.
    """
    columns = ",".join(f"{column}%-{width}" for column, width in widths.items())
    try:
        output = run(["sacctmgr", "--noheader", "--readonly", "show", *query, f"format={columns}"])
    except SlurmError as error:
        raise _hidden_error() if "Access/permission denied" in str(error) else accounting_error(error) from None
    row_length = sum(width + 1 for width in widths.values()) + 1  # a space follows each field
    rows: list[list[bytes]] = []
    for start in range(0, len(output), row_length):
        row = output[start : start + row_length]
        if len(row) < row_length or not row.endswith(b" \n"):
            raise SlurmError(f"Invalid output from sacctmgr: row {len(rows) + 1} does not have {row_length} bytes")
        fields = []
        for width in widths.values():
            fields.append(row[:width].rstrip(b" "))
            row = row[width + 1 :]
        rows.append(fields)
    return rows


def _hidden_error() -> SlurmError:
    advice = operator_advice(user_name(os.geteuid()))
    return SlurmError(f"sacctmgr does not show all accounts. Does slurmdbd.conf set PrivateData? {advice}")
