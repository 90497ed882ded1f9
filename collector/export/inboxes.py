"""The config's inboxes."""

import time
from collections.abc import Callable, Mapping, Sequence

from collector.config.site import Site
from collector.export.places import place_of
from collector.export.receipts import public_key
from collector.export.receive import Pins, Receiver
from spool.report import Merged


def pins_of(site: Site, keys: Mapping[str, Sequence[str]]) -> Pins:
    return {public_key(site.path(path)): frozenset(clusters) for path, clusters in keys.items()}


def take_inbox(site: Site, name: str, stopping: Callable[[], bool] = lambda: False) -> Merged:
    inbox = site.config.inboxes[name]
    place = place_of(site, inbox.path, inbox)
    return Receiver(site.store, place, pins_of(site, inbox.keys), time.time(), name, stopping).run()
