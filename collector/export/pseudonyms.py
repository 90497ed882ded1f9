"""Pseudonymising records by the rules: names are replaced with keyed hashes, and free text is removed."""

import hmac
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

from collector.export.pseudonym_rules import (
    COMMON_RULES,
    ERROR_RULES,
    META_RULES,
    RECORD_RULES,
    Json,
    Rule,
    Rules,
    unchanged,
)
from spool.errors import UsageError, explain
from spool.records.decode import SONARS_CONVENTIONS
from spool.records.kinds import ALIASES

_MIN_KEY_BYTES = 32
_CONVENTIONS = msgspec.to_builtins(SONARS_CONVENTIONS)


class Pseudonyms:
    def __init__(self, key: bytes) -> None:
        self._key = key

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            key = path.read_bytes()
        except OSError as error:
            raise UsageError(explain(error)) from None
        if len(key) < _MIN_KEY_BYTES:
            raise UsageError(
                f"{path} is too short for a pseudonym key, which needs at least {_MIN_KEY_BYTES} bytes. "
                "Create one with: head -c 32 /dev/urandom >FILE"
            )
        return cls(key)

    def digest(self, namespace: str, text: str) -> str:
        """Return a keyed hash. Equal texts get different hashes in different namespaces."""
        return hmac.digest(self._key, f"{namespace}\0{text}".encode(), "sha256").hex()

    def apply(self, envelope: Json) -> Json | None:
        """Return the pseudonymised record, or None if there are no rules for its type."""
        meta, data = self.apply_rules(envelope["meta"], META_RULES), envelope.get("data")
        if _CONVENTIONS in envelope["meta"].get("attrs", []):  # without this attribute, some numbers would be misread
            meta["attrs"] = [_CONVENTIONS]
        if not data:
            return {"meta": meta, "errors": [self.apply_rules(error, ERROR_RULES) for error in envelope["errors"]]}
        rules = RECORD_RULES.get(ALIASES.get(data["type"], data["type"]))
        if rules is None:
            return None
        attributes = self.apply_rules(data["attributes"], {**COMMON_RULES, **rules})
        return {"meta": meta, "data": {"type": data["type"], "attributes": attributes}}

    def apply_rules(self, parent: Json, rules: Rules) -> Json:
        """Apply the rules to the fields of a JSON object, and drop the fields that have no rule."""
        kept: Json = {}
        for name, value in parent.items():
            if (rule := rules.get(name)) is None:
                continue
            if value is None:
                kept[name] = None
            elif (new := self._value(value, rule, parent)) is not None:
                kept[name] = new
        return kept

    def _value(self, value: Any, rule: Rule | Rules, parent: Json) -> Any:
        if isinstance(value, list) and rule is not unchanged:
            return [new for item in value if (new := self._value(item, rule, parent)) is not None]
        return self.apply_rules(value, rule) if isinstance(rule, Mapping) else rule(self, value, parent)
