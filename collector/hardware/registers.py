"""Decoding registers by maps, which are data. docs/hardware.md describes their files."""

import functools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from collector.config.load import parse_toml
from spool.errors import UsageError, explain
from spool.intake.unpack import CorruptError, whole_content
from spool.records.hardware import SEVERITIES, Decoded

UNKNOWN = "unknown"
_KINDS = ("mce", "edac", "aer", "xid", "oom", "hwerr")
_SHIPPED = Path(__file__).with_name("maps")

_Plain = bool | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | str
_Bits = Annotated[int, msgspec.Meta(ge=0, le=63)] | str
#: Names by number. TOML's keys are text, so `0x1f` is read here.
_Names = dict[str, str]


class _Strict(msgspec.Struct, forbid_unknown_fields=True, dict=True):
    pass


class Field(_Strict):
    bits: _Bits
    #: A table, or the name of one of the map's.
    values: _Names | str | None = None
    flags: _Names | str | None = None
    null: int | None = None
    when: dict[str, _Plain | list[_Plain]] = {}

    def prepare(self, tables: Mapping[str, _Names]) -> None:
        """Raises ValueError."""
        ends = re.fullmatch(r"([0-9]{1,2})(?:[:-]([0-9]{1,2}))?", str(self.bits))
        if ends is None or max(span := [int(end) for end in ends.groups() if end]) > 63:
            raise ValueError(f'bits is {self.bits!r}, expected a bit up to 63 or a range like "15:0"')
        table = self.flags or self.values or {}
        if isinstance(table, str) and table not in tables:
            raise ValueError(f"[values] has no table {table!r}")
        try:
            names = {_number(key): name for key, name in (tables[table] if isinstance(table, str) else table).items()}
        except ValueError:
            raise ValueError("its names must have numbers as their keys") from None
        self.__dict__["prepared"] = min(span), max(span) - min(span) + 1, names

    def read(self, register: int) -> _Plain | list[str] | None:
        low, width, names = self.__dict__["prepared"]
        value: int = register >> low & ((1 << width) - 1)
        if value == self.null:
            return None
        if self.flags:
            return [names.get(n, f"{UNKNOWN} (bit {n})") for n in range(value.bit_length()) if value >> n & 1]
        if self.values:
            return str(names.get(value, f"{UNKNOWN} ({value})"))
        return bool(value) if width == 1 else value if width <= 53 else hex(value)  # JSON's readers round more


class Case(_Strict):
    pattern: Annotated[str, msgspec.Meta(pattern="^[01x _]*$")] = ""
    among: list[int] | None = None
    set: dict[str, _Plain] = {}
    fields: dict[str, Field | _Bits] = {}

    @functools.cached_property
    def _masks(self) -> tuple[int, int]:
        digits = "0" + re.sub("[ _]", "", self.pattern)
        return int("0" + re.sub("[01]", "1", digits[1:]).replace("x", "0"), 2), int(digits.replace("x", "0"), 2)

    def fits(self, register: int) -> bool:
        return register & self._masks[0] == self._masks[1] and (self.among is None or register in self.among)


class RegisterMap(_Strict):
    applies: dict[str, _Plain | list[_Plain]]
    register: str
    fields: dict[str, Field | _Bits] = {}
    values: dict[str, _Names] = {}
    cases: list[Case] = []

    def decode(self, register: int, known: Mapping[str, object]) -> Decoded:
        """Its own fields, and those of the first case that fits."""
        case = next((case for case in self.cases if case.fits(register)), Case())
        found: Decoded = dict(case.set)
        for name, field in (*self.fields.items(), *case.fields.items()):
            assert isinstance(field, Field)
            if not field.when or _holds(field.when, {**known, **found}):
                found[name] = field.read(register)
        return found


def _number(text: str) -> int:
    return int(text, 10 if text.isdigit() else 0)


def _holds(conditions: Mapping[str, _Plain | list[_Plain]], known: Mapping[str, object]) -> bool:
    for name, wanted in conditions.items():
        if known.get(name) not in (wanted if isinstance(wanted, list) else (wanted,)):
            return False
    return True


def _check_words(chart: RegisterMap) -> None:
    """Slips that would otherwise only make a map do nothing. Raises ValueError."""
    wanted = {name: value if isinstance(value, list) else [value] for name, value in chart.applies.items()}
    if not set(wanted.get("kind", ())) <= set(_KINDS):
        raise ValueError(f"kind must be one of {', '.join(_KINDS)}")
    for name, values in wanted.items():
        if any(isinstance(value, str) and re.fullmatch("0x[0-9a-fA-F]+", value) for value in values):
            raise ValueError(f"{name} is a number, and takes no quotes")
    if wanted.get("kind") == ["hwerr"] and not re.fullmatch("code|Info[0-9]", chart.register):
        raise ValueError("the register of an HWERR line is code, Info1, Info2 or Info3")
    severities = {case.set.get("severity", UNKNOWN) for case in chart.cases}
    for fields in (chart.fields, *(case.fields for case in chart.cases)):
        if isinstance(field := fields.get("severity"), Field):
            severities.update(field.__dict__["prepared"][2].values())
    if not severities <= set(SEVERITIES):
        raise ValueError(f"a severity must be one of {', '.join(SEVERITIES)}")


def _load(path: Path) -> RegisterMap:
    place = ""
    try:
        data, cut = whole_content(path.read_bytes())
        if cut:
            raise ValueError(cut)
        found = msgspec.convert(parse_toml(data), RegisterMap)
        parts: list[Any] = [found, *found.cases]
        for fields in (part.fields for part in parts):
            for name, given in fields.items():
                place = f"field {name}: "
                fields[name] = given if isinstance(given, Field) else Field(given)
                fields[name].prepare(found.values)
        place = ""
        _check_words(found)
    except OSError as error:
        raise UsageError(explain(error)) from None
    except (ValueError, msgspec.ValidationError, CorruptError) as error:
        raise UsageError(f"{path} is no register map: {place}{error}") from None
    return found


class Decoder:
    """`paths` are a site's maps, or directories of them. One that is called like a shipped map replaces it."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        files = [
            file
            for path in (_SHIPPED, *paths)
            for file in (sorted(path.glob("*.toml"), key=lambda file: file.stem) if path.is_dir() else [path])
        ]
        self._maps = [_load(file) for file in {file.name: file for file in files}.values()]
        fields = [
            field
            for chart in self._maps
            for some in (chart.fields, *(case.fields for case in chart.cases))
            for field in some.values()
        ]
        self._registers = sorted({chart.register for chart in self._maps})
        self._facts = sorted(
            {name for chart in self._maps for name in chart.applies}.union(*(getattr(f, "when", ()) for f in fields))
        )
        # A failing part reports the same word again and again.
        self._cached = functools.lru_cache(maxsize=1024)(self._decode)

    def decode(self, registers: Mapping[str, int], facts: Mapping[str, Any]) -> Decoded:
        """By every map that applies. A later one can build on what the earlier ones found."""
        return dict(self._cached(tuple(map(registers.get, self._registers)), tuple(map(facts.get, self._facts))))

    def _decode(self, words: tuple[int | None, ...], told: tuple[object, ...]) -> Decoded:
        registers, facts = dict(zip(self._registers, words, strict=True)), dict(zip(self._facts, told, strict=True))
        found: Decoded = {}
        for chart in self._maps:
            if (word := registers[chart.register]) is not None and _holds(chart.applies, known := {**facts, **found}):
                found |= chart.decode(word, known)
        return found
