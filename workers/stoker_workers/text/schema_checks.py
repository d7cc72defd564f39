"""Checks a finished output against its job's schemas, which a grammar enforces only in part."""

import asyncio
from collections.abc import Callable, Iterator

from stoker_schemas.base import quoted
from stoker_schemas.codec import Json
from stoker_schemas.generation import GenerationInput
from stoker_workers.json_schema.forms import has_schema
from stoker_workers.json_schema.process import NoAnswer, SchemaProcess


class SchemaChecks:
    """Those of one job. It asks one thing at a time and stops at a check that fails, so that others get their turn."""

    def __init__(
        self,
        process: SchemaProcess,
        job: GenerationInput,
        alive: Callable[[], None] = lambda: None,
        seconds: float = 30,
    ) -> None:
        """`seconds` is for all of its checks together, without their waits behind other jobs'."""
        self._process, self._job, self._alive = process, job, alive
        self._seconds, self._spent = seconds, 0.0
        self._turn = asyncio.Lock()
        self._given_up: dict[str, str] = {}

    async def warnings(self, index: int, text: str, calls: list[Json]) -> dict[str, str]:
        """Messages by their codes, for the first of the output's parts that has one."""
        job = self._job
        output = f"output {index}" if job.n > 1 and job.sequences == job.n else "the output"
        async with self._turn:
            for subject, form, written in () if self._given_up else _held_parts(job, output, text, calls):
                try:
                    if miss := await self._miss(form, written):
                        return {"schema_not_met": f"The schema is not met by {subject}, at {miss}."}
                except NoAnswer as why:
                    self._given_up = {"schema_not_checked": f"Not every output was checked against its schema: {why}."}
                    break
        return self._given_up

    async def _miss(self, form: Json, text: str) -> str | None:
        if self._spent >= self._seconds:
            raise NoAnswer(f"the checks took more than {self._seconds:g} s together")
        asking = asyncio.create_task(self._process.miss(form, text))
        try:
            # Each check before this one has its own time limit, so the wait is no sign of a stuck job.
            while not (await asyncio.wait([asking], timeout=1))[0]:
                self._alive()
        finally:
            asking.cancel()
        miss, seconds = asking.result()
        self._spent += seconds
        return miss


def _held_parts(job: GenerationInput, output: str, text: str, calls: list[Json]) -> Iterator[tuple[str, Json, str]]:
    schemas = {tool.function.name: tool.function.parameters for tool in job.tools if job.is_strict(tool)}
    for function in (call["function"] for call in calls):
        if schema := schemas.get(function["name"]):
            form = {"type": "json_schema", "json_schema": schema}
            yield f"a call of {quoted(function['name'])} in {output}", form, function["arguments"] or "{}"
    if job.structured and not calls and has_schema(form := job.structured.as_format()):
        yield output, form, text
