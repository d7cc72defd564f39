"""What the tests say to each family, and what its model writes back."""

import json

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Nîmes"]}}, "required": ["city"]}
HOUR = {"type": "object", "properties": {"hour": {"enum": [5, 6]}}, "required": ["hour"]}
SCHEMAS = {"weather": CITY, "tide": HOUR}
TOOLS = [{"function": {"name": name, "parameters": schema}} for name, schema in SCHEMAS.items()]
QUESTION = {"role": "user", "content": "Can we sail?"}
CALLS = [("weather", {"city": "Nîmes"}), ("tide", {"hour": 6})]
THOUGHT = "I should look."


def _objects(key):
    return [json.dumps({"name": name, key: arguments}, ensure_ascii=False) for name, arguments in CALLS]


_HERMES = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in _objects("arguments"))
_ANALYSIS = f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant"

CALLING = {
    "qwen2.5": f"{_HERMES}<|im_end|>",
    "qwen3": f"<think>{THOUGHT}</think>{_HERMES}<|im_end|>",
    "llama3": f"<|python_tag|>{'; '.join(_objects('parameters'))}<|eom_id|>",
    "gemma3": "\n".join(f"```json\n{call}\n```" for call in _objects("parameters")) + "<end_of_turn>",
    "mistral-v3": f"[TOOL_CALLS][{', '.join(_objects('arguments'))}]</s>",
    "mistral": f"[THINK]{THOUGHT}[/THINK]"
    + "".join(f"[TOOL_CALLS]{name}[ARGS]{json.dumps(arguments, ensure_ascii=False)}" for name, arguments in CALLS)
    + "</s>",
    "gpt-oss": f"{_ANALYSIS}<|channel|>commentary to=functions.weather <|constrain|>json<|message|>"
    '{"city": "Nîmes"}<|end|>'
    '<|start|>assistant to=functions.tide<|channel|>commentary json<|message|>{"hour": 6}<|call|>',
}
"""Outputs that make `CALLS`."""

ANSWERING = {
    "qwen2.5": "{}<|im_end|>",
    "qwen3": f"<think>{THOUGHT}</think>{{}}<|im_end|>",
    "llama3": "{}<|eot_id|>",
    "gemma3": "{}<end_of_turn>",
    "mistral-v3": "{}</s>",
    "mistral": f"[THINK]{THOUGHT}[/THINK]{{}}</s>",
    "gpt-oss": f"{_ANALYSIS}<|channel|>final<|message|>{{}}<|return|>",
}
"""Outputs with a place for an answer."""


def reasoning_of(family):
    return THOUGHT if THOUGHT in ANSWERING[family] else None
