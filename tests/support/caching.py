"""A runner for routing tests, with the prefix cache of an engine and no model. A token is four characters.

Reading a prompt takes `engine.read_seconds` for each token that is not cached, one job at a time. As in an engine
that caches only finished blocks, jobs that start together each read their prompt.
"""

import asyncio
from collections import OrderedDict

from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_workers.runner import Runner

_BLOCK_TOKENS = 16


def caching_model(cache_tokens=100_000, read_seconds=0.00005, step_seconds=0.002, **config):
    engine = {"cache_tokens": cache_tokens, "read_seconds": read_seconds, "step_seconds": step_seconds}
    return {"source": "caching", "runner": f"{__name__}:CachingRunner", "engine": engine} | config


def hit_rate(usages):
    return sum(usage.cached_tokens for usage in usages) / sum(usage.prompt_tokens for usage in usages)


class CachingRunner(Runner):
    async def load(self):
        self._engine, self._blocks, self._reading = self.setup.config.engine, OrderedDict(), asyncio.Lock()
        return ModelFacts(revision="r1", limits=ModelLimits(kv_cache_tokens=self._engine["cache_tokens"]))

    async def run(self, work):
        given, count = work.input, work.input.max_new_tokens
        prompt = given.prompt or "".join(message.text for message in given.messages)
        tokens, cached = len(prompt) // 4, _BLOCK_TOKENS * self._hits(work.tenant, prompt)
        async with self._reading:
            await asyncio.sleep((tokens - cached) * self._engine["read_seconds"])
        self._keep(work.tenant, prompt)
        work.alive()
        await asyncio.sleep(count * self._engine["step_seconds"])
        self._keep(work.tenant, prompt + (text := "and " * count))
        delta = {"index": 0, "text": text, "token_ids": [0] * count, "finish_reason": "length"}
        usage = {"prompt_tokens": tokens, "output_tokens": count, "cached_tokens": cached}
        work.report({"deltas": [delta], "result": {"usage": usage, "seed": None}})

    def _hits(self, tenant, text):
        keys = _block_keys(tenant, text)
        return next((index for index, key in enumerate(keys) if key not in self._blocks), len(keys))

    def _keep(self, tenant, text):
        # Last first, so that a prompt's end is evicted before its start.
        for key in reversed(_block_keys(tenant, text)):
            self._blocks[key] = None
            self._blocks.move_to_end(key)
        while len(self._blocks) * _BLOCK_TOKENS > self._engine["cache_tokens"]:
            self._blocks.popitem(last=False)


def _block_keys(tenant, text):
    return [hash((tenant, text[:end])) for end in range(4 * _BLOCK_TOKENS, len(text) + 1, 4 * _BLOCK_TOKENS)]
