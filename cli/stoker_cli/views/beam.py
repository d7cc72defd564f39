"""Shows a job of kind `beam`."""

import os

from rich.cells import cell_len
from rich.console import Group
from rich.live import Live
from rich.text import Text

from stoker_cli.terminal import notes, plain, write
from stoker_cli.views.base import View
from stoker_schemas.codec import Json

_ONE_LINE = str.maketrans({"\n": "↵", "\t": " ", "\u2028": "↵", "\u2029": "↵"})


class BeamView(View):
    """Redraws one line for each beam on a terminal, and prints the outputs whole at the end."""

    def __init__(self) -> None:
        self._live = Live(console=notes, transient=True, refresh_per_second=15, redirect_stdout=False)
        self._beams: list[Json] = []

    def update(self, result: Json, progress: Json | None) -> None:
        self._beams = result.get("outputs", [])
        if progress and notes.is_terminal:
            step = Text(f"Step {progress['done']} of at most {progress['total']}", style="dim")
            self._live.update(Group(step, *_lines(self._beams[: max(1, notes.height - 2)], notes.width)))
            self._live.start(refresh=True)

    def close(self) -> None:
        # Not in `finish`, so that Ctrl-C prints the best beams so far too.
        self._live.stop()
        for beam in self._beams:
            score = _score(beam)
            write(score + beam["text"].strip().replace("\n", "\n" + " " * len(score)) + "\n")


def _score(beam: Json) -> str:
    return f"{beam['score']:8.3f}  "


def _lines(beams: list[Json], width: int) -> list[Text]:
    """The end of each beam, since that is where it changes. What a better beam also has is dimmed."""
    texts = [plain(beam["text"]).translate(_ONE_LINE) for beam in beams]
    lines = []
    for rank, (beam, text) in enumerate(zip(beams, texts, strict=True)):
        shared = max((len(os.path.commonprefix([text, better])) for better in texts[:rank]), default=0)
        score = Text(_score(beam), style="green" if beam["finish_reason"] else "cyan")
        room = max(2, width - len(score) - 1)
        start = max(0, len(text) - room)
        while cell_len(text[start:]) > room:
            start += 1
        dimmed = ("…" if start else "") + text[start:shared]
        lines.append(Text.assemble(score, (dimmed, "dim"), text[max(start, shared) :]))
    return lines
