"""The `jobspool` command. A subcommand's module is imported only when it runs, so that start-up is quick."""

import gc
import importlib
import io
import logging
import os
import signal
import sys
from typing import TYPE_CHECKING

import click

from collector.cli.messages import set_up_logging
from collector.suggestions import did_you_mean
from spool.errors import JobspoolError, explain
from spool.version import VERSION

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_GROUPS = {
    "Jobs and usage": {
        "job": "Explain why a job ended, waited or ran slowly, with advice.",
        "jobs": "List jobs with their efficiency, or usage by user or account.",
        "usage": "Add up hours, waits, utilisation and energy, by month or account.",
        "queue": "Show pending jobs by reason, priority and partition.",
        "report": "Write an HTML report on a cluster.",
        "web": "Browse jobs, nodes and usage in a web browser.",
        "lifecycle": "List job attempts, from the archive or from HTCondor logs.",
        "hardware": "Show hardware errors, sensor readings and link errors.",
    },
    "Nodes": {
        "node": "Show one node's states, jobs, load and errors over time.",
        "nodes": "List outages of nodes, or nodes on which jobs often fail.",
    },
    "Notices": {
        "notify": "Send the mail to users and administrators that is due.",
    },
    "Raw records": {
        "cat": "Print records as JSON Lines.",
        "sql": "Query the records with SQL.",
    },
    "Set-up and health": {
        "demo": "Generate a small cluster, to try jobspool without Slurm.",
        "setup": "Create the config, Slurm hook, systemd units and directories.",
        "doctor": "Check the installation and suggest fixes.",
        "status": "Show whether collection is working.",
        "coverage": "Show which samples and polls are missing, and why.",
    },
    "Collecting, on the head node": {
        "collect": "Poll Slurm, read logs and update the archive, once.",
        "serve": "Run `collect` continuously, as a service.",
    },
    "Sampling, on each compute node": {
        "agent": "Sample this machine continuously, as a service.",
        "sample": "Sample this machine once.",
        "ship": "Move this machine's records from its outbox to the spool.",
    },
    "Maintaining the archive": {
        "verify": "Check the archive for damage, and repair it from a copy.",
        "rejected": "List, retry or delete invalid input.",
        "summarise": "Summarise the archived samples now, on all CPUs.",
        "prune": "Delete old records.",
    },
    "Exchanging records": {
        "import": "Add records from files or from another site's export.",
        "export": "Copy the archive to a directory, or to an SFTP or S3 server.",
        "publish": "Send records to OpenSearch, Elasticsearch or a STOMP broker.",
    },
}
COMMANDS = {name: summary for commands in _GROUPS.values() for name, summary in commands.items()}

_EPILOG = """\b
Examples:
  jobspool job 4242
  jobspool jobs -u ann -S 7d
  jobspool COMMAND --help

\b
Exit codes:
  0  Success
  1  Failure, or damage was found
  2  Invalid options or config
  3  Finished, but some input was rejected or a task failed
"""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"collector.cli.{cmd_name}_cmd").command
        # `start.py` turned garbage collection off for the imports. What they created never needs to be collected.
        gc.freeze()
        gc.enable()
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Suggest a command for a mistyped one. Click's own suggestions need all commands to be imported."""
        name = args[0]
        if name not in COMMANDS and not ctx.resilient_parsing and (suggestion := did_you_mean(name, COMMANDS)):
            ctx.fail(f"No such command {name!r}{suggestion}")
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Complete a command's name or an option. Click's own method would import every command for its summary."""
        from click.shell_completion import CompletionItem

        commands = [CompletionItem(name, help=text) for name, text in COMMANDS.items() if name.startswith(incomplete)]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, COMMANDS))
        for heading, commands in _GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(name_width), summary) for name, summary in commands.items()])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        formatter.write_text(_EPILOG)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, prog_name="jobspool")
def cli() -> None:
    """Keep a complete history of a cluster's jobs and nodes in plain files, and answer questions from it.

    Each node writes its measurements to a shared directory, the spool. The collector on the head node adds Slurm's job
    records, and merges everything into the archive: compressed files, one directory per hour. docs/glossary.md explains
    the terms.
    """


def main() -> None:
    """Run the command, turn any expected error into one message, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may lack letters in users' names
        sys.stdout.reconfigure(errors="backslashreplace")
    set_up_logging()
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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's own last flush would fail too
        code = 128 + signal.SIGPIPE
    except MemoryError:
        logging.error("Out of memory. Try fewer files or a shorter time range")
        code = 1
    except (JobspoolError, OSError) as error:
        logging.error("%s", explain(error))
        code = error.exit_code if isinstance(error, JobspoolError) else 1
    sys.exit(code)
