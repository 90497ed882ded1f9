"""Converting records into search documents, and building the templates of their indices. No I/O."""

from typing import Any

import msgspec

from collector.publish.mappings import KEYWORD, Json, indexed_type_of
from collector.queue.documents import monit_documents
from spool.reader import StoredRecord
from spool.records.base import Attributes, Envelope, ErrorObject, NodeAttributes
from spool.records.decode import decode, seconds_of
from spool.records.foreign import is_foreign
from spool.records.identity import digest
from spool.records.kinds import ERROR, MODELS
from spool.records.queue import Queue, Work
from spool.records.times import moment

#: The index family of all unknown record types. They share one because anyone who can spool can invent a type.
OTHER = "other"
#: The server's default limit is 10,000, which one poll of a busy Slurm cluster can exceed.
_MAX_NESTED_OBJECTS = 200_000
#: Higher than the priority of Elasticsearch's built-in templates.
_TEMPLATE_PRIORITY = 200


class _ErrorDocument(NodeAttributes):
    """The document of an error record."""

    errors: list[ErrorObject] = []


class _UnknownTypeDocument(NodeAttributes):
    """The document of a record of an unknown type."""

    attributes: dict[str, Any] = {}


class _QueueDocument(Attributes):
    """The fields that a flat queue document has in addition to those of `Work`."""

    agent_url: str = ""
    type: str = ""
    site_name: str = ""


_decode_envelope = msgspec.json.Decoder(Envelope[Attributes]).decode


def family_of(kind: str) -> str:
    """Return the index family of a record type: the middle part of the index name `PREFIX-FAMILY-YYYY.MM`."""
    return kind if kind in MODELS or kind == ERROR else OTHER


def family_of_record(record: StoredRecord) -> str:
    """Return the index family of one record. A foreign record belongs with the unknown types."""
    return OTHER if is_foreign(record.kind, record.line) else family_of(record.kind)


def template(prefix: str, family: str) -> Json:
    """Return the index template of a family. Its `_meta` has a hash by which a change can be detected."""
    models: dict[str, list[type]] = {
        "queue": [_QueueDocument, Work],
        ERROR: [_ErrorDocument],
        OTHER: [_UnknownTypeDocument],
    }
    fields = {"meta": {"properties": dict.fromkeys(("type", "producer", "version"), KEYWORD)}}
    for model in models.get(family) or [MODELS[family]]:
        fields |= indexed_type_of(model).mapping["properties"]
    body = {
        "settings": {"index.mapping.nested_objects.limit": _MAX_NESTED_OBJECTS},
        "mappings": {"dynamic": False, "properties": fields},
    }
    return {
        "index_patterns": [f"{prefix}-{family}-*"],
        "priority": _TEMPLATE_PRIORITY,
        "template": body,
        "_meta": {"jobspool": digest(msgspec.json.encode(body)).hex()},
    }


def sources(record: StoredRecord) -> tuple[str, list[Json]]:
    """Return the month of a record's index as `YYYY.MM`, and the `_source` of each of its documents."""
    envelope, time = _decode_envelope(record.line), moment(seconds_of(record.line))
    meta = {"type": record.kind, "producer": envelope.meta.producer, "version": envelope.meta.version}
    common = {"time": time, "cluster": record.cluster, "meta": meta}
    attributes: Attributes
    family = family_of_record(record)
    if family in MODELS:
        attributes = decode(record.line, MODELS[family])
    elif family == ERROR:
        attributes = _ErrorDocument(time, record.cluster, record.node, envelope.errors or [])
    else:
        extra = msgspec.json.decode(record.line)["data"]["attributes"]
        extra = {key: value for key, value in extra.items() if key not in NodeAttributes.__struct_fields__}
        attributes = _UnknownTypeDocument(time, record.cluster, record.node, extra)
    if isinstance(attributes, Queue):
        documents = monit_documents(attributes)
    else:
        convert = indexed_type_of(type(attributes)).convert
        assert convert is not None
        documents = [convert(attributes)]
    return f"{time:%Y.%m}", [document | common for document in documents]
