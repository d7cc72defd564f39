"""What is asked of each row of a table, and which columns its answer fills."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker_cli.batches.run import reason_of
from stoker_cli.batches.tables import Row, open_table, problem, unused_name
from stoker_cli.batches.template import Template, text_of
from stoker_schemas.codec import Json
from stoker_schemas.errors import Failure
from stoker_schemas.requests import job_request

_DID_NOT_RUN = "It did not run."
_PYTHON_TYPES: dict[str, Any] = {"integer": int, "number": int | float, "boolean": bool}


class TableTask:
    def __init__(
        self, file: Path, *, prompt: str | None, embed: str | None, system: str | None, model: str | None, options: Json
    ) -> None:
        """Give `prompt`, a template, or `embed`, a column. `options` go in each job's input."""
        self._template, self._embed = Template(prompt or ""), embed
        self._system, self._model, self._options = system, model, options
        if not (wanted := [embed] if embed is not None else self._template.columns):
            raise problem("--prompt names no column, so every row would get the same. Write one as {column}.")
        self.table = open_table(file, wanted)
        schema = (options.get("structured") or {}).get("json_schema")
        self._properties: Json = (schema.get("properties") if isinstance(schema, dict) else None) or {}
        types = {name: _type_of(part) for name, part in self._properties.items()}
        self._types = types or {"output": "string" if embed is None else "embedding"}
        self.unreadable = 0
        """How many jobs succeeded with an answer that does not fill the schema's columns."""
        self.added: dict[str, str] = {}
        """The new columns, each with its JSON type. None takes the name of one that is there."""
        for name, kind in [*self._types.items(), ("finish_reason", "string"), ("error", "string")]:
            self.added[unused_name(name, [*self.table.columns, *self.added])] = kind

    def write_requests(self, target: Path) -> None:
        """A line for each row. A mistake in the options is reported once, before anything runs."""
        try:
            job_request(self._body(dict.fromkeys(self.table.columns, "x")))
        except Failure as failure:
            raise problem(failure.message) from None
        with target.open("w") as lines:
            for row in self.table.rows():
                print(json.dumps({"url": "/v1/jobs", "body": self._body(row)}), file=lines)

    def answers(self, records: Iterator[Json]) -> Iterator[Row]:
        """The new columns of each row, without end. `records` are in order, and may lack rows that never ran."""
        line = 1
        for record in records:
            while line < record["line"]:
                yield self._failed(_DID_NOT_RUN)
                line += 1
            if line == record["line"]:
                if record["error"]:
                    yield self._failed(reason_of(record["error"]))
                else:
                    yield dict(zip(self.added, self._cells(record["response"]["body"]), strict=True))
                line += 1
        while True:
            yield self._failed(_DID_NOT_RUN)

    def _failed(self, reason: str) -> Row:
        blank = [None] * (len(self.added) - 1)
        return dict(zip(self.added, [*blank, reason], strict=True))

    def _body(self, row: Row) -> Json:
        input: Json
        if self._embed is not None:
            kind, input = "embed", {"texts": [text_of(row.get(self._embed))]}
        else:
            turns: list[Any] = [{"role": "system", "content": self._system}] if self._system else []
            kind, input = "generation", {"messages": [*turns, {"role": "user", "content": self._template.fill(row)}]}
        return {"kind": kind, "model": self._model, "input": input | self._options}

    def _cells(self, job: Json) -> list[Any]:
        if self._embed is not None:
            return [job["result"]["embeddings"][0], None, None]
        output = job["result"]["outputs"][0]
        if not self._properties:
            return [output["text"], output["finish_reason"], None]
        try:
            found = json.loads(output["text"])
            cells = [_typed(found.get(name), kind) for name, kind in self._types.items()]
        except (ValueError, AttributeError):
            self.unreadable += 1
            why = "was cut off" if output["finish_reason"] == "length" else "does not fit the schema"
            return [*[None] * len(self._types), output["finish_reason"], f"The answer {why}: {output['text']}"]
        return [*cells, output["finish_reason"], None]


def _type_of(schema: Any) -> str:
    kind = schema.get("type") if isinstance(schema, dict) else None
    return kind if isinstance(kind, str) else "string"


def _typed(value: Any, kind: str) -> Any:
    """Raises `ValueError` for what its column could not hold."""
    if (
        value is not None
        and kind in _PYTHON_TYPES
        and not (isinstance(value, _PYTHON_TYPES[kind]) and abs(value) < 2**63)
    ):
        raise ValueError(value)
    return float(value) if kind == "number" and isinstance(value, int) and abs(value) > 2**53 else value
