"""Runners that tell what their worker was given."""

import asyncio
import os
from pathlib import Path

from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_workers.runner import Runner


class Telling(Runner):
    async def prefetch_weights(self):
        """A download that lasts until the file `engine.download_ends` exists."""
        self.setup.say("downloading")
        while not Path(self.setup.config.engine.get("download_ends", "/")).exists():
            await asyncio.sleep(0.05)

    async def load(self):
        told = {"cards": os.environ.get("CUDA_VISIBLE_DEVICES"), "engine": self.setup.config.engine}
        return ModelFacts(revision="1", limits=ModelLimits(**told))

    async def run(self, work):
        return None
