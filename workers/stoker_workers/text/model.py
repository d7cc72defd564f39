"""A loaded text model, as the jobs that run on it see it."""

from dataclasses import dataclass, field
from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.generation import GenerationInput
from stoker_schemas.model_config import WATERMARK_KEY
from stoker_schemas.prompts import Message
from stoker_schemas.text import TextInput
from stoker_workers.engine.llm import Engine
from stoker_workers.runner import Work
from stoker_workers.text.adapters import Adapter
from stoker_workers.text.healing import NO_HEALING, Healer, Healing
from stoker_workers.text.images import with_images
from stoker_workers.text.pruning import pruned
from stoker_workers.text.vocabulary import Vocabulary, check_known


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    least: int
    """The fewest new tokens."""
    most: int
    images: Json = field(default_factory=dict)
    """What vLLM needs beside `ids`, if the prompt holds images."""
    healing: Healing = NO_HEALING
    negative: list[int] = field(default_factory=list)
    """With guidance."""
    source: list[int] = field(default_factory=list)
    """What an encoder reads. `ids` is then the decoder's start token, and any `decoder_prompt`."""

    @property
    def length(self) -> int:
        """For the job's usage."""
        return len(self.source) + len(self.ids) - 1 if self.source else len(self.ids)

    def for_engine(self, tenant: str, extension: list[int] | None = None) -> Json:
        """The prompt argument of `Engine.request`. Tenants share no cached prefixes."""
        ids = self.ids + extension if extension else self.ids
        return {"type": "token", **self.images, "prompt_token_ids": ids, "cache_salt": tenant}


@dataclass(frozen=True)
class TextModel:
    engine: Engine
    vocabulary: Vocabulary
    limits: ModelLimits
    has_rules: bool
    """Whether the engine's mode allows our logits processor."""
    adapter: Adapter | None = None
    """That of the job which this copy is for."""
    watermark_key: int = WATERMARK_KEY
    healer: Healer | None = None

    @property
    def lora_request(self) -> Any:
        return self.adapter.request if self.adapter else None

    async def prompt(self, job_input: TextInput, work: Work) -> Prompt:
        """Raises `Failure` for anything that must not reach the engine."""
        job_input.check(self.limits)
        ids = await self.vocabulary.prompt_ids(job_input, work)
        images = await with_images(self.engine, ids, job_input.images(), work) if job_input.images() else {}
        if isinstance(job_input, GenerationInput) and job_input.pruning_ratio:
            question = next((turn.text for turn in reversed(job_input.messages or []) if turn.role == "user"), "")
            query = await self.vocabulary.token_ids(question, False, work)
            check_known(query, self.limits.vocab_size, "messages")
            images = pruned(images, job_input.pruning_ratio, job_input.relevance_weight, query)
        ids = images.pop("prompt_token_ids", ids)
        spans = [span for spans in images.get("mm_placeholders", {}).values() for span in spans]
        for_images = {at for span in spans for at in range(span.offset, span.offset + span.length)}
        text_ids = [token for at, token in enumerate(ids) if at not in for_images] if spans else ids
        check_known(text_ids, self.limits.vocab_size, job_input.source)
        job_input.check_length(len(ids), self.limits)
        assert self.limits.context_length
        least, most = job_input.new_token_range(len(ids), self.limits.context_length)
        healing = await self.healer.heal(ids, most) if job_input.heal and self.healer else NO_HEALING
        ids = ids[: len(ids) - len(healing.tokens)]
        negative: list[int] = []
        if isinstance(job_input, GenerationInput) and job_input.uses("guidance_scale"):
            negative = await self._negative(job_input, most, work) if job_input.negative_prompt else ids[-1:]
        return Prompt(ids, least, most, images, healing, negative)

    async def _negative(self, job_input: GenerationInput, most: int, work: Work) -> list[int]:
        text = job_input.negative_prompt or ""
        if job_input.templated:
            system = [turn for turn in job_input.messages or [] if turn.role in ("system", "developer")]
            turns = [Message(role=turn.role, content=turn.text) for turn in system]
            changes: Json = {"messages": [*turns, Message(role="user", content=text)], "prompt": None}
            changes |= {"continue_final_message": False, "truncate": None}
            ids = await self.vocabulary.prompt_ids(job_input.model_copy(update=changes), work)
        elif not (ids := await self.vocabulary.token_ids(text, True, work)):
            raise refused_option("negative_prompt", "Has no tokens in this model's vocabulary.")
        check_known(ids, self.limits.vocab_size, "negative_prompt")
        if len(ids) > (room := (self.limits.context_length or 0) - most):
            reason = f"Beside {most} new tokens, the model's context has room for {room} (got {len(ids)})."
            raise refused_option("negative_prompt", reason, Code.CONTEXT_EXCEEDED)
        return ids


def temperature_of(job_input: GenerationInput) -> float:
    """Of a sampled job, on any engine."""
    return max(job_input.temperature or 1.0, 0.01)


def adapter_checkpoint(adapter: Adapter | None, work: Work) -> Json:
    """What the job's checkpoints must hold. If an earlier attempt had other weights, the job starts over."""
    revision = adapter.revision if adapter else None
    if work.result and (work.checkpoint or {}).get("adapter") != revision:
        work.start_over("The adapter has changed, so the job started over.")
    return {"adapter": revision} if revision else {}
