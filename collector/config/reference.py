"""The commented example config and the reference page, both from the schema. `make docs` writes them."""

import json
import textwrap
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from collector.config.remotes import Inbox, Publisher, Target
from collector.config.schema import Config
from collector.config.section import Section
from collector.units import Quantity

#: Stand-ins for the entries of the tables whose keys are names.
_ENTRIES = {"targets": Target(to=""), "inboxes": Inbox(path=""), "publishers": Publisher(url="https://search.example")}


class _Key(NamedTuple):
    name: str
    about: str
    #: Both as TOML.
    default: str | None
    examples: list[str]


def _prose(text: str | None) -> str:
    return " ".join((text or "").split())


def _tables() -> Iterator[tuple[str, str, list[_Key]]]:
    """Each table's name, what it is for, and its keys. A table of free keys has one, with no name."""
    top = Config()
    values = {name: getattr(top, name) for name in top.__struct_fields__}
    keys = {key.name: key for key in _keys(top)}
    yield "", _prose(Config.__doc__), [key for name, key in keys.items() if not isinstance(values[name], dict)]
    for name, value in values.items():
        if isinstance(value, Section):
            yield name, _prose(type(value).__doc__), list(_keys(value))
        elif isinstance(value, dict):
            yield name, keys[name].about, [keys[name]._replace(name="")]


def _keys(section: Section) -> Iterator[_Key]:
    for field in msgspec.structs.fields(section):
        value = getattr(section, field.name)
        if not isinstance(value, Section):
            meta = typing.get_args(field.type)[-1]
            default = json.dumps(value.spelt() if isinstance(value, Quantity) else value)
            yield _Key(field.name, meta.description, None if meta.examples else default, meta.examples or [])


def example(settings: Mapping[str, str]) -> str:
    """Every key commented out, but for the `settings`, which are text values by their dotted names."""

    def comment(text: str) -> list[str]:
        return textwrap.wrap(text, 110, initial_indent="# ", subsequent_indent="# ")

    lines = []
    for table, about, keys in _tables():
        lines += ["", f"[{table}]", *comment(about)] if table else comment(about)
        if not table:
            lines += comment("A commented key shows its default, or an example where it has none.")
        for key in keys:
            dotted = f"{table}.{key.name}".lstrip(".")
            if not key.name:
                lines += [f"#{line}" for line in key.examples]
            elif dotted in settings:
                lines += ["", *comment(key.about), f"{key.name} = {json.dumps(settings[dotted], ensure_ascii=False)}"]
            else:
                lines += ["", *comment(key.about), f"#{key.name} = {key.default or key.examples[0]}"]
    return "\n".join(lines) + "\n"


def page() -> str:
    lines = ["# Config", "", "<!-- Generated from collector/config/schema.py by `make docs`. -->"]
    for table, about, keys in _tables():
        lines += ["", f"## [{table}]"] * bool(table) + ["", *textwrap.wrap(about.replace("**", "`**`"), 116), ""]
        if not keys[0].name:
            lines += ["```toml", *keys[0].examples, "```"]
            if table not in _ENTRIES:
                continue
            lines, keys = [*lines, ""], list(_keys(_ENTRIES[table]))
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        for key in keys:
            shown = "".join(f" Example: `{text}`" for text in key.examples)
            default = f"`{key.default}`" if key.default else "none"
            lines.append(f"| `{key.name}` | {default} | {key.about.replace('**', '`**`')}{shown} |")
    return "\n".join(lines) + "\n"


def generated() -> dict[str, str]:
    return {"conf/jobspool.toml": example({"root": "/var/lib/jobspool"}), "docs/config.md": page()}


if __name__ == "__main__":
    for path, text in generated().items():
        Path(path).write_text(text)
