"""Places in a JSON value of any shape."""

from collections.abc import Iterator
from typing import Any

from stoker_schemas.codec import storable

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""


def dotted(place: Place) -> str:
    """As errors name a field."""
    return storable(".".join(map(str, place)), 200)


def nested(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """The value, and every value in it."""
    yield place, value
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from nested(item, (*place, step))


def at(value: Any, place: Place) -> Any:
    for step in place:
        value = value[step]
    return value


def put(value: Any, place: Place, replacement: Any) -> None:
    at(value, place[:-1])[place[-1]] = replacement
