"""The runner for models with task `embed`. The texts of all jobs share the engine's batch."""

import asyncio
from functools import cached_property
from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.embed import EmbedInput
from stoker_schemas.errors import Failure
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_workers import weights
from stoker_workers.embed.job import DECIMALS, embed_all, fitted, not_finite
from stoker_workers.engine.llm import Engine, prepare
from stoker_workers.runner import Runner, Work
from stoker_workers.text.vocabulary import Vocabulary, check_known

# Subfolders hold the pooling and any projection, so only those with other formats are left out.
_OTHER_FORMATS = ("onnx/*", "openvino/*", "coreml/*")


class EmbedRunner(Runner):
    async def prefetch_weights(self) -> None:
        await asyncio.to_thread(lambda: self._weights)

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

    def check(self) -> dict[str, float]:
        return self._engine.check()

    async def sleep(self) -> bool:
        return await self._engine.sleep()

    async def wake(self) -> None:
        await self._engine.wake()

    async def close(self) -> None:
        await self._engine.close()

    @cached_property
    def _weights(self) -> weights.Weights:
        return weights.fetch(self.setup.config, self.setup.say, _OTHER_FORMATS)

    def _start(self) -> str:
        config = self.setup.config
        folder, revision = self._weights
        self.setup.say("starting vLLM")
        log = prepare(self.setup)
        self._vocabulary = Vocabulary(folder, config.engine.get("trust_remote_code", False))
        # None leaves it to vLLM, which knows the poolings that cannot skip a cached prefix.
        arguments: dict[str, Any] = {"model": str(folder), "runner": "pooling", "enable_prefix_caching": None}
        # The longest context that its cache holds.
        arguments["max_model_len"] = -1
        self._engine = Engine(arguments | config.engine, log)
        loaded = self._engine.config.model_config
        self._context: int = self._engine.context_length
        self._lower_case = bool((loaded.encoder_config or {}).get("do_lower_case"))
        return revision

    async def _prompts(self, job_input: EmbedInput, work: Work) -> list[list[int]]:
        texts = [text.lower() for text in job_input.texts] if self._lower_case else job_input.texts
        encoded = [encoding.ids for encoding in await self._vocabulary.encode(texts, False, work)]
        prompts = fitted(encoded, self._vocabulary.around_text, self._context, work)
        for index, ids in enumerate(prompts):
            check_known(ids, self._engine.config.model_config.get_vocab_size(), f"texts.{index}")
        return prompts

    async def _embed(self, request_id: str, ids: list[int], normalize: bool, tenant: str) -> list[float]:
        from vllm import PoolingParams

        prompt = {"type": "token", "prompt_token_ids": ids, "cache_salt": tenant or None}
        async with self._engine.request(
            request_id, prompt, PoolingParams(task="embed", use_activation=normalize)
        ) as steps:
            vector = (await steps.get()).outputs.data
        if not (vector.numel() and vector.isfinite().all()):
            raise not_finite()
        numbers: list[float] = vector.double().round(decimals=DECIMALS).tolist()
        return numbers
