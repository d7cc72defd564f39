"""Input, length and stopping options, and the outputs, shared by the kinds that write text."""

from array import array
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from stoker_schemas.base import Answer, refuse
from stoker_schemas.codec import Json, dumps
from stoker_schemas.declarations import TaskSpec, tokens_used
from stoker_schemas.errors import Code, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.model_input import ModelInput
from stoker_schemas.model_input import TokenCount as TokenCount
from stoker_schemas.model_input import TokenId as TokenId
from stoker_schemas.prefixes import MOST_BYTES, prefix_hashes
from stoker_schemas.tools import ToolCall

DEFAULT_NEW_TOKENS = 256
MAX_STOPS = 64
MAX_STOP_CHARACTERS = 1024
MAX_SUPPRESSED = 16_384

as_list = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)


def one_or_many(kind: str) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": kind}, {"type": "array", "items": {"type": kind}}]})


OneOrMoreTokens = Annotated[list[TokenId], Field(min_length=1, max_length=32), as_list, one_or_many("integer")]


def _start_of(text: str) -> bytes:
    return text[:MOST_BYTES].encode(errors="replace")


class TextInput(ModelInput):
    decoder_prompt: str | None = Field(None, min_length=1, max_length=100_000)
    """For an encoder-decoder model: how the output begins. The result holds what follows."""
    heal: bool = False
    """The prompt may end inside a word. The model chooses that word's tokens anew, and the output is its rest."""

    max_new_tokens: TokenCount | None = Field(None, ge=1)
    """The default is 256, or what the context leaves."""
    max_length: TokenCount | None = Field(None, ge=1)
    """Counts the prompt too. `max_new_tokens` wins."""
    fill_context: bool = False
    """Go on until the context is full instead of stopping at 256 tokens. `max_new_tokens` then need not fit."""
    min_new_tokens: TokenCount | None = None
    """End-of-text and stop tokens cannot be chosen before this. Stop strings still apply."""
    min_length: TokenCount | None = None
    """Counts the prompt too. `min_new_tokens` wins."""

    stop: Annotated[list[str], Field(max_length=MAX_STOPS), as_list, one_or_many("string")] = []
    """Strings that end the output."""
    include_stop: bool = False
    """Keep the stop string or stop token in the text."""
    stop_token_ids: list[TokenId] = Field([], max_length=64)
    """Tokens that end the output."""
    eos_token_id: OneOrMoreTokens | None = None
    """Replaces the model's end-of-text tokens."""
    ignore_eos: bool = False
    """Write on past end-of-text."""
    skip_special_tokens: bool = True
    """Leave special tokens out of the text."""

    repetition_penalty: float = Field(1.0, ge=0.01, le=100)
    """Above 1, discourages tokens that are in the prompt or the output."""
    no_repeat_ngram_size: int = Field(0, ge=0, le=128)
    """No run of this many tokens is written twice, or copied from the prompt. 0 allows all."""
    bad_words: list[Annotated[str, Field(max_length=256, pattern=r"\S")]] = Field([], max_length=1024)
    """Words whose tokens are never written, with or without a space before them. Case matters."""
    bad_words_ids: list[Annotated[list[TokenId], Field(min_length=1, max_length=256)]] = Field([], max_length=1024)
    """Runs of tokens that are never completed. As in transformers, end-of-text alone is not one."""
    suppress_tokens: list[TokenId] = Field([], max_length=MAX_SUPPRESSED)
    """Tokens that are never written."""
    begin_suppress_tokens: list[TokenId] = Field([], max_length=MAX_SUPPRESSED)
    """Tokens that the output cannot start with. After `forced_bos_token_id`, they apply to the second token."""
    forced_bos_token_id: TokenId | None = None
    """The output's first token."""
    forced_eos_token_id: OneOrMoreTokens | None = None
    """The last token of an output that reaches its maximum length."""

    @model_validator(mode="after")
    def _text_options_agree(self) -> Self:
        if self.heal and self.templated and not self.continue_final_message:
            raise refuse("heal", "Needs a text to go on with: a plain prompt, or continue_final_message.")
        if self.heal and self.forced_bos_token_id is not None:
            raise refuse("heal", "Cannot be combined with forced_bos_token_id, since both choose the first token.")
        if self.ignore_eos and self.eos_token_id:
            raise refuse("eos_token_id", "Has no effect with ignore_eos.")
        for stop in self.stop:
            if not 1 <= len(stop) <= MAX_STOP_CHARACTERS:
                raise refuse("stop", f"Each needs 1 to {MAX_STOP_CHARACTERS} characters (got {len(stop)}).")
        least, most = self.min_new_tokens, self.max_new_tokens
        if least and most and least > most:
            raise refuse("min_new_tokens", f"Must be at most max_new_tokens, {most} (got {least}).")
        return self

    def token_fields(self) -> dict[str, list[int]]:
        lists = ("token_ids", "stop_token_ids", "eos_token_id", "suppress_tokens", "begin_suppress_tokens")
        return {name: getattr(self, name) or [] for name in (*lists, "forced_eos_token_id")} | {
            "bad_words_ids": [token for run in self.bad_words_ids for token in run],
            "forced_bos_token_id": [] if self.forced_bos_token_id is None else [self.forced_bos_token_id],
        }

    def cost(self, file_bytes: int) -> float:
        asked = self.max_new_tokens or self.max_length
        likely = 8 * DEFAULT_NEW_TOKENS
        # With `fill_context`, a maximum is only a bound, and clients send ones far above what they expect.
        new_tokens = min(asked or likely, likely) if self.fill_context else asked or DEFAULT_NEW_TOKENS
        return self.prompt_cost() + self.sequences * new_tokens

    def prefix_hashes(self, tenant: str, model: str) -> list[int]:
        # Templates put the tools before the conversation.
        tools = [tool.model_dump() for tool in self.offered_tools()]
        salt = [tenant, model, self.adapter, self.templated, self.chat_template_kwargs, tools]
        return prefix_hashes(dumps(salt), self._prompt_pieces())

    def _prompt_pieces(self) -> Iterator[bytes]:
        if self.token_ids:
            yield array("I", self.token_ids[: MOST_BYTES // 4]).tobytes()
        if self.prompt:
            yield _start_of(self.prompt)
        for message in self.messages or []:
            parts = (part.text or part.file_id or part.url or "" for part in message.parts)
            calls = (dumps(call.model_dump()) for call in message.tool_calls or [])
            yield b"\n".join(map(_start_of, (message.role, *parts, *calls)))

    @property
    def sequences(self) -> int:
        """How many the engine writes side by side."""
        return 1

    def check(self, limits: ModelLimits) -> None:
        super().check(limits)
        if self.decoder_prompt and limits.encoder_decoder is False:
            reason = "Is for encoder-decoder models. With this one, put the text at the end of the prompt."
            raise refused_option("decoder_prompt", reason, Code.UNSUPPORTED)
        if self.heal and limits.encoder_decoder:
            raise refused_option("heal", "An encoder-decoder model does not go on with its prompt.", Code.UNSUPPORTED)

    def check_length(self, prompt_tokens: int, limits: ModelLimits) -> None:
        context, prompt_tokens = limits.context_length, min(prompt_tokens, self.truncate or prompt_tokens)
        if context is None:
            return
        fits = f"The model's context is {context} tokens"
        if prompt_tokens > (context if limits.encoder_decoder else context - 1):
            reason = f"{fits}, and the prompt has at least {prompt_tokens}. Shorten it, or set truncate."
            raise refused_option(self.source, reason, Code.CONTEXT_EXCEEDED)
        if limits.encoder_decoder:
            # The output follows only the decoder's start token.
            prompt_tokens = 1
        if self.max_new_tokens:
            if prompt_tokens + self.max_new_tokens > context and not self.fill_context:
                reason = f"{fits}, which leaves at most {context - prompt_tokens} (got {self.max_new_tokens})."
                raise refused_option("max_new_tokens", reason, Code.CONTEXT_EXCEEDED)
        elif self.max_length and self.max_length > context:
            raise refused_option("max_length", f"{fits} (got {self.max_length}).", Code.CONTEXT_EXCEEDED)

    def new_token_range(self, prompt_tokens: int, context: int) -> tuple[int, int]:
        """The fewest and the most tokens to write after this prompt."""
        self.check_length(prompt_tokens, ModelLimits(context_length=context))
        least, name = self.min_new_tokens, "min_new_tokens"
        if least is None:
            least, name = max(0, (self.min_length or 0) - prompt_tokens), "min_length"
        if self.max_new_tokens:
            most = min(self.max_new_tokens, context - prompt_tokens)
        elif self.max_length:
            if (most := self.max_length - prompt_tokens) < 1:
                reason = f"Must be more than the prompt's {prompt_tokens} tokens (got {self.max_length})."
                raise refused_option("max_length", reason)
        else:
            most = min(context if self.fill_context else max(DEFAULT_NEW_TOKENS, least), context - prompt_tokens)
        if least > most:
            raise refused_option(name, f"Asks for {least} new tokens, but there is room for {most}.")
        return least, most


class Alternative(Answer):
    id: int
    text: str
    logprob: float
    special: bool = False


class Token(Alternative):
    top: list[Alternative] = Field(default_factory=list)
    """The likeliest tokens at this position, best first."""


class PromptToken(Answer):
    id: int
    text: str
    logprob: float | None
    """Null for the first token, which nothing predicts."""
    special: bool = False
    top: list[Alternative] = Field(default_factory=list)


class Output(Answer):
    text: str
    token_ids: list[int]
    """Every token that the model wrote, the one that ended it included."""
    finish_reason: str | None = None
    """`eos`, `stop`, `length`, `tool_call` or `cancelled`; null while it is being written."""
    tokens: list[Token] | None = None
    """With `logprobs`. A character that spans several tokens is in the `text` of the last of them."""
    reasoning: str | None = None
    """What the model's `reasoning_parser` took out of the text."""
    late_reasoning: str | None = Field(None, exclude_if=lambda text: text is None)
    """The end of `reasoning`, if the model went back to reasoning after it had begun the text."""
    tool_calls: list[ToolCall] | None = None
    """What the model's `tool_parser` took out of the text."""
    parsed: dict[str, Any] | None = None
    """What each of the model's `output_parsers` made of the finished text."""


class Delta(Output):
    """What to append to the output at `index`."""

    index: int


class Usage(Answer):
    prompt_tokens: int = 0
    output_tokens: int = 0


class TextUsage(Usage):
    cached_tokens: int = 0
    """How many of `prompt_tokens` came from the engine's cache, and were not read again."""
    draft_tokens: int | None = Field(None, exclude_if=lambda count: count is None)
    """With speculative decoding, how many tokens were guessed."""
    accepted_draft_tokens: int | None = Field(None, exclude_if=lambda count: count is None)
    """How many of the guesses were right."""


def tokens_spent(result: Json, _progress: Json) -> float:
    """In the unit of `TextInput.cost`. A prompt that was read stays paid for, however short its answer."""
    prompt_tokens, output_tokens = tokens_used(result)
    return prompt_tokens / 10 + output_tokens


TASK = TaskSpec(
    name="text",
    runner="stoker_workers.text.runner:TextRunner",
    estimate="stoker_workers.text.estimate:estimate",
    preload="stoker_workers.engine.preload:preload",
    uses_vllm=True,
    settings=(
        "adapters",
        "chat_template",
        "tool_parser",
        "reasoning_parser",
        "logits_processors",
        "stopping_rules",
        "output_parsers",
        "watermark_key",
        "max_scored_tokens",
        "reorder_seconds",
        "inspect",
        "max_tensor_bytes",
    ),
    encoder_decoder_runner="stoker_workers.seq2seq.runner:Seq2SeqRunner",
    gguf_runner="stoker_workers.gguf.text:GgufTextRunner",
    core_weight=6,
    has_tokenizer=True,
    stand_ins=("tgi", "dummy"),
    # Speculation can rule out the forcing that some jobs need to resume.
    resumes=lambda engine: not engine.get("speculative_config"),
)
