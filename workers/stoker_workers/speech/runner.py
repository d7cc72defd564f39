"""The runner for models with task `speech`. Its jobs take turns, a sentence each."""

import asyncio
import glob
import json
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.model_config import ModelConfig
from stoker_schemas.speech import SPEECHT5_OPTIONS, SpeechInput, SpeechLimits
from stoker_workers import weights
from stoker_workers.engine.devices import choose_device
from stoker_workers.engine.memory import cap_gpu, release
from stoker_workers.runner import Runner, Work
from stoker_workers.speech.job import SpeechJob
from stoker_workers.speech.settings import read_settings
from stoker_workers.speech.voices import Spoken, Voices


class _Files(NamedTuple):
    folder: Path
    revision: str
    family: str
    vocoder: Path | None = None


class SpeechRunner(Runner):
    async def prefetch_weights(self) -> None:
        await asyncio.to_thread(lambda: self._files)

    async def load(self) -> ModelFacts:
        self._thread = ThreadPoolExecutor(1, "speech")
        self._voices = await asyncio.wrap_future(self._thread.submit(self._load_voices))
        self._default_voice = next(iter(self._voices.rates))
        self.setup.say("warming up")
        await self._speak("Hello.", self._default_voice, SpeechInput(text="Hello."))
        unsupported = dict.fromkeys(() if self._voices.takes_length_options else SPEECHT5_OPTIONS, "Is for SpeechT5.")
        self._limits = ModelLimits(
            **SpeechLimits(voices=list(self._voices.rates), unsupported=unsupported).model_dump()
        )
        return ModelFacts(revision=self._files.revision, limits=self._limits)

    async def run(self, work: Work) -> None:
        job_input = work.input
        assert isinstance(job_input, SpeechInput)
        job_input.check(self._limits)
        voice = job_input.voice or self._default_voice
        await SpeechJob(work, self._voices.rates[voice], lambda text: self._speak(text, voice, job_input)).run()

    async def close(self) -> None:
        del self._voices
        if self._files.family != "piper":
            await asyncio.wrap_future(self._thread.submit(release))
        self._thread.shutdown(wait=False)

    async def _speak(self, sentence: str, voice: str, job_input: SpeechInput) -> Spoken:
        return await asyncio.wrap_future(self._thread.submit(self._voices.speak, sentence, voice, job_input))

    @cached_property
    def _files(self) -> _Files:
        config, say, settings = self.setup.config, self.setup.say, read_settings(self.setup.config)
        paths = [*settings.voices, *(f"{path}.json" for path in settings.voices if settings.is_piper)]
        if not Path(config.source).is_absolute() and paths:
            folder = weights.download(config, list(map(glob.escape, paths)), (), say)
            config = config.model_copy(update={"revision": folder.name})
        if Path(config.source).is_absolute() or not settings.is_piper:
            folder, revision = weights.fetch(config, say)
        else:
            revision = folder.name
        if missing := [path for path in paths if not (folder / path).is_file()]:
            raise ConfigError(f"engine.voices: {config.source} has no {missing[0]}.")
        if settings.is_piper:
            return _Files(folder, revision, "piper")
        if not (folder / "config.json").exists():
            raise ConfigError(f"{config.source} has no config.json. For Piper, list its .onnx files in engine.voices.")
        if (family := json.loads((folder / "config.json").read_bytes()).get("model_type")) not in ("vits", "speecht5"):
            raise ConfigError(f"Speech models are Piper, VITS or SpeechT5, and this one's type is {family!r}.")
        vocoder = weights.fetch(ModelConfig(source=settings.vocoder), say).folder if family == "speecht5" else None
        return _Files(folder, revision, family, vocoder)

    def _load_voices(self) -> Voices:
        files, settings = self._files, read_settings(self.setup.config)
        voices = [files.folder / path for path in settings.voices]
        self.setup.say("loading the voices")
        # Late, since each is slow to import and a model needs one.
        if files.family == "piper":
            from stoker_workers.speech.piper_voices import PiperVoices

            return PiperVoices(voices)
        from stoker_workers.speech.checkpoints import SpeechT5Voices, VitsVoices

        if (device := choose_device(settings.device)) == "cuda" and self.setup.memory_gib:
            cap_gpu(self.setup.memory_gib)
        if files.vocoder:
            return SpeechT5Voices(files.folder, files.vocoder, voices, device)
        return VitsVoices(files.folder, device)
