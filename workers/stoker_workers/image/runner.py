"""The runner for models with task `image`."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.image import ImageInput
from stoker_workers.engine.adapter_set import AdapterSet
from stoker_workers.engine.memory import release
from stoker_workers.image.job import ImageJob
from stoker_workers.image.settings import read_settings
from stoker_workers.image.sources import fetch_adapter, fetch_pipeline
from stoker_workers.runner import RestartNeeded, Runner, Setup, Work
from stoker_workers.weights import Weights

if TYPE_CHECKING:
    from stoker_workers.image.pipeline import ImagePipeline


class ImageRunner(Runner):
    _weights: Weights | None = None

    async def prefetch_weights(self) -> None:
        config = self.setup.config
        self._weights = await asyncio.to_thread(fetch_pipeline, config, read_settings(config.engine), self.setup.say)
        for source in config.adapters.values():
            # The load meets any error again, and says whose it is.
            with contextlib.suppress(ConfigError):
                await asyncio.to_thread(fetch_adapter, source, self.setup.say)

    async def load(self) -> ModelFacts:
        self._thread = ThreadPoolExecutor(1, "pipeline")
        self._image_pipeline = await asyncio.wrap_future(self._thread.submit(load_pipeline, self.setup, self._weights))
        from stoker_workers.image.batching import Batcher

        self._batcher = Batcher(self._image_pipeline, self._thread)
        self._adapters = AdapterSet(self._load_adapter)
        limits = await self.change_adapters(self.setup.config.adapters)
        return ModelFacts(revision=self._image_pipeline.revision, limits=limits)

    async def run(self, work: Work) -> Json:
        assert isinstance(work.input, ImageInput)
        async with self._adapters.using(work.input.adapter, work):
            return await ImageJob(self._image_pipeline, self._batcher, self._thread, work, self.setup.name).run()

    async def change_adapters(self, adapters: dict[str, str]) -> ModelLimits:
        await self._adapters.change(adapters)
        return self._adapters.within(ModelLimits.model_validate({"image": self._image_pipeline.limits.model_dump()}))

    def check(self) -> dict[str, float]:
        return self._batcher.gauges()

    async def close(self) -> None:
        del self._image_pipeline, self._batcher
        # A step that is still running queues one more round, which holds the pipeline.
        await asyncio.wrap_future(self._thread.submit(lambda: None))
        await asyncio.wrap_future(self._thread.submit(release))
        self._thread.shutdown()

    async def _load_adapter(self, name: str, source: str) -> str:
        pipeline = self._image_pipeline
        if error := pipeline.adapters.errors.pop(name, None):
            raise error
        if name not in pipeline.adapters:
            # Not on the pipeline's thread, where jobs would wait for the download.
            await asyncio.to_thread(fetch_adapter, source, self.setup.say)
            await asyncio.wrap_future(self._thread.submit(pipeline.add_adapter, name, source))
        elif source != self.setup.config.adapters.get(name):
            raise RestartNeeded
        return name


def load_pipeline(setup: Setup, weights: Weights | None = None) -> "ImagePipeline":
    settings = read_settings(setup.config.engine)
    weights = weights or fetch_pipeline(setup.config, settings, setup.say)
    setup.say("importing diffusers")
    # Late, since it is slow: a bad setting or source is reported without that wait.
    from stoker_workers.image.pipeline import ImagePipeline

    return ImagePipeline(setup, settings, weights)
