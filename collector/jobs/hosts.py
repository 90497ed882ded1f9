"""The nodes in a record's host list."""

import functools
from contextlib import suppress

from slurm import hostlist


def uncached_host_names(hosts: str) -> tuple[str, ...]:
    """Return the names in a record's host list, or none if the list is invalid or implausibly long."""
    if "[" not in hosts:
        names = tuple(filter(None, hosts.split(",")))
        return names if len(names) <= hostlist.MAX_RECORDED_NAMES else ()
    with suppress(ValueError):
        return tuple(hostlist.expand(hosts, hostlist.MAX_RECORDED_NAMES))
    return ()


host_names = functools.lru_cache(maxsize=1024)(uncached_host_names)
