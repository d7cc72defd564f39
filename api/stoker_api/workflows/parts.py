"""Reads the parts of results that references name, and makes a request of what they fill in."""

import asyncio
import itertools
import random
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Any

from stoker_api.http.bodies import reserve_for
from stoker_api.http.memory import current_hold
from stoker_api.http.turns import offload
from stoker_api.jobs.service import JobService
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Limits
from stoker_schemas.errors import Code, Failure, refused
from stoker_schemas.jobs import Status
from stoker_schemas.references import Part, Resolver, Source, part_at, too_large
from stoker_schemas.requests import JobRequest, job_request
from stoker_schemas.workflows import Step
from stoker_store.jobs.rows import JobRow

_JOBS_AT_ONCE = 256
# Jobs that are submitted together share a commit.
_GROUP_JOBS, _GROUP_BYTES = 128, 2**20


async def read_parts(
    jobs: JobService, tenant: str, sources: Mapping[Source, str], ids: Mapping[str, str | list[str]], most_bytes: int
) -> dict[Source, Part]:
    """`sources` has each one's place. `ids` has each parent's job, or its jobs, which give a list."""
    values: defaultdict[Source, list[object]] = defaultdict(list)
    sizes: defaultdict[Source, int] = defaultdict(int)
    for parent in dict.fromkeys(source.parent for source in sources):
        paths = {source: place for source, place in sources.items() if source.parent == parent}
        named = ids[parent]
        remaining = iter([named] if isinstance(named, str) else named)
        while some := list(itertools.islice(remaining, _JOBS_AT_ONCE)):
            for outline in await _find_all(jobs, tenant, some):
                hold = current_hold()
                before, row = hold.size, await jobs.load(outline)
                for source, place in paths.items():
                    part = await offload(_part_of, row, source, place)
                    values[source].append(part.value)
                    sizes[source] += part.size
                    if sum(sizes.values()) > most_bytes:
                        raise too_large(place, most_bytes)
                hold.remove(hold.size - before)
    return {
        source: Part(values[source][0] if isinstance(ids[source.parent], str) else values[source], sizes[source])
        for source in sources
    }


def resolve_next(
    step: Step, parts: Mapping[Source, Part], items: deque[tuple[int, Any]], limits: Limits
) -> dict[int, Json | Failure]:
    """Takes as many of the numbered items as make a group, and gives the input of each."""
    inputs: dict[int, Json | Failure] = {}
    written_bytes, total = len(dumps(step.input)), 0
    while items and len(inputs) < _GROUP_JOBS and total < _GROUP_BYTES:
        number, item = items.popleft()
        resolver = Resolver(parts, limits.max_body_bytes, item)
        try:
            inputs[number] = resolver.resolve(step.input, "input")
        except Failure as failure:
            inputs[number] = failure
        total += written_bytes + resolver.bytes
    return inputs


async def checked_request(body: Json, limits: Limits) -> JobRequest:
    """As if a client had sent it, except that nothing in it is a reference."""
    raw = dumps(body).encode()
    if len(raw) > limits.max_body_bytes:
        raise too_large("input", limits.max_body_bytes)
    await reserve_for(raw, limits, "The input, with its references filled in,")
    return await offload(job_request, body)


def dependency_failed(parent: str, status: str) -> Failure:
    """`parent` opens the sentence."""
    ending = status if status in (Status.FAILED, Status.EXPIRED) else f"was {status}"
    return Failure(Code.DEPENDENCY_FAILED, f"{parent}, which this job waited for, {ending}.")


def is_passing(failure: Failure) -> bool:
    """It comes of an outage or a full queue, so the work is tried again."""
    return failure.code.status in (429, 503)


def pause_before_retry(tick_seconds: float) -> float:
    """Replicas look once a tick. After a fixed pause, the one that could not do the work would always find it first."""
    return tick_seconds * random.uniform(0.1, 1)


async def _find_all(jobs: JobService, tenant: str, ids: Iterable[str]) -> list[JobRow]:
    return await asyncio.gather(*(jobs.find(tenant, job_id) for job_id in ids))


def _part_of(row: JobRow, source: Source, place: str) -> Part:
    whose = f"The result of {row.id}" + ("" if source.parent == row.id else f", of step {source.parent!r},")
    try:
        return part_at(row.result, source.path, whose)
    except LookupError as error:
        raise refused(place, str(error)) from None
