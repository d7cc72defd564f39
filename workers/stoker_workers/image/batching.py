"""Draws the worker's images a pass at a time. Those of one size and adapter share it, and join and leave freely."""

import contextlib
import gc
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

import torch

from stoker_schemas.errors import Code, Failure
from stoker_workers.engine.memory import release_cached
from stoker_workers.image import memory
from stoker_workers.image.drawing import Drawing
from stoker_workers.image.passes import Call, run_together
from stoker_workers.image.pipeline import Drawn, ImagePipeline, Order
from stoker_workers.runner import EngineDead


@dataclass(eq=False)
class _Image:
    order: Order
    rank: tuple[int, float]
    on_wait: Callable[[], None]
    future: Future[Drawn] = field(default_factory=Future)
    drawing: Drawing | None = None
    call: Call | None = None

    @property
    def group(self) -> Hashable:
        job_input = self.order.input
        return self.order.preprocessed.size, job_input.adapter, job_input.adapter_scale


class Batcher:
    def __init__(self, pipeline: ImagePipeline, thread: Executor) -> None:
        """`thread` is the only one that uses the pipeline."""
        self._pipeline, self._thread = pipeline, thread
        self._images: list[_Image] = []
        self._lock = threading.Lock()
        self._most_that_fit: dict[tuple[int, int], int] = {}
        """Learned from passes that ran out of memory, by size."""
        self._gauges = {"batch": 0.0, "peak_batch": 0.0}

    def gauges(self) -> dict[str, float]:
        return dict(self._gauges)

    def draw(self, order: Order, rank: tuple[int, float], on_wait: Callable[[], None]) -> Future[Drawn]:
        """The lowest `rank` is served first. `on_wait` is called for each pass that others get instead.

        Cancelling the future drops the image at the next step.
        """
        image = _Image(order, rank, on_wait)
        with self._lock:
            self._images.append(image)
            if len(self._images) == 1:
                self._thread.submit(self._round)
        return image.future

    def _round(self) -> None:
        """Each is a task of its own, so that the thread's other work gets in between."""
        with self._lock:
            ended = [image for image in self._images if image.future.done()]
            self._images = [image for image in self._images if image not in ended]
            images = sorted(self._images, key=lambda image: image.rank)
        if ended:
            _drop(ended)
        if not images:
            self._gauges["batch"] = 0
            return
        chosen = self._choose(images)
        try:
            # Pipelines restore the mode that they found, and they do not end in the order that they began.
            with torch.no_grad(), self._pipeline.memory_cap():
                self._step(chosen)
        except Exception as error:
            for image in chosen:
                self._fail(image, error)
        for image in images:
            if image not in chosen:
                image.on_wait()
        self._thread.submit(self._round)

    def _choose(self, images: list[_Image]) -> list[_Image]:
        if self._pipeline.draws_alone:
            return [next((image for image in images if image.drawing), images[0])]
        size = images[0].order.preprocessed.size
        most = self._most_that_fit.get(size) or self._pipeline.most_in_a_pass(size)
        return [image for image in images if image.group == images[0].group][:most]

    def _step(self, images: list[_Image]) -> None:
        job_input = images[0].order.input
        self._pipeline.adapters.use(job_input.adapter, job_input.adapter_scale)
        passes = defaultdict(list)
        for image in images:
            if image.drawing is None:
                image.drawing = self._pipeline.begin(image.order)
                self._advance(image)
            if image.call:
                passes[image.call.signature].append(image)
        for together in passes.values():
            self._pass(together)

    def _pass(self, images: list[_Image]) -> None:
        try:
            outputs = run_together(self._pipeline.denoiser, [image.call for image in images if image.call])
        except Exception as error:
            if len(images) == 1:
                self._fail(images[0], error)
                return
            if memory.is_exhaustion(error):
                self._most_that_fit[images[0].order.preprocessed.size] = len(images) // 2
        else:
            self._gauges = {"batch": len(images), "peak_batch": max(len(images), self._gauges["peak_batch"])}
            for image, output in zip(images, outputs, strict=True):
                self._advance(image, output)
            return
        # Only past the handler does the traceback let go of the tensors.
        gc.collect()
        for image in images:
            self._pass([image])

    def _advance(self, image: _Image, *output: Any) -> None:
        assert image.drawing
        image.call = None
        try:
            answer = image.drawing.advance(*output)
        except Exception as error:
            self._fail(image, error)
            return
        if isinstance(answer, Call):
            image.call = answer
        else:
            with contextlib.suppress(InvalidStateError):
                image.future.set_result(answer)

    def _fail(self, image: _Image, error: Exception) -> None:
        if memory.is_exhaustion(error):
            where = "GPU" if self._pipeline.on_gpu else "worker"
            width, height = image.order.preprocessed.size
            error = Failure(
                Code.OUT_OF_MEMORY, f"The {where} has too little memory for {width}x{height}. Ask for less."
            )
        elif isinstance(error, torch.AcceleratorError):
            error = EngineDead(f"The GPU failed: {error}")
        with contextlib.suppress(InvalidStateError):
            image.future.set_exception(error)


def _drop(images: list[_Image]) -> None:
    for image in images:
        if image.drawing:
            image.drawing.abandon()
        image.drawing = image.call = None
    release_cached()
