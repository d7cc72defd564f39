"""A model's tokenizer, chat template and end-of-text tokens."""

import asyncio
import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from jinja2 import TemplateSyntaxError

from stoker_schemas.chat_template import ChatTemplate, compiled
from stoker_schemas.codec import well_formed
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import refused_option
from stoker_schemas.model_input import ModelInput
from stoker_schemas.text import TextInput
from stoker_workers.runner import Work
from stoker_workers.text.checkpoint import load_tokenizer, setting

# Above these, tokenizing and rendering would hold up the other jobs' tokens.
_INLINE_CHARACTERS = 4096
_INLINE_MESSAGES = 32
# Bytes that make no character by then never will.
_LONGEST_RUN = 16
# Every step copies each output's bad words to the device.
_MAX_BAD_TOKENS = 2**18
# Many checkpoints name only the token that ends a document, and their model would write on past its turn.
_ENDS_OF_TURN = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|return|>", "<|call|>")


class BaseVocabulary:
    """`backend` is a tokenizer of the `tokenizers` library."""

    def __init__(self, backend: Any, template: ChatTemplate | None, eos: list[int]) -> None:
        self.backend, self.template, self.eos = backend, template, eos
        self.special = {token_id for token_id, token in backend.get_added_tokens_decoder().items() if token.special}
        self.newline: int = [-1, *backend.encode("\n", add_special_tokens=False).ids][-1]
        # Decoded alone, a SentencePiece token loses its leading space.
        anchor = backend.encode("a", add_special_tokens=False).ids
        self.around_text = special_tokens_around(anchor, backend.encode("a").ids)
        skip = len(backend.decode(anchor))
        self.text_of = lru_cache(2**16)(lambda token: backend.decode([*anchor, token], False)[skip:])

    def stored(self) -> str:
        """For `ModelFacts.tokenizer`."""
        template = {"chat_template": self.template.model_dump()} if self.template else {}
        return json.dumps(json.loads(self.backend.to_str()) | template)

    def speller(self, earlier: Sequence[int] = ()) -> Callable[[int], str]:
        """Gives the text of each token in turn. A character that spans several goes to the last of them."""
        held: list[int] = []

        def spell(token: int) -> str:
            if not held and "\ufffd" not in (text := self.text_of(token)):
                return str(text)
            held.append(token)
            if (text := self.backend.decode(held, False)).endswith("\ufffd") and len(held) < _LONGEST_RUN:
                return ""
            held.clear()
            return str(text)

        for token in earlier:
            spell(token)
        return spell

    async def prompt_ids(self, job_input: ModelInput, work: Work) -> list[int]:
        if job_input.token_ids:
            ids = job_input.token_ids
        else:
            text = job_input.prompt or ""
            if self.template and job_input.templated:
                text = await rendered(self.template, job_input, work)
            # A chat template writes the special tokens itself.
            ids = await self.token_ids(text, not job_input.templated, work)
        if not ids:
            raise refused_option(job_input.source, "Has no tokens in this model's vocabulary.")
        return ids[-job_input.truncate :] if job_input.truncate else ids

    async def token_ids(self, text: str, add_special_tokens: bool, work: Work) -> list[int]:
        ids: list[int] = (await self.encode([text], add_special_tokens, work))[0].ids
        return ids

    async def encode(self, texts: list[str], add_special_tokens: bool, work: Work) -> Any:
        encode = partial(self.backend.encode_batch_fast, repaired(texts, work), add_special_tokens=add_special_tokens)
        return await asyncio.to_thread(encode) if sum(map(len, texts)) > _INLINE_CHARACTERS else encode()

    def bad_sequences(self, job_input: TextInput, vocab_size: int | None) -> list[list[int]]:
        """`bad_words_ids`, and the tokens of each of `bad_words` at the start of a text and after a space."""
        words = [well_formed(word).lstrip() for word in job_input.bad_words]
        spelled = self.backend.encode_batch_fast([*words, *(f" {word}" for word in words)], add_special_tokens=False)
        runs = dict.fromkeys(map(tuple, [*job_input.bad_words_ids, *(encoding.ids for encoding in spelled)]))
        ends = {(token,) for token in job_input.eos_token_id or self.eos}
        found = [list(run) for run in runs if run and run not in ends]
        check_known([token for run in found for token in run], vocab_size, "bad_words")
        if (size := len(found) * max(map(len, found), default=0) * job_input.sequences) > _MAX_BAD_TOKENS:
            reason = (
                f"Their number times the longest one's tokens, for each output, may be {_MAX_BAD_TOKENS} (got {size})."
            )
            raise refused_option("bad_words" if job_input.bad_words else "bad_words_ids", reason)
        return found


