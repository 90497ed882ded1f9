"""Telling systemd how the service is, for `Type=notify` and `WatchdogSec=`. Without systemd it does nothing."""

import os
import socket
from contextlib import suppress


def notify(*states: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET", "")
    if address.startswith(("/", "@")):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(1)
            channel.sendto("\n".join(states).encode(), "\0" + address[1:] if address[0] == "@" else address)


def watchdog_seconds() -> float | None:
    """How often to send `WATCHDOG=1`."""
    limit = os.environ.get("WATCHDOG_USEC", "")
    ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(limit) / 3e6 if ours and limit.isdigit() and int(limit) else None
