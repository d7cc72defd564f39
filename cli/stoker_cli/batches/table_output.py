"""Writes a table's rows back, each with its answer's columns."""

import codecs
import csv
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from stoker_cli.batches.tables import JSONL, PARQUET, ROWS_AT_ONCE, CsvTable, ParquetTable, Row, Table, pyarrow
from stoker_cli.batches.template import text_of
from stoker_schemas.codec import well_formed

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?[\d.,\s]*\d([eE][+-]?\d+)?%?\s*")


def write_table(
    target: IO[bytes], name: Path, table: Table, added: dict[str, str], answers: Iterator[Row], exact_cells: bool
) -> None:
    """`name` decides the format. `added` has the JSON type of each new column, and `answers` their cells."""
    suffix = name.suffix.lower()
    if suffix in PARQUET:
        _write_parquet(target, table, added, answers)
        return
    rows = (row | answer for row, answer in zip(table.rows(), answers, strict=False))
    if suffix in JSONL:
        for row in rows:
            target.write(well_formed(json.dumps(row, ensure_ascii=False, default=str)).encode() + b"\n")
        return
    source = table if isinstance(table, CsvTable) else None
    same_delimiter = source.delimiter if source and (source.delimiter != "\t" or suffix != ".csv") else ","
    # Without the mark, Excel would not read it as UTF-8.
    text = codecs.getwriter("utf-8-sig" if source and source.has_mark else "utf-8")(target, "replace")
    writer = csv.writer(text, delimiter="\t" if suffix == ".tsv" else same_delimiter)
    as_cell = text_of if exact_cells else _as_text
    writer.writerow(map(as_cell, [*(source.header if source else table.columns), *added]))
    writer.writerows([as_cell(row.get(column)) for column in (*table.columns, *added)] for row in rows)


def _as_text(value: Any) -> str:
    """A spreadsheet would run a cell that starts as a formula does, unless an apostrophe comes first."""
    text = text_of(value)
    return f"'{text}" if _FORMULA.match(text) and text.strip() != "-" and not _NUMBER.fullmatch(text) else text


def _write_parquet(target: IO[bytes], table: Table, added: dict[str, str], answers: Iterator[Row]) -> None:
    arrow = pyarrow()
    kinds = {"integer": arrow.int64(), "number": arrow.float64(), "boolean": arrow.bool_()}
    kinds["embedding"] = arrow.list_(arrow.float32())
    new = [arrow.field(name, kinds.get(kind, arrow.string())) for name, kind in added.items()]
    if isinstance(table, ParquetTable):
        # Its columns pass through as they are, with their types.
        fields, batches = list(table.schema), (batch.columns for batch in table.batches())
    else:
        fields = [arrow.field(name, arrow.string()) for name in table.columns]
        batches = ([_column(some, field) for field in fields] for some in _batched(table.rows()))
    with arrow.parquet.ParquetWriter(target, schema := arrow.schema([*fields, *new])) as writer:
        for columns in batches:
            some = list(itertools.islice(answers, len(columns[0])))
            writer.write_batch(arrow.record_batch([*columns, *(_column(some, field) for field in new)], schema=schema))


def _column(rows: list[Row], field: Any) -> Any:
    arrow, values = pyarrow(), [row.get(field.name) for row in rows]
    if field.type == arrow.string():
        values = [None if value is None else well_formed(text_of(value)) for value in values]
    return arrow.array(values, field.type)


def _batched(rows: Iterator[Row]) -> Iterator[list[Row]]:
    while some := list(itertools.islice(rows, ROWS_AT_ONCE)):
        yield some
