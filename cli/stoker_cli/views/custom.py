"""Shows a job of kind `custom`."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator

from rich.markup import escape

from stoker import Job, Status, Stoker, StokerError
from stoker_cli.terminal import notes, plain, write
from stoker_cli.views.bar import Bar
from stoker_cli.views.base import View
from stoker_schemas.codec import Json


class CustomBar(Bar, View):
    def __init__(self, before_end: Callable[[Job], None]) -> None:
        super().__init__("Running")
        self._before_end = before_end

    def update(self, result: Json, progress: Json | None) -> None:
        if progress:
            amounts = [
                f"{round(amount, 2):,}" for amount in (progress["done"], progress["total"]) if amount is not None
            ]
            unit = escape(plain(progress["unit"]))
            self.show(progress["done"], progress["total"], f"{'/'.join(amounts)} {unit}")

    def finish(self, job: Job) -> None:
        self.close()
        self._before_end(job)


class CustomView(CustomBar):
    """Ends with the logs and the result."""

    def __init__(self) -> None:
        super().__init__(before_end=lambda job: _LogPrinter().show(job.logs))

    def finish(self, job: Job) -> None:
        super().finish(job)
        if job.status == Status.SUCCEEDED:
            write_result(job.model_dump()["result"])


class _LogPrinter:
    def __init__(self) -> None:
        self._shown, self._lock = "", threading.Lock()

    def show(self, logs: str) -> None:
        """Print what is new. A job that lost its worker may have lost its last lines too, and gone on from before."""
        with self._lock:
            if self._shown.startswith(logs):
                return
            lines, shown = logs.split("\n")[:-1], self._shown.split("\n")[:-1]
            same = next((index for index, line in enumerate(shown) if lines[index : index + 1] != [line]), len(shown))
            notes.print(plain("\n".join(lines[same:])), style="dim")
            self._shown = logs


@contextlib.contextmanager
def live_logs(client: Stoker, job: Job) -> Iterator[Callable[[Job], None]]:
    """Prints the logs as they come. Call what it gives with the ended job, for the last of them."""
    printer, over = _LogPrinter(), threading.Event()

    def follow() -> None:
        logs = ""
        with contextlib.suppress(StokerError):
            for event in client.stream(job):
                if over.is_set():
                    return
                logs = event.job.logs if event.job else logs + (event.data.get("logs") or "")
                printer.show(logs)

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield lambda ended: printer.show(ended.logs)
    finally:
        over.set()


def write_result(result: Json) -> None:
    write(json.dumps(result, indent=2, ensure_ascii=False) + "\n")
