"""Splitting a kernel line into its message and the prefix that dmesg, syslog, the journal or another program adds."""

import itertools
import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

from collector.hardware.context import Context
from collector.hardware.locations import location_levels
from collector.hardware.stamps import CLOCK_TIME, ISO_TIME, STAMP, seconds_of_stamp
from collector.hardware.values import COLOUR
from spool.records.names import NODE
from spool.records.times import LAST_SECOND

#: A larger priority in /dev/kmsg has a facility other than the kernel's, so a user program wrote the line.
_MAX_KERNEL_PRIORITY = 7
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_DAY = rf"(?P<month>{_MONTHS}) +(?P<day>\d\d?) (?P<clock>{CLOCK_TIME})"
_UPTIME = r"\[ *(?P<{}>\d{{1,10}}\.\d{{1,9}})(?: *<[ \d.]{{1,20}}>)?\] ?(?:\[ *[TC]\d+\] ?)?"
_KMSG_HEADER = r"(?P<priority>\d{1,4}),\d+,(?P<micro>\d{1,17}),[^;]*;"
_REPEATS = r"message repeated (?P<repeats>\d{1,9}) times: \[ ?"
#: How the messages about faults start.
_MESSAGE_START = (
    r"mce: |(?:\{\d+\})?\[Hardware Error\]|EDAC |NVRM: |HWERR\[|oom-kill:|Tasks? in /|Killed process |"
    r"(?:Memory cgroup o|O)ut of memory|[\w-]{1,64} [0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]: |"
    r"Memory failure: |MCE:? |RAS: |[Ss]oft[ _]offlin|Machine check |Hardware event\. |nvidia-nvswitch\d*: |"
    r"Kernel panic |NMI: |Uhhuh\. |EEH: |Out of Memory|\w[^\s\]]{0,15} invoked oom-killer: |SError Interrupt |"
    r"(?:blk_update_request|print_req_error|end_request): |(?:I/O|critical \w+) error, dev |CMCI storm |"
    r"Uncorrected hardware memory "
)
_KNOWN_PREFIX = re.compile(
    # The host name that pdsh adds, or the file name that grep adds.
    r"(?:(?P<shell>[\w.-]+): (?=[\[<])|(?=[\w-]*+[./])[\w./-]++:(?=\w))??"
    # The priority, as syslog, `dmesg -x` or /dev/kmsg gives it.
    rf"(?:<\d{{1,3}}>(?:1 )?|kern *: ?\w+ *: |{_KMSG_HEADER})?"
    # The time: with a month name, in ISO 8601, in seconds since the epoch, or from `dmesg -H` (which is not used).
    rf"(?:(?:\[?[A-Z][a-z][a-z] )?{_DAY}(?: (?P<year>\d{{4}})\]?)? "
    rf"|(?:[A-Z][a-z][a-z] )?(?P<iso>{ISO_TIME})"
    r"(?: (?P<zone>UTC|[+-]\d\d(?:\d\d)?|[A-Z]{3,5}(?= \S+ kernel:)))? (?:\| )?"
    r"|(?P<epoch>\d{9,11}\.\d+) |\[(?:[A-Z][a-z][a-z] ?\d\d? \d\d:\d\d| *\+[\d.]{1,20})\] )?"
    # The uptime, the host name, the tag `kernel` and syslog's repeat count.
    rf"(?:{_UPTIME.format('uptime')})?(?:(?:(?P<host>[\w.-]+) (?:kern\.\w+ )?)?kernel(?:: ?| - - - ))?"
    rf"(?:{_REPEATS})?(?:{_UPTIME.format('inner')})?"
    rf"(?P<text>(?:{_MESSAGE_START}).*)",
    re.ASCII,
)

