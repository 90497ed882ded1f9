"""The rules between the packages. `pyproject.toml` has the layers, and docs/architecture.md explains them."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPO

PACKAGES = ("spool", "slurm", "collector", "jobspool")

#: Functions, classes and methods that only some files may call.
RESTRICTED_CALLS = {
    "reading records": (
        {"SealedHour", "unsealed_records", "open_input", ".slices", ".contents", "spool.reader.read"},
        ("spool/", "collector/archive/"),
    ),
    "starting programs": (
        {"subprocess.run", "subprocess.Popen", "subprocess.check_output", "os.system"},
        ("spool/process.py", "spool/merge/workers.py"),
    ),
}


def check_imports(tree):
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    return subprocess.run(command, cwd=tree, capture_output=True, text=True)


@pytest.fixture
def copy(tmp_path):
    shutil.copy(REPO / "pyproject.toml", tmp_path)
    for package in PACKAGES:
        shutil.copytree(REPO / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_every_import_follows_the_layers():
    result = check_imports(REPO)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("path", "module", "contract"),
    [
        ("spool/new.py", "slurm.run", "The top packages"),
        ("collector/api.py", "collector.cli.options", "The layers of the application"),
        ("collector/jobs/new.py", "collector.render", "The layers of the application"),
        ("collector/unlisted.py", "spool.store", "The layers of the application"),
        ("collector/hardware/new.py", "collector.node.plan", "No cycles within a layer"),
    ],
)
def test_a_forbidden_import_is_caught(copy, path, module, contract):
    with (copy / path).open("a") as file:
        file.write(f"def lazily():\n    import {module}\n")
    result = check_imports(copy)
    assert result.returncode == 1
    assert f"{contract} BROKEN" in result.stdout


def calls_in(source):
    """Yield each called name in full and by its last part, and each method as `.name`."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        first, dot, rest = ast.unparse(call.func).partition(".")
        name = imported.get(first, first) + dot + rest
        last_part = name.rpartition(".")[2]
        yield from (name, last_part, f".{last_part}")


def violations(tree, rule):
    names, allowed = RESTRICTED_CALLS[rule]
    paths = (path.relative_to(tree) for package in PACKAGES for path in (tree / package).rglob("*.py"))
    return {
        (str(path), name)
        for path in paths
        if not str(path).startswith(allowed)
        for name in names.intersection(calls_in((tree / path).read_text()))
    }


@pytest.mark.parametrize("rule", RESTRICTED_CALLS)
def test_there_is_one_way_of(rule):
    assert violations(REPO, rule) == set()


def test_a_second_reader_is_caught(tmp_path):
    (tmp_path / "collector").mkdir()
    (tmp_path / "collector/new.py").write_text("from spool.reader import read as get\nget(store, query)\n")
    assert violations(tmp_path, "reading records") == {("collector/new.py", "spool.reader.read")}
