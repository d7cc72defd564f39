"""Reads a table a row at a time: CSV or TSV as spreadsheets save it, JSONL, or Parquet."""

import codecs
import csv
import importlib
import itertools
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from stoker_cli.terminal import plain
from stoker_schemas.base import quoted, suggestion
from stoker_schemas.batches import IS_AN_ARRAY
from stoker_schemas.codec import encoding_of
from stoker_schemas.config_loader import ConfigError

Row = dict[str, Any]

JSONL, PARQUET = (".jsonl", ".ndjson", ".json"), (".parquet", ".pq")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
ROWS_AT_ONCE = 1024

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 50


class Table(Protocol):
    columns: list[str]

    def rows(self) -> Iterator[Row]: ...


class _Header(NamedTuple):
    delimiter: str
    row: int
    names: list[str]
    matches: int
    """How many of the wanted columns it has."""


def open_table(file: Path, wanted: list[str]) -> Table:
    """Refuses one that lacks a wanted column."""
    suffix = file.suffix.lower()
    if suffix in SPREADSHEETS:
        raise problem(f"{file} is a workbook. Save its sheet as CSV UTF-8.")
    table: Table
    if suffix in PARQUET:
        table = ParquetTable(file)
    elif suffix in JSONL:
        table = JsonlTable(file)
    else:
        table = CsvTable(file, wanted)
    for name in wanted:
        if name not in table.columns:
            known = f"Its columns are {', '.join(map(quoted, table.columns))}." if table.columns else "It is empty."
            hint = suggestion(name, table.columns) or " For a brace in the prompt itself, write {{ or }}."
            raise problem(f"{file} has no column {quoted(name)}. {known}{hint}")
    return table


def problem(message: str) -> ConfigError:
    return ConfigError(plain(message))


def unused_name(name: str, taken: Collection[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def pyarrow() -> Any:
    try:
        importlib.import_module("pyarrow.parquet")
    except ImportError:
        raise problem('Parquet needs an extra: pip install "stoker[tables]".') from None
    return importlib.import_module("pyarrow")


class CsvTable:
    """Its header is the first row that has the wanted columns, which also tells the delimiter."""

    def __init__(self, file: Path, wanted: list[str]) -> None:
        self._file = file
        csv.field_size_limit(2**30)
        with file.open("rb") as raw:
            self.has_mark = raw.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        delimiters = "\t" + _DELIMITERS if file.suffix.lower() == ".tsv" else _DELIMITERS
        guesses = [guess for delimiter in delimiters if (guess := self._find_header(delimiter, set(wanted)))]
        # `max` takes the first of equals, so a lone column is split by nothing unusual.
        best = max(
            guesses, key=lambda guess: (guess.matches, sum(map(bool, guess.names))), default=_Header(",", 0, [], 0)
        )
        self.delimiter, self.header, self._header_row = best.delimiter, best.names, best.row
        self.columns: list[str] = []
        for name in self.header:
            if name in wanted and name in self.columns:
                raise problem(f"{file} has two columns named {quoted(name)}.")
            self.columns.append(unused_name(name, self.columns))

    def rows(self) -> Iterator[Row]:
        width = len(self.columns)
        for number, cells in itertools.islice(enumerate(self._records(self.delimiter), 1), self._header_row + 1, None):
            if any(cell.strip() for cell in cells[width:]):
                reason = f"Row {number} of {self._file} has {len(cells)} cells, and its header has {width}."
                raise problem(f"{reason} A cell that holds {self.delimiter!r} needs double quotes around it.")
            if any(cell.strip() for cell in cells):
                yield dict(itertools.zip_longest(self.columns, cells[:width], fillvalue=""))

    def _find_header(self, delimiter: str, wanted: set[str]) -> _Header | None:
        records = itertools.islice(self._records(delimiter, strict=False), _ROWS_ABOVE_HEADER)
        rows = [[cell.strip() for cell in cells] for cells in records]
        guesses = [
            _Header(delimiter, row, names, len(wanted & set(names))) for row, names in enumerate(rows) if any(names)
        ]
        # A title has fewer cells than the header below it. Its one word may be a column's name too.
        return max(guesses, key=lambda guess: (guess.matches, min(2, sum(map(bool, guess.names)))), default=None)

    def _records(self, delimiter: str, strict: bool = True) -> Iterator[list[str]]:
        reader = csv.reader(_lines(self._file), delimiter=delimiter, strict=strict)
        try:
            yield from reader
        except csv.Error as error:
            raise problem(
                f"{self._file} has a stray double quote at or before line {reader.line_num} ({error})."
            ) from None


class JsonlTable:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.columns = list(dict.fromkeys(name for row in self.rows() for name in row))

    def rows(self) -> Iterator[Row]:
        for number, line in enumerate(_lines(self._file), 1):
            if not (line := line.strip("\ufeff \t\r\n")):
                continue
            if line.startswith("["):
                raise problem(f"{self._file}: {IS_AN_ARRAY}")
            try:
                row = json.loads(line)
            except ValueError as error:
                raise problem(f"Line {number} of {self._file} is not JSON: {error}.") from None
            if not isinstance(row, dict):
                raise problem(f"Line {number} of {self._file} is not a JSON object.")
            yield row


class ParquetTable:
    def __init__(self, file: Path) -> None:
        arrow = pyarrow()
        try:
            self._file = arrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        except (arrow.ArrowException, OSError) as error:
            raise problem(f"{file} is not a whole Parquet file: {error}") from None
        self.schema = self._file.schema_arrow
        self.columns: list[str] = self.schema.names

    def batches(self) -> Iterator[Any]:
        yield from self._file.iter_batches(ROWS_AT_ONCE, use_threads=False)

    def rows(self) -> Iterator[Row]:
        for batch in self.batches():
            yield from batch.to_pylist()


def _lines(file: Path) -> Iterator[str]:
    with file.open("rb") as raw:
        encoding = encoding_of(raw.read(2))
    try:
        with file.open(encoding=encoding, newline="") as lines:
            yield from lines
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20].decode(errors="replace")
        raise problem(f"{file} is not UTF-8, near {quoted(near)}. Save it as CSV UTF-8.") from None
