"""The runner for models with task `embed`."""

import asyncio

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.embed import EmbedInput
from stoker_schemas.errors import Failure
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_workers.embed.job import DECIMALS, embed_all, fitted, not_finite
from stoker_workers.embed.pooling import PoolingRunner
from stoker_workers.runner import Work
from stoker_workers.text.vocabulary import check_known


class EmbedRunner(PoolingRunner):
    async def load(self) -> ModelFacts:
        revision = await asyncio.to_thread(self._start)
        self.setup.say("warming up")
        try:
            sample = await self._embed("warm-up", self._vocabulary.backend.encode("a").ids, True, "")
        except Failure as failure:
            raise ConfigError(f"{self.setup.config.source} makes no embeddings. {failure.message}") from failure
        self._limits = ModelLimits(context_length=self._context, dimensions=len(sample), chat_template=False)
        return ModelFacts(revision=revision, limits=self._limits, tokenizer=self._vocabulary.stored())

    async def run(self, work: Work) -> Json:
        job_input = work.input
        assert isinstance(job_input, EmbedInput)
        job_input.check(self._limits)
        prompts = await self._prompts(job_input, work)

        async def embed(index: int, ids: list[int]) -> list[float]:
            return await self._embed(f"{work.id}-{index}", ids, job_input.normalize, work.tenant)

        return await embed_all(prompts, embed, work)

    async def _prompts(self, job_input: EmbedInput, work: Work) -> list[list[int]]:
        texts = [text.lower() for text in job_input.texts] if self._lower_case else job_input.texts
        encoded = [encoding.ids for encoding in await self._vocabulary.encode(texts, False, work)]
        prompts = fitted(encoded, self._vocabulary.around_text, self._context, work)
        for index, ids in enumerate(prompts):
            check_known(ids, self._vocab_size, f"texts.{index}")
        return prompts

    async def _embed(self, request_id: str, ids: list[int], normalize: bool, tenant: str) -> list[float]:
        vector = await self._pool(request_id, ids, tenant, task="embed", use_activation=normalize)
        if not (vector.numel() and vector.isfinite().all()):
            raise not_finite()
        numbers: list[float] = vector.double().round(decimals=DECIMALS).tolist()
        return numbers
