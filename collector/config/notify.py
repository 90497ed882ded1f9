"""The config's tables for notices."""

import re
from typing import Annotated, Literal

from msgspec import Meta, field

from collector.config.remotes import is_host_and_port
from collector.config.section import Section, about
from collector.units import Seconds

#: An address that means the same to every mail program: no option, file, pipe, route, comment or display name.
_ADDRESS = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_+'=-]*(?:\.[A-Za-z0-9_+'=-]+)*(?:@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*)?")
_MAX_ADDRESS_LENGTH = 254

_Percent = Annotated[float, Meta(gt=0, le=100)]
_Hours = Annotated[float, Meta(gt=0, le=1e12)]


def is_address(text: str) -> bool:
    """Return whether the text is one plain mail address, or the name of a local user."""
    return len(text) <= _MAX_ADDRESS_LENGTH and _ADDRESS.fullmatch(text) is not None


def _check_addresses(key: str, *addresses: str | None) -> None:
    for address in addresses:
        if address is not None and not is_address(address):
            raise ValueError(f"Invalid address {address!r} in {key}. Use a plain address, such as hpc@example.org")


class JobMail(Section, frozen=True):
    """The mail that users ask for with --mail-type. It needs MailProg in slurm.conf to be jobspool-mail."""

    min_wait: Annotated[
        Seconds, about("How long after a job's end its report is sent at the earliest, so that late samples count.")
    ] = Seconds(120)
    max_wait: Annotated[
        Seconds, about("How long a report waits for Slurm's accounting. Then it is sent with what is known.")
    ] = Seconds(3600)
    max_per_hour: Annotated[
        int,
        Meta(ge=1),
        about("How many separate mails an address gets in an hour for one user's jobs. The others are sent as lists."),
    ] = 20


class JobRule(Section, frozen=True, kw_only=True):
    """What the rules about users' jobs have in common."""

    exclude_users: Annotated[tuple[str, ...], about("Ignore these users' jobs. Globs work.", '["svc-*"]')] = ()
    exclude_accounts: Annotated[tuple[str, ...], about("The same for accounts.", '["staff"]')] = ()
    exclude_partitions: Annotated[tuple[str, ...], about("The same for partitions.", '["interactive"]')] = ()
    exclude_qos: Annotated[tuple[str, ...], about("The same for QOS.", '["debug"]')] = ()


class IdleOfPartition(Section, frozen=True):
    gpu_after: Seconds | None = None
    cpu_after: Seconds | None = None
    below_percent: _Percent | None = None


class Idle(JobRule, frozen=True, kw_only=True):
    """Warnings to users whose running jobs are measured to be idle. No job is ever cancelled."""

    gpu_after: Annotated[
        Seconds | None, about("Warn when a job's GPUs have been idle for this long. If unset, never.", '"2h"')
    ] = None
    cpu_after: Annotated[Seconds | None, about("The same for the CPUs of a job that has no GPUs.", '"4h"')] = None
    below_percent: Annotated[_Percent, about("A job is idle while it uses less than this of what it holds.")] = 2
    partitions: Annotated[
        dict[str, IdleOfPartition],
        about("Other values of those three keys for some partitions.", '{ h100 = { gpu_after = "30m" } }'),
    ] = {}
    pause: Annotated[Seconds, about("The minimum time between two warnings to one user.")] = Seconds(86400)


class DigestOfPartition(Section, frozen=True):
    cpu_below_percent: _Percent | None = None
    gpu_below_percent: _Percent | None = None
    min_wasted_core_hours: _Hours | None = None
    min_wasted_gpu_hours: _Hours | None = None


class Digest(JobRule, frozen=True, kw_only=True):
    """A mail on Monday morning to the users who wasted the most in the week before."""

    max_users: Annotated[int, Meta(ge=0), about("How many users get it at most. 0 disables it.")] = 0
    cpu_below_percent: Annotated[_Percent, about("A job without GPUs counts if its CPU efficiency is below this.")] = 50
    gpu_below_percent: Annotated[_Percent, about("A job with GPUs counts if its GPU efficiency is below this.")] = 25
    min_wasted_core_hours: Annotated[
        _Hours, about("A user gets it only if those jobs wasted this many core-hours.")
    ] = 1000
    min_wasted_gpu_hours: Annotated[_Hours, about("Or this many GPU-hours. Half of each limit is enough too.")] = 50
    partitions: Annotated[
        dict[str, DigestOfPartition],
        about("Other values of those four keys for some partitions.", "{ h100 = { min_wasted_gpu_hours = 10 } }"),
    ] = {}


