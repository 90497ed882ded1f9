"""A record on its way to the archive: its JSON line, and the cluster, type, node and time that it is filed under."""

from collections.abc import Sequence

import msgspec

from spool.records.base import Attributes, Data, Envelope, ErrorObject, KVPair, MetadataObject
from spool.records.kinds import ERROR, KIND_OF_MODEL
from spool.records.times import rfc3339
from spool.version import VERSION

PRODUCER = "jobspool"
_META = MetadataObject(PRODUCER, VERSION)


class Record(msgspec.Struct, gc=False):
    cluster: str
    kind: str
    #: Empty for a record of the whole cluster.
    node: str
    seconds: float
    #: The JSON text, without a newline.
    line: bytes
    #: The IDs of a sample's batch jobs, if they were found during validation.
    jobs: list[int] | None = None


def make_record(attributes: Attributes) -> Record:
    """Return a record with jobspool as its producer. The class of `attributes` determines its type."""
    kind = KIND_OF_MODEL[type(attributes)]
    line = msgspec.json.encode(Envelope(_META, Data(kind, attributes)))
    node = getattr(attributes, "node", "")
    return Record(attributes.cluster, kind, node, attributes.time.timestamp(), line)


def make_error(cluster: str, node: str, seconds: float, detail: str, attrs: Sequence[KVPair] = ()) -> Record:
    """Return an `error` record with jobspool as its producer."""
    error = ErrorObject(time=rfc3339(seconds), detail=detail, cluster=cluster, node=node)
    meta = MetadataObject(PRODUCER, VERSION, attrs=list(attrs))
    return Record(cluster, ERROR, node, int(seconds), msgspec.json.encode(Envelope(meta, errors=[error])))
