"""The few edits that a record's bytes may get. Each leaves the other bytes as they are."""

import msgspec

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


def _without(raw: bytes, key: str) -> bytes:
    return msgspec.json.encode({name: value for name, value in _members(raw).items() if name != key})


def _with_cluster(raw: bytes, cluster: str) -> bytes:
    members = _members(raw)
    value = msgspec.json.encode(cluster)
    if "cluster" in members:
        return msgspec.json.encode(members | {"cluster": msgspec.Raw(value)})
    return raw[:-1] + (b"," if members else b"") + b'"cluster":' + value + b"}"


def remove_token(line: bytes) -> bytes:
    meta = bytes(_members(line)["meta"])
    return line.replace(meta, _without(meta, "token"))


def fill_cluster(line: bytes, cluster: str) -> bytes:
    attributes = bytes(_members(_members(line)["data"])["attributes"])
    return line.replace(attributes, _with_cluster(attributes, cluster))


def fill_error_cluster(line: bytes, index: int, cluster: str) -> bytes:
    error = bytes(_elements(_members(line)["errors"])[index])
    return line.replace(error, _with_cluster(error, cluster))
