"""Makes a tiny model say what its last message tells it to, so that clients need no options of their own."""

import functools
import json
import re

_TURN, _END = 1, 2
_ORDER = re.compile(r"Say: (.*)<\|im_end\|>\n<\|im_start\|>$", re.DOTALL)

WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


def saying(text, thought="Hm."):
    """A message that gets this answer. With `thought` None, the answer has no reasoning."""
    return f"Say: {text}" if thought is None else f"Say: <think>{thought}</think>{text}"


def call(name, **arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {json.dumps(arguments)}}}\n</tool_call>'


@functools.cache
def _tokenizer():
    from tokenizers import Tokenizer

    # A worker runs in its cluster's folder.
    return Tokenizer.from_file("model/tokenizer.json")


@functools.lru_cache(64)
def _script(conversation, opening):
    """The tokens of the assistant's whole turn."""
    text = _tokenizer().decode(conversation, skip_special_tokens=False)
    order = _ORDER.search(text[max(0, text.rfind("Say: ")) :])
    words = order[1] if order else "I have no orders."
    if opening == "<think></think>":
        words = opening + words.rpartition("</think>")[2]
    return [*_tokenizer().encode(f"assistant\n{words}").ids, _END]


def obey(_extra):
    """A logits processor."""

    def process(input_ids, scores):
        ids = input_ids[0].tolist()
        start = len(ids) - ids[::-1].index(_TURN)
        opening = _tokenizer().decode(ids[start:], skip_special_tokens=False).removeprefix("assistant\n")[:15]
        script = _script(tuple(ids[:start]), opening)
        scores[0, script[min(len(ids) - start, len(script) - 1)]] += 1000
        return scores

    return process
