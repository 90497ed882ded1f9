"""Where an export lies: in a directory, or behind rclone. Names are relative, and a file appears only when whole."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

from collector.config.remotes import Remote
from collector.config.site import Site
from spool.durable import DRAFT_PREFIX, Draft, make_directory, sync_directory
from spool.errors import JobspoolError, UsageError
from spool.process import run_program
from spool.producers import open_regular
from spool.text import decode_text

_NOT_FOUND = (3, 4)
_BUCKET_EXISTS = "--s3-no-check-bucket"
_LOG_PREFIX = re.compile(r"^\d{4}/\d\d/\d\d [\d:.]+ (?:[A-Z]+ ?: )?", re.MULTILINE)
_REGION_VARIABLES = ("RCLONE_S3_REGION", "AWS_REGION", "AWS_DEFAULT_REGION")
_RCLONE_REMOTE = re.compile(r"[\w.-]+:(?!//).*", re.DOTALL)


class HostKeyError(JobspoolError):
    """The server is not known to be the right one. Trying again at once is of no use."""


class Place(Protocol):
    """Each method raises OSError or JobspoolError."""

    def list(self, directory: str) -> set[str]:
        """The files below it, at any depth."""

    def put(self, files: Mapping[str, Path]) -> None: ...

    def secure(self, names: Iterable[str]) -> None:
        """Make listed files durable: their writer may have died just before it did."""

    def get(self, names: Iterable[str], into: Path, most_bytes: int) -> None:
        """Copy those that exist. One that is larger is left out, or cut."""


class Directory:
    def __init__(self, path: Path) -> None:
        self._path = path

    def list(self, directory: str) -> set[str]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        walk = os.walk(self._path / directory, onerror=fail)
        return {str(Path(top, name).relative_to(self._path)) for top, _, names in walk for name in names}

    def put(self, files: Mapping[str, Path]) -> None:
        for name, source in files.items():
            path = self._path / name
            make_directory(path.parent)
            # Shards write one header at once. Any other file has one writer, whose leftovers its next try removes.
            draft_name = None if path.name == "export.json" else f"{DRAFT_PREFIX}{path.name}.tmp"
            if draft_name:
                path.with_name(draft_name).unlink(missing_ok=True)
            with source.open("rb") as reader, Draft(path.parent, name=draft_name) as draft:
                while chunk := reader.read(1 << 20):
                    draft.write(chunk)
                draft.publish(path.name)

    def secure(self, names: Iterable[str]) -> None:
        for directory in sorted({os.path.dirname(name) for name in names}):
            sync_directory(self._path / directory)

    def get(self, names: Iterable[str], into: Path, most_bytes: int) -> None:
        top = os.path.realpath(self._path)
        for name in names:
            path = self._path / name
            if os.path.realpath(path) != os.path.join(top, name):
                raise JobspoolError(f"{name} is behind a link, which is not followed")
            if path.exists():
                (into / name).parent.mkdir(parents=True, exist_ok=True)
                with open_regular(path) as reader, (into / name).open("wb") as writer:
                    while writer.tell() <= most_bytes and (chunk := reader.read(1 << 20)):
                        writer.write(chunk)


class Rclone:
    """Settings go by the environment, so that none shows in a command line."""

    def __init__(self, remote: str, environ: Mapping[str, str], timeout_seconds: float, lane: str) -> None:
        self._remote = remote.rstrip("/") + ("" if remote.endswith(":") else "/")
        self._environ = environ
        self._timeout_seconds = timeout_seconds
        self._incoming = f"{self._remote}.incoming-{lane}/"

    def _run(self, *arguments: str, names: Iterable[str] | None = None, absent_is_fine: bool = False) -> str:
        program = shutil.which("rclone", path=self._environ.get("PATH"))
        if program is None:
            raise UsageError("SFTP and S3 need the program rclone. Install it with apt-get, or with dnf from EPEL")
        options = ["--contimeout=10s", "--timeout=2m", "--retries=1", "--low-level-retries=2", "--ask-password=false"]
        options += [] if names is None else ["--files-from-raw=-", "--no-traverse", "--ignore-times"]
        listing = "".join(f"{name}\n" for name in names or ()).encode()
        try:
            done = run_program(
                [program, *options, *arguments], self._timeout_seconds, environ=self._environ, stdin=listing
            )
        except TimeoutError:
            raise JobspoolError(f"rclone did not end within {self._timeout_seconds:g} s") from None
        if done.exit_code and not (absent_is_fine and done.exit_code in _NOT_FOUND):
            said = _cause(decode_text(done.stderr))
            for name, value in self._environ.items():
                if len(value) >= 4 and re.search("KEY_ID|SECRET|PASS|TOKEN", name):
                    said = said.replace(value, "(secret)")
            if found := re.search("knownhosts: [^;]*|couldn't parse known_hosts_file[^;]*", said):
                hosts = self._environ["RCLONE_SFTP_KNOWN_HOSTS_FILE"]
                raise HostKeyError(
                    f"the server's host key is refused ({found[0]}); {hosts} must list its keys of every type"
                )
            raise JobspoolError(f"rclone failed: {said[:600]}")
        return decode_text(done.stdout)

    def list(self, directory: str) -> set[str]:
        listed = self._run("lsf", "-R", "--files-only", "--", self._remote + directory, absent_is_fine=True)
        return {f"{directory}/{name}" for name in listed.splitlines()}

    def put(self, files: Mapping[str, Path]) -> None:
        with tempfile.TemporaryDirectory(prefix="jobspool-") as stage:
            for name, source in files.items():
                Path(stage, name).parent.mkdir(parents=True, exist_ok=True)
                Path(stage, name).symlink_to(source.absolute())
            if self._remote.startswith(":s3:"):  # where an upload is atomic
                self._upload(stage, self._remote, files)
                return
            self._upload(stage, self._incoming, files)
        for top in sorted({name.partition("/")[0] for name in files}):
            below = [name.partition("/")[2] for name in files if name.startswith(f"{top}/")]
            self._run("move", _BUCKET_EXISTS, "--", self._incoming + top, self._remote + top, names=below)

    def _upload(self, directory: str, to: str, names: Iterable[str]) -> None:
        """rclone tries to create an S3 bucket before it uploads, which most keys may not. So it waits for a need."""
        try:
            self._run("copy", "-L", _BUCKET_EXISTS, "--", directory, to, names=names)
        except JobspoolError as error:
            if "NoSuchBucket" not in str(error):
                raise
            self._run("copy", "-L", "--", directory, to, names=names)

    def secure(self, names: Iterable[str]) -> None:
        """That is the server's affair."""

    def get(self, names: Iterable[str], into: Path, most_bytes: int) -> None:
        names = sorted(names)
        limit = f"--max-transfer={(most_bytes + 1) * len(names)}B"
        if names:
            self._run("copy", limit, "--", self._remote, str(into), names=names, absent_is_fine=True)


