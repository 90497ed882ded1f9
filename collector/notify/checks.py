"""What `doctor` checks about notices, and what `setup` prints about them. Nothing is sent."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from collector.config.site import Site
from collector.health.finding import Finding
from collector.health.status import FAILED, OK, WARNING
from collector.notify.secrets import read_secret, webhook_keys, webhook_url
from collector.notify.templates import Templates
from slurm.site import settings
from spool.errors import UsageError

_CHECK = "notices"
_SCRIPT = "jobspool-mail"


def setup_instructions(script: Path) -> Iterator[str]:
    yield "\nOptional: to add jobspool's report to Slurm's mail, first enable [notify] in the config (docs/notices.md)."
    yield "Then add this line to slurm.conf. While notices are off, it would stop all of Slurm's mail:\n"
    yield f"MailProg={script}"


def check_notices(site: Site) -> list[Finding]:
    """Check the settings on the collector's machine. There are no findings if notices are not in use."""
    slurm_conf: dict[str, str] = {}
    with suppress(OSError):
        slurm_conf = settings(site.slurm_config) if site.slurm_config else {}
    return list(_findings(site, slurm_conf))


def _findings(site: Site, slurm_conf: Mapping[str, str]) -> Iterator[Finding]:
    config = site.config.notify
    has_script = Path(slurm_conf.get("mailprog", "")).name == _SCRIPT
    if not config.enabled:
        if has_script:
            detail = f"MailProg is {_SCRIPT}, but notices are off, so users get no mail from Slurm"
            yield Finding(_CHECK, FAILED, detail, "Set notify.enabled in the config, or change MailProg")
        return
    findings = [*_file_findings(site), *_transport_findings(site)]
    if config.trial_address:
        consequence = ", so users get no mail from Slurm" if has_script else ""
        detail = f"All notices go to {config.trial_address}{consequence}"
        findings.append(Finding(_CHECK, WARNING, detail, "Remove notify.trial_address when the trial is over"))
    job_mail = "" if has_script or not slurm_conf else f". Job mail has no report, because MailProg is not {_SCRIPT}"
    yield from findings or [Finding(_CHECK, OK, f"Sent through {config.smtp or config.sendmail}{job_mail}")]


def _file_findings(site: Site) -> Iterator[Finding]:
    config = site.config.notify
    try:
        Templates(site)
        if config.password_file:
            read_secret(site, "notify.password_file", config.password_file)
        for key in webhook_keys(site):
            webhook_url(site, key)
    except UsageError as error:
        yield Finding(_CHECK, FAILED, str(error), "Fix that file. The collector's account must be able to read it")


def _transport_findings(site: Site) -> Iterator[Finding]:
    config = site.config.notify
    if config.smtp and not config.domain:
        detail = "notify.domain is not set, and most mail servers refuse an address that is only a user's name"
        yield Finding(_CHECK, WARNING, detail, "Set notify.domain")
    if not config.smtp and not os.access(site.path(config.sendmail), os.X_OK):
        yield Finding(_CHECK, FAILED, f"{config.sendmail} cannot be run", "Set notify.sendmail or notify.smtp")
