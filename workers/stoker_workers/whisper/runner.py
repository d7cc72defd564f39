"""The runner for models with task `whisper`."""

import asyncio
from functools import cached_property

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.hardware import gpu_memory_gib
from stoker_schemas.whisper import WhisperInput
from stoker_workers import weights
from stoker_workers.engine.llm import Engine, prepare
from stoker_workers.forking.variables import set_defaults_late
from stoker_workers.runner import Runner, Work
from stoker_workers.whisper import settings


class WhisperRunner(Runner):
    async def prefetch_weights(self) -> None:
        await asyncio.to_thread(lambda: self._weights)

    async def load(self) -> ModelFacts:
        revision = await asyncio.to_thread(self._start)
        self.setup.say("warming up")
        await self._warm_up()
        return ModelFacts(revision=revision, limits=ModelLimits(**self._model.vocabulary.limits.model_dump()))

    async def run(self, work: Work) -> None:
        await self._transcribe(self._model, work)

    def check(self) -> dict[str, float]:
        return self._engine.check()

    async def sleep(self) -> bool:
        return await self._engine.sleep()

    async def wake(self) -> None:
        await self._engine.wake()

    async def close(self) -> None:
        await asyncio.gather(self._engine.close(), self._model.side_model.unload())

    @cached_property
    def _weights(self) -> weights.Weights:
        config = self.setup.config
        # Bad settings are reported before the download.
        if config.adapters:
            raise ConfigError("Whisper models take no adapters. Merge the adapter into the checkpoint.")
        settings.split(config.engine)
        return weights.fetch(config, self.setup.say)

    def _start(self) -> str:
        config, on_gpu = self.setup.config, bool(gpu_memory_gib())
        folder, revision = self._weights
        ours, for_vllm = settings.split(config.engine, on_gpu)
        self.setup.say("starting vLLM")
        set_defaults_late(settings.environment())
        log = prepare(self.setup)
        # These import torch and vLLM, which must wait for the environment.
        from transformers import WhisperFeatureExtractor

        from stoker_workers.whisper import decoding, model, processors, side_model, transcription, vad, vocabulary

        words = vocabulary.Vocabulary(folder, ours)
        assert ours.max_windows
        arguments = settings.arguments(words.shape, ours.max_windows, config.slots, for_vllm, on_gpu)
        self._engine = Engine({"model": str(folder)} | arguments, log, processors.install)
        self._transcribe = transcription.transcribe
        dtype = self._engine.config.model_config.dtype
        self._model = model.WhisperModel(
            decoding.Decoder(self._engine, words.shape["max_source_positions"]),
            side_model.SideModel(folder, dtype, "cuda" if on_gpu else "cpu", self.setup.memory_gib),
            words,
            vad.Detector(),
            WhisperFeatureExtractor.from_pretrained(folder),
            ours.max_windows,
        )
        return revision

    async def _warm_up(self) -> None:
        """Kernels are loaded or compiled on first use, which no job should wait for."""
        import numpy as np

        from stoker_workers.whisper.passes import Pass

        model = self._model
        rules = model.vocabulary.rules(WhisperInput(file_id="none"), None)
        asked = Pass(model.features(np.zeros(1, np.float32)), [model.vocabulary.start], rules, 5, lambda _: None)
        for temperature in (0, 1):
            await model.decoder.decode(asked, temperature, 0)
