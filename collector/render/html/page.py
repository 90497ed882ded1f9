"""A page as a list of blocks, and its one file."""

import base64
import hashlib
import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spool.errors import UsageError
from spool.records.names import printable
from spool.version import VERSION

try:
    import jinja2
    from plotly.offline import get_plotlyjs
except ImportError:
    raise UsageError("pages need Plotly and Jinja; in jobspool's clone, run: pip install '.[html]'") from None

log = logging.getLogger(__name__)
_DIRECTORY = Path(__file__).parent

#: Plotly's `data` and `layout`.
Plot = dict[str, Any]


@dataclass
class Card:
    what: str
    value: str
    detail: str = ""
    source: str = ""
    share: float | None = None


@dataclass
class Table:
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: From this column on, they hold numbers.
    numbers_from: int = 1


@dataclass
class Section:
    heading: str
    note: str = ""
    points: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()


@dataclass
class Page:
    title: str
    facts: Sequence[tuple[str, str]]
    cards: Sequence[Card]
    sections: list[Section] = field(default_factory=list)


def render(page: Page) -> str:
    """Its policy lets the browser run this one script and fetch nothing."""
    script = get_plotlyjs() + "\n" + (_DIRECTORY / "draw.js").read_text()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_DIRECTORY),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template("page.html").render(page=page, script=script, digest=digest, version=VERSION)


def write_page(path: Path, page: Page) -> None:
    """`-` is the standard output."""
    data = render(page).encode()
    if str(path) == "-":
        sys.stdout.buffer.write(data)
    else:
        path.write_bytes(data)
        log.info("wrote %s", path)
