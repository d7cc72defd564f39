"""The runner for GGUF files with task `text`."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stoker_schemas.chat_template import ChatTemplate
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.generation import GenerationInput
from stoker_workers.engine.adapter_set import AdapterSet
from stoker_workers.gguf import files
from stoker_workers.gguf.adapters import GgufAdapters
from stoker_workers.gguf.runner import GgufRunner
from stoker_workers.gguf.sampling import UNSUPPORTED, options_of
from stoker_workers.gguf.server import LlamaServer
from stoker_workers.gguf.slots import Slots
from stoker_workers.gguf.split_characters import left_out
from stoker_workers.gguf.structures import Structures
from stoker_workers.json_schema.process import SchemaProcess
from stoker_workers.runner import Work
from stoker_workers.text.job import GenerationJob, Step
from stoker_workers.text.model import Prompt
from stoker_workers.text.plugins import Plugins
from stoker_workers.text.vocabulary import BaseVocabulary, checked_template, repaired

log = logging.getLogger(__name__)

_OTHER_KINDS = {
    "beam": "This model is a GGUF file, and beam search needs vLLM.",
    "inspect": "This model is a GGUF file, and llama.cpp's server does not show its layers.",
}
# The largest means a random seed to llama.cpp.
_SEEDS = 2**32 - 1


class GgufTextRunner(GgufRunner):
    async def prefetch_weights(self) -> None:
        await super().prefetch_weights()
        for source in self.setup.config.adapters.values():
            # The load meets any error again, and says whose it is.
            with contextlib.suppress(Exception):
                await asyncio.to_thread(files.fetch, source, None, self.setup.say)

    async def load(self) -> ModelFacts:
        config, header = self.setup.config, await self._read_header()
        self._plugins = Plugins(config)
        template = _template(header, config.chat_template)
        self._loras = GgufAdapters(header.get("general.architecture", ""), self.setup.say)
        await self._loras.start_with(list(config.adapters.values()), self._start_server, self.close)
        await self._build_tokenizer(header)
        self._vocabulary = _Vocabulary(self._server, self._backend, template, await self._ending_tokens())
        self._slots = Slots(self._sizes.slots, self._sizes.cache_tokens)
        self._structures = Structures(self._server, self._slots, self._schemas)
        self._limits = ModelLimits(
            context_length=self._sizes.context,
            vocab_size=len(header["tokenizer.ggml.tokens"]),
            chat_template=template is not None,
            max_images=0,
            unsupported=UNSUPPORTED,
            unsupported_kinds=_OTHER_KINDS,
            encoder_decoder=False,
            device=self._device,
            kv_cache_tokens=self._sizes.cache_tokens,
        )
        # Dropping one only takes its name away, since the server keeps it until it stops.
        self._adapters = AdapterSet(self._loras.load, unload=lambda _: asyncio.sleep(0))
        if not self._can_count:
            log.warning("The API cannot count this model's tokens: it splits words in a way that only llama.cpp knows.")
        stored = await asyncio.to_thread(self._vocabulary.stored) if self._can_count else None
        return ModelFacts(
            revision=self._file.revision, limits=await self.change_adapters(config.adapters), tokenizer=stored
        )

    async def run(self, work: Work) -> Json | None:
        job_input = work.input
        if not isinstance(job_input, GenerationInput):
            raise Failure(Code.UNSUPPORTED, f"kind: {_OTHER_KINDS[work.kind]}", "kind")
        job_input.check(self._limits)
        ids = await self._vocabulary.prompt_ids(job_input, work)
        prompt = Prompt(ids, *job_input.new_token_range(len(ids), self._sizes.context))
        options = options_of(job_input, self._sizes.context, bool(self._plugins))
        if job_input.structured:
            options["grammar"] = (await self._structures.grammar_of(job_input.structured)).for_job(work)
        async with self._adapters.using(job_input.adapter, work) as adapter:
            options["lora"] = self._loras.scales(adapter)
            sampler = _Sampler(self._server, self._slots, self._backend, work, prompt, options, job_input.seed or 0)
            parts: Json = {
                "prompt": prompt,
                "vocabulary": self._vocabulary,
                "plugins": self._plugins,
                "adapter": adapter,
                "schemas": self._schemas,
            }
            try:
                return await GenerationJob(work, sampler, **parts).run()
            except _Diverged:
                work.start_over("llama.cpp did not write the structure's start in the same way again.")
                return await GenerationJob(work, sampler, **parts).run()

    async def close(self) -> None:
        await self._schemas.close()
        await super().close()

    @cached_property
    def _schemas(self) -> SchemaProcess:
        return SchemaProcess()

    async def change_adapters(self, adapters: dict[str, str]) -> ModelLimits:
        await self._adapters.change(adapters)
        return self._adapters.within(self._limits)

    def check(self) -> dict[str, float]:
        return super().check() | self._slots.gauges()

    async def _ending_tokens(self) -> list[int]:
        """llama.cpp finds more of them than the file names, and shows them all when it is told to forbid them."""
        answer = await self._server.complete({"prompt": [0], "n_predict": 1, "ignore_eos": True})
        return [bias["token"] for bias in answer["generation_settings"]["logit_bias"]]


def _template(header: Json, own: str | None) -> ChatTemplate | None:
    tokens = header.get("tokenizer.ggml.tokens", [])
    ids = {name: header.get(f"tokenizer.ggml.{name}_id") for name in ("bos_token", "eos_token")}
    special = {name: tokens[token] for name, token in ids.items() if token is not None}
    return checked_template(own or header.get("tokenizer.chat_template"), special)


class _Vocabulary(BaseVocabulary):
    def __init__(self, server: LlamaServer, backend: Any, template: ChatTemplate | None, eos: list[int]) -> None:
        super().__init__(backend, template, eos)
        self._server = server

    async def token_ids(self, text: str, add_special_tokens: bool, work: Work) -> list[int]:
        return await self._server.tokenize(repaired([text], work)[0], add_special_tokens)


class _Diverged(Exception):
    pass


@dataclass
class _Sampler:
    server: LlamaServer
    slots: Slots
    backend: Any
    work: Work
    prompt: Prompt
    options: Json
    seed: int
    cannot_resume: None = None

    def __post_init__(self) -> None:
        self.has_structure = "grammar" in self.options

    async def steps(
        self, index: int, earlier: list[int], logprobs: int | None, prompt_logprobs: int | None
    ) -> AsyncGenerator[Step, None]:
        # A grammar has no way in but its start, so a structure is written again, and must come out the same.
        expected, extension = (list(earlier), []) if self.has_structure else ([], earlier)
        most, owner = self.prompt.most - len(extension), (self.work.tenant, self.options["lora"])
        # With the first seed, a resumed output would repeat the draws that it began with.
        seed = (self.seed + index + (len(extension) << 16)) % _SEEDS
        body = self.options | {"n_predict": most, "seed": seed, "response_fields": ["stop_type", "tokens_predicted"]}
        written = cached = 0
        async with (
            self.slots.take(owner, self.prompt.ids + extension, most) as slot,
            contextlib.aclosing(self.server.stream(body | slot | {"return_progress": True})) as events,
        ):
            async for event in events:
                if "prompt_progress" in event:
                    cached = event["prompt_progress"]["cache"]
                    self.work.alive()
                    continue
                self.slots.note_started(slot, owner)
                tokens = event.get("tokens", [])
                if missing := event["tokens_predicted"] - written - len(tokens):
                    tokens = (
                        left_out(self.backend, event.get("content", ""), missing, next(iter(tokens), None)) + tokens
                    )
                written += len(tokens)
                repeated, tokens = tokens[: len(expected)], tokens[len(expected) :]
                if repeated != expected[: len(repeated)]:
                    raise _Diverged
                del expected[: len(repeated)]
                yield Step(tokens, finish_reason=event.get("stop_type"), cached_tokens=cached)
        yield Step([], finish_reason="it closed the stream")
