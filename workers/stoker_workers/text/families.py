"""Chooses a model's parsers from its checkpoint.

The architecture says little, since models that share one write in different ways. So the chat template is given a
sample conversation, and what it writes shows the format.
"""

import re

from stoker_schemas.chat_template import SAMPLE_TOOL, ChatTemplate, sample
from stoker_schemas.codec import Json
from stoker_schemas.tools import Tool
from stoker_workers.text.vocabulary import Vocabulary

_NAME = SAMPLE_TOOL.function.name
_CALL_FORMATS = {
    "openai": rf"to=functions\.{_NAME}",
    "mistral": rf'\[TOOL_CALLS\]\s*(\[\{{"name": ")?{_NAME}',
    "qwen3_xml": rf"<tool_call>\s*<function={_NAME}>",
    "hermes": rf'<tool_call>\s*\{{"name": "{_NAME}", "arguments"',
    "llama3_json": rf'\{{"name": "{_NAME}", "parameters": \{{"a"',
}
# These have no format for tools, and were trained to follow one that the prompt describes.
_TOOLS_IN_TEXT = ("gemma3", "gemma3_text", "gemma3n", "gemma3n_text")
# With DeepSeek's template, these are distilled from R1. Its own architecture also has models that do not reason.
_DISTILLED = ("llama", "qwen2", "qwen3")
_DEEPSEEK_TURN = "<\N{FULLWIDTH VERTICAL LINE}Assistant\N{FULLWIDTH VERTICAL LINE}>"


def tool_parser_of(vocabulary: Vocabulary) -> str | None:
    if (template := vocabulary.template) is None:
        return None
    if not shows_offered_tools(template):
        return "llama3_json" if vocabulary.model_type in _TOOLS_IN_TEXT else None
    text = _filled(template, ["user", "call", "tool"], [SAMPLE_TOOL], {})
    return next((name for name, pattern in _CALL_FORMATS.items() if re.search(pattern, text)), None)


def reasoning_parser_of(vocabulary: Vocabulary) -> str | None:
    if (template := vocabulary.template) is None:
        return None

    def knows(*tokens: str) -> bool:
        return all(vocabulary.backend.token_to_id(token) is not None for token in tokens)

    if "<|channel|>" in template.source and knows("<|channel|>", "<|message|>"):
        return "openai_gptoss"
    if "[THINK]" in template.source and knows("[THINK]", "[/THINK]"):
        return "mistral"
    # Models that never reason have these tokens too, and may have a template that strips them from earlier turns.
    if not knows("<think>", "</think>"):
        return None
    turned_off = _filled(template, ["user"], [], {"enable_thinking": False}).rstrip()
    turned_on = _filled(template, ["user"], [], {"enable_thinking": True}).rstrip()
    if turned_off.endswith("<think>"):
        return "deepseek_r1"
    if turned_off.endswith("</think>") and not turned_on.endswith("</think>") and "<|im_start|>" in turned_on:
        return "qwen3"
    if turned_on.endswith(_DEEPSEEK_TURN) and "</think>" in template.source and vocabulary.model_type in _DISTILLED:
        return "deepseek_r1"
    return None


def shows_offered_tools(template: ChatTemplate) -> bool:
    return _NAME in _filled(template, ["user"], [SAMPLE_TOOL], {})


def _filled(template: ChatTemplate, turns: list[str], tools: list[Tool], variables: Json) -> str:
    """Empty if the template refuses. Whether it reads text or parts is known only once the engine has started."""
    for in_parts in (False, True):
        try:
            return template.model_copy(update={"in_parts": in_parts}).fill(sample(*turns), tools, variables)
        except Exception:
            continue
    return ""
