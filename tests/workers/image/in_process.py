"""Draws on a pipeline that is loaded in the test's own process."""

from collections import deque

from stoker_schemas.image import ImageInput
from stoker_workers.image.preprocess import Preprocessed
from tests.workers.image.drawing import patch, pixels, scene

MODES = [{}, {"image_id": "a", "strength": 0.7}, {"image_id": "a", "mask_id": "b"}]


class Rounds:
    """A batcher whose rounds run only when the test says."""

    def __init__(self, image_pipeline):
        from stoker_workers.image.batching import Batcher

        self._pipeline, self._due, self._arrivals = image_pipeline, deque(), 0
        self.batcher = Batcher(image_pipeline, self)

    def submit(self, task):
        self._due.append(task)

    def add(self, on_step=lambda _: None, size=(64, 64), seed=1, checkpoint=None, priority=0, **options):
        from stoker_workers.image.pipeline import Order

        given = ImageInput(**{"prompt": "a lighthouse"} | options)
        given.check_against(self._pipeline.limits)
        preprocessed = Preprocessed(size, size, given.image_id and scene(*size), given.mask_id and patch(*size))
        self._arrivals += 1
        order = Order(given, preprocessed, seed, on_step, checkpoint)
        return self.batcher.draw(order, (-priority, self._arrivals), lambda: None)

    def run(self, count=10_000):
        while self._due and count:
            self._due.popleft()()
            count -= 1


def picture_of(future):
    return pixels(future.result(timeout=0).picture)


def draw(image_pipeline, *args, **options):
    rounds = Rounds(image_pipeline)
    future = rounds.add(*args, **options)
    rounds.run()
    return picture_of(future)
