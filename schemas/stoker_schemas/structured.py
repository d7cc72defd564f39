"""Structures that an output can be held to. Structural tags have the names and fields that xgrammar gives them."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stoker_schemas.base import Request, quoted, refuse
from stoker_schemas.codec import Json, dumps
from stoker_schemas.normal_schema import schema_flaw

MAX_BYTES = 2**17


def _sound(schema: dict[str, Any]) -> dict[str, Any]:
    # One that is too large is refused for that, unread.
    if len(dumps(schema)) <= MAX_BYTES and (reason := schema_flaw(schema)):
        raise ValueError(reason)
    return schema


JsonSchema = Annotated[dict[str, Any], AfterValidator(_sound)]
Text = Annotated[str, Field(min_length=1)]


class ConstString(Request):
    type: Literal["const_string"]
    """Exactly one text."""
    value: str
    """The text."""


class AnyText(Request):
    type: Literal["any_text"]
    """Free text. Inside a tag, it runs to the tag's `end`."""
    excludes: list[Text] = []
    """Strings that it may not contain."""


class Regex(Request):
    type: Literal["regex"]
    """Text that matches a regular expression."""
    pattern: Text
    """With no lookaround or backreferences."""


class Grammar(Request):
    type: Literal["grammar"]
    """Text that a grammar derives."""
    grammar: Text
    """EBNF in llama.cpp's notation, starting at the rule `root`."""


class JsonValue(Request):
    type: Literal["json_schema", "qwen_xml_parameter"]
    """A value as JSON, or an object as Qwen's `<parameter=name>value</parameter>` elements."""
    json_schema: JsonSchema
    """What the value must be."""


class Concatenation(Request):
    type: Literal["sequence"]
    """Each element in turn."""
    elements: list["Format"] = Field(min_length=1)
    """In order."""


class Alternatives(Request):
    type: Literal["or"]
    """Any one of the elements."""
    elements: list["Format"] = Field(min_length=1)
    """To choose from."""


class Tag(Request):
    type: Literal["tag"] = "tag"
    """Content between two strings."""
    begin: str
    """What opens it."""
    content: "Format"
    """What it holds."""
    end: str
    """What closes it."""


class _Tags(Request):
    tags: list[Tag] = Field(min_length=1)
    """The tags that may appear."""
    at_least_one: bool = False
    """The output starts with a tag."""
    stop_after_first: bool = False
    """Nothing follows the first tag."""


class TriggeredTags(_Tags):
    type: Literal["triggered_tags"]
    """Free text, in which a trigger must go on as a tag."""
    triggers: list[Text] = Field(min_length=1)
    """Each tag's `begin` starts with exactly one of these."""


class SeparatedTags(_Tags):
    type: Literal["tags_with_separator"]
    """Tags, and nothing else."""
    separator: str
    """What stands between two tags."""


_Formats = (
    ConstString
    | AnyText
    | Regex
    | Grammar
    | JsonValue
    | Concatenation
    | Alternatives
    | Tag
    | TriggeredTags
    | SeparatedTags
)
_TYPES = [name for kind in get_args(_Formats) for name in get_args(kind.model_fields["type"].annotation)]


def _has_a_type(data: Any) -> Any:
    if isinstance(data, dict) and data.get("type") not in _TYPES:
        raise refuse("type", f"Must be one of {', '.join(_TYPES)} (got {quoted(data.get('type'))}).")
    return data


Format = Annotated[_Formats, Field(discriminator="type"), BeforeValidator(_has_a_type)]


def _compacted(form: Any) -> Any:
    if isinstance(form, list):
        return [_compacted(item) for item in form]
    if not isinstance(form, dict):
        return form
    if "json_schema" in form:
        return form | {"compact": True}
    return {key: _compacted(value) for key, value in form.items()}


class Structured(Request):
    json_schema: JsonSchema | None = None
    """JSON that this schema accepts. `{}` is any JSON."""
    regex: Text | None = None
    """Text that this matches as a whole."""
    grammar: Text | None = None
    """Text that this EBNF derives from its rule `root`."""
    choice: list[Text] | None = Field(None, min_length=1)
    """One of these texts."""
    structural_tag: Format | None = None
    """A format made of others."""
    compact: bool = False
    """JSON has no whitespace between its parts, which saves tokens."""

    @model_validator(mode="after")
    def _is_one_and_small(self) -> Self:
        names = [name for name in Structured.model_fields if name != "compact"]
        data = self.model_dump(exclude_unset=True, exclude={"compact"})
        if len(data) != 1:
            raise refuse([names[0], *data][-1], f"Give one of {', '.join(names)} (got {' and '.join(data) or 'none'}).")
        [(name, value)] = data.items()
        if (size := len(dumps(value))) > MAX_BYTES:
            raise refuse(name, f"Must be at most {MAX_BYTES} bytes of JSON (got {size}).")
        if self.compact and name not in ("json_schema", "structural_tag"):
            raise refuse("compact", f"Has no effect on {name}.")
        return self

    @property
    def form(self) -> str:
        """The name of the field that was given."""
        return next(iter(self.model_fields_set - {"compact"}))

    def as_format(self) -> Json:
        """Every form is also a structural tag."""
        form: Json = _compacted(self._format()) if self.compact else self._format()
        return form

    def _format(self) -> Json:
        if self.structural_tag:
            return self.structural_tag.model_dump()
        if self.choice:
            return {"type": "or", "elements": [{"type": "const_string", "value": value} for value in self.choice]}
        return {"type": self.form, "pattern" if self.regex else self.form: getattr(self, self.form)}
