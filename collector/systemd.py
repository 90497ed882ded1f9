"""Sending status messages to systemd, for `Type=notify` and `WatchdogSec=`. Without systemd, nothing is sent."""

import os
import socket
from contextlib import suppress

#: Three messages in each watchdog period, so that one late message does not restart the service.
_PINGS_PER_PERIOD = 3


def notify(*states: str) -> None:
    """Send states such as `READY=1` to systemd. Errors are ignored."""
    address = os.environ.get("NOTIFY_SOCKET", "")
    if not address.startswith(("/", "@")):
        return
    if address.startswith("@"):  # an abstract socket
        address = "\0" + address[1:]
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.settimeout(1)
        channel.sendto("\n".join(states).encode(), address)


def watchdog_seconds() -> float | None:
    """Return how often to send `WATCHDOG=1`, or None if systemd does not watch this process."""
    period_us = os.environ.get("WATCHDOG_USEC", "")
    is_for_this_process = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    if is_for_this_process and period_us.isdigit() and int(period_us):
        return int(period_us) / (_PINGS_PER_PERIOD * 1e6)
    return None
