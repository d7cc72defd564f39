"""Values in an input that stand for a part of another job's result: `$from`, `$join` and `$item`."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from stoker_schemas.base import quoted, suggestion
from stoker_schemas.codec import dumps
from stoker_schemas.errors import Code, Failure, refused

FROM, JOIN, ITEM = "$from", "$join", "$item"
MAX_REFERENCES = 256

# The type of each form's own value, and its one other key.
_FORMS: dict[str, tuple[type, str | None]] = {FROM: (str, "path"), JOIN: (list, "separator"), ITEM: (str, None)}
_CONTAINERS = {dict, list}
_POINTER = re.compile(r"(/([^/~]|~[01])*)*")
_LONGEST_POINTER = 1000
_SHOWN_KEYS = 12


class Source(NamedTuple):
    """A part of a result."""

    parent: str
    path: str

    @classmethod
    def of(cls, reference: dict[str, Any]) -> "Source":
        return cls(reference[FROM], reference.get("path", ""))


class Part(NamedTuple):
    value: Any
    size: int
    """As JSON."""


def form_of(value: Any) -> str | None:
    if isinstance(value, dict) and not _FORMS.keys().isdisjoint(value):
        return next((form for form, (kind, _) in _FORMS.items() if isinstance(value.get(form), kind)), None)
    return None


def has_references(value: Any) -> bool:
    pending = [value]
    while pending:
        if form_of(value := pending.pop()):
            return True
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        # A long list of token ids is passed over in one call.
        if not _CONTAINERS.isdisjoint(map(type, items)):
            pending += items
    return False


def references_in(value: Any, place: str) -> dict[str, dict[str, Any]]:
    """Each one by its place, those inside a `$join` too. Raises `Failure` for one that is malformed."""
    found = dict(itertools.islice(_walk(value, place), MAX_REFERENCES + 1))
    if len(found) > MAX_REFERENCES:
        raise refused(place, f"May have {MAX_REFERENCES} references at most.")
    return found


def sources_in(value: Any, place: str) -> dict[Source, str]:
    """Each with the place that first names it."""
    references = reversed(references_in(value, place).items())
    return {Source.of(reference): where for where, reference in references if form_of(reference) == FROM}


def check_has_no_item(value: Any, place: str) -> None:
    for where, reference in references_in(value, place).items():
        if form_of(reference) == ITEM:
            raise refused(where, f"{ITEM} belongs in the input of a workflow's step that has for_each.")


def replaced(value: Any, place: str, replacement: Callable[[dict[str, Any], str], Any]) -> Any:
    """A copy with a value for each outermost reference. What is put in is never searched for more."""
    if form_of(value):
        return replacement(value, place)
    if isinstance(value, dict):
        return {key: replaced(inner, f"{place}.{key}", replacement) for key, inner in value.items()}
    if isinstance(value, list) and not _CONTAINERS.isdisjoint(map(type, value)):
        return [replaced(inner, f"{place}.{index}", replacement) for index, inner in enumerate(value)]
    return value


def part_at(value: Any, pointer: str, whose: str) -> Part:
    """Raises `LookupError`, which says what is there instead."""
    reached = ""
    for step in pointer.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and re.fullmatch("0|[1-9][0-9]*", key) and int(key) < len(value):
            value = value[int(key)]
        else:
            where = f"At {quoted(reached)} it" if reached else "It"
            hint = suggestion(key, itertools.islice(value, 1000)) if isinstance(value, dict) else ""
            raise LookupError(f"{whose} has nothing at {quoted(pointer)}. {where} holds {described(value)}.{hint}")
        reached += f"/{step}"
    return Part(value, len(dumps(value)))


def described(value: Any) -> str:
    if isinstance(value, dict) and value:
        keys = ", ".join(map(quoted, itertools.islice(value, _SHOWN_KEYS)))
        return f"an object with {keys}{' and more' if len(value) > _SHOWN_KEYS else ''}"
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return f"the string {quoted(value)}" if isinstance(value, str) else dumps(value)


class Resolver:
    """Fills in one value. It counts as it goes, since a `$join` could repeat a large part until memory ran out."""

    def __init__(self, parts: Mapping[Source, Part], most_bytes: int, item: Any = None) -> None:
        self._parts = parts
        self._most = most_bytes
        self._item = item
        self.bytes = 0

    def resolve(self, value: Any, place: str) -> Any:
        return replaced(value, place, self._value_of)

    def _value_of(self, reference: dict[str, Any], place: str) -> Any:
        if form_of(reference) == JOIN:
            return self._joined(reference, place)
        try:
            is_item = form_of(reference) == ITEM
            part = part_at(self._item, reference[ITEM], "The item") if is_item else self._parts[Source.of(reference)]
        except LookupError as error:
            raise refused(place, str(error)) from None
        self._count(part.size, place)
        return part.value

    def _joined(self, reference: dict[str, Any], place: str) -> str:
        texts, separator = [], reference.get("separator", "")
        for index, value in enumerate(self.resolve(reference[JOIN], f"{place}.{JOIN}")):
            for piece in value if isinstance(value, list) else [value]:
                if type(piece) not in (str, int, float):
                    reason = f"Must give a string, a number or a list of them (got {described(piece)})."
                    raise refused(f"{place}.{JOIN}.{index}", reason)
                texts.append(str(piece))
        self._count(len(separator) * len(texts), place)
        return str(separator.join(texts))

    def _count(self, size: int, place: str) -> None:
        self.bytes += size
        if self.bytes > self._most:
            raise too_large(place, self._most)


def too_large(place: str, most: int) -> Failure:
    message = f"{place}: With its references filled in, the input is over {most} bytes (limits.max_body_bytes)."
    return Failure(Code.BODY_TOO_LARGE, message, place)


def _walk(value: Any, place: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if form := form_of(value):
        _check_shape(value, form, place)
        yield place, value
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _walk(inner, f"{place}.{key}")
    elif isinstance(value, list) and not _CONTAINERS.isdisjoint(map(type, value)):
        for index, inner in enumerate(value):
            yield from _walk(inner, f"{place}.{index}")


def _check_shape(reference: dict[str, Any], form: str, place: str) -> None:
    option = _FORMS[form][1]
    if unknown := reference.keys() - {form, option}:
        allowed = f"only {option!r}" if option else "no other key"
        raise refused(place, f"Beside {form}, a reference has {allowed} (got {quoted(min(unknown))}).")
    if option and not isinstance(reference.get(option, ""), str):
        raise refused(f"{place}.{option}", f"Must be a string (got {quoted(reference[option])}).")
    if form != JOIN:
        key = "path" if form == FROM else ITEM
        if len(pointer := reference.get(key, "")) > _LONGEST_POINTER or not _POINTER.fullmatch(pointer):
            reason = f'Must be a JSON Pointer, such as "/outputs/0/text", or "" for all (got {quoted(pointer)}).'
            raise refused(f"{place}.{key}", reason)
