"""Reads the events of a job or a workflow from server-sent events."""

from typing import Any, Generic, TypeVar

from stoker_schemas.codec import loads
from stoker_schemas.events import Event
from stoker_schemas.workflows import WorkflowEvent

AnyEvent = TypeVar("AnyEvent", Event, WorkflowEvent)

# The API sends something every 10 s, so a longer silence means that it is gone.
_SILENCE_SECONDS = 25


class EventReader(Generic[AnyEvent]):
    def __init__(self, path: str, model: type[AnyEvent], after: int | None = None) -> None:
        self._path = f"{path}/events"
        self._model: type[AnyEvent] = model
        self._after = after
        self._partial: list[bytes] = []
        self.finished = False

    def request(self, url: str) -> dict[str, Any]:
        """The arguments of httpx's `stream`, to go on after the last whole event."""
        self._partial.clear()
        query = {} if self._after is None else {"after": self._after}
        return {"method": "GET", "url": url + self._path, "params": query, "timeout": _SILENCE_SECONDS}

    def feed(self, chunk: bytes) -> list[AnyEvent]:
        self._partial.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._partial).split(b"\n")
        self._partial = [rest]
        events = [self._model.model_validate(loads(line[5:])) for line in lines if line.startswith(b"data:")]
        if events:
            self._after = events[-1].seq if isinstance(events[-1], Event) else None
            self.finished = events[-1].terminal
        return events
