"""The storage that holds an export: a local directory, or a server that is reached with rclone.

File names are relative to the top of the export. A file appears under its name only when it is complete.
"""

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

#: rclone's exit codes for a missing directory and a missing file.
_NOT_FOUND_EXIT_CODES = (3, 4)
_NO_BUCKET_CHECK = "--s3-no-check-bucket"
_LOG_PREFIX = re.compile(r"^\d{4}/\d\d/\d\d [\d:.]+ (?:[A-Z]+ ?: )?", re.MULTILINE)
_REGION_VARIABLES = ("RCLONE_S3_REGION", "AWS_REGION", "AWS_DEFAULT_REGION")
_RCLONE_REMOTE = re.compile(r"[\w.-]+:(?!//).*", re.DOTALL)


class HostKeyError(JobspoolError):
    """The SFTP server's host key could not be verified. An immediate retry would not help."""


class ExportStorage(Protocol):
    """The file operations on an export. Each method can raise OSError or JobspoolError."""

    def list(self, directory: str) -> set[str]:
        """Return the names of all files below a directory, at any depth."""

    def put(self, files: Mapping[str, Path]) -> None:
        """Upload local files. The keys are their names in the export."""

    def sync(self, names: Iterable[str]) -> None:
        """Make existing files durable. Their writer may have crashed just before it synced them."""

    def get(self, names: Iterable[str], into: Path, max_bytes: int) -> None:
        """Download those of the files that exist. A file larger than `max_bytes` may be skipped or truncated."""


class DirectoryStorage:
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
            # Shards write the same header concurrently, so its draft needs a unique name. Any other file has one
            # writer, and a fixed draft name lets the next attempt delete what a crashed attempt left.
            draft_name = None if path.name == "export.json" else f"{DRAFT_PREFIX}{path.name}.tmp"
            if draft_name:
                path.with_name(draft_name).unlink(missing_ok=True)
            with source.open("rb") as reader, Draft(path.parent, name=draft_name) as draft:
                while chunk := reader.read(1 << 20):
                    draft.write(chunk)
                draft.publish(path.name)

    def sync(self, names: Iterable[str]) -> None:
        for directory in sorted({os.path.dirname(name) for name in names}):
            sync_directory(self._path / directory)

    def get(self, names: Iterable[str], into: Path, max_bytes: int) -> None:
        top = os.path.realpath(self._path)
        for name in names:
            path = self._path / name
            if os.path.realpath(path) != os.path.join(top, name):
                raise JobspoolError(f"{name} was not imported: its path contains a symbolic link")
            if path.exists():
                (into / name).parent.mkdir(parents=True, exist_ok=True)
                with open_regular(path) as reader, (into / name).open("wb") as writer:
                    while writer.tell() <= max_bytes and (chunk := reader.read(1 << 20)):
                        writer.write(chunk)


class RcloneStorage:
    """Settings are passed to rclone in environment variables, so that no secret appears in a command line."""

    def __init__(self, remote: str, environ: Mapping[str, str], timeout_seconds: float, upload_id: str) -> None:
        self._remote = remote.rstrip("/") + ("" if remote.endswith(":") else "/")
        self._environ = environ
        self._timeout_seconds = timeout_seconds
        self._incoming = f"{self._remote}.incoming-{upload_id}/"

    def _run(self, *arguments: str, names: Iterable[str] | None = None, missing_ok: bool = False) -> str:
        program = shutil.which("rclone", path=self._environ.get("PATH"))
        if program is None:
            raise UsageError(
                "rclone was not found. SFTP and S3 need it. Install it with apt-get, or with dnf from EPEL"
            )
        options = ["--contimeout=10s", "--timeout=2m", "--retries=1", "--low-level-retries=2", "--ask-password=false"]
        if names is not None:
            options += ["--files-from-raw=-", "--no-traverse", "--ignore-times"]
        listing = "".join(f"{name}\n" for name in names or ()).encode()
        try:
            result = run_program(
                [program, *options, *arguments],
                self._timeout_seconds,
                environ=self._environ,
                stdin=listing,
                shares_our_signals=True,  # otherwise it could go on writing after the export's lock is released
            )
        except TimeoutError:
            raise JobspoolError(f"rclone did not finish within {self._timeout_seconds:g} s") from None
        if result.exit_code and not (missing_ok and result.exit_code in _NOT_FOUND_EXIT_CODES):
            message = _last_message(decode_text(result.stderr))
            for name, value in self._environ.items():
                if len(value) >= 4 and re.search("KEY_ID|SECRET|PASS|TOKEN", name):
                    message = message.replace(value, "(secret)")
            if found := re.search("knownhosts: [^;]*|couldn't parse known_hosts_file[^;]*", message):
                hosts = self._environ["RCLONE_SFTP_KNOWN_HOSTS_FILE"]
                raise HostKeyError(
                    f"could not verify the server's host key ({found[0]}). Add its keys of every type to {hosts}"
                )
            raise JobspoolError(f"rclone failed: {message[:600]}")
        return decode_text(result.stdout)

    def list(self, directory: str) -> set[str]:
        listed = self._run("lsf", "-R", "--files-only", "--", self._remote + directory, missing_ok=True)
        return {f"{directory}/{name}" for name in listed.splitlines()}

    def put(self, files: Mapping[str, Path]) -> None:
        with tempfile.TemporaryDirectory(prefix="jobspool-") as stage:
            for name, source in files.items():
                Path(stage, name).parent.mkdir(parents=True, exist_ok=True)
                Path(stage, name).symlink_to(source.absolute())
            if self._remote.startswith(":s3:"):  # an upload to S3 is atomic, so it needs no temporary name
                self._upload(stage, self._remote, files)
                return
            self._upload(stage, self._incoming, files)
        for top in sorted({name.partition("/")[0] for name in files}):
            below = [name.partition("/")[2] for name in files if name.startswith(f"{top}/")]
            self._run("move", _NO_BUCKET_CHECK, "--", self._incoming + top, self._remote + top, names=below)

    def _upload(self, directory: str, to: str, names: Iterable[str]) -> None:
        """Upload files, and create an S3 bucket only if it turns out to be missing.

        By default rclone tries to create the bucket before every upload, which most access keys are not allowed to do.
        """
        try:
            self._run("copy", "-L", _NO_BUCKET_CHECK, "--", directory, to, names=names)
        except JobspoolError as error:
            if "NoSuchBucket" not in str(error):
                raise
            self._run("copy", "-L", "--", directory, to, names=names)

    def sync(self, names: Iterable[str]) -> None:
        """Do nothing, because durability is the server's responsibility."""

    def get(self, names: Iterable[str], into: Path, max_bytes: int) -> None:
        names = sorted(names)
        limit = f"--max-transfer={(max_bytes + 1) * len(names)}B"
        if names:
            self._run("copy", limit, "--", self._remote, str(into), names=names, missing_ok=True)


