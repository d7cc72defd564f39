"""Reads a job's events from server-sent events."""

from typing import Any

from stoker.calls import JobRef, job_path
from stoker_schemas.codec import loads
from stoker_schemas.events import Event

# The API sends something every 10 s, so a longer silence means that it is gone.
_SILENCE_SECONDS = 25


class EventReader:
    def __init__(self, job: JobRef, after: int) -> None:
        self._path = f"{job_path(job)}/events"
        self._after = after
        self._partial: list[bytes] = []
        self.finished = False

    def request(self, url: str) -> dict[str, Any]:
        """The arguments of httpx's `stream`, to go on after the last whole event."""
        self._partial.clear()
        return {"method": "GET", "url": url + self._path, "params": {"after": self._after}, "timeout": _SILENCE_SECONDS}

    def feed(self, chunk: bytes) -> list[Event]:
        self._partial.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._partial).split(b"\n")
        self._partial = [rest]
        events = [Event.model_validate(loads(line[5:])) for line in lines if line.startswith(b"data:")]
        if events:
            self._after = events[-1].seq
            self.finished = events[-1].terminal
        return events
