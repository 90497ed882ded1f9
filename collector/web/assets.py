"""The scripts and the style sheet. They come from this installation, and never from the network."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from flask import Response, request
from plotly.offline import get_plotlyjs
from werkzeug import Response as AnyResponse
from werkzeug.exceptions import NotFound
from werkzeug.http import generate_etag

from collector.render.html.page import DIRECTORY

_ASSETS: dict[str, tuple[str, Callable[[], str]]] = {
    "style.css": ("text/css", lambda: _joined(DIRECTORY / "page.css", Path(__file__).with_name("web.css"))),
    "draw.js": ("text/javascript", lambda: _joined(DIRECTORY / "draw.js")),
    "plotly.js": ("text/javascript", lambda: _without_map_styles(get_plotlyjs())),
}


def _joined(*paths: Path) -> str:
    return "".join(path.read_text("utf-8") for path in paths)


def _without_map_styles(script: str) -> str:
    """Keep Plotly from adding the styles of its maps, which the security policy forbids and no page needs.

    It adds them unless an element has a certain ID, which differs between its versions.
    """
    placeholder = 'document.head.append(Object.assign(document.createElement("meta"), {{id: "{}"}}));\n'
    return "".join(map(placeholder.format, re.findall(r'getElementById\("([0-9a-f]{64})"\)', script))) + script


@cache
def _content(name: str) -> tuple[bytes, str]:
    data = _ASSETS[name][1]().encode()
    return data, generate_etag(data)


def asset(name: str) -> AnyResponse:
    """Send a file. The browser keeps it, and only asks whether it has changed."""
    if name not in _ASSETS:
        raise NotFound
    data, etag = _content(name)
    response = Response(data, mimetype=_ASSETS[name][0], headers={"Cache-Control": "private, no-cache"})
    response.set_etag(etag)
    return response.make_conditional(request)
