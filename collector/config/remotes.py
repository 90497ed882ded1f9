"""The config's keys for other sites and servers: export targets, inboxes and publishers."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from collector.config.section import Section, about
from collector.units import Seconds
from spool.records.base import Instant

_NonEmpty = Annotated[str, Meta(min_length=1)]
#: Text without control characters.
_OneLine = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]+\Z")]

_HOST_PATTERN = r"(?:[A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\])"
_URL_PATTERN = rf"https?://{_HOST_PATTERN}(?::([0-9]+))?(?:/[\w./~%-]*)?"


class Remote(Section, frozen=True, kw_only=True):
    """How to connect to a location that is not a local directory."""

    ssh_key: Annotated[
        str | None, about("SFTP: the private key file. If unset, ssh-agent is used.", '"/etc/jobspool/id_ed25519"')
    ] = None
    known_hosts: Annotated[
        str | None,
        about(
            "SFTP: the file with the server's host keys, which are always checked. "
            "If unset, ~/.ssh/known_hosts is used.",
            '"known_hosts"',
        ),
    ] = None
    endpoint: Annotated[
        str | None, about("S3: the URL of the server. If unset, Amazon S3 is used.", '"https://s3.example"')
    ] = None
    rclone_config: Annotated[
        str | None, about("The rclone config file that defines the REMOTE in REMOTE:PATH.", '"rclone.conf"')
    ] = None
    timeout: Annotated[Seconds, about("The timeout for each run of rclone.")] = Seconds(3600)


class Target(Remote, frozen=True, kw_only=True):
    """A destination to which `collect` and `serve` export sealed hours."""

    to: Annotated[
        str,
        about(
            "The destination (required): a directory, sftp://USER@HOST/PATH, s3://BUCKET/PATH or REMOTE:PATH.",
            '"/shared/out"',
        ),
    ]
    layout: Annotated[
        Literal["archive", "sonar", "parquet"],
        about('The format of the exported files: "archive", "sonar" or "parquet".'),
    ] = "archive"
    clusters: Annotated[list[str], about("Export only these clusters.", '["fox"]')] = []
    types: Annotated[list[str], about("Export only these record types.", '["jobs", "lifecycle"]')] = []
    partitions: Annotated[list[str], about("Export only the jobs of these Slurm partitions.", '["gpu"]')] = []
    accounts: Annotated[list[str], about("Export only the jobs of these Slurm accounts.", '["physics"]')] = []
    start: Annotated[
        Instant | None, about("Export only the hours that start at or after this time.", "2026-01-01T00:00:00Z")
    ] = None
    end: Annotated[
        Instant | None, about("Export only the hours that end at or before this time.", "2027-01-01T00:00:00Z")
    ] = None
    pseudonymize: Annotated[
        _NonEmpty | None,
        about(
            "Replace user, account and job names with pseudonyms. Give a key file of at least 32 random bytes.",
            '"pseudonyms.key"',
        ),
    ] = None
    sign: Annotated[_NonEmpty | None, about("Sign the export. Give an Ed25519 private key file.", '"export_key"')] = (
        None
    )


class Inbox(Remote, frozen=True, kw_only=True):
    """A location from which `collect` and `serve` import other sites' exports."""

    path: Annotated[
        str,
        about(
            "The location (required): a directory, sftp://USER@HOST/PATH, s3://BUCKET/PATH or REMOTE:PATH.",
            '"/srv/inbox"',
        ),
    ]
    keys: Annotated[
        dict[str, list[str]],
        about(
            "The senders' public key files, each with the clusters for which that key is authorised. "
            "If any key is listed, only exports that are signed with an authorised key are imported.",
            '{ "fox.pub" = ["fox"] }',
        ),
    ] = {}


