"""The `generation` kind."""

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stoker_schemas.base import Answer, quoted, refuse
from stoker_schemas.codec import Json, dumps
from stoker_schemas.declarations import Kind
from stoker_schemas.deltas import Deltas
from stoker_schemas.errors import Code, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.gen_ai import GenAI, text_operation
from stoker_schemas.progress import Update
from stoker_schemas.structured import MAX_BYTES, Structured
from stoker_schemas.text import Delta, Output, PromptToken, TextInput, TextUsage, tokens_spent
from stoker_schemas.tools import NamedTool, Tool
from stoker_schemas.unions import any_form

EXAMPLE: Json = {"messages": [{"role": "user", "content": "Name three lighthouses."}], "max_new_tokens": 64}

MAX_SEQUENCES = 64

_CUTS = ("top_k", "top_p", "min_p", "typical_p", "tfs_z")
_SHAPE_THE_DRAW = ("temperature", *_CUTS, "mirostat")
# Beside its default, the value with which an option does nothing.
_NEUTRAL = {"top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1, "tfs_z": 1, "mirostat": 0, "best_of": 1}
_TUNES = {
    "mirostat_tau": ["mirostat"],
    "mirostat_eta": ["mirostat"],
    "min_tokens_to_keep": ["typical_p", "tfs_z"],
    "repeat_last_n": ["repetition_penalty"],
    "penalize_newline": ["repetition_penalty"],
    "tool_choice": ["tools"],
    "negative_prompt": ["guidance_scale"],
    "relevance_weight": ["pruning_ratio"],
}
_AGAINST_A_STRUCTURE = ("ignore_eos", "forced_bos_token_id", "forced_eos_token_id", "heal")

TokenKey = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]


