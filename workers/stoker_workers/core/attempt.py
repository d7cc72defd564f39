"""One claim of one job: what it has reported, what it still has to publish, and whether it must stop."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from stoker_schemas.codec import Json, dumps, storable
from stoker_schemas.declarations import tokens_used
from stoker_schemas.errors import Code, Failure
from stoker_schemas.events import check_update, coalesce, overwritten_by
from stoker_schemas.inputs import JobInput
from stoker_schemas.kinds import RESULT_FILES, RULES, lists_its_files
from stoker_store.files.records import Files
from stoker_store.jobs.rows import attempt_id
from stoker_store.jobs.transitions import Claim, Reason
from stoker_store.redis.entries import Entry, first_counter, seq_of, snapshot_entry, status_entry
from stoker_store.redis.event_log import Logged
from stoker_workers.core.log_index import LogIndex

T = TypeVar("T")

_FILE_STORE_TRIES = 60
_CHUNK_BYTES = 2**20


class Attempt:
    """The runner sees this as its `Work`."""

    input: JobInput

    def __init__(
        self, claim: Claim, lease_until: float, files: Files, on_news: Callable[["Attempt", bool], None]
    ) -> None:
        row = claim.row
        self.row, self._files, self._on_news = row, files, on_news
        self.adapters: dict[str, str] = {}
        """The model's, as they were when it began."""
        self._deadline = None if claim.seconds_left is None else time.monotonic() + claim.seconds_left
        self.id, self.tenant, self.kind = attempt_id(row.id, row.epoch), row.tenant, row.kind
        self.priority = row.priority
        self.lease_until = lease_until
        """On this process's clock, and a little before the database's lease ends."""
        self.moved = False
        """The runner has shown life since this was last cleared."""
        self.running: asyncio.Task[Json | None] | None = None
        self.stop_reason: Reason | None = None
        self.stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.responded: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done once the runner has shown life, or the attempt is over."""
        self.prefix_hashes = tuple(claim.prefix_hashes or ())
        self.leader: asyncio.Future[None] | None = None
        """Done once another job has read the prefix that they share. Starting beside it could read that twice."""
        self.error: Failure | None = None
        self.outcome = Reason.LOST
        """Why it ended, once that is stored."""
        self.first_report_at: float | None = None
        self.tokens_before = tokens_used(row.result)
        """What earlier attempts had used, of the prompt and of the output."""
        self.opened = False
        """Clients have been told of it."""
        self.needs_snapshot = False
        """Clients may hold something other than the row's result."""
        self.log_index = LogIndex()
        self._opening: list[Logged] = []
        self._updates: list[Json] = []
        self._checkpoint: Json | None = None
        self._counter = first_counter(row)
        self._claimed_at = time.monotonic()

    @property
    def result(self) -> Json | None:
        return self.row.result

    @property
    def checkpoint(self) -> Json | None:
        return self.row.checkpoint

    @property
    def job_fields(self) -> Json:
        return self.row.details or {}

    def report(self, update: Json, checkpoint: Json | None = None) -> None:
        try:
            check_update(update)
        except ValueError as error:
            # Not raised, since the runner may be reporting from a callback, where nobody would see it.
            self.fail(bad_update(str(error)))
            return
        self._updates.append(update)
        if checkpoint is not None:
            self._checkpoint = checkpoint
        if self.row.first_output_seconds is None and not all(RULES[key].on_job for key in update):
            self._note_first_output()
        self.alive()
        self._on_news(self, self.first_report_at is None)
        self.first_report_at = self.first_report_at or time.monotonic()

    def alive(self) -> None:
        self.moved = True
        if not self.responded.done():
            self.responded.set_result(None)

    def warn(self, code: str, message: str) -> None:
        self.row.warn({"code": code, "message": storable(message)})

    def start_over(self, why: str | None = None) -> None:
        if why and self.row.result:
            self.warn("output_taken_back", why)
        self.replace_result(None)
        self.row.progress = None

    @contextlib.asynccontextmanager
    async def file(self, file_id: str) -> AsyncIterator[Path]:
        # The API cannot have checked a file that it did not know to be one.
        await self.filename(file_id)
        async with contextlib.AsyncExitStack() as stack:
            yield await self._patiently(lambda: stack.enter_async_context(self._files.blobs.local(file_id)))

    async def filename(self, file_id: str, option: str | None = None) -> str:
        return (await self._patiently(lambda: self._files.find(self.tenant, file_id, option))).filename

    async def save(self, content: bytes | Path, filename: str, content_type: str) -> str:
        draft = await self._patiently(
            lambda: self._files.write(self.tenant, _chunks(content) if isinstance(content, Path) else content)
        )
        await self._patiently(lambda: self._files.publish(draft, filename, content_type, "assistants_output", self.row))
        return draft.id

    def return_result(self, result: Json) -> None:
        """What the runner returned takes the place of what it reported."""
        try:
            dumps(result)
            self.replace_result(result)
            if self.row.first_output_seconds is None:
                self._note_first_output()
        except Exception as error:
            self.fail(bad_update(repr(error)))

    def replace_result(self, result: Json | None) -> None:
        self._fold()
        self.row.result, self.row.checkpoint = result, None
        self.row.result_seq = self._next_seq()
        self.needs_snapshot = True
        self._on_news(self, True)

    def open(self) -> None:
        """Announce the attempt. A later one also tells clients what it goes on from."""
        self.opened, self.tokens_before = True, tokens_used(self.row.result)
        started = status_entry(self.row)
        self._opening = [Logged(started)]
        self.needs_snapshot = self.row.epoch > 1
        self.row.result_seq = self._next_seq() if self.needs_snapshot else started.seq
        self._on_news(self, True)

    def end_unopened(self) -> None:
        """Give the result a seq that no client holds, so that each gets a snapshot before the terminal event."""
        self.row.result_seq = self._next_seq()

    def stop(self, reason: Reason) -> None:
        """The first reason counts, except that nothing outranks losing the job."""
        first = self.stop_reason is None
        if first or reason is Reason.LOST:
            self.stop_reason = reason
        if first:
            self.stopped.set_result(None)
            if self.running:
                self.running.cancel()

    def fail(self, error: Failure) -> None:
        self.error = self.error or error
        self.stop(Reason.FAILED)

    @property
    def seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    @property
    def in_runner(self) -> bool:
        return self.running is not None and not self.running.done()

    @property
    def may_publish(self) -> bool:
        return self.stop_reason is not Reason.LOST and time.monotonic() < self.lease_until

    def emit(self, publishing: bool) -> list[Logged]:
        """Fold the updates into the row, and return the events that bring clients level with it."""
        progress = self._fold()
        if not publishing:
            self.needs_snapshot |= progress is not None
            return []
        events, self._opening = self._opening, []
        if self.needs_snapshot:
            # A seq of its own, since the event that failed may have been logged after all.
            self.needs_snapshot, self.row.result_seq = False, self._next_seq()
            events.append(Logged(snapshot_entry(self.row), _encoded(self.row.checkpoint)))
        elif progress:
            events.append(progress)
        return events

    async def _patiently(self, step: Callable[[], Awaitable[T]]) -> T:
        """Wait out Postgres for as long as it takes, and the file store for a while. Neither is the engine's stall."""
        failures = 0
        while True:
            running = asyncio.ensure_future(step())
            try:
                while not (await asyncio.wait([running], timeout=1))[0]:
                    self.alive()
                return running.result()
            except Failure as failure:
                failures += failure.code is Code.FILES_UNAVAILABLE
                if failure.code.status != 503 or failures > _FILE_STORE_TRIES:
                    raise
            finally:
                running.cancel()
            self.alive()
            await asyncio.sleep(1)

    def _note_first_output(self) -> None:
        # Only differences are taken, since this machine's clock need not agree with the database's.
        before_claim = datetime.fromisoformat(self.row.claim) - self.row.created_at
        self.row.first_output_seconds = round(before_claim.total_seconds() + time.monotonic() - self._claimed_at, 6)

    def _fold(self) -> Logged | None:
        if not self._updates:
            return None
        row, updates, checkpoint = self.row, self._updates, self._checkpoint
        self._updates, self._checkpoint = [], None
        data = coalesce(updates)
        if "progress" not in data:
            # Clients count on it in every event, also in one that only closes the outputs or adds a file.
            data = {"progress": row.progress, **data}
        if "result" in data and lists_its_files(self.kind):
            data = {RESULT_FILES: self.job_fields.get(RESULT_FILES, []), **data}
        entry = Entry.of(row, self._next_seq(), row.result_seq, "progress", data)
        row.advance(entry.seq, data)
        if checkpoint is not None:
            row.checkpoint = checkpoint
        return Logged(entry, _encoded(checkpoint), overwritten_by(data))

    def _next_seq(self) -> int:
        self._counter += 1
        return seq_of(self.row.epoch, self._counter)


def bad_update(cause: str) -> Failure:
    return Failure(Code.RUNNER_FAILED, f"The runner reported a bad update: {cause}")


async def _chunks(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            yield chunk


def _encoded(checkpoint: Json | None) -> str:
    return "" if checkpoint is None else dumps(checkpoint)
