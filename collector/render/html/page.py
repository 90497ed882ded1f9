"""An HTML page as a list of sections, and writing it as one self-contained file."""

import base64
import hashlib
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from pathlib import Path
from typing import Any, NamedTuple

from collector.formatting import zone_name
from collector.render.columns import Column, informative
from collector.render.html.links import Link, cell_link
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
DIRECTORY = Path(__file__).parent

#: Plotly's `data` and `layout`.
Plot = dict[str, Any]
_MAX_MAIN_RANK = 4
_MAX_UNWRAPPED_LENGTH = 32


@dataclass
class Card:
    """One headline figure. With a `share`, it also has a bar."""

    title: str
    value: str
    detail: str = ""
    source: str = ""
    share: float | None = None
    link: Link | None = None


class Cell(NamedTuple):
    text: str
    link: Link | None = None
    #: A share from 0 to 1, which is drawn as a bar.
    share: float | None = None
    #: A word such as `failed` or `ok`, which gives the text a colour.
    state: str | None = None


@dataclass
class Header:
    text: str
    #: The column's field, by which a list can be sorted.
    field: str | None = None
    #: Numbers are aligned to the right.
    is_number: bool = False
    #: Whether the column is left out on a narrow screen.
    is_minor: bool = False
    #: Whether its texts are long, and may take several lines.
    wraps: bool = False


@dataclass
class Table:
    headers: list[Header]
    rows: Sequence[Sequence[Cell]]

    @classmethod
    def of(
        cls,
        rows: Sequence[object],
        columns: Sequence[Column],
        zone: tzinfo | None,
        link_of: Callable[[Any, str | None], Link | None] = cell_link,
    ) -> "Table":
        """Make a table from the columns that the terminal uses. `link_of` takes a row and a field."""

        def cells_of(column: Column) -> list[Cell]:
            is_share = (column.field or "").endswith("_efficiency")
            return [
                Cell(
                    column.text(value, zone),
                    link_of(row, column.field),
                    value if is_share and isinstance(value, float | int) else None,
                    str(getattr(row, "outcome", value)).lower() if column.is_state else None,
                )
                for row, value in zip(rows, map(column.value, rows), strict=True)
            ]

        columns = informative(columns, rows)
        by_column = list(map(cells_of, columns))
        headers = [
            Header(
                column.header.replace("_", " "),
                column.field,
                is_number=column.holds_numbers(rows),
                is_minor=column.rank > _MAX_MAIN_RANK,
                wraps=any(len(cell.text) > _MAX_UNWRAPPED_LENGTH for cell in cells),
            )
            for column, cells in zip(columns, by_column, strict=True)
        ]
        return cls(headers, list(zip(*by_column, strict=True)))


@dataclass
class Section:
    heading: str
    note: str = ""
    points: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()
    #: Lines to copy. They are shown as they are, after the points.
    code: Sequence[str] = ()
    #: Links to more on the same subject. Only the web view shows them.
    links: Sequence[tuple[str, Link]] = ()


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
    #: Links to related pages. Only the web view shows them.
    links: Sequence[tuple[str, Link]] = ()


def template_environment(*more_directories: Path) -> jinja2.Environment:
    """Return an environment in which all text is escaped. It has the templates of this package, and any others."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([DIRECTORY, *more_directories]),
        autoescape=True,
        trim_blocks=True,
        auto_reload=False,
        finalize=lambda value: printable(value) if type(value) is str and not value.isprintable() else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {"version": VERSION, "zip": zip, "url_of": lambda link: None}
    return environment


def render(page: Page) -> str:
    """Return the HTML. Its security policy lets the browser run this one script, and fetch nothing."""
    script = get_plotlyjs() + "\n" + (DIRECTORY / "draw.js").read_text()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = template_environment().get_template("page.html")
    return template.render(page=page, script=script, digest=digest, zone=zone_name(page.zone))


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