def _cause(log: str) -> str:
    """rclone's last message, as one line. An S3 error has several, and only the first names the cause."""
    return "; ".join(line.strip() for line in _LOG_PREFIX.split(log)[-1].strip().splitlines())


def is_remote(where: str) -> bool:
    return (
        "://" in where or where.startswith(":") or (bool(_RCLONE_REMOTE.fullmatch(where)) and not os.path.exists(where))
    )


def place_of(site: Site, where: str, remote: Remote, lane: str = "0") -> Place:
    """`lane` keeps the unfinished files of exports that run at once apart. Raises UsageError."""
    if not is_remote(where):
        if re.match(r"[\w.-]+,[^/]*:", where):
            raise UsageError("give rclone's options in its config file, not in the destination")
        return Directory(site.path(where))
    known_hosts = site.path(remote.known_hosts or "~/.ssh/known_hosts")
    settings = {
        "SFTP_KNOWN_HOSTS_FILE": str(known_hosts),
        "CONFIG": remote.rclone_config and str(site.path(remote.rclone_config)),
    }
    try:
        url = urlsplit(where)
        port, endpoint = url.port, urlsplit(remote.endpoint or "")
    except ValueError:
        raise UsageError("the destination or its endpoint is no valid URL") from None
    if url.password or endpoint.password or where.startswith(":") or (url.scheme == "s3" and url.username):
        raise UsageError("a destination must hold no credentials; give them by a file or the environment")
    if where.startswith(("sftp://", "s3://")) and not url.hostname:
        raise UsageError("the destination names no host or bucket; give sftp://USER@HOST/PATH or s3://BUCKET/PATH")
    environ = dict(site.environ)
    if where.startswith("sftp://"):
        settings |= {"SFTP_HOST": url.hostname, "SFTP_USER": url.username, "SFTP_PORT": str(port or 22)}
        settings |= {
            "SFTP_KEY_FILE": remote.ssh_key and str(site.path(remote.ssh_key)),
            "SFTP_DISABLE_HASHCHECK": "true",
        }
        settings |= {"SFTP_SHELL_TYPE": "none"}
        where = f":sftp:{unquote(url.path)}"
    elif where.startswith("s3://"):
        settings |= {
            "S3_ENV_AUTH": "true",
            "S3_ENDPOINT": remote.endpoint,
            "S3_REGION": next(filter(None, map(environ.get, _REGION_VARIABLES)), None),
            "S3_PROVIDER": "Other" if remote.endpoint else "AWS",
            "CA_CERT": environ.pop("AWS_CA_BUNDLE", None),  # with which rclone 1.60 fails at once
        }
        where = f":s3:{url.netloc}{unquote(url.path)}"
    elif "://" in where:
        raise UsageError(f"{url.scheme}:// is not known; give a directory, sftp://, s3:// or one of rclone's remotes")
    environ |= {f"RCLONE_{name}": value for name, value in settings.items() if value}
    return Rclone(where, environ, remote.timeout, lane)
