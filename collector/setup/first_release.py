"""Recognising the unedited files of release 0.1.0, whose `setup` recorded no checksums."""

import hashlib
import re

from collector.config.site import Site
from collector.setup.files import quote_for_unit, written_directories

#: The SHA-256 of each file, after the site's values have been removed from it.
_CHECKSUMS = {
    "jobspool-agent.service": "62591783192e613e3cb314240b85f09c569f9a171989d31e59142e68c3eab8cc",
    "jobspool-collect.service": "2088c169997425f3ff11c54c8a7a5efc43a40132f9ddecf176a22da0ebc9a17b",
    "jobspool-collect.timer": "dc0f5bd16096c40a6b42f2ce1f52336d00165a8b9106b45b15347ec67747694f",
    "jobspool-hook": "0df45d7d2403f349e0e9bf5b35cdfbaac0562b6f374271906648c1a3bd72b52a",
    "jobspool-rules.yml": "77415802741d497e98c0e96f8e36ea43d9019cec2cdc500bf4101dedc620fc3b",
    "jobspool-serve.service": "4105a7942b4b9741dfc9aac9a195c5475db0f335081e570a908af83d651eb835",
    "jobspool-shards.sbatch": "d1d46bdc13a828d5ca5cf10926dd7b226359b0f6831c4f506c975bd9e0d30338",
    "jobspool-ship.service": "a4c5fd43a65636d3ff43510a5b834c8394dc7e7e20f56c5bc244d97ffc38eb11",
    "jobspool-ship.timer": "cd39b106967a454fb139e374f48c602ad0c31543cebc9daa1dad23ca8d6b0fee",
}
#: The settings that hold a site's values, and that `setup` still writes as release 0.1.0 did.
_SITE_SETTINGS = ("outbox", "cluster", "ExecStart", "Environment", "User", "CapabilityBoundingSet")


def is_from_first_release(site: Site, name: str, installed_text: str, new_text: str) -> bool:
    """Return whether a file is what release 0.1.0 would write for this site.

    Only the expected values are removed before the checksum is compared. So a changed value counts as an edit.
    """
    new_lines = new_text.split("\n")
    lines = []
    for line in installed_text.split("\n"):
        key = line.partition("=")[0]
        is_expected = (key in _SITE_SETTINGS and line in new_lines) or _is_expected_read_write_paths(site, line)
        lines.append(f"{key}=<site>" if is_expected else line)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest() == _CHECKSUMS.get(name)


def _is_expected_read_write_paths(site: Site, line: str) -> bool:
    """Return whether this is the release's `ReadWritePaths`. It lacks directories that were configured afterwards."""
    root, *others = (re.escape(quote_for_unit(f"-{path}")) for path in written_directories(site))
    optional_others = "".join(f"( {path})?" for path in others)
    return re.fullmatch(f"ReadWritePaths={root}{optional_others} -/tmp", line) is not None
