"""A kind that Stoker has never heard of: one declaration, and one runner. Run as a module, this is `stoker`."""

import asyncio
from pathlib import Path
from typing import Annotated

from pydantic import Field

from stoker_schemas.base import Answer
from stoker_schemas.declarations import Kind, TaskSpec
from stoker_schemas.facts import ModelFacts
from stoker_schemas.inputs import JobInput
from stoker_schemas.kinds import register
from stoker_schemas.outputs import OutputFile
from stoker_schemas.progress import Append, Update
from stoker_workers.runner import Runner


class PrimesInput(JobInput):
    count: int = Field(ge=1)
    wait_for: str | None = None
    """A file that must exist before the second half."""

    def cost(self, file_bytes):
        return self.count


class PrimesResult(Answer):
    primes: list[int] = []
    listing: OutputFile | None = None


class PrimesUpdate(Update):
    primes: Annotated[list[int] | None, Append()] = None


KIND = Kind(
    name="primes",
    task="arithmetic",
    input=PrimesInput,
    result=PrimesResult,
    update=PrimesUpdate,
    example={"count": 3},
    units={"primes": lambda result, _progress: len(result.get("primes", ()))},
)
TASK = TaskSpec(name="arithmetic", runner="tests.kinds.toy:PrimesRunner")


class PrimesRunner(Runner):
    async def load(self):
        return ModelFacts(revision="1")

    async def run(self, work):
        primes, count = list((work.result or {}).get("primes", [])), work.input.count
        candidate = primes[-1] if primes else 1
        while len(primes) < count:
            candidate += 1
            if all(candidate % prime for prime in primes):
                primes.append(candidate)
                work.report(
                    {"primes": [candidate], "progress": {"done": len(primes), "total": count, "unit": "primes"}}
                )
                await asyncio.sleep(0.02)
            while work.input.wait_for and len(primes) == count // 2 and not Path(work.input.wait_for).exists():
                await asyncio.sleep(0.02)
        file_id = await work.save(" ".join(map(str, primes)).encode(), "primes.txt", "text/plain")
        work.report({"result": {"listing": {"file_id": file_id}}})


if __name__ == "__main__":
    from tests.kinds import toy

    register(toy.KIND, toy.TASK)
    from stoker_cli.main import run

    run()
