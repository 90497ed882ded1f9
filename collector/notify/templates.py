"""The templates of the notices: the built-in ones, and a site's own."""

import re
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import NamedTuple

from collector.config.site import Site
from collector.suggestions import did_you_mean
from spool.durable import write_file
from spool.errors import UsageError, explain
from spool.records.names import printable
from spool.text import decode_file, is_valid_text

_BUILT_IN = Path(__file__).with_name("default_templates")
_SUBJECT = "Subject: "
#: The variables of each template, besides `cluster`.
_VARIABLES = {
    "job_report": ("user", "job", "slurm_subject", "summary", "report"),
    "job_event": ("user", "job", "slurm_subject"),
    "job_list": ("user", "count", "list"),
    "idle": ("user", "summary", "list", "job"),
    "digest": ("user", "week", "waste", "table", "advice", "job"),
    "admin": ("summary", "list"),
}


class Text(NamedTuple):
    subject: str
    body: str


class Templates:
    """Reads and checks all templates. Raises UsageError."""

    def __init__(self, site: Site) -> None:
        self._cluster = site.cluster
        paths = _files_in(_BUILT_IN)
        if directory := site.config.notify.templates:
            paths |= _files_in(site.path(directory))
        try:
            self._texts = {name: parse_template(name, path.read_bytes(), str(path)) for name, path in paths.items()}
        except OSError as error:
            raise UsageError(f"Cannot read the template {explain(error)}") from None

    def fill(self, name: str, **values: str) -> Text:
        """Return a notice's text. The caller has made users' text in the values printable."""
        subject, body = (Template(text).substitute(values, cluster=self._cluster) for text in self._texts[name])
        return Text(printable(subject), re.sub(r"\n{3,}", "\n\n", body).strip("\n") + "\n")


def _files_in(directory: Path) -> dict[str, Path]:
    try:
        paths = {path.stem: path for path in directory.iterdir() if path.suffix == ".txt" and path.name[0] != "."}
    except OSError as error:
        raise UsageError(f"Cannot read notify.templates: {explain(error)}") from None
    for name, path in paths.items():
        if name not in _VARIABLES:
            raise UsageError(f"{path}: Unknown template {name}{did_you_mean(name, _VARIABLES)}")
    return paths


def parse_template(name: str, data: bytes, origin: str) -> Text:
    """Check a template's file, and split it. Raises UsageError."""
    text = decode_file(data, origin)
    variables = ("cluster", *_VARIABLES[name])
    for number, line in enumerate(text.split("\n"), 1):
        place, template = f"{origin} line {number}", Template(line)
        if not is_valid_text(line):
            raise UsageError(f"{place}: The text is not valid UTF-8. Save the file as UTF-8")
        if not template.is_valid():
            raise UsageError(f"{place}: Invalid use of $. Write $name or ${{name}}, or $$ for a dollar sign")
        if unknown := set(template.get_identifiers()).difference(variables):
            raise UsageError(f"{place}: Unknown variable ${min(unknown)}. Use one of: {', '.join(variables)}")
    first_line, _, body = text.partition("\n")
    if not first_line.startswith(_SUBJECT):
        raise UsageError(f"{origin} line 1: A template must start with '{_SUBJECT}'")
    return Text(first_line.removeprefix(_SUBJECT).strip(), body)


def write_templates(directory: Path) -> Iterator[str]:
    """Copy the built-in templates that a directory lacks, and yield a line about each."""
    directory.mkdir(parents=True, exist_ok=True)
    for source in sorted(_files_in(_BUILT_IN).values()):
        path = directory / source.name
        if path.exists():
            yield f"Kept     {path}"
        else:
            write_file(path, source.read_bytes(), 0o644)
            yield f"Wrote    {path}"
