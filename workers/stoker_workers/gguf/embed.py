"""The runner for GGUF files with task `embed`."""

import asyncio
import math

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.embed import EmbedInput
from stoker_schemas.errors import Failure
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_workers.embed.job import DECIMALS, embed_all, fitted, not_finite
from stoker_workers.gguf.runner import GgufRunner
from stoker_workers.gguf.settings import read_settings
from stoker_workers.runner import Work
from stoker_workers.text.vocabulary import repaired


class GgufEmbedRunner(GgufRunner):
    async def load(self) -> ModelFacts:
        header = await self._read_header()
        pooling, context = read_settings(self.setup.config).pooling, self._sizes.context
        if not (pooling or header.get("pooling_type")):
            raise ConfigError("The file does not say how to pool its tokens. Set engine.pooling, or give it task text.")
        # A text is read in one step.
        flags = ["--embedding", "--batch-size", str(context), "--ubatch-size", str(context)]
        await self._start_server([*flags, *(["--pooling", pooling] if pooling else [])])
        await self._build_tokenizer(header)
        self._room = asyncio.Semaphore(max(1, min(self._sizes.slots, self._sizes.cache_tokens // context)))
        try:
            sample = await self._embed(await self._server.tokenize("a", True), normalize=True)
        except Failure as failure:
            raise ConfigError(f"{self.setup.config.source} makes no embeddings. {failure.message}") from failure
        self._limits = ModelLimits(
            context_length=context, dimensions=len(sample), chat_template=False, device=self._device
        )
        stored = self._backend.to_str() if self._can_count else None
        return ModelFacts(revision=self._file.revision, limits=self._limits, tokenizer=stored)

    async def run(self, work: Work) -> Json:
        job_input = work.input
        assert isinstance(job_input, EmbedInput)
        job_input.check(self._limits)
        texts = [await self._server.tokenize(text, False) for text in repaired(job_input.texts, work)]
        prompts = fitted(texts, self._around_text, self._sizes.context, work)
        return await embed_all(prompts, lambda _index, ids: self._embed(ids, job_input.normalize), work)

    async def _embed(self, ids: list[int], normalize: bool) -> list[float]:
        body = {"input": ids, "embd_normalize": 2 if normalize else -1, "cache_prompt": False}
        async with self._room:
            (answer,) = await self._server.post("/embeddings", body)
        (vector,) = answer["embedding"]
        if not all(number is not None and math.isfinite(number) for number in vector):
            raise not_finite()
        return [round(number, DECIMALS) for number in vector]