class Vocabulary(BaseVocabulary):
    """Of a checkpoint's folder."""

    def __init__(self, folder: Path, trust_remote_code: bool = False, chat_template: str | None = None) -> None:
        self.tokenizer = load_tokenizer(folder, trust_remote_code)
        self.model_type: str | None = setting(folder, "model_type", "config.json")
        if (backend := getattr(self.tokenizer, "backend_tokenizer", None)) is None:
            raise ConfigError("The model's tokenizer has no `tokenizers` form. Add a tokenizer.json to it.")
        backend.no_truncation()
        backend.no_padding()
        template = self._template(chat_template or setting(folder, "chat_template", "chat_template.json"))
        eos = setting(folder, "eos_token_id", "generation_config.json", "config.json")
        eos = self.tokenizer.eos_token_id if eos is None else eos
        super().__init__(backend, template, as_ids(eos))
        self.eos += [token for token in self._ends_of_turn() if token not in self.eos]

    def _ends_of_turn(self) -> list[int]:
        written = [token for token in _ENDS_OF_TURN if self.template and token in self.template.source]
        return [token for token in map(self.backend.token_to_id, written) if token is not None]

    def _template(self, preferred: str | None) -> ChatTemplate | None:
        found = preferred or self.tokenizer.chat_template
        named = found if isinstance(found, dict) else {"default": found}
        tokens = {name: token for name, token in self.tokenizer.special_tokens_map.items() if isinstance(token, str)}
        return checked_template(named.get("default"), tokens, with_tools=named.get("tool_use"))


def checked_template(
    source: str | None, special_tokens: dict[str, str], with_tools: str | None = None
) -> ChatTemplate | None:
    if not source:
        return None
    try:
        compiled(source)
    except TemplateSyntaxError as error:
        raise ConfigError(f"The chat template has an error on line {error.lineno}: {error}") from None
    return ChatTemplate(source=source, with_tools=with_tools, special_tokens=special_tokens)


def as_ids(value: int | list[int] | None) -> list[int]:
    """A checkpoint's configs may name one token, several or none."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def special_tokens_around(plain: list[int], with_special: list[int]) -> tuple[list[int], list[int]]:
    """Those that come before a text and after it, from its tokens without and with them."""
    start = next((at for at in range(len(with_special)) if with_special[at : at + len(plain)] == plain), 0)
    return with_special[:start], with_special[start + len(plain) :]


def repaired(texts: list[str], work: Work) -> list[str]:
    if (mended := [well_formed(text) for text in texts]) != texts:
        work.warn("lone_surrogate", "The input has lone surrogates. The model saw U+FFFD in their place.")
    return mended


async def rendered(template: ChatTemplate, job: ModelInput, work: Work) -> str:
    if len(job.messages or []) <= _INLINE_MESSAGES:
        return template.render(job, work.warn)
    warnings: dict[str, str] = {}
    text = await asyncio.to_thread(template.render, job, warnings.__setitem__)
    for code, message in warnings.items():
        work.warn(code, message)
    return text


def check_known(ids: list[int], vocab_size: int | None, option: str) -> None:
    """Some tokenizers have more tokens than their model, and one of those would kill the engine."""
    if vocab_size and (highest := max(ids, default=0)) >= vocab_size:
        raise refused_option(option, f"Has token {highest}, which the tokenizer knows and the model does not.")
