"""The files through which a test and the probe in its engine talk."""

import contextlib
import json
import math
from pathlib import Path
from typing import NamedTuple

from tests.support.waiting import until

_LONGEST_HOLD_SECONDS = 300


class Step(NamedTuple):
    requests: list[str]
    mid_prompt: list[str]
    """The requests with more of their prompt to read after this step."""
    preempted: list[str]
    copies_blocks: bool
    overlaps: bool
    """It began before the scheduler had the last step's tokens, which is what async scheduling means."""
    new_requests: int
    sent_bytes: int
    """Of the scheduler's output, as a worker in another process would get it."""


def includes(requests, job):
    """A job's engine requests have names that start with its id."""
    return any(name.startswith(job.id) for name in requests)


class Journal:
    def __init__(self, folder):
        self.folder = Path(folder)

    def add_arrival(self, request):
        self._append("arrivals", request)

    def add_step(self, step):
        self._append("steps", step)

    def arrivals(self):
        return [json.loads(line) for line in self._lines("arrivals")]

    def steps(self):
        return [Step(*json.loads(line)) for line in self._lines("steps")]

    def await_turn(self):
        until(lambda: len(self._lines("steps")) < self._limit(), _LONGEST_HOLD_SECONDS)

    @contextlib.contextmanager
    def held(self):
        """The engine takes no step in this block, except through `step`."""
        self._set_limit(len(self.steps()))
        try:
            yield
        finally:
            (self.folder / "limit").unlink()

    def step(self):
        count = len(self.steps()) + 1
        self._set_limit(count)
        until(lambda: len(self.steps()) == count, message="the engine took no step")

    def _limit(self):
        try:
            return int((self.folder / "limit").read_text())
        except FileNotFoundError:
            return math.inf

    def _set_limit(self, count):
        draft = self.folder / "next-limit"
        draft.write_text(str(count))
        draft.replace(self.folder / "limit")

    def _append(self, name, value):
        with (self.folder / name).open("a") as file:
            file.write(json.dumps(value) + "\n")

    def _lines(self, name):
        """Without one that is still being written."""
        file = self.folder / name
        return file.read_text().split("\n")[:-1] if file.exists() else []
