"""A progress bar that shows only on a terminal, and leaves nothing behind."""

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from stoker_cli.terminal import notes
from stoker_cli.views.base import View
from stoker_schemas.codec import Json


class Bar:
    def __init__(self, label: str) -> None:
        self._bar = Progress(
            TextColumn(label),
            BarColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(),
            console=notes,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=None)

    def show(self, done: float, total: float | None, description: str) -> None:
        if notes.is_terminal:
            self._bar.update(self._task, completed=done, total=total, description=description)
            self._bar.start()

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


class CountingBar(Bar, View):
    """For a job whose progress is a plain count."""

    def update(self, result: Json, progress: Json | None) -> None:
        if progress:
            self.show(progress["done"], progress["total"], f"{progress['done']}/{progress['total']} {progress['unit']}")
