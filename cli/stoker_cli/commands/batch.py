"""`stoker batch`, and `stoker upload` for the files that its lines name."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from stoker import Batch
from stoker_cli import options
from stoker_cli.app import App, Flags
from stoker_cli.batches import run
from stoker_cli.batches.table_output import write_table
from stoker_cli.batches.table_task import TableTask
from stoker_cli.batches.tables import PARQUET, SPREADSHEETS, pyarrow
from stoker_cli.commands.generate import MaxNewTokens, System, structure
from stoker_cli.following import PATIENCE_SECONDS
from stoker_cli.terminal import notes, plain, write_json
from stoker_cli.views.totals import usage_in_words, warnings_in_words
from stoker_schemas.batches import IS_AN_ARRAY
from stoker_schemas.codec import Json

app = App()

_SHOWN_ERRORS = 5
_TABLES = (".csv", ".tsv", *PARQUET)


@dataclass(frozen=True)
class TableFlags(Flags):
    prompt: Annotated[
        str | None,
        typer.Option(metavar="TEMPLATE", help="For a table: ask this of each row, with {column} for a cell."),
    ] = None
    embed: Annotated[str | None, typer.Option(metavar="COLUMN", help="For a table: embed this column.")] = None
    json_schema: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Answer in this schema, a column for each property."),
    ] = None
    system: System = None
    max_new_tokens: MaxNewTokens = None
    model: options.ModelName = None
    settings: options.Set = None
    exact_cells: Annotated[
        bool, typer.Option("--exact-cells", help="Put no apostrophe before a cell that a spreadsheet would run.")
    ] = False

    def task(self, file: Path) -> TableTask | None:
        """None for a file of requests."""
        if self.prompt is None and self.embed is None:
            if file.suffix.lower() in _TABLES or self != TableFlags():
                raise typer.BadParameter(
                    "A table needs --prompt or --embed, and a file of requests takes no such flag."
                )
            return None
        if self.embed is not None and (self.prompt is not None or self.system):
            raise typer.BadParameter("Cannot be combined with --prompt or --system.", param_hint="--embed")
        structured = structure(self.json_schema, None, None)
        row_options = options.job_input(self.settings, max_new_tokens=self.max_new_tokens, structured=structured)
        return TableTask(
            file, prompt=self.prompt, embed=self.embed, system=self.system, model=self.model, options=row_options
        )


@app.command(rich_help_panel="Submit")
def batch(
    file: Annotated[
        Path,
        typer.Argument(
            exists=True,
            dir_okay=False,
            help="JSONL with a request on each line, or a table: CSV, TSV, JSONL or Parquet.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            dir_okay=False,
            allow_dash=True,
            help="Or - for stdout. The default is FILE.results, with its ending.",
        ),
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Run the file anew, even if it has been run.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="Run only the lines that failed again.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop the file's run, and write what it has.")] = False,
    webhook: Annotated[str | None, typer.Option(metavar="URL", help="Is sent each new batch as it ends.")] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the batches' ids and return.")] = False,
    as_json: options.AsJson = False,
    *,
    table: TableFlags,
    connection: options.Connection,
) -> None:
    """Run a file of requests or a table, and write the results. Ctrl-C leaves it running; run it again to go on."""
    if cancel and retry:
        raise typer.BadParameter("Cannot be combined with --retry.", param_hint="--cancel")
    if webhook and (cancel or retry):
        raise typer.BadParameter("Only a new run can be given one.", param_hint="--webhook")
    if not file.is_file():
        raise typer.BadParameter(f"{file} is read more than once, so it cannot be a pipe. Save it to a file first.")
    task = table.task(file)
    output = options.writable(output or file.with_suffix(f".results{file.suffix if task else '.jsonl'}"), file)
    if output == options.DASH and as_json:
        raise typer.BadParameter("With --json, the results need a file.", param_hint="--output")
    _check_format(output, is_table=task is not None)
    with tempfile.TemporaryDirectory() as folder:
        parts = _parts(file, task, Path(folder))
        known = {} if again and not (cancel or retry) else run.known_batches(connection.client)
        client = connection.connect(PATIENCE_SECONDS)
        if (cancel or retry) and not (parts := [part for part in parts if part.digest in known]):
            raise typer.BadParameter(
                f"{file} has not been run, or has changed since.", param_hint="--cancel" if cancel else "--retry"
            )
        if cancel:
            batches = [client.cancel_batch(known[part.digest]) for part in parts]
        elif retry:
            batches = [run.retry(client, known[part.digest]) for part in parts]
        else:
            batches = [run.start(client, part, known.get(part.digest), webhook) for part in parts]
        batches = batches if detach else run.await_all(client, batches)
        for one in batches:
            if as_json:
                write_json(one)
            elif detach:
                print(one.id)
        if detach:
            return
        chains = {part: run.with_earlier(client, one) for part, one in zip(parts, batches, strict=True)}
        tally = _Tally()
        records = tally.counting(run.records(client, chains))
        with options.writing(output) as target:
            if task:
                name = file if output == options.DASH else output
                write_table(target, name, task.table, task.added, task.answers(records), table.exact_cells)
            else:
                target.writelines(f"{json.dumps(record)}\n".encode() for record in records)
    tally.report(output, [one for chain in chains.values() for one in chain], task.unreadable if task else 0)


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


def _check_format(output: Path, is_table: bool) -> None:
    ending = output.suffix.lower()
    if not is_table:
        if ending in (*_TABLES, *SPREADSHEETS):
            notes.print(f"The results of requests are written as JSONL, not as {ending}.", style="yellow")
    elif ending in SPREADSHEETS:
        raise typer.BadParameter("A workbook cannot be written. Give a name that ends in .csv.", param_hint="--output")
    elif ending in PARQUET:
        pyarrow()


def _parts(file: Path, task: TableTask | None, folder: Path) -> list[run.Part]:
    requests = folder / "requests.jsonl" if task else file
    if task:
        task.write_requests(requests)
    if not (parts := list(run.split(requests, folder))):
        raise typer.BadParameter(f"{file} has no {'rows' if task else 'requests'}.")
    with parts[0].path.open("rb") as first:
        if first.read(4096).lstrip().startswith(b"["):
            raise typer.BadParameter(IS_AN_ARRAY)
    return parts


class _Tally:
    def __init__(self) -> None:
        self._completed = self._failed = 0
        self._warnings: Counter[str] = Counter()

    def counting(self, records: Iterator[Json]) -> Iterator[Json]:
        for record in records:
            self._warnings.update({warning["code"] for warning in record.get("warnings", ())})
            self._completed += not record["error"]
            self._failed += bool(record["error"])
            if record["error"] and self._failed <= _SHOWN_ERRORS:
                notes.print(plain(record["error"]["message"]), style="red")
            yield record

    def report(self, output: Path, batches: list[Batch], unreadable: int) -> None:
        for warning in warnings_in_words(self._warnings):
            notes.print(warning, style="yellow")
        if unreadable:
            notes.print(f"{unreadable:,} of the answers did not fill the columns. `error` says why.", style="red")
        sentences = [
            f"{self._completed:,} done and {self._failed:,} failed.",
            usage_in_words(one.usage for one in batches),
        ]
        if output != options.DASH:
            sentences.append(f"The results are in {output}.")
        if self._failed:
            sentences.append("--retry runs the failed ones again.")
        notes.print(" ".join(filter(None, sentences)))
        if self._failed or unreadable:
            raise typer.Exit(1)
