"""The few edits that intake may make to a record. Each leaves the rest of the record's bytes unchanged."""

import msgspec

_object_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_array_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


def _without(raw: bytes, key: str) -> bytes:
    return msgspec.json.encode({name: value for name, value in _object_members(raw).items() if name != key})


def _with_cluster(raw: bytes, cluster: str) -> bytes:
    members = _object_members(raw)
    value = msgspec.json.encode(cluster)
    if "cluster" in members:
        return msgspec.json.encode(members | {"cluster": msgspec.Raw(value)})
    separator = b"," if members else b""
    return raw.removesuffix(b"}") + separator + b'"cluster":' + value + b"}"


def remove_token(line: bytes) -> bytes:
    """Remove `meta.token`, which is a secret."""
    meta = bytes(_object_members(line)["meta"])
    return line.replace(meta, _without(meta, "token"))


def fill_cluster(line: bytes, cluster: str) -> bytes:
    """Set the cluster in the record's attributes."""
    attributes = bytes(_object_members(_object_members(line)["data"])["attributes"])
    return line.replace(attributes, _with_cluster(attributes, cluster))


def fill_error_cluster(line: bytes, index: int, cluster: str) -> bytes:
    """Set the cluster in `errors[index]`."""
    error = bytes(_array_elements(_object_members(line)["errors"])[index])
    return line.replace(error, _with_cluster(error, cluster))
