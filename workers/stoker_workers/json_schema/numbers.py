"""Regular expressions for the numbers within bounds. They have no exponent."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from stoker_schemas.codec import Json

# As many as Python prints before it turns to an exponent.
_PLACES = 20
_MOST_LISTED = 1000


class Bound(NamedTuple):
    value: Decimal
    exclusive: bool

    def __neg__(self) -> "Bound":
        return Bound(self.value.copy_negate(), self.exclusive)


class _Digits(NamedTuple):
    """What is left of a bound's fraction, with no zero at its end."""

    text: str
    exclusive: bool


_ZERO = Bound(Decimal(0), False)


def exact(number: float) -> Fraction:
    """The number as it was written, so that 0.3 is a multiple of 0.1."""
    return Fraction(str(number))


def bounds_of(schema: Json) -> tuple[Bound | None, Bound | None]:
    def stated(inclusive: str, exclusive: str) -> list[Bound]:
        return [Bound(Decimal(str(schema[key])), key == exclusive) for key in (inclusive, exclusive) if key in schema]

    lows, highs = stated("minimum", "exclusiveMinimum"), stated("maximum", "exclusiveMaximum")
    return max(lows, default=None), -max(-bound for bound in highs) if highs else None


def multiples(schema: Json) -> list[float] | None:
    """The values that `multipleOf` leaves, if they are few."""
    low, high = bounds_of(schema)
    if "multipleOf" not in schema or low is None or high is None:
        return None
    step = exact(schema["multipleOf"])
    if schema["type"] == "integer":
        step = Fraction(step.numerator)
    first, last = math.ceil(Fraction(low.value) / step), math.floor(Fraction(high.value) / step)
    if last - first > _MOST_LISTED:
        return None
    excluded = [Fraction(bound.value) for bound in (low, high) if bound.exclusive]
    values = [times * step for times in range(first, last + 1) if times * step not in excluded]
    return [int(value) if value.denominator == 1 else float(value) for value in values]


def number_pattern(schema: Json) -> str:
    """Empty if no number fits."""
    low, high = bounds_of(schema)
    places = 0 if schema["type"] == "integer" else _PLACES
    if "multipleOf" in schema:
        places = min(places, len(_fraction_of(Decimal(str(schema["multipleOf"])))))
    positive = _magnitudes(max(low or _ZERO, _ZERO), high, places)
    above_zero = Bound(Decimal(0), True)
    negative = _magnitudes(max(-high if high else above_zero, above_zero), -low if low else None, places)
    return "|".join([*positive, *(f"-{option}" for option in negative)])


def _magnitudes(low: Bound, high: Bound | None, places: int) -> list[str]:
    if high and high.value < low.value:
        return []
    first, last = int(low.value), int(high.value) if high else None
    from_low = _Digits(_fraction_of(low.value), low.exclusive)
    to_high = _Digits(_fraction_of(high.value), high.exclusive) if high else None
    if first == last:
        return _with_fraction([str(first)], from_low, to_high, places)
    return [
        *_with_fraction([str(first)], from_low, None, places),
        *_with_fraction(_integers(first + 1, None if last is None else last - 1), None, None, places),
        *_with_fraction([str(last)] if to_high else [], None, to_high, places),
    ]


def _fraction_of(value: Decimal) -> str:
    return f"{value:f}".partition(".")[2].rstrip("0")


def _with_fraction(integers: list[str], low: _Digits | None, high: _Digits | None, places: int) -> list[str]:
    fractions, may_end = _fractions(low, high, places)
    if not integers or not (fractions or may_end):
        return []
    return [_one_of(integers) + _one_of([rf"\.{_one_of(fractions)}"] if fractions else [], may_end)]


def _fractions(low: _Digits | None, high: _Digits | None, places: int) -> tuple[list[str], bool]:
    """The runs of digits that keep a fraction within its bounds, and whether it may also end here."""
    if low == ("", False):
        low = None
    may_end = low is None and high != ("", True)
    if not places:
        return [], may_end
    if low is None and high is None:
        return [f"[0-9]{{1,{places}}}"], True
    least, most = int(low.text[:1] or 0) if low else -1, int(high.text[:1] or 0) if high else 10
    options = [f"[{least + 1}-{most - 1}][0-9]{{0,{places - 1}}}"] if most - least > 1 else []
    for digit in sorted({least, most} - {-1, 10}):
        rest_low = _Digits(low.text[1:], low.exclusive) if low and digit == least else None
        rest_high = _Digits(high.text[1:], high.exclusive) if high and digit == most else None
        rests, rest_may_end = _fractions(rest_low, rest_high, places - 1)
        if rests or rest_may_end:
            options.append(f"{digit}{_one_of(rests, rest_may_end)}")
    return options, may_end


def _integers(first: int, last: int | None) -> list[str]:
    """From `first`, which is at least 1."""
    if last is None:
        length = len(str(first))
        return [*_integers(first, 10**length - 1), f"[1-9][0-9]{{{length},}}"]
    options = []
    while first <= last:
        # The widest run that shares all digits but one, and has any digits after that one.
        free = 0
        while first % 10 ** (free + 1) == 0 and first + 10 ** (free + 1) - 1 <= last:
            free += 1
        head, digit = divmod(first // 10**free, 10)
        count = min(10 - digit, (last - first + 1) // 10**free)
        options.append(f"{head or ''}[{digit}-{digit + count - 1}]" + (f"[0-9]{{{free}}}" if free else ""))
        first += count * 10**free
    return options


def _one_of(options: list[str], optional: bool = False) -> str:
    return f"(?:{'|'.join(options)}){'?' * optional}" if options else ""
