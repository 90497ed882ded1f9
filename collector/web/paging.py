"""Dividing a long table into pages."""

import math
from collections.abc import Collection
from typing import NamedTuple

from collector.render.html.links import Link
from collector.web.parameters import Parameters

ROWS_PER_PAGE = 50


class Paging(NamedTuple):
    number: int
    last_number: int
    previous: Link | None
    following: Link | None


class Pager:
    """Reads the parameter `page`. `keep` are the parameters that the links to other pages have too."""

    def __init__(self, parameters: Parameters, page: str, keep: Collection[str]) -> None:
        self._parameters, self._page, self._keep = parameters, page, keep
        self._number = parameters.number("page") or 1
        self.offset = (self._number - 1) * ROWS_PER_PAGE

    def paging(self, total_rows: int) -> Paging:
        last_number = max(math.ceil(total_rows / ROWS_PER_PAGE), 1)

        def link(number: int) -> Link | None:
            if not 1 <= number <= last_number:
                return None
            return self._parameters.link(self._page, self._keep, page=str(number) if number > 1 else None)

        return Paging(self._number, last_number, link(min(self._number - 1, last_number)), link(self._number + 1))
