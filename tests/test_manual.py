"""The commands in the README and the guides, run on the demo cluster, and the links between all pages."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

import click
import pytest

from collector.cli.main import cli
from tests import warm
from tests.support import REPO

GUIDES = [REPO / "README.md", *sorted(REPO.glob("docs/guides/*.md"))]
PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/**/*.md"))]
#: The first words of the commands that install jobspool or prepare the shell. They are not run.
PREPARATION = {"make", ".", "export", "unset", "python3", "pip", "~/jobspool/bin/pip"}
#: A number or a duration. The demo ends at the present time, so its figures vary a little.
NUMBER = re.compile(r"\d+[dhms]\b(?: \d+[hms]\b)?|\d+(?:[.,]\d+)*")


class Example(NamedTuple):
    page: Path
    words: list[str]
    #: None if the page shows no output.
    output: str | None

    def __str__(self):
        return f"{self.page.stem}: {shlex.join(self.words)}"


def blocks_of(page, language):
    return re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```$", page.read_text())


def examples_of(page):
    for block in blocks_of(page, "sh"):
        for line in block.splitlines():
            yield Example(page, shlex.split(line, comments=True), None)
    for block in blocks_of(page, "console"):
        for text in re.split(r"(?m)^\$ ", block)[1:]:
            line, _, output = text.partition("\n")
            yield Example(page, shlex.split(line), output)


EXAMPLES = [example for page in GUIDES for example in examples_of(page) if example.words[0] not in PREPARATION]


def has_shape(printed, shown):
    """Whether the words are the same, apart from numbers and wrapping. A line `...` in `shown` stands for any lines."""
    pieces = []
    for piece in re.split(r"(?m)^\.\.\.\n", NUMBER.sub("0", shown)):
        words = r"\s+".join(map(re.escape, piece.split()))
        pieces.append(rf"\s*^ *{words} *$\s*" if words else "")
    return bool(re.fullmatch(".*".join(pieces), NUMBER.sub("0", printed), re.MULTILINE | re.DOTALL))


@pytest.fixture(scope="module")
def run_on_demo(tmp_path_factory):
    """A function that runs jobspool as the README says to, with the demo's config in the environment."""
    directory = tmp_path_factory.mktemp("manual")
    variables = {"JOBSPOOL_CONFIG": str(directory / "demo/jobspool.toml"), "JOBSPOOL_ROOT": "", "COLUMNS": "110"}

    def run(*arguments):
        done = warm.run(arguments, timeout=300, cwd=directory, variables=variables)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    run("demo", "--root", "demo")
    return run


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_a_command_works_and_prints_what_is_shown(run_on_demo, example):
    program, name, *arguments = example.words
    assert program == "jobspool"
    if name == "web":  # it never ends, so only its options are checked
        command = cli.get_command(click.Context(cli), name)
        command.make_parser(click.Context(command)).parse_args(arguments)  # raises for an unknown option
        return
    printed = run_on_demo(name, *arguments)
    assert example.output is None or has_shape(printed, example.output), printed


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_shows_output_only_where_it_is_checked(page):
    assert any(example.output for example in examples_of(page))
    assert set(re.findall(r"(?m)^ *```(.*)", page.read_text())[::2]) <= {"sh", "console"}


@pytest.mark.parametrize(
    ("shown", "matches"),
    [
        ("JOB ELAPSED\n9 2h\n10 3s\n", True),
        ("JOB ELAPSED\n...\n", True),
        ("...\n9 2h\n", True),
        ("JOB ELAPSED\n9 2h\n", False),
        ("JOB\n...\n", False),
        ("JOB WAITED\n...\n", False),
        ("ELAPSED JOB\n...\n", False),
        ("...\n9 -\n...\n", False),
    ],
)
def test_a_shape_ignores_numbers_but_not_columns_or_rows(shown, matches):
    assert has_shape("JOB  ELAPSED\n1    1h 5m\n2    7s\n", shown) == matches


def test_the_suggested_retention_is_a_valid_config(jobspool):
    (config,) = blocks_of(REPO / "docs/sizing.md", "toml")
    jobspool.configure(config)
    assert len(jobspool("prune", "--dry-run").stderr.splitlines()) == 1  # the total, and no warning


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def links_of(page):
    """Yield the file and the anchor of each link within the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = target.partition("#")
        yield ((page.parent / path).resolve() if path else page), anchor


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(REPO)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = REPO / "docs/README.md"
    assert set(PAGES) - {target for target, _ in links_of(index)} == {index}
