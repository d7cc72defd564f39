"""One attempt at an image job."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure
from stoker_schemas.image import ImageInput
from stoker_workers.image.encoding import EXTENSIONS, encode
from stoker_workers.image.preprocess import Preprocessed, preprocess
from stoker_workers.runner import Work

if TYPE_CHECKING:
    from stoker_workers.image.batching import Batcher
    from stoker_workers.image.pipeline import Drawn, ImagePipeline, Step
    from stoker_workers.image.snapshots import Snapshot

_LAST_SAVE_SECONDS = 10
# A snapshot is stored with a step's event, unless that would pass this rate.
_SNAPSHOT_BYTES_PER_SECOND = 500_000
_SMALL_SNAPSHOT_BYTES = 2**15


class _Stopped(Exception):
    """Leaves the pipeline at once. Its own interrupt flag would still decode the noise."""


class ImageJob:
    def __init__(
        self, image_pipeline: "ImagePipeline", batcher: "Batcher", thread: Executor, work: Work, model: str
    ) -> None:
        assert isinstance(work.input, ImageInput)
        self._image_pipeline, self._batcher, self._thread = image_pipeline, batcher, thread
        self._work, self._model = work, model
        self._input, self._loop = work.input, asyncio.get_running_loop()
        self._steps = self._input.steps_to_run(image_pipeline.limits)
        self._rank = -work.priority, time.monotonic()
        self._over = threading.Event()
        # What an earlier attempt finished is what this one would draw again.
        self._images: list[Json] = list((work.result or {}).get("images", ()))
        self._earlier = work.checkpoint
        self._done = len(self._images) * self._steps
        self._unstored: Snapshot | None = None
        self._snapshot_due = 0.0

    async def run(self) -> Json:
        job_input, work = self._input, self._work
        job_input.check_against(self._image_pipeline.limits)
        preprocessed = await self._lay_out()
        for message in preprocessed.warnings:
            work.warn("image_resized", message)
        for message in await self._loop.run_in_executor(self._thread, self._image_pipeline.truncations, job_input):
            work.warn("prompt_truncated", message)
        if not self._earlier:
            work.report({"progress": self._progress()})
        # Each image is saved while the next is drawn.
        saving: asyncio.Future[None] = asyncio.ensure_future(asyncio.sleep(0))
        try:
            for index in range(len(self._images), job_input.num_images_per_prompt):
                seed = ((job_input.seed or 0) + index) % 2**64
                drawn = await self._draw(preprocessed, index, seed)
                saving = asyncio.create_task(self._save(saving, preprocessed, drawn, seed))
            await asyncio.shield(saving)
        except _Stopped:
            # Only a failed save stops the pipeline while the job still waits for it.
            await saving
        except asyncio.CancelledError:
            if self._unstored:
                work.report({"progress": self._progress()}, self._unstored.to_json())
            raise
        finally:
            self._over.set()
            await asyncio.wait([saving], timeout=_LAST_SAVE_SECONDS)
            saving.cancel()
        return {"images": self._images}

    async def _lay_out(self) -> Preprocessed:
        async with contextlib.AsyncExitStack() as stack:
            ids = self._input.files()
            files = {name: await stack.enter_async_context(self._work.file(ids[name])) for name in ids}
            try:
                return await asyncio.to_thread(preprocess, self._input, self._image_pipeline.limits, files)
            except MemoryError:
                raise Failure(Code.OUT_OF_MEMORY, "The worker has too little memory to read the picture.") from None

    async def _draw(self, preprocessed: Preprocessed, index: int, seed: int) -> "Drawn":
        # Late, as in the runner.
        from stoker_workers.image.pipeline import Order

        every, reported = self._input.preview_every, 0

        def on_step(step: "Step") -> None:
            """On the pipeline's thread."""
            nonlocal reported
            if self._over.is_set():
                raise _Stopped
            preview = step.preview() if step.done > reported and every and step.done % every == 0 else None
            reported = step.done
            done = index * self._steps + step.done
            self._loop.call_soon_threadsafe(self._report, done, preview, step.snapshot, self._if_due(step.snapshot))

        def on_wait() -> None:
            self._loop.call_soon_threadsafe(self._work.alive)

        order = Order(self._input, preprocessed, seed, on_step, self._earlier)
        return await asyncio.wrap_future(self._batcher.draw(order, self._rank, on_wait))

    def _if_due(self, snapshot: "Snapshot | None") -> Json | None:
        now = time.monotonic()
        if snapshot is None or (now < self._snapshot_due and snapshot.bytes > _SMALL_SNAPSHOT_BYTES):
            return None
        self._snapshot_due = now + snapshot.bytes / _SNAPSHOT_BYTES_PER_SECOND
        return snapshot.to_json()

    def _report(self, done: int, preview: str | None, snapshot: "Snapshot | None", checkpoint: Json | None) -> None:
        if self._over.is_set():
            return
        self._unstored = None if checkpoint else snapshot
        if done == self._done and not checkpoint:
            self._work.alive()
            return
        self._done = done
        self._work.report({"progress": self._progress()} | ({"preview": preview} if preview else {}), checkpoint)

    async def _save(self, earlier: asyncio.Future[None], preprocessed: Preprocessed, drawn: "Drawn", seed: int) -> None:
        format = self._input.format
        try:
            await earlier
            picture = await asyncio.to_thread(preprocessed.finish, drawn.picture)
            content = await asyncio.to_thread(encode, picture, format, self._recipe(seed, picture.size))
            file_id = await self._work.save(content, f"image-{seed}.{EXTENSIONS[format]}", f"image/{format}")
        except Exception:
            self._over.set()
            raise
        image = {"file_id": file_id, "seed": seed, "width": picture.width, "height": picture.height}
        self._images = [*self._images, image | {"flagged": drawn.flagged}]
        if drawn.flagged:
            self._work.warn("safety_checker", f"The safety checker blacked out the image with seed {seed}.")
        self._work.report({"result": {"images": self._images}})

    def _recipe(self, seed: int, size: tuple[int, int]) -> Json:
        job_input = self._input
        recipe = self._image_pipeline.options(job_input) | {"seed": seed, "width": size[0], "height": size[1]}
        recipe["scheduler"] = job_input.scheduler or self._image_pipeline.limits.scheduler
        if job_input.adapter:
            recipe |= {"adapter": job_input.adapter, "adapter_scale": job_input.adapter_scale}
        return recipe | {"model": self._model, "model_revision": self._image_pipeline.revision}

    def _progress(self) -> Json:
        return {"done": self._done, "total": self._steps * self._input.num_images_per_prompt, "unit": "steps"}
