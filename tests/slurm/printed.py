"""Slurm's commands, printing rows that a test gives as dictionaries."""

import os

from slurm.commands import Commands
from slurm.details import ALL_DETAILS
from slurm.errors import SlurmError
from tests.support import T0

MARK = "~mark"


def sacct_row(**columns):
    times = {"Submit": T0, "Eligible": T0, "Start": T0, "End": T0 + 60, "ElapsedRaw": 60}
    row = {"JobID": "7", "State": "COMPLETED", "ExitCode": "0:0", "NodeList": "c1", "ReqCPUS": 1} | times | columns
    return {"JobIDRaw": row["JobID"]} | row


def squeue_row(**columns):
    row = {"JobID": "7", "State": "PENDING", "SubmitTime": T0} | columns
    return {"JobArrayID": row["JobID"]} | row


class PrintedSlurm:
    """A function that runs commands. sacct rejects the `unknown_columns`, as an older release does."""

    def __init__(self, unknown_columns=(), **rows_by_command):
        self.unknown_columns = unknown_columns
        self.rows = {"sacct": [], "squeue": [], "sinfo": []} | rows_by_command
        self.calls = []

    def __call__(self, command):
        columns = command[-1].replace(f":{MARK}", "").split(",")
        self.calls.append(columns)
        for column in columns:
            if command[0] == "sacct" and column in self.unknown_columns:
                raise SlurmError(f'sacct failed with exit code 1: sacct: error: Invalid field requested: "{column}"')
        lines = ("".join(f"{row.get(column, '')}{MARK}" for column in columns) for row in self.rows[command[0]])
        return os.fsencode("".join(line + "\n" for line in lines))

    def backend(self, details=ALL_DETAILS, clock=lambda: T0):
        return Commands(self, lambda: MARK, details, clock)


def accounted(*rows, now=T0):
    return PrintedSlurm(sacct=rows).backend(clock=lambda: now).accounted(0, 1).rows


def queued(*rows, now=T0):
    return PrintedSlurm(squeue=rows).backend(clock=lambda: now).queue().rows
