"""A loaded text model, as the jobs that run on it see it."""

from dataclasses import dataclass, field
from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.facts import ModelLimits
from stoker_schemas.model_config import WATERMARK_KEY
from stoker_schemas.text import TextInput
from stoker_workers.engine.llm import Engine
from stoker_workers.runner import Work
from stoker_workers.text.adapters import Adapter
from stoker_workers.text.images import with_images
from stoker_workers.text.vocabulary import Vocabulary, check_known


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    least: int
    """The fewest new tokens."""
    most: int
    images: Json = field(default_factory=dict)
    """What vLLM needs beside `ids`, if the prompt holds images."""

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

    @property
    def lora_request(self) -> Any:
        return self.adapter.request if self.adapter else None

    async def prompt(self, job_input: TextInput, work: Work) -> Prompt:
        """Raises `Failure` for anything that must not reach the engine."""
        job_input.check(self.limits)
        ids = await self.vocabulary.prompt_ids(job_input, work)
        images = await with_images(self.engine, ids, job_input.images(), work) if job_input.images() else {}
        ids = images.pop("prompt_token_ids", ids)
        spans = [span for spans in images.get("mm_placeholders", {}).values() for span in spans]
        for_images = {at for span in spans for at in range(span.offset, span.offset + span.length)}
        check_known(
            [i for at, i in enumerate(ids) if at not in for_images] if spans else ids,
            self.limits.vocab_size,
            job_input.source,
        )
        job_input.check_length(len(ids), self.limits)
        assert self.limits.context_length
        return Prompt(ids, *job_input.new_token_range(len(ids), self.limits.context_length), images)


def adapter_checkpoint(adapter: Adapter | None, work: Work) -> Json:
    """What the job's checkpoints must hold. If an earlier attempt had other weights, the job starts over."""
    revision = adapter.revision if adapter else None
    if work.result and (work.checkpoint or {}).get("adapter") != revision:
        work.start_over("The adapter has changed, so the job started over.")
    return {"adapter": revision} if revision else {}