class Admins(Section, frozen=True):
    """Notices to administrators. There are none unless an address or a webhook is set."""

    to: Annotated[tuple[str, ...], about("The administrators' addresses.", '["hpc-admins@example.org"]')] = ()
    webhook: Annotated[
        str | None, about("A URL to post the notices to, if it is no secret.", '"https://alerts.example/hpc"')
    ] = None
    webhook_file: Annotated[
        str | None, about("A file that contains such a URL. Use it for Slack and Mattermost.", '"webhook.url"')
    ] = None
    events: Annotated[
        tuple[Literal["outage", "suspect", "hardware", "source"], ...],
        about("What to report: nodes that are down or drained, suspect nodes, fatal hardware errors, failing sources."),
    ] = ("outage", "suspect", "hardware", "source")
    exclude_nodes: Annotated[tuple[str, ...], about("Ignore these nodes. Globs work.", '["test*"]')] = ()
    exclude_reasons: Annotated[tuple[str, ...], about("Ignore outages with these reasons.", '["Reboot*"]')] = ()
    failing_for: Annotated[Seconds, about("How long a source must have failed.")] = Seconds(900)
    pause: Annotated[
        Seconds, about("The minimum time between two notices. What happens meanwhile is combined into the next one.")
    ] = Seconds(900)

    def __post_init__(self) -> None:
        _check_addresses("to", *self.to)


class Notify(Section, frozen=True):
    """Mail to users about their jobs, and notices to administrators. See docs/notices.md."""

    enabled: Annotated[bool, about("Whether notices are sent.")] = False
    in_collector: Annotated[
        bool, about("Whether `collect` and `serve` send them. If false, only `jobspool notify` does.")
    ] = True
    trial_address: Annotated[
        str | None, about("Send every notice to this address, and none to its recipient.", '"me@example.org"')
    ] = None
    sender: Annotated[str | None, about("The From address. `smtp` needs it.", '"hpc@example.org"')] = None
    domain: Annotated[str | None, about("The domain that makes a user's name an address.", '"example.org"')] = None
    addresses: Annotated[
        dict[str, str], about("The addresses of users for whom that is wrong.", '{ ann = "a.smith@lab.example" }')
    ] = {}
    allowed_domains: Annotated[
        tuple[str, ...],
        about("The only other domains that --mail-user may name. Globs work. If unset, any.", '["*.example.org"]'),
    ] = ()
    smtp: Annotated[
        str | None, about("The mail server, as HOST:PORT. If unset, `sendmail` is used.", '"mail.example.org:587"')
    ] = None
    tls: Annotated[
        Literal["starttls", "implicit", "none"],
        about('How SMTP is encrypted: "starttls", "implicit" (usually on port 465) or "none".'),
    ] = "starttls"
    ca_file: Annotated[
        str | None,
        about("The CA certificate file for verifying the mail server. If unset, the system's CAs.", '"ca.pem"'),
    ] = None
    user: Annotated[str | None, about("The user name for logging in to the mail server.", '"jobspool"')] = None
    password_file: Annotated[
        str | None, about("A file with the password. Only the collector's account should read it.", '"smtp.password"')
    ] = None
    sendmail: Annotated[str, Meta(min_length=1), about("The sendmail program.")] = "/usr/sbin/sendmail"
    timeout: Annotated[Seconds, about("How long to wait for the mail server or sendmail.")] = Seconds(20)
    max_age: Annotated[Seconds, about("How long a notice that cannot be sent is kept.")] = Seconds(7 * 86400)
    templates: Annotated[
        str | None, about("A directory of the site's own templates, which replace the built-in ones.", '"templates"')
    ] = None
    jobs: JobMail = field(default_factory=JobMail)
    idle: Idle = field(default_factory=Idle)
    digest: Digest = field(default_factory=Digest)
    admins: Admins = field(default_factory=Admins)

    def __post_init__(self) -> None:
        _check_addresses("trial_address", self.trial_address)
        _check_addresses("sender", self.sender)
        _check_addresses("addresses", *self.addresses.values())
        if self.domain is not None and not is_address(f"user@{self.domain}"):
            raise ValueError(f"Invalid domain {self.domain!r}. Use a name such as example.org")
        if self.smtp is not None and not is_host_and_port(self.smtp):
            raise ValueError("Invalid smtp. Use HOST:PORT")
        if self.smtp and not self.sender:
            raise ValueError("smtp needs sender")
        if bool(self.user) != bool(self.password_file):
            raise ValueError("user must be set together with password_file")
        if self.user and (not self.smtp or self.tls == "none"):
            raise ValueError("user needs smtp with TLS, so that the password is encrypted")

    @property
    def server(self) -> tuple[str, int]:
        """The host and the port of `smtp`."""
        host, _, port = (self.smtp or "").rpartition(":")
        return host.strip("[]"), int(port)
