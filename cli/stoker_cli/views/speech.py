"""Shows a job of kind `speech`."""

import sys

from stoker import Job, Stoker
from stoker_cli.terminal import write
from stoker_cli.views.bar import CountingBar
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure


class SentenceBar(CountingBar):
    def __init__(self) -> None:
        super().__init__("Speaking")


class SpeechView(SentenceBar):
    """Ends with the recording's URL."""

    def finish(self, job: Job) -> None:
        self.close()
        if audio := getattr(job.result, "audio", None):
            write(f"{audio.url}\n")


class StreamView(SentenceBar):
    """Writes the sound to stdout as it is made."""

    def __init__(self, client: Stoker) -> None:
        super().__init__()
        self._client = client
        self._written: list[str] = []

    def update(self, result: Json, progress: Json | None) -> None:
        chunks = [segment["chunk"]["file_id"] for segment in result.get("segments", ())]
        if chunks[: len(self._written)] != self._written:
            raise Failure(Code.TAKEN_BACK, "The job changed workers, and had to take back sound that was written.")
        for file_id in chunks[len(self._written) :]:
            sys.stdout.buffer.write(self._client.download(file_id))
            sys.stdout.buffer.flush()
        self._written = chunks
        super().update(result, progress)