class GenerationInput(TextInput):
    do_sample: bool | None = None
    """Decoding is greedy unless this is true or a sampling option is set."""
    temperature: float | None = Field(None, ge=0, le=2)
    """0 is greedy. Values under 0.01 count as 0.01."""
    top_k: int | None = Field(None, ge=0, lt=2**31)
    """Draw from the K likeliest tokens; 0 for all."""
    top_p: float | None = Field(None, gt=0, le=1)
    """Draw from the likeliest tokens that together have this probability."""
    min_p: float | None = Field(None, ge=0, le=1)
    """Drop tokens less likely than this share of the best one."""
    tfs_z: float | None = Field(None, gt=0, le=1)
    """Tail-free sampling: drop the tail past this share of the sorted probabilities' curvature."""
    typical_p: float | None = Field(None, gt=0, le=1)
    """Draw from the tokens whose surprise is nearest the expected one, up to this probability."""
    min_tokens_to_keep: int = Field(1, ge=1, lt=2**31)
    """The fewest tokens that `tfs_z` and `typical_p` leave."""
    mirostat: int | None = Field(None, ge=0, le=2)
    """Version 1 or 2 of Mirostat, which steers the output's surprise in place of the cuts above. 0 is off."""
    mirostat_tau: float = Field(5.0, gt=0, le=32)
    """The surprise to aim for, in bits per token."""
    mirostat_eta: float = Field(0.1, gt=0, le=1)
    """How fast Mirostat corrects itself."""
    seed: int | None = Field(None, ge=0, lt=2**64)
    """Drawn at submit if a sampled job has none. Output i uses seed + i."""
    n: int = Field(1, ge=1, le=MAX_SEQUENCES)
    """How many outputs to sample."""
    best_of: int | None = Field(None, ge=1, le=MAX_SEQUENCES)
    """Sample this many, and return the `n` with the highest mean log-probability. The text comes at the end."""

    repeat_last_n: int = Field(-1, ge=-1, lt=2**31)
    """`repetition_penalty` looks at this many tokens; -1 for all."""
    penalize_newline: bool = True
    """Whether `repetition_penalty` applies to the newline token."""
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    """Taken from a token's logit for each time that it is in the output."""
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    """Taken from a token's logit once it is in the output."""
    logit_bias: dict[TokenKey, Annotated[float, Field(ge=-100, le=100)]] = Field({}, max_length=1024)
    """Added to the logits of these token ids."""
    watermark: bool = False
    """Favour a keyed half of the vocabulary at each step, so that `stoker watermark` can recognise the text."""
    guidance_scale: float = Field(1.0, ge=0.01, le=20)
    """Classifier-free guidance. Above 1, favours what the prompt makes likelier than `negative_prompt` does."""
    negative_prompt: str | None = Field(None, min_length=1)
    """What to steer away from. In a chat it is the user's only turn. The default is the prompt's last token."""

    num_assistant_tokens: int | None = Field(None, ge=0, lt=2**31)
    """With speculative decoding, the most tokens to guess in a step. The default and the limit are the model's."""
    assistant_confidence_threshold: float = Field(0.0, ge=0, le=1)
    """A draft ends with the first token that the draft model finds less likely than this."""
    max_ngram_size: int | None = Field(None, ge=1, lt=2**31)
    """With n-gram lookup, the most tokens to match. The default and the limit are the model's."""
    pruning_ratio: int = Field(0, ge=0, le=99)
    """The percentage of each picture's tokens to drop. Those that stay are unlike each other, and bear on the text."""
    relevance_weight: float = Field(0.5, ge=0, le=1)
    """How much it counts in pruning that a token bears on the text. With 0, only diversity counts."""

    structured: Structured | None = None
    """Hold the output to a JSON schema, a regular expression, a grammar, a choice or a structural tag."""
    tools: list[Tool] = Field([], max_length=128)
    """Functions that the model may call. Needs a model with a `tool_parser`."""
    tool_choice: Annotated[Literal["auto", "none", "required"] | NamedTool, any_form] = "auto"
    """Whether the model may, may not or must call a tool, or the tool that it must call."""
    extra: dict[str, Any] = {}
    """Passed to the model's own logits processors, stopping rules and output parsers."""

    echo: bool = False
    """Start each output's text with the prompt."""
    logprobs: int | None = Field(None, ge=0, le=1000)
    """Return each token's log-probability, before any penalty, with this many alternatives."""
    prompt_logprobs: int | None = Field(None, ge=0, le=1000)
    """The same for the prompt's tokens, as the result's `prompt_tokens`."""

    @model_validator(mode="after")
    def _sampling_options_agree(self) -> Self:
        for name, tuned in _TUNES.items():
            if self.uses(name) and self.model_fields_set.isdisjoint(tuned):
                raise refuse(name, f"Has no effect without {' or '.join(tuned)}.")
        if self.pruning_ratio and not self.images():
            raise refuse("pruning_ratio", "Has no effect without images.")
        if self.do_sample is False and self.temperature != 0:
            for name in filter(self.uses, _SHAPE_THE_DRAW):
                raise refuse(name, "Has no effect with do_sample false.")
        for name in filter(self.uses, _CUTS if self.mirostat else ()):
            raise refuse(name, "Cannot be combined with mirostat, which makes its own cut.")
        for name in filter(self.uses, () if self.sampled else ("n", "best_of")):
            raise refuse(name, f"Greedy decoding has one output (got {getattr(self, name)}). Turn sampling on.")
        if self.best_of and self.best_of < self.n:
            raise refuse("best_of", f"Must be at least n, {self.n} (got {self.best_of}).")
        return self

    @model_validator(mode="after")
    def _structure_options_agree(self) -> Self:
        names = [tool.function.name for tool in self.tools]
        if len(set(names)) < len(names):
            raise refuse("tools", f"Two are named {quoted(max(names, key=names.count))}.")
        if isinstance(self.tool_choice, NamedTool) and self.tool_choice.function.name not in names:
            raise refuse("tool_choice", f"There is no tool {quoted(self.tool_choice.function.name)} in tools.")
        if self.must_call and not self.tools:
            raise refuse("tool_choice", "Needs at least one of tools.")
        if self.must_call and self.structured:
            raise refuse("structured", "Has no effect when tool_choice demands a call.")
        for index, tool in enumerate(self.tools):
            if self.is_strict(tool) and (reason := tool.function.flaw):
                raise refuse(f"tools.{index}.function.parameters", f"{reason} Change it, or set strict to false.")
        if self.structured or self.must_call or any(map(self.is_strict, self.tools)):
            for name in filter(self.uses, _AGAINST_A_STRUCTURE):
                raise refuse(name, "Cannot be combined with a structure, which decides how the output starts and ends.")
        if self.extra and (size := len(dumps(self.extra))) > MAX_BYTES:
            raise refuse("extra", f"Must be at most {MAX_BYTES} bytes of JSON (got {size}).")
        return self

    def uses(self, option: str) -> bool:
        """Whether it was given a value that does something."""
        if option not in self.model_fields_set:
            return False
        value = getattr(self, option)
        return value not in (type(self).model_fields[option].default, _NEUTRAL.get(option))

    @property
    def sampled(self) -> bool:
        if self.temperature == 0:
            return False
        if self.do_sample is not None:
            return self.do_sample
        return (
            self.sequences > 1
            or not self.model_fields_set.isdisjoint(("temperature", *_CUTS, "seed"))
            or bool(self.mirostat)
        )

    @property
    def sequences(self) -> int:
        return max(self.n, self.best_of or 1)

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    def is_strict(self, tool: Tool) -> bool:
        if tool.function.strict is None:
            return self.must_call and not tool.function.flaw
        return tool.function.strict and self.tool_choice != "none"

    def offered_tools(self) -> list[Tool]:
        return self.tools

    def cost(self, file_bytes: int) -> float:
        return super().cost(file_bytes) * (2 if self.uses("guidance_scale") else 1)

    def token_fields(self) -> dict[str, list[int]]:
        return super().token_fields() | {"logit_bias": list(map(int, self.logit_bias))}

    def stored(self) -> Json:
        # 48 bits survive a trip through JavaScript.
        drawn = {"seed": secrets.randbits(48)} if self.sampled and self.seed is None else {}
        return super().stored() | drawn

    def check(self, limits: ModelLimits) -> None:
        super().check(limits)
        for name, reason in (limits.unsupported or {}).items():
            if self.uses(name):
                raise refused_option(name, reason, Code.UNSUPPORTED)
        for name in ("logprobs", "prompt_logprobs"):
            if limits.max_logprobs is not None and (getattr(self, name) or 0) > limits.max_logprobs:
                reason = f"This model gives at most {limits.max_logprobs} (got {getattr(self, name)})."
                raise refused_option(name, reason, Code.UNSUPPORTED)
        self._check_drafts(limits)

    def _check_drafts(self, limits: ModelLimits) -> None:
        length, size = self.num_assistant_tokens, self.max_ngram_size
        if length and limits.max_assistant_tokens and length > limits.max_assistant_tokens:
            reason = f"This model guesses at most {limits.max_assistant_tokens} tokens (got {length})."
            raise refused_option("num_assistant_tokens", reason, Code.UNSUPPORTED)
        if size and (sizes := limits.ngram_sizes) and not sizes[0] <= size <= sizes[1]:
            reason = f"This model matches {sizes[0]} to {sizes[1]} tokens (got {size})."
            raise refused_option("max_ngram_size", reason, Code.UNSUPPORTED)

    def check_length(self, prompt_tokens: int, limits: ModelLimits) -> None:
        super().check_length(prompt_tokens, limits)
        most, scored = limits.max_scored_tokens, min(prompt_tokens, self.truncate or prompt_tokens)
        if self.prompt_logprobs is not None and most is not None and scored > most:
            reason = (
                f"This model scores prompts of up to {most} tokens (max_scored_tokens), and this has {scored} or more."
            )
            raise refused_option("prompt_logprobs", reason, Code.UNSUPPORTED)


