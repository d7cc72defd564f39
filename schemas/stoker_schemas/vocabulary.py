"""Names for everything that an input type can say: its fields at any depth, and the members of its enums.

    generation.messages                  an option
    generation.messages.role             a field inside it
    generation.messages.role=developer   one of a field's fixed values
    generation.structured[regex].pattern a field of one member of a tagged union, wherever in the option that is

Stored jobs hold these names, so they come from the JSON and never from a class's name.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel

_TAG = "type"


@dataclass(eq=False)
class _Place:
    """What may stand at one place in an input. A list's items count as standing where the list does."""

    name: str
    fields: dict[str, "_Place"] = field(default_factory=dict)
    values: dict[Any, str] = field(default_factory=dict)
    """The name of each fixed value."""
    members: dict[Any, "_Place"] = field(default_factory=dict)
    """Of a tagged union, by tag."""


class Vocabulary:
    def __init__(self, kind: str, model: type[BaseModel]) -> None:
        self.nested: set[str] = set()
        """Every name but those of the options themselves."""
        self._members: dict[str, _Place] = {}
        self._options = {option: _Place(f"{kind}.{option}") for option in _annotations(model)}
        for option, annotation in _annotations(model).items():
            self._describe(self._options[option], annotation, self._options[option].name, {})

    def nested_in(self, stored: dict[str, Any]) -> set[str]:
        """Those of `nested` that this input uses."""
        used: set[str] = set()
        pending = [(self._options[option], value) for option, value in stored.items() if option in self._options]
        while pending:
            place, value = pending.pop()
            if isinstance(value, list):
                if place.fields or place.values or place.members:
                    pending += [(place, item) for item in value]
            elif isinstance(value, dict):
                place = place.members.get(value.get(_TAG), place) if place.members else place
                inside = [(place.fields[key], value[key]) for key in value.keys() & place.fields.keys()]
                used.update(inner.name for inner, _ in inside)
                pending += inside
            elif value in place.values:
                used.add(place.values[value])
        return used

    def _describe(self, place: _Place, annotation: Any, option: str, around: dict[type, _Place]) -> None:
        """`around` holds the models that enclose this place, since a model may contain itself."""
        place.values |= {value: f"{place.name}={value}" for value in _fixed_values(annotation)}
        self.nested.update(place.values.values())
        models: list[type[BaseModel]] = [one for one in _alternatives(annotation) if _is_a(one, BaseModel)]
        for model in models:
            tags = _fixed_values(_annotations(model).get(_TAG)) if len(models) > 1 else []
            for tag in tags:
                if (name := f"{option}[{tag}]") not in self._members:
                    self._members[name] = _Place(name)
                    self._add_fields(self._members[name], model, option, {})
                place.members[tag] = self._members[name]
            if model in around and not tags:
                place.fields = around[model].fields
            elif not tags:
                self._add_fields(place, model, option, around | {model: place})

    def _add_fields(self, place: _Place, model: type[BaseModel], option: str, around: dict[type, _Place]) -> None:
        for key, annotation in _annotations(model).items():
            inner = place.fields.setdefault(key, _Place(f"{place.name}.{key}"))
            self.nested.add(inner.name)
            self._describe(inner, annotation, option, around)


def _annotations(model: type[BaseModel]) -> dict[str, Any]:
    if not model.__pydantic_fields_complete__:
        # It names a type that was declared after it.
        model.model_rebuild()
    return {name: info.annotation for name, info in model.model_fields.items()}


def _alternatives(annotation: Any) -> Iterator[Any]:
    """The plain types in an annotation, through unions and lists. A free-form dict has none."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _alternatives(arguments[0])
    elif origin is None or origin is Literal:
        yield annotation
    elif origin is not dict:
        for argument in arguments:
            yield from _alternatives(argument)


def _fixed_values(annotation: Any) -> list[Any]:
    values: list[Any] = []
    for one in _alternatives(annotation):
        values += [member.value for member in one] if _is_a(one, Enum) else get_args(one)
    return values


def _is_a(annotation: Any, base: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)
