"""Generating the example config and the reference page from the schema. `make docs` writes both files."""

import json
import textwrap
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from collector.config.remotes import Inbox, Publisher, Target
from collector.config.reporting import StatedCapacity
from collector.config.schema import Config
from collector.config.section import Section
from collector.units import Quantity

#: A placeholder entry for each table of named entries. The entries' keys and defaults are read from it.
_PLACEHOLDER_ENTRIES = {
    "capacity": StatedCapacity(cores=0),
    "targets": Target(to=""),
    "inboxes": Inbox(path=""),
    "publishers": Publisher(url="https://search.example"),
}


class _Key(NamedTuple):
    name: str
    description: str
    #: The default and the examples are TOML. A key has one or the other.
    default: str | None
    examples: list[str]


class _Table(NamedTuple):
    #: Empty for the top level.
    name: str
    description: str
    keys: list[_Key]
    #: For a table whose keys the user chooses. Such a table has no `keys`.
    example_lines: list[str]


def _description_of(section: Section) -> str:
    return " ".join((type(section).__doc__ or "").split())


def _tables() -> Iterator[_Table]:
    """Yield the top level of the config, and then each of its tables."""
    config = Config()
    values = {name: getattr(config, name) for name in config.__struct_fields__}
    keys = {key.name: key for key in _keys(config)}
    top_keys = [key for name, key in keys.items() if not isinstance(values[name], dict)]
    yield _Table("", _description_of(config), top_keys, example_lines=[])
    for name, value in values.items():
        if isinstance(value, Section):
            yield from _section_tables(name, value)
        elif isinstance(value, dict):
            yield _Table(name, keys[name].description, keys=[], example_lines=keys[name].examples)


def _section_tables(name: str, section: Section) -> Iterator[_Table]:
    """Yield a table, and then the tables inside it."""
    yield _Table(name, _description_of(section), list(_keys(section)), example_lines=[])
    for field in section.__struct_fields__:
        if isinstance(inner := getattr(section, field), Section):
            yield from _section_tables(f"{name}.{field}", inner)


def _keys(section: Section) -> Iterator[_Key]:
    for field in msgspec.structs.fields(section):
        value = getattr(section, field.name)
        if not isinstance(value, Section):
            meta = typing.get_args(field.type)[-1]
            default = json.dumps(value.to_text() if isinstance(value, Quantity) else value)
            yield _Key(field.name, meta.description, None if meta.examples else default, meta.examples or [])


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 110, initial_indent="# ", subsequent_indent="# ")


def example(settings: Mapping[str, str]) -> str:
    """Return a config in which every key is commented out, except `settings`: text values by their dotted names."""
    lines = []
    for table in _tables():
        if table.name:
            lines += ["", f"[{table.name}]", *_comment(table.description)]
        else:
            lines += _comment(table.description)
            lines += _comment(
                "A key that is commented out shows its default value, or an example if it has no default."
            )
        lines += [f"#{line}" for line in table.example_lines]
        for key in table.keys:
            lines += ["", *_comment(key.description)]
            dotted_name = f"{table.name}.{key.name}".lstrip(".")
            if dotted_name in settings:
                lines.append(f"{key.name} = {json.dumps(settings[dotted_name], ensure_ascii=False)}")
            else:
                lines.append(f"#{key.name} = {key.default or key.examples[0]}")
    return "\n".join(lines) + "\n"


def page() -> str:
    """Return the reference page, in Markdown."""
    lines = ["# Config", "", "<!-- Generated from collector/config/schema.py by `make docs`. -->"]
    for table in _tables():
        if table.name:
            lines += ["", f"## [{table.name}]"]
        lines += ["", *textwrap.wrap(table.description, 116)]
        if table.example_lines:
            lines += ["", "```toml", *table.example_lines, "```"]
        placeholder = _PLACEHOLDER_ENTRIES.get(table.name)
        if keys := list(_keys(placeholder)) if placeholder else table.keys:
            lines += ["", "| Key | Default | Meaning |", "|---|---|---|", *map(_page_row, keys)]
    return "\n".join(lines) + "\n"


def _page_row(key: _Key) -> str:
    default = f"`{key.default}`" if key.default else "none"
    examples = "".join(f" Example: `{text}`" for text in key.examples)
    return f"| `{key.name}` | {default} | {key.description}{examples} |"


def generated() -> dict[str, str]:
    """Return the text of each generated file, by its path in the repository."""
    return {"conf/jobspool.toml": example({"root": "/var/lib/jobspool"}), "docs/config.md": page()}


if __name__ == "__main__":
    for path, text in generated().items():
        Path(path).write_text(text)
