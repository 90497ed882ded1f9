"""Reading the config file, with errors that name the key and the cure."""

import difflib
import re
import tomllib
import typing
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from collector.config.remotes import Inbox, Publisher, Target
from collector.config.schema import Config
from collector.config.section import Section
from collector.units import Bytes, Quantity, Seconds, decode_quantity
from spool.errors import UsageError, explain
from spool.records.kinds import ERROR, MODELS
from spool.text import decode_file, is_valid_text, path_text

_NAMED: dict[str, type[Section]] = {"targets": Target, "inboxes": Inbox, "publishers": Publisher}
_MAY_BE_ZERO = frozenset(
    {"queue.interval", "queue.finished", "merge.grace", "slurm.overlap", "agent.ship_interval", "agent.ship_spread"}
)
_WORDS = {
    "int": "a whole number",
    "str": "text in quotes",
    "array": "a list",
    "object": "a table",
    "bool": "true or false",
}


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`."""
    by_end = {choice.rpartition(".")[2]: choice for choice in sorted(choices, reverse=True)}
    close = difflib.get_close_matches(word, list(choices), 1, 0.8) or [
        by_end[end] for end in difflib.get_close_matches(word.rpartition(".")[2], by_end, 1, 0)
    ]
    return f"; the nearest is {close[0]}" if close else ""


def keys(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each key's dotted name and plain type, tables included."""
    for name, kind in typing.get_type_hints(section).items():
        kind = typing.get_args(kind)[0] if type(None) in typing.get_args(kind) else kind
        yield prefix + name, kind
        if isinstance(kind, type) and issubclass(kind, Section):
            yield from keys(kind, f"{prefix}{name}.")


def _known_keys() -> dict[str, Any]:
    kept = {f"prune.keep.{name}": Seconds for name in (*MODELS, ERROR, "rejected", "default")}
    return dict(keys()) | {"prune.keep": Section} | kept


def load(path: Path) -> Config:
    """Raises UsageError."""
    try:
        document = parse_toml(path.read_bytes())
        _check_keys(document, "", _known_keys())
        return msgspec.convert(document, Config, dec_hook=decode_quantity)
    except OSError as error:
        raise UsageError(explain(error)) from None
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        problem = re.sub(r"`(\w+)( \| null)?`", lambda match: _WORDS.get(match[1], match[1]), problem)
        raise UsageError(f"{path}: {place.rstrip('`')}: {problem[0].lower()}{problem[1:]}") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def parse_toml(data: bytes) -> dict[str, Any]:
    """However an editor has saved it. Raises ValueError."""
    text = decode_file(data)
    try:
        document = tomllib.loads(text)
        _check_text(document, "")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        # A no-break space or a curly quote looks like the right character.
        at = re.search(r"at line (\d+), column (\d+)", str(error))
        found = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1] if at else ""
        name = unicodedata.name(found, "").lower() if found else ""
        raise ValueError(f"{error}{name and f': found {found!a}, {name}'}") from None
    return document


def _check_text(value: object, key: str) -> None:
    """Raise ValueError if any text in this value cannot be used as a name or a path."""
    if isinstance(value, dict):
        for name, item in value.items():
            inner_key = f"{key}.{name}".removeprefix(".")
            _check_text(name, inner_key)
            _check_text(item, inner_key)
    elif isinstance(value, list):
        for item in value:
            _check_text(item, key)
    elif isinstance(value, str):
        if "\0" in value:
            raise ValueError(f"{path_text(key)} contains a NUL character")
        if not is_valid_text(value):
            raise ValueError(f"{path_text(key)} is not valid UTF-8: '{path_text(value)}'. Save the file as UTF-8")


def _check_keys(table: dict[str, Any], prefix: str, known: dict[str, Any]) -> None:
    for name, value in table.items():
        key = prefix + name
        if key not in known:
            raise ValueError(f"unknown key {key}{nearest(key, known)}")
        kind = known[key]
        if key in _NAMED and isinstance(value, dict):
            for label, entry in value.items():
                if isinstance(entry, dict):
                    _check_keys(entry, f"{key}.{label}.", dict(keys(_NAMED[key], f"{key}.{label}.")))
        if isinstance(kind, type) and issubclass(kind, Section) and isinstance(value, dict):
            _check_keys(value, f"{key}.", known)
        elif isinstance(kind, type) and issubclass(kind, Quantity):
            try:
                amount: float = kind.parse(value)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
            amount = int(amount) if isinstance(amount, Bytes) else amount
            if key != "agent.offset" and (amount < 0 or (not amount and key not in _MAY_BE_ZERO)):
                raise ValueError(f"{key} is {value!r}, and must be above zero")