def _last_message(log: str) -> str:
    """Return rclone's last message as one line. An S3 error has several lines, and only the first gives the cause."""
    return "; ".join(line.strip() for line in _LOG_PREFIX.split(log)[-1].strip().splitlines())


def is_remote(where: str) -> bool:
    """Return whether `where` is a URL or an rclone remote, and not a local path."""
    if "://" in where or where.startswith(":"):
        return True
    return bool(_RCLONE_REMOTE.fullmatch(where)) and not os.path.exists(where)


def check_local_path(where: str) -> None:
    """Raise UsageError for a text that would work as a relative path, but was not meant as one."""
    if not where:
        raise UsageError("The destination is empty. For the current directory, give .")
    if re.match(r"[\w.-]+,[^/]*:", where):
        raise UsageError("The destination must not contain rclone options. Put them in rclone's config file")
    if re.match(r"[\w.-]+@[\w.-]+:", where):
        raise UsageError("Invalid destination. Instead of USER@HOST:PATH, use sftp://USER@HOST/PATH")


def open_storage(site: Site, where: str, remote: Remote, upload_id: str = "0") -> ExportStorage:
    """Return the storage for a path, a URL or an rclone remote. Raises UsageError.

    Exports that run concurrently need different values of `upload_id`, which keeps their unfinished uploads apart.
    """
    if not is_remote(where):
        check_local_path(where)
        return DirectoryStorage(site.path(where))
    known_hosts = site.path(remote.known_hosts or "~/.ssh/known_hosts")
    settings = {
        "SFTP_KNOWN_HOSTS_FILE": str(known_hosts),
        "CONFIG": remote.rclone_config and str(site.path(remote.rclone_config)),
    }
    try:
        url = urlsplit(where)
        port, endpoint = url.port, urlsplit(remote.endpoint or "")
    except ValueError:
        raise UsageError("The destination or its endpoint is not a valid URL") from None
    if url.password or endpoint.password or where.startswith(":") or (url.scheme == "s3" and url.username):
        raise UsageError("The destination must not contain credentials. Put them in a file or in environment variables")
    if where.startswith(("sftp://", "s3://")) and not url.hostname:
        raise UsageError("The destination has no host or bucket. Use sftp://USER@HOST/PATH or s3://BUCKET/PATH")
    environ = dict(site.environ)
    if where.startswith("sftp://"):
        settings |= {
            "SFTP_HOST": url.hostname,
            "SFTP_USER": url.username,
            "SFTP_PORT": str(port or 22),
            "SFTP_KEY_FILE": remote.ssh_key and str(site.path(remote.ssh_key)),
            "SFTP_DISABLE_HASHCHECK": "true",
            "SFTP_SHELL_TYPE": "none",
        }
        where = f":sftp:{unquote(url.path)}"
    elif where.startswith("s3://"):
        settings |= {
            "S3_ENV_AUTH": "true",
            "S3_ENDPOINT": remote.endpoint,
            "S3_REGION": next(filter(None, map(environ.get, _REGION_VARIABLES)), None),
            "S3_PROVIDER": "Other" if remote.endpoint else "AWS",
            "CA_CERT": environ.pop("AWS_CA_BUNDLE", None),  # rclone 1.60 fails at once if this variable is set
        }
        where = f":s3:{url.netloc}{unquote(url.path)}"
    elif "://" in where:
        raise UsageError(f"Unsupported URL scheme {url.scheme}://. Use a directory, sftp://, s3:// or an rclone remote")
    environ |= {f"RCLONE_{name}": value for name, value in settings.items() if value}
    return RcloneStorage(where, environ, remote.timeout, upload_id)
