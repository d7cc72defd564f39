"""Reads a page of jobs and encodes it, within `limits.max_page_bytes`."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from stoker_api.http.memory import COPIES_WHILE_LOADING, current_hold
from stoker_api.http.turns import heavy_step
from stoker_api.jobs.service import JobService
from stoker_api.jobs.viewer import Viewer
from stoker_schemas.codec import Json, dumps
from stoker_schemas.requests import JobQuery
from stoker_store.jobs.listings import Entry, Listings, Page
from stoker_store.jobs.rows import iso

# Other requests get the event loop between two reads.
_BYTES_PER_READ, _JOBS_PER_READ = 2**19, 100


class EncodedPage(NamedTuple):
    jobs: list[str]
    has_more: bool
    last: Entry | None
    """The next page starts after this one."""
    is_full: bool
    """Its bytes left no room for some of the entries."""

    def to_json(self, next_cursor: str | None, searched_to: datetime | None = None) -> str:
        rest = dumps({"has_more": self.has_more, "next": next_cursor, "searched_to": iso(searched_to)})
        return f'{{"data":[{",".join(self.jobs)}],{rest[1:]}'


async def encode_page(page: Page, viewer: Viewer, query: JobQuery, listings: Listings, jobs: JobService) -> EncodedPage:
    encoded: list[str] = []
    size, last = 0, None
    reads = list(in_reads(page.entries))
    for entries in reads:
        async with memory_for(entries), heavy_step() if len(reads) > 1 else contextlib.nullcontext():
            rows = await listings.rows(viewer.tenant, query, entries)
            for row, job in zip(rows, await asyncio.gather(*map(jobs.to_json, rows)), strict=True):
                shown = viewer.shown(job, row.tenant)
                encoded.append(dumps(_brief(shown) if query.brief else shown))
                size += len(encoded[-1])
        last = entries[-1]
        if size >= listings.page_bytes:
            break
    stopped_early = last is not None and last != page.entries[-1]
    return EncodedPage(encoded, page.has_more or stopped_early, last, stopped_early)


@contextlib.asynccontextmanager
async def memory_for(entries: list[Entry]) -> AsyncIterator[None]:
    """If the read fails, the request ends and gives back all that it holds."""
    hold, memory = current_hold(), COPIES_WHILE_LOADING * sum(entry.size for entry in entries)
    await hold.reserve(memory)
    yield
    hold.remove(memory)


def in_reads(entries: list[Entry]) -> Iterator[list[Entry]]:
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
