"""The interface of the hardware file readers, and the settings that they share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from collector.lifecycle.clock import Clock
from spool.records.base import NodeAttributes


@dataclass
class Context:
    """What a reader needs to know besides the content of its file."""

    cluster: str = ""
    #: The node for input that does not name one.
    node: str = ""
    #: The time zone for times that do not have one.
    clock: Clock = field(default_factory=Clock)
    #: The file's modification time in seconds since the epoch. It is used for input that has no time.
    modified: float = 0
    #: Called with each error in a part of the file, such as "line 3: ...". The rest of the file is still read.
    add_error: Callable[[str], None] = lambda _: None
    #: Called with each line that reads like a fault and is skipped, because another program than the kernel logged it.
    skip_line: Callable[[str], None] = lambda _: None
    #: The site's lists of names, under the keys `xid`, `sedc` and `redfish`.
    names: dict[str, dict[Any, Any]] = field(default_factory=dict)
    #: Node names by cname or xname.
    nodes: dict[str, str] = field(default_factory=dict)

    def add_line_error(self, line_number: int, message: str) -> None:
        self.add_error(f"line {line_number}: {message}")


class Reader(Protocol):
    """A module that reads one file format."""

    def recognises(self, head: str) -> bool:
        """Return whether a file that starts with this text has the reader's format."""

    def lists_names(self, head: str) -> bool:
        """Return whether a file that starts with this text is a list of names, and not a source of records."""

    def read(self, lines: Iterator[str], context: Context) -> Iterator[NodeAttributes]:
        """Yield the file's records, or add its names to `context.names`. Raises ValueError if nothing can be read."""
