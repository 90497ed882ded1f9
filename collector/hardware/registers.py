"""Decoding hardware registers with register maps. docs/hardware.md describes the format of a map's TOML file."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from collector.config.load import parse_toml
from spool.errors import UsageError, explain
from spool.intake.unpack import CorruptError, unpack_in_memory
from spool.records.hardware import SEVERITIES, Decoded

UNKNOWN = "unknown"
_KINDS = ("mce", "edac", "aer", "xid", "oom", "hwerr")
_BUILT_IN_MAPS = Path(__file__).with_name("maps")
#: A wider field is written as hex text, because many JSON readers round larger integers.
_MAX_INTEGER_BITS = 53

_Scalar = bool | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | str
_Bits = Annotated[int, msgspec.Meta(ge=0, le=63)] | str
#: Names by number. TOML keys are strings, so this module parses keys such as `0x1f` itself.
_Names = dict[str, str]


class _Strict(msgspec.Struct, forbid_unknown_fields=True, dict=True):
    pass


class _BitLayout(NamedTuple):
    """The parsed position of a field in its register, and the names of its values or flags."""

    lowest_bit: int
    width: int
    names: dict[int, str]


class BitField(_Strict):
    """One bit or a range of bits in a register."""

    bits: _Bits
    #: Names for the field's values, or for its single bits: a table, or the name of a table in the map's `values`.
    values: _Names | str | None = None
    flags: _Names | str | None = None
    #: The value that means "not specified".
    null: int | None = None
    #: The conditions under which the field is decoded.
    when: dict[str, _Scalar | list[_Scalar]] = {}

    def prepare(self, tables: Mapping[str, _Names]) -> None:
        """Validate the field and compute its layout. `tables` are the map's `values`. Raises ValueError."""
        match = re.fullmatch(r"([0-9]{1,2})(?:[:-]([0-9]{1,2}))?", str(self.bits))
        ends = [int(end) for end in match.groups() if end] if match else []
        if not ends or max(ends) > 63:
            raise ValueError(f'bits is {self.bits!r}, expected a bit from 0 to 63 or a range such as "15:0"')
        table = self.flags or self.values or {}
        if isinstance(table, str):
            if table not in tables:
                raise ValueError(f"there is no table {table!r} under [values]")
            table = tables[table]
        try:
            names = {_parse_integer(key): name for key, name in table.items()}
        except ValueError:
            raise ValueError("the keys of values and flags must be numbers, such as 16 or 0x10") from None
        # This is not a struct field, so that a map's file cannot set it.
        self.__dict__["_layout"] = _BitLayout(lowest_bit=min(ends), width=max(ends) - min(ends) + 1, names=names)

    @property
    def layout(self) -> _BitLayout:
        layout: _BitLayout = self.__dict__["_layout"]
        return layout

    def read(self, register: int) -> _Scalar | list[str] | None:
        """Return the decoded value of this field in a register."""
        lowest_bit, width, names = self.layout
        value = (register >> lowest_bit) & ((1 << width) - 1)
        if value == self.null:
            return None
        if self.flags:
            set_bits = [bit for bit in range(value.bit_length()) if (value >> bit) & 1]
            return [names.get(bit, f"{UNKNOWN} (bit {bit})") for bit in set_bits]
        if self.values:
            return names.get(value, f"{UNKNOWN} ({value})")
        if width == 1:
            return bool(value)
        return value if width <= _MAX_INTEGER_BITS else hex(value)


class Case(_Strict):
    """Fields that apply only to registers that match a bit pattern or have one of the listed values."""

    #: The lowest bits of the register. `x` matches 0 and 1.
    pattern: Annotated[str, msgspec.Meta(pattern="^[01x _]*$")] = ""
    among: list[int] | None = None
    #: Decoded fields with constant values.
    set: dict[str, _Scalar] = {}
    fields: dict[str, BitField | _Bits] = {}

    @functools.cached_property
    def _mask_and_expected(self) -> tuple[int, int]:
        """Return the bits that the pattern tests, and the value that they must have."""
        digits = re.sub("[ _]", "", self.pattern) or "x"
        mask = int(digits.replace("0", "1").replace("x", "0"), 2)
        return mask, int(digits.replace("x", "0"), 2)

    def matches(self, register: int) -> bool:
        mask, expected = self._mask_and_expected
        return register & mask == expected and (self.among is None or register in self.among)


