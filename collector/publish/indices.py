"""Which index a record goes to, as which documents, and that index's template. Pure."""

from typing import Any

import msgspec

from collector.publish.shapes import KEYWORD, Json, shape_of
from collector.queue.documents import monit_documents
from spool.reader import Stored
from spool.records.base import Attributes, Envelope, ErrorObject, NodeAttributes
from spool.records.decode import decode, seconds_of
from spool.records.identity import digest
from spool.records.kinds import ERROR, MODELS
from spool.records.queue import Queue, Work
from spool.records.times import moment

#: Unknown types share an index, since anyone who can spool a record can make one up.
OTHER = "other"
#: The server's own limit is 10,000, which one busy poll of Slurm can pass.
_MOST_NESTED = 200_000
#: Above that of Elasticsearch's built-in templates.
_PRIORITY = 200


class _Errors(NodeAttributes):
    errors: list[ErrorObject] = []


class _Other(NodeAttributes):
    attributes: dict[str, Any] = {}


class _Flat(Attributes):
    """What a flat queue document has beside the fields of `Work`."""

    agent_url: str = ""
    type: str = ""
    site_name: str = ""


_envelope = msgspec.json.Decoder(Envelope[Attributes]).decode


def family_of(kind: str) -> str:
    return kind if kind in MODELS or kind == ERROR else OTHER


def template(prefix: str, family: str) -> Json:
    models: dict[str, list[type]] = {"queue": [_Flat, Work], ERROR: [_Errors], OTHER: [_Other]}
    fields = {"meta": {"properties": dict.fromkeys(("type", "producer", "version"), KEYWORD)}}
    for model in models.get(family) or [MODELS[family]]:
        fields |= shape_of(model).mapping["properties"]
    body = {
        "settings": {"index.mapping.nested_objects.limit": _MOST_NESTED},
        "mappings": {"dynamic": False, "properties": fields},
    }
    return {
        "index_patterns": [f"{prefix}-{family}-*"],
        "priority": _PRIORITY,
        "template": body,
        "_meta": {"jobspool": digest(msgspec.json.encode(body)).hex()},
    }


def sources(record: Stored) -> tuple[str, list[Json]]:
    """The record's month, and its documents."""
    envelope, time = _envelope(record.line), moment(seconds_of(record.line))
    meta = {"type": record.kind, "producer": envelope.meta.producer, "version": envelope.meta.version}
    common = {"time": time, "cluster": record.cluster, "meta": meta}
    attributes: Attributes
    if record.kind in MODELS:
        attributes = decode(record.line, MODELS[record.kind])
    elif record.kind == ERROR:
        attributes = _Errors(time, record.cluster, record.node, envelope.errors or [])
    else:
        free = msgspec.json.decode(record.line)["data"]["attributes"]
        free = {key: value for key, value in free.items() if key not in NodeAttributes.__struct_fields__}
        attributes = _Other(time, record.cluster, record.node, free)
    fit = shape_of(type(attributes)).fit
    assert fit is not None
    found = monit_documents(attributes) if isinstance(attributes, Queue) else [fit(attributes)]
    return f"{time:%Y.%m}", [document | common for document in found]
