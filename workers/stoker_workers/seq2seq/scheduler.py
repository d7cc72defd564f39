"""Runs the batch on a thread of its own: admits requests while there is room, and hands each its rows' logits."""

import asyncio
import contextlib
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from stoker_schemas.errors import Code, Failure
from stoker_workers.runner import EngineDead
from stoker_workers.seq2seq.batch import Batch, Start
from stoker_workers.seq2seq.estimate import ENCODED_AT_ONCE

log = logging.getLogger(__name__)


class Request(ABC):
    """An output or a search. But for `answers`, it is the scheduler's thread's from when it is submitted."""

    def __init__(self, start: Start, priority: int, most_rows: int, longest: int) -> None:
        """`longest` is the most tokens that its decoder will hold."""
        self.start, self.priority, self.most_rows, self.longest = start, priority, most_rows, longest
        self.answers: asyncio.Queue[Any] = asyncio.Queue()
        self.rows = range(0)
        """Its places in the batch."""
        self.following: list[tuple[int, int]] = []
        """For each of its next rows, which of its own is the parent, and the token. Empty once it is over."""
        self.is_dropped = False

    @classmethod
    @abstractmethod
    def take(cls, requests: list[Any], logits: Tensor) -> list[Any]:
        """For all of this class in the batch: sets `following`, and gives each one's answer, or its exception."""

    async def answer(self) -> Any:
        if isinstance(answer := await self.answers.get(), Exception):
            raise answer
        return answer


class Scheduler:
    def __init__(self, batch: Batch, most_rows: int, cache_tokens: int) -> None:
        self._batch, self._most_rows, self._cache_tokens = batch, most_rows, cache_tokens
        self._loop = asyncio.get_running_loop()
        self._changed = threading.Condition()
        self._waiting: list[Request] = []
        self._running: list[Request] = []
        self._closed = False
        self._gauges = {"batch": 0.0, "peak_batch": 0.0, "kv_usage": 0.0}
        self._thread = threading.Thread(target=self._run, name="seq2seq", daemon=True)
        self._thread.start()

    @contextlib.asynccontextmanager
    async def running(self, request: Request) -> AsyncIterator[None]:
        """Leaving the block drops the request at the next step."""
        with self._changed:
            self._waiting.append(request)
            self._changed.notify()
        try:
            yield
        finally:
            request.is_dropped = True

    def check(self) -> dict[str, float]:
        if not self._thread.is_alive():
            raise EngineDead("The engine's thread has ended.")
        return self._gauges | {"waiting": len(self._waiting)}

    async def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        await asyncio.to_thread(self._thread.join)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._waiting or self._running)
                if self._closed:
                    return
                going_on = [request for request in self._running if request.following and not request.is_dropped]
                new = self._admit(going_on)
            self._running = going_on + new
            try:
                with torch.inference_mode():
                    self._step(going_on, new)
            except Exception as error:
                self._fail_all(error)

    def _admit(self, going_on: list[Request]) -> list[Request]:
        self._waiting = sorted((one for one in self._waiting if not one.is_dropped), key=lambda one: -one.priority)
        new: list[Request] = []
        # One that is alone runs whatever its size.
        while self._waiting and (not (going_on or new) or self._fits([*going_on, *new, self._waiting[0]])):
            new.append(self._waiting.pop(0))
        return sorted(new, key=lambda one: (_prefix_length(one), len(one.start.source)))

    def _fits(self, requests: list[Request]) -> bool:
        return sum(one.most_rows for one in requests) <= self._most_rows and _tokens(requests) <= self._cache_tokens

    def _step(self, going_on: list[Request], new: list[Request]) -> None:
        parents = [request.rows[parent] for request in going_on for parent, _ in request.following]
        tokens = [token for request in going_on for _, token in request.following]
        if not going_on:
            self._batch.clear()
        parts = [self._batch.advance(parents, tokens)] if going_on else []
        parts += [self._batch.add([request.start for request in together]) for together in _passes(new)]
        count = 0
        for request in self._running:
            request.rows = range(count, count + len(request.following or request.start.prefixes))
            count = request.rows.stop
        usage = _tokens(self._running) / self._cache_tokens
        self._gauges = {"batch": count, "peak_batch": max(count, self._gauges["peak_batch"]), "kv_usage": usage}
        if parts:
            self._answer(torch.cat(parts) if len(parts) > 1 else parts[0])

    def _answer(self, logits: Tensor) -> None:
        answers: list[tuple[Request, Any]] = []
        for kind in {type(request) for request in self._running}:
            requests = [request for request in self._running if type(request) is kind]
            answers += zip(requests, kind.take(requests, logits), strict=True)
        self._loop.call_soon_threadsafe(_deliver, answers)

    def _fail_all(self, error: Exception) -> None:
        if isinstance(error, torch.OutOfMemoryError):
            error = Failure(Code.OUT_OF_MEMORY, "The GPU has too little memory. Lower engine.kv_cache_memory_bytes.")
        else:
            # The worker then finds out which job was at fault, by running each alone.
            log.error("The batch failed", exc_info=error)
            error = EngineDead(f"The engine failed: {type(error).__name__}: {error}")
        failed, self._running = self._running, []
        self._batch.clear()
        self._loop.call_soon_threadsafe(_deliver, [(request, error) for request in failed])


def _deliver(answers: list[tuple[Request, Any]]) -> None:
    for request, answer in answers:
        request.answers.put_nowait(answer)


def _tokens(requests: list[Request]) -> int:
    """The most that their cache will hold. Every row is as wide as the widest."""
    source = max((len(one.start.source) for one in requests), default=0)
    output = max((one.longest for one in requests), default=0)
    return sum(one.most_rows for one in requests) * (source + output)


def _prefix_length(request: Request) -> int:
    return len(request.start.prefixes[0])


def _passes(requests: list[Request]) -> Iterator[list[Request]]:
    """They are sorted, so each pass has one length of prefix, and its last source is its longest."""
    for _, group in groupby(requests, _prefix_length):
        together: list[Request] = []
        for request in group:
            rows = sum(len(one.start.prefixes) for one in [*together, request])
            if together and rows * max(len(request.start.source), _prefix_length(request)) > ENCODED_AT_ONCE:
                yield together
                together = []
            together.append(request)
        yield together
