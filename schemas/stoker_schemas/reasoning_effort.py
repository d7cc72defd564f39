"""How a reasoning effort reaches a chat template: as a level, or as a switch that is on unless it is `none`."""

from stoker_schemas.base import quoted
from stoker_schemas.codec import Json

_LEVEL, _SWITCH = "reasoning_effort", "enable_thinking"
# gpt-oss's template prints any word, and the model knows three.
_NEAREST_FOR_HARMONY = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}


def effort_variables(effort: str) -> Json:
    """A template reads whichever it knows."""
    return {_LEVEL: effort, _SWITCH: effort != "none"}


def with_known_effort(template: str, variables: Json) -> Json:
    if variables.get(_LEVEL) in _NEAREST_FOR_HARMONY and "<|channel|>" in template:
        return variables | {_LEVEL: _NEAREST_FOR_HARMONY[variables[_LEVEL]]}
    return variables


def effort_warning(template: str, variables: Json) -> str | None:
    """Why the effort that was asked for is not the one that the model will make."""
    if (asked := variables.get(_LEVEL)) is None:
        return None
    if (used := with_known_effort(template, variables)[_LEVEL]) != asked:
        return f"The model has no reasoning effort {quoted(asked)}, so it used {quoted(used)}."
    has_switch = _LEVEL in template or (_SWITCH in template and _SWITCH in variables)
    already_off = asked == "none" and "think" not in template.lower()
    if has_switch or already_off:
        return None
    return f"The model's chat template has no switch for reasoning, so the effort {quoted(asked)} had no effect."
