"""One attempt at an image job."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure
from stoker_schemas.image import ImageInput
from stoker_workers.image.encoding import EXTENSIONS, encode
from stoker_workers.image.preprocess import Preprocessed, preprocess
from stoker_workers.runner import Work

if TYPE_CHECKING:
    from stoker_workers.image.pipeline import Drawn, ImagePipeline

_LAST_SAVE_SECONDS = 10


class _Stopped(Exception):
    """Leaves the pipeline at once. Its own interrupt flag would still decode the noise."""


class ImageJob:
    def __init__(self, image_pipeline: "ImagePipeline", thread: Executor, work: Work, model: str) -> None:
        assert isinstance(work.input, ImageInput)
        self._image_pipeline, self._thread, self._work, self._model = image_pipeline, thread, work, model
        self._input, self._loop = work.input, asyncio.get_running_loop()
        self._steps = self._input.steps_to_run(image_pipeline.limits)
        self._over = threading.Event()
        # What an earlier attempt finished is what this one would draw again.
        self._images: list[Json] = list((work.result or {}).get("images", ()))

    async def run(self) -> Json:
        job_input, work = self._input, self._work
        job_input.check_against(self._image_pipeline.limits)
        preprocessed = await self._lay_out()
        for message in preprocessed.warnings:
            work.warn("image_resized", message)
        for message in await self._loop.run_in_executor(self._thread, self._image_pipeline.truncations, job_input):
            work.warn("prompt_truncated", message)
        work.report({"progress": self._progress(len(self._images) * self._steps)})
        # Each image is saved while the next is drawn.
        saving: asyncio.Future[None] = asyncio.ensure_future(asyncio.sleep(0))
        try:
            for index in range(len(self._images), job_input.num_images_per_prompt):
                seed = ((job_input.seed or 0) + index) % 2**64
                drawn = await self._loop.run_in_executor(self._thread, self._draw, preprocessed, index, seed)
                saving = asyncio.create_task(self._save(saving, preprocessed, drawn, seed))
            await asyncio.shield(saving)
        except _Stopped:
            # Only a failed save stops the pipeline while the job still waits for it.
            await saving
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

    def _draw(self, preprocessed: Preprocessed, index: int, seed: int) -> "Drawn":
        """On the pipeline's thread."""
        every, reported = self._input.preview_every, 0

        def on_step(done: int, preview: Callable[[], str]) -> None:
            nonlocal reported
            if self._over.is_set():
                raise _Stopped
            update: Json = {}
            if done > reported:
                reported, update["progress"] = done, self._progress(index * self._steps + done)
                if every and done % every == 0:
                    update["preview"] = preview()
            self._loop.call_soon_threadsafe(self._report, update)

        return self._image_pipeline.draw(self._input, preprocessed, seed, on_step)

    def _report(self, update: Json) -> None:
        if not self._over.is_set():
            self._work.report(update) if update else self._work.alive()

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

    def _progress(self, done: int) -> Json:
        return {"done": done, "total": self._steps * self._input.num_images_per_prompt, "unit": "steps"}
