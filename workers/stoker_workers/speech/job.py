"""One attempt at a `speech` job. Each sentence is stored before it is announced, so its sound never crosses Redis."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from stoker_schemas.base import quoted
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_schemas.speech import MEDIA_TYPES, SpeechInput
from stoker_workers.runner import Work
from stoker_workers.speech.encoding import Encoder, Pcm, Pipe, as_pcm, output_rate, read_wav, wav_of
from stoker_workers.speech.sentences import sentences_of
from stoker_workers.speech.voices import Spoken

T = TypeVar("T")

_PAUSE_SECONDS = 0.25


class SpeechJob:
    def __init__(self, work: Work, rate: int, speak: Callable[[str], Awaitable[Spoken]]) -> None:
        assert isinstance(work.input, SpeechInput)
        self._work, self._input, self._rate, self._speak = work, work.input, rate, speak
        self._thread = ThreadPoolExecutor(1, "speech-encoder")
        self._pipe = Pipe()
        self._encoders: dict[str, Encoder] = {}
        self._samples = 0

    async def run(self) -> None:
        sentences = await self._off_the_loop(sentences_of, self._input.text)
        if not sentences:
            raise refused_option("text", "Has nothing to say: it is all control characters.")
        with tempfile.TemporaryDirectory(prefix="stoker-") as folder:
            self._path = Path(folder, f"speech.{self._input.format}")
            try:
                for index in range(await self._resume(sentences), len(sentences)):
                    await self._say(sentences[index], index + 1, len(sentences))
                await self._off_the_loop(lambda: self._encoder("file").finish())
                file_id = await self._work.save(self._path, self._path.name, MEDIA_TYPES[self._input.format])
            finally:
                # On the same thread, so that it waits for a write that a cancel has left running.
                self._thread.submit(self._reset)
                self._thread.shutdown(wait=False)
        self._work.report({"result": {"audio": {"file_id": file_id}}})

    async def _resume(self, sentences: list[str]) -> int:
        """Encodes what earlier attempts spoke again, and says how many sentences that was."""
        segments = list((self._work.result or {}).get("segments", ()))
        if [segment["text"] for segment in segments] != sentences[: len(segments)]:
            self._work.start_over("This worker parts the text into other sentences, so the job started over.")
            return 0
        try:
            for segment in segments:
                async with self._work.file(segment["audio"]["file_id"]) as path:
                    pcm = await self._off_the_loop(read_wav, path)
                await self._off_the_loop(self._chunk, pcm, False)
                await self._off_the_loop(self._keep, pcm)
                self._work.alive()
        except Failure as failure:
            if failure.code is not Code.FILE_NOT_FOUND:
                raise
            self._work.start_over("The sound of a sentence had been deleted, so the job started over.")
            await self._off_the_loop(self._reset)
            return 0
        return len(segments)

    async def _say(self, sentence: str, number: int, total: int) -> None:
        work, rate, format = self._work, self._rate, self._input.format
        spoken = await self._speak(sentence)
        if spoken.unknown:
            work.warn(
                "text_not_spoken", f"The model has no sound for some characters, such as {quoted(spoken.unknown)}."
            )
        if spoken.is_cut_short:
            work.warn("sentence_cut_short", f"Sentence {number} reached maxlenratio, and may lack its end.")
        pause = np.zeros(round(rate * _PAUSE_SECONDS / self._input.speed), np.float32)
        pcm = as_pcm(np.concatenate([spoken.samples, pause]))
        saves = {"audio": work.save(wav_of(pcm, rate), f"sentence-{number}.wav", MEDIA_TYPES["wav"])}
        if self._input.chunks:
            saves["chunk"] = self._save_chunk(pcm, f"chunk-{number}.{format}", number == total)
        segment: Json = {"text": sentence, "start": self._time(0), "end": self._time(len(spoken.samples))}
        file_ids = await asyncio.gather(*saves.values())
        segment |= {name: {"file_id": file_id} for name, file_id in zip(saves, file_ids, strict=True)}
        result = {"duration": self._time(len(pcm)), "sample_rate": output_rate(self._input, rate)}
        progress = {"done": number, "total": total, "unit": "sentences"}
        work.report({"progress": progress, "segments": [segment], "result": result})
        await self._off_the_loop(self._keep, pcm)

    async def _save_chunk(self, pcm: Pcm, name: str, is_last: bool) -> str:
        chunk = await self._off_the_loop(self._chunk, pcm, is_last)
        return await self._work.save(chunk, name, "application/octet-stream")

    def _time(self, more_samples: int) -> float:
        return round((self._samples + more_samples) / self._rate, 3)

    async def _off_the_loop(self, step: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(step, *arguments))

    def _chunk(self, pcm: Pcm, is_last: bool) -> bytes:
        if self._input.chunks:
            self._encoder("stream").add(pcm)
            if is_last:
                self._encoder("stream").finish()
        return self._pipe.take()

    def _keep(self, pcm: Pcm) -> None:
        self._encoder("file").add(pcm)
        self._samples += len(pcm)

    def _encoder(self, name: str) -> Encoder:
        """The file has its own, since only that one can go back and write its length."""
        if name not in self._encoders:
            self._encoders[name] = Encoder(self._path if name == "file" else self._pipe, self._input, self._rate)
        return self._encoders[name]

    def _reset(self) -> None:
        while self._encoders:
            self._encoders.popitem()[1].close()
        self._pipe.take()
        self._samples = 0
