"""Shows a job of kind `generation`."""

import os

from stoker import Job
from stoker_cli.terminal import notes, plain, write
from stoker_cli.views.base import View
from stoker_schemas.codec import Json, dumps


class TextView(View):
    """Streams the first output, and prints the others at the end. Reasoning goes to stderr."""

    def __init__(self) -> None:
        self._shown = ""
        self._reasoning_shown = 0
        self._in_reasoning = False

    def update(self, result: Json, progress: Json | None) -> None:
        output = result["outputs"][0] if result.get("outputs") else {}
        text = output.get("text", "")
        reasoning = output.get("reasoning") or ""
        if new := reasoning[self._reasoning_shown :]:
            notes.print(plain(new), style="dim", end="")
            self._in_reasoning = True
        self._reasoning_shown = len(reasoning)
        if text:
            self._end_reasoning()
        if not text.startswith(self._shown):
            kept = len(os.path.commonprefix([text, self._shown]))
            write("\n")
            notes.print(f"The last {len(self._shown) - kept} characters were taken back.", style="yellow")
            self._shown = text[:kept]
        write(text[len(self._shown) :])
        self._shown = text

    def finish(self, job: Job) -> None:
        self._end_reasoning()
        for number, output in enumerate(getattr(job.result, "outputs", []), 1):
            if number > 1:
                write(f"\n--- {number} ---\n{output.text}")
                self._shown = output.text
            for call in output.tool_calls or []:
                self._end_line()
                write(f"{dumps(call.model_dump())}\n")

    def close(self) -> None:
        self._end_reasoning()
        self._end_line()

    def _end_reasoning(self) -> None:
        if self._in_reasoning:
            notes.print()
        self._in_reasoning = False

    def _end_line(self) -> None:
        if self._shown and not self._shown.endswith("\n"):
            write("\n")
        self._shown = ""
