"""The runner for models with task `text`."""

import asyncio
import contextlib
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.hardware import gpu_memory_gib
from stoker_schemas.inspect import NOT_ENABLED
from stoker_schemas.model_config import ModelConfig
from stoker_schemas.model_input import ModelInput
from stoker_workers import weights
from stoker_workers.engine.adapter_set import AdapterSet
from stoker_workers.engine.llm import Engine, prepare
from stoker_workers.runner import Runner, Work
from stoker_workers.text import abilities, adapters
from stoker_workers.text.checkpoint import format_arguments
from stoker_workers.text.estimate import draft_source, sequences_of
from stoker_workers.text.grammars import Grammars
from stoker_workers.text.healing import Healer
from stoker_workers.text.images import max_images
from stoker_workers.text.model import TextModel
from stoker_workers.text.parsing import OFF, Parsers
from stoker_workers.text.plugins import NO_PLUGINS, Plugins
from stoker_workers.text.vocabulary import Vocabulary

# For vLLM's `max_model_len`: the model's own context, or else the longest that the cache holds.
_WHAT_FITS = -1


class TextRunner(Runner):
    async def prefetch_weights(self) -> None:
        await asyncio.to_thread(lambda: self._weights)
        config = self.setup.config
        for source in filter(None, [*config.adapters.values(), draft_source(config)]):
            # The load meets any error again, and says whose it is.
            with contextlib.suppress(ConfigError):
                await asyncio.to_thread(weights.fetch, ModelConfig(source=source), self.setup.say)

    async def load(self) -> ModelFacts:
        revision = await asyncio.to_thread(self._start)
        self.setup.say("warming up")
        await self._warm_up()
        if self.setup.config.inspect:
            await self._inspector.load()
        loader = adapters.AdapterLoader(self._model.engine, self.setup.say, partial(self._try, temperature=0))
        self._adapters = AdapterSet(loader.load, loader.unload)
        limits = await self.change_adapters(self.setup.config.adapters)
        loader.may_restart = True
        return ModelFacts(revision=revision, limits=limits, tokenizer=self._model.vocabulary.stored())

    async def run(self, work: Work) -> Json | None:
        assert isinstance(work.input, ModelInput)
        async with self._adapters.using(work.input.adapter, work) as adapter:
            result: Json | None = await self._kinds[work.kind](replace(self._model, adapter=adapter), work)
        return result

    async def change_adapters(self, adapters: dict[str, str]) -> ModelLimits:
        await self._adapters.change(adapters)
        return self._adapters.within(self._model.limits)

    def check(self) -> dict[str, float]:
        return self._model.engine.check()

    async def sleep(self) -> bool:
        await self._inspector.unload()
        return await self._model.engine.sleep()

    async def wake(self) -> None:
        await self._model.engine.wake()

    async def close(self) -> None:
        await self._grammars.close()
        await self._inspector.unload()
        await self._model.engine.close()

    @cached_property
    def _weights(self) -> weights.Weights:
        return weights.fetch(self.setup.config, self.setup.say)

    def _start(self) -> str:
        config, say = self.setup.config, self.setup.say
        folder, revision = self._weights
        say("importing vLLM")
        log = prepare(self.setup)
        # These import vLLM, which must wait for `prepare`.
        from stoker_workers.beam import job as beam
        from stoker_workers.inspect.inspector import Inspector
        from stoker_workers.text import generation, processors

        # All that can be wrong without the engine comes before it, since it takes the longest.
        plugins, ranks = Plugins(config), adapters.readable_ranks(config, say)
        vocabulary = Vocabulary(folder, config.engine.get("trust_remote_code", False), config.chat_template)
        template = vocabulary.template
        parsers = Parsers(config, vocabulary)
        say(f"parsing tools with {parsers.tool_parser or OFF}, and reasoning with {parsers.reasoning_parser or OFF}")
        say("starting vLLM")
        has_rules = False

        def adjust(settings: Any) -> None:
            nonlocal has_rules
            has_rules = processors.install(settings)
            if config.logits_processors and not has_rules:
                raise ConfigError("logits_processors cannot be combined with speculative decoding on this hardware.")
            beam.install(settings)

        arguments = {"model": str(folder), "max_num_seqs": sequences_of(config), "max_model_len": _WHAT_FITS}
        arguments |= adapters.engine_arguments(ranks, config.engine, on_gpu=bool(gpu_memory_gib()))
        arguments |= format_arguments(folder, config) | parsers.engine_arguments()
        engine = Engine(arguments | config.engine, log, adjust)
        limits = self._limits(engine, vocabulary, parsers, has_rules, bool(plugins))
        if template:
            template.in_parts = bool(limits.max_images)
        parsers.model_config = engine.config.model_config
        healer = Healer(vocabulary, engine.config.model_config.get_vocab_size())
        self._model = TextModel(
            engine, vocabulary, limits, has_rules, watermark_key=config.watermark_key, healer=healer
        )
        self._inspector = Inspector(self.setup, folder, vocabulary, limits)
        self._grammars = Grammars(vocabulary.tokenizer, engine.config.model_config.get_vocab_size())
        self._kinds: dict[str, Any] = {
            "generation": generation.Generator(self._grammars, parsers, plugins).run,
            "beam": beam.search,
            "inspect": lambda model, work: self._inspector.inspect(work, model.adapter),
        }
        return revision

    def _limits(
        self, engine: Engine, vocabulary: Vocabulary, parsers: Parsers, has_rules: bool, has_plugins: bool
    ) -> ModelLimits:
        from stoker_workers.text.decoding import ruled_out

        config, loaded = self.setup.config, engine.config.model_config
        unsupported = ruled_out(bool(engine.config.speculative_config), has_rules) | abilities.ruled_out(engine.config)
        if not parsers.tool_parser:
            cause = "Its config turns it off" if config.tool_parser == OFF else "Its chat template has no known format"
            unsupported["tools"] = f"This model has no tool_parser. {cause}."
        if not has_plugins:
            unsupported["extra"] = NO_PLUGINS
        return ModelLimits(
            context_length=engine.context_length,
            vocab_size=loaded.get_vocab_size(),
            max_logprobs=loaded.max_logprobs if loaded.max_logprobs >= 0 else loaded.get_vocab_size(),
            dtype=str(loaded.dtype),
            device=engine.config.device_config.device_type,
            kv_cache_tokens=engine.config.cache_config.kv_cache_size_tokens,
            max_scored_tokens=config.max_scored_tokens,
            max_images=max_images(engine),
            chat_template=vocabulary.template is not None,
            tool_parser=parsers.tool_parser,
            reasoning_parser=parsers.reasoning_parser,
            encoder_decoder=False,
            unsupported=unsupported,
            unsupported_kinds=None if config.inspect else {"inspect": NOT_ENABLED},
            **abilities.draft_limits(engine.config),
        )

    async def _warm_up(self) -> None:
        """Kernels are loaded or compiled on first use, which no job should wait for."""
        await self._try(temperature=0)
        await self._try(seed=0, top_p=0.9, top_k=5, repetition_penalty=1.1, logprobs=0)

    async def _try(self, adapter: Any = None, **options: Any) -> None:
        from stoker_workers.engine.sampling import exact_params

        prompt, params = {"type": "token", "prompt_token_ids": [0]}, exact_params(max_tokens=2, **options)
        request_id = f"warm-up-{adapter.lora_int_id if adapter else 0}"
        async with self._model.engine.request(request_id, prompt, params, lora_request=adapter) as steps:
            while not (await steps.get()).finished:
                pass
