"""The commands' `--help`."""

import shlex
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from collector.cli.main import COMMANDS, cli
from tests.support import REPO


def command_and_help(name):
    command = cli.get_command(click.Context(cli), name)
    return command, command.get_help(click.Context(command, info_name=name, terminal_width=80))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_described_within_80_columns(name):
    command, text = command_and_help(name)
    assert all(option.help for option in command.params if isinstance(option, click.Option))
    assert "--root" in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example_with_valid_options(name):
    command, text = command_and_help(name)
    examples = [line.partition(f"jobspool {name}") for line in text.partition("Example")[2].splitlines()]
    argument_lists = [shlex.split(arguments) for _, found, arguments in examples if found]
    assert argument_lists
    for arguments in argument_lists:
        command.make_parser(click.Context(command)).parse_args(arguments)  # raises for an unknown option


def test_every_command_module_is_listed():
    assert {path.name.removesuffix("_cmd.py") for path in (REPO / "collector/cli").glob("*_cmd.py")} == set(COMMANDS)


@pytest.mark.parametrize("arguments", [["--help"], ["jobs", "--help"], ["agent", "--help"], ["web", "--help"]], ids=str)
def test_help_loads_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "collector", *arguments]
    log = subprocess.run(command, capture_output=True, check=True, text=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in modules
    assert modules.isdisjoint({"rich", "duckdb", "plotly", "flask", "werkzeug", "waitress"})


def test_a_mistyped_command_gets_a_suggestion():
    assert "No such command 'summarize'. Did you mean summarise?" in CliRunner().invoke(cli, ["summarize"]).output
