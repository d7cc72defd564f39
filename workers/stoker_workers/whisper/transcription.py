"""One `whisper` job: reads windows ahead, hears several at once, and reports them in order."""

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
from stoker_workers.whisper.window_decoder import WindowDecoder
from stoker_workers.whisper.windows import BLOCK, Span, Window, cut

# A lone "Hello?" says little about the language, so it is detected on the fullest of the first few windows.
_TELLING_SECONDS, _CANDIDATES = 8, 4
# In windows, silent ones too: about ten minutes.
_LONGEST_WAIT = 20
# How many times its share a job may read ahead of a slow window. Finished windows hold only their text.
_LOOK_AHEAD = 4


class _Started(NamedTuple):
    hearing: asyncio.Task[list[TimedSegment]]
    next_frame: int
    seam: Span


async def transcribe(model: WhisperModel, work: Work) -> None:
    job_input = work.input
    assert isinstance(job_input, WhisperInput)
    job_input.check(model.vocabulary.limits)
    model.jobs += 1
    try:
        async with work.file(job_input.file_id) as path:
            await _Transcription(model, work, job_input, Recording(path)).run()
    finally:
        model.jobs -= 1


class _Transcription:
    def __init__(self, model: WhisperModel, work: Work, job_input: WhisperInput, recording: Recording) -> None:
        self._model, self._work, self._input, self._recording = model, work, job_input, recording
        language = job_input.language and model.vocabulary.limits.language_code(job_input.language)
        self._window_decoder = WindowDecoder(model, work, job_input, language or (work.result or {}).get("language"))
        self._transcript = Transcript(work, job_input)
        self._tasks = asyncio.TaskGroup()
        self._in_flight: set[asyncio.Task[list[TimedSegment]]] = set()
        self._in_order: asyncio.Queue[_Started | None] = asyncio.Queue(_LOOK_AHEAD * model.max_windows)

    async def run(self) -> None:
        try:
            async with self._tasks:
                self._tasks.create_task(self._read())
                while started := await self._in_order.get():
                    drafts, duration = await started.hearing, self._recording.duration
                    self._transcript.add(
                        drafts, started.next_frame, started.seam, self._window_decoder.language, duration
                    )
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            for code, message in list(self._recording.warnings.items()):
                self._work.warn(code, message)
        self._transcript.finish(
            self._window_decoder.language or self._window_decoder.guessed_language, self._recording.duration
        )

    async def _read(self) -> None:
        waiting: list[Window] = []
        async with contextlib.aclosing(self._windows()) as windows:
            async for window in windows:
                waiting.append(window)
                candidates = sum(len(each.samples) > 0 for each in waiting)
                enough = window.spoken() >= _TELLING_SECONDS or len(waiting) == _LONGEST_WAIT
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
        hearing = self._tasks.create_task(self._window_decoder.decode(window))
        self._in_flight.add(hearing)
        hearing.add_done_callback(self._in_flight.discard)
        return _Started(hearing, window.next_frame, (window.next_start, window.end))

    async def _windows(self) -> AsyncGenerator[Window]:
        # A resumed job decodes from the start again: seeking is not exact in every format, and this is.
        resumed_at = self._transcript.next_frame
        blocks = self._recording.blocks(BLOCK)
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
