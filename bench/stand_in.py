"""Slurm's commands, answered from the tables of `busy_cluster.py`. Each call notes its own CPU time.

Run as `stand_in.py DIRECTORY COMMAND ARGUMENT...`. It imports little, so that it can run without `site`.
"""

import os
import sys
import time
from collections.abc import Iterator
from operator import itemgetter

SEPARATOR = "\t"
COMMANDS = ("squeue", "sacct", "sinfo", "scontrol")
CPU_LOG = "cpu_seconds"


def _rows(directory: str, command: str, columns: list[str]) -> Iterator[tuple[str, ...]]:
    with open(os.path.join(directory, f"{command}.table")) as table:
        rows = (line[:-1].split(SEPARATOR) for line in table)
        yield from map(itemgetter(*map(next(rows).index, columns)), rows)


def answer(directory: str, command: str, arguments: list[str]) -> Iterator[str]:
    if command == "scontrol":
        names = {name for _, name in _rows(directory, "sinfo", ["NodeList", "PartitionName"])}
        return (f"PartitionName={name} AllowAccounts=ALL State=UP\n" for name in sorted(names))
    if command == "sacct":
        mark = next(word for word in arguments if word.startswith("--delimiter=")).partition("=")[2]
        states = arguments[arguments.index("-s") + 1].split(",") if "-s" in arguments else []
        rows = _rows(directory, command, ["State", "JobIDRaw", *arguments[-1].split(",")])
        if "-j" in arguments:
            ids = set(arguments[arguments.index("-j") + 1].split(","))
            rows = (row for row in rows if row[1].partition(".")[0] in ids)
        elif "R" not in states:
            rows = (row for row in rows if row[0] != "RUNNING")
        return (mark.join(row[2:]) + mark + "\n" for row in rows)
    if "-O" not in arguments:  # the nodes that waiting jobs exclude
        rows = _rows(directory, command, ["JobID", "State"])
        return (f"{number} \n" for number, state in rows if state == "PENDING")
    columns, marks = zip(*(item.split(":") for item in arguments[-1].split(",")), strict=True)
    return (marks[0].join(row) + marks[0] + "\n" for row in _rows(directory, command, list(columns)))


if __name__ == "__main__":
    sys.stdout.writelines(answer(sys.argv[1], sys.argv[2], sys.argv[3:]))
    sys.stdout.flush()
    with open(os.path.join(sys.argv[1], CPU_LOG), "a") as log:
        print(time.process_time(), file=log)
