"""The sockets on which `jobspool web` listens."""

import errno
import grp
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from spool.errors import JobspoolError, UsageError

#: Links use the address too. `localhost` may mean ::1, where another user can listen on the same port.
LOOPBACK = "127.0.0.1"
_MAX_SOCKET_PATH_BYTES = 107


def loopback_listener(port: int) -> socket.socket:
    """Return a socket that listens on the loopback interface. Port 0 means any free port."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)  # `create_server` adds the address to `strerror`
        raise JobspoolError(
            f"Cannot listen on {LOOPBACK}:{port}: {reason}. Choose another --port, or leave it out to get a free one"
        ) from None


@contextmanager
def unix_listener(path: Path, group: str | None) -> Iterator[socket.socket]:
    """Yield a Unix socket to which only this account and the group can connect. Its file is removed at the end."""
    if len(bytes(path)) > _MAX_SOCKET_PATH_BYTES:
        raise UsageError(f"--socket: {path} is too long. A socket's path can have {_MAX_SOCKET_PATH_BYTES} bytes")
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        try:
            _remove_stale_socket(path)
            listener.bind(str(path))
        except OSError as error:
            raise JobspoolError(f"Cannot listen on {path}: {error.strerror}") from None
        stack.callback(_remove_own_socket, path, path.lstat())
        # Nobody can connect before `listen`, so the mode that `bind` gave the file does no harm.
        if group is not None:
            _set_group(path, group)
        path.chmod(0o600 if group is None else 0o660)
        listener.listen()
        yield listener


def _remove_stale_socket(path: Path) -> None:
    """Remove the socket of a server that was killed. Raise an error if anything else is at the path."""
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(mode):
        raise JobspoolError(f"Cannot listen on {path}: it exists and is not a socket. Choose another path")
    with socket.socket(socket.AF_UNIX) as client:
        client.setblocking(False)  # or a server with a full backlog would make this wait
        result = client.connect_ex(str(path))
    if result in (0, errno.EAGAIN):
        raise JobspoolError(f"Cannot listen on {path}: another server is listening there")
    if result != errno.ECONNREFUSED:
        raise OSError(result, os.strerror(result))
    path.unlink()


def _remove_own_socket(path: Path, own_status: os.stat_result) -> None:
    """Remove the socket's file, unless another server has replaced it."""
    with suppress(FileNotFoundError):
        if os.path.samestat(path.lstat(), own_status):
            path.unlink()


def _set_group(path: Path, group: str) -> None:
    try:
        os.chown(path, -1, grp.getgrnam(group).gr_gid, follow_symlinks=False)
    except KeyError:
        raise UsageError(f"--socket-group: there is no group {group!r}") from None
    except PermissionError:
        raise UsageError(f"--socket-group: this account is not a member of the group {group!r}") from None
