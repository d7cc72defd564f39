"""Events on their way from a worker or a row to a client.

`seq` is the epoch times 2^32 plus a counter. Counter 1 of an epoch is the change of status that opened it.
The epoch in which a keeper rescues a job changes no status, and has no event.
An attempt's own events count on from the time of its claim, so a run that follows a restore of Postgres repeats no seq
of the run that was lost.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from stoker_schemas.codec import Json, dumps
from stoker_schemas.events import TERMINAL_EVENTS
from stoker_schemas.jobs import ENDED, Status
from stoker_store.jobs.rows import JobRow

FIRST_SEQ = 1
MAX_EVENT_BYTES = 128 * 1024
"""A larger event stays in Postgres, and Redis carries a reference to it."""

_COUNTER = 0xFFFFFFFF


def seq_of(epoch: int, counter: int) -> int:
    return epoch << 32 | counter


def status_seq(epoch: int, status: str) -> int:
    """The seq of the event that announces a status. An ending leaves counter 1 free for a last snapshot."""
    return seq_of(epoch, 2 if status in ENDED else 1)


def epoch_of(seq: int) -> int:
    return seq >> 32


def opens_epoch(seq: int) -> bool:
    return seq & _COUNTER == 1


def first_counter(row: JobRow) -> int:
    """Where the row's latest attempt starts to count. An attempt makes far fewer events than one a millisecond."""
    waited = datetime.fromisoformat(row.claim) - row.created_at
    return 2 + waited // timedelta(milliseconds=1) % 2**31


def is_lost(seq: int, epoch: int, status: str, result_seq: int) -> bool:
    """Whether a seq, which was known before the row was read, is past the row. Then Postgres has lost commits."""
    if status in ENDED:
        return result_seq < seq != status_seq(epoch, status)
    return seq > status_seq(epoch, status) if status == Status.QUEUED else epoch_of(seq) > epoch


class Entry(NamedTuple):
    """An encoded event, with enough beside it to route it without decoding it."""

    job_id: str
    tenant: str
    seq: int
    needs: int
    """A client must have reached this seq, or it would be left with a hole."""
    type: str
    status: str
    json: str
    """Empty in a reference."""
    claim: str = ""
    """That of the attempt which it came from or followed. Only the log keeps it, and the first release gave none."""

    @classmethod
    def of(cls, row: JobRow, seq: int, needs: int, type_: str, data: Json) -> Self:
        event = {"job_id": row.id, "seq": seq, "type": type_, "data": data}
        return cls(row.id, row.tenant, seq, needs, type_, row.status, dumps(event), row.claim)

    @classmethod
    def of_job(cls, row: JobRow, seq: int, needs: int, type_: str) -> Self:
        """An event that carries the whole job, or a reference if the row lacks its large values."""
        if row.whole:
            return cls.of(row, seq, needs, type_, row.to_json())
        return cls(row.id, row.tenant, seq, needs, type_, row.status, "", row.claim)

    @classmethod
    def parse(cls, line: str, claim: str = "") -> Self:
        job_id, tenant, seq, needs, type_, status, json = line.split(" ", 6)
        if needs == seq:
            (needs, type_), json = json.split(" "), ""
        return cls(job_id, tenant, int(seq), int(needs), type_, status, json, claim)

    @property
    def large(self) -> bool:
        return len(self.json) > MAX_EVENT_BYTES

    @property
    def is_reference(self) -> bool:
        return not self.json

    def reference(self) -> Self:
        return self._replace(json="")

    @property
    def line(self) -> str:
        if self.is_reference:
            # To the first release this is a snapshot that no client can reach, so it sees a hole and reads the row.
            return f"{self.job_id} {self.tenant} {self.seq} {self.seq} snapshot {self.status} {self.needs} {self.type}"
        return f"{self.job_id} {self.tenant} {self.seq} {self.needs} {self.type} {self.status} {self.json}"

    @property
    def data(self) -> str:
        """The event's `data`, still encoded."""
        return self.json[self.json.index('"data":') + 7 : -1]

    @property
    def terminal(self) -> bool:
        return self.status in ENDED and self.type != "snapshot"

    def follows(self, cursor: int) -> bool:
        if self.type == "progress" and opens_epoch(self.needs):
            # The seqs that an attempt skips at its start can only be those of a lost history.
            return cursor == self.needs
        return self.needs <= cursor < self.seq


def first_entry(row: JobRow, queue: Json | None = None) -> Entry:
    return Entry.of(row, FIRST_SEQ, 0, "queued", {"queue": queue})._replace(status=Status.QUEUED)


def status_entry(row: JobRow, queue: Json | None = None) -> Entry:
    """The event that announces the row's present status. Any process derives the same one."""
    seq = status_seq(row.epoch, row.status)
    if row.ended:
        return Entry.of_job(row, seq, row.result_seq, TERMINAL_EVENTS[row.status])
    if row.status == Status.RUNNING:
        needs = FIRST_SEQ if row.epoch == 1 else row.result_seq
        return Entry.of(row, seq, needs, "started", {"attempt": len(row.attempts), "worker": row.worker})
    return Entry.of(row, seq, row.result_seq, "queued", {"queue": queue}) if row.epoch else first_entry(row, queue)


def derived_entries(row: JobRow, queue: Json | None = None) -> list[Entry]:
    """The changes of status that a reader of the row can be sure of. A rescue's epoch has none."""
    first = first_entry(row, queue)
    return [first] if row.may_be_revoked else [first, status_entry(row, queue)]


def with_requeues(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Puts before each later attempt's `started` the `queued` of the epoch before.

    That one is announced after its commit. If the next worker is quicker, the log refuses it and nobody hears of it.
    """
    for entry in entries:
        if entry.type == "started" and (epoch := epoch_of(entry.seq)) > 1:
            seq = status_seq(epoch - 1, Status.QUEUED)
            event = {"job_id": entry.job_id, "seq": seq, "type": "queued", "data": {"queue": None}}
            yield entry._replace(seq=seq, type="queued", status=Status.QUEUED, json=dumps(event))
        yield entry


def snapshot_entry(row: JobRow) -> Entry:
    return Entry.of_job(row, row.result_seq, 0, "snapshot")
