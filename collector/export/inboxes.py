"""Importing from the inboxes in the config."""

import itertools
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from collector.config.site import Site
from collector.export.receipts import public_key
from collector.export.receive import Receiver, TrustedKeys, is_export
from collector.export.storage import DirectoryStorage, is_remote, open_storage
from spool.archive.tree import JOURNAL
from spool.errors import UsageError
from spool.report import MergeReport


def load_trusted_keys(site: Site, keys: Mapping[str, Sequence[str]]) -> TrustedKeys:
    """Load the public keys in a mapping from key files to the clusters that each key may sign."""
    return {public_key(site.path(path)): frozenset(clusters) for path, clusters in keys.items()}


def import_inbox(site: Site, name: str) -> MergeReport:
    """Import the new commits of an inbox."""
    inbox = site.config.inboxes[name]
    if not is_remote(inbox.path) and not site.path(inbox.path).is_dir():
        raise UsageError(f"{site.path(inbox.path)} is not a directory. Check the path of inbox {name} in the config")
    storage = open_storage(site, inbox.path, inbox)
    return Receiver(site.store, storage, load_trusted_keys(site, inbox.keys), time.time(), name).run()


def check_plain_import(site: Site, path: Path) -> None:
    """Raise UsageError if `path` overlaps an export, or an inbox that has trusted keys.

    Plain files are imported without checking hashes or signatures, so importing that path would skip those checks.
    """
    path = path.resolve()
    for name, inbox in site.config.inboxes.items():
        if inbox.keys and not is_remote(inbox.path):
            top = site.path(inbox.path).resolve()
            if path.is_relative_to(top) or top.is_relative_to(path):
                raise UsageError(
                    f"{path} overlaps inbox {name}, which accepts only signed exports. Run: jobspool import {name}"
                )
    below = (Path(top) for top, directories, _ in os.walk(path) if JOURNAL in directories)
    for directory in itertools.chain(path.parents, below):
        if os.path.isdir(directory / JOURNAL) and is_export(DirectoryStorage(directory)):
            raise UsageError(
                f"{path} overlaps an export, which can be checked only as a whole. Run: jobspool import {directory}"
            )
