"""Finding the addresses that a mail goes to."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from collector.config.notify import Notify, is_address

_MAX_RECIPIENTS = 10


class Recipient(NamedTuple):
    #: Its place in the job's `--mail-user`. Unlike the address, that does not depend on the config.
    position: int
    address: str
    #: Whether the job's owner stands in for an address that is invalid or not allowed.
    is_substitute: bool


def address_of_user(config: Notify, user: str) -> str | None:
    """Return a user's address, or None if the name cannot be part of one."""
    address = config.addresses.get(user) or (f"{user}@{config.domain}" if config.domain and "@" not in user else user)
    return address if is_address(address) else None


def recipients_of(config: Notify, mail_user: str, owner: str) -> list[Recipient]:
    """Return the different addresses in a job's `--mail-user`, which may be any text."""
    recipients: dict[str, Recipient] = {}
    texts = re.split(r"[,;]", mail_user.strip(",; "))[:_MAX_RECIPIENTS]
    for position, text in enumerate(texts):
        chosen = _chosen_address(config, text.strip())
        if address := chosen or address_of_user(config, owner):
            recipients.setdefault(address, Recipient(position, address, is_substitute=chosen is None))
    return list(recipients.values())


def _chosen_address(config: Notify, text: str) -> str | None:
    if not is_address(text):
        return None
    domain = text.partition("@")[2].lower()
    if not domain:
        return address_of_user(config, text)
    patterns = [*config.allowed_domains, config.domain or ""] if config.allowed_domains else ["*"]
    return text if any(fnmatchcase(domain, pattern.lower()) for pattern in patterns) else None
