"""Events in HTCondor's XML. No XML parser is used: old logs are not well-formed, and no entity may be expanded."""

import re

from collector.lifecycle.condor.ad import Ad
from collector.lifecycle.syntax import entry_text

_TOKEN = re.compile(
    r'<a n="([^"]*)">\s*(?:<([sire])>([^<]*+(?:<(?!/[sire]>|a n=")[^<]*+)*+)</\2>|<b v="([tf])"\s*/>|(<c>))|</c>'
)
_REFERENCE = re.compile(r"&(?:(lt|gt|amp|quot|apos)|#([0-9]{1,7})|#x([0-9a-fA-F]{1,6}));")
_ENTITIES = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
# Inside the XML, text is escaped again as in C, with the bytes of a letter such as é in octal.
_ESCAPE = re.compile(r"""((?:\\[23][0-7]{2})+)|\\([ntr\\"'])""")
_MOST_DEPTH = 16


def _character(match: re.Match[str]) -> str:
    if match[1]:
        return _ENTITIES[match[1]]
    code = int(match[2]) if match[2] else int(match[3], 16)
    return chr(code) if 0 < code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else match[0]


def _unescaped(match: re.Match[str]) -> str:
    if match[1]:
        return entry_text(bytes(int(digits, 8) for digits in match[1].split("\\")[1:]))
    return {"n": "\n", "t": "\t", "r": "\r"}.get(match[2], match[2])


def parse_xml(text: str) -> Ad:
    """Raises ValueError."""
    if not text.startswith("<c>"):
        raise ValueError(f"{text[:40]!r} starts no event")
    ad: Ad = {}
    outer: list[Ad] = []
    for name, kind, value, truth, nested in _TOKEN.findall(text):
        if kind == "i":
            ad[name] = int(value)
        elif kind == "r":
            ad[name] = float(value)
        elif kind:
            value = _REFERENCE.sub(_character, value) if "&" in value else value
            ad[name] = _ESCAPE.sub(_unescaped, value) if "\\" in value else value
        elif truth:
            ad[name] = truth == "t"
        elif nested:
            if len(outer) == _MOST_DEPTH:
                raise ValueError(f"the event is nested deeper than {_MOST_DEPTH} levels")
            outer.append(ad)
            outer[-1][name] = ad = {}
        elif outer:
            ad = outer.pop()
        else:
            return ad
    raise ValueError("the event is cut short: it has no closing </c>")
