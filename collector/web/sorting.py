"""The links with which a table's headers sort it."""

from collections.abc import Callable
from typing import NamedTuple

from collector.jobs.selection import SortOrder
from collector.render.html.links import Link
from collector.render.html.page import Header


class Sorting(NamedTuple):
    order: SortOrder | None
    #: Returns the link for a value of the parameter `sort`.
    link_with: Callable[[str], Link]

    def direction_of(self, field: str) -> str | None:
        if self.order is None or self.order.field != field:
            return None
        return "descending" if self.order.descending else "ascending"

    def link_for(self, header: Header) -> Link:
        """A column of numbers is first sorted with the largest on top. A second click reverses the order."""
        direction = self.direction_of(header.field or "")
        is_descending = direction == "ascending" if direction else header.is_number
        return self.link_with(f"{'-' if is_descending else ''}{header.field}")
