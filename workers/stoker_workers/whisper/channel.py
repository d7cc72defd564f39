"""One channel of a job, or their mix: reads windows ahead, hears several at once, and takes them in order."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from stoker_schemas.whisper import WhisperInput
from stoker_workers.runner import Work
from stoker_workers.whisper.audio import Recording
from stoker_workers.whisper.model import WhisperModel
from stoker_workers.whisper.segments import TimedSegment
from stoker_workers.whisper.transcript import Transcript
from stoker_workers.whisper.window_decoder import TELLING_SECONDS, OnTokens, WindowDecoder
from stoker_workers.whisper.windows import BLOCK, Span, Window, cut

# The language is detected on the fullest of the first few windows.
_CANDIDATES = 4
# In windows, silent ones too: about ten minutes.
_LONGEST_WAIT = 20
# How many times its share a job may read ahead of a slow window. Finished windows hold only their text.
_LOOK_AHEAD = 4


class _Started(NamedTuple):
    hearing: asyncio.Task[list[TimedSegment]]
    next_frame: int
    seam: Span
    tokens: list[int]
    """What has been written so far."""


class Channel:
    def __init__(
        self,
        model: WhisperModel,
        work: Work,
        recording: Recording,
        transcript: Transcript,
        *,
        language: str | None,
        tasks: asyncio.TaskGroup,
        on_partial: OnTokens,
    ) -> None:
        assert isinstance(work.input, WhisperInput)
        self._model, self._work, self._input = model, work, work.input
        self.recording, self.transcript = recording, transcript
        self._window_decoder = WindowDecoder(model, work, work.input, language)
        self._tasks, self._on_partial = tasks, on_partial
        self._in_flight: set[asyncio.Task[list[TimedSegment]]] = set()
        self._in_order: asyncio.Queue[_Started | None] = asyncio.Queue(_LOOK_AHEAD * model.max_windows)
        self._shown: list[int] | None = None
        self.is_over = False

    @property
    def language(self) -> str | None:
        return self._window_decoder.language or (self._window_decoder.guessed_language if self.is_over else None)

    async def take_window(self) -> None:
        """Adds the next one to the transcript, or finishes that."""
        if (started := await self._in_order.get()) is None:
            self.is_over = True
            self.transcript.finish(self.recording.duration)
            return
        self._shown = started.tokens
        self._on_partial(started.tokens)
        self.transcript.add(await started.hearing, started.next_frame, started.seam, self.recording.duration)

    async def read(self) -> None:
        waiting: list[Window] = []
        async with contextlib.aclosing(self._windows()) as windows:
            async for window in windows:
                waiting.append(window)
                candidates = sum(len(each.samples) > 0 for each in waiting)
                enough = window.spoken() >= TELLING_SECONDS or len(waiting) == _LONGEST_WAIT
                if self._window_decoder.language or enough or candidates in (0, _CANDIDATES):
                    await self._start_all(waiting)
                    waiting = []
        if waiting:
            await self._start_all(waiting)
        await self._in_order.put(None)

    async def _start_all(self, windows: list[Window]) -> None:
        fullest = max(windows, key=Window.spoken)
        first = await self._start(fullest)
        if fullest.speech and not self._window_decoder.language:
            known = self._tasks.create_task(self._window_decoder.language_known.wait())
            await asyncio.wait([known, first.hearing], return_when=asyncio.FIRST_COMPLETED)
            known.cancel()
        for window in windows:
            await self._in_order.put(first if window is fullest else await self._start(window))

    async def _start(self, window: Window) -> _Started:
        while len(self._in_flight) >= self._model.share:
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)
        tokens: list[int] = []

        def on_tokens(latest: list[int]) -> None:
            tokens[:] = latest
            if tokens is self._shown:
                self._on_partial(tokens)

        hearing = self._tasks.create_task(self._window_decoder.decode(window, on_tokens))
        self._in_flight.add(hearing)
        hearing.add_done_callback(self._in_flight.discard)
        return _Started(hearing, window.next_frame, (window.next_start, window.end), tokens)

    async def _windows(self) -> AsyncGenerator[Window]:
        # A resumed job decodes from the start again: seeking is not exact in every format, and this is.
        resumed_at = self.transcript.next_frame
        blocks = self.recording.blocks(BLOCK)
        windows = cut(blocks, self._model.detector, self._input.vad, resumed_at)
        thread = ThreadPoolExecutor(1, "whisper-reader")
        try:
            while window := await asyncio.wrap_future(thread.submit(next, windows, None)):
                self._work.alive()
                if window.next_frame > resumed_at:
                    yield window
        finally:
            # On the same thread, so that it waits for a read that a cancel has left running.
            thread.submit(blocks.close)
            thread.shutdown(wait=False)