# The parts that are looked for in any other prefix.
_MESSAGE = re.compile(rf"(?=[\w{{\[])(?<![\w-])(?:{_MESSAGE_START})", re.ASCII)
#: What only the kernel's lines have: its tag, its uptime, the header of /dev/kmsg, or the time of `dmesg -T` or `-H`.
_KERNEL_SIGN = re.compile(
    r"(?=[kvm\[\d])(?:"  # the first characters of the forms below, which makes the search faster
    rf"(?<![\w/.-])(?P<tag>(?:kernel|vmunix)(?:\[\d*\])?(?::|(?: -)+ |[\]|,\t]))|{_UPTIME.format('uptime')}"
    rf"|(?<![\d,]){_KMSG_HEADER}|{_REPEATS}|\[[^\[\]]{{0,30}}\d\d:\d\d[^\[\]]{{0,30}}\]|\[ *\+[\d.]{{1,20}}\])",
    re.ASCII,
)
_MAX_SIGNS = 8
#: A syslog tag, such as `sshd[12]: `.
_TAG = re.compile(r"(?<= )(?!kern|err|warn|crit|info|notice|alert|emerg)[A-Za-z][\w./@()-]*(?:\[\d+\])?: ", re.ASCII)
#: A name with a colon that is the first word after a time is that of a host or a driver, and not a tag.
_NAME_AFTER_TIME = re.compile(r"(?:^|(?<=\d\d:\d\d)\S*) *[\w.-]+: ", re.ASCII)
_RFC_5424_TAG = re.compile(r"<\d+>1 \S+ \S+ (?!kernel )")
#: What syslog writes before the tag. If a message follows at once, its first word is the tag.
_SYSLOG_HEADER = re.compile(rf"(?:\S+ +\d\d? {CLOCK_TIME}|\d{{4}}-\d\d-\d\dT\S+) (?P<host>[\w.-]+) ", re.ASCII)
_SHELL_HOST = re.compile(r"(?!kernel:)([\w.-]+): ", re.ASCII)
_HOST_BEFORE_TAG = re.compile(
    r"(?<![^\s|,\]])(?!kern\.)([A-Za-z][\w.-]*|[\d.]{7,15})(?: kern\.\w+)?[\s|,\[]+$", re.ASCII
)
_HOST_AFTER_TIME = re.compile(r"\]? +([A-Za-z][\w.-]*):? *$", re.ASCII)
_ANY_CLOCK = re.compile(r"(?<![\w:])\d\d:\d\d:\d\d(?![\w:])")


class KernelLine(NamedTuple):
    """A log line, split into its prefix and its message. State files store the fields in this order."""

    raw: str
    #: The message, without the prefix.
    text: str
    host: str
    #: Seconds since the epoch.
    time: float | None
    #: Seconds since boot.
    uptime: float | None
    offset: int
    repeats: int = 1

    @property
    def grouping_seconds(self) -> float | None:
        """Return the time that decides which lines belong to one fault: the uptime, if the line has one."""
        return self.time if self.uptime is None else self.uptime


class _JournalEntry(msgspec.Struct):
    """A line of `journalctl -o json`."""

    message: str = msgspec.field(name="MESSAGE")
    tag: str = msgspec.field(default="", name="SYSLOG_IDENTIFIER")
    host: str = msgspec.field(default="", name="_HOSTNAME")
    microseconds: int = msgspec.field(default=0, name="__REALTIME_TIMESTAMP")


def parse_line(raw: str, offset: int, context: Context) -> KernelLine | None:
    """Split a line into its prefix and its message. Return None if its prefix shows that it is not the kernel's.

    The prefix is checked because other programs quote the kernel's messages, and any user can make syslog write one.
    """
    raw = raw.strip("\ufeff\0 \t\r")
    plain = COLOUR.sub("", raw) if "\x1b" in raw else raw
    if match := _KNOWN_PREFIX.match(plain):
        return _with_known_prefix(raw, match, offset, context)
    if plain.startswith(('{"', '{ "')):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return _from_journal_entry(msgspec.json.decode(plain, type=_JournalEntry, strict=False), offset)
    return _with_other_prefix(raw, plain, offset, context)


def quoted_message(raw: str) -> str | None:
    """Return the part of a line that starts like a kernel message about a fault, whatever comes before it."""
    start = _MESSAGE.search(raw)
    return raw[start.start() :].rstrip() if start else None


def _node_name(host: str | None) -> str:
    return host if host and NODE.fullmatch(host) else ""


def _with_known_prefix(raw: str, match: re.Match[str], offset: int, context: Context) -> KernelLine | None:
    if int(match["priority"] or 0) > _MAX_KERNEL_PRIORITY:
        return None
    host = match["host"]
    if not host and match["shell"] != "kernel":
        host = match["shell"]
    text, repeats = match["text"], 1
    if match["repeats"]:
        text, repeats = text.removesuffix("]"), int(match["repeats"])
    uptime = _uptime_seconds(match["uptime"] or match["inner"], match["micro"])
    return KernelLine(raw, text, _node_name(host), seconds_of_stamp(match, context), uptime, offset, repeats)


def _uptime_seconds(seconds: str | None, microseconds: str | None) -> float | None:
    if seconds:
        return float(seconds)
    return int(microseconds) / 1e6 if microseconds else None