class GenerationResult(Answer):
    outputs: list[Output] = Field(default_factory=list)
    seed: int | None = None
    usage: TextUsage = TextUsage()
    """With `best_of`, `output_tokens` counts every candidate."""
    prompt_tokens: list[PromptToken] | None = None
    """With `prompt_logprobs`."""


class GenerationUpdate(Update):
    deltas: Annotated[list[Delta] | None, Deltas(into="outputs")] = None
    """What each output has gained."""


def _has_schemas(stored: Json) -> bool:
    """Any option of a workflow's step may still be a reference, so no shape is assumed."""
    return bool(stored.get("tools")) or '"json_schema"' in dumps(stored.get("structured"))


KIND = Kind(
    name="generation",
    task="text",
    input=GenerationInput,
    result=GenerationResult,
    update=GenerationUpdate,
    example=EXAMPLE,
    cost_spent=tokens_spent,
    revisions={"whole_schemas": _has_schemas},
    gen_ai=GenAI(
        operation=text_operation,
        output_type="text",
        options={
            "max_new_tokens": "max_tokens",
            "n": "choice.count",
            "temperature": "temperature",
            "top_k": "top_k",
            "top_p": "top_p",
            "frequency_penalty": "frequency_penalty",
            "presence_penalty": "presence_penalty",
            "seed": "seed",
        },
    ),
)
