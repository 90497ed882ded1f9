"""Noticing that a machine, such as a login node, has the site's shared spool but not its archive."""

import os

from collector.health.sources import PRODUCER
from spool.mounts import run_unless_hung
from spool.store import Store


def is_archive_elsewhere(store: Store) -> bool:
    """Return whether a collector uses this spool, but its archive is not here. Raises HungMountError.

    A collector's first pass leaves a lock file in its archive. `setup` creates an empty one on every machine.
    """
    try:
        if run_unless_hung([store.archive], lambda: os.listdir(store.archive.path)):
            return False
    except FileNotFoundError:
        pass
    except PermissionError:
        return False
    return run_unless_hung([store.spool], lambda: os.path.isdir(store.spool.path / PRODUCER))


def partial_answer_warning(store: Store) -> str:
    return (
        f"The archive {store.archive.path} is missing or empty on this machine, so this answer is partial: "
        "the spool has only about the last hour. Run the command on the collector's machine"
    )