def _from_journal_entry(entry: _JournalEntry, offset: int) -> KernelLine | None:
    """Convert a JSON entry. Its `raw` is made from the fields, because their order differs between two exports."""
    if entry.tag != "kernel":
        return None
    time = entry.microseconds / 1e6 if 0 < entry.microseconds < LAST_SECOND * 1e6 else None
    text = entry.message.replace("\n", " ")
    raw = f"{time or 0:.6f} {entry.host} kernel: {text}"
    return KernelLine(raw, text, _node_name(entry.host), time, uptime=None, offset=offset)


def _with_other_prefix(raw: str, plain: str, offset: int, context: Context) -> KernelLine | None:
    """Split a line whose prefix has no known format, or whose message has no known start."""
    message = _MESSAGE.search(plain)
    message_start = message.start() if message else len(plain)
    signs = _kernel_signs(plain, message_start)
    if signs:
        header = plain[: signs[0].start()]
        text_start = signs[-1].end()
        if message and not _has_tag(plain[text_start:message_start]):
            text_start = message_start
    elif message:
        header, text_start = plain[:message_start], message_start
    else:
        return _with_time_only(raw, plain, offset, context)
    if _is_from_other_program(header, signs, plain[text_start:]):
        return None

    prefix, text = plain[:text_start], plain[text_start:].lstrip()
    found = {name: value for sign in signs for name, value in sign.groupdict().items() if value}
    if "repeats" in found:
        text = text.removesuffix("]")
    stamp = STAMP.search(prefix)
    return KernelLine(
        raw,
        text,
        host=_node_name(_host_in(prefix, signs, stamp)),
        time=seconds_of_stamp(stamp, context) if stamp else None,
        uptime=_uptime_seconds(found.get("uptime"), found.get("micro")),
        offset=offset,
        repeats=int(found.get("repeats", 1)),
    )


def _has_tag(text: str) -> bool:
    """Return whether a part of a prefix has the tag of a program."""
    return ": " in text and _TAG.search(" " + _NAME_AFTER_TIME.sub(" ", text, count=1)) is not None


def _kernel_signs(plain: str, end: int) -> list[re.Match[str]]:
    """Return the signs of a kernel line in its prefix. The prefix cannot go on after a tag that follows a sign."""
    signs: list[re.Match[str]] = []
    for sign in itertools.islice(_KERNEL_SIGN.finditer(plain, 0, end), _MAX_SIGNS):
        if signs and _has_tag(plain[signs[-1].end() : sign.start()]):
            break
        signs.append(sign)
    return signs


def _with_time_only(raw: str, plain: str, offset: int, context: Context) -> KernelLine | None:
    """Split a line that has no sign of the kernel, as `dmesg -t` and `dmesg --time-format iso` print it."""
    stamp = STAMP.match(plain)
    if stamp and "," in (stamp["iso"] or ""):  # syslog writes a decimal point, and dmesg a comma
        return KernelLine(raw, plain[stamp.end() :].lstrip(), "", seconds_of_stamp(stamp, context), None, offset)
    if stamp or _ANY_CLOCK.search(plain):
        return None
    return KernelLine(raw, plain, "", time=None, uptime=None, offset=offset)


def _is_from_other_program(header: str, signs: list[re.Match[str]], text: str) -> bool:
    """Return whether the start of a line names a program other than the kernel."""
    if _has_tag(header) or _RFC_5424_TAG.match(header + "".join(sign[0] for sign in signs)):
        return True
    if signs:
        return any(int(sign["priority"] or 0) > _MAX_KERNEL_PRIORITY for sign in signs)
    syslog = _SYSLOG_HEADER.fullmatch(header)
    # Cray's console logs look like syslog without a tag, and have a cname or an xname as the host.
    return syslog is not None and not location_levels(syslog["host"]) and _TAG.match(f" {text}", 1) is not None


def _host_in(prefix: str, signs: list[re.Match[str]], stamp: re.Match[str] | None) -> str | None:
    """Return the word before the tag `kernel`, or else the name that pdsh adds, or else the word after the time."""
    stamp_end = stamp.end() if stamp else 0
    for sign in signs:
        if sign["tag"] and (host := _HOST_BEFORE_TAG.search(prefix[stamp_end : sign.start()])):
            return host[1]
    if host := _SHELL_HOST.match(prefix):
        return host[1]
    end = next((sign.start() for sign in signs if sign.start() >= stamp_end), len(prefix))
    if stamp and (host := _HOST_AFTER_TIME.match(prefix, stamp_end, end)):
        return host[1]
    return None
