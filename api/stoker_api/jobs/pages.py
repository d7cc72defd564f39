"""Reads a page of jobs and encodes it, within `limits.max_page_bytes`."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker_api.http.memory import COPIES_WHILE_LOADING, current_hold
from stoker_api.http.turns import heavy_step
from stoker_api.jobs.service import JobService
from stoker_schemas.codec import Json, dumps
from stoker_schemas.requests import JobQuery
from stoker_store.jobs.listings import Entry, Listings, Page

# Other requests get the event loop between two reads.
_BYTES_PER_READ, _JOBS_PER_READ = 2**19, 100


class EncodedPage(NamedTuple):
    jobs: list[str]
    has_more: bool
    last: Entry | None
    """The next page starts after this one."""

    def to_json(self, next_cursor: str | None) -> str:
        return f'{{"data":[{",".join(self.jobs)}],"has_more":{dumps(self.has_more)},"next":{dumps(next_cursor)}}}'


async def encode_page(page: Page, tenant: str, query: JobQuery, listings: Listings, jobs: JobService) -> EncodedPage:
    encoded: list[str] = []
    size, last, hold = 0, None, current_hold()
    reads = list(_reads(page.entries))
    for entries in reads:
        memory = COPIES_WHILE_LOADING * sum(entry.size for entry in entries)
        await hold.reserve(memory)
        async with heavy_step() if len(reads) > 1 else contextlib.nullcontext():
            for job in await asyncio.gather(*map(jobs.to_json, await listings.rows(tenant, query, entries))):
                encoded.append(dumps(_brief(job) if query.brief else job))
                size += len(encoded[-1])
        hold.remove(memory)
        last = entries[-1]
        if size >= listings.page_bytes:
            break
    stopped_early = last is not None and last != page.entries[-1]
    return EncodedPage(encoded, page.has_more or stopped_early, last)


def _reads(entries: list[Entry]) -> Iterator[list[Entry]]:
    start = size = 0
    for end, entry in enumerate(entries, 1):
        size += entry.size
        if size >= _BYTES_PER_READ or end - start == _JOBS_PER_READ or end == len(entries):
            yield entries[start:end]
            start, size = end, 0


def _brief(job: Json) -> Json:
    return job | {"result": None, "input": _shortened(job["input"])}


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _shortened(inner) for name, inner in itertools.islice(value.items(), 32)}
    if isinstance(value, list):
        return list(map(_shortened, value if len(value) <= 4 else [*value[:3], value[-1]]))
    return value[:200] if isinstance(value, str) else value
