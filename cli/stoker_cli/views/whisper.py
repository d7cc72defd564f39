"""Shows a job of kind `whisper`."""

import sys

from stoker_cli.terminal import notes, write
from stoker_cli.views.bar import Bar
from stoker_cli.views.base import View
from stoker_schemas.codec import Json
from stoker_schemas.transcripts import labelled


class RecordingBar(Bar, View):
    """Shows how much of the recording is done."""

    def __init__(self) -> None:
        super().__init__("Transcribing")

    def update(self, result: Json, progress: Json | None) -> None:
        if progress:
            done, total = progress["done"], progress["total"]
            self.show(done, total, f"{_clock(done)} of {_clock(total or done)}")


class WhisperView(RecordingBar):
    """Also prints each segment as it comes."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: list[str] = []

    def update(self, result: Json, progress: Json | None) -> None:
        lines = [_line(segment) for segment in result.get("segments", ())]
        # A job that was handed over may go on from a little earlier. It then writes the same segments again.
        if any(line != shown for line, shown in zip(lines, self._shown, strict=False)):
            notes.print("The transcript was taken back, and starts again.", style="yellow")
            self._shown = []
        if new := lines[len(self._shown) :]:
            if sys.stdout.isatty():
                self.close()
            write("".join(f"{line}\n" for line in new))
            self._shown = lines
        super().update(result, progress)


def _line(segment: Json) -> str:
    return labelled(" ".join(segment["text"].split()), segment.get("channel"))


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}".removeprefix("0:")
