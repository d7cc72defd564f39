"""A job is stopped at a chosen moment, which takes a hook inside its pipeline and so a model in this process."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stoker_schemas.errors import Code, Failure
from stoker_schemas.image import ImageInput
from stoker_workers.image.batching import Batcher
from stoker_workers.image.job import ImageJob

pytestmark = pytest.mark.model


class Recorded:
    """A job's `Work`, and a count of what its pipeline did."""

    result = checkpoint = None
    priority = 0

    def __init__(self, image_pipeline, **options):
        self.input = ImageInput(prompt="a lighthouse", seed=1, scheduler="euler", **options)
        self.updates, self.passes, self.decodes = [], [], []
        self.pipeline, self.thread = image_pipeline.pipelines["text_to_image"], ThreadPoolExecutor(1)
        self.pipeline.unet.register_forward_pre_hook(lambda *_: self.passes.append(1))
        self.pipeline.vae.decoder.register_forward_pre_hook(lambda *_: self.decodes.append(1))
        self.batcher = Batcher(image_pipeline, self.thread)
        self.running = asyncio.create_task(ImageJob(image_pipeline, self.batcher, self.thread, self, "sd").run())

    def report(self, update, checkpoint=None):
        self.updates.append(update)

    def alive(self):
        return

    async def save(self, *_):
        return "file"

    def hold_pass(self, number):
        """Returns events: the pass has begun, and it may go on."""
        loop, begun, go_on = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

        def hold(*_):
            if len(self.passes) == number:
                loop.call_soon_threadsafe(begun.set)
                go_on.wait(60)

        self.pipeline.unet.register_forward_pre_hook(hold)
        return begun, go_on

    async def settle(self):
        while self.batcher.gauges()["batch"]:
            await asyncio.sleep(0.01)


async def test_every_step_is_reported_with_its_preview(load):
    work = Recorded(load("sd"), num_inference_steps=3, num_images_per_prompt=2)
    await work.running
    steps = [(update["progress"]["done"], "preview" in update) for update in work.updates if "progress" in update]
    assert steps == [(0, False), *((done, True) for done in range(1, 7))]


async def test_a_cancel_ends_the_job_at_once_and_the_pipeline_with_that_step(load):
    work = Recorded(load("sd"), num_inference_steps=20)
    begun, go_on = work.hold_pass(3)
    await begun.wait()
    work.running.cancel()
    await asyncio.wait([work.running])
    go_on.set()
    await work.settle()
    assert work.running.cancelled()
    assert (len(work.passes), work.decodes, work.updates[-1]["progress"]["done"]) == (3, [], 2)


async def test_an_image_that_is_being_saved_survives_a_cancel(load):
    work = Recorded(load("sd"), num_inference_steps=2)

    async def save(*_):
        work.running.cancel()
        for _ in range(10):
            await asyncio.sleep(0)
        return "late"

    work.save = save
    await asyncio.wait([work.running])
    assert work.running.cancelled()
    assert work.updates[-1]["result"]["images"][0]["file_id"] == "late"


async def test_a_save_that_fails_is_the_error_and_stops_the_drawing(load):
    work = Recorded(load("sd"), num_inference_steps=2, num_images_per_prompt=64)
    begun, go_on = work.hold_pass(3)

    async def save(*_):
        await begun.wait()
        asyncio.get_running_loop().call_soon(go_on.set)
        raise Failure(Code.FILES_UNAVAILABLE, "The disk is full.")

    work.save = save
    with pytest.raises(Failure, match="disk is full"):
        await work.running
    assert len(work.passes) == 3
