"""What each dialect's translation implements."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from typing import ClassVar

from stoker_api.dialects.lookups import Lookups
from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure
from stoker_schemas.jobs import Status
from stoker_schemas.requests import JobRequest, job_request
from stoker_store.jobs.rows import JobRow


class Call:
    """Building one depends on its request alone, so that a batch can build it again when its job has ended."""

    names: Mapping[str, str] = {}
    """The dialect's names for a job's options, where they differ."""
    prefix: ClassVar[str] = ""
    """What stands before the other options' names."""
    last_frame = ""
    names_events: ClassVar[bool] = False
    """Each frame's `type` also goes in an `event:` line."""
    stream = False
    text_type: str | None = None
    """The media type of an answer that is text and not JSON."""
    media_type: str | None = None
    """That of a stream of bytes, in place of events."""
    requests: list[JobRequest]

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json | list[Json] | str:
        """From jobs that have all succeeded: JSON, or a text of `text_type`."""
        raise NotImplementedError(f"{type(self).__name__} only streams.")

    def frames(self, nth: int, row: JobRow, delta: Json, result: Json) -> Iterable[Json]:
        """For a stream, what to send when the nth job's result has grown by this delta."""
        return ()

    async def stored_parts(self, result: Json, lookups: Lookups) -> AsyncIterator[bytes]:
        """For a stream, what to send of the files that the result has gained."""
        return
        yield

    def closing_frames(self, jobs: list[Json]) -> Iterable[Json]:
        return ()

    def error_frame(self, failure: Failure, body: Json) -> Json:
        """What ends a stream that has begun, given the body that the error would have had before that."""
        return body

    def encoded(self, frames: Iterable[Json]) -> str:
        return named_events(frames) if self.names_events else "".join([f"data: {dumps(one)}\n\n" for one in frames])

    def job(self, kind: str, options: Json, **more: object) -> JobRequest:
        with self.dialect_field_names():
            return job_request({"kind": kind, "input": options, **more})

    @contextlib.contextmanager
    def dialect_field_names(self) -> Iterator[None]:
        """A refusal names the field that the caller wrote."""
        try:
            yield
        except Failure as failure:
            if found := re.fullmatch(r"input\.(\w+)(.*)", failure.param or ""):
                failure.param = self.field_name(*found.groups())
                failure.message = failure.message.replace(found[0], failure.param, 1)
            raise

    def field_name(self, option: str, rest: str) -> str:
        """Of a place within one of the job's options."""
        return self.names.get(option, self.prefix + option) + ("" if option == "structured" else rest)


def named_events(frames: Iterable[Json]) -> str:
    return "".join([f"event: {frame['type']}\ndata: {dumps(frame)}\n\n" for frame in frames])


def succeeded(job: Json) -> Json:
    if job["status"] == Status.SUCCEEDED:
        return job
    stopped = Failure(Code.STOPPED, f"Job {job['id']} did not finish: it is {job['status']}.")
    failure = Failure.from_json(job["error"]) if job["error"] else stopped
    failure.lasting = True
    raise failure
