"""A schema's grammar in xgrammar, over a vocabulary of single bytes, which compiles at once."""

import functools
import json

import xgrammar

from stoker_schemas.structured import Structured
from stoker_workers.json_schema.forms import for_xgrammar

_END = 256
# Closing is favoured, so that a walk ends.
_WEIGHTS = [12 if chr(byte) in '"]}' else 4 if chr(byte) in ",\\" else 1 if byte < 128 else 0.1 for byte in range(256)]


@functools.cache
def _compiler():
    vocabulary = [*(bytes([byte]) for byte in range(256)), b"<end>"]
    return xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(vocabulary, stop_token_ids=[_END]), max_threads=1)


class Grammar:
    def __init__(self, schema, compact=False, kind="json_schema"):
        structured = {"structural_tag": {"type": kind, "json_schema": schema}, "compact": compact}
        form = for_xgrammar(Structured.model_validate(structured).as_format(), "all")
        self._compiled = _compiler().compile_structural_tag(json.dumps({"type": "structural_tag", "format": form}))

    def admits_text(self, text):
        matcher = xgrammar.GrammarMatcher(self._compiled)
        return matcher.accept_string(text) and matcher.accept_token(_END)

    def admits(self, value):
        return self.admits_text(json.dumps(value, ensure_ascii=False))

    def sample(self, random, most=3000):
        """A text that it admits, or None if the walk has not ended."""
        matcher, mask = xgrammar.GrammarMatcher(self._compiled), xgrammar.allocate_token_bitmask(1, _END + 1)
        written = bytearray()
        while len(written) < most:
            matcher.fill_next_token_bitmask(mask)
            bits = int.from_bytes(mask.numpy().tobytes(), "little")
            allowed = [byte for byte in range(256) if bits >> byte & 1]
            if bits >> _END & 1 and (not allowed or random.random() < 0.3):
                # As the detokenizer does with bytes that spell no character.
                return written.decode(errors="replace")
            [byte] = random.choices(allowed, [_WEIGHTS[byte] for byte in allowed])
            assert matcher.accept_token(byte)
            written.append(byte)
        return None
