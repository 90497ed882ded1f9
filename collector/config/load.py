"""Reading the config file, with errors that name the key and say how to fix it."""

import json
import re
import tomllib
import typing
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from collector.config.schema import Config
from collector.config.section import Section
from collector.suggestions import did_you_mean
from collector.units import Bytes, Quantity, Seconds, decode_quantity
from spool.errors import UsageError, explain
from spool.records.kinds import ERROR, MODELS
from spool.text import decode_file, is_valid_text, path_text

_MAY_BE_NEGATIVE = frozenset({"agent.offset"})
_MAY_BE_ZERO = frozenset(
    {"queue.interval", "queue.finished", "merge.grace", "slurm.overlap", "agent.ship_interval", "agent.ship_spread"}
    | {"notify.jobs.min_wait", "notify.jobs.max_wait", "notify.idle.pause", "notify.admins.pause"}
)
#: msgspec's names for types, and the words that messages use for them.
_TYPE_WORDS = {
    "int": "a whole number",
    "str": "text in quotes",
    "array": "a list",
    "object": "a table",
    "bool": "true or false",
    "bool | int | float | str": "text in quotes, a number, true or false",
}


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Section)


def keys(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the type of each key and table. For an optional key, the type is without None."""
    for name, kind in typing.get_type_hints(section).items():
        kind = typing.get_args(kind)[0] if type(None) in typing.get_args(kind) else kind
        yield prefix + name, kind
        if _is_section(kind):
            yield from keys(kind, f"{prefix}{name}.")


def _known_keys() -> dict[str, Any]:
    retention_keys = {f"prune.keep.{name}": Seconds for name in (*MODELS, ERROR, "rejected", "default")}
    return dict(keys()) | {"prune.keep": Section} | retention_keys


def load(path: Path) -> Config:
    """Read and check a config file. Raises UsageError."""
    try:
        document = parse_toml(path.read_bytes())
        _check_keys(document, "", _known_keys())
        return msgspec.convert(document, Config, dec_hook=decode_quantity)
    except OSError as error:
        raise UsageError(explain(error)) from None
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {_reworded(error)}") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def _reworded(error: msgspec.ValidationError, table: str = "") -> str:
    """Return msgspec's message with the key first, and with plain words for the types. `table` is what it checked."""
    problem, _, path = str(error).partition(" - at `")
    key = (table + path.rpartition("$")[2].rstrip("`")).removeprefix(".")
    if path.startswith("key`"):  # only a `Label` restricts the keys of a table
        return f"{key}: Invalid name of an entry. Use up to 64 letters, digits, - and _, and do not start with - or _"
    problem = re.sub(r"`(\w[\w |]*?)( \| null)?`", lambda match: _TYPE_WORDS.get(match[1], match[1]), problem)
    return f"{key}: {problem}" if key else problem


def parse_toml(data: bytes) -> dict[str, Any]:
    """Parse a TOML file that is in UTF-8, or in UTF-16 with a BOM. Raises ValueError."""
    text = decode_file(data)
    try:
        document = tomllib.loads(text)
        _check_text(document, "")
    except RecursionError:
        raise ValueError("Lists or tables are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(_with_character_name(error, text)) from None
    return document


def _with_character_name(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Add the offending character's name to an error. A no-break space or a curly quote looks correct on screen."""
    position = re.search(r"at line (\d+), column (\d+)", str(error))
    if position is None:
        return str(error)
    line = text.split("\n")[int(position[1]) - 1]
    column = int(position[2])
    character = line[column - 1 : column]
    name = unicodedata.name(character, "").lower() if character else ""
    return f"{error}: found {character!a}, {name}" if name else str(error)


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
    """Raise ValueError for an unknown key, or for an invalid duration, size, choice or named entry."""
    for name, value in table.items():
        key = prefix + name
        if key not in known:
            raise ValueError(f"Unknown key {key}{did_you_mean(key, known)}")
        kind = known[key]
        _check_entries(key, value, kind)
        if _is_section(kind) and isinstance(value, dict):
            _check_keys(value, f"{key}.", known)
        elif isinstance(kind, type) and issubclass(kind, Quantity):
            _check_quantity(key, value, kind)
        else:
            _check_choice(key, value, kind)


def _check_entries(key: str, value: object, kind: Any) -> None:
    """If the value is a table whose entries the user names, check each of them."""
    if typing.get_origin(kind) is dict and isinstance(value, dict):
        _, entry_kind = typing.get_args(kind)
        for name, entry in value.items():
            _check_entry(f"{key}.{name}", entry, entry_kind)


def _check_entry(key: str, entry: object, kind: Any) -> None:
    """Check one named entry. In an error about the whole config, msgspec would leave out the entry's name."""
    _check_entries(key, entry, kind)
    if _is_section(kind) and isinstance(entry, dict):
        _check_keys(entry, f"{key}.", dict(keys(kind, f"{key}.")))
    try:
        msgspec.convert(entry, kind, dec_hook=decode_quantity)
    except msgspec.ValidationError as error:
        raise ValueError(_reworded(error, key)) from None


def _check_choice(key: str, value: object, kind: Any) -> None:
    """Raise ValueError for text that is not one of a key's fixed words. msgspec's error would not list them."""
    parts = [kind, *typing.get_args(kind)]
    choices = [word for part in parts if typing.get_origin(part) is Literal for word in typing.get_args(part)]
    if not choices:
        return
    if bool in parts:
        choices += [True, False]
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, str) and item not in choices:
            valid = ", ".join(map(json.dumps, choices))
            raise ValueError(f"{key}: Invalid value {json.dumps(item)}. Use one of {valid}")


def _check_quantity(key: str, value: object, kind: type[Quantity]) -> None:
    try:
        quantity = kind.parse(value)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
    amount = int(quantity) if isinstance(quantity, Bytes) else quantity
    if key in _MAY_BE_NEGATIVE:
        return
    if key in _MAY_BE_ZERO:
        if amount < 0:
            raise ValueError(f"{key}: Invalid value {value!r}. It must not be negative")
    elif amount <= 0:
        raise ValueError(f"{key}: Invalid value {value!r}. It must be greater than zero")