class Publisher(Section, frozen=True, kw_only=True):
    """A STOMP broker or a search server to which `collect` and `serve` send records, whether sealed or not."""

    brokers: Annotated[
        list[str],
        about(
            "STOMP: the brokers, each as HOST:PORT. The first one that answers is used. Set either this or `url`.",
            '["mq.example:61614"]',
        ),
    ] = []
    destination: Annotated[_OneLine | None, about("STOMP: the topic or queue to send to.", '"/topic/workqueue"')] = None
    vhost: Annotated[
        _OneLine | None, about("STOMP: the virtual host. If unset, the broker's default is used.", '"hpc"')
    ] = None
    tls: Annotated[
        bool, about("STOMP: whether to use TLS. If false, everything is sent unencrypted, including the password.")
    ] = True
    producer: Annotated[_OneLine, about("STOMP: the value of `metadata.producer` for MonIT.")] = "global_workqueue"
    document_type: Annotated[_OneLine, about("STOMP: the value of `metadata.type` for MonIT.")] = (
        "cms_global_workqueue_info"
    )
    timestamp_unit: Annotated[Literal["s", "ms"], about('STOMP: the unit of `metadata.timestamp`, "s" or "ms".')] = "s"
    url: Annotated[
        str | None,
        about(
            "The URL of an OpenSearch or Elasticsearch server. Set either this or `brokers`.",
            '"https://search.example:9200"',
        ),
    ] = None
    index_prefix: Annotated[
        str,
        Meta(pattern=r"^[a-z0-9][a-z0-9._-]{0,99}\Z"),
        about("OpenSearch: the prefix of the index names. Each index is named PREFIX-TYPE-YYYY.MM."),
    ] = "jobspool"
    templates: Annotated[
        bool,
        about(
            "OpenSearch: whether to install the index templates. Set it to false if the server's administrator does."
        ),
    ] = True
    types: Annotated[list[str], about("OpenSearch: publish only these record types.", '["lifecycle", "queue"]')] = []
    api_key_file: Annotated[
        _NonEmpty | None, about("Elasticsearch: a file that contains an encoded API key.", '"api.key"')
    ] = None
    api_key_env: Annotated[
        _NonEmpty | None,
        about("Elasticsearch: an environment variable that contains an encoded API key.", '"SEARCH_API_KEY"'),
    ] = None
    user: Annotated[
        _OneLine | None,
        about("The user name for logging in. Also set `password_file` or `password_env`.", '"jobspool"'),
    ] = None
    password_file: Annotated[_NonEmpty | None, about("A file that contains the password.", '"mq.password"')] = None
    password_env: Annotated[
        _NonEmpty | None, about("An environment variable that contains the password.", '"MQ_PASSWORD"')
    ] = None
    ca_file: Annotated[
        _NonEmpty | None,
        about("The CA certificate file for verifying the server. If unset, the system's CAs are used.", '"ca.pem"'),
    ] = None
    check_host: Annotated[
        bool,
        about(
            "Whether to check the host name in the server's certificate. "
            "If false, a trusted certificate for any host is accepted."
        ),
    ] = True
    cert_file: Annotated[_NonEmpty | None, about("The client certificate file.", '"client.pem"')] = None
    key_file: Annotated[
        _NonEmpty | None,
        about("The private key file of the client certificate, if `cert_file` does not contain it.", '"client.key"'),
    ] = None
    clusters: Annotated[list[str], about("Publish only these clusters.", '["fox"]')] = []
    start: Annotated[Instant | None, about("Publish only the records from this time on.", "2026-01-01T00:00:00Z")] = (
        None
    )
    timeout: Annotated[Seconds, about("The timeout for sending one batch, including connecting.")] = Seconds(60)

    def __post_init__(self) -> None:
        """Check that the keys fit together. No message repeats a value, because it may be a misplaced secret."""
        self._check_server()
        self._check_credentials()
        if self.timeout <= 0:
            raise ValueError("timeout must be greater than zero")

    def _check_server(self) -> None:
        if bool(self.brokers) == bool(self.url):
            raise ValueError("Set either brokers or url, but not both")
        if self.url and "@" in self.url:
            raise ValueError("Do not put a user or password in url. Set user, and password_file or password_env")
        if self.url and not _is_address(_URL_PATTERN, self.url):
            raise ValueError("Invalid url. Use https://HOST[:PORT][/PATH], or http for no TLS")
        if not all(map(is_host_and_port, self.brokers)):
            raise ValueError("Invalid broker address. Use HOST:PORT")
        if bool(self.brokers) != bool(self.destination):
            raise ValueError("brokers and destination must be set together")
        if self.brokers and set(self.types) - {"queue"}:
            raise ValueError("A STOMP broker accepts only queue records. Remove the other types")

    def _check_credentials(self) -> None:
        passwords = [value for value in (self.password_file, self.password_env) if value]
        api_keys = [value for value in (self.api_key_file, self.api_key_env) if value]
        if self.brokers and api_keys:
            raise ValueError("A STOMP broker accepts no API key. Use a password or a client certificate")
        if len(passwords + api_keys) > 1:
            raise ValueError("Set only one of password_file, password_env, api_key_file and api_key_env")
        if bool(self.user) != bool(passwords):
            raise ValueError("user must be set together with password_file or password_env")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if (self.ca_file or self.cert_file) and not self.uses_tls:
            raise ValueError("ca_file and cert_file need TLS. Use an https url, or tls = true for a broker")

    @property
    def uses_tls(self) -> bool:
        return self.url.startswith("https:") if self.url else self.tls


def is_host_and_port(text: str) -> bool:
    return _is_address(rf"{_HOST_PATTERN}:([0-9]+)", text)


def _is_address(pattern: str, text: str) -> bool:
    """Return whether the text matches the pattern, and the port in its first group is valid or absent."""
    match = re.fullmatch(pattern, text, re.ASCII)
    return match is not None and 0 < int(match[1] or 1) < 65536
