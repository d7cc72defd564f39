"""The runner for models with task `image`."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_workers.engine.memory import release
from stoker_workers.image.job import ImageJob
from stoker_workers.image.settings import read_settings
from stoker_workers.image.sources import fetch_adapter, fetch_pipeline
from stoker_workers.runner import Runner, Setup, Work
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
        # Jobs that share the worker take turns on this thread, an image at a time.
        self._thread = ThreadPoolExecutor(1, "pipeline")
        self._image_pipeline = await asyncio.wrap_future(self._thread.submit(load_pipeline, self.setup, self._weights))
        limits = ModelLimits.model_validate({"image": self._image_pipeline.limits.model_dump()})
        return ModelFacts(revision=self._image_pipeline.revision, limits=limits)

    async def run(self, work: Work) -> Json:
        return await ImageJob(self._image_pipeline, self._thread, work, self.setup.name).run()

    async def close(self) -> None:
        del self._image_pipeline
        # On the pipeline's thread, so that it comes after a step that is still running.
        await asyncio.wrap_future(self._thread.submit(release))
        self._thread.shutdown()


def load_pipeline(setup: Setup, weights: Weights | None = None) -> "ImagePipeline":
    settings = read_settings(setup.config.engine)
    weights = weights or fetch_pipeline(setup.config, settings, setup.say)
    setup.say("importing diffusers")
    # Late, since it is slow: a bad setting or source is reported without that wait.
    from stoker_workers.image.pipeline import ImagePipeline

    return ImagePipeline(setup, settings, weights)
