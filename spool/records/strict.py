"""A fast, strict decoder for records that need no further validation.

It forbids unknown fields. So a record that it accepts is valid UTF-8 throughout, is nested no deeper than the models,
and has no token. Any other record fails here, and the `check` module validates it more slowly.
"""

import functools
import operator
import types
import typing
from typing import Annotated, Any

import msgspec

from spool.records.base import MetadataObject, Uint
from spool.records.kinds import ALIASES, MODELS

# msgspec's bounds end at 2**63 - 1, so larger unsigned numbers are left to the slow validation.
_BOUNDED = {
    Uint: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)],
    int: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
}


def _struct(name: str, fields: list[Any], **options: Any) -> Any:
    return msgspec.defstruct(name, fields, forbid_unknown_fields=True, kw_only=True, gc=False, **options)


@functools.cache
def _strict_type(annotation: Any) -> Any:
    """Return a copy of a type in which integers are bounded and unknown fields are forbidden."""
    if annotation in _BOUNDED:
        return _BOUNDED[annotation]
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (list, dict):
        return origin[tuple(map(_strict_type, arguments))]
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, map(_strict_type, arguments))
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        fields = [
            (field.name, _strict_type(field.type)) if field.required else (field.name, _strict_type(field.type), None)
            for field in msgspec.structs.fields(annotation)
            if (annotation, field.name) != (MetadataObject, "token")
        ]
        return _struct(annotation.__name__, fields)
    return annotation


@functools.cache
def strict_decoder() -> msgspec.json.Decoder[Any]:
    """Return a decoder whose results have `data.kind` and `data.attributes`."""
    kind_of_tag = {kind: kind for kind in MODELS} | ALIASES
    choices = [
        _struct(
            "Data", [("attributes", _strict_type(MODELS[kind]))], tag=tag, tag_field="type", namespace={"kind": kind}
        )
        for tag, kind in kind_of_tag.items()
    ]
    data = functools.reduce(operator.or_, choices)
    return msgspec.json.Decoder(_struct("Envelope", [("meta", _strict_type(MetadataObject)), ("data", data)]))
