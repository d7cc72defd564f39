"""`stoker batch`, and `stoker upload` for the files that its lines name."""

import contextlib
import hashlib
import heapq
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from stoker import Batch, Stoker
from stoker.uploads import replacing
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.following import PATIENCE_SECONDS
from stoker_cli.terminal import notes, plain, write_json
from stoker_cli.views.bar import Bar
from stoker_schemas.batches import MAX_LINES
from stoker_schemas.codec import Json, encoding_of

app = App()

_PART_BYTES = 200 * 2**20
_SHOWN_ERRORS = 5
_TAG = "stoker_batch_sha256"


class _Part(NamedTuple):
    path: Path
    digest: str
    lines_before: int


@app.command(rich_help_panel="Submit")
def batch(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="JSONL, with a request on each line.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="The default is FILE.results.jsonl.")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Run the file anew, even if it has been run.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop the file's run, and write what it has.")] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the batches' ids and return.")] = False,
    as_json: options.AsJson = False,
    *,
    connection: options.Connection,
) -> None:
    """Run a file of requests, and write a result for each line. Ctrl-C leaves it running; run it again to go on."""
    output = options.writable(output or file.with_suffix(".results.jsonl"), file)
    known = {} if again and not cancel else _known_batches(connection.client)
    client = connection.connect(PATIENCE_SECONDS)
    with tempfile.TemporaryDirectory() as folder:
        if not (parts := list(_split(file, Path(folder)))):
            raise typer.BadParameter(f"{file} has no requests.")
        if cancel and not (parts := [part for part in parts if part.digest in known]):
            raise typer.BadParameter(f"{file} has not been run, or has changed since.", param_hint="--cancel")
        batches = [
            client.cancel_batch(known[part.digest]) if cancel else _start(client, part, known.get(part.digest))
            for part in parts
        ]
        if not detach:
            batches = _await_all(client, batches)
        for one in batches:
            if as_json:
                write_json(one)
            elif detach:
                print(one.id)
        if not detach:
            records = []
            for part, ended in zip(parts, batches, strict=True):
                records += _records(client, part, ended)
            _write(heapq.merge(*records, key=lambda record: record["line"]), output)


@app.command(rich_help_panel="Submit")
def upload(
    files: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="Recordings or pictures.")],
    *,
    connection: options.Connection,
) -> None:
    """Store files for jobs to name, and print an id for each."""
    client = connection.client
    for file in files:
        print(client.upload(file).id, flush=True)


def _split(file: Path, folder: Path) -> Iterator[_Part]:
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
                yield _Part(path=path, digest=digest.hexdigest(), lines_before=before)


def _known_batches(client: Stoker) -> dict[str, Batch]:
    """The newest for each part. The server remembers them, so any machine can go on with a run."""
    return {one.metadata.get(_TAG, ""): one for one in reversed(list(client.batches()))}


def _start(client: Stoker, part: _Part, known: Batch | None) -> Batch:
    if known and not known.cancelling_at and known.status != "failed":
        notes.print(f"Going on with {known.id}. --again would run its lines anew.")
        return known
    return client.create_batch(client.upload(part.path, purpose="batch"), metadata={_TAG: part.digest})


def _await_all(client: Stoker, batches: list[Batch]) -> list[Batch]:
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
        raise typer.Exit(130) from None
    return batches


def _records(client: Stoker, part: _Part, ended: Batch) -> list[Iterator[Json]]:
    """Its outputs and its errors, each in order, with lines numbered as in the whole file."""

    def renumbered(record: Json) -> Json:
        record["line"] += part.lines_before
        if error := record["error"]:
            message = f"Line {record['line']}: {error['message'].removeprefix('Line ' + str(error['line']) + ': ')}"
            error |= {"line": record["line"], "message": message}
            record["response"] = record["response"] and record["response"] | {"body": {"error": error}}
        return record

    def read(file_id: str) -> Iterator[Json]:
        copy = part.path.with_name(file_id)
        client.save(file_id, copy)
        with copy.open() as lines:
            yield from (renumbered(json.loads(line)) for line in lines)

    if files := [file_id for file_id in (ended.output_file_id, ended.error_file_id) if file_id]:
        return list(map(read, files))
    error = ended.errors.data[-1].model_dump() | {"line": 1} if ended.errors else None
    return [iter([renumbered({"custom_id": None, "line": 1, "response": None, "error": error})])]


def _write(records: Iterator[Json], output: Path) -> None:
    completed = failed = 0
    with replacing(output) as target:
        for record in records:
            target.write(f"{json.dumps(record)}\n".encode())
            if not record["error"]:
                completed += 1
                continue
            failed += 1
            if failed <= _SHOWN_ERRORS:
                notes.print(plain(record["error"]["message"]), style="red")
    notes.print(f"{completed:,} done and {failed:,} failed. The results are in {output}.")
    if failed:
        raise typer.Exit(1)
