"""An HTML page as a list of sections, and writing it as one self-contained file."""

import base64
import hashlib
import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from pathlib import Path
from typing import Any

from collector.formatting import zone_name
from collector.render.columns import Column, informative
from spool.errors import UsageError
from spool.records.names import printable
from spool.version import VERSION

try:
    import jinja2
    from plotly.offline import get_plotlyjs
except ImportError:
    raise UsageError(
        "HTML pages need Plotly and Jinja. In jobspool's source directory, run: pip install '.[html]'"
    ) from None

log = logging.getLogger(__name__)
_DIRECTORY = Path(__file__).parent

#: Plotly's `data` and `layout`.
Plot = dict[str, Any]


@dataclass
class Card:
    """One headline figure. With a `share`, it also has a bar."""

    title: str
    value: str
    detail: str = ""
    source: str = ""
    share: float | None = None


@dataclass
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: For each column, whether it holds numbers, which are aligned to the right.
    is_number: Sequence[bool]

    @classmethod
    def of(cls, rows: Sequence[object], columns: Sequence[Column], zone: tzinfo | None) -> "Table":
        """Make a table from the columns that the terminal uses."""
        columns = informative(columns, rows)
        return cls(
            headers=[column.header.replace("_", " ") for column in columns],
            rows=[[column.text(column.value(row), zone) for column in columns] for row in rows],
            is_number=[column.holds_numbers(rows) for column in columns],
        )


@dataclass
class Section:
    heading: str
    note: str = ""
    points: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()
    #: Lines to copy. They are shown as they are, after the points.
    code: Sequence[str] = ()


@dataclass
class Page:
    title: str
    facts: Sequence[tuple[str, str]]
    cards: Sequence[Card]
    #: The zone of its times. None is this machine's.
    zone: tzinfo | None
    sections: list[Section] = field(default_factory=list)
    #: Sections that come before the facts and the cards.
    opening: Sequence[Section] = ()


def render(page: Page) -> str:
    """Return the HTML. Its security policy lets the browser run this one script, and fetch nothing."""
    script = get_plotlyjs() + "\n" + (_DIRECTORY / "draw.js").read_text()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_DIRECTORY),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = environment.get_template("page.html")
    return template.render(page=page, script=script, digest=digest, version=VERSION, zone=zone_name(page.zone))


def write_page(path: Path, page: Page, source: str | None = None) -> None:
    """Write the page to a file, or to the standard output for `-`. `source` says where its figures come from."""
    if source:
        page = replace(page, facts=[*page.facts, ("Source", source)])
    data = render(page).encode()
    if str(path) == "-":
        sys.stdout.buffer.write(data)
    else:
        path.write_bytes(data)
        log.info("Wrote %s", path)
