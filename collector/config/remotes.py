"""The config's keys for other sites and servers."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from collector.config.section import Section, about
from collector.units import Seconds
from spool.records.base import Instant

_Filled = Annotated[str, Meta(min_length=1)]


class Remote(Section, frozen=True, kw_only=True):
    """How a place that is not a directory is reached."""

    ssh_key: Annotated[str | None, about("For SFTP. Without it: ssh-agent's.", '"/etc/jobspool/id_ed25519"')] = None
    known_hosts: Annotated[
        str | None,
        about("For SFTP, whose host key is always checked. Without it: ~/.ssh/known_hosts.", '"known_hosts"'),
    ] = None
    endpoint: Annotated[str | None, about("The S3 server, if it is not Amazon's.", '"https://s3.example"')] = None
    rclone_config: Annotated[str | None, about("The file of rclone's remotes.", '"rclone.conf"')] = None
    timeout: Annotated[Seconds, about("The deadline of each run of rclone.")] = Seconds(3600)


class Target(Remote, frozen=True, kw_only=True):
    """A destination that `collect` and `serve` send sealed hours to."""

    to: Annotated[str, about("A directory, sftp://USER@HOST/PATH, s3://BUCKET/PATH or REMOTE:PATH.", '"/shared/out"')]
    layout: Annotated[Literal["archive", "sonar", "parquet"], about('"archive", "sonar" or "parquet".')] = "archive"
    clusters: Annotated[list[str], about("Only these.", '["fox"]')] = []
    types: Annotated[list[str], about("Only these record types.", '["jobs", "lifecycle"]')] = []
    partitions: Annotated[list[str], about("Only the jobs of these.", '["gpu"]')] = []
    accounts: Annotated[list[str], about("Only the jobs of these.", '["physics"]')] = []
    start: Annotated[Instant | None, about("Only whole hours from this time.", "2026-01-01T00:00:00Z")] = None
    end: Annotated[Instant | None, about("Only whole hours before this time.", "2027-01-01T00:00:00Z")] = None
    pseudonymize: Annotated[_Filled | None, about("A key of 32 or more random bytes.", '"pseudonyms.key"')] = None
    sign: Annotated[_Filled | None, about("An Ed25519 private key.", '"export_key"')] = None


class Inbox(Remote, frozen=True, kw_only=True):
    """A place that `collect` and `serve` take other sites' exports from."""

    path: Annotated[str, about("Of the same kinds as a target's `to`.", '"/srv/inbox"')]
    keys: Annotated[
        dict[str, list[str]],
        about(
            "Public keys, each with the clusters that it may speak for. With any, the rest is refused.",
            '{ "fox.pub" = ["fox"] }',
        ),
    ] = {}


_HOST = r"(?:[A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\])"
_Line = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]+\Z")]


class Publisher(Section, frozen=True, kw_only=True):
    """A STOMP broker or a search server that `collect` and `serve` send records to, sealed or not."""

    brokers: Annotated[list[str], about("STOMP: the first that answers is used.", '["mq.example:61614"]')] = []
    destination: Annotated[_Line | None, about("STOMP: the topic or queue.", '"/topic/workqueue"')] = None
    vhost: Annotated[_Line | None, about("STOMP: the virtual host, if not the broker's default.", '"hpc"')] = None
    tls: Annotated[bool, about("STOMP: false sends everything in the clear, the password too.")] = True
    producer: Annotated[_Line, about("STOMP: MonIT's `metadata.producer`.")] = "global_workqueue"
    document_type: Annotated[_Line, about("STOMP: MonIT's `metadata.type`.")] = "cms_global_workqueue_info"
    timestamp_unit: Annotated[Literal["s", "ms"], about('STOMP: of `metadata.timestamp`, "s" or "ms".')] = "s"
    url: Annotated[str | None, about("OpenSearch or Elasticsearch.", '"https://search.example:9200"')] = None
    index_prefix: Annotated[
        str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]{0,99}\Z"), about("OpenSearch: an index is PREFIX-TYPE-YYYY.MM.")
    ] = "jobspool"
    templates: Annotated[bool, about("OpenSearch: false leaves the index templates to its administrator.")] = True
    types: Annotated[list[str], about("OpenSearch: only these record types.", '["lifecycle", "queue"]')] = []
    api_key_file: Annotated[_Filled | None, about("Elasticsearch: holds an encoded API key.", '"api.key"')] = None
    api_key_env: Annotated[_Filled | None, about("Or the variable that holds it.", '"SEARCH_API_KEY"')] = None
    user: Annotated[_Line | None, about("With one of the next two.", '"jobspool"')] = None
    password_file: Annotated[_Filled | None, about("Holds the password.", '"mq.password"')] = None
    password_env: Annotated[_Filled | None, about("Or the variable that holds it.", '"MQ_PASSWORD"')] = None
    ca_file: Annotated[_Filled | None, about("Whom to trust. Without it: the system's authorities.", '"ca.pem"')] = None
    check_host: Annotated[bool, about("false takes a trusted certificate that names another host.")] = True
    cert_file: Annotated[_Filled | None, about("A client certificate.", '"client.pem"')] = None
    key_file: Annotated[_Filled | None, about("Its key, unless `cert_file` has that too.", '"client.key"')] = None
    clusters: Annotated[list[str], about("Only these.", '["fox"]')] = []
    start: Annotated[Instant | None, about("Only records from this time.", "2026-01-01T00:00:00Z")] = None
    timeout: Annotated[Seconds, about("The deadline of each batch, connecting included.")] = Seconds(60)

    def __post_init__(self) -> None:
        """No message repeats a value, which may be a secret in the wrong place."""
        given = {key for key in self.__struct_fields__ if getattr(self, key)}
        passwords, keys = given & {"password_file", "password_env"}, given & {"api_key_file", "api_key_env"}
        certificates = given & {"ca_file", "cert_file"}
        for wrong, problem in (
            (bool(self.brokers) == bool(self.url), "give either brokers or url"),
            ("@" in (self.url or ""), "a url takes no user or password: give user, and password_file or password_env"),
            (self.url and not _is_address(rf"https?://{_HOST}(?::([0-9]+))?(?:/[\w./~%-]*)?", self.url), _NO_URL),
            (not all(_is_address(rf"{_HOST}:([0-9]+)", broker) for broker in self.brokers), "a broker is HOST:PORT"),
            (bool(self.brokers) != bool(self.destination), "brokers and destination go together"),
            (
                self.brokers and (keys or set(self.types) - {"queue"}),
                "a broker takes only queue records, and no API key",
            ),
            (len(passwords | keys) > 1, "give one password or one API key"),
            (bool(self.user) != bool(passwords), "user goes with password_file or password_env"),
            (self.key_file and not self.cert_file, "key_file needs cert_file"),
            (certificates and not self.uses_tls, "ca_file and cert_file need TLS"),
            (self.timeout <= 0, "timeout must be above zero"),
        ):
            if wrong:
                raise ValueError(problem)

    @property
    def uses_tls(self) -> bool:
        return self.url.startswith("https:") if self.url else self.tls


_NO_URL = "a url is https://HOST[:PORT][/PATH], or the same with http"


def _is_address(pattern: str, text: str) -> bool:
    match = re.fullmatch(pattern, text, re.ASCII)
    return match is not None and 0 < int(match[1] or 1) < 65536
