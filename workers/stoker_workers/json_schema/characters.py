"""Sets of characters, and how a regular expression for either engine spells them."""

import functools
import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass

import regex  # type: ignore[import-untyped]

from stoker_schemas.patterns import in_python


@dataclass(frozen=True)
class Characters:
    ranges: tuple[tuple[int, int], ...]
    """Sorted and apart, with both ends included."""

    @classmethod
    def within(cls, ranges: Iterable[tuple[int, int]]) -> "Characters":
        merged: list[tuple[int, int]] = []
        for first, last in sorted(ranges):
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = merged[-1][0], max(last, merged[-1][1])
            else:
                merged.append((first, last))
        return cls(tuple(merged))

    @classmethod
    def of(cls, text: Iterable[str]) -> "Characters":
        return cls.within((ord(one), ord(one)) for one in text)

    def __contains__(self, character: str) -> bool:
        return any(first <= ord(character) <= last for first, last in self.ranges)

    def __or__(self, other: "Characters") -> "Characters":
        return self.within(self.ranges + other.ranges)

    def __invert__(self) -> "Characters":
        starts = [0, *(last + 1 for _, last in self.ranges)]
        ends = [*(first - 1 for first, _ in self.ranges), sys.maxunicode]
        return Characters(tuple((start, end) for start, end in zip(starts, ends, strict=True) if start <= end))

    def __sub__(self, other: "Characters") -> "Characters":
        return ~(~self | other)


ANY = ~Characters(())
_CONTROLS = Characters(((0, 0x1F),))
_ESCAPED = _CONTROLS | Characters.of('"\\')
_SURROGATES = Characters(((0xD800, 0xDFFF),))


def as_text(characters: Characters) -> str:
    """Raises `ValueError` if none of them can be written."""
    ranges, negated = (characters - _SURROGATES).ranges, chr(sys.maxunicode) in characters
    if not ranges:
        raise ValueError("No character matches.")
    if negated:
        ranges = (~characters - _SURROGATES).ranges or ((0, 0),)
    members = (_spelled(first) + (f"-{_spelled(last)}" if last > first else "") for first, last in ranges)
    return f"[{'^' * negated}{''.join(members)}]"


@functools.lru_cache(1024)
def as_json(characters: Characters) -> str:
    """As they stand in a JSON string, where some must be escaped."""
    plain = characters - _ESCAPED
    options = [as_text(plain)] if plain.ranges else []
    if letters := [json.dumps(one)[2] for one in '"\\\b\f\n\r\t' if one in characters]:
        options.append(r"\\" + as_text(Characters.of(letters)))
    if not options:
        options = [rf"\\u{code:04x}" for first, last in characters.ranges for code in range(first, last + 1)]
    if not options:
        raise ValueError("No character matches.")
    return options[0] if len(options) == 1 and options[0].startswith("[") else f"(?:{'|'.join(options)})"


def python_pattern(pattern: str) -> str:
    """A schema's pattern, for `re`. Raises `ValueError` for a Unicode property that is not known."""
    return in_python(pattern, _members)


@functools.lru_cache(64)
def _members(unicode_property: str) -> str:
    try:
        runs = regex.finditer(f"{unicode_property}+", "".join(map(chr, range(sys.maxunicode + 1))))
    except regex.error:
        raise ValueError(f"{unicode_property} is no Unicode property") from None
    return "".join(f"\\U{run.start():08x}-\\U{run.end() - 1:08x}" for run in runs)


def _spelled(code: int) -> str:
    # The engines share no escape for a code above 0xFFFF.
    return chr(code) if code > 0xFFFF or (code < 0x80 and chr(code).isalnum()) else f"\\u{code:04x}"
