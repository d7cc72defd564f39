"""What the runners of vLLM's pooling models share. The texts of all jobs share the engine's batch."""

import asyncio
from functools import cached_property
from typing import Any

from stoker_workers import weights
from stoker_workers.engine.llm import Engine, prepare
from stoker_workers.runner import Runner
from stoker_workers.text.vocabulary import Vocabulary

# Subfolders hold the pooling and any projection, so only those with other formats are left out.
_OTHER_FORMATS = ("onnx/*", "openvino/*", "coreml/*")


class PoolingRunner(Runner):
    async def prefetch_weights(self) -> None:
        await asyncio.to_thread(lambda: self._weights)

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
        self._vocab_size: int = loaded.get_vocab_size()
        self._lower_case = bool((loaded.encoder_config or {}).get("do_lower_case"))
        return revision

    async def _pool(self, request_id: str, ids: list[int], tenant: str, **options: Any) -> Any:
        """`options` are vLLM's `PoolingParams`."""
        from vllm import PoolingParams

        prompt = {"type": "token", "prompt_token_ids": ids, "cache_salt": tenant or None}
        async with self._engine.request(request_id, prompt, PoolingParams(**options)) as steps:
            return (await steps.get()).outputs.data
