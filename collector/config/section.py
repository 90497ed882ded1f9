"""What every table of the config is made with."""

from msgspec import Meta, Struct


def about(text: str, *example: str) -> Meta:
    """An example is TOML: a value, or for a table of free keys, whole lines."""
    return Meta(description=text, examples=list(example) or None)


class Section(Struct, forbid_unknown_fields=True, frozen=True):
    """A table of the config."""
