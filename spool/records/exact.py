"""A decoder that accepts only what needs no second look.

It knows every field, so what passes has valid UTF-8 throughout, is no deeper than the types, and holds no
token. Anything else fails here and is looked at closely by `check`.
"""

import functools
import operator
import types
import typing
from typing import Annotated, Any

import msgspec

from spool.records.base import MetadataObject, Uint
from spool.records.kinds import ALIASES, MODELS

# msgspec's bounds end at 2**63 - 1; the upper half of uint64 takes the close look.
_BOUNDED = {
    Uint: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)],
    int: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
}


def _struct(name: str, fields: list[Any], **options: Any) -> Any:
    return msgspec.defstruct(name, fields, forbid_unknown_fields=True, kw_only=True, gc=False, **options)


@functools.cache
def _exact(kind: Any) -> Any:
    if kind in _BOUNDED:
        return _BOUNDED[kind]
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (list, dict):
        return origin[tuple(map(_exact, arguments))]
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, map(_exact, arguments))
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        fields = [
            (field.name, _exact(field.type)) if field.required else (field.name, _exact(field.type), None)
            for field in msgspec.structs.fields(kind)
            if (kind, field.name) != (MetadataObject, "token")
        ]
        return _struct(kind.__name__, fields)
    return kind


@functools.cache
def exact_decoder() -> msgspec.json.Decoder[Any]:
    """Decodes to an object with `data.kind` and `data.attributes`."""
    choices = [
        _struct("Data", [("attributes", _exact(MODELS[kind]))], tag=tag, tag_field="type", namespace={"kind": kind})
        for tag, kind in ({kind: kind for kind in MODELS} | ALIASES).items()
    ]
    data = functools.reduce(operator.or_, choices)
    return msgspec.json.Decoder(_struct("Envelope", [("meta", _exact(MetadataObject)), ("data", data)]))
