"""Parsing an event in HTCondor's XML format.

No XML parser is used, because old logs are not well-formed, and because entities that a log defines must never be
expanded.
"""

import re

from collector.lifecycle.condor.ad import Ad, not_an_event
from collector.lifecycle.syntax import entry_text

#: An attribute with its value, the start of a nested ad, or the end of an ad.
_TOKEN = re.compile(
    r'<a n="([^"]*)">\s*(?:<([sire])>([^<]*+(?:<(?!/[sire]>|a n=")[^<]*+)*+)</\2>|<b v="([tf])"\s*/>|(<c>))|</c>'
)
_REFERENCE = re.compile(r"&(?:(lt|gt|amp|quot|apos)|#([0-9]{1,7})|#x([0-9a-fA-F]{1,6}));")
_ENTITIES = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
#: Inside the XML, text is escaped a second time, as in C. The bytes of a letter such as é are written in octal.
_ESCAPE = re.compile(r"""((?:\\[23][0-7]{2})+)|\\([ntr\\"'])""")
_CONTROL_CHARACTERS = {"n": "\n", "t": "\t", "r": "\r"}
_MAX_DEPTH = 16


def _expand_reference(match: re.Match[str]) -> str:
    """Return the character for a reference such as `&lt;` or `&#233;`. An invalid one stays as it is."""
    entity, decimal, hexadecimal = match.groups()
    if entity:
        return _ENTITIES[entity]
    code = int(decimal) if decimal else int(hexadecimal, 16)
    return chr(code) if 0 < code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else match[0]


def _expand_escape(match: re.Match[str]) -> str:
    octal_bytes, character = match.groups()
    if octal_bytes:
        return entry_text(bytes(int(digits, 8) for digits in octal_bytes.split("\\")[1:]))
    return _CONTROL_CHARACTERS.get(character, character)


def parse_xml(text: str) -> Ad:
    """Return the attributes of one `<c>` element. Raises ValueError."""
    if not text.startswith("<c>"):
        raise not_an_event(text)
    ad: Ad = {}
    enclosing_ads: list[Ad] = []
    for name, value_tag, value, boolean, starts_nested_ad in _TOKEN.findall(text):
        if value_tag == "i":
            ad[name] = int(value)
        elif value_tag == "r":
            ad[name] = float(value)
        elif value_tag:
            value = _REFERENCE.sub(_expand_reference, value) if "&" in value else value
            ad[name] = _ESCAPE.sub(_expand_escape, value) if "\\" in value else value
        elif boolean:
            ad[name] = boolean == "t"
        elif starts_nested_ad:
            if len(enclosing_ads) == _MAX_DEPTH:
                raise ValueError(f"the event is nested deeper than {_MAX_DEPTH} levels")
            enclosing_ads.append(ad)
            ad[name] = {}
            ad = ad[name]
        elif enclosing_ads:
            ad = enclosing_ads.pop()
        else:
            return ad
    raise ValueError("incomplete event: the closing </c> is missing")
