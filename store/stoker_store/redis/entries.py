"""Events on their way from a worker or a row to a client.

`seq` is the epoch times 2^32 plus a counter. Counter 1 of an epoch is the change of status that opened it.
"""

from typing import NamedTuple, Self

from stoker_schemas.codec import Json, dumps
from stoker_schemas.events import TERMINAL_EVENTS
from stoker_schemas.jobs import ENDED, Status
from stoker_store.jobs.rows import JobRow

FIRST_SEQ = 1


def seq_of(epoch: int, counter: int) -> int:
    return epoch << 32 | counter


def status_seq(epoch: int, status: str) -> int:
    """The seq of the event that announces a status. An ending leaves counter 1 free for a last snapshot."""
    return seq_of(epoch, 2 if status in ENDED else 1)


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

    @classmethod
    def of(cls, row: JobRow, seq: int, needs: int, type_: str, data: Json) -> Self:
        event = {"job_id": row.id, "seq": seq, "type": type_, "data": data}
        return cls(row.id, row.tenant, seq, needs, type_, row.status, dumps(event))

    @classmethod
    def parse(cls, line: str) -> Self:
        job_id, tenant, seq, needs, type_, status, json = line.split(" ", 6)
        return cls(job_id, tenant, int(seq), int(needs), type_, status, json)

    @property
    def line(self) -> str:
        return f"{self.job_id} {self.tenant} {self.seq} {self.needs} {self.type} {self.status} {self.json}"

    @property
    def data(self) -> str:
        """The event's `data`, still encoded."""
        return self.json[self.json.index('"data":') + 7 : -1]

    @property
    def terminal(self) -> bool:
        return self.status in ENDED and self.type != "snapshot"

    def follows(self, cursor: int) -> bool:
        return self.needs <= cursor < self.seq


def first_entry(row: JobRow, queue: Json | None = None) -> Entry:
    return Entry.of(row, FIRST_SEQ, 0, "queued", {"queue": queue})._replace(status=Status.QUEUED)


def status_entry(row: JobRow, queue: Json | None = None) -> Entry:
    """The event that announces the row's present status. Any process derives the same one."""
    seq = status_seq(row.epoch, row.status)
    if row.ended:
        return Entry.of(row, seq, row.result_seq, TERMINAL_EVENTS[row.status], row.to_json())
    if row.status == Status.RUNNING:
        needs = FIRST_SEQ if row.epoch == 1 else row.result_seq
        return Entry.of(row, seq, needs, "started", {"attempt": len(row.attempts), "worker": row.worker})
    return Entry.of(row, seq, row.result_seq, "queued", {"queue": queue}) if row.epoch else first_entry(row, queue)


def snapshot_entry(row: JobRow) -> Entry:
    return Entry.of(row, row.result_seq, 0, "snapshot", row.to_json())
