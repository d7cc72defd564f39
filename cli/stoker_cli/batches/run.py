"""Runs a file of requests as one batch or several, and reads their results back in its order."""

import contextlib
import hashlib
import heapq
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import typer

from stoker import ApiError, Batch, Stoker, StokerError
from stoker_cli.following import INTERRUPTED
from stoker_cli.terminal import notes
from stoker_cli.views.bar import Bar
from stoker_schemas.batches import MAX_LINES
from stoker_schemas.codec import Json, encoding_of
from stoker_schemas.errors import Code

_PART_BYTES = 200 * 2**20
_TAG = "stoker_batch_sha256"


class Part(NamedTuple):
    path: Path
    digest: str
    lines_before: int


def split(file: Path, folder: Path) -> Iterator[Part]:
    """As UTF-8 with plain line ends. Bytes that are not UTF-8 pass, for the server to report with their line."""
    with file.open("rb") as raw:
        encoding = encoding_of(raw.read(2))
    with file.open(encoding=encoding, errors="replace" if encoding == "utf-16" else "surrogateescape") as lines:
        count = 0
        line = lines.readline()
        while line:
            before = count
            digest = hashlib.sha256(f"{before}\n".encode())
            blank = True
            path = folder / f"{before}.jsonl"
            with path.open("wb") as part:
                while line and count - before < MAX_LINES and part.tell() < _PART_BYTES:
                    encoded = line.encode(errors="surrogateescape")
                    part.write(encoded)
                    digest.update(encoded)
                    count += 1
                    blank = blank and line.isspace()
                    line = lines.readline()
            if not blank:
                yield Part(path=path, digest=digest.hexdigest(), lines_before=before)


def known_batches(client: Stoker) -> dict[str, Batch]:
    """The newest for each part. The server remembers them, so any machine can go on with a run."""
    return {one.metadata.get(_TAG, ""): one for one in reversed(list(client.batches()))}


def start(client: Stoker, part: Part, known: Batch | None, webhook: str | None) -> Batch:
    if known and not known.cancelling_at and known.status != "failed":
        notes.print(f"Going on with {known.id}. --again would run its lines anew.")
        return known
    file, metadata = client.upload(part.path, purpose="batch"), {_TAG: part.digest}
    return client.create_batch(file, metadata, webhook={"url": webhook} if webhook else None)


def retry(client: Stoker, known: Batch) -> Batch:
    # Nothing runs again if the results could not then be put together.
    with_earlier(client, known)
    return client.retry_batch(known) if known.ended and known.request_counts.failed else known


def await_all(client: Stoker, batches: list[Batch]) -> list[Batch]:
    try:
        with contextlib.closing(Bar("Running")) as bar:
            while not all(one.ended for one in batches):
                time.sleep(0.3)
                batches = [one if one.ended else client.batch(one) for one in batches]
                total = sum(one.request_counts.total for one in batches)
                completed = sum(one.request_counts.completed for one in batches)
                failed = sum(one.request_counts.failed for one in batches)
                bar.show(completed + failed, total or None, f"{completed:,} of {total:,} done, {failed:,} failed")
    except KeyboardInterrupt:
        notes.print(
            "The batch goes on. To collect it, run `stoker batch` on the file with no --again. --cancel stops it."
        )
        raise typer.Exit(INTERRUPTED) from None
    return batches


def with_earlier(client: Stoker, batch: Batch) -> list[Batch]:
    """It, and then each batch that it is a retry of."""
    chain = [batch]
    try:
        while chain[-1].retry_of:
            chain.append(client.batch(chain[-1].retry_of))
    except ApiError as error:
        if error.code != Code.BATCH_NOT_FOUND:
            raise
        lost = f"{batch.id} is a retry, and the earlier results have been erased."
        raise StokerError(f"{lost} --again runs the whole file anew.") from None
    return chain


def records(client: Stoker, chains: dict[Part, list[Batch]]) -> Iterator[Json]:
    """Each line's latest result, with lines numbered as in the whole file."""
    for part, chain in chains.items():
        # Only the newest batch's errors still stand.
        if files := [*filter(None, [chain[0].error_file_id, *(one.output_file_id for one in chain)])]:
            yield from heapq.merge(*(_read(client, part, one) for one in files), key=lambda record: record["line"])
        if chain[0].errors and not (chain[0].error_file_id or chain[0].output_file_id):
            error = chain[0].errors.data[-1].model_dump() | {"line": 1}
            yield _renumbered({"custom_id": None, "line": 1, "response": None, "error": error}, part)


def _read(client: Stoker, part: Part, file_id: str) -> Iterator[Json]:
    copy = part.path.with_name(file_id)
    client.save(file_id, copy)
    with copy.open() as lines:
        yield from (_renumbered(json.loads(line), part) for line in lines)
    copy.unlink()


def _renumbered(record: Json, part: Part) -> Json:
    record["line"] += part.lines_before
    if error := record["error"]:
        message = f"Line {record['line']}: {reason_of(error)}"
        error |= {"line": record["line"], "message": message}
        record["response"] = record["response"] and record["response"] | {"body": {"error": error}}
    return record


def reason_of(error: Json) -> str:
    return str(error["message"]).removeprefix(f"Line {error['line']}: ")
