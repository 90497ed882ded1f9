"""The building blocks of the config's schema."""

from msgspec import Meta, Struct


def about(description: str, *examples: str) -> Meta:
    """Return the documentation of a key.

    An example is TOML. It is a value, or a whole line for a table whose keys the user chooses.
    """
    return Meta(description=description, examples=list(examples) or None)


class Section(Struct, forbid_unknown_fields=True, frozen=True):
    """A table of the config. A subclass's docstring is shown to users as the table's description."""
