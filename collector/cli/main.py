"""The `jobspool` command. A command's module is imported only when it runs."""

import importlib
import io
import logging
import os
import signal
import sys
from contextlib import suppress

import click

from spool.errors import JobspoolError, explain
from spool.records.names import printable
from spool.version import VERSION

COMMANDS = {
    "collect": "Run one pass of the head node: poll, follow, merge.",
    "serve": "Run the same passes on schedules.",
    "sample": "Sample this machine once.",
    "agent": "Sample this machine on a schedule, and ship the samples.",
    "ship": "Move this machine's outbox to the spool.",
    "import": "Take in files, Sonar trees, or another site's export.",
    "cat": "Print records as JSON Lines.",
    "lifecycle": "Show the attempts of jobs, from log files or the archive.",
    "job": "Show what one job did, and what it could do better.",
    "jobs": "List jobs with their efficiency, or sum up where the time went.",
    "report": "Write a page about the cluster.",
    "sql": "Query the records with SQL.",
    "queue": "Show how much work waits, at what priority, and where it could run.",
    "hardware": "Decode hardware errors, sensors and links, or sum up the archive's.",
    "status": "Show whether it is running, and what waits or was refused.",
    "coverage": "Show what is missing, hour by hour and node by node, and why.",
    "doctor": "Check the set-up, and say what to do about it.",
    "verify": "Check that the archive is intact.",
    "rejected": "List what was refused; try it again, or let it go.",
    "export": "Send sealed hours to a directory or another site.",
    "publish": "Send records to a STOMP broker, or to OpenSearch or Elasticsearch.",
    "prune": "Remove old records.",
    "setup": "Write a site's config, hook and systemd units, and make its directories.",
}


class _Lazy(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"collector.cli.{cmd_name}_cmd").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


class _Log(logging.Formatter):
    """One line a message. journald adds the time and the name, and reads a priority at the start."""

    def __init__(self) -> None:
        super().__init__()
        self._to_journal = False
        with suppress(OSError):
            status = os.fstat(2)
            self._to_journal = os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"

    def formatMessage(self, record: logging.LogRecord) -> str:
        priority = {logging.INFO: 6, logging.WARNING: 4}.get(record.levelno, 3)
        return (f"<{priority}>" if self._to_journal else "jobspool: ") + printable(record.message)


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, prog_name="jobspool")
def cli() -> None:
    """A complete, checkable history of a cluster's jobs and nodes, in plain files.

    Exit codes: 0 done; 1 failed, or damage found; 2 wrong usage or config; 3 done, but some input was
    rejected or a source did not answer.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may lack a user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(_Log())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    try:
        try:
            code = cli.main(prog_name="jobspool", standalone_mode=False)
        finally:
            sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except click.Abort:
        code = 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 128 + signal.SIGPIPE
    except MemoryError:
        code = 1
        logging.error("it ran out of memory; give it fewer files or a shorter time")
    except (JobspoolError, OSError) as error:
        logging.error("%s", explain(error))
        code = error.exit_code if isinstance(error, JobspoolError) else 1
    sys.exit(code)
