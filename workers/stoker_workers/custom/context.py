"""What a running job can tell the worker, from any thread."""

import asyncio
import json
import math
import numbers
import threading
from pathlib import Path
from typing import Any

from stoker_schemas.base import quoted
from stoker_schemas.codec import Json, storable
from stoker_workers.runner import Work

MAX_LOG_CHARACTERS = 100_000
MAX_CHECKPOINT_BYTES = 2**20
LOG_CUT = f"[The log is cut here, at {MAX_LOG_CHARACTERS:,} characters.]\n"

# A loop that reports at every turn costs the worker no more than one that reports this often.
_SEND_SECONDS = 0.02


class Cancelled(BaseException):
    """The job was cancelled, expired or handed to another worker. `except Exception` does not swallow it."""


class Context:
    folder: Path
    """An empty folder for this attempt, removed when it ends."""
    checkpoint: Any
    """What was last given to `save_checkpoint`, by this attempt or an earlier one. None at first."""

    def __init__(self, reporter: "Reporter", folder: Path, checkpoint: Any) -> None:
        self._reporter, self.folder, self.checkpoint = reporter, folder, checkpoint

    def progress(self, done: float, total: float | None = None, unit: str = "steps") -> None:
        """Say how far the job has got. Raises `Cancelled` once it has to stop."""
        if self._reporter.closed:
            raise Cancelled
        whole = None if total is None else _number("total", total)
        self._reporter.progress({"done": _number("done", done), "total": whole, "unit": storable(str(unit), 40)})

    def log(self, text: object) -> None:
        """Add a line to the job's `logs`."""
        self._reporter.log(str(text).removesuffix("\n") + "\n")

    def save_checkpoint(self, state: Any) -> None:
        """Keep a JSON value for the attempt that goes on, should this worker be lost."""
        try:
            encoded = json.dumps(state, allow_nan=False, separators=(",", ":"))
        except (TypeError, ValueError) as error:
            raise ValueError(f"A checkpoint must be JSON: {error}.") from None
        if len(encoded) > MAX_CHECKPOINT_BYTES:
            raise ValueError(f"A checkpoint may be at most {MAX_CHECKPOINT_BYTES} bytes of JSON (got {len(encoded)}).")
        self.checkpoint = state
        # A copy, since the job goes on changing its own.
        self._reporter.checkpoint({"state": json.loads(encoded)})


class Reporter:
    """Gathers a context's reports, and hands them to `Work` on the event loop."""

    def __init__(self, work: Work) -> None:
        self._work, self._loop, self._lock = work, asyncio.get_running_loop(), threading.Lock()
        self.closed = False
        # Below 0 once the log has been cut, also by an earlier attempt.
        self._log_room = MAX_LOG_CHARACTERS - len(work.job_fields.get("logs", ""))
        self._update: Json = {}
        self._checkpoint: Json | None = None
        self._send_is_due = False

    def progress(self, progress: Json) -> None:
        with self._lock:
            self._update["progress"] = progress
            self._send_soon()

    def log(self, line: str) -> None:
        with self._lock:
            if self._log_room >= 0:
                if len(line) > self._log_room:
                    line = f"{line[: self._log_room]}\n{LOG_CUT}"
                self._log_room -= len(line)
                self._update["logs"] = self._update.get("logs", "") + line
            self._send_soon()

    def checkpoint(self, checkpoint: Json) -> None:
        with self._lock:
            self._checkpoint = checkpoint
            self._send_soon()

    def close(self) -> None:
        """On the event loop. What is reported after this is dropped."""
        self._send()
        self.closed = True

    def _send_soon(self) -> None:
        if not self._send_is_due:
            self._send_is_due = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _SEND_SECONDS, self._send)

    def _send(self) -> None:
        if self.closed:
            return
        with self._lock:
            update, checkpoint = self._update, self._checkpoint
            self._update, self._checkpoint, self._send_is_due = {}, None, False
        self._work.alive()
        if update or checkpoint:
            self._work.report(update, checkpoint)


def _number(name: str, value: object) -> float:
    """NumPy's numbers too, which JSON does not take as they are."""
    if not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise ValueError(f"progress: {name} must be a finite number (got {quoted(value)}).")
    return int(value) if isinstance(value, numbers.Integral) else float(value)
