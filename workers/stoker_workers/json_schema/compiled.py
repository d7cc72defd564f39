"""Structures that an engine has been seen to compile. A schema that it cannot is loosened, and not refused."""

import asyncio
import hashlib
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_workers.json_schema.forms import Detail
from stoker_workers.json_schema.process import NoAnswer
from stoker_workers.runner import Work

_REMEMBERED = 4096
_REMEMBERED_CHARACTERS = 2**25
# It may have failed only because the machine was busy.
_LOOSENED_SECONDS = 300
_LOOSER: dict[Detail, str] = {
    "outline": "The grammar follows the schema without its rules for strings.",
    "none": "The grammar admits any JSON, and does not follow the schema.",
}


class Compiled(NamedTuple):
    text: str
    """What the engine is given."""
    loosened: str | None = None
    """Why it follows less of its schemas than a grammar can, if so."""

    def for_job(self, work: Work) -> str:
        if self.loosened:
            work.warn("schema_loosened", self.loosened)
        return self.text


async def in_most_detail(attempt: Callable[[Detail], Awaitable[str]], option: str) -> Compiled:
    """Raises `Failure` if the structure does not compile even without its schemas."""

    async def compiled(detail: Detail) -> str:
        try:
            return await attempt(detail)
        except NoAnswer as why:
            raise refused_option(option, f"Cannot be written as a grammar: {why}.") from None

    failures: list[Failure] = []
    for detail in ("all", *_LOOSER):
        try:
            text = await compiled(detail)
        except Failure as failure:
            if failure.code == Code.RUNNER_FAILED:
                raise
            failures.append(failure)
        else:
            return Compiled(text, f"{_LOOSER[detail]} {failures[0].message}" if failures else None)
    raise failures[-1]


class Recent:
    def __init__(self, loosened_seconds: float = _LOOSENED_SECONDS) -> None:
        self._loosened_seconds = loosened_seconds
        self._compiled: OrderedDict[bytes, tuple[Compiled, float]] = OrderedDict()
        """Each with the time until which it holds."""
        self._characters = 0
        self._making: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def get(self, structure: Json, make: Callable[[], Awaitable[Compiled]]) -> Compiled:
        key = hashlib.sha256(dumps(structure).encode()).digest()
        # A batch brings many jobs with one structure, and the first compiles it for all.
        async with self._making.setdefault(key, asyncio.Lock()):
            if key in self._compiled:
                compiled, until = self._compiled[key]
                if time.monotonic() < until:
                    self._compiled.move_to_end(key)
                    return compiled
                self._forget(key)
            compiled = await make()
            until = time.monotonic() + self._loosened_seconds if compiled.loosened else math.inf
            self._compiled[key] = compiled, until
        self._characters += len(compiled.text)
        while len(self._compiled) > _REMEMBERED or self._characters > _REMEMBERED_CHARACTERS:
            self._forget(next(iter(self._compiled)))
        return compiled

    def _forget(self, key: bytes) -> None:
        compiled, _ = self._compiled.pop(key)
        self._characters -= len(compiled.text)
