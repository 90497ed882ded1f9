"""What a reader of files needs beside the file, and what it must offer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from collector.lifecycle.clock import Clock
from spool.records.base import NodeAttributes


@dataclass
class Context:
    cluster: str = ""
    #: For what names no node.
    node: str = ""
    #: For times with no zone.
    clock: Clock = field(default_factory=Clock)
    #: When the file was last written, for what has no time.
    modified: float = 0
    #: Gets what is wrong with one place in the file, such as "line 3: ...". The rest is still read.
    complain: Callable[[str], None] = lambda _: None
    #: The site's lists of names, by the reader that knows them.
    names: dict[str, dict[Any, Any]] = field(default_factory=dict)
    #: Nodes by cname or xname.
    nodes: dict[str, str] = field(default_factory=dict)


class Reader(Protocol):
    """A module that reads one kind of file."""

    def claims(self, head: str) -> bool:
        """Whether a file that starts so is of its kind."""

    def read(self, lines: Iterator[str], context: Context) -> Iterator[NodeAttributes]:
        """A list of names gives no records, and goes into `context.names`. Raises ValueError if nothing can be read."""