class RegisterMap(_Strict):
    """The content of one map file: how to decode one register, and for which faults."""

    applies: dict[str, _Scalar | list[_Scalar]]
    register: str
    fields: dict[str, BitField | _Bits] = {}
    values: dict[str, _Names] = {}
    cases: list[Case] = []

    def prepare(self) -> None:
        """Validate the map, and expand short fields such as `valid = 63`. Raises ValueError."""
        for fields in self._field_tables():
            for name, definition in fields.items():
                field = definition if isinstance(definition, BitField) else BitField(definition)
                try:
                    field.prepare(self.values)
                except ValueError as error:
                    raise ValueError(f"field {name}: {error}") from None
                fields[name] = field
        _check_for_mistakes(self)

    def _field_tables(self) -> list[dict[str, BitField | _Bits]]:
        return [self.fields, *(case.fields for case in self.cases)]

    def all_fields(self) -> Iterator[tuple[str, BitField]]:
        """Yield the fields of a prepared map and of all its cases, with their names."""
        for fields in self._field_tables():
            for name, field in fields.items():
                assert isinstance(field, BitField)
                yield name, field

    def decode(self, register: int, facts: Mapping[str, object]) -> Decoded:
        """Decode the map's own fields, and those of the first case that matches."""
        case = next((case for case in self.cases if case.matches(register)), Case())
        decoded: Decoded = dict(case.set)
        for name, field in (*self.fields.items(), *case.fields.items()):
            assert isinstance(field, BitField)
            if not field.when or _conditions_hold(field.when, {**facts, **decoded}):
                decoded[name] = field.read(register)
        return decoded


def _parse_integer(text: str) -> int:
    """Parse a decimal number, which may have leading zeros, or a number with a prefix such as `0x`."""
    return int(text, 10 if text.isdigit() else 0)


def _conditions_hold(conditions: Mapping[str, _Scalar | list[_Scalar]], facts: Mapping[str, object]) -> bool:
    for name, wanted in conditions.items():
        if facts.get(name) not in (wanted if isinstance(wanted, list) else (wanted,)):
            return False
    return True


def _check_for_mistakes(register_map: RegisterMap) -> None:
    """Raise ValueError for mistakes that would otherwise make a map do nothing, with no error message."""
    applies = {name: value if isinstance(value, list) else [value] for name, value in register_map.applies.items()}
    for kind in applies.get("kind", ()):
        if kind not in _KINDS:
            raise ValueError(f"invalid kind {kind!r}. Use one of {', '.join(_KINDS)}")
    for name, values in applies.items():
        for value in values:
            if isinstance(value, str) and re.fullmatch("0x[0-9a-fA-F]+", value):
                raise ValueError(f'{name} must be a number. Remove the quotes from "{value}"')
    if applies.get("kind") == ["hwerr"] and not re.fullmatch("code|Info[0-9]", register_map.register):
        raise ValueError(f"invalid register {register_map.register!r} for kind hwerr. Use code, Info1, Info2 or Info3")
    severities = [case.set.get("severity", UNKNOWN) for case in register_map.cases]
    for name, field in register_map.all_fields():
        if name == "severity":
            severities += field.layout.names.values()
    for severity in severities:
        if severity not in SEVERITIES:
            raise ValueError(f"invalid severity {severity!r}. Use one of {', '.join(SEVERITIES)}")


def load_map(path: Path) -> RegisterMap:
    """Read and validate a map file. Raises UsageError."""
    try:
        data, truncation = unpack_in_memory(path.read_bytes())
        if truncation:
            raise ValueError(truncation)
        register_map = msgspec.convert(parse_toml(data), RegisterMap)
        register_map.prepare()
    except OSError as error:
        raise UsageError(explain(error)) from None
    except (ValueError, msgspec.ValidationError, CorruptError) as error:
        raise UsageError(f"Invalid register map {path}: {error}") from None
    return register_map


class Decoder:
    """Decodes registers with the built-in maps and a site's maps.

    `paths` are the site's map files, or directories of them. A map replaces an earlier one with the same file name.
    """

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        files_by_name: dict[str, Path] = {}
        for path in (_BUILT_IN_MAPS, *paths):
            files = sorted(path.glob("*.toml"), key=lambda file: file.stem) if path.is_dir() else [path]
            files_by_name |= {file.name: file for file in files}
        self._maps = [load_map(file) for file in files_by_name.values()]

        # Failing hardware reports the same value many times, so results are cached. The cache key has only the
        # registers and facts that some map uses.
        fact_names: set[str] = set()
        for register_map in self._maps:
            fact_names.update(register_map.applies)
            for _, field in register_map.all_fields():
                fact_names.update(field.when)
        self._fact_names = sorted(fact_names)
        self._register_names = sorted({register_map.register for register_map in self._maps})
        self._decode_cached = functools.lru_cache(maxsize=1024)(self._decode)

    def decode(self, registers: Mapping[str, int], facts: Mapping[str, Any]) -> Decoded:
        """Decode registers with every map that applies. A map's conditions can use what earlier maps decoded."""
        register_values = tuple(map(registers.get, self._register_names))
        fact_values = tuple(map(facts.get, self._fact_names))
        return dict(self._decode_cached(register_values, fact_values))

    def _decode(self, register_values: tuple[int | None, ...], fact_values: tuple[object, ...]) -> Decoded:
        registers = dict(zip(self._register_names, register_values, strict=True))
        facts = dict(zip(self._fact_names, fact_values, strict=True))
        decoded: Decoded = {}
        for register_map in self._maps:
            if (value := registers[register_map.register]) is None:
                continue
            known = {**facts, **decoded}
            if _conditions_hold(register_map.applies, known):
                decoded |= register_map.decode(value, known)
        return decoded
