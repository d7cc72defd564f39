"""The fields that vLLM's server adds to OpenAI's, where a job has them under another name or has no need of them."""

from typing import Any

from stoker_api.http.json_limits import parse
from stoker_schemas.base import quoted
from stoker_schemas.codec import Json
from stoker_schemas.config import Limits
from stoker_schemas.errors import Failure, refused
from stoker_schemas.structured import MAX_BYTES

_RENAMED = {"include_stop_str_in_output": "include_stop", "truncate_prompt_tokens": "truncate"}
_FORMS = {
    "json": "json_schema",
    "regex": "regex",
    "choice": "choice",
    "grammar": "grammar",
    "structural_tag": "structural_tag",
}
_GUIDED = [f"guided_{form}" for form in ("json", "regex", "choice", "grammar")]
# Each tenant has a cache of its own anyway.
_HARMLESS = ("request_id", "cache_salt", "guided_decoding_backend")
# Clients that send every field send these values, which ask for nothing.
_DEFAULTS = {
    "use_beam_search": False,
    "length_penalty": 1,
    "spaces_between_special_tokens": True,
    "return_token_ids": False,
    "return_tokens_as_token_ids": False,
}


def rename_vllm_fields(own: Json, *, is_chat: bool) -> dict[str, str]:
    """Changes a request's own options in place. Returns the name that it used for each option that was renamed."""
    for name in _HARMLESS:
        own.pop(name, None)
    _drop_defaults(own, is_chat)
    if own.get("truncate_prompt_tokens") == -1:
        raise refused("truncate_prompt_tokens", "Give the number of tokens to keep (got -1).")
    names: dict[str, str] = {}
    for name in [*_RENAMED, "structured_outputs", *_GUIDED]:
        if name not in own:
            continue
        option, value = _RENAMED.get(name, "structured"), own.pop(name)
        if option in own:
            raise refused(name, f"Cannot be combined with {names.get(option, option)}.")
        own[option] = value if name in _RENAMED else _structure(name, value)
        names[option] = name
    return names


def _drop_defaults(own: Json, is_chat: bool) -> None:
    # A chat template writes the special tokens, and opens the assistant's turn unless that is to be continued.
    implied: Json = {"add_special_tokens": not is_chat}
    if is_chat:
        implied["add_generation_prompt"] = not own.get("continue_final_message")
    for name, default in (_DEFAULTS | implied).items():
        if (value := own.pop(name, default)) != default:
            hint = ""
            if name == "add_generation_prompt":
                hint = " It is false exactly when continue_final_message is true."
            raise refused(name, f"Must be {str(default).lower()} here (got {quoted(value)}).{hint}")


def _structure(field: str, value: Any) -> Json:
    forms = {field.removeprefix("guided_"): value} if field in _GUIDED else value
    if not isinstance(forms, dict):
        raise refused(field, f"Must be an object (got {quoted(value)}).")
    structure: Json = {}
    for name, form in forms.items():
        if form is None or form is False:
            continue
        if name == "json_object" and form is True and not forms.get("json"):
            structure["json_schema"] = {"type": "object"}
        elif name == "disable_any_whitespace":
            structure["compact"] = form
        elif name == "structural_tag":
            structure[name] = _unwrapped(_decoded(field, form))
        elif name in _FORMS:
            structure[_FORMS[name]] = _decoded(field, form) if name == "json" else form
        else:
            raise refused(field, f"Takes one of {', '.join(_FORMS)} and json_object (got {quoted(name)}).")
    return structure


def _unwrapped(tag: Any) -> Any:
    match tag:
        case {"type": "structural_tag", "format": inside}:
            return inside
    return tag


def _decoded(field: str, form: Any) -> Any:
    if not isinstance(form, str):
        return form
    if len(form) > MAX_BYTES:
        raise refused(field, f"Must be at most {MAX_BYTES} bytes of JSON (got {len(form)}).")
    try:
        return parse(form, Limits(), "It")
    except Failure as failure:
        raise refused(field, failure.message) from None
