"""The config's inboxes."""

import itertools
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from collector.config.site import Site
from collector.export.places import Directory, is_remote, place_of
from collector.export.receipts import public_key
from collector.export.receive import Pins, Receiver, is_export
from spool.archive.tree import JOURNAL
from spool.errors import UsageError
from spool.report import Merged


def pins_of(site: Site, keys: Mapping[str, Sequence[str]]) -> Pins:
    return {public_key(site.path(path)): frozenset(clusters) for path, clusters in keys.items()}


def take_inbox(site: Site, name: str) -> Merged:
    inbox = site.config.inboxes[name]
    if not is_remote(inbox.path) and not site.path(inbox.path).is_dir():
        raise UsageError(f"{site.path(inbox.path)} is no directory")
    place = place_of(site, inbox.path, inbox)
    return Receiver(site.store, place, pins_of(site, inbox.keys), time.time(), name).run()


def refuse_unchecked(site: Site, path: Path) -> None:
    """Plain files are sealed unchecked, so none may be a piece of an export or of a pinned inbox. Raises UsageError."""
    path = path.resolve()
    for name, inbox in site.config.inboxes.items():
        if inbox.keys and not is_remote(inbox.path):
            top = site.path(inbox.path).resolve()
            if path.is_relative_to(top) or top.is_relative_to(path):
                raise UsageError(f"{path} overlaps an inbox that takes only signed exports; run: import {name}")
    below = (Path(top) for top, directories, _ in os.walk(path) if JOURNAL in directories)
    for directory in itertools.chain(path.parents, below):
        if os.path.isdir(directory / JOURNAL) and is_export(Directory(directory)):
            raise UsageError(f"{path} overlaps an export, which is checked only as a whole; import {directory}")
