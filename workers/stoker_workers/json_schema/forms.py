"""Replaces the JSON schemas in a structural tag with what xgrammar is to follow."""

import json
from typing import Any, Literal

from stoker_schemas.codec import Json
from stoker_schemas.json_schemas import walk
from stoker_schemas.normal_schema import Schema, definition, normalized
from stoker_workers.json_schema.characters import as_text
from stoker_workers.json_schema.grammar import WHITESPACE, Grammar, grammar_of
from stoker_workers.json_schema.simplify import simplified
from stoker_workers.json_schema.strings import whole_string

Detail = Literal["all", "outline", "none"]
"""How much of a schema a grammar follows. An outline takes any string, and none is any JSON."""

_HOLD_A_SCHEMA = ("json_schema", "qwen_xml_parameter")


def has_schema(form: Any) -> bool:
    if isinstance(form, dict):
        return form.get("type") in _HOLD_A_SCHEMA or any(map(has_schema, form.values()))
    return isinstance(form, list) and any(map(has_schema, form))


def schema_grammar(schema: Schema, compact: bool, detail: Detail) -> Grammar:
    return grammar_of(_simple(schema, detail), compact)


def for_xgrammar(form: Any, detail: Detail) -> Any:
    if isinstance(form, list):
        return [for_xgrammar(item, detail) for item in form]
    if not isinstance(form, dict):
        return form
    if form.get("type") not in _HOLD_A_SCHEMA:
        return {key: for_xgrammar(value, detail) for key, value in form.items()}
    style = "qwen_xml" if form["type"] == "qwen_xml_parameter" else form.get("style", "json")
    compact = form.get("compact", False)
    if style == "json":
        return {"type": "grammar", "grammar": _ebnf(schema_grammar(form["json_schema"], compact, detail))}
    # Each family has its own XML, which only xgrammar's converter knows.
    schema = _for_converter(_simple(form["json_schema"], detail)) if detail != "none" else {"type": "object"}
    written = {"type": "json_schema", "style": style, "json_schema": schema}
    return form | written | {"max_whitespace_cnt": 1 if compact else WHITESPACE}


def _simple(schema: Schema, detail: Detail) -> Json:
    if detail == "none":
        schema = {"type": "object"} if isinstance(schema, dict) and schema.get("type") == "object" else True
    return simplified(normalized(schema), shapes_strings=detail == "all")


def _ebnf(grammar: Grammar) -> str:
    rules = dict(grammar["rules"])
    for name, pattern in grammar["terminals"].items():
        rules[name] = f"Regex({json.dumps(_safe(pattern), ensure_ascii=False)})"
    return "\n".join(f"{name} ::= {body}" for name, body in rules.items())


def _safe(pattern: str) -> str:
    """xgrammar 0.2.8 lets `(ab+)?` match `b`. Our patterns spell a literal parenthesis by its code."""
    return pattern.replace(")?", "){0,1}")


def _for_converter(simple: Json) -> Schema:
    for part in {id(part): part for _, part in walk(simple)}.values():
        if "pattern" in part:
            inside = whole_string(part.pop("pattern"), part.pop("minLength"), part.pop("maxLength", None), as_text)
            part |= {"pattern": f"^{_safe(inside)}$"} if inside else {}
        if patterned := part.get("patternProperties"):
            insides = {whole_string(pattern, 0, None, as_text): value for pattern, value in patterned.items()}
            part["patternProperties"] = {f"^{_safe(inside)}$": value for inside, value in insides.items() if inside}
        # The converter takes the presence of these for a constraint.
        for keyword in ("minLength", "minItems", "minProperties", "prefixItems", "patternProperties", "properties"):
            if keyword in part and not part[keyword]:
                del part[keyword]
    top: Schema = simple["anyOf"][0]
    top = definition(simple, top["$ref"]) if isinstance(top, dict) and "$ref" in top else top
    return top | {"$defs": simple["$defs"]} if isinstance(top, dict) else top
